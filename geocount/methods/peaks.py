"""From maps to points: the hand-crafted direction localizer and sub-pixel peaks."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def convergence(u: Tensor, v: Tensor, reaches: tuple[int, ...]) -> Tensor:
    """How strongly a (batch, height, width) direction field points at each cell: 2 at a perfect centre.

    For each reach, this is the mean inward component over that many cells on all four sides; the best
    reach wins.
    """
    height, width = u.shape[-2:]
    far = max(reaches)
    u, v = F.pad(u, (far, far)), F.pad(v, (0, 0, far, far))
    inflow = torch.zeros_like(u[..., :width])
    best = torch.full_like(inflow, -torch.inf)
    for step in range(1, far + 1):
        inflow += u.narrow(-1, far - step, width) - u.narrow(-1, far + step, width)
        inflow += v.narrow(-2, far - step, height) - v.narrow(-2, far + step, height)
        if step in reaches:
            best = torch.maximum(best, inflow / (2 * step))
    return best


def _padded(maps: Tensor) -> Tensor:
    return F.pad(maps[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]


def smooth(maps: Tensor) -> Tensor:
    """A 3 x 3 binomial blur of (batch, height, width) maps."""
    maps = _padded(maps)
    maps = maps[:, :-2] + 2 * maps[:, 1:-1] + maps[:, 2:]
    return (maps[..., :-2] + 2 * maps[..., 1:-1] + maps[..., 2:]) / 16


def window_maxima(
    scores: Tensor, eligible: Tensor, reach: int, radius: float = math.inf
) -> tuple[Tensor, Tensor, Tensor]:
    """The image, row and column of each eligible cell that is the highest of those around it.

    Those are the cells within `reach` on each axis, and within `radius`. Of tied cells the first is kept.
    """
    image, y, x = torch.nonzero(eligible, as_tuple=True)
    padded = F.pad(scores, (reach,) * 4, value=-1.0)
    # The eight neighbours rule out nearly every candidate, which keeps the wide comparison small.
    for limit in (1.5, max(radius, 1.5)):
        steps = range(-reach, reach + 1)
        disc = [(dy, dx) for dy in steps for dx in steps if 0 < dy * dy + dx * dx <= limit * limit]
        dy, dx = torch.tensor(disc, device=scores.device).T + reach
        around = padded[image[:, None], y[:, None] + dy, x[:, None] + dx]
        score, half = scores[image, y, x][:, None], len(disc) // 2
        keep = (score > around[:, :half]).all(1) & (score >= around[:, half:]).all(1)
        image, y, x = image[keep], y[keep], x[keep]
    return image, y, x


def find_peaks(scores: Tensor, radius: float, threshold: float) -> Tensor:
    """Rows of (image, x, y, score) for each cell that is the highest within `radius` cells.

    Positions are refined by a parabola along each axis.
    """
    image, y, x = window_maxima(scores, scores >= threshold, max(1, int(radius)), radius)
    padded, score = _padded(scores), scores[image, y, x]

    def vertex(before: Tensor, after: Tensor) -> Tensor:
        return 0.5 * (after - before) / (2 * score - before - after).clamp(min=1e-6)

    # At the image's edge a parabola's vertex lies on the edge itself; stay just inside it.
    shift_x = vertex(padded[image, y + 1, x], padded[image, y + 1, x + 2]).clamp(-0.49, 0.49)
    shift_y = vertex(padded[image, y, x + 1], padded[image, y + 2, x + 1]).clamp(-0.49, 0.49)
    return torch.stack([image.float(), x + 0.5 + shift_x, y + 0.5 + shift_y, score], dim=1)


def weighted_sums(maps: Tensor, peaks: Tensor, sigma: float) -> Tensor:
    """For each row of (image, x, y), the sum of its map under a Gaussian of height 1 centred there."""
    reach = math.ceil(3 * sigma)
    image, steps = peaks[:, 0].long(), torch.arange(-reach, reach + 1, device=maps.device)
    columns, rows = (peaks[:, axis, None].long() + steps for axis in (1, 2))
    across, down = (
        torch.exp(-0.5 * ((cells + 0.5 - peaks[:, axis, None]) / sigma) ** 2)
        for axis, cells in ((1, columns), (2, rows))
    )
    windows = F.pad(maps, (reach,) * 4).unfold(1, len(steps), 1).unfold(2, len(steps), 1)
    return torch.einsum("nyx,ny,nx->n", windows[image, rows[:, reach], columns[:, reach]], down, across)
