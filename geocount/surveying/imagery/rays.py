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
# OpenCV's limit on either side of a map is 32,767.
_BATCH = 30_000


class Rays(NamedTuple):
    """(places, rays, rings) samples: `bands` with a last axis of its own, and the brightness's local roughness."""

    bands: Array
    roughness: Array
    valid: Mask
    reach_px: Array

    def measures(self) -> list[Array]:
        """Brightness, two contrasts between bands, and roughness. All but the first hold in any light."""
        # The offset steadies the ratios in deep shadow.
        bands = [self.bands[..., band % self.bands.shape[-1]] + np.float32(8) for band in (0, 1, 2, -1)]
        total = bands[0] + bands[1] + bands[2]
        return [total, (bands[1] - bands[0]) / total, (bands[3] - bands[0]) / total, self.roughness / total]


def sample_rays(patch: Patch, places_px: Array, reach_px: Array) -> Rays:
    shape, band_count = (len(places_px), RAYS, RINGS), patch.pixels.shape[2]
    if not len(places_px):
        return Rays(
            np.empty((*shape, band_count), np.uint8), np.empty(shape, np.uint8), np.empty(shape, bool), reach_px
        )
    at = (places_px[:, None] - (0.5 + 0.5j) + reach_px[:, None] * np.outer(HEADINGS, RADII).ravel()).astype(
        np.complex64
    )
    maps = at.view(np.float32).reshape(len(at), -1, 2)

    def sample(plane: Array) -> Array:
        parts = [cv2.remap(plane, maps[part], None, cv2.INTER_LINEAR) for part in batches(len(maps), _BATCH)]
        return np.concatenate(parts)

    pixels = np.ascontiguousarray(patch.pixels)
    grey = cv2.transform(pixels, np.full((1, band_count), 1 / band_count))
    roughness = cv2.blur(cv2.convertScaleAbs(cv2.Laplacian(grey, cv2.CV_16S)), (3, 3))
    valid = sample(np.ascontiguousarray(patch.valid).view(np.uint8)) > 0
    return Rays(sample(pixels).reshape(*shape, -1), sample(roughness).reshape(shape), valid.reshape(shape), reach_px)
