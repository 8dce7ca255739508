"""From maps to points: the hand-crafted direction localizer and sub-pixel peaks."""

import math
from functools import reduce
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from geocount.points.detections import Detections


class Peaks(NamedTuple):
    """A batch's `Detections`, still on their device. `image` is each one's place in the batch."""

    image: Tensor
    xy: Tensor
    score: Tensor
    crown: Tensor | None = None
    class_chances: Tensor | None = None

    def only(self, which: Tensor) -> Peaks:
        (indices,) = which.nonzero(as_tuple=True)
        return Peaks._make(None if column is None else column[indices] for column in self)

    def by_image(self, image_count: int) -> list[Detections]:
        crown, class_chances = (
            None if each is None else each.numpy(force=True) for each in (self.crown, self.class_chances)
        )
        found = Detections.of(self.xy.numpy(force=True), self.score.numpy(force=True), crown, class_chances)
        image = self.image.numpy(force=True)
        return [found[image == number] for number in range(image_count)]


Cells = tuple[Tensor, Tensor, Tensor]


def convergence(u: Tensor, v: Tensor, reaches: tuple[int, ...]) -> Tensor:
    """How strongly a (batch, height, width) direction field points at each cell: 2 at a perfect centre.

    For each reach, this is the mean inward component over that many cells on all four sides; the best
    reach wins.
    """
    far = max(reaches)
    u, v = F.pad(u, (far, far)), F.pad(v, (0, 0, far, far))
    inflow, means = torch.zeros(()), []
    for step in range(1, far + 1):
        before, after = slice(far - step, -far - step), slice(far + step, step - far or None)
        inflow = inflow + (u[..., before] - u[..., after]) + (v[..., before, :] - v[..., after, :])
        if step in reaches:
            means.append(inflow / (2 * step))
    return reduce(torch.maximum, means)


def _padded(maps: Tensor) -> Tensor:
    return F.pad(maps[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]


def smooth(maps: Tensor) -> Tensor:
    """A 3 x 3 binomial blur of (batch, height, width) maps."""
    maps = _padded(maps)
    maps = maps[:, :-2] + 2 * maps[:, 1:-1] + maps[:, 2:]
    return (maps[..., :-2] + 2 * maps[..., 1:-1] + maps[..., 2:]) / 16


def _around(maps: Tensor, cells: Cells, offsets: list[tuple[int, int]], outside: float) -> Tensor:
    """For each of the `cells`, a row of the values at these (down, across) `offsets` from it."""
    reach, (image, y, x) = max(max(map(abs, offset)) for offset in offsets), cells
    padded = F.pad(maps, (reach,) * 4, value=outside)
    height, width = padded.shape[1], padded.shape[2]
    dy, dx = (torch.tensor(steps, device=maps.device) + reach for steps in zip(*offsets, strict=True))
    return padded.flatten()[((image * height + y) * width + x)[:, None] + (dy * width + dx)]


def _square(reach: int) -> list[tuple[int, int]]:
    return list(product(range(-reach, reach + 1), range(-reach, reach + 1)))


def cells_of(peaks: Peaks) -> Cells:
    return peaks.image, peaks.xy[:, 1].long(), peaks.xy[:, 0].long()


def values_at(maps: Tensor, cells: Cells) -> Tensor:
    return _around(maps, cells, [(0, 0)], 0)[:, 0]


def window_maxima(scores: Tensor, eligible: Tensor, reach: int, radius: float = math.inf) -> Cells:
    """The image, row and column of each eligible cell that is the highest of those around it.

    Those are the cells within `reach` on each axis, and within `radius`. Of tied cells the first is kept.
    """
    # The eight neighbours rule out nearly every candidate, which keeps the wide comparison small.
    highest = F.pad(scores, (1, 1, 1, 1), value=-1.0)
    highest = torch.maximum(torch.maximum(highest[:, :-2], highest[:, 2:]), highest[:, 1:-1])
    highest = torch.maximum(torch.maximum(highest[..., :-2], highest[..., 2:]), highest[..., 1:-1])
    found = torch.nonzero(eligible & (scores >= highest))
    disc = [offset for offset in _square(reach) if math.hypot(*offset) <= max(radius, 1.5)]
    around, middle = _around(scores, (found[:, 0], found[:, 1], found[:, 2]), disc, -1), len(disc) // 2
    score = around[:, middle]
    found = found[(score > around[:, :middle].amax(1)) & (score >= around[:, middle:].amax(1))]
    return found[:, 0], found[:, 1], found[:, 2]


def tops_all_within(scores: Tensor, peaks: Peaks, radii: Tensor, reach: int) -> Tensor:
    """For each peak, whether nothing within its own radius, of at most `reach`, is higher."""
    disc = [offset for offset in _square(reach) if math.hypot(*offset) <= reach]
    distances = torch.tensor([math.hypot(*offset) for offset in disc], device=scores.device)
    return (_around(scores, cells_of(peaks), disc, 0) * (distances <= radii[:, None])).amax(1) <= peaks.score


def find_peaks(scores: Tensor, radius: float, threshold: float) -> Peaks:
    """Each cell that is the highest within `radius` cells.

    Positions are refined by a parabola along each axis.
    """
    image, y, x = window_maxima(scores, scores >= threshold, max(1, int(radius)), radius)
    cross = _around(_padded(scores), (image, y + 1, x + 1), [(0, 0), (0, -1), (0, 1), (-1, 0), (1, 0)], 0)
    score = cross[:, 0]

    def vertex(before: Tensor, after: Tensor) -> Tensor:
        # At the image's edge a parabola's vertex lies on the edge itself; stay just inside it.
        return (0.5 * (after - before) / (2 * score - before - after).clamp(min=1e-6)).clamp(-0.49, 0.49)

    shift_x, shift_y = vertex(cross[:, 1], cross[:, 2]), vertex(cross[:, 3], cross[:, 4])
    return Peaks(image, torch.stack([x.float() + shift_x, y.float() + shift_y], dim=1) + 0.5, score)


def weighted_sums(maps: Tensor, peaks: Peaks, sigmas: Tensor, reach: int) -> Tensor:
    """For each peak, the sum of its map under a Gaussian of height 1 centred there."""
    steps = torch.arange(-reach, reach + 1, device=maps.device).float() + 0.5
    across, down = (
        torch.exp(-0.5 * ((steps + peaks.xy[:, axis, None].floor() - peaks.xy[:, axis, None]) / sigmas[:, None]) ** 2)
        for axis in (0, 1)
    )
    windows = _around(maps, cells_of(peaks), _square(reach), 0).reshape(-1, 2 * reach + 1, 2 * reach + 1)
    return ((windows * across[:, None]).sum(2) * down).sum(1)
