"""Labelled noise, held in memory."""

from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from helpers import CRS, ORIGIN

from geocount.raster.grid import Grid
from geocount.raster.reader import Patch
from geocount.training.data.scene import Scene


@dataclass(frozen=True, eq=False)
class InMemory:
    grid: Grid
    pixels: np.ndarray

    def read(self, box, stop=None):
        patch, inside = Patch.blank(box, 3), box.clip(self.grid.box)
        if not inside.empty:
            patch.pixels[inside.within(box)] = self.pixels[inside.within(self.grid.box)]
            patch.valid[inside.within(box)] = True
        return patch


def make_scene(width, height, left=0, seed=0, per_label_px=1000):
    rng = np.random.default_rng(seed)
    grid = Grid(width, height, Affine(0.25, 0, ORIGIN[0] + left / 4, 0, -0.25, ORIGIN[1]), CRS, (0.25, 0.25))
    points_px = rng.random((width * height // per_label_px, 2)) ** (1.5, 1) * (width, height)
    image = InMemory(grid, rng.integers(0, 256, (height, width, 3), "uint8"))
    return Scene("scene", image, points_px, shapely.box(*grid.box), (0.25, 0.25))
