"""Unlabelled pictures, model-labelled by the large model so that the bundled one can learn from it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.engines.loading import open_engine
from geocount.methods.options import WINDOW_PX
from geocount.model.file import Model
from geocount.points.detections import Detections
from geocount.pretraining.sheets import LABELLED, UNLABELLED, Sheet
from geocount.pretraining.sources import read_picture

_FOLDER = "land/unlabelled"
# A point between these scores may or may not be a tree, so its crown teaches nothing.
_NO_TREE, _TREE = 0.22, 0.45


def taught_sheets(teacher: Model, data: Path, device: str) -> list[Sheet]:
    windows = [window for path in sorted((data / _FOLDER).glob("*.jpg")) for window in _windows(read_picture(path))]
    with closing(open_engine(teacher.ready(), device, compiled=True)) as engine:
        return [_sheet(pixels, found) for pixels, found in zip(windows, engine.find(windows, _NO_TREE), strict=True)]


def _windows(picture: Array) -> Iterator[Array]:
    """The whole picture reduced, and two of its corners at full size."""
    yield cv2.resize(picture, (WINDOW_PX, WINDOW_PX), interpolation=cv2.INTER_AREA)
    yield picture[:WINDOW_PX, :WINDOW_PX].copy()
    yield picture[-WINDOW_PX:, -WINDOW_PX:].copy()


def _sheet(pixels: Array, found: Detections) -> Sheet:
    state = np.full(pixels.shape[:2], LABELLED, np.uint8)
    unsure, trees = found[found.score < _TREE], found.above(_TREE)
    for centre, crown_px in zip(unsure.xy.astype(int).tolist(), unsure.crown, strict=True):
        cv2.circle(state, centre, round(crown_px / 2), [UNLABELLED], -1)
    return Sheet(pixels, state, trees.xy, trees.crown, trees.class_chances[:, 0])
