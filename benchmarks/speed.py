"""Time and memory of whole commands: python benchmarks/speed.py [PART...]

The parts are detect, tiles, first, commands, plugin, rivals, tenfold, points, refusals, batches and gpu. They build
8 GB of rasters in build/benchmarks, once. GEOCOUNT_LAYOUTS may name some of jpeg, deflate and lzw, GEOCOUNT_SIZES some
of clip, estate, tiles and mosaic, GEOCOUNT_MODELS some of bundled, auto and large, and GEOCOUNT_SITES some of strip,
estate and tenfold.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import cache
from itertools import product
from unittest import mock

import numpy as np
import rasterio
from commands import commands, plugin
from gpu import batches, gpu
from inputs import LAYOUTS, PAPER_SIZE, SIZES, built, repeat, touching_tiles, town_tiles
from measure import FOUND, GEOCOUNT, WORK, Run, by_cli, by_python, data_folder, decode, geocount, header, row, run_parts
from rivals import rivals

CHOSEN = os.environ.get("GEOCOUNT_LAYOUTS", " ".join(LAYOUTS)).split()
CHOSEN_SIZES = os.environ.get("GEOCOUNT_SIZES", " ".join(SIZES)).split()
MODELS = os.environ.get("GEOCOUNT_MODELS", "bundled auto").split()
REPEATS = {"clip": 3, "estate": 3}
TITLES = ("Decode, s", "CLI, s", "Times the decode", "Peak MB", "Python, s", "Times the decode", "Peak MB")
TREES = WORK / "trees.gpkg"


@cache
def baseline_s(size: str, layout: str) -> float:
    decode(built(size, layout))  # which warms the file cache
    return decode(built(size, layout), REPEATS.get(size, 1)).seconds


def report(names: tuple[str, ...], decode_s: float, runs: list[Run]) -> None:
    cells = ((f"{run.seconds:.1f}", f"{run.seconds / decode_s:.1f}", f"{run.peak_mb:,.0f}") for run in runs)
    row(*names, f"{decode_s:.1f}", *(cell for own in cells for cell in own))


def detect() -> None:
    geocount("detect", built("clip", "jpeg"), "-o", TREES)  # compiles the models
    header("Input", "Layout", "Model", *TITLES)
    for size, layout, model in product(CHOSEN_SIZES, CHOSEN, MODELS):
        decode_s, output = baseline_s(size, layout), f"{FOUND}/" if size == "tiles" else TREES
        options = {"output": output, "model": model, "repeats": REPEATS.get(size, 1)}
        runs = [way("detect", built(size, layout), **options) for way in (by_cli, by_python)]
        report((size, layout, model), decode_s, runs)


def tiles() -> None:
    header("Tiles", "Model", "Seconds", "One file of their pixels, s", "Times that")
    sets = {"380 that fit together": (touching_tiles(), 3), "383 of towns, each apart": (town_tiles(), 1)}
    for model, (name, (rasters, repeats)) in product(MODELS, sets.items()):
        apart, together = (
            geocount("detect", raster, "-o", TREES, "--model", model, repeats=repeats).seconds for raster in rasters
        )
        row(name, model, f"{apart:.1f}", f"{together:.1f}", f"{apart / together:.1f}")


def first() -> None:
    """With an empty cache, but the encoder downloaded."""
    header("The clip, with `--model`", "First `detect`, s", "Second, s", "Times the second")
    for model in MODELS:
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, GEOCOUNT_CACHE=cache):
            cold, warm = (geocount("detect", built("clip", "jpeg"), "-o", TREES, "--model", model) for _ in range(2))
        row(model, f"{cold.seconds:.1f}", f"{warm.seconds:.1f}", f"{cold.seconds / warm.seconds:.1f}")


def tenfold() -> None:
    header("VRT of ten mosaics", "Trees", "Seconds", "Times the decode", "Peak MB")
    for layout in CHOSEN:
        raster = repeat(built("mosaic", layout), WORK / "tenfold.vrt", 2 * PAPER_SIZE[0], 5 * PAPER_SIZE[1])
        run = geocount("detect", raster, "-o", TREES)
        ratio = run.seconds / baseline_s("mosaic", layout) / 10
        row(layout, f"{run.result['count']:,}", f"{run.seconds:.0f}", f"{ratio:.1f}", f"{run.peak_mb:,.0f}")


def points() -> None:
    from geocount.vector.writing import FORMATS, point_frame, write_layer

    rng = np.random.default_rng(0)
    lattice = np.mgrid[:1000, :1000].reshape(2, -1).T * 8.0 + (500_000, 300_000)
    for name in ("found", "labels"):
        places = (lattice + rng.normal(0, 0.6, lattice.shape))[rng.random(len(lattice)) > 0.02]
        places = np.concatenate([places, rng.uniform(lattice[0], lattice[-1], (len(lattice) - len(places), 2))])
        frame = point_frame(places, "EPSG:32647", id=np.arange(len(places)), score=rng.random(len(places)).round(4))
        write_layer(frame, WORK / f"{name}.gpkg")
    header("A million points", "Seconds")
    for suffix in FORMATS:
        started = time.perf_counter()
        write_layer(frame, WORK / f"million{suffix}")
        row(f"Write `{suffix}`", f"{time.perf_counter() - started:.1f}")
    for within in ("2m", "6m"):
        run = geocount("evaluate", WORK / "found.gpkg", WORK / "labels.gpkg", "--within", within)
        row(f"`evaluate --within {within}`, trees 8 m apart", f"{run.seconds:.1f}")


def refusals() -> None:
    """False headers, with the process held to 1 GB."""
    with rasterio.open(
        WORK / "false.tif",
        "w",
        "GTiff",
        3_000_000,
        3_000_000,
        3,
        dtype="uint8",
        transform=rasterio.Affine.scale(0.05, -0.05),
        sparse_ok=True,
        tiled=True,
        blockxsize=16_384,
        blockysize=16_384,
        bigtiff="yes",
    ):
        pass
    (WORK / "false.safetensors").write_bytes((2**40).to_bytes(8, "little") + b"{}")
    orchard = data_folder() / "unlabelled/orchard.tif"
    header("Refused under a 1 GB cap", "Seconds")
    for name, arguments in {
        "A raster that claims 9 terapixels": [WORK / "false.tif"],
        "A model that claims a 1 TB header": [orchard, "--model", WORK / "false.safetensors"],
    }.items():
        started = time.perf_counter()
        result = subprocess.run(
            [*GEOCOUNT, "detect", *arguments, "-o", WORK / "refused.gpkg"],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
        )
        if not result.stderr.startswith("Error:"):
            sys.exit(result.stderr)
        row(name, f"{time.perf_counter() - started:.1f}")


if __name__ == "__main__":
    run_parts(detect, tiles, first, commands, plugin, rivals, tenfold, points, refusals, batches, gpu)
