"""Teaching by a simulated user: python benchmarks/teaching.py [rounds] [species] [forgetting] [seconds]

The user copies the true labels into each offered patch. GEOCOUNT_SETS may name some of the sets, and GEOCOUNT_ROUNDS
how many rounds to run. The frozen encoder's tokens are kept in build/benchmarks, so only `seconds` tells times.
"""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from unittest import mock

import geopandas
import numpy as np
import pandas
import shapely
from general import SETS, rasters_of
from measure import WORK, data_folder, geocount, header, row, run_parts

from geocount import detect, evaluate, review, train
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
# Of a larger set, pictures are taken at even steps.
MOST_PICTURES = 30


@contextmanager
def tokens_kept() -> Iterator[None]:
    encode, folder = CompiledEngine._encode, WORK / "tokens"
    folder.mkdir(exist_ok=True)

    def recall(engine: CompiledEngine, replica: object, windows: list[np.ndarray]) -> list[np.ndarray]:
        path = folder / f"{digest(windows[0].tobytes())}.npy"
        if not path.exists():
            draft = path.with_stem(f"draft-{id(replica)}-{os.getpid()}")
            np.save(draft, pack_tokens(encode(engine, replica, windows)[0]))
            draft.replace(path)
        return [unpack_tokens(np.load(path))]

    with mock.patch.object(CompiledEngine, "_encode", recall):
        yield


def pictures_of(name: str) -> list[Path]:
    rasters = rasters_of(name)
    return rasters[:: -(-len(rasters) // MOST_PICTURES) or 1]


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
    for raster in pictures_of(name):
        labels, _ = truth_of(raster, name)
        trees.append(labels[labels.within(patches[patches["raster"] == raster.name].union_all())])
    patches.to_file(path, layer="patches")
    pandas.concat(trees).to_file(path, layer="trees")
    return patches


def find(name: str, model: str | Path) -> list[np.ndarray]:
    """Only coconut palms are labelled in `coconut`, so there only palms are counted."""
    class_ = "palm" if "coconut" in name else None
    return [detect(raster, model=model, class_=class_).get_coordinates().to_numpy() for raster in pictures_of(name)]


def score(name: str, found: list[np.ndarray], patches: geopandas.GeoDataFrame | None = None) -> str:
    """The F1 and the count's error, outside the patches."""
    counts = np.zeros(3, int)
    for raster, points in zip(pictures_of(name), found, strict=True):
        frame, within = truth_of(raster, name)
        labels = frame.get_coordinates().to_numpy()
        checked = shapely.Polygon() if patches is None else patches[patches["raster"] == raster.name].union_all()
        comparison = Comparison("", points, labels, *(~shapely.contains_xy(checked, xy) for xy in (points, labels)))
        counts += comparison.judge(comparison.candidates(within)).counts
    return f"{rates(counts)[2]:.3f}, {count_bias(counts):+.1%}"


def run_folder(name: str, way: str, number: int) -> Path:
    return WORK / f"taught-{Path(name).parts[0]}-{way}-{number}"


def rounds() -> None:
    """All three models are scored on the ground that neither way has checked."""
    rng = np.random.default_rng(0)
    ways = {
        "picked": nullcontext(),
        "random": mock.patch.object(Chooser, "worth", lambda chooser: rng.random(len(chooser.options))),
    }
    header("Scenes", "Round", "Trees checked", "Kept", "`large`", "Picked patches", "Random patches")
    for name in filter(pictures_of, NAMES):
        with tokens_kept():
            rasters, start_found = pictures_of(name), find(name, "large")
            for number in range(1, ROUNDS + 1):
                patches, found, checked, kept = [], [], [], []
                for way, choosing in ways.items():
                    path, run = run_folder(name, way, 0).with_suffix(".gpkg"), run_folder(name, way, number)
                    model = run_folder(name, way, number - 1) if number > 1 else "large"
                    with choosing:
                        review(rasters, path, model=model, overwrite=number == 1)
                    patches.append(check_patches(path, name))
                    checked.append(str(len(geopandas.read_file(path, layer="trees"))))
                    kept.append(train(rasters, run, labels=path, init="large", overwrite=True)["kept"])
                    found.append(find(name, run))
                scores = [score(name, own, pandas.concat(patches)) for own in (start_found, *found)]
                row(f"`{name}`", number, " / ".join(checked), " / ".join(kept), *scores)


def forgetting() -> None:
    """Each set's model of the first round, on the other sets. Run `rounds` first."""
    names = list(filter(pictures_of, NAMES))
    header("Taught on", *(f"`{name}`" for name in names))
    with tokens_kept():
        row("nothing", *(score(name, find(name, "large")) for name in names))
        for taught in names:
            model = run_folder(taught, "picked", 1)
            row(f"`{taught}`", *("" if name == taught else score(name, find(name, model)) for name in names))


def species(reach_m: float = 7, most_of_each: int = 100) -> None:
    """Learn from up to 100 trees of each species in the west, and name the labelled trees in the east.

    Many trees have no label, so only the ground near one is used, and only misses count.
    """
    raster = data_folder() / "coconut/north.tif"
    labels = geopandas.read_file(raster.with_suffix(".gpkg"))
    in_west = labels.geometry.x < labels[labels["species"] != "coconut"].geometry.x.median()
    known, held = (
        part.sample(frac=1, random_state=0).groupby("species").head(most_of_each)
        for part in (labels[in_west], labels[~in_west])
    )
    options = {"labels": labels[in_west], "area": known.buffer(reach_m), "class_field": "species"}
    with tokens_kept():
        metrics = train(raster, WORK / "species", **options, init="large", overwrite=True)
        trees = detect(raster, model=WORK / "species", area=held.buffer(reach_m))
    nearest = held.sjoin_nearest(trees, "left", max_distance=4)
    header("Species", "Learnt from", "Held out", "Found", "Of those, named rightly")
    for name, own in nearest.groupby("species"):
        found = own.dropna(subset="class")
        row(name, (known["species"] == name).sum(), len(own), len(found), f"{(found['class'] == name).mean():.0%}")
    print(metrics["comparison"], evaluate(trees, held, within=3, class_field="species")["recall"])


def seconds() -> None:
    """The whole command, on the review files that `rounds` left."""
    header("Scenes", "Trees checked", "Seconds", "Peak MB")
    for name in filter(pictures_of, NAMES):
        path = run_folder(name, "picked", 0).with_suffix(".gpkg")
        run = geocount("train", *pictures_of(name), "--labels", path, "-o", WORK / "timed")
        row(f"`{name}`", len(geopandas.read_file(path, layer="trees")), f"{run.seconds:.1f}", f"{run.peak_mb:,.0f}")


if __name__ == "__main__":
    logging.getLogger("geocount").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "'crs' was not provided")
    run_parts(rounds, species, forgetting, seconds)
