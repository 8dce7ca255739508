"""One date's trees and its imagery."""

from collections.abc import Sequence
from dataclasses import dataclass

from geocount.options import Paths
from geocount.raster.grid import Grid
from geocount.raster.mosaic import Mosaic
from geocount.surveying.change.stored import survey_record
from geocount.surveying.imagery.scan import open_rasters
from geocount.surveying.tree_layer import TreeLayer, read_trees, recorded_pixel_size_m
from geocount.vector.layers import LayerArg


@dataclass(frozen=True)
class Flight:
    """`mosaics` is empty if no imagery was given."""

    layer: TreeLayer
    mosaics: list[Mosaic]

    @property
    def grids(self) -> list[Grid]:
        return [mosaic.grid for mosaic in self.mosaics]

    @property
    def raster_names(self) -> list[str]:
        return [block.header.source.file_name for mosaic in self.mosaics for block in mosaic.blocks]


def read_flight(
    points: LayerArg, rasters: Paths | None, bands: Sequence[int] | None, pixel_size_m: float | None
) -> Flight:
    survey_record(points)  # refuses a survey of a newer format
    mosaics = open_rasters(rasters, bands, pixel_size_m or recorded_pixel_size_m(points)) if rasters else []
    return Flight(read_trees(points, mosaics), mosaics)
