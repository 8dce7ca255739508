"""Crops from several sources, in fixed shares."""

import zlib
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from geocount.arrays import FILL, Array
from geocount.methods.truth import Truth
from geocount.model.card import Card
from geocount.model.network import method_of
from geocount.pretraining.looks import disguise, with_grain_of
from geocount.pretraining.sheets import LABELLED, NO_IMAGE, Sheet
from geocount.synthetic.chance import Rng, noise
from geocount.training.data.augment import random_edge, random_view
from geocount.training.data.passes import Sample

_EDGE_SHARE = 0.15
_NEAR_TREE_SHARE = 0.4
_GRAIN_SHARE = 0.5
# Sheets this large are the sharp, real ones.
_GRAIN_SHEET_PX = 1000
_TRIES = 20


class Mixer:
    """A crop depends only on its source and its number, so that its tokens can be computed once."""

    def __init__(self, sheets: Mapping[str, Sequence[Sheet]], card: Card, crop_px: int) -> None:
        self._sheets, self._crop_px = sheets, crop_px
        self._method, self._spacing_px = method_of(card), card.spacing_px
        every_sheet = [sheet for own in sheets.values() for sheet in own]
        self._grains = [sheet.pixels for sheet in every_sheet if min(sheet.state.shape) > _GRAIN_SHEET_PX]

    def crop(self, source: str, number: int) -> tuple[Array, Truth]:
        rng = np.random.default_rng([zlib.crc32(source.encode()), number])
        sheet = self._sheets[source][number % len(self._sheets[source])]
        size = self._crop_px
        view = random_view(rng, 0.9) * sheet.zoom
        centre = self._centre(rng, sheet)
        # OpenCV counts from pixel centres, and we from corners.
        matrix = np.column_stack([view, (size - 1) / 2 - view @ (centre - 0.5)])
        state = cv2.warpAffine(sheet.state, matrix, (size, size), flags=cv2.INTER_NEAREST)
        pixels: Array = cv2.warpAffine(
            sheet.pixels, matrix, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )
        if self._grains and sheet.rendered and rng.random() < _GRAIN_SHARE:
            pixels = with_grain_of(rng, pixels, self._grains[rng.integers(len(self._grains))])
        pixels = disguise(rng, pixels)
        pixels[state == NO_IMAGE] = FILL
        if rng.random() < _EDGE_SHARE:
            self._cut_off(rng, pixels, state)

        points_px = (sheet.points_px - centre) @ view.T
        near = (np.abs(points_px) < size / 2 + self._spacing_px).all(axis=1)
        return pixels, Truth(
            points_px[near] + size / 2,
            state == LABELLED,
            self._spacing_px,
            crowns_px=sheet.crowns_px[near] * np.sqrt(abs(np.linalg.det(view))),
            class_chances=np.column_stack([sheet.palm_chance[near], 1 - sheet.palm_chance[near]]),
        )

    def sample(self, source: str, number: int, tokens: Array | None = None) -> Sample:
        pixels, truth = self.crop(source, number)
        return Sample(pixels, self._method.targets(truth), truth.points_px, truth.labelled, tokens)

    def _centre(self, rng: Rng, sheet: Sheet) -> Array:
        extent = np.array(sheet.state.shape[::-1])
        reach = self._crop_px / sheet.zoom
        inset = np.minimum(0.55 * reach, extent / 2)
        for _ in range(_TRIES):
            centre: Array = rng.random(2) * extent
            if len(sheet.points_px) and rng.random() < _NEAR_TREE_SHARE:
                centre = rng.choice(sheet.points_px) + rng.uniform(-0.4, 0.4, 2) * reach
            centre = np.clip(centre, inset, extent - inset)
            if sheet.state[int(centre[1]), int(centre[0])] == LABELLED:
                break
        return centre

    def _cut_off(self, rng: Rng, pixels: Array, state: Array) -> None:
        """A made-up edge. The labels reach a little past it, which teaches on which side a cut crown stands."""
        past_px = random_edge(rng, self._crop_px)
        if rng.random() < 0.4:  # ragged, with the dark fringe that a collar leaves
            past_px = past_px + rng.uniform(0, 8) * noise(rng, past_px.shape, rng.uniform(4, 30))
            pixels[past_px > -rng.uniform(0, 1.5)] //= 4
        pixels[past_px > 0] = FILL
        state[past_px > self._spacing_px / 2] = NO_IMAGE
