"""Where the trees stand."""

from dataclasses import dataclass

import numpy as np

from geocount.arrays import Array
from geocount.synthetic.chance import Rng, Shape, direction
from geocount.synthetic.plot import Plot


@dataclass(frozen=True)
class Rows:
    """Parallel rows `gap_px` apart, which swing `swing_px` to each side every `wave_px`."""

    centre_px: Array
    heading: Array
    gap_px: float
    swing_px: float
    wave_px: float

    def _offset_px(self, along_px: Array) -> Array:
        offset_px: Array = self.swing_px * np.sin(along_px * (2 * np.pi / self.wave_px) + 1)
        return offset_px

    def to_pixels(self, along_px: Array, row: Array) -> Array:
        across_px = row * self.gap_px + self._offset_px(along_px)
        x, y = self.heading
        points_px: Array = self.centre_px + np.outer(along_px, (x, y)) + np.outer(across_px, (-y, x))
        return points_px

    def row_at(self, shape: Shape) -> Array:
        """Each pixel's row number, which is whole on the line of trees."""
        xs, ys = (
            np.arange(size, dtype=np.float32) - float(at) for size, at in zip(shape[::-1], self.centre_px, strict=True)
        )
        x, y = self.heading.tolist()
        row: Array = (ys[:, None] * x - xs * y - self._offset_px(xs * x + ys[:, None] * y)) / self.gap_px
        return row


def plan_rows(rng: Rng, plot: Plot, shape: Shape, spacing_px: float) -> Rows:
    low, high = {"hedgerow": (1.5, 3), "terraced": (1.1, 1.9), "square": (1, 1.3)}.get(plot.layout, (0.866, 0.866))
    gap = plot.row_gap or max(rng.uniform(low, high), 1.15 * plot.crown_share * (plot.layout == "hedgerow"))
    wave_px = rng.uniform(14, 40) * spacing_px
    swing_px = rng.uniform(0.03, 0.09) * wave_px * (plot.layout == "terraced")
    centre_px = np.divide(shape[::-1], 2) + rng.uniform(-1, 1, 2) * spacing_px
    return Rows(centre_px, direction(rng.uniform(0, np.pi)), gap * spacing_px, swing_px, wave_px)


def plant(rng: Rng, plot: Plot, rows: Rows, shape: Shape, spacing_px: float) -> tuple[Array, Array]:
    """The place and row number of every planting spot, out to two spacings past the edges."""
    reach_px = np.hypot(*shape) / 2 + 4 * spacing_px + rows.swing_px
    down, along = int(reach_px / rows.gap_px) + 1, int(reach_px / spacing_px) + 1
    row, place = np.mgrid[-down : down + 1, -along : along + 1].reshape(2, -1)
    aligned = plot.layout == "square" or (plot.layout == "hedgerow" and rng.random() < 0.4)
    starts = np.zeros(2 * down + 1) if aligned else rng.random(2 * down + 1)
    stagger = 0.5 * (row % 2) if plot.layout in ("triangular", "irregular") else starts[row + down]
    points_px = rows.to_pixels((place + stagger) * spacing_px, row)
    if plot.layout == "irregular":
        # Far enough to lose the rows, yet no two stems meet.
        points_px += direction(rng.uniform(0, 7, len(row))) * rng.uniform(0.1, 0.3, (len(row), 1)) * spacing_px
        for _ in range(5):
            phase = points_px @ direction(rng.uniform(0, 7)) / (spacing_px * rng.uniform(0.6, 2)) + rng.uniform(0, 7)
            points_px += np.outer(np.sin(phase), direction(rng.uniform(0, 7))) * 0.25 * spacing_px
        row = np.full_like(row, -1)
    else:
        points_px += rng.normal(0, plot.jitter * spacing_px, points_px.shape)
        row += down
    near = ((points_px > -2 * spacing_px) & (points_px < np.add(shape[::-1], 2 * spacing_px))).all(axis=1)
    return points_px[near], row[near]
