"""Found trees on the map, as a layer with its record."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from geocount import __version__
from geocount.arrays import Array
from geocount.raster.reader import Resampled
from geocount.vector.areas import polygons
from geocount.vector.record import RECORD_VERSION
from geocount.vector.writing import point_frame

# Below this, a count is called unreliable. docs/figures.md shows how the fit follows F1.
POOR_FIT = 0.85
# Among hundreds of small rasters a few always fit poorly, which says little of their total.
_DOUBTFUL_SHARE = 0.1


@dataclass(frozen=True)
class Trees:
    """Rows of (x, y, score) and the ground searched, in the working pixels of `image`."""

    image: Resampled
    points: Array
    searched_px: Any
    threshold: float
    fit: float | None

    @classmethod
    def within_raster(
        cls, image: Resampled, points: Array, searched_px: Any, threshold: float, fit: float | None
    ) -> Trees:
        """The last working pixel of each row and column may reach past the raster."""
        right, bottom = float(image.mosaic.grid.width / image.across), float(image.mosaic.grid.height / image.down)
        inside = (points[:, 0] < right) & (points[:, 1] < bottom)
        searched_px = polygons(searched_px.intersection(shapely.box(0, 0, right, bottom)))
        return cls(image, points[inside], searched_px, threshold, fit)

    @property
    def reliable(self) -> bool | None:
        return None if self.fit is None else self.fit >= POOR_FIT

    @property
    def name(self) -> str:
        first, *others = (block.header.source.name for block in self.image.mosaic.blocks)
        return f"{first} and {len(others)} more" if others else first

    @property
    def hectares(self) -> float | None:
        resolution_m = self.image.grid.resolution_m
        return resolution_m and self.searched_px.area * resolution_m**2 / 10_000


def totals(results: Sequence[Trees]) -> dict[str, Any]:
    count, areas = sum(len(trees.points) for trees in results), [trees.hectares for trees in results]
    hectares = None if None in areas else sum(area or 0 for area in areas)
    resolutions = [trees.image.grid.resolution_m or 0 for trees in results]
    judged = [trees for trees in results if trees.fit is not None]
    fits, weights = [trees.fit or 0 for trees in judged], [len(trees.points) + 1 for trees in judged]
    doubtful = sum(weight for trees, weight in zip(judged, weights, strict=True) if not trees.reliable)
    return {
        "count": count,
        "hectares": hectares and round(hectares, 4),
        "trees_per_hectare": round(count / hectares, 2) if hectares else None,
        "resolution_m": round(float(np.median(resolutions)), 4) if all(resolutions) else None,
        "reduction": float(np.median([float(trees.image.across) for trees in results])),
        "threshold": round(float(np.median([trees.threshold for trees in results])), 4),
        "fit": round(float(np.average(fits, weights=weights)), 3) if judged else None,
        "reliable": doubtful <= _DOUBTFUL_SHARE * sum(weights) if judged else None,
    }


def tree_frame(results: Sequence[Trees]) -> Any:
    """One layer in the first raster's CRS, numbered from 1."""
    crs = results[0].image.grid.crs
    points = np.concatenate([trees.image.grid.to_map(trees.points, crs) for trees in results])
    scores = np.concatenate([trees.points[:, 2] for trees in results])
    return point_frame(points, crs, id=np.arange(1, len(points) + 1, dtype=np.int32), score=scores.round(4))


def tree_record(results: Sequence[Trees], run: dict[str, Any]) -> dict[str, Any]:
    crs = results[0].image.grid.crs
    searched = [trees.image.grid.shape_to_map(trees.searched_px.simplify(0.75), crs) for trees in results]

    def describe(trees: Trees) -> dict[str, Any]:
        mosaic = trees.image.mosaic
        return {
            "files": [block.header.source.file_name for block in mosaic.blocks],
            "grid": mosaic.grid.to_json(),
            "bands": dict(zip(mosaic.band_names, mosaic.blocks[0].bands, strict=True)),
            "value_ranges": [list(span) for span in mosaic.ranges],
            **totals([trees]),
        }

    overall = totals(results)
    return {
        "format_version": RECORD_VERSION,
        "geocount": __version__,
        **overall,
        **run,
        "settings": {**run["settings"], "threshold": overall["threshold"]},
        "rasters": [describe(trees) for trees in results],
        "searched_wkt": shapely.to_wkt(polygons(searched), rounding_precision=8),
    }
