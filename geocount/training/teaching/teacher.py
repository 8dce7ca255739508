"""Teaching a model in folds, so that every piece both teaches and judges, and keeping it only if it is better."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from geocount.arrays import Array
from geocount.detection.calibrate.views import OTHER_VIEWS, View, averaged
from geocount.detection.schedule.search import UPRIGHT
from geocount.engines.devices import find_devices
from geocount.methods.options import WINDOW_PX
from geocount.methods.swift import WHERE_TREES_TEACH
from geocount.methods.truth import Truth
from geocount.model.card import Card
from geocount.model.file import Model
from geocount.model.network import method_of, to_model
from geocount.points.detections import Detections
from geocount.points.matching import index
from geocount.progress import Progress, Stage
from geocount.raster.grid import Box
from geocount.training.cards import own_threshold, with_best_size, with_threshold
from geocount.training.data.batches import reminded
from geocount.training.data.sampler import Draw, Sampler
from geocount.training.data.scene import Scene, count_labels
from geocount.training.data.splits import Split
from geocount.training.data.tokens import Encoder
from geocount.training.hyperparameters import Hyperparameters
from geocount.training.result import Contest, Epoch, HeldOut, History, TrainingResult
from geocount.training.selection import THRESHOLDS, Score, choose_threshold, sweep_each
from geocount.training.settings import Settings
from geocount.training.start import Start
from geocount.training.teaching.head import Features, Head, Weights, mean_weights
from geocount.training.teaching.pieces import FOLDS, middle_of
from geocount.training.teaching.rehearsal import rehearsals

# Encoding a window is the dearest part, so the pieces share about this many, for learning and for judging.
_CROPS, _VIEWS = 84, 40
_FEWEST_CROPS_EACH = 3
# Steps for each fold: for up to this many labels, and rising with the square root of more. New classes need more.
_STEPS, _USUAL_LABELS, _STEPS_FOR_CLASSES = 40, 200, 2.25
# A point of the starting model's, beside a piece, is another tree if it is this many spacings from every label.
_OTHER_TREE_SPACINGS = 0.5
# Errors come in clumps, so in choosing the threshold a label counts as this share of an independent one.
_TRUST = 0.35
_LOSS_POINTS = 5


@dataclass(frozen=True)
class Teacher:
    """`network` holds the weights of `start`. Each of the `scenes` is a piece, with its `weights` in the site."""

    card: Card
    start: Start
    network: nn.Module
    settings: Settings
    encoder: Encoder | None
    progress: Progress
    scenes: list[Scene]
    weights: Array
    within: float

    @cached_property
    def _head(self) -> Head:
        return Head(self.network, self.card, self.encoder, find_devices(self.settings.device)[0])

    @cached_property
    def _views(self) -> list[View]:
        """Those that `detect` averages on a small raster, or as many of them as there is time for."""
        return [View(1, UPRIGHT), *OTHER_VIEWS][: max(1, round(_VIEWS / len(self.scenes)))]

    @cached_property
    def _fold_of(self) -> Array:
        """Pieces are dealt out from the fullest, each to the fold with the fewest labels."""
        counts = np.array([len(scene.labels_px) + 1 for scene in self.scenes])
        fold_of, totals = np.zeros(len(counts), int), np.zeros(FOLDS)
        for piece in np.argsort(-counts, kind="stable"):
            fold_of[piece] = totals.argmin()
            totals[fold_of[piece]] += counts[piece]
        return fold_of

    @cached_property
    def _rehearsals(self) -> list[tuple[Array, Truth]]:
        return [] if self._new_classes else rehearsals(self.card)

    @property
    def _parent(self) -> Card:
        assert self.start.model
        return self.start.model.card

    @property
    def _new_classes(self) -> bool:
        return self.card.classes != self._parent.classes

    @property
    def _steps(self) -> int:
        more_labels = max(1, count_labels(self.scenes) / _USUAL_LABELS)
        return round(_STEPS * math.sqrt(more_labels) * (_STEPS_FOR_CLASSES if self._new_classes else 1))

    def teach(self) -> TrainingResult:
        crops_each = max(_FEWEST_CROPS_EACH, round(_CROPS / len(self.scenes)))
        window_count = len(self.scenes) * (crops_each + len(self._views)) + len(self._rehearsals)
        with self.progress.stage("Looking", window_count) as stage:
            views = self._head.features([_window(s, view) for s in self.scenes for view in self._views], stage.advance)
            start_found = self._find(self._head.start, views, np.arange(len(self.scenes)))
            start_threshold = own_threshold(self._parent, self._as_on_site(start_found))
            crops, targets = self._examples([trees.above(start_threshold) for trees in start_found], crops_each, stage)

        def in_folds(*, only_classes: bool) -> tuple[Weights, list[Detections], list[list[float]]]:
            """The folds' mean weights, each piece's points by the fold that did not learn it, and the losses."""
            found, fold_weights, losses = list(start_found), [], []
            with self.progress.stage("Teaching", FOLDS * self._steps) as stage:
                for fold in range(FOLDS):
                    learns = np.repeat(self._fold_of != fold, crops_each)
                    rows = np.flatnonzero(np.pad(learns, (0, len(self._rehearsals)), constant_values=True))
                    seed = self.settings.seed + fold
                    weights, own_losses = self._head.learn(
                        crops, targets, rows, self._steps, seed, stage.advance, only_classes=only_classes
                    )
                    held = np.flatnonzero(self._fold_of == fold)
                    for piece, trees in zip(held, self._find(weights, views, held), strict=True):
                        found[piece] = trees
                    fold_weights.append(weights)
                    losses.append(own_losses)
            return mean_weights(fold_weights), found, losses

        weights, found, losses = in_folds(only_classes=False)
        threshold = self._calibrated_threshold(found)
        contest = Contest(self._score(start_found, start_threshold), self._score(found, threshold))
        histories = [self._history(fold, losses[fold], found, threshold) for fold in range(FOLDS)]
        if contest.improved:
            card = with_threshold(self.card, threshold, self._as_on_site(found))
            model = self._model(self._at_taught_scale(card, found) if self._new_classes else card, weights)
        elif self._new_classes:
            weights, found, _ = in_folds(only_classes=True)
            model, threshold = self._model(self.card, weights), start_threshold
        else:
            model = self.start.unchanged({**self.card.provenance, "steps": 0})
            found, threshold = start_found, start_threshold

        counted = [trees.above(threshold) for trees in found]
        held_out = [
            HeldOut(scene, trees, np.full(len(trees), fold))
            for scene, trees, fold in zip(self.scenes, counted, self._fold_of, strict=True)
        ]
        curve = sweep_each(self.scenes, found, self.within).sum(axis=0)
        return TrainingResult(model, threshold, histories, held_out, curve, contest, kept_start=not contest.improved)

    def _examples(self, start_found: list[Detections], crops_each: int, stage: Stage) -> tuple[Features, Tensor]:
        """The features and the targets of each piece's crops, and then of the rehearsals."""
        scenes = [self._with_neighbours(scene, trees) for scene, trees in zip(self.scenes, start_found, strict=True)]
        augment, seed = self.settings.augment, self.settings.seed
        sampler = Sampler(scenes, self.card, Hyperparameters(crop=WINDOW_PX), augment, seed, edge_share=0)
        rng = np.random.default_rng(seed)
        crops = [sampler.crop(Draw(rng, piece)) for piece in np.arange(len(scenes)).repeat(crops_each).tolist()]
        windows = [(crop.pixels, crop.truth) for crop in crops] + self._rehearsals
        features = self._head.features([pixels for pixels, _ in windows], stage.advance)
        knows_classes = bool(self.card.classes) and not self._new_classes
        truths = [
            reminded(truth, outputs, self.card, of_classes=knows_classes)
            for (_, truth), outputs in zip(windows, self._head.outputs(self._head.start, features), strict=True)
        ]
        method = method_of(self.card)
        targets = np.stack([method.targets(truth) for truth in truths])
        # What counts as a tree is for the user alone to say.
        targets[len(crops) :, WHERE_TREES_TEACH] = 0
        return features, torch.from_numpy(targets)

    def _with_neighbours(self, scene: Scene, found: Detections) -> Scene:
        """With the starting model's trees around the piece, which nobody labelled but whose crowns reach into it."""
        from_label_px = np.asarray(index(scene.points_px).query(found.xy)[0])
        others = found.xy[~scene.on_ground(found.xy) & (from_label_px > _OTHER_TREE_SPACINGS * self.card.spacing_px)]
        classes = None if scene.classes is None else np.concatenate([scene.classes, np.full(len(others), "", object)])
        return replace(scene, points_px=np.concatenate([scene.points_px, others]), classes=classes)

    def _find(self, weights: Weights, views: Features, pieces: Array) -> list[Detections]:
        """The points around each of these pieces, averaged over its views."""
        view_count = len(self._views)
        rows = (pieces[:, None] * view_count + np.arange(view_count)).ravel().tolist()
        outputs = self._head.outputs(weights, views[rows])
        seen = iter(method_of(self.card).points(outputs, self.card.spacing_px, THRESHOLDS[0]).by_image(len(rows)))
        return [
            averaged([_placed(next(seen), self.scenes[piece], view) for view in self._views], self.card.spacing_px)
            for piece in pieces
        ]

    @cached_property
    def _shares(self) -> Array:
        """How much each piece counts, 1 on average. The square root keeps one piece from deciding alone."""
        known = self.weights > 0
        roots = np.sqrt(np.where(known, self.weights, np.median(self.weights[known]) if known.any() else 1))
        shares: Array = roots / roots.mean()
        return shares

    def _as_on_site(self, found: list[Detections]) -> Detections:
        """The pieces' points, with each piece's repeated by how much of the site it stands for."""
        repeats = np.ceil(2 * self._shares).astype(int)
        on_ground = [trees[scene.on_ground(trees.xy)] for scene, trees in zip(self.scenes, found, strict=True)]
        return Detections.concatenate([*[trees] * times for trees, times in zip(on_ground, repeats, strict=True)])

    def _calibrated_threshold(self, found: list[Detections]) -> float:
        """Doubtful patches were chosen more often than they occur, so each counts by what it stands for."""
        counts = np.tensordot(self._shares, sweep_each(self.scenes, found, self.within), axes=1)
        return choose_threshold(_TRUST * counts).threshold

    def _score(self, found: list[Detections], threshold: float, which: Array | None = None) -> Score:
        counts = sweep_each(self.scenes, found, self.within, np.array([threshold]))[:, 0]
        return Score.of(threshold, counts[slice(None) if which is None else which].sum(axis=0))

    def _history(self, fold: int, losses: list[float], found: list[Detections], threshold: float) -> History:
        held = self._fold_of == fold
        training, validation = ([self.scenes[piece] for piece in np.flatnonzero(which)] for which in (~held, held))
        parts = np.array_split(np.arange(len(losses)), _LOSS_POINTS)
        epochs = [Epoch(int(p[-1]) + 1, (p[-1] + 1) / len(losses), float(np.take(losses, p).mean()), "") for p in parts]
        history = History(f"fold {fold + 1}", Split(training, validation, []), Path(), threshold, epochs)
        history.scores = [self._score(found, threshold, held)]
        return history

    def _at_taught_scale(self, card: Card, found: list[Detections]) -> Card:
        """Size tells one class from another, so they must be seen at the scale at which they were taught."""
        sizes_m = [size_m for scene in self.scenes if (size_m := scene.image.grid.resolution_m)]
        if not sizes_m:
            return card
        return with_best_size(replace(card, resolution_m=round(float(np.median(sizes_m)), 3)), found)

    def _model(self, card: Card, weights: Weights) -> Model:
        self.network.load_state_dict(weights, strict=False)
        return to_model(replace(card, provenance={**card.provenance, "steps": self._steps}), self.network)


def _window(scene: Scene, view: View) -> Array:
    """The piece in the middle of a window, as `view` shows it."""
    reach_px = round(WINDOW_PX / 2 * view.coarseness)
    pixels = scene.image.read(Box(*middle_of(scene) * 2).grow(reach_px)).pixels
    resized = cv2.resize(pixels, (WINDOW_PX, WINDOW_PX), interpolation=cv2.INTER_CUBIC)
    return view.orientation.apply(resized.reshape(WINDOW_PX, WINDOW_PX, -1))


def _placed(trees: Detections, scene: Scene, view: View) -> Detections:
    """From the pixels of `_window` to those of the scene."""
    reach_px = round(WINDOW_PX / 2 * view.coarseness)
    scale = 2 * reach_px / WINDOW_PX
    upright = view.orientation.undo(trees, Box(0, 0, WINDOW_PX, WINDOW_PX))
    return upright.scaled(scale, scale).shifted([axis - reach_px for axis in middle_of(scene)])
