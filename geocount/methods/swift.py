"""The default method: a slim network that predicts a heat map and the direction to the nearest tree.

It uses batch norm, nearest upsampling and no global pooling, so a pixel's output does not depend on the tile around
it, unless it also takes the frozen encoder's tokens.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from geocount.arrays import Array
from geocount.methods.encoders import build_encoder, without_global_gates
from geocount.methods.options import TOKEN_WIDTH, SwiftOptions
from geocount.methods.peaks import (
    Peaks,
    cells_of,
    convergence,
    find_peaks,
    smooth,
    tops_all_within,
    values_at,
    weighted_sums,
)
from geocount.methods.truth import Truth

_STRIDE_PX = 2
_WIDTH = 48
_FAINTEST_PEAK = 0.1
# The network's outputs. The crown is the logarithm of its diameter in spacings, and the classes are logits.
DIRECTION, HEAT, CROWN, CLASSES = slice(0, 2), 2, 3, slice(4, None)
# The targets' planes, after the direction and the heat.
_LABELLED, _NEAR_TREE, _CROWN_TARGET, _CROWN_WEIGHT, _CLASS_TARGETS = 3, 4, 5, 6, slice(7, None)
# The planes that weigh the direction and the heat. With both at zero, a crop teaches only crowns and classes.
WHERE_TREES_TEACH = slice(_LABELLED, _NEAR_TREE + 1)

# Lengths as shares of the tree spacing.
_HEAT_SIGMA = 0.12
_SCORE_SIGMA = 0.24
_NEAR = 0.5
_PEAK_RADIUS = 0.33
_REACHES = (0.12, 0.25, 0.4)
# A large crown widens three of those to these shares of its diameter, the last two up to a limit in spacings.
_CROWN_NEAR = 0.35
_CROWN_SCORE_SIGMA = 0.2
_CROWN_PEAK_RADIUS = 0.35
_WIDEST = 1.2
# A tree's crown and class are read at its peak, so they are taught only this near its centre.
_CENTRE_CROWNS, _LEAST_CENTRE_PX = 0.3, 3
# Ground far from every tree is usually most of a crop, and says little about where one stands.
_FAR_WEIGHT = 0.1
# The heat weighs more beside the added tasks, to keep pace with them.
_HEAT_WEIGHT, _HEAT_WEIGHT_WITH_CROWNS = 4, 6


def _unit(inputs: int, size: int, outputs: int = _WIDTH) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _token_adapter() -> nn.Module:
    """It starts silent, so that a network which gains one answers as it did before."""
    last = nn.Conv2d(96, _WIDTH, 3, padding=1, bias=False)
    nn.init.zeros_(last.weight)
    # Dropout, as the same tokens are learnt from many times.
    return nn.Sequential(nn.Dropout2d(0.15), _unit(TOKEN_WIDTH, 1, 128), _unit(128, 3, 96), last)


class Swift(nn.Module):
    """Outputs its planes at half the input's size."""

    def __init__(self, encoder: str, band_count: int, pretrained: bool, method: Configured) -> None:
        super().__init__()
        self.encoder = without_global_gates(build_encoder(encoder, band_count, pretrained=pretrained))
        self.laterals = nn.ModuleList(_unit(channels, 1) for channels in self.encoder.out_channels[:1:-1])
        self.mixers = nn.ModuleList(_unit(_WIDTH, 3) for _ in self.laterals)
        # Each plane has four channels, which are unfolded into two by two cells.
        self.head = nn.Conv2d(_WIDTH, 3 * 4, 3, padding=1)
        self.head.bias = nn.Parameter(torch.tensor([0.0, 0.0, -3.0]).repeat_interleave(4))
        self.sizer = nn.Conv2d(_WIDTH, 4, 1) if method.measures_crowns or method.class_count else None
        self.classifier = nn.Conv2d(_WIDTH, 4 * method.class_count, 1) if method.class_count else None
        self.adapter = _token_adapter() if method.takes_tokens else None

    def forward(self, images: Tensor, tokens: Tensor | None = None) -> Tensor:
        stride_16, stride_8, stride_4 = (
            lateral(features) for lateral, features in zip(self.laterals, self.encoder(images)[:1:-1], strict=True)
        )
        if self.adapter:
            stride_8 = stride_8 + self.adapter(tokens)
        merged = self.mixers[0](stride_16)
        merged = self.mixers[1](stride_8 + F.interpolate(merged, scale_factor=2.0))
        merged = self.mixers[2](stride_4 + F.interpolate(merged, scale_factor=2.0))
        heads = [head for head in (self.head, self.sizer, self.classifier) if head]
        return F.pixel_shuffle(torch.cat([head(merged) for head in heads], dim=1), 2)


@dataclass(frozen=True)
class Configured:
    """Beside `options`, the fields say what a model's card says."""

    options: SwiftOptions
    measures_crowns: bool = False
    class_count: int = 0
    takes_tokens: bool = False

    def network(self, encoder: str, band_count: int, *, pretrained: bool) -> nn.Module:
        return Swift(encoder, band_count, pretrained, self)

    def targets(self, truth: Truth) -> Array:
        """A tree teaches its crown and its class only where `truth` knows them."""
        labelled = truth.labelled[::_STRIDE_PX, ::_STRIDE_PX]
        planes = np.zeros((_CLASS_TARGETS.start + self.class_count, *labelled.shape), np.float32)
        planes[_LABELLED] = labelled
        if not len(truth.points_px):
            return planes

        ys, xs = ((np.arange(size, dtype=np.float32) + 0.5) * _STRIDE_PX for size in labelled.shape)
        x, y = truth.points_px.astype(np.float32).T
        nearest = ((x - xs[None, :, None]) ** 2 + (y - ys[:, None, None]) ** 2).argmin(axis=2)
        offset_px = np.stack([x[nearest] - xs[None, :], y[nearest] - ys[:, None]])
        distance_px = np.hypot(*offset_px)
        # Directions fade out at the centre, where a click's error would flip them.
        planes[DIRECTION] = offset_px / np.maximum(distance_px, _STRIDE_PX)
        sigmas_away = np.minimum(distance_px / (_HEAT_SIGMA * truth.spacing_px), 8)  # further, exp is slow
        planes[HEAT] = np.exp(-0.5 * sigmas_away**2)

        crowns_px = np.full(len(x), np.nan) if truth.crowns_px is None else truth.crowns_px
        near_px = np.fmax(_NEAR * truth.spacing_px, _CROWN_NEAR * crowns_px)
        planes[_NEAR_TREE] = labelled & (distance_px < near_px[nearest])
        centre_px = np.maximum(_CENTRE_CROWNS * np.nan_to_num(crowns_px, nan=truth.spacing_px), _LEAST_CENTRE_PX)
        at_centre = labelled & (distance_px < centre_px[nearest])
        planes[_CROWN_TARGET] = np.nan_to_num(np.log(crowns_px / truth.spacing_px))[nearest]
        planes[_CROWN_WEIGHT] = at_centre & np.isfinite(crowns_px)[nearest]
        if self.class_count and truth.class_chances is not None:
            planes[_CLASS_TARGETS] = at_centre * truth.class_chances.T[:, nearest]
        return planes

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        labelled, near = targets[:, _LABELLED], targets[:, _NEAR_TREE]
        weight = near + _FAR_WEIGHT * (labelled - near)
        direction_error = (outputs[:, DIRECTION] - targets[:, DIRECTION]).abs().sum(dim=1)
        heat_error = F.binary_cross_entropy_with_logits(outputs[:, HEAT], targets[:, HEAT], reduction="none")
        heat_weight = _HEAT_WEIGHT_WITH_CROWNS if self.measures_crowns else _HEAT_WEIGHT
        errors = weight * direction_error + heat_weight * labelled * heat_error
        if self.measures_crowns:
            errors = errors + targets[:, _CROWN_WEIGHT] * (outputs[:, CROWN] - targets[:, _CROWN_TARGET]).abs()
        if self.class_count:
            errors = errors - (targets[:, _CLASS_TARGETS] * outputs[:, CLASSES].log_softmax(dim=1)).sum(dim=1)
        return errors.sum() / weight.sum().clamp(min=1)

    def points(self, outputs: Tensor, spacing_px: float, threshold: float) -> Peaks:
        """This is exported as a graph, so no tensor's value may steer it. Lengths inside are in cells."""
        spacing = spacing_px / _STRIDE_PX
        reaches = tuple(max(1, round(share * spacing)) for share in _REACHES)
        inflow = (convergence(outputs[:, 0], outputs[:, 1], reaches) / 2).clamp(0, 1)
        heat = outputs[:, HEAT].sigmoid()
        strength = smooth((inflow * heat).sqrt())
        peaks = find_peaks(strength, _PEAK_RADIUS * spacing, _FAINTEST_PEAK)

        crowns = None
        sigmas = torch.full((1,), _SCORE_SIGMA * spacing).to(heat)
        reach = 3 * _SCORE_SIGMA * spacing
        if self.measures_crowns:
            reach = _WIDEST * spacing
            crowns = spacing * values_at(outputs[:, CROWN], cells_of(peaks)).exp()
            alone = tops_all_within(strength, peaks, _CROWN_PEAK_RADIUS * crowns, math.ceil(reach))
            peaks = peaks.only(alone)
            crowns = spacing * values_at(outputs[:, CROWN], cells_of(peaks)).exp()
            sigmas = (_CROWN_SCORE_SIGMA * crowns).clamp(_SCORE_SIGMA * spacing, reach / 2)

        # A peak's height falls when the centre is unclear, even if the tree is not. The heat around it, as a
        # share of one label's, is the chance that a tree stands there.
        one_label = 2 * math.pi / ((_HEAT_SIGMA * spacing) ** -2 + 1 / (sigmas * sigmas))
        score = (weighted_sums(heat, peaks, sigmas, math.ceil(reach)) / one_label).clamp(max=1)
        class_chances = None
        if self.class_count:
            logits = [values_at(plane, cells_of(peaks)) for plane in outputs[:, CLASSES].unbind(1)]
            class_chances = torch.stack(logits, dim=1).softmax(dim=1)
        crowns_px = None if crowns is None else crowns * _STRIDE_PX
        return Peaks(peaks.image, peaks.xy * _STRIDE_PX, score, crowns_px, class_chances).only(score >= threshold)
