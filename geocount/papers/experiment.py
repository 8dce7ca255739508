"""Running a recipe: every candidate is trained, validation picks one, and that one is scored on the test data."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from geocount.detection.seams import Seams
from geocount.evaluation.metrics import Comparison
from geocount.files import digest
from geocount.methods import method_options
from geocount.model.card import Card
from geocount.options import Length
from geocount.papers.layouts import read_pictures, read_trees
from geocount.papers.pictures import OneTile, mirrored, unmirrored
from geocount.papers.recipe import Recipe, recipe_names
from geocount.points.neighbours import tree_spacing
from geocount.raster.bands import RGB
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import change_stamp
from geocount.training.cards import plain_card, provenance
from geocount.training.cross_validation import score_folds, train_folds
from geocount.training.data.lineage import Fingerprint, named_fingerprint
from geocount.training.data.prepare import prepare, to_scene
from geocount.training.data.published import published_folds
from geocount.training.data.scene import Scene
from geocount.training.data.splits import Split
from geocount.training.result import History
from geocount.training.settings import Settings
from geocount.training.start import Start
from geocount.training.trainer import Trainer, check_split

logger = logging.getLogger(__name__)

_FOLDS = 3
_USUAL_SPACING_PX = 32
_SPACING_SCENES = 500


class Experiment(Protocol):
    """`scenes` are all that it reads, and `fingerprints` are of those that it can tell again."""

    scenes: list[Scene]
    fingerprints: list[Fingerprint]

    def stage_pixels(self, folder: Path) -> None: ...

    def train(self, trainer: Trainer) -> list[History]: ...

    def test(self, trainer: Trainer, histories: list[History]) -> list[tuple[Scene, Comparison]]: ...


class _Pictures:
    """A set of images with a fixed split."""

    def __init__(self, recipe: Recipe, root: Path, settings: Settings) -> None:
        side_px = method_options(settings.method, settings.options({})).tile_px
        self._split = read_pictures(recipe, root, side_px, settings.seed)
        self._mirror_px = 0 if side_px else recipe.mirror
        check_split(self._split, f"The labels in {root}")
        self.scenes = [scene for scenes in vars(self._split).values() for scene in scenes]
        self.fingerprints: list[Fingerprint] = []

    def stage_pixels(self, folder: Path) -> None:
        """These images are small enough to decode at each use."""

    def _whole(self, trainer: Trainer) -> Trainer:
        return replace(trainer, finder=replace(trainer.finder, tiling=OneTile(), seams=Seams()))

    def train(self, trainer: Trainer) -> list[History]:
        return [self._whole(trainer).train("training", self._split)]

    def test(self, trainer: Trainer, histories: list[History]) -> list[tuple[Scene, Comparison]]:
        model, scenes, margin_px = trainer.model(histories[0]), self._split.test, self._mirror_px
        found = self._whole(trainer).find(model, [mirrored(scene, margin_px) for scene in scenes])
        return [
            (scene, scene.compare(unmirrored(trees.above(model.card.threshold), scene.image.grid.box, margin_px)))
            for scene, trees in zip(scenes, found, strict=True)
        ]


class _Orthoimage:
    """One huge image, in three folds."""

    def __init__(self, recipe: Recipe, root: Path, settings: Settings) -> None:
        self._recipe, self._raster = recipe, read_trees(recipe, root)
        self._image = Resampled.at(open_mosaic([self._raster.header], RGB), Length(1, "px"))
        self.scenes = [self._in_pixels(to_scene(self._raster, self._image))]
        self.fingerprints = [named_fingerprint(self._image.mosaic)]
        self._folds: list[Split] = []

    def _in_pixels(self, scene: Scene) -> Scene:
        return replace(scene, unit_per_px=(1, 1))

    def stage_pixels(self, folder: Path) -> None:
        dropped: Counter[str] = Counter()
        self.scenes = [self._in_pixels(*prepare([self._raster], [self._image], folder, dropped))]
        if dropped.total():
            logger.warning("Left out %d label(s) that lie on the image's blank border.", dropped.total())
        self._folds = published_folds(self.scenes, _FOLDS, "xy".index(self._recipe.axis), self._recipe.validation_reach)

    def _merging(self, trainer: Trainer) -> Trainer:
        seams = Seams(self._recipe.merge_radius, everywhere=True)
        return replace(trainer, finder=replace(trainer.finder, seams=seams))

    def train(self, trainer: Trainer) -> list[History]:
        return train_folds(self._merging(trainer), self.scenes, self._folds, spare_share=0)

    def test(self, trainer: Trainer, histories: list[History]) -> list[tuple[Scene, Comparison]]:
        result = score_folds(self._merging(trainer), self.scenes, histories)
        return [(each.scene, each.scene.compare(each.trees)) for each in result.held_out]


def open_experiment(recipe: Recipe, root: Path, settings: Settings) -> Experiment:
    return (_Orthoimage if recipe.layout == "trees" else _Pictures)(recipe, root, settings)


def data_key(experiment: Experiment) -> str:
    """Differs whenever an image, a label or the split does."""
    scenes = experiment.scenes
    return digest(change_stamp([s.name for s in scenes]), *(s.points_px.tobytes() + s.ground_px.wkb for s in scenes))


def recipe_card(recipe: Recipe, experiment: Experiment, settings: Settings, start: Start) -> Card:
    """The papers work at one scale and one threshold, so the model keeps none of a parent's other abilities."""
    scenes = experiment.scenes[:_SPACING_SCENES]
    spacing_px = tree_spacing(scene.points_px for scene in scenes) or _USUAL_SPACING_PX
    return replace(
        plain_card(settings, start, RGB, spacing_px),
        plain_reduction=float(np.median([scene.unit_per_px for scene in scenes])),
        provenance=provenance(start, settings, recipe=recipe.name if recipe.name in recipe_names() else "a file"),
    )
