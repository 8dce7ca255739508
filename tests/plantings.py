"""Planted and natural stands as bare points, with their truth. Places are complex numbers, in metres."""

from typing import NamedTuple

import numpy as np
import shapely
from helpers import area
from scipy.spatial import cKDTree

from geocount.points.matching import match
from geocount.surveying.point_set import to_places, to_xy
from geocount.synthetic.files import CRS, ORIGIN
from geocount.vector.writing import point_frame

# Step along the row, distance between rows, and each row's shift in steps (None: any).
LAYOUTS = {
    "triangular": (9, 9 * 3**0.5 / 2, 0.5),
    "square": (7, 7, 0),
    "wide rows": (4, 7, 0),
    "unaligned rows": (3, 7, None),
    "hedgerow": (1.5, 5, None),
    "double rows": (3, 4.5, 0),
    "staggered double rows": (3, 3.5, 0.5),
}
# The distance between the two rows of a pair.
TWINS = {"double rows": 2.5, "staggered double rows": 1.8}


class Stand(NamedTuple):
    """`cells` holds each tree's row and its place in it."""

    trees: np.ndarray
    cells: np.ndarray
    gaps: np.ndarray
    step_m: float


def plant(layout, seed, *, size=40, lost=0.05, jitter=0.08, bend=0, road=0, holes=False, angle=None):
    """A field `size` trees across. Rows wave by `bend` spacings, and a winding road is `road` spacings wide."""
    rng = np.random.default_rng(seed)
    step, gap, stagger = LAYOUTS[layout]
    room = (step * gap) ** 0.5
    half = size * room / 2
    row, place = np.mgrid[-size : size + 1, -2 * size : 2 * size + 1].reshape(2, -1)
    shift = rng.random(2 * size + 1)[row] if stagger is None else stagger * (row % 2)
    along = (place + shift) * step
    aside = row * gap - (row % 2) * (gap - TWINS.get(layout, gap))
    sites = along + 1j * (aside + bend * room * np.sin(along / (7 * room)))
    sites = (sites + complex(*rng.random(2)) * step) * np.exp(1j * (rng.uniform(0, np.pi) if angle is None else angle))
    planted = (np.abs(sites.real) < 1.1 * half) & (np.abs(sites.imag) < half / 1.1)
    turned = sites * np.exp(1j * rng.uniform(0, np.pi))
    planted &= np.abs(turned.imag - 1.5 * room * np.sin(turned.real / (8 * room))) >= road * room / 2
    gone = rng.random(len(sites)) < lost
    if holes:
        centres = np.flatnonzero(planted & (np.abs(sites) < 0.75 * half) & (np.abs(turned.imag) > 7 * room))
        patch, *runs = rng.choice(centres, 4)
        gone |= np.abs(sites - sites[patch]) < 2.2 * room
        for run in runs:
            gone |= (row == row[run]) & (np.abs(place - place[run]) <= rng.integers(1, 4))
    standing = planted & ~gone
    trees = sites[standing] + rng.normal(0, jitter * step, (standing.sum(), 2)) @ (1, 1j)
    return Stand(trees, np.column_stack([row, place + shift])[standing], sites[planted & gone], step)


def natural(seed, count=2000, apart=0.0):
    """Trees at random, none nearer to another than `apart` times the mean spacing of 8 m."""
    rng = np.random.default_rng(seed)
    places = rng.uniform(0, 8 * count**0.5, (count * (12 if apart else 1), 2))
    keep, index = np.ones(len(places), bool), cKDTree(places)
    for tree, rivals in enumerate(index.query_ball_point(places, 8 * apart)):
        if keep[tree]:
            keep[rivals] = False
            keep[tree] = True
    return places[keep][:count] @ (1, 1j)


def as_layer(places, **columns):
    return point_frame(to_xy(places) + ORIGIN, CRS, **columns)


def places_of(frame):
    return to_places(frame.get_coordinates().to_numpy() - ORIGIN)


def hits(found, truth, within):
    return len(match(to_xy(found), to_xy(truth), within)) if len(found) and len(truth) else 0


def right_row_share(stand, rows, layout):
    """Each true row is matched to one found row. Square and triangular patterns have rows in several directions."""
    row, place = stand.cells.T
    readings = {"square": [row, place], "triangular": [row, place + row / 2, place - row / 2]}.get(layout, [row])
    field, right = np.round(row / 1000).astype(int), []
    for truth in readings:
        pairs, counts = np.unique(
            np.column_stack([truth + 10_000 * field, rows, field])[rows > 0], axis=0, return_counts=True
        )
        pairs, counts = pairs[np.argsort(-counts)], np.sort(counts)[::-1]
        best = np.intersect1d(*(np.unique(side, return_index=True)[1] for side in pairs.T[:2]))
        right.append(np.bincount(pairs[best, 2].astype(int), counts[best], field.max() + 1))
    return np.max(right, axis=0).sum() / len(rows)


def patchwork(layout, seed, *, across=3, size=22, road=1.5):
    """Fields with their own row directions, between roads. Rows are numbered on from field to field."""
    step, gap, _ = LAYOUTS[layout]
    pitch = np.array([1.1 * size + road, size / 1.1 + road]) * (step * gap) ** 0.5
    fields = [plant(layout, 1000 * seed + number, size=size) for number in range(across**2)]
    corners = [complex(*(divmod(number, across) * pitch)) for number in range(across**2)]
    return Stand(
        np.concatenate([field.trees + corner for field, corner in zip(fields, corners, strict=True)]),
        np.concatenate([field.cells + 1000 * number for number, field in enumerate(fields)]),
        np.concatenate([field.gaps + corner for field, corner in zip(fields, corners, strict=True)]),
        step,
    )


STAND = plant("triangular", 60, size=26)
PIXEL_M = 0.25
SCENE = {"seed": 60, "crown": "round", "layout": "square", "row_gap": 1, "spacing_px": 32, "crown_share": 0.7}


def box(left, bottom, right, top):
    return shapely.box(ORIGIN[0] + left, ORIGIN[1] + bottom, ORIGIN[0] + right, ORIGIN[1] + top)


def halves(**columns):
    return area(box(-130, -110, 0, 110), box(0, -110, 130, 110)).assign(**columns)


def on_map(scene):
    return to_places(scene.points_px).conj() * PIXEL_M


def hide_palms(places, seed):
    """One in twenty of the trees that have five or more neighbours within 11 m."""
    neighbours = cKDTree(to_xy(places)).query_ball_point(to_xy(places), 11, return_length=True) - 1
    surrounded = np.flatnonzero(neighbours >= 5)
    return np.random.default_rng(seed).choice(surrounded, len(surrounded) // 20, replace=False)
