"""Soil, grass, mulch and weeds, and the marks that farming leaves on them."""

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.synthetic.chance import Rng, blend, colour, fractal, log_uniform, noise, pick
from geocount.synthetic.plot import Plot
from geocount.synthetic.surface import Surface

# Ranges for green, and for red and blue as shares of it.
_SOILS = {
    "tan": ((110, 195), (1.05, 1.25), (0.68, 0.9)),
    "red": ((70, 150), (1.25, 1.65), (0.6, 0.85)),
    "chalk": ((170, 230), (1.0, 1.08), (0.85, 1.0)),
    "dark": ((45, 105), (1.0, 1.25), (0.75, 1.0)),
}
_GRASSES = {"green": ((70, 175), (0.6, 0.98), (0.35, 0.75)), "dry": ((100, 185), (0.95, 1.18), (0.55, 0.8))}


def soil_colour(rng: Rng) -> Array:
    return colour(rng, *_SOILS[pick(rng, {"tan": 4, "red": 2.5, "chalk": 1.5, "dark": 1.5})])


def _grass_colour(rng: Rng) -> Array:
    return colour(rng, *_GRASSES[pick(rng, {"green": 3, "dry": 1})])


def draw_ground(rng: Rng, plot: Plot, row: Array, spacing_px: float, crown_px: float) -> Surface:
    """`row` is each pixel's row number."""
    shape, farmed = row.shape, plot.layout != "irregular"
    image = np.full((*shape, 3), soil_colour(rng), np.float32)
    blend(image, soil_colour(rng), rng.uniform(0, 0.3) * (fractal(rng, shape, 5 * spacing_px, 0.7) + 0.5))
    fray = fractal(rng, shape, spacing_px, rng.uniform(0.7, 1.1))
    # 0 on the line of trees, and 1 in the middle of the alley.
    alley = 2 * np.abs(row - np.round(row)) + rng.uniform(0.01, 0.1) * fray

    growth = fractal(rng, shape, log_uniform(rng, 1, 8) * spacing_px, rng.uniform(0.55, 0.95))
    growth += {"soil": -1.9, "grass": 1.3, "mulch": -0.5, "weeds": 0}[plot.ground] + rng.uniform(-0.9, 0.9)
    if farmed and rng.random() < 0.55:  # the rows are sprayed bare, or the alleys are ploughed
        growth += rng.choice([-1, 1, 1]) * rng.uniform(1, 3) * np.clip(8 * (alley - rng.uniform(0.25, 0.65)), -1, 1)
    grassy = np.clip(0.5 + growth * log_uniform(rng, 0.3, 1.5), 0, 1)
    blend(image, _grass_colour(rng), grassy)
    blend(image, _grass_colour(rng), grassy * rng.uniform(0.1, 0.5) * (0.5 + fractal(rng, shape, 2 * spacing_px, 0.85)))

    light = 1 + rng.uniform(0.02, 0.1) * fractal(rng, shape, spacing_px, rng.uniform(0.8, 1.3))
    if farmed and rng.random() < 0.5:
        tracks = np.abs(alley - rng.uniform(0.55, 0.85)) < rng.uniform(0.04, 0.1)
        blend(image, soil_colour(rng), tracks * rng.uniform(0.15, 0.8) * (1 + 0.4 * fray))
    if farmed and rng.random() < 0.4:
        light += rng.uniform(0.02, 0.14) * np.sin(row * (2 * np.pi * int(rng.integers(3, 14))) + 0.5 * fray)
    if plot.ground == "mulch":
        sheet = np.full(3, rng.choice([35, 60, 150, 215]), np.float32) * rng.normal(1, 0.07, 3).astype(np.float32)
        blend(image, sheet, alley < rng.uniform(0.08, 0.35))
    if plot.gaps == 1 and rng.random() < 0.4:  # a row crop
        beds = np.sin(row * (2 * np.pi * int(rng.integers(1, 7)))) + 0.4 * fray
        blend(image, _grass_colour(rng) * np.float32(0.7), 2 * beds + rng.uniform(-1, 1))

    surface = Surface.flat(image)
    tufts = noise(rng, shape, log_uniform(rng, 1.5, max(2, crown_px / 5)))
    surface.top_px[:] = np.maximum(tufts, 0) * grassy * crown_px * log_uniform(rng, 0.004, 0.06)
    if plot.ground == "weeds" or rng.random() < 0.3:
        _add_weeds(rng, surface, growth, crown_px)
    if rng.random() < 0.55 * plot.harshness:
        _add_scrub(rng, surface, crown_px)
    image *= cv2.merge([light] * 3)
    return surface


def _add_weeds(rng: Rng, surface: Surface, growth: Array, crown_px: float) -> None:
    """Patches and tufts as green as any crown, but low and of every size."""
    for _ in range(2):
        field = fractal(rng, surface.shape, log_uniform(rng, 0.2, 1.2) * crown_px, rng.uniform(0.75, 1.05))
        lush = np.clip(2.5 * (field + 0.25 * np.clip(growth, -2, 2) - rng.uniform(0.6, 2.2)), 0, 1)
        blend(surface.colour, _grass_colour(rng) * np.float32(rng.uniform(0.6, 1)), lush * rng.uniform(0.5, 1))
        surface.top_px[:] += lush * crown_px * log_uniform(rng, 0.01, 0.09)


def _add_scrub(rng: Rng, surface: Surface, crown_px: float) -> None:
    """Brambles, litter and stones: ground as rough and as speckled as a crown, but with no shape to it."""
    shape = surface.shape
    share = np.clip(rng.uniform(-0.3, 1.5) + fractal(rng, shape, log_uniform(rng, 2, 8) * crown_px, 0.7), 0, 1)
    speckle, lumps = (fractal(rng, shape, max(3, crown_px * log_uniform(rng, 0.1, 0.6)), 1) for _ in range(2))
    paint = soil_colour(rng) if rng.random() < 0.5 else _grass_colour(rng)
    blend(surface.colour, paint, share * rng.uniform(0, 1) * np.clip(0.3 + speckle, 0, 1))
    surface.colour[:] *= cv2.merge([np.exp(share * rng.uniform(0.04, 0.22) * lumps)] * 3)
    surface.top_px[:] += share * np.maximum(lumps + 1, 0) * crown_px * log_uniform(rng, 0.008, 0.05)
