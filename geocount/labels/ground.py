"""Working out which ground is fully labelled, from the labels alone."""

from collections.abc import Sequence

import numpy as np
import shapely
from scipy.spatial import Delaunay

from geocount.arrays import Array
from geocount.raster.grid import Grid
from geocount.vector.areas import polygons

# Below 1.41, so that on a square grid no edge passes over a tree that was skipped at the rim.
_EDGE_LIMIT = 1.38
# Enclosed clearings of up to about this many planting places count as labelled.
_CLEARING_TREES = 16
# Stops short of the next tree, which may be unlabelled.
_RIM_SHARE = 0.5
# Rows lie at most this many times as far apart as the trees in them.
_WIDEST_ROWS = 4

_MIN_TILES = 4
_MAX_TILE_SIDE_PX = 2560
# Over all the tiles, each ninth of a tile holds at least this share of the mean number of labels.
_LEAST_NINTH_SHARE = 0.25


def labelled_ground(points: Array, spacing: float) -> shapely.MultiPolygon:
    """The ground between neighbouring labels, the small clearings that they enclose, and a narrow rim."""
    rim = _RIM_SHARE * spacing
    discs = np.asarray(shapely.buffer(shapely.points(points), rim, quad_segs=3))
    on_a_line = len(points) < 4 or np.linalg.matrix_rank(points - points[0], tol=1e-6 * spacing) < 2
    if on_a_line:
        return polygons(shapely.union_all(discs))
    triangles = points[Delaunay(points - points.mean(axis=0)).simplices]
    longest = np.linalg.norm(triangles - np.roll(triangles, 1, axis=1), axis=2).max(axis=1)
    # Measured on the triangles, as rows may lie much further apart than the trees in a row.
    usual = min(float(np.median(longest)), _WIDEST_ROWS * spacing)
    mesh = shapely.coverage_union_all(shapely.polygons(triangles[longest <= _EDGE_LIMIT * usual]))
    mesh = shapely.make_valid(mesh).buffer(rim, quad_segs=3)
    shapely.prepare(mesh)
    lone = discs[~shapely.contains_xy(mesh, points[:, 0], points[:, 1])]
    filled = [_fill_holes(part, _CLEARING_TREES * usual**2) for part in polygons(mesh).geoms]
    return polygons(shapely.union_all([*filled, *lone]))


def _fill_holes(polygon: shapely.Polygon, largest_area: float) -> shapely.Polygon:
    holes = [hole for hole in polygon.interiors if shapely.Polygon(hole).area > largest_area]
    return shapely.Polygon(polygon.exterior, holes)


def is_tile(grid: Grid) -> bool:
    return max(grid.width, grid.height) <= _MAX_TILE_SIDE_PX


def are_whole_tiles(grids: Sequence[Grid], points_px: Sequence[Array]) -> bool:
    """Whether these look like a dataset's tiles: several small images, labelled out to every corner."""
    if len(grids) < _MIN_TILES or not all(map(is_tile, grids)):
        return False
    shares = np.concatenate([points / (grid.width, grid.height) for grid, points in zip(grids, points_px, strict=True)])
    cells = np.histogram2d(shares[:, 0], shares[:, 1], bins=3, range=((0, 1), (0, 1)))[0]
    return bool(cells.min() > _LEAST_NINTH_SHARE * cells.mean())
