"""The published methods, measured: python benchmarks/methods.py [folds] [strips] [pace] [occlusion] [swift]

"pace" times the models that "folds" made. "swift" tries what the papers add on the default method.
GEOCOUNT_METHODS may name some of the methods.
"""

import os
import timeit
from contextlib import closing
from typing import Any
from unittest import mock

import numpy as np
import torch
from inputs import coarse_estate, estate
from measure import WORK, data_folder, geocount, header, row, run_parts

from geocount.engines.loading import open_engine
from geocount.evaluation.metrics import rates
from geocount.methods.localizer import Hourglass, bundled_weights, handcrafted
from geocount.model.file import Model, load_model
from geocount.model.network import load_network
from geocount.options import Length
from geocount.raster.grid import Box
from geocount.raster.header import read_header
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import Source
from geocount.synthetic.fields import Field, blot, rectangles, true_field
from geocount.training.data.dataset import load_dataset
from geocount.training.data.prepare import to_scene
from geocount.training.finder import Finder
from geocount.training.localizer import localizer_f1
from geocount.training.selection import sweep

RESOLUTION_M = 0.25
RESNET = "--init imagenet --encoder tu-resnet18.a1_in1k"
# Where each starts, its steps, and settings that suit a short run, as in docs/methods.md.
METHODS = {
    "swift": (RESNET, 400, ""),
    "cedirnet": (RESNET, 400, "rate=1e-3 batch=4"),
    "centernet": (RESNET, 400, "rate=3e-3 batch=8 decay=linear"),
    "whd": ("", 1600, "rate=2e-3 batch=4 decay=linear augmentation=varied tile=128 width=16 alpha=-25"),
}
# What a model needs besides, to count a site that it has not seen.
FOR_ANOTHER_SITE = {"cedirnet": ("--set=augmentation=varied", "--set=localizer=handcrafted")}
CHOSEN = os.environ.get("GEOCOUNT_METHODS", " ".join(METHODS)).split()
SCORES = ("Precision", "Recall", "F1", "Count")


def options_of(method: str) -> list[str]:
    start, steps, changes = METHODS[method]
    options = f"--method {method} {start} --steps {steps} --area all --within 2m --set=checks=4"
    return [*options.split(), *(f"--set={change}" for change in changes.split())]


def cells(scores: dict[str, Any]) -> list[str]:
    shares = (f"{scores[name]:.3f}" for name in ("precision", "recall", "f1"))
    return [*shares, f"{scores['count']['bias_percent']:+.1f}%"]


def folds() -> None:
    """The protocol works at a file's own pixel size, so it is given a coarser copy of the estate."""
    data = (coarse_estate(RESOLUTION_M), "--labels", estate().with_suffix(".gpkg"), "--protocol", "published")
    header("Method", "Steps", *SCORES, "Validation F1 at each quarter")
    for method in CHOSEN:
        _, steps, _ = METHODS[method]
        metrics = geocount("train", *data, *options_of(method), "-o", WORK / method).result
        each_fold = [[epoch["validation_f1"] for epoch in stage["epochs"]] for stage in metrics["stages"][:-1]]
        quarters = ", ".join(f"{f1:.3f}" for f1 in np.mean(each_fold, axis=0))
        row(f"`{method}`", f"{steps:,}", *cells(metrics["scores"]), quarters)


def strips() -> None:
    """Learn from one site, and count another. The settings were chosen the other way round."""
    known, unseen = (data_folder() / f"palm/strip{number}.tif" for number in (2, 1))
    header("Method", "Minutes", *SCORES)
    for method in CHOSEN:
        run = WORK / f"strip-{method}"
        training = geocount("train", known, *options_of(method), *FOR_ANOTHER_SITE.get(method, ()), "-o", run)
        geocount("detect", unseen, "--model", run, "-o", run / "trees.gpkg")
        scores = geocount("evaluate", run / "trees.gpkg", unseen.with_suffix(".gpkg"), "--within", "2m").result
        row(f"`{method}`", f"{training.seconds / 60:.0f}", *cells(scores))


def tiles_per_second(model: Model, *, compiled: bool) -> float:
    """The engine's pace on real ground, with every core. Smaller tiles count by their share of 512 px."""
    image = Resampled.at(open_mosaic([read_header(Source(str(estate())))]), Length(RESOLUTION_M, "m"))
    side = model.card.method_options.tile_px or 512
    corners = [(x, y) for x in range(2048, 3072, side) for y in range(2048, 3072, side)]
    tiles = 2 * [image.read(Box(x, y, x + side, y + side)).pixels for x, y in corners]
    with closing(open_engine(model, "cpu", compiled=compiled)) as engine:
        seconds = min(timeit.repeat(lambda: engine.find(tiles, model.card.threshold), number=1, repeat=3))
    return len(tiles) * (side / 512) ** 2 / seconds


def pace() -> None:
    header("Method", "Parameters", "512 px tiles a second, in torch", "Compiled", "Times torch")
    for method in CHOSEN:
        model = load_model(WORK / method)
        parameter_count = sum(weights.numel() for weights in load_network(model).parameters())
        in_torch, compiled = (tiles_per_second(model, compiled=compiled) for compiled in (False, True))
        row(f"`{method}`", f"{parameter_count:,}", f"{in_torch:.1f}", f"{compiled:.1f}", f"{compiled / in_torch:.1f}")


def occlusion(shares: tuple[float, ...] = (0, 0.3, 0.5, 0.6, 0.7), within_px: float = 15) -> None:
    """Each localizer takes one threshold, the best over all the shares on fields of another seed."""

    def fields(seed: int, count: int, share: float) -> list[Field]:
        generators = [np.random.default_rng([seed, number]) for number in range(count)]
        clean = [true_field(rectangles(rng).mean(axis=1)) for rng in generators]
        return [f._replace(directions=blot(rng, f.directions, share)) for rng, f in zip(generators, clean, strict=True)]

    validation = [field for share in shares for field in fields(2, 8, share)]
    tests, thresholds = [fields(3, 40, share) for share in shares], np.arange(2, 20) / 20
    header("Localizer", "Threshold", *(f"{share:.0%} blanked" for share in shares))
    for kind in ("l1", "focal", "handcrafted"):
        localize = handcrafted if kind == "handcrafted" else Hourglass().eval()
        if isinstance(localize, Hourglass):
            localize.read(bundled_weights(kind))
        best = thresholds[[localizer_f1(localize, kind, validation, thresholds, within_px).argmax()]]
        row(f"`{kind}`", best[0], *(f"{localizer_f1(localize, kind, own, best, within_px)[0]:.3f}" for own in tests))


def swift() -> None:
    """With and without hard samples, and then each model again with the learned localizer for its own."""
    tiles, run, localizer = data_folder() / "urban", WORK / "urban-swift", Hourglass().eval()
    localizer.read(bundled_weights("l1"))
    validation = load_dataset([str(tiles / "val")], None, "all", None).rasters

    def learned(u: torch.Tensor, v: torch.Tensor, reaches: tuple[int, ...]) -> torch.Tensor:
        fields = torch.nn.functional.pad(torch.stack([u, v], dim=1), (0, -u.shape[2] % 16, 0, -u.shape[1] % 16))
        return 2 * localizer(fields)[:, : u.shape[1], : u.shape[2]]

    def best_f1(model: Model) -> str:
        size = Length(model.card.resolution_m, "m")
        scenes = [to_scene(own, Resampled.at(open_mosaic([own.header], model.card.bands), size)) for own in validation]
        return f"{rates(sweep(scenes, Finder('auto').find(model, scenes, 0), 6))[:, 2].max():.3f}"

    header("Hard samples", "Seed", "F1 on urban/val", "With the learned localizer")
    for seed in (0, 1):
        for share in (0, 0.5):
            options = (
                "--init=bundled",
                "--within",
                "6m",
                "--steps",
                300,
                "--seed",
                seed,
                "--set=checks=1",
                f"--set=hard_share={share}",
            )
            geocount("train", tiles / "train", "--val", tiles / "val", *options, "-o", run)
            with mock.patch("geocount.methods.swift.convergence", learned):
                with_learned = best_f1(load_model(run))
            row(f"{share:.0%}", seed, best_f1(load_model(run)), with_learned)


if __name__ == "__main__":
    run_parts(folds, strips, pace, occlusion, swift)
