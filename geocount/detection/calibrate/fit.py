"""How well a model suits a raster, judged without labels: trees that are really there survive another viewpoint."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from geocount.arrays import FILL, Array
from geocount.detection.calibrate.samples import distances_px, imaged, look
from geocount.detection.schedule.search import Engine
from geocount.raster.reader import Patch

_FEWEST_TREES = 10
_WITHIN_SHARE = 0.3
_EDGE_PX = 8
# Mirrored and smaller; turned and larger.
_VIEWS = (np.array([(0, 0.85), (0.85, 0)]), np.array([(-1.15, 0), (0, -1.15)]))


def measure_fit(
    engine: Engine, patches: Sequence[Patch], found: Sequence[Array], threshold: float, spacing_px: float
) -> float | None:
    """The F1 between the trees `found` in square windows and those in other views of them; None if they are few."""
    if sum(map(len, found)) < _FEWEST_TREES:
        return None
    agreed = total = 0
    for view in _VIEWS:
        seen = look(engine, [_viewed(patch, view) for patch in patches], threshold)
        for patch, ours, theirs in zip(patches, found, seen, strict=True):
            middle_px = len(patch.valid) / 2
            ours, theirs = ours[:, :2], (theirs[:, :2] - middle_px) @ np.linalg.inv(view).T + middle_px
            near: Any = distances_px(ours, theirs) < _WITHIN_SHARE * spacing_px
            reach_px = middle_px / max(1, np.abs(view).max()) - _EDGE_PX
            for points_px, matched in ((ours, near.any(axis=1)), (theirs, near.any(axis=0))):
                inner = (np.abs(points_px - middle_px) < reach_px).all(axis=1) & imaged(patch, points_px)
                agreed, total = agreed + int(matched[inner].sum()), total + int(inner.sum())
    return round(agreed / total, 3) if total >= len(_VIEWS) * _FEWEST_TREES else None


def _viewed(patch: Patch, view: Array) -> Patch:
    size, middle_px = patch.valid.shape, np.full(2, (len(patch.valid) - 1) / 2)
    matrix = np.column_stack([view, middle_px - view @ middle_px])
    pixels = cv2.warpAffine(patch.pixels, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    valid = cv2.warpAffine(patch.valid.view(np.uint8), matrix, size, flags=cv2.INTER_NEAREST) > 0
    return Patch(np.where(valid[..., None], pixels.reshape(patch.pixels.shape), np.uint8(FILL)), valid)
