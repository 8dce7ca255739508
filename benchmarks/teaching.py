"""Teaching by a simulated user: python benchmarks/teaching.py [rounds] [species] [forgetting] [seconds]

The user copies the true labels into each offered patch. GEOCOUNT_SETS may name some of the sets, GEOCOUNT_ROUNDS how
many rounds to run, GEOCOUNT_SEEDS how often, and GEOCOUNT_JOBS how many trials run at once. On a CPU the frozen
encoder's tokens are kept in build/benchmarks, so only `seconds` tells times.
"""

import logging
import math
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import geopandas
import numpy as np
import pandas
import shapely
from general import SETS, rasters_of
from measure import WORK, data_folder, geocount, header, row, run_parts

from geocount import detect, evaluate, review, train
from geocount.detection import detector
from geocount.detection.counting import Count, count_mosaic
from geocount.detection.models import Models
from geocount.detection.schedule.searcher import Searcher
from geocount.engines.compiled import CompiledEngine
from geocount.evaluation.metrics import Comparison, count_bias, rates
from geocount.files import digest
from geocount.labels.files import LabelFinder
from geocount.labels.labels import place, place_sizes
from geocount.raster.header import read_header
from geocount.raster.sources import Source
from geocount.training.data.tokens import pack_tokens, unpack_tokens
from geocount.training.review.choice import Chooser
from geocount.vector.writing import point_frame

NAMES = os.environ.get("GEOCOUNT_SETS", "groves dates coconut/south.tif neon/val").split()
ROUNDS = int(os.environ.get("GEOCOUNT_ROUNDS", "4"))
SEEDS = range(int(os.environ.get("GEOCOUNT_SEEDS", "3")))
JOBS = int(os.environ.get("GEOCOUNT_JOBS", "1"))
WAYS = ("picked", "random")
# Of a larger set, pictures are taken at even steps, and each seed takes others.
MOST_PICTURES = 30
COUNTS: dict[tuple[str, str], Count] = {}

logging.getLogger("geocount").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", "'crs' was not provided")

type Found = dict[Path, np.ndarray]


class Round(NamedTuple):
    """The patches and trees that are checked so far, and what the model then finds in each picture."""

    patches: geopandas.GeoDataFrame
    tree_count: int
    found: Found


@contextmanager
def work_kept() -> Iterator[None]:
    """Each window is encoded once, and `review` takes the count that the same model has just been scored by."""
    encode, folder = CompiledEngine._encode, WORK / "tokens"
    folder.mkdir(exist_ok=True)

    def recall(engine: CompiledEngine, replica: object, windows: list[np.ndarray]) -> list[np.ndarray]:
        path = folder / f"{digest(windows[0].tobytes())}.npy"
        if not path.exists():
            draft = path.with_stem(f"draft-{id(replica)}-{os.getpid()}")
            np.save(draft, pack_tokens(encode(engine, replica, windows)[0]))
            draft.replace(path)
        return [unpack_tokens(np.load(path))]

    def count_once(searcher: Searcher, models: Models, *options: object, **_: object) -> Count:
        key = models.counter.sha256, searcher.mosaic.version
        if key not in COUNTS or searcher.area:
            COUNTS[key] = count_mosaic(searcher, models, *options, draws_preview=True)
        return COUNTS[key]

    with mock.patch.object(CompiledEngine, "_encode", recall), mock.patch.object(detector, "count_mosaic", count_once):
        yield


def pictures_of(name: str, seed: int = 0) -> list[Path]:
    rasters = rasters_of(name)
    step = math.ceil(len(rasters) / MOST_PICTURES) or 1
    return rasters[seed % step :: step]


@cache
def truth_of(raster: Path, name: str) -> tuple[geopandas.GeoDataFrame, float]:
    """The labels on the map, and the match distance in its unit."""
    grid, labels = read_header(Source(str(raster))).grid, LabelFinder().find(raster.parent, raster.stem)
    if not len(labels or ()):
        return point_frame(np.empty((0, 2)), grid.crs, raster=[]), 1
    points = grid.to_map(place(labels, [grid], raster.name)[0])
    boxes_px = np.sqrt(place_sizes(labels, [grid], raster.name)[0].prod(axis=1))
    within_px = SETS[name] / grid.resolution_m if SETS.get(name) else np.median(boxes_px) / 2
    return point_frame(points, grid.crs, raster=[raster.name] * len(points)), within_px * abs(grid.transform.a)


def check_patches(path: Path, name: str) -> geopandas.GeoDataFrame:
    """Mend and tick every patch, as a perfect user would."""
    patches = geopandas.read_file(path, layer="patches").assign(checked=True)
    trees = []
    for raster in (raster for raster in rasters_of(name) if raster.name in set(patches["raster"])):
        labels, _ = truth_of(raster, name)
        trees.append(labels[labels.within(patches[patches["raster"] == raster.name].union_all())])
    patches.to_file(path, layer="patches")
    pandas.concat(trees).to_file(path, layer="trees")
    return patches


def find(name: str, model: str | Path, seed: int = 0) -> Found:
    """Only coconut palms are labelled in `coconut`, so there only palms are counted."""
    rasters = pictures_of(name, seed)
    with work_kept():
        trees = detect(rasters, model=model, class_="palm" if "coconut" in name else None)
    each = [trees] if len(rasters) == 1 else [trees[trees["raster"] == str(raster)] for raster in rasters]
    return {raster: own.get_coordinates().to_numpy() for raster, own in zip(rasters, each, strict=True)}


def score(name: str, found: Found, patches: geopandas.GeoDataFrame | None = None) -> tuple[float, float]:
    """The F1 and the count's error, outside the patches."""
    counts = np.zeros(3, int)
    for raster, points in found.items():
        frame, within = truth_of(raster, name)
        labels = frame.get_coordinates().to_numpy()
        checked = shapely.Polygon() if patches is None else patches[patches["raster"] == raster.name].union_all()
        comparison = Comparison("", points, labels, *(~shapely.contains_xy(checked, xy) for xy in (points, labels)))
        counts += comparison.judge(comparison.candidates(within)).counts
    return rates(counts)[2], count_bias(counts)


def cell(*scores: tuple[float, float]) -> str:
    """The mean F1, and the mean size of the count's error."""
    return "{:.3f}, {:.1%}".format(*np.abs(scores).mean(axis=0))


def run_folder(name: str, way: str, seed: int, number: int) -> Path:
    return WORK / f"taught-{Path(name).parts[0]}-{way}-{seed}-{number}"


def trial(name: str, way: str, seed: int) -> list[Round]:
    rng, rasters = np.random.default_rng(seed), pictures_of(name, seed)
    at_random = mock.patch.object(Chooser, "worth", lambda chooser: rng.random(len(chooser.options)))
    path, model, done = run_folder(name, way, seed, 0).with_suffix(".gpkg"), "large", []
    for number in range(1, ROUNDS + 1):
        with work_kept(), at_random if way == "random" else nullcontext():
            review(rasters, path, model=model, overwrite=number == 1)
            patches, model = check_patches(path, name), run_folder(name, way, seed, number)
            train(rasters, model, labels=path, init="large", seed=seed, overwrite=True)
        done.append(Round(patches, len(geopandas.read_file(path, layer="trees")), find(name, model, seed)))
    return done


def rounds() -> None:
    """A seed's three models are scored on the ground that neither way has checked."""
    names = list(filter(pictures_of, NAMES))
    header("Scenes", "Round", "Trees checked", "`large`", "Picked patches", "Random patches")
    with ProcessPoolExecutor(JOBS, get_context("spawn")) as pool:
        starts, trials = {}, {}
        for name, seed in product(names, SEEDS):
            starts[name, seed] = pool.submit(find, name, "large", seed)
            trials |= {(name, way, seed): pool.submit(trial, name, way, seed) for way in WAYS}
        for name, at in product(names, range(ROUNDS)):
            scores, checked = [], []
            for seed in SEEDS:
                ends = [trials[name, way, seed].result()[at] for way in WAYS]
                patches = pandas.concat([end.patches for end in ends])
                each_found = (starts[name, seed].result(), *(end.found for end in ends))
                scores.append([score(name, found, patches) for found in each_found])
                checked.append([end.tree_count for end in ends])
            cells = (cell(*own) for own in zip(*scores, strict=True))
            row(f"`{name}`", at + 1, "{:.0f} and {:.0f}".format(*np.mean(checked, axis=0)), *cells)


def forgetting() -> None:
    """Each set's model of the first round, on the other sets. Run `rounds` first."""
    names = list(filter(pictures_of, NAMES))
    header("Taught on", *(f"`{name}`" for name in names))
    row("nothing", *(cell(score(name, find(name, "large"))) for name in names))
    for taught in names:
        model = run_folder(taught, "picked", 0, 1)
        row(f"`{taught}`", *("" if name == taught else cell(score(name, find(name, model))) for name in names))


def species(reach_m: float = 7) -> None:
    """Learn from 30 trees of each species in the west, and name up to 100 of each in the east.

    Many trees have no label, so only the ground near one is used, and only misses count.
    """
    raster = data_folder() / "coconut/north.tif"
    labels = geopandas.read_file(raster.with_suffix(".gpkg"))
    in_west = labels.geometry.x < labels[labels["species"] != "coconut"].geometry.x.median()
    known, held = (
        part.sample(frac=1, random_state=0).groupby("species").head(most_of_each)
        for part, most_of_each in ((labels[in_west], 30), (labels[~in_west], 100))
    )
    options = {"labels": labels[in_west], "area": known.buffer(reach_m), "class_field": "species"}
    with work_kept():
        metrics = train(raster, WORK / "species", **options, init="large", overwrite=True)
        trees = detect(raster, model=WORK / "species", area=held.buffer(reach_m))
    nearest = held.sjoin_nearest(trees, "left", max_distance=4)
    header("Species", "Learnt from", "Held out", "Found", "Of those, named rightly")
    for name, own in nearest.groupby("species"):
        found = own.dropna(subset="class")
        row(name, (known["species"] == name).sum(), len(own), len(found), f"{(found['class'] == name).mean():.0%}")
    print(metrics["comparison"], evaluate(trees, held, within=3, class_field="species")["recall"])


def seconds() -> None:
    """The whole commands, for a first round."""
    header("Scenes", "`review`, s", "Trees checked", "`train`, s", "Peak MB")
    for name in filter(pictures_of, NAMES):
        path = WORK / "timed.gpkg"
        offer = geocount("review", *pictures_of(name), "-o", path)
        check_patches(path, name)
        run = geocount("train", *pictures_of(name), "--labels", path, "-o", WORK / "timed")
        checked = len(geopandas.read_file(path, layer="trees"))
        row(f"`{name}`", f"{offer.seconds:.1f}", checked, f"{run.seconds:.1f}", f"{run.peak_mb:,.0f}")


if __name__ == "__main__":
    run_parts(rounds, species, forgetting, seconds)
