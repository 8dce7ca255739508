"""The distance between neighbouring trees, from which other lengths take their defaults."""

from collections.abc import Iterable

import numpy as np

from geocount.arrays import Array, Mask
from geocount.points.matching import index

# The published oil palm tolerance is about a quarter of the palm spacing.
MATCH_SHARE = 0.25
# Of the distance to the fifth nearest point.
_TWIN_SHARE = 0.1
_SAMPLES = 20_000


def tree_spacing(point_sets: Iterable[Array]) -> float | None:
    """The median distance from a point to the nearest other one in its set; None if no set has two."""
    rows = [
        index(points).query(points[:: 1 + len(points) // _SAMPLES], 6)[0] for points in point_sets if len(points) > 1
    ]
    near = np.concatenate([np.empty((0, 6)), *rows])
    furthest = np.where(np.isfinite(near), near, 0).max(axis=1)
    if not furthest.any():
        return None
    # A tree that was clicked twice is not its own neighbour.
    gaps = np.where(near > _TWIN_SHARE * np.median(furthest), near, np.inf).min(axis=1)
    return float(np.median(gaps[np.isfinite(gaps)]))


def default_within(spacing: float) -> float:
    return float(f"{MATCH_SHARE * spacing:.2g}")


def unrivalled(points: Array, rank: Array, radius: float, groups: Array | None = None) -> Mask:
    """False for each point that has a higher-ranking one within `radius`, of another group if `groups` is given."""
    first, second = index(points).query_pairs(radius, output_type="ndarray").T
    rivals = slice(None) if groups is None else groups[first] != groups[second]
    keep = np.ones(len(points), bool)
    keep[np.where(rank[first] >= rank[second], second, first)[rivals]] = False
    return keep
