"""Detection, count and position metrics over one or many images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from geocount.arrays import Array, Mask
from geocount.points.matching import Pairs, assign, candidates, index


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
    def indices(self) -> tuple[Any, Any]:
        return index(self.found), index(self.labels)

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

        def mean_distance(source: Any, inside: Mask, target: Any) -> float:
            order = source.indices[inside[source.indices]]  # neighbours in turn, which keeps the cache warm
            return float(target.query(source.data[order], workers=-1)[0].mean())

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


def _named_rates(values: Array) -> dict[str, float]:
    return dict(zip(("precision", "recall", "f1"), values.tolist(), strict=True))


def _detection(counts: Array) -> dict[str, Any]:
    hits, misses, false_alarms = counts.tolist()
    return {"hits": hits, "misses": misses, "false_alarms": false_alarms, **_named_rates(rates(counts))}


def measure(images: Sequence[Comparison], within: float, unit: str) -> tuple[dict[str, Any], list[Matching]]:
    """Every metric, and each image's matching, at `within`. Detection is also given at other distances."""
    distances = [share * within for share in (0.25, 0.5, 0.75, 1)]
    possible = [image.candidates(max(distances)) for image in images]
    by_distance = {
        distance: [image.judge(pairs[pairs.distance < distance]) for image, pairs in zip(images, possible, strict=True)]
        for distance in distances
    }

    def detection(distance: float) -> dict[str, Any]:
        counts = np.array([matching.counts for matching in by_distance[distance]])
        return {
            "within": distance,
            **_detection(counts.sum(axis=0)),
            "image_mean": _named_rates(rates(counts).mean(axis=0)),
        }

    matchings = by_distance[within]
    counts = np.array([matching.counts for matching in matchings])
    labelled, found = counts[:, 0] + counts[:, 1], counts[:, 0] + counts[:, 2]
    offsets = np.concatenate([matching.hits.distance for matching in matchings])
    hausdorff = [value for image in images if (value := image.hausdorff()) is not None]
    metrics = {
        "unit": unit,
        "labels": int(labelled.sum()),
        "found": int(found.sum()),
        **detection(within),
        "count": {
            "bias_percent": 100 * float(count_bias(counts.sum(axis=0))),
            "mae": float(np.abs(found - labelled).mean()),
            "rmse": float(np.sqrt(np.mean((found - labelled) ** 2.0))),
            "mape_percent": 100 * float(np.abs(count_bias(counts)).mean()),
        },
        "position_error": {
            "mean": float(offsets.mean()) if len(offsets) else None,
            "median": float(np.median(offsets)) if len(offsets) else None,
            "rmse": float(np.sqrt(np.mean(offsets**2))) if len(offsets) else None,
        },
        "average_hausdorff": float(np.mean(hausdorff)) if hausdorff else None,
        "by_distance": [detection(distance) for distance in distances],
        "images": [{"name": image.name, **_detection(row)} for image, row in zip(images, counts, strict=True)],
    }
    return metrics, matchings
