"""One or more files, opened as a single image with named, scaled bands."""

import statistics
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from geocount.arrays import Array
from geocount.files import digest
from geocount.raster.bands import RGB
from geocount.raster.collar import BLACK, WHITE, Colour
from geocount.raster.grid import Box, Grid, on_earth
from geocount.raster.header import MAX_SIDE_PX, Header
from geocount.raster.members import Member, sample_member
from geocount.raster.radiometry import Range, to_bytes, value_range
from geocount.raster.sources import RasterError

# A file within this of the mosaic's pixels is read as it is.
_ALIGNED_PX = 0.25
# Blocks of one export shade into each other in brightness. A step this large shows a change of scale.
_SCALE_STEP = 3


class Block(NamedTuple):
    """A file, the pixels that it fills in its mosaic, and the numbers and value ranges of the bands to read."""

    header: Header
    box: Box
    bands: tuple[int, ...]
    alpha: int | None
    ranges: tuple[Range, ...]


@dataclass(frozen=True)
class Mosaic:
    """A description, cheap to send to a worker.

    `ranges` holds each band's values for 0 and 255 in most of the blocks. `collars` are the colours, after
    scaling, that may fill empty ground.
    """

    grid: Grid
    blocks: tuple[Block, ...]
    band_names: tuple[str, ...]
    ranges: tuple[Range, ...]
    collars: tuple[Colour, ...]
    sample_digest: str

    @property
    def header(self) -> Header:
        return self.blocks[0].header

    @cached_property
    def version(self) -> str:
        """Differs whenever its pixels may."""
        return digest(self, [block.header.stamp for block in self.blocks])

    @property
    def green_for_blue(self) -> bool:
        numbers = dict(zip(self.band_names, self.blocks[0].bands, strict=True))
        return "blue" in numbers and numbers["blue"] == numbers.get("green")


def open_mosaic(
    headers: Sequence[Header], wanted: Sequence[str] | None = None, numbers: Sequence[int] | None = None
) -> Mosaic:
    """Where the files overlap, the earlier wins. See `choose_bands` for the other arguments."""
    first = sample_member(headers[0], wanted, numbers, len(headers))
    others = (sample_member(header, wanted or tuple(first.bands), numbers, len(headers)) for header in headers[1:])
    return join_members([first, *others])


def join_members(members: list[Member]) -> Mosaic:
    """Join files, all of one data type, on the pixels of the one that covers most ground."""
    headers, names = [member.header for member in members], tuple(members[0].bands)
    base = max((header.grid for header in headers), key=_ground_area)
    places = [_place(header, base) for header in headers]
    extent = Box.union([box for _, box in places])
    if max(extent.width, extent.height) > MAX_SIDE_PX:
        raise RasterError(headers[0].source, f"joins a mosaic over {MAX_SIDE_PX:,} pixels across; end -o with /.")

    ranges = _member_ranges(names, members)
    blocks, collars = [], {BLACK}
    for (header, box), member, own_ranges in zip(places, members, ranges, strict=True):
        box = box.moved(-extent.left, -extent.top)
        blocks.append(Block(header, box, tuple(member.bands.values()), member.alpha, own_ranges))
        if member.samples.white_edge or (header.dtype, header.nodata) in (("uint8", 255), ("uint16", 65535)):
            collars.add(WHITE)
        if member.samples.border is not None:
            collars.add(tuple(to_bytes(member.samples.border[:, None, None], own_ranges).ravel()[:3].tolist()))
    samples = [member.samples for member in members]
    return Mosaic(
        _subgrid(base, extent),
        tuple(blocks),
        names,
        statistics.mode(ranges),
        tuple(sorted(collars)),
        digest(extent.width, extent.height, *(own.values.tobytes() for own in samples)),
    )


def _member_ranges(names: Sequence[str], members: list[Member]) -> list[tuple[Range, ...]]:
    """Files share their ranges, which leaves no seam, unless they were saved on different scales."""
    levels = sorted(member.brightness for member in members if member.brightness)
    steps = [brighter for darker, brighter in pairwise(levels) if brighter > _SCALE_STEP * darker > 0]
    usual = statistics.median_high(levels or [0])
    scales = [bisect(steps, member.brightness or usual) for member in members]
    samples = defaultdict(list)
    for scale, member in zip(scales, members, strict=True):
        samples[scale].append(member.samples.values)
    ranges = {scale: _ranges(names, np.concatenate(own, axis=1)) for scale, own in samples.items()}
    return [ranges[scale] for scale in scales]


def _ground_area(grid: Grid) -> float:
    return grid.width * grid.height * (grid.resolution_m or 1) ** 2


def _subgrid(grid: Grid, box: Box) -> Grid:
    transform = grid.transform @ Affine.translation(box.left, box.top)
    return replace(grid, width=box.width, height=box.height, transform=transform)


def _place(header: Header, grid: Grid) -> tuple[Header, Box]:
    """Where a file lies on `grid`. One whose pixels do not line up with the grid's is warped."""
    corners_px = grid.corners_of(header.grid)
    origin = corners_px[0].round()
    if np.abs(corners_px - origin - header.grid.corners_px).max() < _ALIGNED_PX:
        return header, Box.around(origin + header.grid.corners_px)
    box = Box.around(corners_px)
    return header.warped_to(_subgrid(grid, box)), box


def _ranges(names: Sequence[str], samples: Array) -> tuple[Range, ...]:
    # The colours share a scale, which keeps their balance; NIR is often several times as bright.
    colour = value_range(samples[[name in RGB for name in names]], colour=True)
    return tuple(
        colour if name in RGB else value_range(band, colour=False) for name, band in zip(names, samples, strict=True)
    )


def touching_groups(grids: Sequence[Grid], margin_px: float) -> list[list[int]]:
    """Indices of the grids, grouped where they lie within `margin_px`. A negative margin demands overlap."""
    if len(grids) == 1:  # which spares a single raster the import of scipy
        return [[0]]

    footprints = np.full(len(grids), None)
    groups = []
    for earthly in (True, False):
        members = [i for i, grid in enumerate(grids) if not grid.plain and on_earth(grid.crs) == earthly]
        if not members:
            continue
        for index in members:
            corners_px = grids[members[0]].corners_of(grids[index])
            if np.isfinite(corners_px).all():
                footprints[index] = shapely.Polygon(corners_px).buffer(margin_px / 2, join_style="mitre")
        pairs = shapely.STRtree(footprints[members]).query(footprints[members], "intersects")
        graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(members),) * 2)
        count, group_of = connected_components(graph, directed=False)
        groups += [[members[i] for i in np.flatnonzero(group_of == group)] for group in range(count)]
    return sorted(groups + [[index] for index, grid in enumerate(grids) if grid.plain])
