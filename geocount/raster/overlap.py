"""Telling the blocks of one picture from two pictures of the same ground, such as two flights."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.raster.grid import Box
from geocount.raster.header import Header
from geocount.raster.members import Member
from geocount.raster.mosaic import Mosaic
from geocount.raster.reader import Resampled

# Shares of the larger raster's imaged ground that the other shows too. Blocks may share more than the first if their
# pixels agree there, but no export's blocks share more than the second.
_MUCH_SHARED, _NEARLY_ALL_SHARED = 0.6, 0.8
_AGREEMENT = 0.98
# `Member.imaged_share` is rough, so pairs are probed from a little below the first share.
_WORTH_PROBING = 0.55
# Places along each side, and how far around each is read, which must be enough to tell a collar from a shadow.
_PROBES, _PROBE_MARGIN_PX = 20, 24


def check_distinct(group: list[Member], open_alone: Callable[[Header], Mosaic]) -> None:
    """Refuse two different pictures of the same ground, of which only one could be counted."""
    outlines = np.array([shapely.Polygon(group[0].header.grid.corners_of(member.header.grid)) for member in group])
    imaged = shapely.area(outlines) * [member.imaged_share for member in group]
    pairs = shapely.STRtree(outlines).query(outlines, "intersects")
    pairs = pairs[:, pairs[0] < pairs[1]]
    overlaps = shapely.area(shapely.intersection(*outlines[pairs]))
    alone = cache(open_alone)
    for pair in pairs.T[overlaps > _WORTH_PROBING * imaged[pairs].max(axis=0)]:
        one, other = (alone(group[at].header) for at in pair)
        if one.sample_digest != other.sample_digest and _show_same_ground(one, other):
            raise InputError(
                f"{one.header.source.name} and {other.header.source.name} show the same ground; "
                "name one of them, or end -o with / to count each."
            )


def _show_same_ground(one: Mosaic, other: Mosaic) -> bool:
    extent = Box.union([one.grid.box, Box.around(one.grid.corners_of(other.grid))])
    shares = (np.mgrid[:_PROBES, :_PROBES].reshape(2, -1).T + 0.5) / _PROBES
    points_px = np.floor(shares * (extent.width, extent.height)) + extent[:2] + 0.5
    ours = _brightness_at(one, points_px)
    theirs = _brightness_at(other, other.grid.to_pixels(one.grid.to_map(points_px), one.grid.crs))
    both = np.isfinite(ours + theirs)
    shared = both.sum() / max(np.isfinite(ours).sum(), np.isfinite(theirs).sum(), 1)
    if shared <= _MUCH_SHARED or shared > _NEARLY_ALL_SHARED:
        return bool(shared > _MUCH_SHARED)
    with np.errstate(invalid="ignore"):  # flat pictures have no correlation, and do not disagree
        return bool(np.corrcoef(ours[both], theirs[both])[0, 1] < _AGREEMENT)


def _brightness_at(mosaic: Mosaic, points_px: Array) -> Array:
    """NaN where there is no imagery."""
    brightness = np.full(len(points_px), np.nan)
    inside = np.flatnonzero(mosaic.grid.box.holds(points_px))
    middle = _PROBE_MARGIN_PX, _PROBE_MARGIN_PX
    with Resampled(mosaic, Fraction(1), Fraction(1)).open() as reader:
        for at in inside[np.argsort(points_px[inside, 1])]:  # some files can only be decoded from the top down
            column, row = points_px[at].astype(int).tolist()
            patch = reader.read(Box(column, row, column + 1, row + 1).grow(_PROBE_MARGIN_PX))
            if patch.valid[middle]:
                brightness[at] = patch.pixels[middle].mean()
    return brightness
