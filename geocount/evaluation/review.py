"""Hits, misses and false alarms as rows of a layer."""

import numpy as np

from geocount.arrays import Array
from geocount.evaluation.metrics import Comparison, Matching


def review_rows(comparison: Comparison, matching: Matching) -> tuple[Array, dict[str, Array]]:
    """Positions, in the comparison's unit, and their columns. A hit lies where the point was found."""
    found, labels = comparison.found, comparison.labels
    points = np.concatenate([found[matching.hits.found], labels[matching.misses], found[matching.false_alarms]])
    distance = np.full(len(points), np.nan)
    distance[: len(matching.hits)] = matching.hits.distance.round(3)
    status = np.repeat(np.array(["hit", "miss", "false_alarm"], object), matching.counts)
    return points, {"status": status, "distance": distance}
