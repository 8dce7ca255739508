"""Labels as their file holds them, and their place on a raster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.raster.grid import LON_LAT, Grid, crs_name, on_earth, reproject


class Frame(Enum):
    """What a pair of numbers may mean."""

    MAP = "map coordinates"
    LON_LAT = "longitude and latitude"
    PIXEL = "pixel coordinates"
    UNIT = "shares of the image's size"


@dataclass(frozen=True)
class Labels:
    """`frames` lists each meaning that the file leaves open. `crs` belongs to Frame.MAP, if it is known."""

    name: str
    points: Array
    frames: tuple[Frame, ...]
    crs: str | None = None
    # Whether the format is one in which whole images are labelled, by convention.
    whole_image: bool = False


# Labels by the stem of the image that they name, or under None where the file names no image.
LabelsByImage = dict[str | None, Labels]


def tree_centres(shapes: Array, name: str) -> Array:
    """Each part of a multipoint is a tree, but a multipolygon is one crown in pieces."""
    dimensions = shapely.get_dimensions(shapes)
    if (dimensions == 1).any():
        raise InputError(f"{name} holds lines; mark each tree with a point, a box or a crown outline.")
    shapes = shapes.copy()
    shapes[dimensions == 2] = shapely.centroid(shapes[dimensions == 2])
    points: Array = shapely.get_coordinates(shapes)
    return points[np.isfinite(points).all(axis=1)]


def _on_grids(labels: Labels, frame: Frame, grids: Sequence[Grid]) -> list[Array]:
    points = labels.points
    if frame is Frame.UNIT:
        return [points * (grid.width, grid.height) for grid in grids]
    if frame is Frame.PIXEL:
        return [points for _ in grids]
    crs = LON_LAT if frame is Frame.LON_LAT else labels.crs
    converted = {target: reproject(points, crs, target) for target in {grid.crs for grid in grids}}
    return [grid.to_pixels(converted[grid.crs]) for grid in grids]


def _count_inside(labels: Labels, frame: Frame, grids: Sequence[Grid]) -> int:
    placed = _on_grids(labels, frame, grids)
    return int(
        np.any([grid.box.grow(1).holds(points) for grid, points in zip(grids, placed, strict=True)], axis=0).sum()
    )


def _possible_frames(labels: Labels, grids: Sequence[Grid]) -> list[Frame]:
    plain = all(grid.plain for grid in grids)
    # A layer drawn over a plain image lies below the x axis in QGIS, and above it in most other tools.
    frames = [Frame.MAP, Frame.PIXEL] if plain and labels.frames == (Frame.MAP,) else list(labels.frames)
    if not all(on_earth(grid.crs) for grid in grids):
        frames = [frame for frame in frames if frame is not Frame.LON_LAT]
    if len(grids) > 1:
        frames = [frame for frame in frames if frame in (Frame.MAP, Frame.LON_LAT) and not plain]
    return frames


def place(labels: Labels, grids: Sequence[Grid], what: str) -> list[Array]:
    """The labels in each grid's pixels, those outside it included. `what` names the grids in messages."""
    if not len(labels.points):
        return [labels.points for _ in grids]
    frames = _possible_frames(labels, grids)
    if not frames:
        raise InputError(
            f"{labels.name} holds {labels.frames[0].value}, which cannot be placed on {what}; "
            "give each image its own label file, in pixels if it has no CRS."
        )
    inside = {frame: _count_inside(labels, frame, grids) for frame in frames}
    best = max(frames, key=inside.__getitem__)
    swapped = replace(labels, points=labels.points[:, ::-1])
    if max(_count_inside(swapped, frame, grids) for frame in frames) > 1.1 * inside[best] + min(inside[best], 2):
        raise InputError(
            f"{labels.name} has its axes swapped: its points fit {what} only with x and y exchanged; "
            "put x (longitude, easting or column) first."
        )
    if not inside[best]:
        if frames == [Frame.MAP] and labels.crs is None and on_earth(grids[0].crs):
            raise InputError(
                f"{labels.name} has no CRS, and its points are not in that of {what}, {crs_name(grids[0].crs)}; "
                "assign the CRS that they were made in."
            )
        raise InputError(
            f"None of the points in {labels.name} falls on {what}; check their CRS, and both files in QGIS."
        )
    placed = _on_grids(labels, best, grids)
    for rival in frames:
        if inside[rival] > 0.9 * inside[best] and not np.allclose(
            _on_grids(labels, rival, grids)[0], placed[0], atol=0.5
        ):
            raise InputError(
                f"{labels.name} fits {what} both as {best.value} and as {rival.value}; "
                "name its columns easting,northing or lon,lat or col,row."
            )
    return placed
