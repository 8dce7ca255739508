"""Random, augmented crops of the labelled ground."""

import math

import cv2
import numpy as np
import shapely

from geocount.arrays import FILL, Array
from geocount.evaluation.matching import index
from geocount.methods import get_method
from geocount.model.card import Card
from geocount.raster.grid import Box
from geocount.training.augment import random_edge, random_look, random_view
from geocount.training.scene import Scene
from geocount.vector.areas import burn

_BATCH_PX = 16 * 128**2
# Gives a scene with no trees a share of the crops, as it teaches what a tree is not.
_BACKGROUND_LABELS = 15
_EDGE_SHARE = 0.25
_TRIES = 20


class Sampler:
    """A step's batch depends only on the seed and the step, so a resumed run sees what it would have seen."""

    def __init__(self, scenes: list[Scene], card: Card, augment: float, seed: int) -> None:
        self._scenes = [scene for scene in scenes if not scene.ground_px.is_empty]
        self._card, self._augment, self._seed = card, augment, seed
        self._method = get_method(card.method)
        self.crop_px = int(np.clip(round(4 * card.spacing_px / 32) * 32, 128, 512))
        self.batch_size = max(2, _BATCH_PX // self.crop_px**2)
        self._labels_px = [scene.labels_px for scene in self._scenes]
        self._indices = [index(scene.points_px) for scene in self._scenes]
        # The square root keeps a small scene from drowning beside a large one.
        weights = np.sqrt([len(labels) + _BACKGROUND_LABELS for labels in self._labels_px])
        self._weights = weights / weights.sum()

    def batch(self, step: int) -> tuple[Array, Array]:
        """uint8 crops as (batch, height, width, bands), and their targets."""
        rng = np.random.default_rng([self._seed, step])
        chosen = rng.choice(len(self._scenes), self.batch_size, p=self._weights)
        crops, targets = zip(*(self._crop(rng, which) for which in chosen), strict=True)
        return np.stack(crops), np.stack(targets)

    def _centre(self, rng: np.random.Generator, which: int) -> Array:
        """Anywhere on the labelled ground, or half the time near a tree."""
        scene, labels_px = self._scenes[which], self._labels_px[which]
        low, high = np.reshape(scene.ground_px.bounds, (2, 2))
        anywhere = rng.uniform(low, high, (_TRIES, 2))
        anywhere = anywhere[scene.on_ground(anywhere)]
        if len(labels_px) and (rng.random() < 0.5 or not len(anywhere)):
            centre = labels_px[rng.integers(len(labels_px))] + rng.uniform(-0.4, 0.4, 2) * self.crop_px
        else:
            centre = anywhere[0] if len(anywhere) else shapely.get_coordinates(scene.ground_px.point_on_surface())[0]
        # Crops that hang far over the edge would spend the step on nothing.
        inset = np.minimum(0.3 * self.crop_px, (high - low) / 2)
        inside: Array = np.clip(centre, low + inset, np.maximum(high - inset, low + inset))
        return inside

    def _crop(self, rng: np.random.Generator, which: int) -> tuple[Array, Array]:
        scene, size = self._scenes[which], self.crop_px
        view = random_view(rng, self._augment)
        reach_px = math.ceil(np.abs(np.linalg.inv(view)).sum(axis=1).max() * size / 2) + 2
        for _ in range(_TRIES):
            centre = self._centre(rng, which)
            box = Box(*(int(value) for value in (*centre, *centre))).grow(reach_px)
            pixels, valid = scene.image.read(box)
            if valid[reach_px, reach_px]:
                break
        labelled = valid.copy()
        imaged = box.clip(scene.image.grid.box)
        labelled[imaged.within(box)] &= burn(scene.ground_px, imaged)

        # OpenCV counts from pixel centres, and we from corners.
        matrix = np.column_stack([view, (size - 1) / 2 - view @ (centre - box[:2] - 0.5)])
        crop = cv2.warpAffine(pixels, matrix, (size, size), flags=cv2.INTER_LINEAR).reshape(size, size, -1)
        state = cv2.warpAffine(valid.view(np.uint8) + labelled, matrix, (size, size), flags=cv2.INTER_NEAREST)
        crop = random_look(rng, crop, self._augment)
        crop[state == 0] = FILL
        if rng.random() < _EDGE_SHARE:
            # The labels reach a little past this made-up edge, which teaches on which side a cut crown stands.
            past_px = random_edge(rng, size)
            crop[past_px > 0] = FILL
            state[past_px > self._card.spacing_px / 3] = 0

        margin_px = self._card.spacing_px
        near = self._indices[which].query_ball_point(centre, reach_px + margin_px, p=np.inf, return_sorted=True)
        points_px = (scene.points_px[near] - centre) @ view.T
        points_px = points_px[(np.abs(points_px) < size / 2 + margin_px).all(axis=1)] + size / 2
        return crop, self._method.targets(points_px, state == 2, self._card.spacing_px)
