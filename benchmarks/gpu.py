"""Part of speed.py: a GPU's pace against the decoders', whole commands on it, and making its training batches."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from dask.system import CPU_COUNT
from inputs import built, estate
from measure import WORK, geocount, header, row
from rivals import engine_pace

from geocount import evaluate
from geocount.model.file import load_model
from geocount.options import Length
from geocount.raster.header import read_header
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import Source
from geocount.raster.tiling import Tiling

_WORKING = Length(0.4, "m")
# The pixels that a tile answers for, without its overlap, and how many tiles to time.
_TILES = {"bundled": (384**2, 2048), "large": (128**2, 8192)}


def _decoded_px_per_s() -> float:
    image = Resampled.at(open_mosaic([read_header(Source(str(built("mosaic", "jpeg"))))]), _WORKING).through_overview()
    started = time.perf_counter()
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(image.read, [chunk.core for chunk in Tiling().chunks(image.grid.box)]))
    return image.grid.width * image.grid.height / (time.perf_counter() - started)


def _detection() -> None:
    decoded = _decoded_px_per_s()
    header("Working megapixels a second", "Result", "Times the decoders")
    row(f"Decoding 5 cm JPEG to 40 cm, on {CPU_COUNT} cores", f"{decoded / 1e6:,.0f}", 1)
    for name, (core_px, count) in _TILES.items():
        pace = engine_pace("cuda", count, name) * core_px
        row(f"`{name}`", f"{pace / 1e6:,.0f}", f"{pace / decoded:.1f}")

    header("`detect --model`", "Estate, s", "Mosaic, s", "Trees in the estate", "F1 against the CPU's, within 50 cm")
    for name in ("bundled", "auto", "large"):
        command = partial(geocount, "detect", "--model", name)
        command(estate(), "--device", "cpu", "-o", WORK / "cpu.gpkg")
        small = command(estate(), "--device", "cuda", "-o", WORK / "cuda.gpkg")
        large = command(built("mosaic", "jpeg"), "--device", "cuda", "-o", WORK / "trees.gpkg")
        agreement = evaluate(WORK / "cuda.gpkg", WORK / "cpu.gpkg", within="50cm")["f1"]
        row(f"`{name}`", f"{small.seconds:.1f}", f"{large.seconds:.1f}", small.result["count"], f"{agreement:.4f}")


def _training() -> None:
    header("`train --steps 500` on the estate", "Seconds")
    for name in ("bundled", "large"):
        options = ("--area", "all", "--steps", 500, "--init", name, "--device", "cuda")
        row(f"From `{name}`", f"{geocount('train', estate(), '-o', WORK / 'run', *options).seconds:.0f}")


def batches(step_count: int = 200) -> None:
    from geocount.model.network import method_of
    from geocount.training.data.batches import Batches, crop_with_targets
    from geocount.training.data.dataset import load_dataset
    from geocount.training.data.prepare import prepare
    from geocount.training.data.sampler import Sampler
    from geocount.training.data.workers import in_workers
    from geocount.training.hyperparameters import Hyperparameters

    card, rasters = load_model("bundled").card, load_dataset([str(estate())], None, "all", None).rasters
    scenes = prepare(rasters, [Resampled.at(open_mosaic([rasters[0].header]), _WORKING)], WORK, Counter())
    sampler, method = Sampler(scenes, card, Hyperparameters(), 1, 0), method_of(card)
    header("Processes that make batches", "Batches a second")
    for count in (count for count in (0, 2, 4, 8) if count <= CPU_COUNT):
        with (
            in_workers(partial(crop_with_targets, sampler, method), count) as make_crops,
            ThreadPoolExecutor(max(count, 1)) as pool,
        ):
            time.sleep(10 if count else 0)  # for the processes to start
            started = time.perf_counter()
            list(pool.map(Batches(sampler, method, make_crops), range(step_count)))
            row(count or "None", f"{step_count / (time.perf_counter() - started):.0f}")


def gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        print("\nThere is no CUDA device, so the GPU part was not run.")
        return
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}")
    _detection()
    _training()
