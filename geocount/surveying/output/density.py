"""Trees per hectare as a GeoTIFF."""

from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio import features
from scipy.ndimage import gaussian_filter

from geocount.files import replacing
from geocount.raster.grid import apply
from geocount.surveying.findings import Findings

_CELL_M = 10
_MOST_CELLS_A_SIDE = 2000
# In tree spacings: wide enough to smooth out the pattern, and no wider.
_SMOOTHING = 1.5
_SUBCELLS = 3
NODATA = -1


def write_density(found: Findings, path: Path) -> None:
    """In the survey's CRS, over the ground that was seen."""
    plane, trees = found.plane, found.trees
    left, bottom, right, top = np.nan_to_num(found.ground.shape.bounds)
    middle = np.array([complex(left + right, bottom + top) / 2])
    cell_m = max(_CELL_M, max(right - left, top - bottom) / _MOST_CELLS_A_SIDE)
    # Map units to a metre, along each of the map's axes.
    scale = 1 / np.linalg.norm(np.linalg.inv(plane.points(middle + np.array([1, 1j])) - plane.points(middle)), axis=1)
    ground, points = plane.shapes_to_map(found.ground.shape), plane.points(trees.places)
    extent = np.vstack(
        [points, plane.points(middle), *([] if ground.is_empty else [np.reshape(ground.bounds, (2, 2))])]
    )
    low, high = extent.min(axis=0), extent.max(axis=0)
    size = np.maximum(scale * cell_m, (high - low) / (2 * _MOST_CELLS_A_SIDE))
    width, height = ((high - low) // size + 1).astype(int).tolist()
    transform = Affine(size[0], 0, low[0], 0, -size[1], high[1])

    counts, seen = np.zeros((2, height, width), np.float32)
    np.add.at(counts, tuple(apply(~transform, points).astype(int).clip(0, (width - 1, height - 1)).T[::-1]), 1)
    if not ground.is_empty:
        fine = (height * _SUBCELLS, width * _SUBCELLS), transform @ Affine.scale(1 / _SUBCELLS)
        inside = features.geometry_mask([ground], *fine, invert=True)
        seen = inside.reshape(height, _SUBCELLS, width, _SUBCELLS).mean(axis=(1, 3), dtype=np.float32)
    seen = np.maximum(seen, (counts > 0) / _SUBCELLS**2)
    sigma = max(_SMOOTHING * trees.mean_spacing_m / cell_m, 1)
    counts, share = (gaussian_filter(values, sigma, mode="constant") for values in (counts, seen))
    per_ha = np.where(seen > 0, counts / np.maximum(share, 1e-6) / ((size / scale).prod() / 1e4), NODATA)
    profile = {"nodata": NODATA, "compress": "deflate", "tiled": True}
    with (
        replacing(path) as draft,
        rasterio.open(draft, "w", "GTiff", width, height, 1, plane.crs, transform, "float32", **profile) as file,
    ):
        file.write(per_ha.round(1).astype(np.float32), 1)
        file.descriptions = ("trees per hectare",)
