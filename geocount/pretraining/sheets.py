"""Labelled pictures held in memory, from which the bundled model's crops are cut."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.options import Length
from geocount.raster.bands import RGB
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.synthetic.chance import Rng, log_uniform
from geocount.synthetic.plantation import render
from geocount.synthetic.plot import Plot
from geocount.training.data.dataset import Labelled

NO_IMAGE, UNLABELLED, LABELLED = range(3)
_PLOT_PX = 256
# The demo and the tests use low seeds, and must not be scored on pictures that the model has learnt.
FIRST_SEED = 1_000_000


@dataclass(frozen=True)
class Sheet:
    """RGB pixels and each one's `state`. `trees_px` holds rows of (x, y, crown diameter or NaN)."""

    pixels: Array
    state: Array
    trees_px: Array
    rendered: bool = False


def rendered_sheet(number: int, choose: Callable[[Rng, float], Plot]) -> Sheet:
    rng = np.random.default_rng([FIRST_SEED, number])
    # A few plots are far too large or too small to count well, so that the network can say which they are.
    low_px, high_px = ((14, 44), (44, 100), (7, 14))[rng.choice(3, p=(0.86, 0.08, 0.06))]
    plot = choose(rng, log_uniform(rng, low_px, high_px))
    scene = render(_PLOT_PX, _PLOT_PX, seed=FIRST_SEED + number, **vars(plot))
    state = np.full(scene.pixels.shape[:2], LABELLED, np.uint8)
    return Sheet(scene.pixels, state, np.column_stack([scene.points_px, scene.crowns_px]), rendered=True)


def real_sheet(raster: Labelled, resolution_m: float, crown_m: float, reach_m: float | None) -> Sheet:
    """With `reach_m`, only the ground that near to a label teaches anything."""
    image = Resampled.at(open_mosaic([raster.header], RGB), Length(resolution_m, "m"))
    pixels, valid = image.read(image.grid.box)
    points_px = raster.points_px / (float(image.across), float(image.down))
    labelled = valid.view(np.uint8)
    if reach_m:
        labelled = np.zeros_like(labelled)
        for centre in points_px.astype(int).tolist():
            cv2.circle(labelled, centre, round(reach_m / resolution_m), [1], -1)
    return Sheet(pixels, valid * (1 + labelled), np.insert(points_px, 2, crown_m / resolution_m, axis=1))
