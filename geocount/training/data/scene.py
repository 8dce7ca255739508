"""A labelled image on the working grid."""

import threading
from dataclasses import dataclass, replace

import numpy as np
import shapely

from geocount.arrays import Array, Mask
from geocount.evaluation.metrics import Comparison
from geocount.points.detections import Detections
from geocount.raster.grid import Box, Grid
from geocount.raster.reader import Image, Patch
from geocount.vector.areas import burn, polygons

type Ground = shapely.Polygon | shapely.MultiPolygon

# A prepared geometry builds its index on first use, and so may be asked by only one thread at a time.
_geometry_lock = threading.Lock()


def mask_of(area_px: shapely.Geometry, box: Box) -> Mask:
    with _geometry_lock:
        return burn(area_px, box)


@dataclass(frozen=True)
class Masked:
    """An image that shows nothing outside `visible_px`."""

    image: Image
    visible_px: shapely.Geometry

    @property
    def grid(self) -> Grid:
        return self.image.grid

    def read(self, box: Box, stop: threading.Event | None = None) -> Patch:
        patch = self.image.read(box, stop)
        if not (visible := mask_of(self.visible_px, box)).all():
            patch.valid[:] &= visible
            patch.fill_invalid()
        return patch


@dataclass(frozen=True)
class Scene:
    """Every tree in `ground_px` is among `points_px`.

    `unit_per_px` is a working pixel's width and height in metres, or in the image's own pixels if it has
    no scale. `patches` are the samples of a published epoch, and `boxes_px` covers the objects where they have a size.
    `classes` names each point's class, or is empty text where that is not known.
    """

    name: str
    image: Image
    points_px: Array
    ground_px: Ground
    unit_per_px: tuple[float, float]
    patches: tuple[Box, ...] = ()
    boxes_px: shapely.Geometry | None = None
    classes: Array | None = None

    def on_ground(self, points_px: Array) -> Mask:
        with _geometry_lock:
            shapely.prepare(self.ground_px)
            inside: Mask = shapely.intersects_xy(self.ground_px, points_px[:, 0], points_px[:, 1])
        return inside

    @property
    def labels_px(self) -> Array:
        """The points on this scene's own ground; `points_px` also holds those around it."""
        return self.points_px[self.on_ground(self.points_px)]

    @property
    def diagonal(self) -> float:
        return float(np.hypot(*np.multiply(self.image.grid.box[2:], self.unit_per_px)))

    def inside(self, region_px: shapely.Geometry) -> Scene:
        return replace(self, ground_px=polygons(self.ground_px.intersection(region_px)))

    def outside(self, region_px: shapely.Geometry) -> Scene:
        return replace(self, ground_px=polygons(self.ground_px.difference(region_px)))

    def showing_only(self, region_px: shapely.Geometry) -> Scene:
        """This scene with every pixel and label outside `region_px` gone."""
        visible = self.only(shapely.contains_xy(region_px, self.points_px))
        return replace(visible.inside(region_px), image=Masked(self.image, region_px))

    def only(self, which: Mask) -> Scene:
        """This scene with some of its points."""
        classes = None if self.classes is None else self.classes[which]
        return replace(self, points_px=self.points_px[which], classes=classes)

    def compare(self, found_px: Detections) -> Comparison:
        found, labels = found_px.xy * self.unit_per_px, self.points_px * self.unit_per_px
        return Comparison(self.name, found, labels, self.on_ground(found_px.xy), self.on_ground(self.points_px))


def count_labels(scenes: list[Scene]) -> int:
    return int(np.sum([len(scene.labels_px) for scene in scenes]))
