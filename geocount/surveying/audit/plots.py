"""Random plots for a person to check, and the corrected total with its 95% interval."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy.special import stdtrit

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.surveying.ground import Ground
from geocount.surveying.point_set import PointSet, to_xy

PLOTS = 60
_TREES_PER_PLOT = 16
# Ground with no points may hold missed trees, so a plot there is drawn as if it had this many.
_EMPTY_PLOT_TREES = 4
_MAX_CELLS = 1_000_000


@dataclass(frozen=True)
class Plots:
    """`weight` is one over each plot's chance of being drawn; `found` counts the uncorrected points in it."""

    shapes: Array
    weight: Array
    found: Array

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


def check_plot_count(count: int, seed: int) -> None:
    if not 10 <= count <= 2000:
        raise InputError(
            f"--audit-plots cannot be {count}; give from 10 to 2,000, and 40 or more for a sound interval."
        )
    if seed < 0:
        raise InputError(f"--seed cannot be {seed}; give 0 or more.")


def draw_plots(ground: Ground, trees: PointSet, count: int, seed: int) -> Plots:
    """Squares of a grid over all the ground, drawn without replacement; those with more trees are likelier."""
    side_m = max(trees.mean_spacing_m * _TREES_PER_PLOT**0.5, (ground.shape.area / _MAX_CELLS) ** 0.5)
    cells, cell_of = ground.cells(np.ceil(side_m), trees.places)
    found = np.bincount(cell_of, minlength=len(cells))
    size, chance, count = found + _EMPTY_PLOT_TREES, np.zeros(len(cells)), min(count, len(cells))
    while (unsure := chance < 1).any():
        chance[unsure] = size[unsure] * (count - (~unsure).sum()) / size[unsure].sum()
        if chance.max() <= 1:
            break
        chance = np.minimum(chance, 1)
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(cells))
    marks = np.floor(np.r_[0, np.cumsum(chance[order])] + rng.random())
    drawn = np.sort(order[np.diff(marks) > 0])
    return Plots(cells[drawn], 1 / chance[drawn], found[drawn])


def corrected_total(total: int, plots: Plots, checked: Array) -> tuple[float, float, float]:
    """The estimate and its 95% interval, from the uncorrected `total` and the true count of each plot."""
    errors = (checked - plots.found) * plots.weight
    estimate, sampled = total + errors.sum(), plots.weight > 1 + 1e-9
    errors, weight, count = errors[sampled], plots.weight[sampled], sampled.sum()
    if count < 2:
        return estimate, estimate, estimate
    spread, unchecked = errors - errors.mean(), 1 - 1 / weight
    variance = (unchecked * spread**2).sum() * count / (count - 1)
    t = stdtrit(count - 1, 0.975)
    if variance < 1e-9:  # no correction in the plots does not prove that none is due elsewhere
        low = high = 3 * (weight - 1).mean()
    else:
        # Corrections are few and mostly of one sign, so their variance grows with their sum, as in Wilson's interval.
        lean = t**2 / 3 * (unchecked * (1 - 2 / weight) * spread**3).sum() / variance
        one_more = (unchecked * weight).mean() * weight.mean()
        half = np.sqrt(t**2 * (variance + one_more) + lean**2)
        low, high = half - lean, half + lean
    return estimate, max(estimate - low, checked.sum()), estimate + high
