"""The bundled model with no options: python benchmarks/general.py [scenes] [exports] [rendered] [fit] [cost] [sources]

"sources" trains seven short models, once, for about 2 minutes each on one core.
"""

import logging
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from accuracy import FOREST, SCORES, cells
from measure import WORK, data_folder, header, row, run_parts, timed
from scipy.stats import spearmanr

from geocount import detect, evaluate
from geocount.detection.calibrate.trial import Trial
from geocount.detection.trees import POOR_FIT
from geocount.pretraining.recipe import SHARES
from geocount.synthetic.files import save_plantation
from geocount.synthetic.plantation import render
from geocount.synthetic.plot import CROWNS, random_plot

SCENES = {
    "palm/strip2.tif": "2m",
    FOREST: "15px",
    "forest/OSBS_029.tif": "1.5m",
    "forest/SOAP_061.png": "15px",
    "urban/val": "6m",
    "palm/estate.tif": "2m",
    "palm/strip1.tif": "2m",
    "palm/falsecolour.tif": "2m",
}
SHORT_STEPS = 700
REBUILD = Path(__file__).parents[1] / "examples/rebuild_bundled_model.py"
Scored = tuple[dict[str, Any], dict[str, Any]]


@cache
def score(name: str, model: Path | None = None) -> Scored:
    raster = data_folder() / name
    if raster.is_dir():
        trees = detect(raster, f"{WORK}/general/", model=model, overwrite=True)
        return trees.attrs["summary"], evaluate(WORK / "general", raster, within=SCENES[name])
    trees, labels = detect(raster, model=model), raster.with_suffix(".xml" if "forest" in name else ".gpkg")
    return trees.attrs["summary"], evaluate(trees, labels, within=SCENES[name])


def pooled_f1(scores: list[dict[str, Any]]) -> float:
    sizes = [each["labels"] + each["found"] for each in scores]
    return float(np.average([each["f1"] for each in scores], weights=sizes))


def report(name: str, summary: dict[str, Any], scores: dict[str, Any]) -> None:
    size = f"{100 * summary['resolution_m']:.0f} cm" if summary["resolution_m"] else f"{summary['reduction']:.1f} px"
    row(name, size, summary["fit"], *cells(scores))


def scenes() -> None:
    header("Scene", "Working pixel", "Fit", *SCORES)
    for name in SCENES:
        report(name, *score(name))
    row("forest/, pooled", *[""] * 7, f"{pooled_f1([score(name)[1] for name in SCENES if 'forest' in name]):.3f}")


def exports() -> None:
    """strip2 as other cameras would have taken it."""
    source = data_folder() / "palm/strip2.tif"
    with rasterio.open(source) as file:
        pixels, crs, transform = file.read((1, 2, 3)).transpose(1, 2, 0), file.crs, file.transform
    versions = {
        f"{size_cm} cm": cv2.resize(
            pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC if zoom > 1 else cv2.INTER_AREA
        )
        for size_cm in (4, 8, 40)
        for zoom in [100 * transform.a / size_cm]
    }
    gains = {"brighter": (1.7, 1.7, 1.7), "darker": (0.55, 0.55, 0.55), "bluer": (0.8, 1, 1.45)}
    versions |= {name: (pixels * gain).clip(0, 255).astype(np.uint8) for name, gain in gains.items()}
    header("strip2", "Working pixel", "Fit", *SCORES)
    for name, version in versions.items():
        height, width, _ = version.shape
        place = transform @ rasterio.Affine.scale(pixels.shape[1] / width, pixels.shape[0] / height)
        with rasterio.open(WORK / "export.tif", "w", "GTiff", width, height, 3, crs, place, "uint8") as file:
            file.write(version.transpose(2, 0, 1))
        trees = detect(WORK / "export.tif")
        report(name, trees.attrs["summary"], evaluate(trees, source.with_suffix(".gpkg"), within="2m"))


@cache
def rendered_scenes(seeds: range = range(500, 560)) -> list[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Plots that the model has not seen, with trees 1.5 to 10 m in size and 14 to 70 px across."""
    results = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        size_m, size_px = np.exp(rng.uniform(np.log((1.5, 14)), np.log((10, 70))))
        plot, side_px = random_plot(rng, size_px), int(18 * size_px)
        if plot.gaps < 1:
            save_plantation(render(side_px, side_px, seed=seed, **vars(plot)), WORK / "plot.tif", size_m / size_px)
            trees = detect(WORK / "plot.tif")
            results.append((plot.crown, trees.attrs["summary"], evaluate(trees, WORK / "plot.gpkg", within=size_m / 3)))
    return results


def rendered() -> None:
    header("Rendered crown", "Plots", "Median F1", "Lowest F1")
    for crown in CROWNS:
        if f1s := [scores["f1"] for kind, _, scores in rendered_scenes() if kind == crown]:
            row(crown, len(f1s), f"{np.median(f1s):.3f}", f"{min(f1s):.3f}")


def fit() -> None:
    header("Scenes", "Number", "Rank correlation of fit and F1", "Called unreliable", "Their F1", "The others' F1")
    for name, results in {
        "Real": [score(name) for name in SCENES],
        "Rendered": [r[1:] for r in rendered_scenes()],
    }.items():
        fits, f1s = np.transpose([(summary["fit"], scores["f1"]) for summary, scores in results if summary["fit"]])
        poor = fits < POOR_FIT
        spans = [f"{f1s[part].min():.2f} to {f1s[part].max():.2f}" if part.any() else "" for part in (poor, ~poor)]
        row(name, len(fits), f"{spearmanr(fits, f1s).statistic:.2f}", poor.sum(), *spans)


def cost() -> None:
    """The time that choosing the resolution and judging the fit take, once the engine is loaded."""
    run, spent_s = Trial.run, []

    def timed_run(trial: Trial, mosaics: Any) -> Any:
        trial.engine()
        started = time.perf_counter()
        verdict = run(trial, mosaics)
        spent_s.append(time.perf_counter() - started)
        return verdict

    Trial.run = timed_run
    seconds = [detect(data_folder() / "palm/estate.tif").attrs["summary"]["seconds"] for _ in range(3)]
    Trial.run = run
    header("Estate", "Seconds")
    row("Trying the samples", f"{np.median(spent_s):.2f}")
    row("The whole call, without imports", f"{np.median(seconds):.2f}")


def sources() -> None:
    def train(left_out: str | None) -> Path:
        model = WORK / f"without-{left_out}.safetensors"
        if not model.exists():
            options = ("--steps", SHORT_STEPS, *(["--without", left_out] if left_out else []))
            timed(sys.executable, REBUILD, model.with_suffix(""), *options)
            (model.with_suffix("") / "model.safetensors").replace(model)
        return model

    others = [name for name in SCENES if "forest" not in name]
    runs = {name: train(name) for name in (None, *SHARES)}
    header("Left out", "forest/", *others)
    for left_out, run in runs.items():
        forest = pooled_f1([score(name, run)[1] for name in SCENES if "forest" in name])
        row(left_out or "nothing", f"{forest:.3f}", *(f"{score(name, run)[1]['f1']:.3f}" for name in others))


if __name__ == "__main__":
    logging.getLogger("geocount").setLevel(logging.ERROR)
    run_parts(scenes, exports, rendered, fit, cost, sources)
