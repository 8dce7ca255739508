"""Random, augmented crops of the labelled ground."""

import math

import cv2
import numpy as np
import shapely

from geocount.arrays import FILL, Array
from geocount.methods import Truth
from geocount.model.card import Card
from geocount.model.network import method_of
from geocount.points.matching import index
from geocount.raster.grid import Box
from geocount.training.data.augment import random_edge, random_flips, random_jitter, random_look, random_view
from geocount.training.data.passes import Passes, Sample
from geocount.training.data.scene import Scene
from geocount.training.hyperparameters import Hyperparameters
from geocount.vector.areas import burn

_BATCH_PX = 16 * 128**2
# Gives a scene with no trees a share of the crops, as it teaches what a tree is not.
_BACKGROUND_LABELS = 15
_EDGE_SHARE = 0.25
_TRIES = 20


class Sampler:
    """A step's batch depends only on the seed and the step, so a resumed run sees what it would have seen."""

    def __init__(
        self, scenes: list[Scene], card: Card, hyperparameters: Hyperparameters, augment: float, seed: int
    ) -> None:
        self._scenes = [scene for scene in scenes if not scene.ground_px.is_empty]
        self._card, self._regime, self._augment, self._seed = card, hyperparameters, augment, seed
        self._method, self._tile_px = method_of(card), card.tile_px
        self.crop_px = (
            self._tile_px or hyperparameters.crop or int(np.clip(round(4 * card.spacing_px / 32) * 32, 128, 512))
        )
        self._size_px = np.array([self.crop_px, self._tile_px or hyperparameters.crop_height or self.crop_px])
        self.batch_size = hyperparameters.batch or max(2, _BATCH_PX // int(self._size_px.prod()))
        self._patches = [
            (at, box) for at, scene in enumerate(self._scenes) for box in scene.patches if hyperparameters.epochs
        ]
        # With no patches, a pass is as many crops as would cover the ground.
        covering = math.ceil(sum(scene.ground_px.area for scene in self._scenes) / self._size_px.prod())
        self.passes = Passes(
            len(self._patches) or max(covering, self.batch_size), self.batch_size, hyperparameters.hard_share, seed
        )
        self._labels_px = [scene.labels_px for scene in self._scenes]
        self._indices = [index(scene.points_px) for scene in self._scenes]
        # The square root keeps a small scene from drowning beside a large one.
        weights = np.sqrt([len(labels) + _BACKGROUND_LABELS for labels in self._labels_px])
        self._weights = weights / weights.sum()

    def batch(self, step: int) -> list[Sample]:
        """Crops, whose inputs are uint8 (height, width, bands)."""
        if self._patches:
            return [self._crop(rng, *self._patches[index]) for index, rng in self.passes.draws(step)]
        if self.passes.mines:
            draws = self.passes.draws(step)
            return [self._crop(rng, rng.choice(len(self._scenes), p=self._weights)) for _, rng in draws]
        rng = np.random.default_rng([self._seed, step])
        return [self._crop(rng, which) for which in rng.choice(len(self._scenes), self.batch_size, p=self._weights)]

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

    def _crop(self, rng: np.random.Generator, which: int, patch: Box | None = None) -> Sample:
        scene, size, style = self._scenes[which], self._size_px, self._regime.augmentation
        view = random_view(rng, self._augment) if style == "varied" else random_flips(rng)
        reach_px = math.ceil(np.abs(np.linalg.inv(view)).sum(axis=1).max() * size.max() / 2) + 2
        for _ in range(_TRIES):
            if patch:
                centre = rng.uniform(*np.sort([patch[:2] + size / 2, patch[2:] - size / 2], axis=0)).round()
            else:  # on whole pixels, a flip blurs nothing
                centre = self._centre(rng, which) if style == "varied" else self._centre(rng, which).round()
            box = Box(*(int(value) for value in (*centre, *centre))).grow(reach_px)
            pixels, valid = scene.image.read(box)
            if patch or valid[reach_px, reach_px]:
                break
        labelled = valid.copy()
        imaged = box.clip(scene.image.grid.box)
        labelled[imaged.within(box)] &= burn(scene.ground_px, imaged)

        # OpenCV counts from pixel centres, and we from corners.
        matrix = np.column_stack([view, (size - 1) / 2 - view @ (centre - box[:2] - 0.5)])

        def warp(planes: Array, flags: int = cv2.INTER_NEAREST) -> Array:
            return cv2.warpAffine(planes, matrix, size.tolist(), flags=flags)

        crop, state = warp(pixels, cv2.INTER_LINEAR).reshape(*size[::-1], -1), warp(valid.view(np.uint8) + labelled)
        if style != "flips":
            crop = (random_look if style == "varied" else random_jitter)(rng, crop, self._augment)
        # A network that counts its whole tile must not see trees that have no label.
        crop[state < 2 if self._tile_px else state == 0] = FILL
        if style == "varied" and rng.random() < _EDGE_SHARE:
            # The labels reach a little past this made-up edge, which teaches on which side a cut crown stands.
            past_px = random_edge(rng, int(size.max()))[: size[1], : size[0]]
            crop[past_px > 0] = FILL
            state[past_px > self._card.spacing_px / 3] = 0

        margin_px = self._card.spacing_px
        near = self._indices[which].query_ball_point(centre, reach_px + margin_px, p=np.inf, return_sorted=True)
        points_px = (scene.points_px[near] - centre) @ view.T
        points_px = points_px[(np.abs(points_px) < size / 2 + margin_px).all(axis=1)] + size / 2
        boxed = None if scene.boxes_px is None else warp(burn(scene.boxes_px, box).view(np.uint8)) > 0
        scale = scene.unit_per_px if patch and scene.image.grid.pixel_m is None else (1, 1)
        truth = Truth(points_px, state == 2, self._card.spacing_px, boxed, scale)
        return Sample(crop, self._method.targets(truth), points_px, truth.labelled)
