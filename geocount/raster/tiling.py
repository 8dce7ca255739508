"""Overlapping tiles, and the chunks of tiles that are read and scheduled together."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from geocount.errors import InputError
from geocount.raster.grid import Box

# The network's coarsest stride. Tiles start and end on it, so that every tiling sees the same cells.
ALIGN_PX = 16
OVERLAP_PX = 128
_MAX_TILE_PX = 4096
# Up to this size, one tile is less work than two that overlap.
_MOST_UNCUT_PX = 736
# Enough chunks to share out evenly among the cores, if they can be between these sizes.
_WANTED_CHUNKS, _CHUNK_SIDES_PX = 10, (768, 2304)
_MAX_CHUNK_PX = 16_000_000


class Tile(NamedTuple):
    """The network sees `box` and answers for `core`. The cores of a tiling cover each pixel once."""

    box: Box
    core: Box


@dataclass(frozen=True)
class Chunk:
    tiles: tuple[Tile, ...]

    @property
    def box(self) -> Box:
        return Box.union([tile.box for tile in self.tiles])

    @property
    def core(self) -> Box:
        return Box.union([tile.core for tile in self.tiles])


@dataclass(frozen=True)
class Tiling:
    tile_px: int = 512
    stride_px: int = tile_px - OVERLAP_PX

    def __post_init__(self) -> None:
        step = 2 * ALIGN_PX
        if self.tile_px % step or self.stride_px % step or not 0 < self.stride_px <= self.tile_px - 64:
            raise InputError(
                f"--tile {self.tile_px} with --stride {self.stride_px} cannot be used; "
                f"both must be multiples of {step}, with the stride at least 64 below the tile."
            )
        if self.tile_px > _MAX_TILE_PX:
            raise InputError(f"--tile {self.tile_px} is too large; use at most {_MAX_TILE_PX}.")

    def _spans(self, start: int, end: int) -> list[tuple[int, int, int, int]]:
        """Along one axis: the start and end of each tile, then those of its core."""
        # Tiles overhang the raster, so that the network meets its edge as it meets a collar.
        first, limit = start - ALIGN_PX, start + math.ceil((end - start) / ALIGN_PX + 1) * ALIGN_PX
        count = 1 + max(0, math.ceil((limit - first - self.tile_px) / self.stride_px))
        origins = [first + index * self.stride_px for index in range(count)]
        seams = [start, *(origin + (self.tile_px - self.stride_px) // 2 for origin in origins[1:]), end]
        return [(o, min(o + self.tile_px, limit), *core) for o, core in zip(origins, pairwise(seams), strict=True)]

    def chunks(self, extent: Box, *, striped: bool = False, area_px: shapely.Geometry | None = None) -> list[Chunk]:
        """Cover `extent`, row by row, leaving out tiles whose core misses `area_px`.

        A striped file decodes whole rows, so its chunks are as wide as memory allows.
        """
        columns, rows = self._spans(extent.left, extent.right), self._spans(extent.top, extent.bottom)
        side_px = np.clip(math.sqrt(extent.width * extent.height / _WANTED_CHUNKS), *_CHUNK_SIDES_PX)
        across = down = max(1, int(side_px) // self.stride_px)
        if striped:
            budget = max(1, _MAX_CHUNK_PX // self.stride_px**2)
            across = min(len(columns), max(1, budget // 2))
            down = max(1, min(down**2, budget) // across)
        shapely.prepare(area_px)
        chunks = []
        for row_group in _even_groups(rows, down):
            for column_group in _even_groups(columns, across):
                tiles = [
                    Tile(Box(x[0], y[0], x[1], y[1]), Box(x[2], y[2], x[3], y[3]))
                    for y in row_group
                    for x in column_group
                ]
                if area_px is not None:
                    tiles = [tile for tile in tiles if shapely.intersects(area_px, shapely.box(*tile.core))]
                if tiles:
                    chunks.append(Chunk(tuple(tiles)))
        return chunks


class WholeTiles(Tiling):
    """The last tile of a row or column overhangs the raster by as much as it must to be like the others."""

    def _spans(self, start: int, end: int) -> list[tuple[int, int, int, int]]:
        return [(first, first + self.tile_px, *core) for first, _, *core in super()._spans(start, end)]  # type: ignore[misc]


class FewShapes(WholeTiles):
    """For a network that takes any size. An engine spends as long on a new size as on three tiles."""

    def _spans(self, start: int, end: int) -> list[tuple[int, int, int, int]]:
        if end - start > _MOST_UNCUT_PX:
            return super()._spans(start, end)
        side_px = math.ceil((end - start) / (2 * ALIGN_PX) + 1) * 2 * ALIGN_PX
        return [(start - ALIGN_PX, start - ALIGN_PX + side_px, start, end)]


def _even_groups[T](items: list[T], most: int) -> list[list[T]]:
    cuts = np.linspace(0, len(items), math.ceil(len(items) / most) + 1).round().astype(int)
    return [items[start:end] for start, end in pairwise(cuts)]
