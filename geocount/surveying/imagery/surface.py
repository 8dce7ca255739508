"""What covers the ground at a place: canopy, open ground, or something that does not belong in a planting.

No colour is assumed. In each window, the trees show what canopy is like, and the places between them what ordinary
ground is like. Roads, roofs, yards and water are like neither, and lack the trees' colour.
"""

import cv2
import numpy as np

from geocount.arrays import Array, Mask
from geocount.raster.reader import Patch
from geocount.surveying.imagery.rays import HEADINGS, SHADOW_OFFSET, pixel_measures, roughness_of
from geocount.surveying.point_set import PointSet, pick

_MEASURES = 4
# For each place: the shares of its ground that are not canopy, that are bare, and that are foreign but lush; the
# length in spacings of the bare ground that it lies on; and its mean measures, against those of the trees nearby.
SURFACE = np.dtype([("open", "f4"), ("bare", "f4"), ("lush", "f4"), ("length", "f4"), ("measures", "f4", _MEASURES)])

# Cells are blurred until single fronds and their shadows vanish, while a track still shows.
_CELLS_PER_SPACING, _BLUR_CELLS = 14, 0.9
_FEWEST_TREES = 6
# In crown diameters from a tree's centre: where canopy is sampled.
_ON_CROWN = np.r_[0, 0.15 * HEADINGS[::4], 0.3 * HEADINGS[1::2]]
# In spacings: ordinary ground is sampled this far from each tree, and light is taken as even over this width.
_BETWEEN_TREES, _EVEN_LIGHT = 0.55, 3
# In spacings: the radius of a planting site, and the widest overhang of crowns that does not break a road.
_SITE_RADIUS, _OVERHANG = 0.25, 0.25
# In standard deviations: what is this far from the canopy is open, and foreign if also that far from ordinary ground.
_UNLIKE_CANOPY, _UNLIKE_GROUND = 4.5, (3, 4, 6, 9, np.inf)
# Some examples fall on a road or in a gap, so only this share of them, the most typical, are learnt from.
_TYPICAL_SHARE = 0.85
# The least scatter of each measure, so that JPEG noise on a flat colour is not taken for something.
LEAST_SCATTER = np.array([0.03, 0.003, 0.003, 0.05])
# Shares of the trees' own colour: bare ground has less than the first, and lush growth more than the second.
_BARE_BELOW, _LUSH_ABOVE = 0.3, 1.5
# If over this share of the ground around the trees is bare for this many spacings, that is how they are grown, as on
# sprayed strips. Foreign ground must then be further from ordinary.
_MOST_ON_ROADS, _LONG = 0.1, 2.4
# Roughness is a share of brightness, and its logarithm needs a floor.
_SMOOTHEST = 0.005


def unknown_surface(count: int) -> Array:
    return np.full(count, np.nan, SURFACE)


def surface_at(patch: Patch, trees_px: Array, crown_px: float, spacing_px: float, places_px: Array) -> Array:
    """`trees_px` are all those in the patch, and `crown_px` their usual diameter."""
    surface = unknown_surface(len(places_px))
    if len(trees_px) < _FEWEST_TREES or not len(places_px):
        return surface
    cell_px = max(1, round(spacing_px / _CELLS_PER_SPACING))
    trees, spacing = trees_px / cell_px, spacing_px / cell_px
    # Blurring spreads the fill beyond the imagery's edge.
    valid = _in_cells(patch.valid.astype(np.uint8) * 255, cell_px) > 250
    on_crowns = _valid_cells(trees[:, None] + crown_px / cell_px * _ON_CROWN, valid)
    tries = trees[:, None] + _BETWEEN_TREES * spacing * HEADINGS
    between = _valid_cells(pick(tries, PointSet(trees).distance_to(tries).argmax(axis=1)), valid)
    if min(len(on_crowns[0]), len(between[0])) < _FEWEST_TREES:
        return surface

    pixels = np.ascontiguousarray(patch.pixels)
    bands = _in_cells(pixels, cell_px).reshape(*valid.shape, -1)
    brightness, first, second, roughness = pixel_measures(bands, _in_cells(roughness_of(pixels), cell_px))
    measures = np.dstack([np.log(brightness), first, second, np.log(roughness + _SMOOTHEST)])
    measures -= _local_mean(measures, on_crowns, _EVEN_LIGHT * spacing)
    is_open = valid & (_unlikeness(measures, measures[on_crowns]) > _UNLIKE_CANOPY)
    unlike_ground = _unlikeness(measures, measures[between]) * is_open
    tree_colour, around_trees = _share_of_colour(bands, bands[on_crowns]), _valid_cells(tries, valid)
    lush = (unlike_ground > _UNLIKE_GROUND[0]) & (tree_colour > _LUSH_ABOVE)
    for least in _UNLIKE_GROUND:
        bare = (unlike_ground > least) & (tree_colour < _BARE_BELOW)
        length = _lengths(bare, _OVERHANG * spacing) * bare / spacing
        if (length[around_trees] > _LONG).mean() <= _MOST_ON_ROADS:
            break

    radius = max(1, round(_SITE_RADIUS * spacing))
    down, across = np.nonzero(_disc(radius))
    rows = np.clip((places_px.imag / cell_px).astype(int)[:, None] + down - radius, 0, valid.shape[0] - 1)
    columns = np.clip((places_px.real / cell_px).astype(int)[:, None] + across - radius, 0, valid.shape[1] - 1)
    for name, mask in (("open", is_open), ("bare", bare), ("lush", lush)):
        surface[name] = mask[rows, columns].mean(axis=1)
    surface["length"] = length[rows, columns].max(axis=1)
    surface["measures"] = measures[rows, columns].mean(axis=1)
    return surface


def _in_cells(values: Array, cell_px: int) -> Array:
    cells = cv2.resize(values, None, fx=1 / cell_px, fy=1 / cell_px, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(cells.astype(np.float32), (0, 0), _BLUR_CELLS)


def _valid_cells(places: Array, valid: Mask) -> tuple[Array, Array]:
    """The rows and columns of those places that have imagery."""
    rows, columns = np.floor(places.imag.ravel()).astype(int), np.floor(places.real.ravel()).astype(int)
    shown = (rows >= 0) & (columns >= 0) & (rows < valid.shape[0]) & (columns < valid.shape[1])
    shown[shown] = valid[rows[shown], columns[shown]]
    return rows[shown], columns[shown]


def _local_mean(measures: Array, cells: tuple[Array, Array], width: float) -> Array:
    """Of the `cells` around each cell, so that a cloud's shadow cancels out. Far from any, of them all."""
    weight = np.zeros((*measures.shape[:2], 1), np.float32)
    weight[cells] = 1
    box, tiny = (int(width) | 1,) * 2, np.float32(1e-4)
    total, count = (cv2.blur(cv2.blur(values, box), box) for values in (measures * weight, weight))
    mean: Array = (total + tiny * np.median(measures[cells], axis=0)) / (count[..., None] + tiny)
    return mean


def _unlikeness(measures: Array, examples: Array) -> Array:
    """The Mahalanobis distance from the typical examples."""
    typical = examples
    for _ in range(4):
        mean, covariance = typical.mean(axis=0), np.cov(typical.T) + np.diag(LEAST_SCATTER**2)
        whitening = np.linalg.cholesky(np.linalg.inv(covariance)).astype(np.float32)
        distance = np.linalg.norm((examples - mean) @ whitening, axis=1)
        typical = examples[distance <= np.quantile(distance, _TYPICAL_SHARE)]
    unlikeness: Array = np.linalg.norm((measures - mean) @ whitening, axis=-1)
    return unlikeness


def _share_of_colour(bands: Array, crowns: Array) -> Array:
    """How far the crowns' brightest band, green or NIR, stands out in each cell, against how far it does there."""
    leaf_band = int(np.median(crowns, axis=0).argmax())

    def excess(levels: Array) -> Array:
        others = np.delete(levels, leaf_band, axis=-1).max(axis=-1, initial=0)
        share: Array = (levels[..., leaf_band] - others) / (levels.mean(axis=-1) + SHADOW_OFFSET)
        return share

    return excess(bands) / max(float(np.median(excess(crowns))), 1e-9)


def _disc(radius: int) -> Array:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def _lengths(mask: Mask, widest_break: float) -> Array:
    """For each cell, the length of the patch that it belongs to."""
    # Specks would string every patch together.
    solid = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _disc(1))
    radius = max(1, round(widest_break))
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(cv2.dilate(solid, _disc(radius)))
    length = np.hypot(boxes[:, cv2.CC_STAT_WIDTH] - 2 * radius, boxes[:, cv2.CC_STAT_HEIGHT] - 2 * radius)
    length[0] = 0
    by_cell: Array = length[labels.astype(int)]
    return by_cell
