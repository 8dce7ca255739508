"""Black and white borders that a file does not mark as empty."""

import cv2
import numpy as np

from geocount.arrays import Array, Mask

# Shadows and glints reach pure black or white too, but not over a square this wide.
_SQUARE = np.ones((21, 21), np.uint8)
_STEP = np.ones((3, 3), np.uint8)
_PURE_LEVELS = 2
# JPEG and resampling smear a collar's edge by a few levels, over a few pixels.
_SMEAR_LEVELS = 24
_SMEAR_PX = 3


def without_collar(planes: Array, valid: Mask, *, white: bool) -> Mask:
    """`valid`, less the wide stretches of pure black (and, if `white`, pure white) in (bands, h, w) planes."""
    colour = planes[:3]
    distances = [colour.max(axis=0), *([255 - colour.min(axis=0)] if white else [])]
    for distance in distances:
        pure = distance <= _PURE_LEVELS
        if not (pure & valid).any():
            continue
        # Ground that is known to be empty, or lies past the edge, helps a thin sliver to count.
        margin = len(_SQUARE)
        empty = np.pad(pure | ~valid, margin, constant_values=True).view(np.uint8)
        collar = cv2.morphologyEx(empty, cv2.MORPH_OPEN, _SQUARE)[margin:-margin, margin:-margin] & pure & valid
        for _ in range(_SMEAR_PX):
            collar = cv2.dilate(collar, _STEP) & (distance <= _SMEAR_LEVELS)
        valid = valid & (collar == 0)
    return valid
