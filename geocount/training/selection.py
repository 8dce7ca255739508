"""Choosing the epoch and the threshold on validation ground."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geocount.arrays import Array
from geocount.evaluation.metrics import count_bias, rates
from geocount.model.card import Card
from geocount.points.detections import Detections
from geocount.training.data.scene import Scene

THRESHOLDS = np.arange(8, 97, 2) / 100
_PUBLISHED_THRESHOLDS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.94, 0.99])
# The hand-crafted scores are halved, so the paper's grid to 2 is halved as well.
_HANDCRAFTED_THRESHOLDS = np.arange(1, 20) / 20
_TIE_BREAK = 1e-9
# A count that is 10% off costs about as much as 0.07 of F1. Labels are not good to the last half percent.
_BIAS_COST, _FREE_BIAS = 0.7, 0.005
# Where a threshold is expected to lie. It decides only where a few labels leave a wide range open.
USUAL_THRESHOLD, _THRESHOLD_SPREAD = 0.4, 0.15


@dataclass(frozen=True)
class Score:
    """How a model did at a threshold. Models are ranked by `merit`, of which `noise` may be chance."""

    threshold: float
    f1: float
    bias_percent: float
    merit: float
    noise: float

    @classmethod
    def of(cls, threshold: float, counts: Array) -> Score:
        """`counts` are hits, misses and false alarms."""
        hits, misses, false_alarms = counts
        noise = math.sqrt(misses + false_alarms + 1) / max(1, hits + misses)
        return cls(threshold, float(rates(counts)[2]), 100 * float(count_bias(counts)), float(_merit(counts)), noise)


def _merit(counts: Array) -> Array:
    merit: Array = rates(counts)[..., 2] - _BIAS_COST * np.maximum(np.abs(count_bias(counts)), _FREE_BIAS)
    return merit


def published_grid(card: Card) -> Array:
    """The thresholds that the paper tries."""
    return _HANDCRAFTED_THRESHOLDS if card.options.get("localizer") == "handcrafted" else _PUBLISHED_THRESHOLDS


def lowest_threshold(card: Card) -> float:
    return float(min(THRESHOLDS[0], published_grid(card)[0]))


def sweep_each(
    scenes: Sequence[Scene], found: Sequence[Detections], within: float, thresholds: Array = THRESHOLDS
) -> Array:
    """(scenes, thresholds, 3) hits, misses and false alarms, for the scenes that have ground to score."""
    counts = []
    for scene, trees in zip(scenes, found, strict=True):
        if not scene.ground_px.is_empty:
            comparison = scene.compare(trees)
            possible = comparison.candidates(within)
            counts.append([comparison.judge(possible, trees.score >= level).counts for level in thresholds])
    return np.array(counts, int).reshape(-1, len(thresholds), 3)


def sweep(scenes: Sequence[Scene], found: Sequence[Detections], within: float, thresholds: Array = THRESHOLDS) -> Array:
    """Pooled hits, misses and false alarms, one row per threshold."""
    pooled: Array = sweep_each(scenes, found, within, thresholds).sum(axis=0)
    return pooled


def choose_threshold(counts: Array, expected: float = USUAL_THRESHOLD) -> Score:
    """The mean of the thresholds, each weighted by its merit: steadier than the best one alone."""
    label_count = max(1, counts[0, :2].sum())
    log_weights = label_count * _merit(counts) - 0.5 * ((THRESHOLDS - expected) / _THRESHOLD_SPREAD) ** 2
    threshold = round(float(np.average(THRESHOLDS, weights=np.exp(log_weights - log_weights.max()))), 3)
    return Score.of(threshold, counts[np.abs(THRESHOLDS - threshold).argmin()])


def choose_by_f1(scenes: list[Scene], found: list[Detections], within: float, thresholds: Array) -> Score:
    """As published: the best F1, averaged over the images, and among equals the least count error."""
    counts = sweep_each(scenes, found, within, thresholds)
    f1 = rates(counts)[..., 2].mean(axis=0)
    count_error = np.abs(counts[..., 2] - counts[..., 1]).mean(axis=0)
    merit = f1 - _TIE_BREAK * count_error
    best = int(merit.argmax())
    bias = count_bias(counts[:, best].sum(axis=0))
    return Score(float(thresholds[best]), float(f1[best]), 100 * float(bias), float(merit[best]), noise=0)


def choose_by_hausdorff(scenes: list[Scene], found: list[Detections], within: float) -> Score:
    """For a method that scores no point: the merit is the average Hausdorff distance, negated."""
    distances = [
        scene.compare(trees).hausdorff_or(scene.diagonal)
        for scene, trees in zip(scenes, found, strict=True)
        if not scene.ground_px.is_empty
    ]
    return replace(choose_by_f1(scenes, found, within, np.array([USUAL_THRESHOLD])), merit=-float(np.mean(distances)))


def choose_epoch(scores: list[Score]) -> int:
    """The last epoch that chance alone could have put behind the best: later ones have settled further."""
    best = max(scores, key=lambda score: score.merit)
    return max(index for index, score in enumerate(scores) if score.merit >= best.merit - best.noise)
