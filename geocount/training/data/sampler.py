"""Random, augmented crops of the labelled ground."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from geocount.arrays import FILL, Array
from geocount.methods.truth import Truth
from geocount.model.card import Card
from geocount.points.matching import index
from geocount.raster.grid import Box
from geocount.training.data.augment import random_edge, random_flips, random_jitter, random_look, random_view
from geocount.training.data.passes import Passes
from geocount.training.data.scene import Scene, mask_of
from geocount.training.hyperparameters import Hyperparameters

_BATCH_PX = 16 * 128**2
# A crop is about this many trees across, on the stride that every network takes, and within these sizes.
_CROP_SPACINGS, _CROP_STEP_PX, _CROP_RANGE_PX = 4, 32, (128, 512)
# Gives a scene with no trees a share of the crops, as it teaches what a tree is not.
_BACKGROUND_LABELS = 15
# Half of the crops are drawn near a tree, which may lie this share of the crop from its middle.
_NEAR_TREE_SHARE, _NEAR_TREE_REACH = 0.5, 0.4
# A crop's middle stays this share of its size inside the ground's bounds, or the step would be spent on nothing.
_INSET_SHARE = 0.3
# So many crops get a made-up edge. The labels reach this many spacings past it, which teaches on which side a cut
# crown stands.
_EDGE_SHARE, _PAST_EDGE_SPACINGS = 0.25, 1 / 3
_TRIES = 20
_NO_IMAGE, _LABELLED = 0, 2


class Draw(NamedTuple):
    """All that decides a crop. It shows `patch`, or else any of the scene's labelled ground."""

    rng: np.random.Generator
    scene_number: int
    patch: Box | None = None


class Crop(NamedTuple):
    """`pixels` are uint8 (height, width, bands)."""

    pixels: Array
    truth: Truth


class Sampler:
    """A step's crops depend only on the seed and the step, so a resumed run sees what it would have seen."""

    def __init__(
        self,
        scenes: list[Scene],
        card: Card,
        hyperparameters: Hyperparameters,
        augment: float,
        seed: int,
        edge_share: float = _EDGE_SHARE,
    ) -> None:
        self._scenes = [scene for scene in scenes if not scene.ground_px.is_empty]
        self._card, self._style, self._augment, self._seed = card, hyperparameters.augmentation, augment, seed
        self._edge_share = edge_share
        usual_px = np.clip(round(_CROP_SPACINGS * card.spacing_px / _CROP_STEP_PX) * _CROP_STEP_PX, *_CROP_RANGE_PX)
        width_px = card.tile_px or hyperparameters.crop or int(usual_px)
        self._size_px = np.array([width_px, card.tile_px or hyperparameters.crop_height or width_px])
        self.batch_size = hyperparameters.batch or max(2, _BATCH_PX // int(self._size_px.prod()))
        self._crop_count: int | None = None

        self._patches = [
            (at, box) for at, scene in enumerate(self._scenes) for box in scene.patches if hyperparameters.epochs
        ]
        # With no patches, a pass is as many crops as would cover the ground.
        covering = math.ceil(sum(scene.ground_px.area for scene in self._scenes) / self._size_px.prod())
        pass_length = len(self._patches) or max(covering, self.batch_size)
        self.passes = Passes(pass_length, self.batch_size, hyperparameters.hard_share, seed)

        self._labels_px = [scene.labels_px for scene in self._scenes]
        self._indices = [index(scene.points_px) for scene in self._scenes]
        # The square root keeps a small scene from drowning beside a large one.
        weights = np.sqrt([len(labels) + _BACKGROUND_LABELS for labels in self._labels_px])
        self._chances = weights / weights.sum()

    def limit(self, crop_count: int) -> None:
        """Draw only this many different crops, so that their tokens can be used again."""
        self._crop_count = crop_count

    def draws(self, step: int) -> list[Draw]:
        if self._patches:
            return [Draw(rng, *self._patches[number]) for number, rng in self.passes.draws(step)]
        if self.passes.mines:
            generators = [rng for _, rng in self.passes.draws(step)]
        else:
            numbers = np.random.default_rng([self._seed, step]).integers(
                self._crop_count or 2**62, size=self.batch_size
            )
            generators = [np.random.default_rng([self._seed, number, 2]) for number in numbers]
        return [Draw(rng, rng.choice(len(self._scenes), p=self._chances)) for rng in generators]

    def crop(self, draw: Draw) -> Crop:
        rng, scene_number, patch = draw
        scene, size = self._scenes[scene_number], self._size_px
        view = random_view(rng, self._augment) if self._style == "varied" else random_flips(rng)
        reach_px = math.ceil(np.abs(np.linalg.inv(view)).sum(axis=1).max() * size.max() / 2) + 2
        for _ in range(_TRIES):
            centre = self._centre(rng, scene_number, patch)
            box = Box(*map(int, (*centre, *centre))).grow(reach_px)
            pixels, valid = scene.image.read(box)
            if patch or valid[reach_px, reach_px]:
                break
        labelled = valid.copy()
        imaged = box.clip(scene.image.grid.box)
        labelled[imaged.within(box)] &= mask_of(scene.ground_px, imaged)

        # OpenCV counts from pixel centres, and we from corners.
        matrix = np.column_stack([view, (size - 1) / 2 - view @ (centre - box[:2] - 0.5)])

        def warp(planes: Array, flags: int = cv2.INTER_NEAREST) -> Array:
            return cv2.warpAffine(planes, matrix, size.tolist(), flags=flags)

        state = warp(valid.view(np.uint8) + labelled)
        pixels = self._disguised(rng, warp(pixels, cv2.INTER_LINEAR).reshape(*size[::-1], -1), state)

        margin_px = self._card.spacing_px
        near = self._indices[scene_number].query_ball_point(centre, reach_px + margin_px, p=np.inf, return_sorted=True)
        offsets_px = (scene.points_px[near] - centre) @ view.T
        in_reach = (np.abs(offsets_px) < size / 2 + margin_px).all(axis=1)
        class_chances = None
        if scene.classes is not None:
            class_chances = (scene.classes[near][in_reach, None] == np.array(self._card.classes, object)).astype(float)
        truth = Truth(
            offsets_px[in_reach] + size / 2,
            state == _LABELLED,
            self._card.spacing_px,
            boxed=None if scene.boxes_px is None else warp(mask_of(scene.boxes_px, box).view(np.uint8)) > 0,
            scale=scene.unit_per_px if patch and scene.image.grid.pixel_m is None else (1, 1),
            class_chances=class_chances,
        )
        return Crop(pixels, truth)

    def _centre(self, rng: np.random.Generator, scene_number: int, patch: Box | None) -> Array:
        if patch:
            corners = np.sort([patch[:2] + self._size_px / 2, patch[2:] - self._size_px / 2], axis=0)
            return np.asarray(rng.uniform(*corners)).round()
        scene, labels_px, crop_px = self._scenes[scene_number], self._labels_px[scene_number], self._size_px[0]
        low, high = np.reshape(scene.ground_px.bounds, (2, 2))
        anywhere = rng.uniform(low, high, (_TRIES, 2))
        anywhere = anywhere[scene.on_ground(anywhere)]
        if len(labels_px) and (rng.random() < _NEAR_TREE_SHARE or not len(anywhere)):
            centre = rng.choice(labels_px) + rng.uniform(-_NEAR_TREE_REACH, _NEAR_TREE_REACH, 2) * crop_px
        elif len(anywhere):
            centre = anywhere[0]
        else:
            centre = shapely.get_coordinates(scene.ground_px.point_on_surface())[0]
        inset = np.minimum(_INSET_SHARE * crop_px, (high - low) / 2)
        inside: Array = np.clip(centre, low + inset, np.maximum(high - inset, low + inset))
        return inside if self._style == "varied" else inside.round()  # on whole pixels, a flip blurs nothing

    def _disguised(self, rng: np.random.Generator, pixels: Array, state: Array) -> Array:
        """The crop in another light, and perhaps cut off by an edge, which `state` then gets too."""
        if self._style != "flips":
            pixels = (random_look if self._style == "varied" else random_jitter)(rng, pixels, self._augment)
        # A network that counts its whole tile must not see trees that have no label.
        counts_its_tile = self._card.method_options.tile_px
        pixels[state != _LABELLED if counts_its_tile else state == _NO_IMAGE] = FILL
        if self._style == "varied" and rng.random() < self._edge_share:
            past_px = random_edge(rng, max(state.shape))[: state.shape[0], : state.shape[1]]
            pixels[past_px > 0] = FILL
            state[past_px > _PAST_EDGE_SPACINGS * self._card.spacing_px] = _NO_IMAGE
        return pixels
