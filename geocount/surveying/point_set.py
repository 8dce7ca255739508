"""Places on the ground with their neighbours, and small helpers for arrays of places."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from geocount.arrays import Array
from geocount.points.matching import index

# Two rings of a triangular pattern.
NEIGHBOURS = 12
# Stands in for the spacing where there are too few trees to have one.
_USUAL_SPACING_M = 8.0
# This many trees settle a median to well within 1%.
_SPACING_SAMPLES = 5000
# A normal distribution's standard deviation over its median absolute deviation.
MAD_TO_DEVIATION = 1.4826


def to_xy(places: Array) -> Array:
    return np.stack([places.real, places.imag], axis=-1)


def to_places(points: Array) -> Array:
    return points[..., 0] + 1j * points[..., 1]


def to_geometries(places: Array) -> Array:
    return np.asarray(shapely.points(to_xy(places)))


def unit(steps: Array) -> Array:
    directions: Array = steps / np.maximum(np.abs(steps), 1e-12)
    return directions


def batches(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def groups(count: int, first: Array, second: Array) -> Array:
    """A label for each of `count` items, shared by those that the pairs join."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    labels: Array = connected_components(graph, directed=False)[1]
    return labels


def group_mean(labels: Array, values: Array, count: int = 0) -> Array:
    """The mean of real or complex values for each label; 0 for a label that has none."""
    if np.iscomplexobj(values):
        return group_mean(labels, values.real, count) + 1j * group_mean(labels, values.imag, count)
    means: Array = np.bincount(labels, values, count) / np.maximum(np.bincount(labels, minlength=count), 1)
    return means


def pick(table: Array, columns: Array) -> Array:
    """One value from each row."""
    chosen: Array = table[np.arange(len(table)), columns]
    return chosen


class PointSet:
    """Places with a spatial index."""

    def __init__(self, places: Array) -> None:
        self.places = places
        self.index = index(to_xy(places))

    def __len__(self) -> int:
        return len(self.places)

    def nearest(self, places: Array) -> tuple[Array, Array]:
        """The distance to, and the index of, the member nearest to each place."""
        distance_m, members = self.index.query(to_xy(places))
        return np.asarray(distance_m), np.asarray(members)

    def distance_to(self, places: Array) -> Array:
        return self.nearest(places)[0]

    def around(self, places: Array, count: int) -> Array:
        """Indices of the `count` nearest members, or of all if there are fewer, nearest first."""
        members: Array = self.index.query(to_xy(places), np.arange(min(count, len(self))) + 1)[1]
        return members.astype(np.int32)

    def sample(self, every: int) -> Array:
        """Indices of an evenly spread share of the members."""
        members: Array = self.index.indices[min(every, len(self)) // 2 :: every]
        return members

    @cached_property
    def neighbours(self) -> Array:
        return self.around(self.places, NEIGHBOURS + 1)[:, 1:]

    @cached_property
    def offsets(self) -> Array:
        """From each member to its neighbours."""
        offsets: Array = (self.places[self.neighbours] - self.places[:, None]).astype(np.complex64)
        return offsets

    @cached_property
    def mean_spacing_m(self) -> float:
        """The side of the square of ground that a typical tree has to itself, whatever the pattern."""
        if len(self) < 2:
            return _USUAL_SPACING_M
        some = self.places[:: 1 + len(self) // _SPACING_SAMPLES]
        near = self.around(some, NEIGHBOURS + 1)[:, 1:]
        radius_m = np.median(np.abs(self.places[near[:, -1]] - some))
        return float(radius_m * np.sqrt(np.pi / near.shape[1])) or _USUAL_SPACING_M
