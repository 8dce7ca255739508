"""Choosing the epoch and the threshold on validation ground."""

import math
from dataclasses import dataclass

import numpy as np

from geocount.arrays import Array
from geocount.evaluation.metrics import count_bias, rates
from geocount.model.file import Model
from geocount.raster.tiling import Tiling
from geocount.runtime.local import LocalRunner, open_engine
from geocount.runtime.search import Found, merge, plan
from geocount.training.scene import Scene

THRESHOLDS = np.arange(8, 97, 2) / 100
# A count that is 10% off costs about as much as 0.07 of F1. Labels are not good to the last half percent.
_BIAS_COST, _FREE_BIAS = 0.7, 0.005
# Where a threshold is expected to lie. It decides only where a few labels leave a wide range open.
USUAL_THRESHOLD, _THRESHOLD_SPREAD = 0.4, 0.15


def find_trees(model: Model, scenes: list[Scene], margin_px: float, device: str) -> list[Array]:
    """For each scene, rows of (x, y, score) down to the lowest threshold, on its ground and a margin around."""
    tasks, owners = [], []
    for index, scene in enumerate(scenes):
        own = plan(scene.image, Tiling(), THRESHOLDS[0], area_px=scene.ground_px.buffer(margin_px, quad_segs=2))
        tasks += own
        owners += [index] * len(own)
    parts: list[list[Found]] = [[] for _ in scenes]
    with LocalRunner(lambda: open_engine(model, device)) as runner:
        for index, outcome in runner.run(tasks):
            if not isinstance(outcome, Found):
                raise outcome
            parts[owners[index]].append(outcome)
    return [merge(own).points for own in parts]


def sweep(scenes: list[Scene], found: list[Array], within: float, thresholds: Array = THRESHOLDS) -> Array:
    """Pooled hits, misses and false alarms, one row per threshold."""
    counts = np.zeros((len(thresholds), 3), int)
    for scene, points in zip(scenes, found, strict=True):
        if not scene.ground_px.is_empty:
            comparison = scene.compare(points)
            possible = comparison.candidates(within)
            counts += [comparison.judge(possible, points[:, 2] >= level).counts for level in thresholds]
    return counts


@dataclass(frozen=True)
class Choice:
    """A threshold and how it did. `noise` is how much of `merit` may be chance."""

    threshold: float
    f1: float
    bias_percent: float
    merit: float
    noise: float


def choose_threshold(counts: Array) -> Choice:
    """The mean of the thresholds, each weighted by its merit: steadier than the best one alone."""
    f1, bias = rates(counts)[:, 2], count_bias(counts)
    merit, labels = f1 - _BIAS_COST * np.maximum(np.abs(bias), _FREE_BIAS), max(1, counts[0, :2].sum())
    log_weights = labels * merit - 0.5 * ((THRESHOLDS - USUAL_THRESHOLD) / _THRESHOLD_SPREAD) ** 2
    threshold = round(float(np.average(THRESHOLDS, weights=np.exp(log_weights - log_weights.max()))), 3)
    at = int(np.abs(THRESHOLDS - threshold).argmin())
    return Choice(
        threshold, float(f1[at]), 100 * float(bias[at]), float(merit[at]), math.sqrt(counts[at, 1:].sum() + 1) / labels
    )


def choose_epoch(choices: list[Choice]) -> int:
    """The last epoch that chance alone could have put behind the best: later ones have settled further."""
    best = max(choices, key=lambda choice: choice.merit)
    return max(index for index, choice in enumerate(choices) if choice.merit >= best.merit - best.noise)
