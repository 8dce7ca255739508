"""A seeded renderer of small plantations: ground, planting rows, shadows and crowns."""

from dataclasses import dataclass

import cv2
import numpy as np

from geocount.arrays import Array

CROWNS = ("palm", "round")
# Crowns are drawn this many times too large and then reduced, which gives them soft edges and fine detail.
_OVERSAMPLE = 2


@dataclass(frozen=True)
class Plantation:
    """uint8 RGB pixels, and the (x, y) pixel position of every tree in them."""

    pixels: Array
    points_px: Array


def render(width: int, height: int, *, spacing_px: float = 33, crown: str = "palm", seed: int = 0) -> Plantation:
    """Colours, light, layout and crown size all follow from `seed`."""
    rng = np.random.default_rng(seed)
    shape, spacing = (height * _OVERSAMPLE, width * _OVERSAMPLE), spacing_px * _OVERSAMPLE
    image: Array = _ground(rng, shape, spacing)
    points = _clear_track(rng, image, _layout(rng, shape, spacing), spacing)
    vigour = _noise(rng, shape, 10 * spacing)[tuple(np.clip(points[:, ::-1], 0, np.subtract(shape, 1)).astype(int).T)]
    radii = spacing * rng.uniform(0.27, 0.52) * np.exp(0.12 * vigour + rng.normal(0, 0.07, len(points)))

    leaf = np.array([rng.uniform(0.55, 1.0), 1, rng.uniform(0.35, 0.85)]) * rng.uniform(60, 140)
    sun = _direction(rng.uniform(0, 2 * np.pi))
    crowns, cover = np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.uint8)
    draw = {"palm": _draw_palm, "round": _draw_round}[crown]
    for index in rng.permutation(len(points)):
        colour = leaf * rng.normal(1, 0.08) * rng.normal(1, 0.03, 3)
        for outline, light in draw(rng, radii[index], sun):
            corners = (points[index] + outline - 0.5).round().astype(np.int32)
            cv2.fillPoly(crowns, [corners], np.clip(colour * light, 0, 255).tolist())
            cv2.fillPoly(cover, [corners], [1])

    _cast_shadows(rng, image, cover, -sun * spacing * rng.uniform(0.05, 0.4))
    np.copyto(image, crowns * (1 + 0.14 * _noise(rng, shape, 2.5))[..., None], where=cover[..., None] > 0)
    reduced = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    photo: Array = cv2.GaussianBlur(reduced, (0, 0), rng.uniform(0.3, 0.7))
    photo = photo * (1 + 0.08 * _noise(rng, (height, width), 14 * spacing_px)[..., None])
    photo = photo + rng.standard_normal(photo.shape, np.float32) * 2 + rng.uniform(4, 20)
    points /= _OVERSAMPLE
    return Plantation(
        photo.clip(3, 252).astype(np.uint8), points[((points >= 0) & (points < (width, height))).all(axis=1)]
    )


def _direction(angle: Array | float) -> Array:
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def _noise(rng: np.random.Generator, shape: tuple[int, int], grain_px: float) -> Array:
    coarse = rng.standard_normal([int(size / grain_px) + 2 for size in shape], np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _ground(rng: np.random.Generator, shape: tuple[int, int], spacing: float) -> Array:
    soil = np.array([1, rng.uniform(0.72, 0.95), rng.uniform(0.55, 0.75)]) * rng.uniform(110, 205)
    grass = np.array([rng.uniform(0.7, 1.0), 1, rng.uniform(0.4, 0.65)]) * rng.uniform(80, 155)
    patches = _noise(rng, shape, 5 * spacing) + 0.5 * _noise(rng, shape, spacing / 2) + 0.4 * _noise(rng, shape, 6)
    grassy = np.clip(0.5 + 0.5 * patches + rng.uniform(-1.2, 1.2), 0, 1)[..., None]
    texture = 1 + rng.uniform(0.03, 0.1) * (_noise(rng, shape, 3) + 0.6 * _noise(rng, shape, spacing / 5))
    ground: Array = (soil.astype(np.float32) + grassy * (grass - soil).astype(np.float32)) * texture[..., None]
    return ground


def _layout(rng: np.random.Generator, shape: tuple[int, int], spacing: float) -> Array:
    """Triangular, square or wide rows at any angle, with planting error and gaps, reaching past the edges."""
    row_gap, stagger = ((0.866, 0.5), (1.0, 0.0), (rng.uniform(1.1, 1.5), 0.0))[rng.integers(3)]
    reach = int(np.hypot(*shape) / spacing / 1.7) + 2
    row, place = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    along = _direction(rng.uniform(0, np.pi))
    points = np.outer(place + stagger * (row % 2), along) + np.outer(row * row_gap, (-along[1], along[0]))
    points = (points + rng.normal(0, 0.045, points.shape)) * spacing + np.divide(shape[::-1], 2)
    near = ((points > -spacing) & (points < np.add(shape[::-1], spacing))).all(axis=1)
    planted: Array = points[near & (rng.random(len(points)) > rng.uniform(0.02, 0.12))]
    return planted


def _clear_track(rng: np.random.Generator, image: Array, points: Array, spacing: float) -> Array:
    """Draw a dirt track across `image`, and return the points that stand clear of it."""
    through, along = rng.uniform(0.2, 0.8, 2) * image.shape[1::-1], _direction(rng.uniform(0, np.pi))
    start, end = ((through + sign * along * sum(image.shape)).astype(int).tolist() for sign in (-1, 1))
    cv2.line(image, start, end, (np.array([1, 0.9, 0.78]) * rng.uniform(160, 220)).tolist(), max(1, int(0.5 * spacing)))
    clear: Array = points[np.abs((points - through) @ (-along[1], along[0])) > 0.6 * spacing]
    return clear


def _draw_palm(rng: np.random.Generator, radius: float, sun: Array) -> list[tuple[Array, float]]:
    """Outlines and their brightness, lowest first: long old fronds under short young ones."""
    blade = np.array([(0, 0), (0.3, 0.06), (0.7, 0.1), (1, 0), (0.7, -0.1), (0.3, -0.06)])
    age = np.linspace(1, 0.45, rng.integers(22, 32))
    headings = _direction(rng.uniform(0, 7) + 2.4 * np.arange(len(age)) + rng.normal(0, 0.1, len(age)))
    lengths = 1.2 * radius * age * rng.uniform(0.9, 1.1, len(age))
    lights = (1.65 - 0.9 * age) * (1 + 0.25 * headings @ sun) * rng.normal(1, 0.1, len(age))
    return [
        (length * blade @ np.array([(x, y), (-y, x)]), light)
        for (x, y), length, light in zip(headings, lengths, lights, strict=True)
    ]


def _draw_round(rng: np.random.Generator, radius: float, sun: Array) -> list[tuple[Array, float]]:
    """Outlines and their brightness, lowest first: clumps of leaves on a dome."""
    rim = _direction(np.linspace(0, 2 * np.pi, 9)[:-1])
    out = np.sort(np.sqrt(rng.random(26)))[::-1]
    centres = 0.8 * out[:, None] * _direction(rng.uniform(0, 2 * np.pi, len(out)))
    clumps = centres[:, None] + rim * rng.uniform(0.15, 0.36, (len(out), len(rim), 1))
    lights = (1.1 - 0.25 * out**2 + 0.4 * centres @ sun) * rng.normal(1, 0.1, len(out))
    return [(0.8 * radius * rim, 0.6), *zip(radius * clumps, lights, strict=True)]


def _cast_shadows(rng: np.random.Generator, image: Array, cover: Array, throw_px: Array) -> None:
    shade = np.zeros_like(cover)
    for share in (0.3, 0.65, 1):
        shade |= cv2.warpAffine(cover, np.column_stack([np.eye(2), throw_px * share]), cover.shape[::-1])
    depth = rng.uniform(0.35, 0.8) * np.array([1, 0.95, rng.uniform(0.7, 0.95)])
    image *= 1 - cv2.GaussianBlur(shade.astype(np.float32), (0, 0), 1.5)[..., None] * depth.astype(np.float32)
