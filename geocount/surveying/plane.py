"""The flat map in true metres on which a survey is worked out."""

from dataclasses import dataclass

import numpy as np
import shapely
from pyproj import CRS
from shapely.geometry.base import BaseGeometry

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.raster.grid import LON_LAT, Grid, on_earth, reproject
from geocount.surveying.point_set import to_places, to_xy

_CENTRE_SAMPLES = 1000
# A long straight edge in one CRS is a curve in another, so an outline is cut into at least this many pieces.
_OUTLINE_PIECES = 16


@dataclass(frozen=True)
class Plane:
    """`crs` is that of the survey's layers. `local` keeps areas true; without one, map units are `unit_m` long."""

    crs: str | None
    local: str | None
    unit_m: float = 1.0

    @classmethod
    def around(cls, points: Array, crs: str) -> Plane:
        lon, lat = reproject(points[:: 1 + len(points) // _CENTRE_SAMPLES], crs, LON_LAT).T
        # The mean of directions holds at the antimeridian too. Rounding keeps a site's grid from year to year.
        middle = np.degrees(np.angle(np.exp(1j * np.radians(lon)).mean()))
        local = CRS(proj="laea", lon_0=round(float(middle), 1), lat_0=round(float(np.median(lat)), 1), datum="WGS84")
        return cls(crs, local.to_wkt())

    def check_holds(self, name: str, crs: str | None) -> None:
        if crs is not None and on_earth(crs) != on_earth(self.crs):
            raise InputError(
                f"{name} and the points share no map, as only one has a CRS on the earth; "
                "give the other one too, in QGIS or through --raster."
            )

    def places(self, points: Array, crs: str | None = None) -> Array:
        """Points in `crs`, or by default in the survey's own."""
        return to_places(reproject(points, crs or self.crs, self.local) * self.unit_m)

    def points(self, places: Array, crs: str | None = None) -> Array:
        return reproject(to_xy(places) / self.unit_m, self.local, crs or self.crs)

    def pixels(self, places: Array, grid: Grid) -> Array:
        """NaN for places far off the grid, so that many rasters do not each convert every place."""
        # Twice the radius leaves room for edges that the projection bends. Corners that it cannot reach say nothing.
        with np.errstate(invalid="ignore"):
            corners = self.places(grid.to_map(grid.corners_px), grid.crs)
            near = ~(np.abs(places - corners.mean()) > 2 * np.abs(corners - corners.mean()).max())
        points_px = np.full((len(places), 2), np.nan)
        points_px[near] = grid.to_pixels(self.points(places[near], grid.crs))
        return points_px

    def shapes_from[S: (BaseGeometry, Array)](self, shapes: S, crs: str | None = None) -> S:
        fine = shapely.segmentize(shapes, np.maximum(shapely.length(shapes) / _OUTLINE_PIECES, 1e-9))
        flat = shapely.transform(fine, lambda points: to_xy(self.places(points, crs)))
        return shapely.make_valid(flat, method="structure", keep_collapsed=False)

    def shapes_to_map[S: (BaseGeometry, Array)](self, shapes: S, crs: str | None = None) -> S:
        return shapely.transform(shapes, lambda points: self.points(to_places(points), crs))
