"""A scene before it is lit: the colour and height of every pixel."""

from dataclasses import dataclass

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.synthetic.chance import Shape, direction
from geocount.synthetic.crowns import MARGIN


@dataclass(frozen=True)
class Surface:
    """Whatever stands on a pixel fills the air from `bottom_px` to `top_px`. `owner` is its tree's number, or -1."""

    colour: Array
    top_px: Array
    bottom_px: Array
    owner: Array

    @classmethod
    def flat(cls, colour: Array) -> Surface:
        shape = colour.shape[:2]
        return cls(colour, np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.full(shape, -1, np.int32))

    @property
    def shape(self) -> Shape:
        return self.colour.shape[0], self.colour.shape[1]

    def add_crown(
        self, number: int, shape: Array, centre_px: Array, radii_px: Array, angle: float, lift_px: float, paint: Array
    ) -> None:
        """Stand a crown's shape at `centre_px`, where it hides what is lower."""
        reach_px = MARGIN * radii_px.max()
        low = np.maximum(centre_px - reach_px, 0).astype(int)
        high = np.minimum(centre_px + reach_px + 1, self.shape[::-1]).astype(int)
        if (high <= low).any():
            return
        x, y = direction(angle)
        turn = np.array([(x, -y), (y, x)]) * (2 * MARGIN * radii_px / len(shape))
        matrix = np.column_stack([turn, centre_px - 0.5 - low - turn.sum(axis=1) * (len(shape) - 1) / 2])
        top, bottom, tint = cv2.split(cv2.warpAffine(shape, matrix, (high - low).tolist(), flags=cv2.INTER_NEAREST))
        window, radius_px = np.s_[low[1] : high[1], low[0] : high[0]], float(radii_px.mean())
        shows = (top > 0) & (top * radius_px + lift_px > self.top_px[window])
        self.top_px[window][shows] = top[shows] * radius_px + lift_px
        self.bottom_px[window][shows] = bottom[shows] * radius_px + lift_px
        self.colour[window][shows] = tint[shows][:, None] * paint
        self.owner[window][shows] = number
