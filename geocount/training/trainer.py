"""Training one network, and choosing its epoch and threshold."""

import copy
import logging
import math
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched

import numpy as np
from torch import nn

from geocount.engines.devices import find_devices
from geocount.errors import InputError
from geocount.methods.localizer import FAINTEST_PEAK
from geocount.model.card import Card
from geocount.model.file import Model, load_model, pack_model
from geocount.model.network import forward, method_of, to_model
from geocount.points.detections import Detections
from geocount.training.cards import own_threshold, with_best_size, with_threshold
from geocount.training.data.batches import Batches, Parent, crop_with_targets
from geocount.training.data.sampler import Sampler
from geocount.training.data.scene import Scene, count_labels
from geocount.training.data.splits import Split
from geocount.training.data.workers import in_workers, worker_count
from geocount.training.finder import Finder
from geocount.training.loop import Objective, Schedule, fit
from geocount.training.output.run_folder import RunFolder
from geocount.training.result import Contest, HeldOut, History, TrainingResult
from geocount.training.selection import (
    Score,
    choose_by_f1,
    choose_by_hausdorff,
    choose_epoch,
    choose_threshold,
    published_grid,
    sweep,
)
from geocount.training.settings import Settings
from geocount.training.start import Start

logger = logging.getLogger(__name__)

_STEPS_PER_CUBE_ROOT = 100
# With a time limit and no step limit, more steps than this many times the default only overfit.
_LONGEST = 8
# Without a CUDA card, encoding a crop costs as much as learning from it three times. So each is learnt from this
# often, past which it is learnt by heart, and no more are drawn than can be kept.
_USES_OF_A_CROP, _MOST_CROPS = 3, 5200
# Between two reports of progress.
_SCENES_AT_ONCE = 8


def default_steps(label_count: int) -> int:
    return round(_STEPS_PER_CUBE_ROOT * math.cbrt(label_count))


@dataclass(frozen=True)
class Trainer:
    """Trains copies of `network`, which holds the weights of `start`.

    `within` is in the scenes' unit, and `deadline` is on the monotonic clock, or infinite.
    """

    card: Card
    start: Start
    network: nn.Module
    settings: Settings
    run: RunFolder
    finder: Finder
    within: float
    deadline: float = math.inf
    # Tells apart the networks of several trainers in one run.
    title: str = ""

    def train_and_validate(self, split: Split) -> TrainingResult:
        """The result is the starting model if that does better on the validation ground."""
        check_split(split, "The labels")
        scenes = split.validation
        start_found = self._start_found(scenes)
        history = self.train("training", split)
        model, threshold, found = self.model(history), history.threshold, history.found[history.chosen]
        if self.settings.hyperparameters.selection == "hausdorff":  # which was judged under another cut
            found = self.find(model, scenes)

        contest, kept_start = None, False
        if self.start.model and start_found:
            start_threshold = own_threshold(self.start.model.card, Detections.concatenate(start_found))
            contest = Contest(self._score(scenes, start_found, start_threshold), self._score(scenes, found, threshold))
            kept_start = not contest.improved and self.card.classes == self.start.model.card.classes
            if kept_start:
                model = self.start.unchanged({**self.card.provenance, "steps": 0})
                threshold, found = start_threshold, start_found
                self.run.keep(model)

        held_out = [
            HeldOut(scene, trees, np.zeros(len(trees), int))
            for scene, trees in zip(scenes, (own.above(threshold) for own in found), strict=True)
            if not scene.ground_px.is_empty
        ]
        curve = sweep(scenes, found, self.within)
        return TrainingResult(model, threshold, [history], held_out, curve, contest, kept_start)

    def _start_found(self, scenes: list[Scene]) -> list[Detections] | None:
        """What the starting model finds, if it could count this imagery as the user has asked."""
        parent = self.start.model
        if not parent or not self.card.best_size_px or not set(parent.card.bands) <= set(self.card.bands):
            return None
        # The network is the parent's, with any further bands silent.
        model, found = to_model(replace(self.card, spacing_px=parent.card.spacing_px), self.network), []
        with self.finder.progress.stage("Scoring the starting model", len(scenes)) as stage:
            for some in batched(scenes, _SCENES_AT_ONCE, strict=False):
                found += self.find(model, list(some))
                stage.advance(len(some))
        return found

    def _score(self, scenes: list[Scene], found: list[Detections], threshold: float) -> Score:
        return Score.of(threshold, sweep(scenes, found, self.within, np.array([threshold]))[0])

    def train(self, name: str, split: Split, share_of_time: float = 1, share_of_steps: float = 1) -> History:
        """Train one network. `share_of_time` is of the time that is left."""
        card, settings, hyperparameters = self.card, self.settings, self.settings.hyperparameters
        name = f"{self.title} {name}".strip()
        history = History(name, split, self.run.work / name.replace(" ", "-"), card.threshold)
        network, device = copy.deepcopy(self.network), find_devices(settings.device)[0]

        sampler = Sampler(split.training, card, hyperparameters, settings.augment, settings.seed)
        usual_steps = default_steps(count_labels(split.training))
        if self.finder.encoder and self.finder.encoder.keeps_tokens:
            # Half the steps, as each then costs twice as much.
            usual_steps = min(usual_steps // 2, math.ceil(_MOST_CROPS * _USES_OF_A_CROP / sampler.batch_size))
            crop_count = (settings.steps or usual_steps) * sampler.batch_size // _USES_OF_A_CROP
            sampler.limit(min(max(crop_count, sampler.batch_size), _MOST_CROPS))
        if hyperparameters.epochs:
            steps = settings.steps or hyperparameters.epochs * sampler.passes.steps
        else:
            steps = settings.steps or usual_steps * (_LONGEST if settings.minutes else 1)
        now = time.monotonic()
        schedule = Schedule(
            max(1, round(steps * share_of_steps)),
            now + (self.deadline - now) * share_of_time,
            hyperparameters.rate or self.start.learning_rate,
            hyperparameters,
        )

        method = method_of(card)
        parent = Parent.of(self.start.model, self.network, card, device)
        # A later fold's early epochs are no better than the first fold's last.
        keeps_models = not self.run.kept_model
        with (
            in_workers(partial(crop_with_targets, sampler, method), worker_count(device)) as make_crops,
            self.finder.progress.stage(name.capitalize()) as stage,
        ):
            objective = Objective(
                Batches(sampler, method, make_crops, parent, self.finder.encoder),
                sampler.passes,
                lambda network, pixels, dtype, tokens: forward(network, pixels, card, dtype, tokens),
                method.loss,
                lambda outputs: method.points(outputs, card.spacing_px, FAINTEST_PEAK),
                lambda: to_model(card, network).content,
            )
            for epoch in fit(network, objective, schedule, device, history.folder, stage.reach):
                history.epochs.append(epoch)
                if split.validation:
                    self._validate(history)
                    stage.note = f"validation F1 {history.scores[-1].f1:.3f}"
                if keeps_models:
                    self.run.keep(self.model(history))
        return history

    def _validate(self, history: History) -> None:
        """Score the newest epoch as it would ship, in half precision, and choose again."""
        epoch, scenes = history.epochs[-1], history.split.validation
        model, rule = load_model(history.folder / epoch.model_file), self.settings.hyperparameters.selection
        if rule == "hausdorff" and "cut" in model.card.options:  # as published, whichever cut is to be used
            model = replace(model, card=replace(model.card, options={**model.card.options, "cut": "otsu"}))
        found = self.find(model, scenes)
        if rule == "balanced":
            score = choose_threshold(sweep(scenes, found, self.within))
        elif rule == "f1":
            score = choose_by_f1(scenes, found, self.within, published_grid(self.card))
        else:
            score = choose_by_hausdorff(scenes, found, self.within)
        history.found.append(found)
        history.scores.append(score)
        history.chosen = choose_epoch(history.scores)
        history.threshold = history.scores[history.chosen].threshold
        history.merit = history.scores[history.chosen].merit
        note = "%s, step %d: loss %.3f; validation F1 %.4f and count %+.1f%% at threshold %.2f."
        logger.debug(note, history.name, epoch.step, epoch.loss, score.f1, score.bias_percent, score.threshold)

    def model(self, history: History) -> Model:
        """The chosen epoch. If nothing validated it, the trainer's card stands."""
        epoch = history.epochs[history.chosen]
        card = replace(self.card, provenance={**self.card.provenance, "steps": epoch.step})
        if history.found:
            found = history.found[history.chosen]
            card = with_best_size(with_threshold(card, history.threshold, Detections.concatenate(found)), found)
        return pack_model(card, load_model(history.folder / epoch.model_file).weights())

    def find(self, model: Model, scenes: list[Scene]) -> list[Detections]:
        margin_px = self.within / min(min(scene.unit_per_px) for scene in scenes)
        return self.finder.find(model, scenes, margin_px)


def check_split(split: Split, subject: str) -> None:
    for role in ("training", "validation"):
        if not count_labels(getattr(split, role)):
            raise InputError(f"{subject} leave none for {role}; label more ground, or use fewer folds.")
