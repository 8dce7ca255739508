"""Detection, count and position metrics over one or many images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.spatial import cKDTree

from geocount.arrays import Array, Mask
from geocount.points.matching import Pairs, assign, candidates, index

# Detection is also scored at these shares of the match distance.
_DISTANCE_SHARES = (0.25, 0.5, 0.75, 1)


class Rates(TypedDict):
    precision: float
    recall: float
    f1: float


class Tally(Rates):
    hits: int
    misses: int
    false_alarms: int


class DistanceScores(Tally):
    """Pooled over the images, and in `image_mean` averaged over them."""

    within: float
    image_mean: Rates


class ImageScores(Tally):
    name: str


class CountErrors(TypedDict):
    bias_percent: float
    mae: float
    rmse: float
    mape_percent: float


class PositionErrors(TypedDict):
    mean: float | None
    median: float | None
    rmse: float | None


class Scores(DistanceScores):
    """docs/evaluate.md explains each."""

    unit: str
    labels: int
    found: int
    count: CountErrors
    position_error: PositionErrors
    average_hausdorff: float | None
    by_distance: list[DistanceScores]
    images: list[ImageScores]


class Matching(NamedTuple):
    """The hits, and the indices of the missed labels and of the false alarms."""

    hits: Pairs
    misses: Array
    false_alarms: Array

    @property
    def counts(self) -> tuple[int, int, int]:
        return len(self.hits), len(self.misses), len(self.false_alarms)


@dataclass(frozen=True)
class Comparison:
    """One image's found points and labels, both (n, 2) in one unit of length.

    Only points flagged inside are scored. Those outside still match, and a pair goes with its label, so
    that a tree on the boundary is not both a miss and a false alarm.
    """

    name: str
    found: Array
    labels: Array
    found_inside: Mask
    labels_inside: Mask

    @cached_property
    def indices(self) -> tuple[cKDTree, cKDTree]:
        return index(self.found), index(self.labels)

    def only(self, found: Mask, labels: Mask) -> Comparison:
        return Comparison(
            self.name, self.found[found], self.labels[labels], self.found_inside[found], self.labels_inside[labels]
        )

    def candidates(self, within: float) -> Pairs:
        return candidates(*self.indices, within)

    def judge(self, possible: Pairs, kept: Mask | bool = True) -> Matching:
        """Match among the `possible` pairs. Found points that are not `kept` are left out."""
        spare_found, spare_labels = self.found_inside & kept, self.labels_inside.copy()
        pairs = assign(possible if kept is True else possible[np.asarray(kept)[possible.found]])
        spare_found[pairs.found] = spare_labels[pairs.label] = False
        return Matching(
            pairs[self.labels_inside[pairs.label]], np.flatnonzero(spare_labels), np.flatnonzero(spare_found)
        )

    def hausdorff(self) -> float | None:
        """Mean distance to the nearest label plus mean distance to the nearest found point."""
        if not (self.found_inside.any() and self.labels_inside.any()):
            return None
        found, labels = self.indices

        def mean_distance(source: cKDTree, inside: Mask, target: cKDTree) -> float:
            order = source.indices[inside[source.indices]]  # neighbours in turn, which keeps the cache warm
            return float(np.mean(target.query(source.data[order], workers=-1)[0]))

        return mean_distance(found, self.found_inside, labels) + mean_distance(labels, self.labels_inside, found)

    def hausdorff_or(self, diagonal: float) -> float:
        """With only points or only labels the distance is `diagonal`, and with neither it is 0."""
        distance = self.hausdorff()
        return diagonal * bool(self.found_inside.any() or self.labels_inside.any()) if distance is None else distance


def rates(counts: Array) -> Array:
    """(..., 3) hits, misses and false alarms to (..., 3) precision, recall and F1.

    With nothing to find and nothing found, each is 1.
    """
    hits, misses, false_alarms = np.moveaxis(counts, -1, 0)
    totals = np.stack([hits + false_alarms, hits + misses, hits + (misses + false_alarms) / 2], axis=-1)
    result: Array = np.where(totals[..., 2:] == 0, 1.0, hits[..., None] / np.maximum(totals, 0.5))
    return result


def count_bias(counts: Array) -> Array:
    """How far the count is above the number of labels, as a share of it."""
    bias: Array = (counts[..., 2] - counts[..., 1]) / np.maximum(counts[..., 0] + counts[..., 1], 1)
    return bias


def _named_rates(values: Array) -> Rates:
    precision, recall, f1 = values.tolist()
    return {"precision": precision, "recall": recall, "f1": f1}


def tally(counts: Array) -> Tally:
    hits, misses, false_alarms = counts.tolist()
    return {"hits": hits, "misses": misses, "false_alarms": false_alarms, **_named_rates(rates(counts))}


def _distance_scores(matchings: Sequence[Matching], within: float) -> DistanceScores:
    counts = np.array([matching.counts for matching in matchings])
    return {"within": within, **tally(counts.sum(axis=0)), "image_mean": _named_rates(rates(counts).mean(axis=0))}


def _count_errors(counts: Array) -> CountErrors:
    _, misses, false_alarms = counts.T
    errors = false_alarms - misses
    return {
        "bias_percent": 100 * float(count_bias(counts.sum(axis=0))),
        "mae": float(np.abs(errors).mean()),
        "rmse": float(np.sqrt(np.mean(errors**2.0))),
        "mape_percent": 100 * float(np.abs(count_bias(counts)).mean()),
    }


def _position_errors(distances: Array) -> PositionErrors:
    if not len(distances):
        return {"mean": None, "median": None, "rmse": None}
    rmse = float(np.sqrt(np.mean(distances**2)))
    return {"mean": float(distances.mean()), "median": float(np.median(distances)), "rmse": rmse}


def measure(images: Sequence[Comparison], within: float, unit: str) -> tuple[Scores, list[Matching]]:
    """Every metric, and each image's matching, at `within`. Detection is also given at other distances."""
    possible = [image.candidates(within) for image in images]
    by_distance = {
        distance: [image.judge(pairs[pairs.distance < distance]) for image, pairs in zip(images, possible, strict=True)]
        for distance in (share * within for share in _DISTANCE_SHARES)
    }
    matchings = by_distance[within]
    counts = np.array([matching.counts for matching in matchings])
    hits, misses, false_alarms = counts.sum(axis=0).tolist()
    hausdorff = [value for image in images if (value := image.hausdorff()) is not None]
    scores: Scores = {
        "unit": unit,
        "labels": hits + misses,
        "found": hits + false_alarms,
        **_distance_scores(matchings, within),
        "count": _count_errors(counts),
        "position_error": _position_errors(np.concatenate([matching.hits.distance for matching in matchings])),
        "average_hausdorff": float(np.mean(hausdorff)) if hausdorff else None,
        "by_distance": [_distance_scores(own, distance) for distance, own in by_distance.items()],
        "images": [{"name": image.name, **tally(row)} for image, row in zip(images, counts, strict=True)],
    }
    return scores, matchings
