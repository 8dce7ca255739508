"""Training one network, and choosing its epoch and threshold."""

import copy
import logging
import math
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from geocount.arrays import Array
from geocount.detection.seams import Seams
from geocount.engines.devices import find_devices
from geocount.errors import InputError
from geocount.methods.localizer import FAINTEST_PEAK
from geocount.model.card import Card
from geocount.model.file import Model, load_model, pack_model
from geocount.model.network import forward, method_of, to_model
from geocount.progress import Progress
from geocount.raster.tiling import Tiling
from geocount.training.data.sampler import Sampler
from geocount.training.data.scene import Scene, count_labels
from geocount.training.data.splits import Split
from geocount.training.loop import Epoch, Objective, Schedule, fit
from geocount.training.output.run_folder import RunFolder
from geocount.training.selection import (
    Choice,
    choose_by_f1,
    choose_by_hausdorff,
    choose_epoch,
    choose_threshold,
    find_trees,
    published_grid,
    sweep,
)
from geocount.training.settings import Settings
from geocount.training.start import Initial

logger = logging.getLogger(__name__)

# With a time limit and no step limit, more steps than this many times the default only overfit.
_LONGEST = 8


def default_steps(label_count: int) -> int:
    return round(100 * math.cbrt(label_count))


@dataclass
class Stage:
    """One network's training: its epochs, and what each found on the validation ground."""

    name: str
    split: Split
    folder: Path
    epochs: list[Epoch] = field(default_factory=list)
    found: list[list[Array]] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    chosen: int = -1
    threshold: float = 0.0
    merit: float = 0.0
    tested: list[Array] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        history = [{"step": epoch.step, "loss": epoch.loss} for epoch in self.epochs]
        for entry, choice in zip(history, self.choices, strict=False):
            entry |= {"validation_f1": choice.f1, "validation_bias_percent": choice.bias_percent}
        labels = {role: count_labels(scenes) for role, scenes in vars(self.split).items()}
        chosen = {"step": self.epochs[self.chosen].step, "threshold": self.threshold}
        return {"name": self.name, "labels": labels, **chosen, "epochs": history}


@dataclass(frozen=True)
class TrainingResult:
    """`found` holds, for each of `scenes`, rows of (x, y, score, stage) that no training on that ground shaped.

    `curve` holds hits, misses and false alarms at each threshold.
    """

    model: Model
    stages: list[Stage]
    scenes: list[Scene]
    found: list[Array]
    curve: Array

    @classmethod
    def on_ground(
        cls, model: Model, stages: list[Stage], scenes: list[Scene], found: list[Array], curve: Array
    ) -> Self:
        """Leaves out the scenes that have no ground to score."""
        kept = [at for at, scene in enumerate(scenes) if not scene.ground_px.is_empty]
        return cls(model, stages, [scenes[at] for at in kept], [found[at] for at in kept], curve)


@dataclass(frozen=True)
class Trainer:
    """`within` is in the scenes' unit; `deadline` is on the monotonic clock, or infinite."""

    card: Card
    run: RunFolder
    within: float
    deadline: float
    settings: Settings
    progress: Progress
    # None: the model's own.
    tiling: Tiling | None = None
    seams: Seams | None = None
    # Tells apart the stages of several trainers in one run.
    title: str = ""

    def train(self, split: Split, initial: Initial) -> TrainingResult:
        check_split(split, "The labels")
        stage = self.stage("training", split, initial, share_of_time=1)
        model, found = self.model(stage), stage.found[stage.chosen]
        if self.settings.hyperparameters.selection == "hausdorff":  # which was judged under another cut
            found = self.find(model, split.validation)
        kept = [np.insert(points[points[:, 2] >= stage.threshold], 3, 0, axis=1) for points in found]
        curve = sweep(split.validation, found, self.within)
        return TrainingResult.on_ground(model, [stage], split.validation, kept, curve)

    def stage(
        self, name: str, split: Split, initial: Initial, share_of_time: float, share_of_steps: float = 1
    ) -> Stage:
        """Train one network. `share_of_time` is of the time that is left."""
        settings, now = self.settings, time.monotonic()
        name = f"{self.title} {name}".strip()
        stage = Stage(name, split, self.run.work / name.replace(" ", "-"), threshold=self.card.threshold)
        card, hyperparameters, method = (
            self.card,
            settings.hyperparameters,
            method_of(self.card),
        )
        sampler = Sampler(split.training, card, hyperparameters, settings.augment, settings.seed)
        usual = default_steps(count_labels(split.training)) * (_LONGEST if settings.minutes else 1)
        usual = hyperparameters.epochs * sampler.passes.steps if hyperparameters.epochs else usual
        steps = max(1, round((settings.steps or usual) * share_of_steps))
        schedule = Schedule(steps, now + (self.deadline - now) * share_of_time, initial.learning_rate, hyperparameters)
        network, device = copy.deepcopy(initial.network), find_devices(settings.device)[0]
        objective = Objective(
            sampler.batch,
            sampler.passes,
            lambda network, pixels, dtype, tokens: forward(network, pixels, card, dtype, tokens),
            method.loss,
            lambda outputs: method.points(outputs, card.spacing_px, FAINTEST_PEAK),
            lambda: to_model(card, network).content,
        )
        # A later fold's early epochs are no better than the first fold's last.
        keeps_models = not self.run.kept_model
        with self.progress.stage(name.capitalize()) as bar:
            for epoch in fit(network, objective, schedule, device, stage.folder, bar.reach):
                stage.epochs.append(epoch)
                if split.validation:
                    self._validate(stage)
                    bar.note = f"validation F1 {stage.choices[-1].f1:.3f}"
                if keeps_models:
                    self.run.keep(self.model(stage))
        return stage

    def _validate(self, stage: Stage) -> None:
        """Score the newest epoch as it would ship, in half precision, and choose again."""
        epoch, scenes = stage.epochs[-1], stage.split.validation
        model, rule = load_model(stage.folder / epoch.model_file), self.settings.hyperparameters.selection
        if rule == "hausdorff" and "cut" in model.card.options:  # as published, whichever cut is to be used
            model = replace(model, card=replace(model.card, options={**model.card.options, "cut": "otsu"}))
        stage.found.append(found := self.find(model, scenes))
        if rule == "balanced":
            choice = choose_threshold(sweep(scenes, found, self.within))
        elif rule == "f1":
            choice = choose_by_f1(scenes, found, self.within, published_grid(self.card))
        else:
            choice = choose_by_hausdorff(scenes, found, self.within)
        stage.choices.append(choice)
        stage.chosen = choose_epoch(stage.choices)
        stage.threshold, stage.merit = stage.choices[stage.chosen].threshold, stage.choices[stage.chosen].merit
        note = "%s, step %d: loss %.3f; validation F1 %.4f and count %+.1f%% at threshold %.2f."
        logger.debug(note, stage.name, epoch.step, epoch.loss, choice.f1, choice.bias_percent, choice.threshold)

    def model(self, stage: Stage) -> Model:
        epoch = stage.epochs[stage.chosen]
        provenance = {**self.card.provenance, "steps": epoch.step}
        card = replace(self.card, threshold=stage.threshold, provenance=provenance)
        return pack_model(card, load_model(stage.folder / epoch.model_file).weights())

    def find(self, model: Model, scenes: list[Scene]) -> list[Array]:
        margin_px = self.within / min(min(scene.unit_per_px) for scene in scenes)
        return find_trees(model, scenes, margin_px, self.settings.device, self.tiling, self.seams)


def check_split(split: Split, subject: str) -> None:
    for role in ("training", "validation"):
        if not count_labels(getattr(split, role)):
            raise InputError(f"{subject} leave none for {role}; label more ground, or use fewer folds.")
