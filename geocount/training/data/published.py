"""The cross-validation of Tabernik et al. (2024) for one orthomosaic.

Its test patches overlap those of the next fold and its validation patches overlap training ones, so its
figures are for comparing with the paper, not for judging a model.
"""

from dataclasses import replace

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.raster.grid import Box
from geocount.raster.tiling import Tiling
from geocount.training.data.scene import Scene
from geocount.training.data.splits import Split

# The paper merges within 40 or 60 px, about half the tree spacing in its scenes.
MERGE_SHARE = 0.5
_CLEARANCE_PX = 256
_VALIDATION_REACH_PX = 768
# The paper's strip would swallow a small scene whole, so it reaches no further than this share of the scene.
_MOST_REACH_SHARE = 2 / 15


def published_folds(
    scenes: list[Scene], count: int, axis: int | None = None, reach_px: float = _VALIDATION_REACH_PX
) -> list[Split]:
    """Bands along `axis`, 0 for x or 1 for y. Validation lies within `reach_px` of the middle of the other axis."""
    if len(scenes) != 1:
        raise InputError("--protocol published cuts up one orthomosaic; give a single raster.")
    scene = scenes[0]
    chunks = Tiling().chunks(scene.image.grid.box, area_px=scene.ground_px)
    boxes = np.array([tile.box for chunk in chunks for tile in chunk.tiles if scene.image.read(tile.box).valid.any()])

    def equal_bands(axis: int) -> Array:
        return np.linspace(boxes[:, axis].min(), boxes[:, axis + 2].max(), count + 1)

    def balance(axis: int) -> tuple[float, float]:
        fewest = np.histogram(scene.labels_px[:, axis], equal_bands(axis))[0].min()
        return round(fewest * count / len(scene.labels_px), 1), np.ptp(boxes[:, axis])

    def cover(chosen: Array) -> shapely.Geometry:
        return shapely.union_all(shapely.box(*boxes[chosen].T)) if chosen.any() else shapely.MultiPolygon()

    axis = max((1, 0), key=balance) if axis is None else axis
    starts, ends, across = boxes[:, axis], boxes[:, axis + 2], boxes[:, 1 - axis]
    from_middle = np.abs(across - (across.min() + across.max()) / 2)
    in_strip = from_middle <= max(min(reach_px, _MOST_REACH_SHARE * np.ptp(across)), from_middle.min())
    folds = []
    for start, end in zip(equal_bands(axis)[:-1], equal_bands(axis)[1:], strict=True):
        pool = (ends <= start - _CLEARANCE_PX) | (starts >= end + _CLEARANCE_PX)
        training, validation = (scene.showing_only(cover(pool & part)) for part in (~in_strip, in_strip))
        training = replace(training, patches=tuple(Box(*box) for box in boxes[pool & ~in_strip].tolist()))
        folds.append(Split([training], [validation], [scene.inside(cover((ends > start) & (starts < end)))]))
    return folds
