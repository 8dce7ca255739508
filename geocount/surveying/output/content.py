"""What every deliverable is made from, so that they all show the same numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from geopandas import GeoDataFrame

from geocount.arrays import Array, Mask
from geocount.raster.grid import LON_LAT, on_earth, reproject
from geocount.surveying.output.basemap import Basemap, Bounds
from geocount.surveying.output.cover import Cover
from geocount.surveying.output.marks import PointLayer
from geocount.surveying.output.summary import Summary
from geocount.surveying.output.tables import Tables
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import to_xy
from geocount.vector.record import Record

# A few stray points far away must not shrink the first view to nothing.
_VIEW_PERCENTILES = (0.05, 99.95)
_VIEW_MARGIN_SPACINGS = 2
# Below this many planting sites, one gap moves a block's stocking by several points.
_FEWEST_SITES_TO_RANK = 40
# Where all the blocks are small, only those far below the median are slivers.
_SLIVER_SHARE = 0.25


@dataclass(frozen=True)
class Content:
    """`on_grid` says that the blocks are geocount's grid of hectares, and not the user's."""

    cover: Cover
    tables: Tables
    record: Record
    plane: Plane
    mean_spacing_m: float
    on_grid: bool
    basemap: Basemap | None

    @property
    def summary(self) -> Summary:
        summary: Summary = self.record["survey"]
        return summary

    @property
    def on_earth(self) -> bool:
        return on_earth(self.plane.crs)

    def table(self, layer: PointLayer) -> GeoDataFrame:
        return {"trees": self.tables.trees, "gaps": self.tables.gaps, "changes": self.tables.changes}[layer]

    @cached_property
    def places(self) -> dict[PointLayer, Array]:
        layers: tuple[PointLayer, ...] = ("trees", "gaps", "changes")
        return {layer: self.plane.places(shapely.get_coordinates(self.table(layer).geometry)) for layer in layers}

    @cached_property
    def block_shapes(self) -> Array:
        return self.on_plane(self.tables.blocks)

    @cached_property
    def row_lines(self) -> Array:
        return self.on_plane(self.tables.rows)

    def on_plane(self, table: GeoDataFrame) -> Array:
        return shapely.transform(table.geometry.to_numpy(), lambda points: to_xy(self.plane.places(points)))

    @cached_property
    def gap_lon_lat(self) -> Array:
        return reproject(shapely.get_coordinates(self.tables.gaps.geometry), self.plane.crs, LON_LAT)

    @cached_property
    def view(self) -> Bounds:
        """The whole site."""
        candidates = (to_xy(self.places["trees"]), shapely.get_coordinates(self.block_shapes), np.zeros((1, 2)))
        low, high = np.percentile(next(points for points in candidates if len(points)), _VIEW_PERCENTILES, axis=0)
        margin_m = _VIEW_MARGIN_SPACINGS * self.mean_spacing_m
        return low[0] - margin_m, low[1] - margin_m, high[0] + margin_m, high[1] + margin_m

    @cached_property
    def slivers(self) -> Mask:
        """The blocks with too few planting sites for their stocking to be ranked."""
        trees, blocks = self.tables.trees, self.tables.blocks
        in_rows = trees["block"][trees["row"].notna()].value_counts().reindex(blocks["block"], fill_value=0)
        sites = in_rows.to_numpy(int) + blocks["gaps"].fillna(0).to_numpy(int)
        assessed = blocks["stocking_pct"].notna().to_numpy()
        typical = np.median(sites[assessed]) if assessed.any() else 0
        slivers: Mask = assessed & (sites < min(_FEWEST_SITES_TO_RANK, _SLIVER_SHARE * typical))
        return slivers
