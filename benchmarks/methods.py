"""The published methods, measured: python benchmarks/methods.py [train] [table] [occlusion] [swift]

"train" gives every method MINUTES on one thread, and "table" scores those models. "swift" tries what the papers add on
the default method.
"""

import json
import os
import timeit
from contextlib import closing
from pathlib import Path
from unittest import mock

import geopandas
import numpy as np
import shapely
import torch
from measure import WORK, data_folder, geocount, header, row, run_parts

from geocount.engines.loading import open_engine
from geocount.evaluation.metrics import rates
from geocount.methods.localizer import Hourglass, bundled_weights, handcrafted
from geocount.model.file import Model, load_model
from geocount.model.network import load_network
from geocount.options import Length
from geocount.raster.grid import Box
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.synthetic.fields import Field, blot, rectangles, true_field
from geocount.training.data.dataset import load_dataset
from geocount.training.data.prepare import to_scene
from geocount.training.data.splits import spatial_folds
from geocount.training.finder import Finder
from geocount.training.localizer import localizer_f1
from geocount.training.selection import sweep

MINUTES, RESOLUTION_M = 5, 0.25
RESNET = "--init imagenet --encoder tu-resnet18.a1_in1k"
# Rates and batches suit a run of minutes, and were chosen on the validation ground.
METHODS = {
    "swift": (RESNET, ""),
    "cedirnet": (RESNET, "rate=1e-3 batch=4"),
    "centernet": (RESNET, "rate=3e-3 batch=8 decay=linear"),
    "whd": ("", "rate=2e-3 batch=4 decay=linear tile=128 width=16 alpha=-9"),
}


def first_fold(raster: Path) -> Resampled:
    """Write the ground to train on and to test on, of the first of three folds."""
    (labelled,) = load_dataset([str(raster)], None, "all", None).rasters
    image = Resampled.at(open_mosaic([labelled.header]), Length(RESOLUTION_M, "m"))
    fold = spatial_folds([to_scene(labelled, image)], 3)[0]
    for name, scenes in (("training", fold.training + fold.validation), ("test", fold.test)):
        ground = image.grid.shape_to_map(shapely.union_all([scene.ground_px for scene in scenes]))
        geopandas.GeoDataFrame(geometry=[ground], crs=image.grid.crs).to_file(WORK / f"{name}.gpkg")
    return image


def tiles_per_second(run: Path, image: Resampled) -> float:
    """The engine's pace on real ground, with every core. Smaller tiles count by their share of 512 px."""
    model = load_model(run)
    side = model.card.method_options.tile_px or 512
    corners = [(x, y) for x in range(512, 1536, side) for y in range(512, 1536, side)]
    tiles = 2 * [image.read(Box(x, y, x + side, y + side)).pixels for x, y in corners]
    with closing(open_engine(model, "auto", compiled=True)) as engine:
        seconds = min(timeit.repeat(lambda: engine.find(tiles, model.card.threshold), number=1, repeat=3))
    return len(tiles) * (side / 512) ** 2 / seconds


def train() -> None:
    first_fold(raster := data_folder() / "palm/estate.tif")
    shared = ("--area", WORK / "training.gpkg", "--resolution", f"{RESOLUTION_M}m", "--within", "2m")
    for method, (start, changes) in METHODS.items():
        options = [*start.split(), *(f"--set={change}" for change in (*changes.split(), "checks=2"))]
        with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
            geocount("train", raster, "--method", method, *shared, "--minutes", MINUTES, *options, "-o", WORK / method)


def table() -> None:
    raster, trees = data_folder() / "palm/estate.tif", WORK / "methods.gpkg"
    image = first_fold(raster)
    header("Method", "Steps", "Precision", "Recall", "F1", "Count", "Parameters", "Tiles a second")
    for method in METHODS:
        run = WORK / method
        (stage,) = json.loads((run / "metrics.json").read_bytes())["stages"]
        geocount("detect", raster, "--model", run, "--area", WORK / "test.gpkg", "-o", trees)
        scores = geocount("evaluate", trees, raster.with_suffix(".gpkg"), "--within", "2m").result
        row(
            f"`{method}`",
            f"{stage['epochs'][-1]['step']:,}",
            *(f"{scores[name]:.3f}" for name in ("precision", "recall", "f1")),
            f"{scores['count']['bias_percent']:+.1f}%",
            f"{sum(weights.numel() for weights in load_network(load_model(run)).parameters()):,}",
            f"{tiles_per_second(run, image):.1f}",
        )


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
    run_parts(train, table, occlusion, swift)
