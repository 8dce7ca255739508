"""The unit of work: read one chunk of an image and find its trees."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import shapely
from affine import Affine
from rasterio import features

from geocount.arrays import Array, Mask
from geocount.raster.grid import Box
from geocount.raster.pictures import thumbnail
from geocount.raster.reader import Image
from geocount.raster.sources import RasterError
from geocount.raster.tiling import Chunk, Tiling
from geocount.vector.areas import polygons

# Specks of missing data are smaller than a crown, and hide no tree.
_SPECK_PX = 32


class Engine(Protocol):
    description: str

    def find(self, tiles: Sequence[Array], threshold: float) -> list[Array]:
        """For each uint8 tile, rows of (x, y, score) in its own pixels."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Task:
    image: Image
    chunk: Chunk
    threshold: float
    area_px: Any = None
    # Working pixels to one of the preview's, if there is to be a preview.
    thumbnail_step_px: int | None = None


class Found(NamedTuple):
    """Rows of (x, y, score) and the ground searched for them, in working pixels."""

    points: Array
    searched_px: Any
    thumbnail: Array | None = None


Outcome = Found | RasterError


def plan(
    image: Image,
    tiling: Tiling,
    threshold: float,
    *,
    striped: bool = False,
    area_px: Any = None,
    thumbnail_step_px: int | None = None,
) -> list[Task]:
    def area_in(chunk: Chunk) -> Any:
        return None if area_px is None else polygons(area_px.intersection(shapely.box(*chunk.core.grow(1))))

    chunks = tiling.chunks(image.grid.box, striped=striped, area_px=area_px)
    return [Task(image, chunk, threshold, area_in(chunk), thumbnail_step_px) for chunk in chunks]


def search(
    task: Task, engine: Callable[[], Engine], stop: threading.Event | None = None, readers: Executor | None = None
) -> Outcome:
    """`engine` is called only once there are pixels, so that reading goes on while it loads."""
    box, core = task.chunk.box, task.chunk.core
    try:
        patch = readers.submit(task.image.read, box, stop).result() if readers else task.image.read(box, stop)
    except RasterError as error:
        return error
    ground = _without_specks(patch.valid)
    tiles = [tile for tile in task.chunk.tiles if ground[tile.core.within(box)].any()]
    kept = [np.empty((0, 3))]
    if tiles:
        found = engine().find([patch.pixels[tile.box.within(box)] for tile in tiles], task.threshold)
        for tile, points in zip(tiles, found, strict=True):
            points[:, :2] += tile.box[:2]
            kept.append(points[tile.core.holds(points)])
    points = np.concatenate(kept)
    points = points[ground[points[:, 1].astype(int) - box.top, points[:, 0].astype(int) - box.left]]
    searched_px = _outline(ground[core.within(box)], core)
    if task.area_px is not None:
        points = points[shapely.intersects_xy(task.area_px, points[:, 0], points[:, 1])]
        searched_px = polygons(searched_px.intersection(task.area_px))
    step_px = task.thumbnail_step_px
    return Found(points, searched_px, thumbnail(patch.crop(core, box), core, step_px) if step_px else None)


def merge(parts: Iterable[Found]) -> Found:
    """Chunks share no ground, so this only joins them, in reading order: top to bottom."""
    parts = list(parts)
    points = np.concatenate([np.empty((0, 3)), *(part.points for part in parts)])
    searched_px = polygons(shapely.union_all([part.searched_px for part in parts]))
    return Found(points[np.lexsort((points[:, 0], points[:, 1]))], searched_px)


def _without_specks(valid: Mask) -> Mask:
    if valid.all() or not valid.any() or valid.size <= _SPECK_PX:
        return valid
    ground: Mask = features.sieve(valid.view(np.uint8), _SPECK_PX).view(bool)
    return ground


def _outline(ground: Mask, box: Box) -> Any:
    if ground.all():
        return shapely.box(*box)
    shapes = features.shapes(ground.view(np.uint8), ground, transform=Affine.translation(box.left, box.top))
    return shapely.MultiPolygon([shapely.geometry.shape(shape) for shape, _ in shapes])
