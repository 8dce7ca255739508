"""Flat borders, most often black or white, that a file does not mark as empty."""

from collections.abc import Iterable

import cv2
import numpy as np
from rasterio import features

from geocount.arrays import Array, Mask

# The levels of the first three bands.
type Colour = tuple[int, ...]

BLACK: Colour = (0, 0, 0)
WHITE: Colour = (255, 255, 255)
# Shadows and glints reach pure black or white too, but not over a square this wide.
_SQUARE = np.ones((21, 21), np.uint8)
_STEP = np.ones((3, 3), np.uint8)
PURE_LEVELS = 2
# JPEG and resampling smear a collar's edge by a few levels, over a few pixels.
_SMEAR_LEVELS = 24
_SMEAR_PX = 3
# Soil, roads and shade come close to any other colour, so for those both tolerances are tighter.
_OTHER_PURE_LEVELS, _OTHER_SMEAR_LEVELS = 1, 8
_STRIP_PX = 1024
# A ragged collar reaches into the picture in wedges too narrow for the square. They are followed a stride at a time.
_WEDGE_PX, _WEDGE_STRIDE_PX = 36, 4
_SPECK_PX = 32


def clear_collar(pixels: Array, valid: Mask, colours: Iterable[Colour]) -> None:
    """Take wide stretches that are purely one of `colours` out of `valid`, in place."""
    # In strips that overlap by all that can affect a pixel, so that a wide window needs little memory.
    reach = len(_SQUARE) + _WEDGE_PX + _SMEAR_PX
    known = valid.copy()
    for left in range(0, valid.shape[1], _STRIP_PX):
        start = max(0, left - reach)
        columns = slice(start, left + _STRIP_PX + reach)
        for colour in colours:
            if (collar := _collar(pixels[:, columns, :3], known[:, columns], colour)) is not None:
                valid[:, left : left + _STRIP_PX] &= collar[:, left - start :][:, :_STRIP_PX] == 0


def _collar(pixels: Array, valid: Mask, colour: Colour) -> Array | None:
    def near(tolerance: int) -> Array:
        levels = np.array(colour[: pixels.shape[2]], float)
        inside: Array = cv2.inRange(pixels, levels - tolerance, levels + tolerance)
        inside &= valid
        return inside

    extreme = colour in (BLACK, WHITE)
    if not (pure := near(PURE_LEVELS if extreme else _OTHER_PURE_LEVELS)).any():
        return None
    # Ground that is known to be empty, or lies past the edge, helps a thin sliver to count.
    margin = len(_SQUARE)
    empty: Array = np.pad(pure | ~valid, margin, constant_values=1)
    collar: Array = cv2.morphologyEx(empty, cv2.MORPH_OPEN, _SQUARE)[margin:-margin, margin:-margin] & pure
    if not collar.any():
        return None
    for _ in range(_WEDGE_PX // _WEDGE_STRIDE_PX):
        collar = cv2.dilate(collar, _STEP, iterations=_WEDGE_STRIDE_PX) & pure
    smeared = near(_SMEAR_LEVELS if extreme else _OTHER_SMEAR_LEVELS)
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


def shows_more(planes: Array, under: Array, colours: Iterable[Colour]) -> Mask:
    """Where `under` may be a collar or its smeared edge, and `planes`, of the same ground, is less like one."""
    ours, theirs = (_levels_from(each[:3], {BLACK, WHITE, *colours}) for each in (planes, under))
    better: Mask = (theirs <= _SMEAR_LEVELS) & (ours > theirs)
    return better


def _levels_from(planes: Array, colours: Iterable[Colour]) -> Array:
    """How far each pixel is from the nearest of `colours`."""
    signed = planes.astype(np.int16)
    each = [np.abs(signed - np.array(colour[: len(planes)], np.int16)[:, None, None]).max(axis=0) for colour in colours]
    nearest: Array = np.min(each, axis=0)
    return nearest
