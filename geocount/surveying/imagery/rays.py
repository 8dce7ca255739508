"""The imagery around a place, sampled along rays."""

from typing import NamedTuple

import cv2
import numpy as np

from geocount.arrays import Array, Mask
from geocount.raster.reader import Patch
from geocount.surveying.point_set import batches

RAYS, RINGS = 16, 24
HEADINGS = np.exp(2j * np.pi * np.arange(RAYS) / RAYS).astype(np.complex64)
# As shares of a ray's length.
RADII = (np.arange(RINGS, dtype=np.float32) + 0.5) / RINGS
# Windows overlap by 128 px, so every place has 64 px around it.
LONGEST_RAY_PX = 62
# OpenCV's limit on either side of a map is 32,767.
_BATCH = 30_000
# In grey levels. It steadies the ratios of bands in deep shadow.
SHADOW_OFFSET = np.float32(8)


class Rays(NamedTuple):
    """(places, rays, rings) samples: `bands` with a last axis of its own, and the brightness's local roughness."""

    bands: Array
    roughness: Array
    valid: Mask
    reach_px: Array

    def measures(self) -> list[Array]:
        return pixel_measures(self.bands, self.roughness)


def pixel_measures(bands: Array, roughness: Array) -> list[Array]:
    """Brightness, two contrasts between bands, and roughness. All but the first hold in any light."""
    first, second, third, last = (bands[..., band % bands.shape[-1]] + SHADOW_OFFSET for band in (0, 1, 2, -1))
    total = first + second + third
    return [total, (second - first) / total, (last - first) / total, roughness / total]


def roughness_of(pixels: Array) -> Array:
    """How sharply the brightness changes at each pixel."""
    grey = cv2.transform(pixels, np.full((1, pixels.shape[2]), 1 / pixels.shape[2]))
    return cv2.convertScaleAbs(cv2.Laplacian(grey, cv2.CV_16S))


def sample_rays(patch: Patch, places_px: Array, reach_px: Array) -> Rays:
    shape, band_count = (len(places_px), RAYS, RINGS), patch.pixels.shape[2]
    if not len(places_px):
        return Rays(
            np.empty((*shape, band_count), np.uint8), np.empty(shape, np.uint8), np.empty(shape, bool), reach_px
        )
    # OpenCV puts whole numbers on the pixels' centres.
    at = places_px[:, None] - (0.5 + 0.5j) + reach_px[:, None] * np.outer(HEADINGS, RADII).ravel()
    maps = at.astype(np.complex64).view(np.float32).reshape(len(at), -1, 2)

    def sample(plane: Array) -> Array:
        parts = [cv2.remap(plane, maps[part], None, cv2.INTER_LINEAR) for part in batches(len(maps), _BATCH)]
        return np.concatenate(parts)

    pixels = np.ascontiguousarray(patch.pixels)
    roughness = cv2.blur(roughness_of(pixels), (3, 3))
    valid = sample(np.ascontiguousarray(patch.valid).view(np.uint8)) > 0
    return Rays(sample(pixels).reshape(*shape, -1), sample(roughness).reshape(shape), valid.reshape(shape), reach_px)
