"""The weighted Hausdorff locator of Ribera, Güera, Chen and Delp (2019). See docs/methods.md for its patent notice."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from geocount.arrays import FILL, Array
from geocount.errors import InputError
from geocount.methods.directions import nearest
from geocount.methods.mixtures import locations
from geocount.methods.options import WhdOptions
from geocount.methods.peaks import Peaks
from geocount.methods.truth import Truth

_EPSILON = 1e-6
# Distances from pixels to labels that are held at once.
_PAIRS = 2**21


def _block(inputs: int, outputs: int, *, norm: bool = True, rectify: bool = True) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        layers.append(nn.Conv2d(width, outputs, 3, padding=1))
        layers += [nn.BatchNorm2d(outputs)] * norm + [nn.ReLU(inplace=True)] * rectify
    return nn.Sequential(*layers)


def _dense(inputs: int) -> nn.Module:
    dense = nn.Linear(inputs, 64)
    nn.init.ones_(dense.bias)
    return nn.Sequential(nn.Flatten(), dense, nn.ReLU(), nn.Dropout(0.5))


class UNet(nn.Module):
    """Outputs the map's logit, and a plane that repeats the count, at the input's size."""

    def __init__(self, band_count: int, options: WhdOptions) -> None:
        super().__init__()
        self._options = options
        depth = 3 if options.variant == "small" else int(math.log2(options.tile))
        down = [options.width * min(2**level, 8) for level in range(depth + 1)]
        up = [down[-1], *(down[max(level - 1, 0)] for level in reversed(range(depth)))]
        self.down = nn.ModuleList(
            _block(*widths, norm=level < depth) for level, widths in enumerate(pairwise([band_count, *down]))
        )
        self.up = nn.ModuleList(
            _block(inputs + down[depth - step], outputs, rectify=step < depth)
            for step, (inputs, outputs) in enumerate(pairwise(up), 1)
        )
        self.out = nn.Conv2d(options.width, 1, 1)
        if options.count == "head":
            self.from_bottleneck = _dense(down[-1] * (options.tile >> depth) ** 2)
            self.from_map = _dense(options.tile**2)
            self.count = nn.Linear(128, 1)
            # A unit that starts by lowering the count is shut for good, and dropout among the few left biases it.
            nn.init.constant_(self.count.weight, 1 / 128)
            nn.init.ones_(self.count.bias)

    def forward(self, images: Tensor) -> Tensor:
        options, (height, width) = self._options, images.shape[2:]
        # The last tile of a row is short.
        features = F.pad(images, (0, options.tile - width, 0, options.tile - height), value=FILL / options.MEAN - 1)
        skipped = []
        for level, block in enumerate(self.down):
            skipped.append(features := block(F.max_pool2d(features, 2) if level else features))
        bottleneck = skipped.pop()
        for block in self.up:
            enlarged = F.interpolate(features, scale_factor=2.0, mode="bilinear", align_corners=True)
            features = block(torch.cat([skipped.pop(), enlarged], dim=1))
        logits = self.out(features).float()
        if isinstance(options.count, int):
            return torch.cat([logits, torch.full_like(logits, options.count)], dim=1)
        with torch.autocast(images.device.type, enabled=False):  # half precision cannot count far
            both = torch.cat([self.from_bottleneck(bottleneck.float()), self.from_map(logits.sigmoid())], dim=1)
            count = self.count(both).relu()
        return torch.cat([logits, count[..., None, None].expand_as(logits)], dim=1)


def weighted_hausdorff(chances: Tensor, nearest_px: Tensor, points: Tensor, scale: Tensor, alpha: float) -> Tensor:
    """The distance of one (height, width) map from (n, 2) points. `nearest_px` is each pixel's from the nearest.

    All lengths but those of `points` are already multiplied by `scale`, across and down.
    """
    xs, ys = (
        (torch.arange(size, device=chances.device) + 0.5) * scale[axis] for axis, size in enumerate(chances.shape[::-1])
    )
    farthest = torch.hypot(xs[-1] - xs[0], ys[-1] - ys[0])
    if not len(points):
        return farthest * chances.mean()

    def summed_means(chances: Tensor, some: Tensor) -> Tensor:
        distances = ((some[:, 0, None] - xs).square()[:, None] + (some[:, 1, None] - ys).square()[..., None]).sqrt_()
        costs = torch.addcmul((1 - chances) * farthest + _EPSILON, chances, distances)
        # In logarithms, as a high negative power of a small cost overflows.
        return (((alpha * costs.log()).logsumexp(dim=(1, 2)) - math.log(chances.numel())) / alpha).exp().sum()

    groups = (points * scale).split(max(1, _PAIRS // chances.numel()))
    # Worked out again on the way back, so that one group's distances at most are in memory.
    sums = [checkpoint(summed_means, chances, some, use_reentrant=False) for some in groups]
    return (chances * nearest_px).sum() / (chances.sum() + _EPSILON) + torch.stack(sums).sum() / len(points)


@dataclass(frozen=True)
class Configured:
    options: WhdOptions

    def network(self, encoder: str, band_count: int, *, pretrained: bool) -> nn.Module:
        if pretrained or encoder != self.options.encoder:
            raise InputError("The method whd has a U-Net of its own; leave out --encoder and --init imagenet.")
        return UNet(band_count, self.options)

    def targets(self, truth: Truth) -> Array:
        """A plane of distances to the nearest label, then planes that list the scale, the count and the labels."""
        points_px = truth.on_ground_px
        planes = np.zeros((3, *truth.labelled.shape), np.float32)
        planes[0] = nearest(points_px, truth.labelled.shape, truth.scale).distance_px
        planes[1:].reshape(-1)[: 3 + points_px.size] = (*truth.scale, len(points_px), *points_px.flat)
        return planes

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        listed = targets[:, 1:].flatten(1)
        distances = [
            weighted_hausdorff(
                chances, nearest_px, own[3 : 3 + 2 * int(own[2])].view(-1, 2), own[:2], self.options.alpha
            )
            for chances, nearest_px, own in zip(outputs[:, 0].sigmoid(), targets[:, 0], listed, strict=True)
        ]
        return torch.stack(distances).mean() + F.smooth_l1_loss(outputs[:, 1, 0, 0], listed[:, 2])

    def points(self, outputs: Tensor, spacing_px: float, threshold: float) -> Peaks:
        """The count decides how many points there are, so each scores 1."""
        maps = outputs[:, 0].sigmoid().cpu().numpy()
        counts = outputs[:, 1, 0, 0].tolist()
        centres = [
            locations(chances, self.options.cut, round(count)) for chances, count in zip(maps, counts, strict=True)
        ]
        image = np.repeat(np.arange(len(centres)), [len(own) for own in centres])
        return Peaks(torch.from_numpy(image), torch.from_numpy(np.concatenate(centres)), torch.ones(len(image)))
