"""The unit of work: read one chunk of an image and find its trees."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import shapely
from affine import Affine

from geocount.arrays import Array
from geocount.detection.seams import SEAM_SHARE, Seams
from geocount.errors import InputError
from geocount.model.card import Card
from geocount.raster.collar import without_specks
from geocount.raster.grid import Box
from geocount.raster.pictures import thumbnail
from geocount.raster.reader import Image
from geocount.raster.sources import RasterError
from geocount.raster.tiling import OVERLAP_PX, Chunk, Tiling
from geocount.vector.areas import outline, polygons

_CORES_ONLY = Seams()
_CROSS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


class Engine(Protocol):
    description: str

    def find(self, tiles: Sequence[Array], threshold: float) -> list[Array]:
        """For each uint8 tile, rows of (x, y, score) in its own pixels, then the crown's diameter if it is measured."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Task:
    image: Image
    chunk: Chunk
    threshold: float
    area_px: Any = None
    # Working pixels to one of the preview's, if there is to be a preview.
    thumbnail_step_px: int | None = None
    seams: Seams = _CORES_ONLY
    # Points this near the imagery's edge are left out.
    rim_px: float = 0


class Found(NamedTuple):
    """Rows of (x, y, score) and the ground searched for them, in working pixels.

    Until `merge`, the rows also hold whatever `Seams.mark` adds.
    """

    points: Array
    searched_px: Any
    thumbnail: Array | None = None


Outcome = Found | RasterError


def tiling_for(card: Card, tile_px: int | None = None, stride_px: int | None = None) -> Tiling:
    """The tiling asked for, with the model's own for what is not."""
    own_px = card.method_options.tile_px
    if own_px and tile_px not in (None, own_px):
        raise InputError(f"--tile cannot be {tile_px}, as this {card.method} model takes only {own_px}; leave it out.")
    tile_px = (own_px or Tiling.tile_px) if tile_px is None else tile_px
    return Tiling(tile_px, tile_px - (OVERLAP_PX // 2 if own_px else OVERLAP_PX) if stride_px is None else stride_px)


def seams_for(card: Card) -> Seams:
    return Seams(0 if card.method_options.tile_independent else SEAM_SHARE * card.spacing_px)


def plan(
    image: Image,
    tiling: Tiling,
    threshold: float,
    *,
    striped: bool = False,
    area_px: Any = None,
    thumbnail_step_px: int | None = None,
    seams: Seams = _CORES_ONLY,
    rim_px: float = 0,
) -> list[Task]:
    def area_in(chunk: Chunk) -> Any:
        reach = Box.union([seams.reach(tile) for tile in chunk.tiles]).grow(1)
        return None if area_px is None else polygons(area_px.intersection(shapely.box(*reach)))

    chunks = tiling.chunks(image.grid.box, striped=striped, area_px=area_px)
    return [Task(image, chunk, threshold, area_in(chunk), thumbnail_step_px, seams, rim_px) for chunk in chunks]


def search(
    task: Task, engine: Callable[[], Engine], stop: threading.Event | None = None, readers: Executor | None = None
) -> Outcome:
    """`engine` is called only once there are pixels, so that reading goes on while it loads."""
    box, core = task.chunk.box, task.chunk.core
    try:
        patch = readers.submit(task.image.read, box, stop).result() if readers else task.image.read(box, stop)
    except RasterError as error:
        return error
    ground = without_specks(patch.valid)
    tiles = [tile for tile in task.chunk.tiles if ground[tile.core.within(box)].any()]
    kept = [task.seams.mark(task.chunk.tiles[0], np.empty((0, 3)))]
    if tiles:
        found = engine().find([patch.pixels[tile.box.within(box)] for tile in tiles], task.threshold)
        for tile, points in zip(tiles, found, strict=True):
            points[:, :2] += tile.box[:2]
            kept.append(task.seams.mark(tile, points[:, :3]))
    points = np.concatenate(kept)
    around_px = points[:, None, :2] - box[:2] + task.rim_px * _CROSS
    columns, rows = around_px.clip(0, (box.width - 1, box.height - 1)).astype(int).T
    points = points[ground[rows, columns].all(axis=0)]
    searched_px = outline(ground[core.within(box)], Affine.translation(core.left, core.top))
    if task.area_px is not None:
        points = points[shapely.intersects_xy(task.area_px, points[:, 0], points[:, 1])]
        searched_px = polygons(searched_px.intersection(task.area_px))
    step_px = task.thumbnail_step_px
    return Found(points, searched_px, thumbnail(patch.crop(core, box), core, step_px) if step_px else None)


def merge(parts: Iterable[Found], seams: Seams = _CORES_ONLY) -> Found:
    """Join chunks that were searched with these `seams`, in reading order: top to bottom."""
    parts = list(parts)
    points = seams.join(np.concatenate([part.points for part in parts] or [np.empty((0, 3))]))
    searched_px = polygons(shapely.union_all([part.searched_px for part in parts]))
    return Found(points[np.lexsort((points[:, 0], points[:, 1]))], searched_px)
