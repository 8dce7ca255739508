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
from geocount.methods.peaks import convergence, find_peaks, smooth, weighted_sums

_STRIDE_PX = 2
_WIDTH = 48
_FAINTEST_PEAK = 0.1

# Lengths as shares of the tree spacing.
_SIGMA = 0.12
_SCORE_SIGMA = 0.24
_NEAR = 0.5
_PEAK_RADIUS = 0.33
_REACHES = (0.12, 0.25, 0.4)


def _unit(inputs: int, size: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, _WIDTH, size, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_WIDTH), nn.ReLU(inplace=True))


class Swift(nn.Module):
    """Outputs (direction x, direction y, heat logit) at half the input's size."""

    def __init__(self, encoder: str, band_count: int, pretrained: bool) -> None:
        super().__init__()
        self.encoder = without_global_gates(build_encoder(encoder, band_count, pretrained=pretrained))
        self.laterals = nn.ModuleList(_unit(channels, 1) for channels in self.encoder.out_channels[:1:-1])
        self.mixers = nn.ModuleList(_unit(_WIDTH, 3) for _ in self.laterals)
        self.head = nn.Conv2d(_WIDTH, 3 * 4, 3, padding=1)
        self.head.bias = nn.Parameter(torch.tensor([0.0, 0.0, -3.0]).repeat_interleave(4))

    def forward(self, images: Tensor) -> Tensor:
        merged = None
        for features, lateral, mixer in zip(self.encoder(images)[:1:-1], self.laterals, self.mixers, strict=True):
            level = lateral(features)
            merged = mixer(level if merged is None else level + F.interpolate(merged, scale_factor=2.0))
        return F.pixel_shuffle(self.head(merged), 2)


def network(encoder: str, band_count: int, *, pretrained: bool) -> nn.Module:
    return Swift(encoder, band_count, pretrained)


def targets(truth: Truth) -> Array:
    """Planes of direction x, direction y, heat, labelled ground, and labelled ground near a tree."""
    points_px, labelled, spacing_px = truth.points_px, truth.labelled[::_STRIDE_PX, ::_STRIDE_PX], truth.spacing_px
    planes = np.zeros((5, *labelled.shape), np.float32)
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
    return planes


def loss(outputs: Tensor, targets: Tensor) -> Tensor:
    heat, labelled, near = targets[:, 2], targets[:, 3], targets[:, 4]
    # Ground far from every tree is usually most of a crop, and says little about where one stands.
    weight = near + 0.1 * (labelled - near)
    direction_error = (outputs[:, :2] - targets[:, :2]).abs().sum(dim=1)
    heat_error = F.binary_cross_entropy_with_logits(outputs[:, 2], heat, reduction="none")
    return (weight * direction_error + 4 * labelled * heat_error).sum() / weight.sum().clamp(min=1)


def points(outputs: Tensor, spacing_px: float, threshold: float) -> Tensor:
    spacing = spacing_px / _STRIDE_PX
    reaches = tuple(max(1, round(share * spacing)) for share in _REACHES)
    inflow = (convergence(outputs[:, 0], outputs[:, 1], reaches) / 2).clamp(0, 1)
    heat = outputs[:, 2].sigmoid()
    peaks = find_peaks(smooth((inflow * heat).sqrt()), _PEAK_RADIUS * spacing, _FAINTEST_PEAK)
    # A peak's height falls when the centre is unclear, even if the tree is not. The heat around it, as a
    # share of one label's, is the chance that a tree stands there.
    one_label = 2 * math.pi * spacing**2 / (_SIGMA**-2 + _SCORE_SIGMA**-2)
    peaks[:, 3] = (weighted_sums(heat, peaks, _SCORE_SIGMA * spacing) / one_label).clamp(max=1)
    peaks[:, 1:3] *= _STRIDE_PX
    return peaks[peaks[:, 3] >= threshold]
