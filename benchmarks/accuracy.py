"""Accuracy on real imagery: python benchmarks/accuracy.py [tiling] [clicks] [encoders] [folds] [urban]

The last four train, for about 4, 5, 12 and 15 minutes on two cores.
"""

import timeit
from contextlib import closing
from typing import Any

import numpy as np
import shapely
from measure import WORK, data_folder, geocount, header, row, run_parts

from geocount import detect, evaluate
from geocount.engines.loading import open_engine
from geocount.model.file import load_model
from geocount.training.data.dataset import load_dataset
from geocount.vector.writing import point_frame

SCORES = ("Labels", "Found", "Count", "Precision", "Recall", "F1")
FOREST = "forest/2019_YELL_2_541000_4977000_image_crop.png"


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


def clicks(counts: tuple[int, ...] = (25, 100)) -> None:
    """Train on the labels nearest the top left corner, and score on the ground beyond them."""
    header("Scene", "Clicks", "Seconds", *SCORES)
    for name, within, pixel_size in (("palm/strip2.tif", 2, None), (FOREST, 1.5, 0.1)):
        raster = data_folder() / name
        (scene,) = load_dataset([str(raster)], None, "all", pixel_size).rasters
        grid, reach_px = scene.header.grid, scene.points_px.max(axis=1)
        labels = point_frame(grid.to_map(scene.points_px), grid.crs)
        for count in counts:
            side_px = np.sort(reach_px)[count - 1 : count + 1].mean()
            np.savetxt(
                WORK / "clicks.csv", scene.points_px[reach_px < side_px], delimiter=",", header="col,row", comments=""
            )
            scale = ["--pixel-size", f"{pixel_size}m"] if pixel_size else []
            run = geocount("train", raster, "--labels", WORK / "clicks.csv", "-o", WORK / "clicks", *scale)
            rest = grid.shape_to_map(shapely.box(*grid.box).difference(shapely.box(0, 0, side_px, side_px)))
            trees = detect(raster, model=WORK / "clicks", pixel_size=pixel_size)
            scores = evaluate(trees, labels, within=within, area=labels[:1].set_geometry([rest], crs=grid.crs))
            row(name, count, f"{run.seconds:.0f}", *cells(scores))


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
    options = ("--within", "6m", "--steps", 700, "--set", "checks=2")
    run = geocount("train", tiles / "train", "--val", tiles / "val", *options, "-o", model)
    geocount("detect", tiles / "test", "--model", model, "-o", f"{WORK}/urban-test/")
    header("Scene", "Minutes", *SCORES)
    row("urban/val", f"{run.seconds / 60:.1f}", *cells(run.result["scores"]))
    row("urban/test", "", *cells(evaluate(WORK / "urban-test", tiles / "test", within="6m")))


if __name__ == "__main__":
    run_parts(tiling, clicks, encoders, folds, urban)
