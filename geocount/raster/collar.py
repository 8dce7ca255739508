"""Black and white borders that a file does not mark as empty."""

import cv2
import numpy as np
from rasterio import features

from geocount.arrays import Array, Mask

# Shadows and glints reach pure black or white too, but not over a square this wide.
_SQUARE = np.ones((21, 21), np.uint8)
_STEP = np.ones((3, 3), np.uint8)
PURE_LEVELS = 2
# JPEG and resampling smear a collar's edge by a few levels, over a few pixels.
_SMEAR_LEVELS = 24
_SMEAR_PX = 3
_STRIP_PX = 1024
# A ragged collar reaches into the picture in wedges too narrow for the square.
_WEDGE_PX = 36
_SPECK_PX = 32


def clear_collar(pixels: Array, valid: Mask, *, white: bool) -> None:
    """Take wide stretches of pure black (and, if `white`, pure white) out of `valid`, in place."""
    # In strips that overlap by all that can affect a pixel, so that a wide window needs little memory.
    reach = len(_SQUARE) + _WEDGE_PX + _SMEAR_PX
    known = valid.copy()
    for left in range(0, valid.shape[1], _STRIP_PX):
        start = max(0, left - reach)
        columns = slice(start, left + _STRIP_PX + reach)
        for level in (0, 255) if white else (0,):
            if (collar := _collar(pixels[:, columns, :3], known[:, columns], level)) is not None:
                valid[:, left : left + _STRIP_PX] &= collar[:, left - start :][:, :_STRIP_PX] == 0


def _collar(colour: Array, valid: Mask, level: int) -> Array | None:
    def near(tolerance: int) -> Array:
        low, high = (np.full(colour.shape[2], level + sign * tolerance, float) for sign in (-1, 1))
        inside: Array = cv2.inRange(colour, low, high)
        inside &= valid
        return inside

    if not (pure := near(PURE_LEVELS)).any():
        return None
    # Ground that is known to be empty, or lies past the edge, helps a thin sliver to count.
    margin = len(_SQUARE)
    empty: Array = np.pad(pure | ~valid, margin, constant_values=1)
    collar: Array = cv2.morphologyEx(empty, cv2.MORPH_OPEN, _SQUARE)[margin:-margin, margin:-margin] & pure
    if not collar.any():
        return None
    for _ in range(_WEDGE_PX // 4):
        collar = cv2.dilate(collar, _STEP, iterations=4) & pure
    smeared = near(_SMEAR_LEVELS)
    for _ in range(_SMEAR_PX):
        collar = cv2.dilate(collar, _STEP) & smeared
    return collar


def without_specks(valid: Mask) -> Mask:
    """Specks of missing data are smaller than a crown, and hide no tree."""
    _, _, width, height = cv2.boundingRect(valid.view(np.uint8))
    if np.count_nonzero(valid) == width * height or valid.size <= _SPECK_PX:
        return valid
    ground: Mask = features.sieve(valid.view(np.uint8), _SPECK_PX).view(bool)
    return ground


def shows_more(planes: Array, under: Array) -> Mask:
    """Where `under` may be a collar or its smeared edge, and `planes`, of the same ground, is less like one."""
    ours, theirs = (np.minimum(each[:3].max(axis=0), 255 - each[:3].min(axis=0)) for each in (planes, under))
    better: Mask = (theirs <= _SMEAR_LEVELS) & (ours > theirs)
    return better
