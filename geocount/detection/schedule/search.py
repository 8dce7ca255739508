"""The unit of work: read a few chunks of an image and find their trees."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine

from geocount.arrays import Array, Mask
from geocount.detection.seams import Seams
from geocount.engines.engine import Engine
from geocount.errors import InputError
from geocount.model.card import Card
from geocount.points.detections import Detections
from geocount.raster.collar import without_specks
from geocount.raster.grid import Box
from geocount.raster.pictures import thumbnail
from geocount.raster.reader import Image, Patch, Resampled
from geocount.raster.tiling import ALIGN_PX, OVERLAP_PX, Chunk, FewShapes, Tile, Tiling, WholeTiles
from geocount.vector.areas import outline

_CROSS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
# A thinner sliver of a crown cannot be told from its shadow.
_LEAST_SHOWN_RADII = 0.75


class Orientation(NamedTuple):
    """How a tile is shown to the network: flipped along these axes, and then perhaps mirrored in its diagonal."""

    flip_x: bool = False
    flip_y: bool = False
    transpose: bool = False

    def apply(self, pixels: Array) -> Array:
        flipped = pixels[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
        return flipped.transpose(1, 0, 2) if self.transpose else flipped

    def undo(self, trees: Detections, box: Box) -> Detections:
        """From the pixels that the network saw to those of the image in which `box` lies."""
        xy = trees.xy[:, ::-1] if self.transpose else trees.xy
        xy = np.where((self.flip_x, self.flip_y), (box.width, box.height) - xy, xy)
        return replace(trees, xy=xy + box[:2])


UPRIGHT = Orientation()


@dataclass(frozen=True)
class Task:
    """`model` is the SHA-256 of the model to run. Points within `edge_px` of the imagery's edge are left out.

    With `keeps_cut_crowns`, a crown that the image's frame cuts gets its point in the middle of the part that shows.
    """

    model: str
    image: Image
    chunks: tuple[Chunk, ...]
    threshold: float
    seams: Seams
    orientation: Orientation = UPRIGHT
    edge_px: float = 0
    keeps_cut_crowns: bool = False
    outlines_imagery: bool = False
    # Working pixels to one of the preview's, if there is to be a preview.
    thumbnail_step_px: int | None = None

    @property
    def tiles(self) -> list[Tile]:
        return [tile for chunk in self.chunks for tile in chunk.tiles]


class Found(NamedTuple):
    """Each tile's trees and the imaged pixels of its core; then, if asked for, each chunk's outline and picture."""

    trees: list[Detections]
    imaged_px: list[int]
    imagery_px: list[shapely.MultiPolygon]
    thumbnails: list[Array]


def tiling_for(card: Card, tile_px: int | None = None, stride_px: int | None = None) -> Tiling:
    """The tiling asked for, with the model's own for what is not."""
    if card.tile_independent and tile_px is None and stride_px is None:
        return FewShapes()
    own_px = card.method_options.tile_px
    if own_px and tile_px not in (None, own_px):
        raise InputError(f"--tile cannot be {tile_px}, as this {card.method} model takes only {own_px}; leave it out.")
    tile_px = (own_px or Tiling.tile_px) if tile_px is None else tile_px
    asked = Tiling(tile_px, tile_px - (OVERLAP_PX // 2 if own_px else OVERLAP_PX) if stride_px is None else stride_px)
    # Attention makes a token depend on its window, so windows keep their places on the working grid.
    return _Windows(card.tile_px, card.tile_px - 2 * ALIGN_PX) if card.foundation and card.tile_px else asked


class _Windows(WholeTiles):
    """Tiles of the frozen encoder's size, with a rim narrower than a user may ask for."""

    def __post_init__(self) -> None:
        pass


def search(task: Task, engine: Callable[[], Engine], stop: threading.Event | None = None) -> Found:
    """`engine` is called only once there are pixels, so that reading goes on while it loads."""
    found = Found([], [], [], [])
    pictures: list[Array] = []
    wanted: list[tuple[int, Tile, Mask]] = []
    for chunk, patch in zip(task.chunks, _read(task, stop), strict=True):
        box, core = chunk.box, chunk.core
        imaged = without_specks(patch.valid)
        for tile in chunk.tiles:
            imaged_px = int(np.count_nonzero(imaged[tile.core.within(box)]))
            if imaged_px:
                wanted.append((len(found.trees), tile, imaged[tile.box.within(box)]))
                pictures.append(task.orientation.apply(patch.pixels[tile.box.within(box)]))
            found.trees.append(Detections.none())
            found.imaged_px.append(imaged_px)
        if task.outlines_imagery:
            found.imagery_px.append(outline(imaged[core.within(box)], Affine.translation(core.left, core.top)))
        if task.thumbnail_step_px:
            found.thumbnails.append(thumbnail(patch.crop(core, box), core, task.thumbnail_step_px))

    answers = engine().find(pictures, task.threshold, stop) if pictures else []
    for (at, tile, imaged), answer in zip(wanted, answers, strict=True):
        trees = task.orientation.undo(answer, tile.box)
        if task.keeps_cut_crowns:
            trees = _within_frame(trees, task.image.grid.box)
        on_imagery = _on_imagery(trees.xy - tile.box[:2], imaged, task.edge_px)
        found.trees[at] = trees[on_imagery & task.seams.reach(tile).holds(trees.xy)]
    return found


def _read(task: Task, stop: threading.Event | None) -> Iterator[Patch]:
    """A file stays open from one chunk to the next."""
    with task.image.open(stop) if isinstance(task.image, Resampled) else nullcontext() as reader:
        read = reader.read if reader else partial(task.image.read, stop=stop)
        for chunk in task.chunks:
            yield read(chunk.box)


def _within_frame(trees: Detections, frame: Box) -> Detections:
    radius_px = trees.crown[:, None] / 2
    low_px = np.maximum(trees.xy - radius_px, frame[:2])
    high_px = np.minimum(trees.xy + radius_px, frame[2:])
    shows = (high_px - low_px > _LEAST_SHOWN_RADII * radius_px).all(axis=1)
    return replace(trees, xy=(low_px + high_px) / 2)[shows]


def _on_imagery(points_px: Array, imaged: Mask, edge_px: float) -> Mask:
    around_px = points_px[:, None] + edge_px * _CROSS
    last_px = np.subtract(imaged.shape[::-1], 1)
    columns, rows = around_px.clip(0, last_px).astype(int).T
    inside: Mask = imaged[rows, columns].all(axis=0)
    return inside


def joined(tasks: Sequence[Task], results: Sequence[Found]) -> Detections:
    """The trees of tasks that tile one image, each tree once."""
    if not tasks:
        return Detections.none()
    tiles = [*task.tiles for task in tasks]
    trees, imaged_px = [*found.trees for found in results], [*found.imaged_px for found in results]
    # A tile with no imagery in its core was never searched, and so has no vote.
    return tasks[0].seams.join(list(compress(tiles, imaged_px)), list(compress(trees, imaged_px)))
