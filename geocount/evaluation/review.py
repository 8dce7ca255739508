"""Hits, misses and false alarms as rows of a layer."""

from typing import Any

import numpy as np

from geocount.arrays import Array
from geocount.evaluation.metrics import Comparison, Verdict


def review_rows(comparison: Comparison, verdict: Verdict) -> tuple[Array, dict[str, Any]]:
    """Positions, in the comparison's unit, and their columns. A hit lies where the point was found."""
    found, labels = comparison.found, comparison.labels
    points = np.concatenate([found[verdict.hits.found], labels[verdict.misses], found[verdict.false_alarms]])
    distance = np.full(len(points), np.nan)
    distance[: len(verdict.hits)] = verdict.hits.distance.round(3)
    status = np.repeat(np.array(["hit", "miss", "false_alarm"], object), verdict.counts)
    return points, {"status": status, "distance": distance}
