"""Choosing the epoch and the threshold on validation ground."""

import math
from dataclasses import dataclass, replace

import numpy as np

from geocount.arrays import Array
from geocount.detection.direct import find_in_images
from geocount.detection.seams import Seams
from geocount.evaluation.metrics import count_bias, rates
from geocount.model.card import Card
from geocount.model.file import Model
from geocount.raster.tiling import Tiling
from geocount.training.data.scene import Scene

THRESHOLDS = np.arange(8, 97, 2) / 100
_PUBLISHED_THRESHOLDS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.94, 0.99])
_TIE_BREAK = 1e-9
# A count that is 10% off costs about as much as 0.07 of F1. Labels are not good to the last half percent.
_BIAS_COST, _FREE_BIAS = 0.7, 0.005
# Where a threshold is expected to lie. It decides only where a few labels leave a wide range open.
USUAL_THRESHOLD, _THRESHOLD_SPREAD = 0.4, 0.15


def published_grid(card: Card) -> Array:
    """The thresholds that the paper tries. The hand-crafted scores are halved, so its grid to 2 is halved as well."""
    return np.arange(1, 20) / 20 if card.options.get("localizer") == "handcrafted" else _PUBLISHED_THRESHOLDS


def find_trees(
    model: Model,
    scenes: list[Scene],
    margin_px: float,
    device: str,
    tiling: Tiling | None = None,
    seams: Seams | None = None,
) -> list[Array]:
    """For each scene, rows of (x, y, score) down to the lowest threshold, on its ground and a margin around."""
    lowest = min(THRESHOLDS[0], published_grid(model.card)[0])
    areas_px = [scene.ground_px.buffer(margin_px, quad_segs=2) for scene in scenes]
    found = find_in_images(model, [scene.image for scene in scenes], areas_px, lowest, device, tiling, seams)
    return [np.column_stack([trees.xy, trees.score]) for trees in found]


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


def choose_by_f1(scenes: list[Scene], found: list[Array], within: float, thresholds: Array) -> Choice:
    """As published: the best F1, averaged over the images, and among equals the least count error."""
    counts = np.array(
        [
            sweep([s], [own], within, thresholds)
            for s, own in zip(scenes, found, strict=True)
            if not s.ground_px.is_empty
        ]
    )
    f1, error = rates(counts)[..., 2].mean(axis=0), np.abs(counts[..., 2] - counts[..., 1]).mean(axis=0)
    merit, pooled = f1 - _TIE_BREAK * error, counts.sum(axis=0)
    at = int(merit.argmax())
    return Choice(float(thresholds[at]), float(f1[at]), 100 * float(count_bias(pooled[at])), float(merit[at]), 0)


def choose_by_hausdorff(scenes: list[Scene], found: list[Array], within: float) -> Choice:
    """For a method that scores no point: the merit is the average Hausdorff distance, negated."""
    distances = [
        scene.compare(own).hausdorff_or(scene.diagonal)
        for scene, own in zip(scenes, found, strict=True)
        if not scene.ground_px.is_empty
    ]
    return replace(choose_by_f1(scenes, found, within, np.array([USUAL_THRESHOLD])), merit=-float(np.mean(distances)))


def choose_epoch(choices: list[Choice]) -> int:
    """The last epoch that chance alone could have put behind the best: later ones have settled further."""
    best = max(choices, key=lambda choice: choice.merit)
    return max(index for index, choice in enumerate(choices) if choice.merit >= best.merit - best.noise)
