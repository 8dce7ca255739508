"""Where pixels lie on the ground. Nothing here opens a file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, TypedDict

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS, Geod, Transformer

from geocount.arrays import Array, Mask

# QGIS draws an image without georeferencing below the x axis, one unit to a pixel.
PLAIN = Affine.scale(1, -1)
LON_LAT = "EPSG:4326"
_ELLIPSOID = Geod(ellps="WGS84")


class Box(NamedTuple):
    """Pixels from (left, top) up to, but not including, (right, bottom)."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    def clip(self, other: Box) -> Box:
        left, top = max(self.left, other.left), max(self.top, other.top)
        return Box(left, top, min(self.right, other.right), min(self.bottom, other.bottom))

    def moved(self, across_px: int, down_px: int) -> Box:
        return Box(self.left + across_px, self.top + down_px, self.right + across_px, self.bottom + down_px)

    def grow(self, margin_px: int) -> Box:
        return Box(self.left - margin_px, self.top - margin_px, self.right + margin_px, self.bottom + margin_px)

    def snap(self, step_px: int) -> Box:
        """The smallest box around this one whose edges lie on multiples of `step_px`."""
        left, top = (edge - edge % step_px for edge in (self.left, self.top))
        right, bottom = (edge + -edge % step_px for edge in (self.right, self.bottom))
        return Box(left, top, right, bottom)

    def within(self, outer: Box) -> tuple[slice, slice]:
        """This box's rows and columns in an array that covers `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def holds(self, points_px: Array) -> Mask:
        x, y = points_px[:, 0], points_px[:, 1]
        return (self.left <= x) & (x < self.right) & (self.top <= y) & (y < self.bottom)

    @classmethod
    def around(cls, points_px: Array) -> Box:
        low, high = np.floor(points_px.min(axis=0) + 1e-6), np.ceil(points_px.max(axis=0) - 1e-6)
        return cls(*map(int, low), *map(int, high))

    @classmethod
    def union(cls, boxes: list[Box]) -> Box:
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))


class GridJson(TypedDict):
    width: int
    height: int
    transform: list[float]
    crs: str | None
    pixel_m: Sequence[float] | None


@dataclass(frozen=True)
class Grid:
    """A raster's size, place and scale.

    `crs` is WKT, or None where it is unknown. `pixel_m` is the true ground size of a pixel across and
    down, or None for an image without a scale.
    """

    width: int
    height: int
    transform: Affine
    crs: str | None
    pixel_m: tuple[float, float] | None

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @property
    def corners_px(self) -> Array:
        return np.array([(0, 0), (self.width, 0), (self.width, self.height), (0, self.height)], float)

    @property
    def resolution_m(self) -> float | None:
        return math.sqrt(math.prod(self.pixel_m)) if self.pixel_m else None

    @property
    def plain(self) -> bool:
        """Whether the grid has no place on any map."""
        return self.crs is None and self.transform == PLAIN

    def to_map(self, points_px: Array, crs: str | None = None) -> Array:
        return reproject(apply(self.transform, points_px), self.crs, crs)

    def corners_of(self, other: Grid) -> Array:
        """In this grid's pixels."""
        return self.to_pixels(other.to_map(other.corners_px), other.crs)

    def to_pixels(self, points: Array, crs: str | None = None) -> Array:
        return apply(~self.transform, reproject(points, crs, self.crs))

    def shape_to_map[Shape: shapely.Geometry](self, shape_px: Shape, crs: str | None = None) -> Shape:
        return shapely.transform(shape_px, lambda points: self.to_map(points, crs))

    def reduced(self, across: Fraction, down: Fraction) -> Grid:
        """The same ground, in pixels that many times as wide and as high."""
        return Grid(
            math.ceil(self.width / across),
            math.ceil(self.height / down),
            self.transform @ Affine.scale(float(across), float(down)),
            self.crs,
            self.pixel_m and (self.pixel_m[0] * across, self.pixel_m[1] * down),
        )

    def to_json(self) -> GridJson:
        transform = list(self.transform)[:6]
        return {
            "width": self.width,
            "height": self.height,
            "transform": transform,
            "crs": self.crs,
            "pixel_m": self.pixel_m,
        }

    @classmethod
    def from_json(cls, fields: GridJson) -> Grid:
        pixel_m = (fields["pixel_m"][0], fields["pixel_m"][1]) if fields["pixel_m"] else None
        return cls(fields["width"], fields["height"], Affine(*fields["transform"]), fields["crs"], pixel_m)


def apply(transform: Affine, points: Array) -> Array:
    a, b, c, d, e, f = tuple(transform)[:6]
    x, y = points[:, 0], points[:, 1]
    with np.errstate(invalid="ignore"):  # points that a projection cannot reach are infinite
        return np.column_stack([a * x + b * y + c, d * x + e * y + f])


@lru_cache(maxsize=64)
def horizontal(crs: str) -> CRS:
    """A CRS without its heights."""
    return CRS.from_user_input(crs).to_2d()


@lru_cache(maxsize=64)
def on_earth(crs: str | None) -> bool:
    """Whether `crs` converts to longitude and latitude, which a site's local grid does not."""
    return crs is not None and horizontal(crs).geodetic_crs is not None


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(horizontal(source), horizontal(target), always_xy=True)


def reproject(points: Array, source: str | None, target: str | None) -> Array:
    """Convert between two CRSs. Where either is missing or local, the points stay as they are."""
    if source == target or not (on_earth(source) and on_earth(target)) or not len(points):
        return points
    return np.column_stack(_transformer(source, target).transform(points[:, 0], points[:, 1]))


def ground_size_m(transform: Affine, crs: str, at_px: tuple[float, float]) -> tuple[float, float]:
    """The ground length of one pixel across and down, measured on the ellipsoid: a map unit is seldom a metre."""
    steps = apply(transform, np.add(at_px, [(0, 0), (1, 0), (0, 1)]))
    if on_earth(crs):
        lon, lat = reproject(steps, crs, LON_LAT).T
        across, down = _ELLIPSOID.inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2]
    else:
        across, down = np.hypot(*(steps[1:] - steps[0]).T) * horizontal(crs).axis_info[0].unit_conversion_factor
    return float(across), float(down)


def crs_name(crs: str | None) -> str | None:
    if crs is None:
        return None
    code = horizontal(crs).to_authority(min_confidence=100)
    return f"{horizontal(crs).name} ({':'.join(code)})" if code else str(horizontal(crs).name)
