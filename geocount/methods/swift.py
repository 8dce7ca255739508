"""The default method: a slim network that predicts a heat map and the direction to the nearest tree.

It uses batch norm, nearest upsampling and no global pooling, so a pixel's output does not depend on the tile around it.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from geocount.arrays import Array
from geocount.methods import Truth
from geocount.methods.encoders import build_encoder, without_global_gates
from geocount.methods.peaks import cells_of, convergence, find_peaks, smooth, tops_all_within, values_at, weighted_sums

_STRIDE_PX = 2
_WIDTH = 48
_FAINTEST_PEAK = 0.1

# Lengths as shares of the tree spacing.
_SIGMA = 0.12
_SCORE_SIGMA = 0.24
_NEAR = 0.5
_PEAK_RADIUS = 0.33
_REACHES = (0.12, 0.25, 0.4)
# Where crowns are measured, a large one widens those two lengths to these shares of its diameter, up to a limit.
_CROWN_SCORE_SIGMA = 0.2
_CROWN_PEAK_RADIUS = 0.35
_WIDEST = 1.2


def _unit(inputs: int, size: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, _WIDTH, size, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_WIDTH), nn.ReLU(inplace=True))


class Swift(nn.Module):
    """Outputs (direction x, direction y, heat logit) at half the input's size, and with a `sizer` the log
    of the nearest crown's diameter in spacings.
    """

    def __init__(self, encoder: str, band_count: int, pretrained: bool) -> None:
        super().__init__()
        self.encoder = without_global_gates(build_encoder(encoder, band_count, pretrained=pretrained))
        self.laterals = nn.ModuleList(_unit(channels, 1) for channels in self.encoder.out_channels[:1:-1])
        self.mixers = nn.ModuleList(_unit(_WIDTH, 3) for _ in self.laterals)
        self.head = nn.Conv2d(_WIDTH, 3 * 4, 3, padding=1)
        self.head.bias = nn.Parameter(torch.tensor([0.0, 0.0, -3.0]).repeat_interleave(4))
        self.sizer: nn.Module | None = None

    def measuring_crowns(self) -> Swift:
        self.sizer = nn.Conv2d(_WIDTH, 4, 1)
        return self

    def forward(self, images: Tensor) -> Tensor:
        merged = None
        for features, lateral, mixer in zip(self.encoder(images)[:1:-1], self.laterals, self.mixers, strict=True):
            level = lateral(features)
            merged = mixer(level if merged is None else level + F.interpolate(merged, scale_factor=2.0))
        outputs = self.head(merged)
        return F.pixel_shuffle(torch.cat([outputs, self.sizer(merged)], 1) if self.sizer else outputs, 2)


def network(encoder: str, band_count: int, *, pretrained: bool) -> nn.Module:
    return Swift(encoder, band_count, pretrained)


def targets(truth: Truth, crowns_px: Array | None = None) -> Array:
    """Planes of direction x, direction y, heat, labelled ground, and labelled ground near a tree.

    With each tree's diameter, or NaN, two more follow: what the sizer should say, and where.
    """
    points_px, labelled, spacing_px = truth.points_px, truth.labelled[::_STRIDE_PX, ::_STRIDE_PX], truth.spacing_px
    planes = np.zeros((5 if crowns_px is None else 7, *labelled.shape), np.float32)
    planes[3] = labelled
    if len(points_px):
        ys, xs = ((np.arange(size, dtype=np.float32) + 0.5) * _STRIDE_PX for size in labelled.shape)
        x, y = points_px.astype(np.float32).T
        nearest = ((x - xs[None, :, None]) ** 2 + (y - ys[:, None, None]) ** 2).argmin(axis=2)
        dx, dy = x[nearest] - xs[None, :], y[nearest] - ys[:, None]
        distance_px = np.sqrt(dx * dx + dy * dy)
        # Directions fade out at the centre, where a click's error would flip them.
        planes[:2] = np.stack([dx, dy]) / np.maximum(distance_px, _STRIDE_PX)
        planes[2] = np.exp(-0.5 * np.minimum(distance_px / (_SIGMA * spacing_px), 8) ** 2)
        planes[4] = labelled & (distance_px < _NEAR * spacing_px)
        if crowns_px is not None:
            planes[4] = labelled & (distance_px < np.fmax(_NEAR * spacing_px, 0.35 * crowns_px)[nearest])
            planes[5] = np.nan_to_num(np.log(crowns_px / spacing_px))[nearest]
            planes[6] = labelled & (distance_px < np.maximum(0.3 * crowns_px, 3)[nearest])
    return planes


def loss(outputs: Tensor, targets: Tensor) -> Tensor:
    heat, labelled, near = targets[:, 2], targets[:, 3], targets[:, 4]
    # Ground far from every tree is usually most of a crop, and says little about where one stands.
    weight = near + 0.1 * (labelled - near)
    direction_error = (outputs[:, :2] - targets[:, :2]).abs().sum(dim=1)
    heat_error = F.binary_cross_entropy_with_logits(outputs[:, 2], heat, reduction="none")
    errors = weight * direction_error + 4 * labelled * heat_error
    if targets.shape[1] > 5:  # the weight of heat keeps pace with the added task
        errors = errors + 2 * labelled * heat_error + targets[:, 6] * (outputs[:, 3] - targets[:, 5]).abs()
    return errors.sum() / weight.sum().clamp(min=1)


def points(outputs: Tensor, spacing_px: float, threshold: float) -> Tensor:
    """The crown's diameter follows the score, if it is measured. This is traced, so no value may steer it."""
    spacing = spacing_px / _STRIDE_PX
    reaches = tuple(max(1, round(share * spacing)) for share in _REACHES)
    inflow = (convergence(outputs[:, 0], outputs[:, 1], reaches) / 2).clamp(0, 1)
    heat = outputs[:, 2].sigmoid()
    scores = smooth((inflow * heat).sqrt())
    peaks = find_peaks(scores, _PEAK_RADIUS * spacing, _FAINTEST_PEAK)
    sigmas, reach, measures = torch.full((1,), _SCORE_SIGMA * spacing).to(heat), 3 * _SCORE_SIGMA * spacing, []
    if outputs.shape[1] > 3:
        reach, sizes = _WIDEST * spacing, outputs[:, 3]
        radii = _CROWN_PEAK_RADIUS * spacing * values_at(sizes, cells_of(peaks)).exp()
        peaks = peaks[tops_all_within(scores, peaks, radii, math.ceil(reach))]
        crowns = spacing * values_at(sizes, cells_of(peaks)).exp()
        sigmas, measures = (_CROWN_SCORE_SIGMA * crowns).clamp(_SCORE_SIGMA * spacing, reach / 2), [crowns * _STRIDE_PX]
    # A peak's height falls when the centre is unclear, even if the tree is not. The heat around it, as a
    # share of one label's, is the chance that a tree stands there.
    one_label = 2 * math.pi / ((_SIGMA * spacing) ** -2 + 1 / (sigmas * sigmas))
    chance = (weighted_sums(heat, peaks, sigmas, math.ceil(reach)) / one_label).clamp(max=1)
    rows = torch.stack([peaks[:, 0], peaks[:, 1] * _STRIDE_PX, peaks[:, 2] * _STRIDE_PX, chance, *measures], dim=1)
    return rows[chance >= threshold]
