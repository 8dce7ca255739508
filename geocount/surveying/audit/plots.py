"""Random plots for a person to check, and the corrected total with its 95% interval."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely
from scipy.special import stdtrit

from geocount.arrays import Array, Mask
from geocount.errors import InputError
from geocount.surveying.ground import Ground
from geocount.surveying.point_set import PointSet, to_xy

# Enough for an interval of about 1.5% either way, and an hour's checking.
PLOTS = 60
_FEWEST_PLOTS, _MOST_PLOTS = 10, 2000
# A plot fits on a screen at a scale that shows each crown.
_TREES_PER_PLOT = 16
# Ground with no points may hold missed trees, so a plot there is drawn as if it had this many.
_EMPTY_PLOT_TREES = 4
_MAX_CELLS = 1_000_000
# If none of n plots has an error, then with 95% confidence fewer than 3 in n of all plots have one.
_RULE_OF_THREE = 3


@dataclass(frozen=True)
class Plots:
    """`weight` is one over each plot's chance of being drawn; `found` counts the uncorrected points in it."""

    shapes: Array
    weight: Array
    found: Array

    def __len__(self) -> int:
        return len(self.shapes)

    def sample(self, which: Mask) -> Plots:
        """Some of the plots, weighted to stand for the rest too."""
        return Plots(self.shapes[which], self.weight[which] / which.mean(), self.found[which])

    def locate(self, places: Array) -> Array:
        """The plot that holds each place, or -1."""
        plot_of = np.full(len(places), -1)
        for plot, shape in enumerate(self.shapes):
            left, bottom, right, top = shape.bounds
            near = np.flatnonzero(
                (places.real >= left) & (places.real <= right) & (places.imag >= bottom) & (places.imag <= top)
            )
            plot_of[near[shapely.intersects_xy(shape, to_xy(places[near]))]] = plot
        return plot_of

    def count(self, places: Array) -> Array:
        return np.bincount(self.locate(places) + 1, minlength=len(self.shapes) + 1)[1:]


class Total(NamedTuple):
    """An estimate and its 95% interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Audit:
    """`found` is the whole site's count before any correction. `counted` is each `checked` plot's after it."""

    plots: Plots
    found: int
    checked: Mask
    counted: Array | None = None

    @classmethod
    def draw(cls, ground: Ground, trees: PointSet, count: int, seed: int) -> Audit:
        plots = draw_plots(ground, trees, count, seed)
        return cls(plots, len(trees), np.zeros(len(plots), bool))

    def ticked(self, numbers: str | Iterable[int]) -> Audit:
        """With these plots checked too: "all", or numbers such as "1-20,25"."""
        checked = self.checked.copy()
        text = numbers if isinstance(numbers, str) else ",".join(map(str, numbers))
        for part in re.split(r"\s*,\s*", f"1-{len(checked)}" if text.strip().lower() == "all" else text.strip()):
            span = re.fullmatch(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", part)
            if not span or not 1 <= int(span[1]) <= int(span[2] or span[1]) <= len(checked):
                raise InputError(
                    f"--checked-plots cannot hold '{part}'; give all, or numbers up to {len(checked)} such as 1-5,8."
                )
            checked[int(span[1]) - 1 : int(span[2] or span[1])] = True
        return replace(self, checked=checked)

    @property
    def total(self) -> Total | None:
        """One plot says nothing of how plots differ, unless it is the whole site."""
        if self.counted is None or self.checked.sum() < min(2, max(len(self.plots), 1)):
            return None
        return corrected_total(self.found, self.plots.sample(self.checked), self.counted[self.checked])


def check_plot_count(count: int, seed: int) -> None:
    if not _FEWEST_PLOTS <= count <= _MOST_PLOTS:
        raise InputError(
            f"--audit-plots cannot be {count}; give from {_FEWEST_PLOTS} to {_MOST_PLOTS:,}, "
            "and 40 or more for a sound interval."
        )
    if seed < 0:
        raise InputError(f"--seed cannot be {seed}; give 0 or more.")


def draw_plots(ground: Ground, trees: PointSet, count: int, seed: int) -> Plots:
    """Squares of a grid over all the ground, drawn without replacement; those with more trees are likelier."""
    side_m = max(trees.mean_spacing_m * _TREES_PER_PLOT**0.5, (ground.shape.area / _MAX_CELLS) ** 0.5)
    cells, cell_of = ground.cells(np.ceil(side_m), trees.places)
    found = np.bincount(cell_of, minlength=len(cells))
    chance = _chances(found + _EMPTY_PLOT_TREES, min(count, len(cells)))
    # Systematic sampling: lay the chances end to end in random order, and take the cell at each whole number.
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(cells))
    marks = np.floor(np.r_[0, np.cumsum(chance[order])] + rng.random())
    # They stay in random order, so that the first few are a fair sample too.
    drawn = order[np.diff(marks) > 0]
    return Plots(cells[drawn], 1 / chance[drawn], found[drawn])


def _chances(size: Array, count: int) -> Array:
    """Chances in proportion to `size` that add up to `count`, with none above 1."""
    chance = np.zeros(len(size))
    while (unsure := chance < 1).any():
        chance[unsure] = size[unsure] * (count - (~unsure).sum()) / size[unsure].sum()
        if chance.max() <= 1:
            break
        chance = np.minimum(chance, 1)
    return chance


def corrected_total(found: int, plots: Plots, counted: Array) -> Total:
    """From the uncorrected count of the site, and the true count of each plot."""
    errors = (counted - plots.found) * plots.weight
    estimate = found + errors.sum()
    by_chance = ~np.isclose(plots.weight, 1)
    if by_chance.sum() < 2:
        return Total(estimate, estimate, estimate)
    below, above = _margins(errors[by_chance], plots.weight[by_chance])
    return Total(estimate, max(estimate - below, counted.sum()), estimate + above)


def _margins(errors: Array, weight: Array) -> tuple[float, float]:
    """How far the 95% interval of the sum of these weighted errors reaches below and above it."""
    count = len(errors)
    spread, unchecked = errors - errors.mean(), 1 - 1 / weight
    variance = (unchecked * spread**2).sum() * count / (count - 1)
    if np.isclose(variance, 0):
        margin = _RULE_OF_THREE * (weight - 1).mean()
        return margin, margin
    t = stdtrit(count - 1, 0.975)
    # Corrections are few and mostly of one sign, so their variance grows with their sum, as in Wilson's interval.
    third_moment = (unchecked * (1 - 2 / weight) * spread**3).sum()
    lean = t**2 / 3 * third_moment / variance
    one_more_error = (unchecked * weight).mean() * weight.mean()
    half = np.sqrt(t**2 * (variance + one_more_error) + lean**2)
    return half - lean, half + lean
