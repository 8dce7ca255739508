"""Small plain images, which the papers give to the network whole."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import shapely

from geocount.arrays import Array
from geocount.points.detections import Detections
from geocount.points.matching import index
from geocount.raster.grid import PLAIN, Box, Grid
from geocount.raster.header import read_header
from geocount.raster.reader import Patch
from geocount.raster.sources import RasterError, Source
from geocount.raster.tiling import Chunk, Tile, Tiling
from geocount.training.data.scene import Scene

MAX_SIDE_PX = 4096
_MULTIPLE_PX = 32
# Of the points in a mirrored margin, as published for CARPK.
_FURTHEST_PX, _TWIN_PX = 30, 20


@dataclass(frozen=True)
class Picture:
    """An RGB file, decoded at each read, resized to `size_px` and then mirrored outwards by `margin_px`."""

    path: Path
    size_px: tuple[int, int]
    margin_px: int = 0

    @property
    def grid(self) -> Grid:
        return Grid(self.size_px[0] + 2 * self.margin_px, self.size_px[1] + 2 * self.margin_px, PLAIN, None, None)

    def read(self, box: Box, stop: threading.Event | None = None) -> Patch:
        pixels = cv2.imdecode(np.fromfile(self.path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if pixels is None:
            raise RasterError(Source(str(self.path)), "is damaged; copy it again.")
        pixels = cv2.resize(pixels, self.size_px, interpolation=cv2.INTER_AREA)[..., ::-1]
        pixels = np.pad(pixels, [(self.margin_px,) * 2] * 2 + [(0, 0)], "symmetric")
        patch, inside = Patch.blank(box, 3), box.clip(self.grid.box)
        if not inside.empty:
            patch.pixels[inside.within(box)] = pixels[inside.within(self.grid.box)]
            patch.valid[inside.within(box)] = True
        return patch


class OneTile(Tiling):
    """The whole image, padded evenly to sides that every network takes."""

    def chunks(self, extent: Box, *, striped: bool = False, area_px: shapely.Geometry | None = None) -> list[Chunk]:
        across, down = -extent.width % _MULTIPLE_PX, -extent.height % _MULTIPLE_PX
        box = Box(*map(int, np.add(extent, (-(across // 2), -(down // 2), across - across // 2, down - down // 2))))
        return [Chunk((Tile(box, extent),))]


def picture_scene(path: Path, points_px: Array, side_px: int | None, boxes: Array | None = None) -> Scene:
    """The picture as one fully labelled patch, at its own size or as a square of `side_px`."""
    source = Source(str(path))
    size = np.array(read_header(source).grid.box[2:])
    if size.max() > MAX_SIDE_PX:
        raise RasterError(
            source, f"is over {MAX_SIDE_PX:,} pixels across, too large to be one tile; use geocount train."
        )
    # Boxes of objects that the frame cuts may stick out, but not this far.
    if (np.abs(points_px - size / 2) > 0.6 * size).any():
        raise RasterError(source, "has labels far outside it; check the order of their coordinates.")
    width, height = (side_px, side_px) if side_px else size.tolist()
    scale, whole = size / (width, height), Box(0, 0, width, height)
    return Scene(
        str(path),
        Picture(path, (width, height)),
        np.clip(points_px, 0.01, size - 0.01) / scale,
        shapely.box(*whole),
        tuple(scale.tolist()),
        (whole,),
        None if boxes is None else shapely.union_all(shapely.box(*(boxes / np.tile(scale, 2)).T)),
    )


def mirrored(scene: Scene, margin_px: int) -> Scene:
    assert isinstance(scene.image, Picture)
    image = replace(scene.image, margin_px=margin_px)
    return replace(scene, image=image, ground_px=shapely.box(*image.grid.box))


def unmirrored(found: Detections, extent: Box, margin_px: int) -> Detections:
    """Bring the points of a mirrored scene back onto `extent`, without their mirror images."""
    found, size = found.shifted((-margin_px, -margin_px)), np.array(extent[2:])
    inside = found[extent.holds(found.xy)]
    outside = found[~extent.holds(found.xy) & extent.grow(_FURTHEST_PX).holds(found.xy)]
    reflected = replace(outside, xy=size - np.abs(size - np.abs(outside.xy)))
    has_no_twin = np.asarray(index(inside.xy).query(reflected.xy)[0]) > _TWIN_PX
    return Detections.concatenate([inside, reflected[has_no_twin]])
