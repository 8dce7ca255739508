"""Batches that mix crops from several sources in fixed shares."""

from collections.abc import Sequence

import cv2
import numpy as np

from geocount.arrays import FILL, Array
from geocount.methods import Truth, swift
from geocount.pretraining.looks import disguise, with_grain_of
from geocount.pretraining.sheets import LABELLED, NO_IMAGE, Sheet
from geocount.synthetic.chance import noise
from geocount.training.data.augment import random_edge, random_view
from geocount.training.data.passes import Sample

_CROP_PX = 128
_BATCH = 16
_EDGE_SHARE = 0.15


class Mixer:
    """A step's batch depends only on the step. Each source is its share of the crops, and its sheets."""

    def __init__(self, sources: Sequence[tuple[float, Sequence[Sheet]]], spacing_px: float) -> None:
        self._sheets = [sheet for _, sheets in sources for sheet in sheets]
        weights = np.concatenate([np.full(len(sheets), share / len(sheets)) for share, sheets in sources])
        self._weights, self._spacing_px = weights / weights.sum(), spacing_px
        # The large sheets are the sharp, real ones.
        self._grains = [sheet.pixels for sheet in self._sheets if min(sheet.state.shape) > 4 * _CROP_PX]

    def batch(self, step: int) -> list[Sample]:
        rng = np.random.default_rng(step)
        return [
            self._crop(rng, self._sheets[which]) for which in rng.choice(len(self._sheets), _BATCH, p=self._weights)
        ]

    def _crop(self, rng: np.random.Generator, sheet: Sheet) -> Sample:
        size, view, extent = _CROP_PX, random_view(rng, 1.1), sheet.state.shape[::-1]
        for _ in range(20):
            centre = rng.random(2) * extent
            if len(sheet.trees_px) and rng.random() < 0.4:
                centre = sheet.trees_px[rng.integers(len(sheet.trees_px)), :2] + rng.uniform(-0.4, 0.4, 2) * size
            centre = np.clip(centre, 0.6 * size, np.subtract(extent, 0.6 * size))
            if sheet.state[int(centre[1]), int(centre[0])] == LABELLED:
                break
        # OpenCV counts from pixel centres, and we from corners.
        matrix = np.column_stack([view, (size - 1) / 2 - view @ (centre - 0.5)])
        crop: Array = cv2.warpAffine(sheet.pixels, matrix, (size, size), borderMode=cv2.BORDER_REPLICATE)
        if self._grains and sheet.rendered and rng.random() < 0.5:
            crop = with_grain_of(rng, crop, self._grains[rng.integers(len(self._grains))])
        crop = disguise(rng, crop)
        state = cv2.warpAffine(sheet.state, matrix, (size, size), flags=cv2.INTER_NEAREST)
        crop[state == NO_IMAGE] = FILL
        if rng.random() < _EDGE_SHARE:
            past_px = random_edge(rng, size)
            if rng.random() < 0.4:  # ragged, with the dark fringe that a collar leaves
                past_px = past_px + rng.uniform(0, 8) * noise(rng, past_px.shape, rng.uniform(4, 30))
                crop[past_px > -rng.uniform(0, 1.5)] //= 4
            crop[past_px > 0] = FILL
            state[past_px > self._spacing_px / 2] = NO_IMAGE

        points_px = (sheet.trees_px[:, :2] - centre) @ view.T
        near = (np.abs(points_px) < size / 2 + self._spacing_px).all(axis=1)
        crowns_px = sheet.trees_px[near, 2] * np.sqrt(abs(np.linalg.det(view)))
        truth = Truth(points_px[near] + size / 2, state == LABELLED, self._spacing_px)
        return Sample(crop, swift.targets(truth, crowns_px), truth.points_px, truth.labelled)
