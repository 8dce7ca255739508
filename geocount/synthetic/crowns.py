"""The shapes and colours of crowns.

A shape is a square of three planes: the top of the foliage (0 where there is none), its underside, both in
crown radii above the ground, and its brightness. The crown fills 1 / MARGIN of the square.
"""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.synthetic.chance import Rng, colour, direction, fractal, pick
from geocount.synthetic.plot import PALMS

MARGIN = 1.3
# Ranges for green, and for red and blue as shares of it.
_FOLIAGE = {
    "deep": ((45, 100), (0.5, 0.85), (0.4, 0.85)),
    "fresh": ((90, 165), (0.62, 0.98), (0.3, 0.7)),
    "pale": ((130, 205), (0.85, 1.06), (0.5, 0.78)),
    "dusk": ((22, 55), (0.75, 1.15), (0.7, 1.15)),
    "silver": ((70, 150), (0.82, 1.02), (0.68, 1.0)),
    "autumn": ((90, 175), (1.0, 1.35), (0.25, 0.7)),
    "blossom": ((160, 220), (1.0, 1.12), (0.85, 1.05)),
    "bark": ((90, 215), (0.95, 1.15), (0.85, 1.08)),
}


def foliage_colour(rng: Rng, crown: str, harshness: float) -> Array:
    weights = {"deep": 4, "fresh": 3, "silver": 2.5 * harshness, "pale": (5 if crown == "conifer" else 1.5) * harshness}
    if harshness:  # from a satellite, crowns over bright soil are nearly black
        weights["dusk"] = (9 if crown == "date" else 2.5) * harshness
    if crown not in PALMS:
        weights |= {"autumn": 0.8 * harshness, "blossom": 0.15 * harshness}
    return colour(rng, *_FOLIAGE["bark" if crown == "bare" else pick(rng, weights)])


def draw_shapes(rng: Rng, crown: str, radius_px: float, count: int) -> list[Array]:
    """Crowns of one species: alike in habit, each with its own branches."""
    side_px = int(2 * MARGIN * np.clip(radius_px, 10, 56))
    habit = rng.random(6)
    return [cv2.merge(_DRAW[crown](rng, side_px, habit)) for _ in range(count)]


def _between(share: float, low: float, high: float) -> float:
    return float(low + share * (high - low))


def _axes(side_px: int) -> tuple[Array, Array]:
    steps = np.linspace(-MARGIN, MARGIN, side_px, dtype=np.float32)
    return steps[None, :], steps[:, None]


def _to_pixels(points: Array, side_px: int) -> Array:
    return ((points / MARGIN + 1) * (side_px - 1) / 2).round().astype(np.int32)


def _clumps(rng: Rng, side_px: int, balls: Array, ragged: float, mottle: float) -> tuple[Array, Array]:
    """The top and brightness of a heap of leafy balls, given as rows of (x, y, z, radius)."""
    xs, ys = _axes(side_px)
    xs, ys = (axis + ragged * fractal(rng, (side_px,) * 2, side_px / 7, 0.9) for axis in (xs, ys))
    x, y, z, radius = balls.astype(np.float32).T[..., None, None]
    room = radius**2 - (xs - x) ** 2 - (ys - y) ** 2
    tops = np.where(room > 0, z + np.sqrt(np.abs(room)), 0)
    return tops.max(axis=0), rng.normal(1, mottle, len(balls)).astype(np.float32)[tops.argmax(axis=0)]


def _finish(rng: Rng, top: Array, tint: Array, base: float, holes: float) -> list[Array]:
    """Thin the foliage, most at the rim, and give it an underside."""
    out = np.hypot(*_axes(len(top)))
    solid = (top > 0) & (fractal(rng, top.shape, len(top) / 12, 1) > -3.2 + holes * (1.6 + 1.2 * out))
    return [np.where(solid, top, 0), np.minimum(top, base + 0.3 * out**2), tint]


def _dome(rng: Rng, count: int, height: float, size: float) -> Array:
    out, radius = np.sqrt(rng.random(count)), size * rng.uniform(0.6, 1.35, count)
    centres = direction(rng.uniform(0, 7, count)) * (out * (1.05 - 0.8 * radius))[:, None]
    return np.column_stack(
        [centres, height * np.sqrt(1 - 0.9 * out**2) * rng.uniform(0.85, 1.1, count) - radius, radius]
    )


def _round(rng: Rng, side_px: int, habit: Array) -> list[Array]:
    height, base = _between(habit[0], 0.8, 1.7), _between(habit[1] ** 2, 0.3, 1.4)
    balls = np.vstack([_dome(rng, 26, height, _between(habit[2], 0.16, 0.36)), (0, 0, 0.85 * height - 0.8, 0.8)])
    balls[:, 2] += base + 0.3
    top, tint = _clumps(rng, side_px, balls, _between(habit[3], 0.02, 0.1), _between(habit[4], 0.02, 0.14))
    return _finish(rng, top, tint, base, 1.15 * habit[5] ** 3)


def _lobed(rng: Rng, side_px: int, habit: Array) -> list[Array]:
    """A few main limbs, often round an open centre, as olives and stone fruit are pruned."""
    count, base = int(rng.integers(3, 8)), _between(habit[1] ** 2, 0.4, 1.6)
    size = rng.uniform(0.75, 1.15, count) * (0.62 - 0.035 * count)
    limbs = direction(2 * np.pi * (np.arange(count) + rng.normal(0, 0.2, count)) / count) * (1 - size[:, None])
    limbs = np.column_stack([limbs * rng.uniform(0.75, 1.1, (count, 1)), rng.uniform(0.3, 0.8, count), size])
    tufts = [_dome(rng, 5, 1.1, 0.42) * limb[3] + (*limb[:3], 0) for limb in limbs]
    centre = (0, 0, _between(habit[0], -0.3, 0.9), _between(habit[2], 0.3, 0.55))
    balls = np.vstack([limbs * (1, 1, 1, 0.85), *tufts, centre]) + np.array([0, 0, base, 0])
    top, tint = _clumps(rng, side_px, balls, _between(habit[3], 0.04, 0.13), _between(habit[4], 0.02, 0.14))
    return _finish(rng, top, tint, base, 1.25 * habit[5] ** 1.5)


def _split(rng: Rng, side_px: int, habit: Array) -> list[Array]:
    """Two to four trunks from one stool, whose crowns barely meet, as old olives are grown."""
    count, base = int(rng.integers(2, 5)), _between(habit[1] ** 2, 0.4, 1.4)
    size = rng.uniform(0.8, 1.15, count) * (0.72 - 0.07 * count)
    headings = direction(2 * np.pi * (np.arange(count) + rng.normal(0, 0.1, count)) / count)
    centres = np.column_stack([headings * (1.05 - size[:, None]), np.full(count, base), np.zeros(count)])
    balls = np.vstack([_dome(rng, 12, 1.3, 0.4) * own + centre for own, centre in zip(size, centres, strict=True)])
    top, tint = _clumps(rng, side_px, balls, _between(habit[3], 0.04, 0.13), _between(habit[4], 0.02, 0.14))
    return _finish(rng, top, tint, base, 1.2 * habit[5] ** 1.5)


def _conifer(rng: Rng, side_px: int, habit: Array) -> list[Array]:
    """Whorls of branches on a cone, whose tip leans away from the camera."""
    height, base, count = _between(habit[0], 1.5, 4.5), _between(habit[1], 0.3, 3), 44
    out = rng.random(count) ** 0.6
    arms = int(rng.integers(6, 13))
    angles = 2 * np.pi * rng.integers(arms, size=count) / arms + rng.normal(0, 0.3 * habit[2], count)
    centres = direction(angles) * out[:, None] * rng.uniform(0.8, 1, (count, 1))
    centres[:, 0] += (1 - out) * 0.7 * habit[3] ** 2
    size = rng.uniform(0.12, 0.26, count)
    balls = np.column_stack([centres, base + height * (1 - out) + rng.uniform(0, 0.4, count), size])
    balls = np.vstack([balls, (0, 0, base, 0.65), (0.25 * habit[3] ** 2, 0, base + 0.45 * height, 0.42)])
    top, tint = _clumps(rng, side_px, balls, _between(habit[4], 0.04, 0.17), 0.08)
    return _finish(rng, top, tint, base, 1.15 * habit[5] ** 1.5)


def _sapling(rng: Rng, side_px: int, habit: Array) -> list[Array]:
    base = _between(habit[1], 0.3, 2)
    balls = np.vstack([_dome(rng, int(rng.integers(4, 10)), _between(habit[0], 1, 3), 0.4), (0, 0, 0.5, 0.5)])
    top, tint = _clumps(rng, side_px, balls + np.array([0, 0, base + 0.3, 0]), _between(habit[2], 0.06, 0.2), 0.12)
    return _finish(rng, top, tint, base, 0.7 * habit[5])


def _bare(rng: Rng, side_px: int, habit: Array) -> list[Array]:
    wood = np.zeros((side_px, side_px), np.uint8)
    count = int(_between(habit[0], 4, 15))
    angles, starts = 2 * np.pi * (np.arange(count) + rng.normal(0, 0.3, count)) / count, np.zeros((count, 2))
    for length, thickness in ((0.5, 1 + side_px // 50), (0.33, 1), (0.22, 1)):
        ends = starts + direction(angles) * length * rng.uniform(0.6, 1.2, (len(angles), 1))
        cv2.polylines(wood, list(_to_pixels(np.stack([starts, ends], 1), side_px)), False, [1], thickness)
        starts, angles = np.repeat(ends, 2, 0), np.repeat(angles, 2) + rng.normal(0, 0.55, 2 * len(angles))
    out = np.hypot(*_axes(side_px))
    # Twigs too fine to draw make a haze.
    wood |= rng.random(wood.shape) < 1.2 * habit[2] * (1 - out) * (1 + 0.5 * fractal(rng, wood.shape, side_px / 6, 1))
    top = wood * (1 + _between(habit[1], 0.5, 3.5) * np.maximum(1.1 - out, 0))
    return [top, top * np.float32(0.6), 1.1 - 0.25 * out]


def _palm(rng: Rng, side_px: int, habit: Array, fronds: tuple[int, int] = (12, 40)) -> list[Array]:
    """Fronds in a spiral, from the long, drooping old ones to the short, upright young ones."""
    count = int(_between(habit[0], *fronds) * rng.uniform(0.85, 1.15))
    width = _between(habit[1], 0.055, 0.12) * (26 / count) ** 0.3
    age = np.linspace(1, 0, count)
    lengths = (0.35 + 0.8 * age**0.55) * rng.uniform(0.85, 1.08, count)
    headings = direction(rng.uniform(0, 7) + 2.4 * np.arange(count) + rng.normal(0, 0.13, count))
    along, half = np.array([0, 0.25, 0.55, 0.85, 1]), np.array([0.15, 0.6, 1, 0.8, 0.1]) * width
    owner = np.zeros((side_px, side_px), np.uint8)
    for frond, ((x, y), length) in enumerate(zip(headings, lengths, strict=True)):
        rib = np.column_stack([along * length, rng.normal(0, 0.07) * along**2])
        turn = np.array([(x, y), (-y, x)])
        for part, side in enumerate((-1, 1), 1):
            blade = np.vstack([rib, (rib + np.outer(side * half, (0, 1)))[::-1]])
            cv2.fillPoly(owner, [_to_pixels(blade @ turn, side_px)], [3 * frond + part])
        if side_px > 50:
            cv2.polylines(owner, [_to_pixels(rib @ turn, side_px)], False, [3 * frond + 3])
    # A frond's halves catch the light differently, and its rib is pale.
    tints = np.outer(1 + _between(habit[2], 0, 0.7) * (0.6 - age), (1, 1, 1 + 0.5 * habit[3]))
    tints = tints * rng.normal(1, 0.1, (count, 1)) * rng.normal(1, _between(habit[4], 0.04, 0.22), (count, 3))
    out = np.hypot(*_axes(side_px))
    lift = np.append(0, np.repeat(1 - age, 3)).astype(np.float32)[owner]
    top = (owner > 0) * (_between(habit[5] ** 2, 0.6, 3) + lift * (0.25 + 0.5 * out) + out * (0.55 - 0.8 * out))
    return [top, top * np.float32(0.9), np.append(1, tints).astype(np.float32)[owner]]


_DRAW: dict[str, Callable[[Rng, int, Array], list[Array]]] = {
    "palm": _palm,
    "date": partial(_palm, fronds=(38, 70)),
    "split": _split,
    "round": _round,
    "lobed": _lobed,
    "conifer": _conifer,
    "bare": _bare,
    "sapling": _sapling,
}
