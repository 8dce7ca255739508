"""Training CeDiRNet's localizer on synthetic direction fields, and scoring it on true ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from geocount.arrays import Array
from geocount.evaluation.metrics import rates
from geocount.methods.localizer import FAINTEST_PEAK, FOCAL_BALANCE, Hourglass, centres_of, focal_errors, l1_errors
from geocount.methods.peaks import Peaks
from geocount.model.network import compute
from geocount.points.matching import match
from geocount.synthetic.fields import Field
from geocount.training.data.passes import Passes, Sample
from geocount.training.data.workers import in_workers, worker_count
from geocount.training.hyperparameters import Hyperparameters
from geocount.training.loop import Objective, Schedule, fit
from geocount.training.result import Epoch


def train_localizer(
    network: Hourglass,
    make_field: Callable[[np.random.Generator], Field],
    fields_per_epoch: int,
    hyperparameters: Hyperparameters,
    focal: tuple[int, float] | None,
    device: torch.device,
    folder: Path,
) -> Iterator[Epoch]:
    """`focal` is the focal loss's power and gain, or None for the weighted L1 loss. It resumes from `folder`."""
    assert hyperparameters.batch and hyperparameters.epochs and hyperparameters.rate
    passes = Passes(fields_per_epoch, hyperparameters.batch, hyperparameters.hard_share, seed=0, least_share=0)

    def samples(step: int) -> list[Sample]:
        fields = make_fields([rng for _, rng in passes.draws(step)])
        return [Sample(*field, np.ones(field.centres.shape, bool)) for field in fields]

    def loss(maps: Tensor, centres: Tensor) -> Tensor:
        if focal is None:
            return l1_errors(maps, centres).mean()
        power, gain = focal
        return gain * focal_errors(maps, centres, power, FOCAL_BALANCE[power]).mean()

    def points(maps: Tensor) -> Peaks:
        return centres_of(maps, "focal" if focal else "l1", FAINTEST_PEAK)

    objective = Objective(
        samples,
        passes,
        lambda network, fields, dtype, _: compute(network, fields, dtype),
        loss,
        points,
        network.to_bytes,
        most_samplers=1,  # a published batch takes gigabytes, so the workers share one
    )
    schedule = Schedule(hyperparameters.epochs * passes.steps, math.inf, hyperparameters.rate, hyperparameters)
    with in_workers(make_field, worker_count(device)) as make_fields:
        yield from fit(network, objective, schedule, device, folder, lambda _: None)


def localizer_f1(
    localize: Callable[[Tensor], Tensor] | nn.Module,
    kind: str,
    fields: Sequence[Field],
    thresholds: Array,
    within_px: float,
) -> Array:
    """The F1 at each threshold, averaged over the fields."""
    counts = []
    for field in fields:
        with torch.inference_mode():
            (peaks,) = centres_of(localize(torch.from_numpy(field.directions)[None]), kind, 0).by_image(1)
        for found in (peaks.above(threshold).xy for threshold in thresholds):
            hits = len(match(found, field.points_px, within_px))
            counts.append((hits, len(field.points_px) - hits, len(found) - hits))
    f1: Array = rates(np.reshape(counts, (len(fields), -1, 3)))[..., 2].mean(axis=0)
    return f1
