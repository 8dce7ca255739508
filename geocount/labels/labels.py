"""Labels as their file holds them, and their place on a raster."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

import numpy as np
import pandas
import shapely

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.raster.grid import LON_LAT, Grid, crs_name, on_earth, reproject
from geocount.vector.coordinates import Frame as Frame
from geocount.vector.layers import Layer

# The column in which `detect` and the annotation formats give each tree's class.
CLASS = "class"
# Two readings of the same numbers are about as good if the worse puts this share as many labels on the raster.
_AS_GOOD = 0.9


@dataclass(frozen=True, eq=False)
class Labels:
    """Trees, each with a row of `attributes` and the width and height of its box, which are NaN for a point.

    `frames` lists each meaning that the file leaves open. `crs` belongs to Frame.MAP, if it is known.
    """

    name: str
    points: Array
    sizes: Array
    attributes: pandas.DataFrame
    frames: tuple[Frame, ...]
    crs: str | None = None
    # Whether the format is one in which whole images are labelled, by convention.
    whole_image: bool = False

    @classmethod
    def of(cls, layer: Layer, frames: tuple[Frame, ...] = (Frame.MAP,), *, whole_image: bool = False) -> Labels:
        """Each part of a multipoint is a tree, but a multipolygon is one crown in pieces."""
        shapes = layer.geometries
        dimensions = shapely.get_dimensions(shapes)
        if (dimensions == 1).any():
            raise InputError(f"{layer.name} holds lines; mark each tree with a point, a box or a crown outline.")
        crowns = dimensions == 2
        sizes = np.full((len(shapes), 2), np.nan)
        sizes[crowns] = np.ptp(shapely.bounds(shapes[crowns]).reshape(-1, 2, 2), axis=1)
        centres = shapes.copy()
        centres[crowns] = shapely.centroid(shapes[crowns])
        points, rows = shapely.get_coordinates(centres, return_index=True)
        attributes = layer.attributes.reindex(rows).reset_index(drop=True)
        return cls(layer.name, points, sizes[rows], attributes, frames, layer.crs, whole_image)

    def __len__(self) -> int:
        return len(self.points)

    def __bool__(self) -> bool:
        """Labels that say "no trees here" are still labels."""
        return True

    def __getitem__(self, which: Array) -> Labels:
        attributes = self.attributes.iloc[which].reset_index(drop=True)
        return replace(self, points=self.points[which], sizes=self.sizes[which], attributes=attributes)

    def has(self, field: str) -> bool:
        return self._column(field) is not None

    def classes(self, field: str = CLASS) -> Array:
        """Each tree's value of `field` as text, which is empty where it has none."""
        column = self._column(field)
        if column is None and not len(self):
            return np.array([], object)
        if column is None:
            columns = ", ".join(map(str, self.attributes.columns)) or "none"
            raise InputError(f"{self.name} has no column called {field} (it has {columns}); name one that it has.")
        # A column of whole numbers with blanks arrives as floats.
        text = self.attributes[column].convert_dtypes().astype("string")
        return text.fillna("").str.strip().to_numpy(object)

    def _column(self, field: str) -> str | None:
        """Formats and people differ in their capitals."""
        names = [name for name in self.attributes.columns if str(name).casefold() == field.casefold()]
        return field if field in names else next(iter(names), None)


# Labels by the stem of the image that they name, or under None where the file names no image.
LabelsByImage = dict[str | None, Labels]


def image_stem(file_name: str) -> str:
    """Labelling tools name an image with or without its folders and its ending."""
    return re.sub(r"\.[A-Za-z][A-Za-z0-9]{1,3}$", "", PureWindowsPath(file_name).name)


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
    return _on_grids(labels, _fitting_frame(labels, grids, what), grids)


def place_sizes(labels: Labels, grids: Sequence[Grid], what: str) -> list[Array]:
    """The width and height of each label's box in each grid's pixels, which are NaN for a point."""
    frame = _fitting_frame(labels, grids, what)
    centres, right, above = (
        _on_grids(replace(labels, points=labels.points + np.nan_to_num(labels.sizes) * axis), frame, grids)
        for axis in ((0, 0), (1, 0), (0, 1))
    )
    sides = [
        np.linalg.norm(np.stack(ends) - centre, axis=2).T for centre, *ends in zip(centres, right, above, strict=True)
    ]
    return [np.where(np.isnan(labels.sizes), np.nan, own) for own in sides]


def _fitting_frame(labels: Labels, grids: Sequence[Grid], what: str) -> Frame:
    """The one meaning of the coordinates that puts the labels on the grids."""
    if not len(labels):
        return Frame.PIXEL
    frames = _possible_frames(labels, grids)
    if not frames:
        raise InputError(
            f"{labels.name} holds {labels.frames[0].value}, which cannot be placed on {what}; "
            "give each image its own label file, in pixels if it has no CRS."
        )
    inside = {frame: _count_inside(labels, frame, grids) for frame in frames}
    best = max(frames, key=inside.__getitem__)
    swapped = replace(labels, points=labels.points[:, ::-1])
    inside_swapped = max(_count_inside(swapped, frame, grids) for frame in frames)
    by_chance = min(inside[best], 2)  # a label or two at the edge
    if inside_swapped > inside[best] / _AS_GOOD + by_chance:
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
        same_place = np.allclose(_on_grids(labels, rival, grids)[0], placed[0], atol=0.5)
        if inside[rival] > _AS_GOOD * inside[best] and not same_place:
            raise InputError(
                f"{labels.name} fits {what} both as {best.value} and as {rival.value}; "
                "name its columns easting,northing or lon,lat or col,row."
            )
    return best
