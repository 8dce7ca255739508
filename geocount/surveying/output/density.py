"""Trees per hectare as a GeoTIFF."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from affine import Affine
from rasterio import features
from scipy.ndimage import gaussian_filter
from shapely.geometry.base import BaseGeometry

from geocount.arrays import Array
from geocount.files import replacing
from geocount.raster.grid import apply
from geocount.surveying.findings import Findings
from geocount.surveying.ground import M2_PER_HA

_CELL_M = 10
_MOST_CELLS_A_SIDE = 2000
# In tree spacings: wide enough to smooth out the pattern, and no wider.
_SMOOTHING = 1.5
# A cell's share of seen ground is measured in this many steps each way.
_SUBCELLS = 3
NODATA = -1


class _Cells(NamedTuple):
    transform: Affine
    width: int
    height: int
    side_m: float
    area_ha: float


def write_density(found: Findings, path: Path) -> None:
    """In the survey's CRS, over the ground that was seen."""
    plane = found.plane
    ground, points = plane.shapes_to_map(found.ground.shape), plane.points(found.trees.places)
    cells = _lay_out(found, ground, points)
    counts = np.zeros((cells.height, cells.width), np.float32)
    columns, rows = apply(~cells.transform, points).astype(int).clip(0, (cells.width - 1, cells.height - 1)).T
    np.add.at(counts, (rows, columns), 1)
    # A tree shows that some of its cell was seen.
    seen = np.maximum(_seen_share(ground, cells), (counts > 0) / _SUBCELLS**2)

    sigma = max(_SMOOTHING * found.trees.mean_spacing_m / cells.side_m, 1)
    trees_nearby, seen_nearby = (gaussian_filter(values, sigma, mode="constant") for values in (counts, seen))
    per_ha = np.divide(
        trees_nearby, seen_nearby * cells.area_ha, out=np.full(seen.shape, float(NODATA)), where=seen > 0
    )
    grid = {"width": cells.width, "height": cells.height, "crs": plane.crs, "transform": cells.transform}
    storage = {"count": 1, "dtype": "float32", "nodata": NODATA, "compress": "deflate", "tiled": True}
    with replacing(path) as draft, rasterio.open(draft, "w", "GTiff", **grid, **storage) as file:
        file.write(per_ha.round(1).astype(np.float32), 1)
        file.descriptions = ("trees per hectare",)


def _lay_out(found: Findings, ground: BaseGeometry, points: Array) -> _Cells:
    """Cells along the map's axes that are square on the ground, over `ground` and `points`."""
    left, bottom, right, top = np.nan_to_num(found.ground.shape.bounds)
    side_m = max(_CELL_M, max(right - left, top - bottom) / _MOST_CELLS_A_SIDE)
    middle, east, north = found.plane.points(complex(left + right, bottom + top) / 2 + np.array([0, 1, 1j]))
    metres_per_unit = np.linalg.norm(np.linalg.inv([east - middle, north - middle]), axis=1)

    corners = [] if ground.is_empty else [np.reshape(ground.bounds, (2, 2))]
    extent = np.vstack([points, middle, *corners])
    low, high = extent.min(axis=0), extent.max(axis=0)
    # Across the antimeridian, a small site spans the whole map.
    size = np.maximum(side_m / metres_per_unit, (high - low) / (2 * _MOST_CELLS_A_SIDE))
    width, height = ((high - low) // size + 1).astype(int).tolist()
    transform = Affine(size[0], 0, low[0], 0, -size[1], high[1])
    return _Cells(transform, width, height, side_m, (size * metres_per_unit).prod() / M2_PER_HA)


def _seen_share(ground: BaseGeometry, cells: _Cells) -> Array:
    if ground.is_empty:
        return np.zeros((cells.height, cells.width), np.float32)
    shape = cells.height * _SUBCELLS, cells.width * _SUBCELLS
    inside = features.geometry_mask([ground], shape, cells.transform @ Affine.scale(1 / _SUBCELLS), invert=True)
    share: Array = inside.reshape(cells.height, _SUBCELLS, cells.width, _SUBCELLS).mean(axis=(1, 3), dtype=np.float32)
    return share
