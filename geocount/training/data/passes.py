"""Which samples make up each step: shuffled passes over all of them, and a share of hard ones."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
lazy import torch
lazy from torch import Tensor

from geocount.arrays import Array, Mask
from geocount.methods.truth import Truth
from geocount.points.matching import match

# As published: how many standard deviations above the mean a hard sample lies, and the distance at which a point hits.
_CUTS = (2, 1, 0.5, 0)
_WITHIN_PX = 30


class Sample(NamedTuple):
    """What a network sees and should answer. `points_px` and `labelled` serve to count its errors."""

    inputs: Array
    targets: Array
    points_px: Array
    labelled: Mask
    # The frozen encoder's view of `inputs`, for a network that takes it.
    tokens: Array | None = None

    @staticmethod
    def stacked(samples: Sequence[Sample], device: torch.device) -> tuple[Tensor, Tensor, Tensor | None]:
        """A batch's inputs, targets and tokens."""

        def stack(arrays: list[Array]) -> Tensor:
            return torch.stack([torch.from_numpy(each).to(device) for each in arrays])

        tokens = [sample.tokens for sample in samples if sample.tokens is not None]
        inputs, targets = stack([sample.inputs for sample in samples]), stack([sample.targets for sample in samples])
        return inputs, targets, stack(tokens) if tokens else None

    def difficulty(self, loss: float, found_px: Array) -> float:
        found, labels = (Truth(points_px, self.labelled, 0).on_ground_px for points_px in (found_px, self.points_px))
        hits = len(match(found, labels, _WITHIN_PX))
        return loss * (1 + (len(found) - hits) + 2 * (len(labels) - hits)) ** 2


def hard_set(difficulties: Array, least_share: float) -> Array:
    """Indices of the samples above the highest cut that keeps over `least_share` of them, or else of all."""
    excess, spread = difficulties - difficulties.mean(), difficulties.std()
    sets = (np.flatnonzero(excess > cut * spread) for cut in _CUTS)
    return next((own for own in sets if len(own) > least_share * len(excess)), np.arange(len(excess)))


class Passes:
    """A sample is drawn afresh on each pass. As a hard sample, it repeats the draw that it last had."""

    def __init__(self, count: int, batch: int, hard_share: float, seed: int, least_share: float = 0.1) -> None:
        self._count, self._seed, self._least_share = count, seed, least_share
        self._hard_count = round(batch * hard_share)
        self._fresh_count = batch - self._hard_count
        self.steps = math.ceil(count / self._fresh_count)
        self.mines = self._hard_count > 0
        # All that a resumed run needs. Rows of "hard" are a sample and its draw.
        self.state = {"difficulty": np.zeros(count), "draw": np.zeros(count, int), "hard": np.zeros((0, 2), int)}

    def _keys(self, step: int) -> Array:
        number, at = divmod(step, self.steps)

        def turn(total: int, count: int) -> Array:
            order = np.random.default_rng([self._seed, number, total]).permutation(total)
            return order.take(np.arange(at * count, (at + 1) * count), mode="wrap")

        fresh, hard = turn(self._count, self._fresh_count), self.state["hard"]
        fresh_draws = np.full(len(fresh), number + 1)
        return np.concatenate([np.column_stack([fresh, fresh_draws]), hard[turn(len(hard), self._hard_count)]])

    def draws(self, step: int) -> Iterator[tuple[int, np.random.Generator]]:
        """Each of the step's samples, with the generator of its augmentation."""
        if not self.known_ahead(step):
            hard = hard_set(self.state["difficulty"], self._least_share)
            self.state["hard"] = np.column_stack([hard, self.state["draw"][hard]])
        return ((index, np.random.default_rng([self._seed, index, draw, 1])) for index, draw in self._keys(step))

    def known_ahead(self, step: int) -> bool:
        """A pass's hard samples depend on the last step of the pass before."""
        return not self.mines or step % self.steps != 0

    def record(self, step: int, difficulties: list[float]) -> None:
        indices, draws = self._keys(step).T
        self.state["difficulty"][indices], self.state["draw"][indices] = difficulties, draws
