"""Places with room for one more tree, and trees all around. Finding them needs no rows, so it works on terraces."""

import numpy as np
from pandas import Series
from scipy.spatial import Delaunay

from geocount.arrays import Array, Mask
from geocount.points.neighbours import unrivalled
from geocount.surveying.point_set import PointSet, to_xy

# Lengths are in local spacings. A hole is an empty circle with a radius between these. On real estates the first takes
# in 19 of 20 places where a palm stood; past the second it is open ground, where only rows can tell the sites.
_RADIUS = (0.81, 1.35)
# Of circles that overlap, the one nearest to this size is where a tree stood.
_LIKELIEST_RADIUS = 1.0
# Square patterns and wide rows leave large circles everywhere, so a hole must also be this many times the usual one.
_LEAST_RISE = 1.1
_LOCAL_TREES = 12
# Holes closer together than this are one.
_APART = 0.7
# The trees and holes within this distance must leave no wider view out than this, which a road or an edge would.
_RING, _WIDEST_VIEW = 1.7, np.radians(145)
# At least this many of those are trees, and nearly at their usual distance.
_FEWEST_TREES, _TREES_WITHIN = 4, 1.5
_RING_MEMBERS = 8


def local_spacing_m(trees: PointSet) -> Array:
    """For each tree, the mean distance to its three nearest, which one twin or one gap hardly moves."""
    spacing_m: Array = np.abs(trees.offsets[:, :3]).mean(axis=1)
    return spacing_m


def find_holes(trees: PointSet, among: Mask) -> tuple[Array, Array]:
    """The holes beside the trees that `among` marks, and the spacing around each."""
    triangles = _triangles(trees, among)
    if not len(triangles):
        return np.empty(0, complex), np.empty(0)
    centres, radius_m = _circles(trees.places[triangles])
    usual_radius_m = Series(np.repeat(radius_m, 3)).groupby(triangles.ravel()).median().reindex(range(len(trees)))

    own_spacing_m = local_spacing_m(trees)
    # Most circles are plainly too small, and need no look at their surroundings.
    likely = (radius_m > _RADIUS[0] ** 2 * own_spacing_m[triangles].min(axis=1)) & np.isfinite(radius_m)
    centres = centres[likely & among[triangles].any(axis=1)]
    radius_m = trees.distance_to(centres)
    near = trees.around(centres, 2 * _LOCAL_TREES)
    spacing_m = np.median(own_spacing_m[near[:, :_LOCAL_TREES]], axis=1)
    roomy = (radius_m > _RADIUS[0] * spacing_m) & (radius_m < _RADIUS[1] * spacing_m)
    roomy &= radius_m > _LEAST_RISE * np.percentile(
        usual_radius_m.fillna(np.inf).to_numpy()[near], 25, axis=1, method="lower"
    )
    roomy &= np.abs(trees.places[near[:, _FEWEST_TREES - 1]] - centres) < _TREES_WITHIN * spacing_m
    centres, radius_m, spacing_m = centres[roomy], radius_m[roomy], spacing_m[roomy]

    likeliest = distinct(centres, -np.abs(radius_m / spacing_m - _LIKELIEST_RADIUS), _APART * spacing_m)
    centres, spacing_m = centres[likeliest], spacing_m[likeliest]
    enclosed = _enclosed(trees, centres, spacing_m)
    return centres[enclosed], spacing_m[enclosed]


def _triangles(trees: PointSet, among: Mask) -> Array:
    """Delaunay's, over these trees and their neighbours. The circle through a triangle's corners holds no tree."""
    corners = np.union1d(np.flatnonzero(among), trees.neighbours[among]) if among.any() else np.empty(0, int)
    if len(corners) < _FEWEST_TREES:
        return np.empty((0, 3), int)
    places = trees.places[corners] - trees.places[corners].mean()
    # A frame around them lets Qhull take trees that stand in one line.
    frame = 2 * (np.abs(places).max() + 1) * 1j ** np.arange(4)
    simplices = Delaunay(to_xy(np.r_[places, frame])).simplices
    triangles: Array = corners[simplices[(simplices < len(corners)).all(axis=1)]]
    return triangles


def _circles(corners: Array) -> tuple[Array, Array]:
    """The centre and radius of the circle through each triangle's corners."""
    first, second = (corners[:, 1:] - corners[:, :1]).T
    with np.errstate(divide="ignore", invalid="ignore"):  # corners in a line have none
        centre = (np.abs(first) ** 2 * second - np.abs(second) ** 2 * first) / (2j * (first.conj() * second).imag)
    return corners[:, 0] + centre, np.abs(centre)


def distinct(places: Array, rank: Array, apart_m: Array) -> Mask:
    """Of places nearer to each other than about their `apart_m`, the one that ranks highest."""
    keep = np.zeros(len(places), bool)
    # Plantings of about the same spacing are taken together.
    size_class = np.round(4 * np.log2(apart_m))
    for size in np.unique(size_class):
        alike, radius_m = np.flatnonzero(np.abs(size_class - size) <= 2), 2 ** (size / 4)
        while len(alike):
            best = unrivalled(to_xy(places[alike]), rank[alike], radius_m)
            keep[alike[best & (size_class[alike] == size)]] = True
            # A place whose only rival has lost is in the running again.
            alike = alike[PointSet(places[alike[best]]).distance_to(places[alike]) > radius_m]
    return keep


def _enclosed(trees: PointSet, holes: Array, spacing_m: Array) -> Mask:
    standing = PointSet(np.r_[trees.places, holes])
    offsets = standing.places[standing.around(holes, _RING_MEMBERS + 1)[:, 1:]] - holes[:, None]
    ring = np.where(np.abs(offsets) < _RING * spacing_m[:, None], offsets, offsets[:, :1])
    bearings = np.sort(np.angle(ring), axis=1)
    widest_view = np.diff(bearings, axis=1, append=bearings[:, :1] + 2 * np.pi).max(axis=1)
    enclosed: Mask = widest_view < _WIDEST_VIEW
    return enclosed
