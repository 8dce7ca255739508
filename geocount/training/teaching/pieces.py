"""The labelled ground, cut into pieces that one window of the network covers, each at its own resolution."""

import math
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, product

import numpy as np
import shapely
from dask.system import CPU_COUNT

from geocount.methods.options import WINDOW_PX
from geocount.options import Length
from geocount.points.neighbours import tree_spacing
from geocount.raster.grid import Box, Grid
from geocount.raster.mosaic import Mosaic
from geocount.raster.reader import Patch, Resampled
from geocount.training.data.dataset import CheckedPatch, Labelled
from geocount.training.data.prepare import to_scene
from geocount.training.data.scene import Scene
from geocount.vector.areas import polygons

FOLDS = 3
# More ground than this is better served by full training.
_MOST_PIECES = 120
# In working pixels. The smaller ones are for ground so small that it would not give every fold a piece with trees.
_SIDES_PX = (116, 58, 29)
# A tree on a patch's very edge may or may not have been clicked, so this rim neither teaches nor is scored.
_RIM_PX = 3
# This many labels tell their own spacing. Where it lies outside these multiples of the spacing that the model
# likes, it took saplings for grass or a crown for a grove, and the labels set the resolution.
_FEWEST_FOR_SPACING, _SPACING_RANGE = 6, (0.6, 3.5)
_MOST_ENLARGEMENT = 2.5
# A turned and reduced window reaches this far from its middle.
_CONTEXT_PX = WINDOW_PX


@dataclass(frozen=True)
class Piece:
    """`weight` is how many like it the site has, or NaN."""

    raster: Labelled
    image: Resampled
    weight: float


def cut_pieces(rasters: list[Labelled], mosaics: list[Mosaic], spacing: Length, spacing_px: float) -> list[Piece]:
    """`spacing_px` is how far apart the model likes its trees. There are none if the ground does not suit teaching."""
    wholes = []
    for raster, mosaic in zip(rasters, mosaics, strict=True):
        for patch in raster.patches or [CheckedPatch(raster.ground_px, math.nan, math.nan)]:
            own = replace(raster, ground_px=patch.ground_px)
            image = Resampled.at(mosaic, _resolution(own, patch.resolution, spacing, spacing_px))
            if raster.patches:
                own = replace(own, ground_px=_without_rim(own, _RIM_PX * float(image.across)))
            wholes.append(Piece(own, image, patch.weight))
    for side_px in _SIDES_PX:
        if sum(whole.raster.ground_px.area / (side_px * whole.image.across) ** 2 for whole in wholes) > _MOST_PIECES:
            break
        pieces = [*_cut(whole, side_px) for whole in wholes]
        if len(pieces) <= _MOST_PIECES and sum(piece.raster.label_count > 0 for piece in pieces) >= FOLDS:
            return pieces
    return []


def _without_rim(raster: Labelled, rim_px: float) -> shapely.MultiPolygon:
    """The raster's own edge leaves no doubt, so the ground still reaches that."""
    around = shapely.box(*raster.header.grid.box).difference(raster.ground_px.buffer(0.5, join_style="mitre"))
    return polygons(raster.ground_px.difference(around.buffer(rim_px, join_style="mitre")))


def _resolution(raster: Labelled, detected_at: float, spacing: Length, spacing_px: float) -> Length:
    """That at which `detect` works on this ground, if it is known and fits the labels."""
    labels = raster.points_px[shapely.intersects_xy(raster.ground_px, raster.points_px)] * raster.unit_per_px
    own_spacing = tree_spacing([labels]) if len(labels) >= _FEWEST_FOR_SPACING else None
    size = (own_spacing or spacing.value) / spacing_px
    low, high = _SPACING_RANGE
    if detected_at > 0 and (own_spacing is None or low <= size / detected_at <= high):
        size = detected_at
    return Length(max(float(size), max(raster.unit_per_px) / _MOST_ENLARGEMENT), spacing.unit)


def _cut(whole: Piece, side_px: int) -> Iterator[Piece]:
    side = side_px * np.array([whole.image.across, whole.image.down], float)
    ground_px = whole.raster.ground_px
    # Bits of ground that lie close together are cut as one.
    for cluster in polygons(ground_px.buffer(side[0] / 4, quad_segs=2)).geoms:
        ground = ground_px.intersection(cluster)
        low, high = np.reshape(ground.bounds, (2, 2))
        xs, ys = (np.linspace(low[axis], high[axis], math.ceil((high - low)[axis] / side[axis]) + 1) for axis in (0, 1))
        for (top, bottom), (left, right) in product(pairwise(ys), pairwise(xs)):
            part = polygons(ground.intersection(shapely.box(left, top, right, bottom)))
            if not part.is_empty:
                yield replace(whole, raster=replace(whole.raster, ground_px=part))


@dataclass(frozen=True, eq=False)
class _Excerpt:
    """An image of which only `box` is held."""

    grid: Grid
    box: Box
    patch: Patch

    def read(self, box: Box, stop: threading.Event | None = None) -> Patch:
        wanted, held = Patch.blank(box, self.patch.pixels.shape[2]), box.clip(self.box)
        if not held.empty:
            wanted.pixels[held.within(box)], wanted.valid[held.within(box)] = self.patch.crop(held, self.box)
        return wanted


def middle_of(scene: Scene) -> tuple[int, int]:
    x, y = np.reshape(scene.ground_px.bounds, (2, 2)).mean(axis=0).round().astype(int).tolist()
    return x, y


def read_pieces(pieces: list[Piece], dropped: Counter[str]) -> list[Scene]:
    """Each piece with its surroundings in memory, and without the labels that lie on no imagery."""

    def read(group: list[Piece]) -> list[Scene]:
        image = group[0].image.through_overview()
        scenes = [to_scene(piece.raster, group[0].image) for piece in group]
        box = Box.union([Box(*middle_of(scene) * 2).grow(_CONTEXT_PX) for scene in scenes])
        excerpt = _Excerpt(image.grid, box, image.read(box))
        return [replace(scene, image=excerpt).only(box.holds(scene.points_px)) for scene in scenes]

    # A file that decodes from its start for any part of it is read once for all its pieces.
    groups = [
        list(group)
        for _, group in groupby(
            pieces, lambda piece: piece.image if piece.image.mosaic.header.sequential else id(piece)
        )
    ]
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        scenes = [*group for group in pool.map(read, groups)]
    return [_on_imagery(scene, dropped) for scene in scenes]


def _on_imagery(scene: Scene, dropped: Counter[str]) -> Scene:
    assert isinstance(scene.image, _Excerpt)
    columns, rows = (scene.points_px - scene.image.box[:2]).astype(int).T
    imaged = scene.image.patch.valid[rows, columns]
    dropped["on nodata"] += int(scene.on_ground(scene.points_px[~imaged]).sum())
    return scene.only(imaged)
