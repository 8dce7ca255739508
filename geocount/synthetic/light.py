"""Sun, sky and clouds on a surface."""

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.synthetic.chance import Rng, direction, fractal, log_uniform
from geocount.synthetic.plot import Plot
from geocount.synthetic.surface import Surface

# How far up through the foliage each ray is stopped.
_DEPTHS = (0.05, 0.3, 0.55, 0.8, 1)


def illuminate(rng: Rng, surface: Surface, crown_px: float, plot: Plot) -> tuple[Array, Array]:
    """The light that leaves each pixel, on a scale of about 0 to 255, and the share of the sun that reaches it."""
    harshness = plot.harshness
    lengths = (0.5, 1.8) if plot.low_sun else (0.3 - 0.2 * harshness, 0.7 + 1.5 * harshness)
    throw = direction(rng.uniform(0, 7)) * log_uniform(rng, *lengths)
    sun = np.append(-throw, 1) / np.hypot(np.hypot(*throw), 1)
    top_px = surface.top_px
    # Leaves scatter light, so a crown is shaded as a softer shape than its outline.
    relief = cv2.GaussianBlur(top_px, (0, 0), max(0.8, crown_px * rng.uniform(0.015, 0.06)))
    dx, dy = (np.tanh(cv2.Sobel(relief, -1, *order, scale=1 / 16)) * 2 for order in ((1, 0), (0, 1)))
    facing = (float(sun[2]) - float(sun[0]) * dx - float(sun[1]) * dy) / np.sqrt(1 + dx * dx + dy * dy)
    direct = np.maximum(1 + rng.uniform(0.25, 0.9) * (facing - float(sun[2])), 0.1)
    shadow = _shadows(rng, surface, throw, crown_px * log_uniform(rng, 0.15, 1.5) * (1 + 1.5 * plot.low_sun))
    if rng.random() < 0.5 * harshness:  # sunflecks, under foliage that is thinner than it looks from above
        flecks = fractal(rng, surface.shape, crown_px * rng.uniform(0.1, 0.3), 1)
        shadow *= np.clip(rng.uniform(0.6, 1.6) + rng.uniform(0.2, 0.9) * flecks, 0, 1)
    direct *= 1 - cv2.GaussianBlur(shadow, (0, 0), log_uniform(rng, 0.6, 1 + crown_px / 30))
    if rng.random() < 0.2 * harshness and not plot.low_sun:
        direct *= np.clip(1 + 1.5 * fractal(rng, surface.shape, 12 * crown_px, 0.3), 0.1, 1)

    side = 2 * int(crown_px * 0.2) + 3
    sunken = np.maximum(cv2.blur(top_px, (side, side)) - top_px, 0) / crown_px
    open_sky = 1 / (1 + log_uniform(rng, 0.3, 4) * sunken)
    overcast = rng.random() < 0.2 * harshness and not plot.low_sun
    sky_share = rng.uniform(0.7, 0.97) if overcast else rng.uniform(0.4 - 0.27 * harshness, 0.6 - 0.2 * plot.low_sun)
    blue = rng.uniform(0, 0.12 + 0.3 * harshness) * (1 - sky_share)
    sky = sky_share * np.array([1 - blue, 1, 1 + 1.6 * blue])
    planes = [float(share) * open_sky + float(1 - share) * direct * (0.6 + 0.4 * open_sky) for share in sky]
    lit: Array = surface.colour * cv2.merge(planes)
    if (
        rng.random() < 0.3 * harshness + 0.4 * plot.low_sun
    ):  # scattered light fills deep shadows with blue, whatever lies in them
        depth = cv2.merge([np.clip(1 - 1.4 * direct, 0, 1) * rng.uniform(0.4, 0.9)] * 3)
        lit += depth * (np.array([0.7, 1, 1.45], np.float32) * np.float32(lit.mean() * rng.uniform(0.3, 0.7)) - lit)
    return lit * np.float32(rng.uniform(1, 1.3) + 0.3 * plot.low_sun), direct


def _shadows(rng: Rng, surface: Surface, throw: Array, softness_px: float) -> Array:
    """1 where something stands between a pixel and the sun. `throw` is the shadow of a stick one pixel high."""
    (height, width), top_px = surface.shape, surface.top_px
    throw_x, throw_y = throw.tolist()
    pad = int(np.abs(throw).max() * top_px.max()) + 2
    # For each spot on the ground, the highest thing on the ray that ends there.
    highest_px: Array = np.zeros((height + 2 * pad, width + 2 * pad), np.float32)
    y, x = np.nonzero(top_px > 1)
    tops, bottoms = top_px[y, x], surface.bottom_px[y, x]
    for depth in _DEPTHS:
        z = bottoms + (tops - bottoms) * np.maximum(depth - 0.25 * rng.random(len(x), np.float32), 0)
        spots = (y + pad + z * throw_y).astype(int) * highest_px.shape[1] + (x + pad + z * throw_x).astype(int)
        np.maximum.at(highest_px.ravel(), spots, z)
    highest_px = cv2.morphologyEx(highest_px, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    xs, ys = np.arange(pad, width + pad, dtype=np.float32), np.arange(pad, height + pad, dtype=np.float32)[:, None]
    above_px = cv2.remap(highest_px, xs + top_px * throw_x, ys + top_px * throw_y, cv2.INTER_NEAREST) - top_px
    # Thin foliage only dims what is just behind it.
    shadow: Array = np.clip(above_px / np.where(surface.owner < 0, np.float32(3), np.float32(softness_px)), 0, 1)
    return shadow
