"""Accuracy on real imagery: python benchmarks/accuracy.py [tiling] [encoders] [folds] [urban]

The last three train, for about 5, 12 and 40 minutes on two cores.
"""

import timeit
from contextlib import closing
from typing import Any

import numpy as np
from measure import WORK, data_folder, geocount, header, row, run_parts

from geocount import detect, evaluate
from geocount.engines.loading import open_engine
from geocount.model.file import load_model

SCORES = ("Labels", "Found", "Count", "Precision", "Recall", "F1")


def cells(scores: dict[str, Any]) -> list[str]:
    counts = [f"{scores['labels']:,}", f"{scores['found']:,}", f"{scores['count']['bias_percent']:+.1f}%"]
    return [*counts, *(f"{scores[name]:.3f}" for name in ("precision", "recall", "f1"))]


def tiling() -> None:
    raster = data_folder() / "palm/estate.tif"
    default = detect(raster)
    header("Tiling", "Points", "Within 10 cm of the default's")
    for tile, stride in ((512, 256), (1024, 896)):
        scores = evaluate(detect(raster, tile=tile, stride=stride), default, within="10cm")
        share = min(scores["precision"], scores["recall"])
        row(f"`--tile {tile} --stride {stride}`", f"{scores['found']:,}", f"{share:.2%}")


def encoders() -> None:
    """The same short training for each, then the time that the engine takes over a tile."""
    tiles = data_folder() / "urban"
    header("Encoder", "MB", "ms a tile", "F1 on urban/val")
    for encoder in ("tu-mobilenetv3_large_100.ra_in1k", "tu-resnet18.a1_in1k"):
        options = ("--init", "imagenet", "--encoder", encoder, "--within", "6m", "--steps", 1000)
        run = geocount("train", tiles / "train", "--val", tiles / "val", *options, "-o", WORK / "encoder")
        model = load_model(WORK / "encoder")
        with closing(open_engine(model, "auto", compiled=True)) as engine:
            batch = [np.full((512, 512, len(model.card.bands)), 100, np.uint8)] * 40
            seconds = min(timeit.repeat(lambda: engine.find(batch, 0.5), number=1, repeat=3))  # noqa: B023
        row(
            f"`{encoder}`",
            f"{len(model.content) / 1e6:.1f}",
            f"{1000 * seconds / len(batch):.0f}",
            f"{run.result['scores']['f1']:.3f}",
        )


def folds() -> None:
    options = ("--folds", 3, "--init", "imagenet", "--area", "all", "--within", "2m")
    run = geocount("train", data_folder() / "palm/estate.tif", *options, "-o", WORK / "folds")
    header("Scene", "Minutes", "Peak MB", *SCORES)
    row("palm/estate.tif, out of fold", f"{run.seconds / 60:.1f}", f"{run.peak_mb:,.0f}", *cells(run.result["scores"]))


def urban() -> None:
    tiles, model = data_folder() / "urban", WORK / "urban"
    options = ("--within", "6m", "--set", "checks=4")
    run = geocount("train", tiles / "train", "--val", tiles / "val", *options, "-o", model)
    header(f"After {run.seconds / 60:.0f} minutes", *SCORES)
    for part in ("val", "test"):
        geocount("detect", tiles / part, "--model", model, "-o", f"{WORK}/urban-{part}/")
        row(f"urban/{part}", *cells(evaluate(WORK / f"urban-{part}", tiles / part, within="6m")))


if __name__ == "__main__":
    run_parts(tiling, encoders, folds, urban)
