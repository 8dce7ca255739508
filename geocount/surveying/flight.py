"""One date's trees and its imagery."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geocount.errors import InputError
from geocount.options import Paths, named_folder
from geocount.raster.grid import Grid
from geocount.raster.mosaic import Mosaic
from geocount.surveying.change.stored import survey_record
from geocount.surveying.ground import Ground, recorded_ground
from geocount.surveying.imagery.scan import open_rasters
from geocount.surveying.parcels import read_parcels
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet
from geocount.surveying.tree_layer import TreeLayer, read_trees, recorded_pixel_size_m
from geocount.vector.layers import Layer, LayerArg, is_layer

logger = logging.getLogger(__name__)

_MOST_NAMED = 10


@dataclass(frozen=True)
class Flight:
    """`others` are the trees of other classes than the one surveyed. `mosaics` is empty if no imagery was given."""

    layer: TreeLayer
    others: TreeLayer
    mosaics: list[Mosaic]
    # The outline of each raster, where the trees came as a folder of counts.
    parcels: Layer | None = None

    @property
    def grids(self) -> list[Grid]:
        return [mosaic.grid for mosaic in self.mosaics]

    @property
    def raster_names(self) -> list[str]:
        return [block.header.source.file_name for mosaic in self.mosaics for block in mosaic.blocks]

    def recorded_ground(self, plane: Plane) -> Ground | None:
        if not self.layer.record.get("searched_wkt"):
            return None
        whole = self.layer.joined(self.others)
        return recorded_ground(whole, PointSet(whole.on(plane)), plane)

    def of_class(self, name: str) -> Flight:
        """Trees with no class are left out too, as nothing says what they are."""
        chosen, classes = self.layer.is_of_class(name), self.layer.classes
        assert classes is not None
        if len(chosen) and not chosen.any():
            found = ", ".join(classes.value_counts().index[:_MOST_NAMED]) or "none"
            raise InputError(f"{self.layer.name} has no tree of class '{name}'; give one of its own ({found}).")
        if blank := classes.isna().sum():
            logger.warning("%d trees of %s have no class, and are left out.", blank, self.layer.name)
        return replace(self, layer=self.layer[chosen], others=self.layer[~chosen])


def read_flight(
    points: LayerArg, rasters: Paths | None, bands: Sequence[int] | None, pixel_size_m: float | None
) -> Flight:
    folder, parcels = named_folder(points), None
    if folder and not is_layer(folder):
        layer, parcels = read_parcels(folder)
        mosaics = open_rasters(rasters, bands, pixel_size_m, join=False) if rasters else []
    else:
        survey_record(points)  # refuses a survey of a newer format
        mosaics = open_rasters(rasters, bands, pixel_size_m or recorded_pixel_size_m(points)) if rasters else []
        layer = read_trees(points, mosaics)
    return Flight(layer, layer[np.zeros(len(layer), bool)], mosaics, parcels)
