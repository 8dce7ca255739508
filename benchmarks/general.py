"""The shipped models with no options: python benchmarks/general.py [scenes] [verdicts] [turned] [exports]

GEOCOUNT_MODELS may name some of auto, bundled and large. GEOCOUNT_ORCHARDS may name a folder with `groves` and `dates`,
each of pictures with their YOLO labels beside them; docs/figures.md says where they come from.
"""

import logging
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import rasterio
from measure import WORK, data_folder, header, row, run_parts

from geocount import detect, evaluate
from geocount.labels.files import LabelFinder
from geocount.labels.labels import place, place_sizes
from geocount.points.matching import match
from geocount.raster.grid import Grid
from geocount.raster.sources import find_sources

MODELS = os.environ.get("GEOCOUNT_MODELS", "auto bundled").split()
# The match distance in metres, or None for half the median box.
SETS = {
    "groves": None,
    "dates": None,
    "palm/strip2.tif": 2,
    "coconut/south.tif": 3,
    "urban/val": 6,
    "neon/val": None,
    "forest": 1.5,
    "land/treeless-val": None,
    "palm/estate.tif": 2,
}
FOREST_PIXEL_M = 0.1
# A count is good within this share of the labels, and judged only where there are this many.
GOOD_COUNT, FEWEST_LABELS = 0.1, 10


class Scored(NamedTuple):
    labels: int
    found: int
    hits: int
    palms: int
    crown_errors: np.ndarray
    reliable: bool | None


def rasters_of(name: str) -> list[Path]:
    folder = data_folder()
    if name in ("groves", "dates"):
        if "GEOCOUNT_ORCHARDS" not in os.environ:
            return []
        folder = Path(os.environ["GEOCOUNT_ORCHARDS"])
    return [Path(source.location) for source in find_sources(str(folder / name))]


def score(raster: Path, within_m: float | None, model: str) -> Scored:
    """Only coconut palms are labelled in `coconut`, so there only palms are counted."""
    trees = detect(raster, model=model, class_="palm" if "coconut" in raster.parts else None)
    grid = Grid.from_json(trees.attrs["record"]["rasters"][0]["grid"])
    reliable, palms = trees.attrs["summary"]["reliable"], int((trees["class"] == "palm").sum())
    labels = LabelFinder().find(raster.parent, raster.stem)
    if labels is None or not len(labels):
        return Scored(0, len(trees), 0, palms, np.empty(0), reliable)
    labels_px = place(labels, [grid], raster.name)[0]
    boxes_px = np.sqrt(place_sizes(labels, [grid], raster.name)[0].prod(axis=1))
    within_px = within_m / (grid.resolution_m or FOREST_PIXEL_M) if within_m else np.median(boxes_px) / 2
    pairs = match(grid.to_pixels(trees.get_coordinates().to_numpy()), labels_px, within_px)
    crowns_px = (trees["crown_m"] / grid.resolution_m if grid.resolution_m else trees["crown_px"]).to_numpy()
    crown_errors = np.abs(crowns_px[pairs.found] / boxes_px[pairs.label] - 1)
    return Scored(len(labels_px), len(trees), len(pairs), palms, crown_errors[np.isfinite(crown_errors)], reliable)


@cache
def scores(name: str, model: str) -> list[Scored]:
    return [score(raster, SETS[name], model) for raster in rasters_of(name)]


def scenes() -> None:
    header("Scenes", "Model", "Labels", "Found", "Count", "F1", "Called palm", "Crown error")
    for name in SETS:
        for model in MODELS:
            if not (own := scores(name, model)):
                continue
            labels, found, hits, palms = np.sum([each[:4] for each in own], axis=0)
            errors = np.concatenate([each.crown_errors for each in own])
            rates = (f"{found / labels - 1:+.1%}", f"{2 * hits / (found + labels):.3f}") if labels else ("", "")
            crown_error = f"{np.median(errors):.0%}" if len(errors) else ""
            row(f"`{name}`", model, f"{labels:,}", f"{found:,}", *rates, f"{palms / max(found, 1):.0%}", crown_error)


def verdicts() -> None:
    header("Model", "Scenes", "Called reliable", "Of those, over 10% off", "Good counts", "Of those, called reliable")
    for model in MODELS:
        judged = [each for name in SETS for each in scores(name, model) if each.labels >= FEWEST_LABELS]
        good = np.array([abs(each.found / each.labels - 1) <= GOOD_COUNT for each in judged])
        reliable = np.array([each.reliable is True for each in judged])
        row(model, len(judged), reliable.sum(), (reliable & ~good).sum(), good.sum(), (reliable & good).sum())


def turned() -> None:
    header("Scenes of 100 trees or more", "Model", "Scenes", "Median change when turned by 90°", "Largest")
    for model in MODELS:
        changes = []
        for raster, upright in zip(rasters_of("groves"), scores("groves", model), strict=True):
            if upright.labels >= 100:
                cv2.imwrite(str(WORK / "turned.png"), np.rot90(cv2.imread(str(raster))))
                changes.append(abs(len(detect(WORK / "turned.png", model=model)) / upright.found - 1))
        if changes:
            row("`groves`", model, len(changes), f"{np.median(changes):.1%}", f"{max(changes):.1%}")


def exports() -> None:
    """strip2 as other cameras would have taken it."""
    source = data_folder() / "palm/strip2.tif"
    with rasterio.open(source) as file:
        pixels, crs, transform = file.read((1, 2, 3)).transpose(1, 2, 0), file.crs, file.transform
    versions = {
        f"{size_cm} cm": cv2.resize(
            pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC if zoom > 1 else cv2.INTER_AREA
        )
        for size_cm in (8, 40)
        for zoom in [100 * transform.a / size_cm]
    }
    gains = {"brighter": (1.7, 1.7, 1.7), "darker": (0.55, 0.55, 0.55), "bluer": (0.8, 1, 1.45)}
    versions |= {name: (pixels * gain).clip(0, 255).astype(np.uint8) for name, gain in gains.items()}
    versions["no blue"] = pixels[..., [0, 1, 1]]
    header("strip2", "Model", "Count", "F1")
    for name, version in versions.items():
        height, width, _ = version.shape
        place = transform @ rasterio.Affine.scale(pixels.shape[1] / width, pixels.shape[0] / height)
        with rasterio.open(WORK / "export.tif", "w", "GTiff", width, height, 3, crs, place, "uint8") as file:
            file.write(version.transpose(2, 0, 1))
        for model in MODELS:
            found = evaluate(detect(WORK / "export.tif", model=model), source.with_suffix(".gpkg"), within="2m")
            row(name, model, f"{found['count']['bias_percent']:+.1f}%", f"{found['f1']:.3f}")


if __name__ == "__main__":
    logging.getLogger("geocount").setLevel(logging.ERROR)
    run_parts(scenes, verdicts, turned, exports)
