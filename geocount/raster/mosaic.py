"""One or more files, opened as a single image with named, scaled bands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from geocount.arrays import Array
from geocount.files import digest
from geocount.raster.bands import RGB, choose_bands, name_bands
from geocount.raster.grid import Box, Grid, on_earth
from geocount.raster.header import MAX_SIDE_PX, Header
from geocount.raster.radiometry import sample, value_range
from geocount.raster.sources import RasterError


class Block(NamedTuple):
    """A file, the numbers of the bands to read from it, and the pixels that it fills in its mosaic."""

    header: Header
    box: Box
    bands: tuple[int, ...]
    alpha: int | None


@dataclass(frozen=True)
class Mosaic:
    """A description, cheap to send to a worker. `ranges` holds each band's values for 0 and 255."""

    grid: Grid
    blocks: tuple[Block, ...]
    band_names: tuple[str, ...]
    ranges: tuple[tuple[float, float], ...]
    white_collar: bool
    sample_digest: str
    imaged_share: float

    @property
    def header(self) -> Header:
        return self.blocks[0].header


def open_mosaic(
    headers: Sequence[Header], wanted: Sequence[str] | None = None, numbers: Sequence[int] | None = None
) -> Mosaic:
    """Join `headers`, all of one data type, on the pixels of the one that covers most ground.

    Where they overlap, the earlier wins. See `choose_bands` for the other arguments.
    """
    base = max(
        (header.grid for header in headers), key=lambda grid: grid.width * grid.height * (grid.resolution_m or 1) ** 2
    )
    blocks, samples, looked_at, white_collar = [], [], 0, False
    for header in headers:
        values, count, white_edge = sample(header)
        names = name_bands(header, values)
        bands = choose_bands(header, names, wanted, numbers)
        wanted, chosen = tuple(bands), tuple(bands.values())
        alpha = names.index("alpha") + 1 if "alpha" in names else None
        if alpha in chosen:
            alpha = None
        if alpha:
            values = values[:, values[alpha - 1] > 0]
        blocks.append(Block(*_place(header, base), chosen, alpha))
        samples.append(values[np.subtract(chosen, 1), :: len(headers)])
        looked_at += count // len(headers)
        white_collar |= white_edge or (header.dtype, header.nodata) in (("uint8", 255), ("uint16", 65535))

    extent = Box.union([block.box for block in blocks])
    if max(extent.width, extent.height) > MAX_SIDE_PX:
        raise RasterError(headers[0].source, f"joins a mosaic over {MAX_SIDE_PX:,} pixels across; end -o with /.")
    shift = np.array(extent[:2] * 2)
    assert wanted is not None
    return Mosaic(
        _subgrid(base, extent),
        tuple(block._replace(box=Box(*map(int, block.box - shift))) for block in blocks),
        tuple(wanted),
        _ranges(wanted, np.concatenate(samples, axis=1)),
        white_collar,
        digest(extent.width, extent.height, *(values.tobytes() for values in samples)),
        sum(values.shape[1] for values in samples) / max(looked_at, 1),
    )


def _subgrid(grid: Grid, box: Box) -> Grid:
    transform = grid.transform @ Affine.translation(box.left, box.top)
    return replace(grid, width=box.width, height=box.height, transform=transform)


def corners_on(other: Grid, grid: Grid) -> Array:
    return grid.to_pixels(other.to_map(other.corners_px), other.crs)


def _place(header: Header, grid: Grid) -> tuple[Header, Box]:
    """Where a file lies on `grid`. One whose pixels do not line up with the grid's is warped."""
    corners_px = corners_on(header.grid, grid)
    origin = corners_px[0].round()
    if np.abs(corners_px - origin - header.grid.corners_px).max() < 0.25:
        return header, Box.around(origin + header.grid.corners_px)
    box = Box.around(corners_px)
    return header.warped_to(_subgrid(grid, box)), box


def _ranges(names: Sequence[str], samples: Array) -> tuple[tuple[float, float], ...]:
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
            corners_px = corners_on(grids[index], grids[members[0]])
            if np.isfinite(corners_px).all():
                footprints[index] = shapely.Polygon(corners_px).buffer(margin_px / 2, join_style="mitre")
        pairs = shapely.STRtree(footprints[members]).query(footprints[members], "intersects")
        graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(members),) * 2)
        count, group_of = connected_components(graph, directed=False)
        groups += [[members[i] for i in np.flatnonzero(group_of == group)] for group in range(count)]
    return sorted(groups + [[index] for index, grid in enumerate(grids) if grid.plain])
