"""Train the bundled model: python examples/rebuild_bundled_model.py RUN

GEOCOUNT_DATA names the folder of imagery that docs/model.md describes. Copy RUN/bundled.safetensors into
geocount/model afterwards.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import geopandas
import numpy as np

import geocount
from geocount.model.file import load_model, pack_model
from geocount.synthetic.files import ORIGIN, save_plantation
from geocount.synthetic.plantation import CROWNS, Plantation, render

PLOT_PX, PLOTS_A_SIDE, PIXEL_M = 256, 9, 0.25
MOST_EXCESS = 0.018
OPTIONS = {
    "--init": "imagenet",
    "--encoder": "tu-mobilenetv3_large_100.ra_in1k",
    "--area": "all",
    "--resolution": "25cm",
    "--within": "2m",
    "--augment": "2.5",
    "--steps": "6000",
}


def patchwork(crown: str, first_seed: int) -> Plantation:
    """Many small plots in one raster, each with its own colours, light, layout and spacing."""
    rows, points_px = [], []
    for row in range(PLOTS_A_SIDE):
        seeds = range(first_seed + row * PLOTS_A_SIDE, first_seed + (row + 1) * PLOTS_A_SIDE)
        spacings_px = np.random.default_rng(seeds[0]).uniform(20, 44, PLOTS_A_SIDE)
        plots = [
            render(PLOT_PX, PLOT_PX, spacing_px=spacing_px, crown=crown, seed=seed)
            for seed, spacing_px in zip(seeds, spacings_px, strict=True)
        ]
        rows.append(np.hstack([plot.pixels for plot in plots]))
        points_px += [plot.points_px + np.multiply((column, row), PLOT_PX) for column, plot in enumerate(plots)]
    return Plantation(np.vstack(rows), np.concatenate(points_px))


def lowest_threshold(run: str, rasters: list[Path]) -> float:
    """The lowest threshold that keeps each scene's count within MOST_EXCESS of its labels.

    The labels miss some palms, so the threshold that train picks, for an exact count, would cost trees on
    imagery that the model has not seen.
    """
    thresholds = []
    for raster in rasters:
        scores = geocount.detect(raster, model=run, threshold=0.1)["score"]
        allowed = int(len(geopandas.read_file(raster.with_suffix(".gpkg"))) * (1 + MOST_EXCESS))
        thresholds.append(scores.nlargest(allowed).min())
    return round(float(max(thresholds)), 2)


def main(run: str) -> None:
    palms = Path(os.environ["GEOCOUNT_DATA"], "palm")
    real = [palms / "estate.tif", palms / "strip1.tif"]
    rasters = list(real)
    with tempfile.TemporaryDirectory() as folder:
        for number, crown in enumerate(CROWNS, 1):
            rasters.append(Path(folder, f"rendered-{crown}.tif"))
            # Well away, in seeds and on the map, from the scenes of the demo and the tests.
            origin = (ORIGIN[0] + 50_000 * number, ORIGIN[1])
            save_plantation(patchwork(crown, 1000 * number), rasters[-1], PIXEL_M, origin)
        options = [word for pair in OPTIONS.items() for word in pair]
        subprocess.run([sys.executable, "-m", "geocount", "train", *rasters, "-o", run, *options], check=True)
    model = load_model(run)
    card = replace(model.card, threshold=lowest_threshold(run, real))
    pack_model(card, model.weights()).save(Path(run, "bundled.safetensors"))


if __name__ == "__main__":
    main(sys.argv[1])
