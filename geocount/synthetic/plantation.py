"""A seeded renderer of plantations. Crowns are solid shapes on a height map, so that they shade one another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from geocount.arrays import Array, Mask
from geocount.synthetic.camera import photograph, ragged_side
from geocount.synthetic.chance import Rng, fractal, log_uniform, noise, pick
from geocount.synthetic.clutter import add_clutter
from geocount.synthetic.crowns import draw_shapes, foliage_colour
from geocount.synthetic.ground import draw_ground
from geocount.synthetic.layouts import plan_rows, plant
from geocount.synthetic.light import illuminate
from geocount.synthetic.plot import PALMS, Plot
from geocount.synthetic.surface import Surface

# Smaller crowns are drawn twice as large and then reduced, which gives them soft edges and fine detail.
_DETAILED_CROWN_PX = 36
_SHAPES_PER_SPECIES = 5
_SMALLEST_CROWN_PX = 5
_CROP, _REPLANT, _STRAY, _BUSH = range(4)


@dataclass(frozen=True)
class Plantation:
    """uint8 RGB pixels, and each tree's (x, y), crown diameter, row (-1 for none) and whether it is a palm."""

    pixels: Array
    points_px: Array
    crowns_px: Array
    rows: Array
    is_palm: Mask


@dataclass(frozen=True)
class _Stand:
    """The trees to draw. All but the bush are counted."""

    points_px: Array
    crowns_px: Array
    rows: Array
    species: Array


def render(
    width: int,
    height: int,
    *,
    seed: int = 0,
    light_seed: int | None = None,
    felled: Sequence[int] = (),
    backdrop: Array | None = None,
    **choices: Any,
) -> Plantation:
    """Draw the `Plot` that `choices` describe. All else follows from `seed`.

    Another `light_seed` shows the same trees on another day, less those whose indices are in `felled`.
    `backdrop` is an RGB photograph to stand the trees on, instead of drawn ground.
    """
    plot, rng = Plot(**choices), np.random.default_rng(seed)
    zoom = 1 if plot.spacing_px * plot.crown_share >= _DETAILED_CROWN_PX else 2
    shape, spacing_px = (height * zoom, width * zoom), plot.spacing_px * zoom
    crown_px = spacing_px * plot.crown_share
    rows = plan_rows(rng, plot, shape, spacing_px)
    points_px, row = plant(rng, plot, rows, shape, spacing_px)
    if backdrop is None:
        surface = draw_ground(rng, plot, rows.row_at(shape), spacing_px, crown_px)
    else:
        surface = Surface.flat(cv2.resize(backdrop, shape[::-1], interpolation=cv2.INTER_CUBIC).astype(np.float32))
    cleared = add_clutter(rng, surface, rng.poisson(plot.clutter * len(points_px) / 100), spacing_px)
    stand = _grow(rng, plot, points_px, row, cleared, zoom)
    outside = ragged_side(rng, (height, width), plot.spacing_px) & plot.collar

    counted = ((stand.points_px >= 0) & (stand.points_px < shape[::-1])).all(axis=1)
    counted &= ~_at(outside, stand.points_px / zoom) & (stand.species != _BUSH)
    standing = np.ones(len(counted), bool)
    standing[np.flatnonzero(counted)[list(felled)]] = False
    kinds = _draw_trees(rng, plot, surface, stand, standing, crown_px)

    day = np.random.default_rng([seed if light_seed is None else light_seed, 1])
    light, sun = illuminate(day, surface, crown_px, plot)
    pixels = photograph(day, cv2.resize(light, (width, height), interpolation=cv2.INTER_AREA), plot.harshness)
    pixels[outside] = day.choice((0, 255))
    counted &= standing
    if plot.low_sun:
        sunlit_px = np.bincount(surface.owner[sun > 0.4] + 1, minlength=len(counted) + 1)[1:]
        counted &= sunlit_px > 0.1 * stand.crowns_px**2
    is_palm = np.isin(kinds, PALMS)[stand.species[counted]]
    return Plantation(
        pixels, stand.points_px[counted] / zoom, stand.crowns_px[counted] / zoom, stand.rows[counted], is_palm
    )


def _at(field: Array, points_px: Array) -> Array:
    x, y = np.clip(points_px, 0, np.subtract(field.shape[::-1], 1)).astype(int).T
    values: Array = field[y, x]
    return values


def _grow(rng: Rng, plot: Plot, points_px: Array, rows: Array, cleared: Mask, zoom: int) -> _Stand:
    """Which planting spots hold a tree, and how large it has grown."""
    shape, count, spacing_px = cleared.shape, len(points_px), plot.spacing_px * zoom
    vigour, luck = (_at(noise(rng, shape, spacings * spacing_px), points_px) for spacings in (7, 3))
    # Losses come in patches as well as singly.
    alive = rng.random(count) > (1 if plot.gaps == 1 else plot.gaps * np.clip(1 + 0.9 * luck, 0, 2))
    growth = plot.age_spread * (0.7 * vigour + 0.8 * rng.standard_normal(count))
    crowns_px = spacing_px * plot.crown_share * np.exp(np.minimum(growth, 0.55))
    species = np.where(rng.random(count) < plot.replants, _REPLANT, _CROP)
    crowns_px *= np.where(species == _REPLANT, rng.uniform(*plot.replant_share, count), 1)
    beyond = _at(ragged_side(rng, shape, 2 * spacing_px), points_px) & plot.fallow
    alive &= ~beyond | (rng.random(count) < 0.06)
    strays = beyond | (rng.random(count) < 0.15 * plot.harshness * (plot.layout == "irregular"))
    species[strays], rows = _STRAY, np.where(strays, -1, rows)
    crowns_px[beyond] = spacing_px * rng.uniform(0.5, 1.8, beyond.sum())
    if plot.crown == "palm":  # bush comes up where a palm was lost
        bush = ~alive & ~beyond & (rng.random(count) < 0.5 * plot.harshness * (plot.gaps < 1))
        species[bush], alive = _BUSH, alive | bush
    alive &= ~_at(cleared, points_px)
    crowns_px = np.maximum(crowns_px, _SMALLEST_CROWN_PX * zoom)

    # A tree under a larger one's crown could not be seen, and so could not be labelled.
    for large in np.flatnonzero(alive & (crowns_px > 1.15 * spacing_px * (1 - 0.5 * (plot.layout == "irregular")))):
        if alive[large]:
            distance_px = np.hypot(*(points_px - points_px[large]).T)
            alive &= (crowns_px >= crowns_px[large]) | (distance_px > 0.62 * crowns_px[large] - 0.08 * crowns_px)
    return _Stand(points_px[alive], crowns_px[alive], rows[alive], species[alive])


def _draw_trees(
    rng: Rng, plot: Plot, surface: Surface, stand: _Stand, standing: Mask, crown_px: float
) -> tuple[str, ...]:
    """Returns the kind of crown that each species got."""
    stray = pick(rng, {"round": 2, "lobed": 2, "conifer": 1, "bare": 2, "palm": 0.5})
    kinds = (plot.crown, plot.crown if plot.crown in PALMS else "sapling", stray, "lobed")
    shapes = {
        species: draw_shapes(rng, kinds[species], crown_px / 2, _SHAPES_PER_SPECIES if species == _CROP else 2)
        for species in np.unique(stand.species).tolist()
    }
    crop = foliage_colour(rng, plot.crown, plot.harshness)
    paints = (crop, crop * rng.uniform(1, 1.25), *(foliage_colour(rng, kind, plot.harshness) for kind in kinds[2:]))
    variety, squash, lean = log_uniform(rng, 0.02, 0.13), rng.uniform(0.02, 0.12), rng.uniform(0, 7)
    for number, species in enumerate(stand.species.tolist()):
        radius_px = stand.crowns_px[number] / 2
        radii_px = radius_px * np.exp(rng.normal(0, squash) * np.array([1, -1]))
        angle = rng.normal(lean, 0.7) if kinds[species] == "conifer" else rng.uniform(0, 7)
        paint = paints[species] * rng.normal(1, variety) * rng.normal(1, variety / 2, 3)
        shape, lift_px = shapes[species][rng.integers(len(shapes[species]))], rng.uniform(0, 0.3) * radius_px
        if standing[number]:
            surface.add_crown(number, shape, stand.points_px[number], radii_px, angle, lift_px, paint)
    leaves = fractal(rng, surface.shape, max(2, crown_px * rng.uniform(0.04, 0.2)), 1.1) * (surface.owner >= 0)
    surface.colour[:] *= cv2.merge([1 + rng.uniform(0.04, 0.28) * leaves] * 3)
    surface.top_px[:] += leaves * crown_px * rng.uniform(0, 0.04)
    np.maximum(surface.top_px, 0, out=surface.top_px)
    return kinds
