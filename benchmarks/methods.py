"""The published methods, measured: python benchmarks/methods.py [table] [occlusion] [hard]

"table" trains every method for MINUTES, and "hard" trains swift four times.
"""

import sys
import timeit
from contextlib import closing
from pathlib import Path

import geopandas
import numpy as np
import shapely
from measure import data_folder, geocount, header, row

from geocount.methods.localizer import Hourglass, bundled_weights, handcrafted
from geocount.model.file import load_model
from geocount.model.network import load_network
from geocount.options import Length
from geocount.raster.grid import Box
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.runtime.local import open_engine
from geocount.synthetic.fields import Field, blot, rectangles, true_field
from geocount.training.dataset import load_dataset
from geocount.training.localizer import localizer_f1
from geocount.training.prepare import to_scene
from geocount.training.splits import spatial_folds

WORK = Path("build/benchmarks").absolute()
MINUTES, RESOLUTION_M = 4.5, 0.25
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
    with closing(open_engine(model, "auto")) as engine:
        seconds = min(timeit.repeat(lambda: engine.find(tiles, model.card.threshold), number=1, repeat=3))
    return len(tiles) * (side / 512) ** 2 / seconds


def table() -> None:
    raster, trees = data_folder() / "palm/estate.tif", WORK / "methods.gpkg"
    image = first_fold(raster)
    header("Method", "Steps", "Precision", "Recall", "F1", "Count", "Parameters", "Tiles a second")
    for method, (start, changes) in METHODS.items():
        run, options = (
            WORK / method,
            [*start.split(), *(f"--set={change}" for change in (*changes.split(), "checks=2"))],
        )
        shared = ("--area", WORK / "training.gpkg", "--resolution", f"{RESOLUTION_M}m", "--within", "2m")
        trained = geocount("train", raster, "--method", method, *shared, "--minutes", MINUTES, *options, "-o", run)
        geocount("detect", raster, "--model", run, "--area", WORK / "test.gpkg", "-o", trees)
        scores = geocount("evaluate", trees, raster.with_suffix(".gpkg"), "--within", "2m").result
        row(
            f"`{method}`",
            f"{trained.result['stages'][0]['epochs'][-1]['step']:,}",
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


def hard() -> None:
    tiles = data_folder() / "urban"
    header("Hard samples", "Seed", "Seconds", "F1 on urban/val")
    for seed in (0, 1):
        for share in (0, 0.5):
            options = ("--within", "6m", "--steps", 400, "--seed", seed, "--set=checks=1", f"--set=hard_share={share}")
            run = geocount("train", tiles / "train", "--val", tiles / "val", *options, "-o", WORK / "hard")
            row(f"{share:.0%}", seed, f"{run.seconds:.0f}", f"{run.result['scores']['f1']:.3f}")


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    parts = {part.__name__: part for part in (table, occlusion, hard)}
    for name in sys.argv[1:] or parts:
        parts[name]()
