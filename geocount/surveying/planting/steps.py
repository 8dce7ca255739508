"""The commonest steps from a tree to its neighbours, in small windows of a planting."""

from dataclasses import dataclass

import numpy as np

from geocount.arrays import Array, Mask
from geocount.surveying.point_set import unit

# A triangular pattern has three directions that could be its rows.
FAMILIES = 3
# The first ring of any pattern.
NEIGHBOURS = 8

# Lengths are in units of the distance between neighbours. The bins reach just short of a triangle's long diagonal.
_BINS = np.linspace(-1.65, 1.65, 23, dtype=np.float32)
_STEPS = (_BINS + 1j * _BINS[:, None]).ravel()
# About the error of a planter and a detector together, and the furthest that an offset lies from its step.
_PEAK_WIDTH, _TOLERANCE = 0.16, 0.33
# The unit is a low percentile, since missing trees only ever lengthen the distances.
_UNIT_PERCENTILE = 35
# Diagonals and double steps are as common as single steps, so a step's votes fade beyond the unit.
_SHORTEST_STEP = 0.6
_PRIOR = (np.abs(_STEPS) > _SHORTEST_STEP) * np.interp(np.abs(_STEPS), (1, 1.9), (0.9, 0))
# Two families of rows cross at more than this.
_LEAST_CROSSING = np.radians(35)
# A peak that slides this far when it is refined was only the shoulder of another.
_MOST_SLIDE = 0.17
# How far real rows stray from the direction and spacing that their grower states.
_KNOWN_TURN, _KNOWN_STRETCH = np.radians(25), 0.25


@dataclass(frozen=True)
class Design:
    """What the grower says of each tree or window: its row's spacing, and direction as a unit step. NaN if unknown."""

    spacing_m: Array
    direction: Array

    @classmethod
    def unknown(cls, count: int) -> Design:
        return cls(np.full(count, np.nan), np.full(count, np.nan, complex))

    def __getitem__(self, which: Array | slice) -> Design:
        return Design(self.spacing_m[which], self.direction[which])

    def with_steps(self, steps: Array, where: Mask) -> Design:
        return Design(np.where(where, np.abs(steps), self.spacing_m), np.where(where, unit(steps), self.direction))

    @property
    def known(self) -> Mask:
        known: Mask = np.isfinite(self.spacing_m) | np.isfinite(self.direction)
        return known

    def runs_along(self, steps: Array) -> Mask:
        """Whether each step, in a row for each tree or window, could be in the stated direction."""
        along: Mask = ~(np.abs((unit(steps) * self.direction.conj()[:, None]).real) < np.cos(_KNOWN_TURN))
        return along

    def is_as_long(self, lengths_m: Array) -> Mask:
        as_long: Mask = ~(np.abs(lengths_m / self.spacing_m[:, None] - 1) > _KNOWN_STRETCH)
        return as_long


def commonest_steps(offsets: Array, design: Design) -> tuple[Array, Array]:
    """From (windows, trees, neighbours) offsets: each window's steps, and the share of its trees that take each."""
    count, tree_count = offsets.shape[:2]
    unit_m = _unit_m(offsets, design)[:, None]
    scaled = offsets[..., :NEIGHBOURS].reshape(count, -1) / unit_m
    votes = _votes(scaled)
    if design.known.any():
        votes *= design.runs_along(_STEPS[None]) & design.is_as_long(np.abs(_STEPS) * unit_m)
    clear_of = np.abs((unit(_STEPS)[:, None] * unit(_STEPS).conj()).real) < np.cos(_LEAST_CROSSING)
    steps, support = [], []
    for _ in range(FAMILIES):
        peak = votes.argmax(axis=1)
        found = votes.max(axis=1) > 0
        votes *= clear_of[peak]
        step, takers = _refined(_STEPS[peak][:, None].astype(np.complex64), scaled)
        stayed = np.abs(step[:, 0] - _STEPS[peak]) < _MOST_SLIDE
        steps.append(step * unit_m)
        # A tree in a full row takes the step twice: forwards and back.
        support.append(takers / (2 * tree_count) * (found & stayed))
    return np.hstack(steps).astype(complex), np.column_stack(support)


def _unit_m(offsets: Array, design: Design) -> Array:
    """The distance between neighbours in each window, along the rows if their direction is known."""
    lengths_m = np.abs(offsets[..., 1])
    if (aimed := np.isfinite(design.direction)).any():
        own = offsets[aimed]
        along = design[aimed].runs_along(own.reshape(len(own), -1)).reshape(own.shape)
        lengths_m[aimed] = np.where(along, np.abs(own), np.abs(own[..., -1:])).min(axis=2)
    found_m = np.maximum(np.percentile(lengths_m, _UNIT_PERCENTILE, axis=1), 1e-3)
    return np.where(np.isnan(design.spacing_m), found_m, design.spacing_m).astype(np.float32)


def _votes(scaled: Array) -> Array:
    """A blurred histogram of each window's offsets over `_STEPS`."""
    count, size = len(scaled), len(_BINS)
    bin_width, padded = _BINS[1] - _BINS[0], size + 2

    def bins(values: Array) -> Array:
        """Values out of range fall into a rim, which is then cut off."""
        numbers: Array = np.clip(np.rint((values - _BINS[0]) / bin_width), -1, size).astype(int) + 1
        return numbers

    cells = (np.arange(count)[:, None] * padded + bins(scaled.imag)) * padded + bins(scaled.real)
    counts = np.bincount(cells.ravel(), minlength=count * padded**2).reshape(count, padded, padded)
    blur = np.exp(-0.5 * ((_BINS[:, None] - _BINS) / _PEAK_WIDTH) ** 2)
    blurred = (blur @ counts[:, 1:-1, 1:-1].astype(np.float32) @ blur).reshape(count, -1)
    either_way: Array = (blurred + blurred[:, ::-1]) * _PRIOR
    return either_way


def _refined(step: Array, scaled: Array) -> tuple[Array, Array]:
    """Moves each step to the mean of the offsets near it, and counts those."""
    forward = scaled * np.sign((scaled * step.conj()).real)
    for _ in range(2):
        miss = forward - step
        # 1 for a small miss, and a half for one of the tolerance.
        weight = np.clip(1.5 - (miss.real**2 + miss.imag**2) / _TOLERANCE**2, 0, 1)
        step = step + (miss * weight).sum(axis=1, keepdims=True) / (weight.sum(axis=1, keepdims=True) + 1e-3)
    return step, weight.sum(axis=1)
