"""What a method is taught from."""

from typing import NamedTuple

from geocount.arrays import Array, Mask


class Truth(NamedTuple):
    """One crop's labels. Pixels where `labelled` is false must not teach anything.

    `points_px` reach a little past the crop. `boxed` marks the objects' boxes, where they are known, and `scale` is
    a pixel's width and height in those of the picture that it was resized from. A crown that is not known is NaN in
    `crowns_px`, and a class that is not known is a row of zeros in the (points, classes) `class_chances`.
    """

    points_px: Array
    labelled: Mask
    spacing_px: float
    boxed: Mask | None = None
    scale: tuple[float, float] = (1, 1)
    crowns_px: Array | None = None
    class_chances: Array | None = None

    @property
    def inside_px(self) -> Array:
        inside: Array = self.points_px[
            ((self.points_px >= 0) & (self.points_px < self.labelled.shape[::-1])).all(axis=1)
        ]
        return inside

    @property
    def on_ground_px(self) -> Array:
        columns, rows = self.inside_px.astype(int).T
        on_ground: Array = self.inside_px[self.labelled[rows, columns]]
        return on_ground
