"""The centre stage of CenterNet (Zhou, Wang and Krähenbühl, 2019): a heat map and offsets, with no box sizes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from geocount.arrays import Array
from geocount.methods.encoders import build_encoder
from geocount.methods.localizer import focal_errors, normed
from geocount.methods.options import CenterNetOptions
from geocount.methods.peaks import Peaks, window_maxima
from geocount.methods.truth import Truth

_STRIDE_PX = 4
_WIDTH = 256


def _head(outputs: int, bias: float) -> nn.Module:
    last = nn.Conv2d(64, outputs, 1)
    last.bias = nn.Parameter(torch.full((outputs,), bias))
    return nn.Sequential(nn.Conv2d(_WIDTH, 64, 3, padding=1), nn.ReLU(inplace=True), last)


class CenterNet(nn.Module):
    """Outputs (heat logit, offset x, offset y) at a quarter of the input's size."""

    def __init__(self, encoder: str, band_count: int, pretrained: bool) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder, band_count, pretrained=pretrained, depth=5)
        widths = (self.encoder.out_channels[-1], _WIDTH, _WIDTH)
        self.up = nn.Sequential(*(normed(nn.ConvTranspose2d(width, _WIDTH, 4, 2, 1, bias=False)) for width in widths))
        self.heat, self.offset = _head(1, -2.19), _head(2, 0.0)
        # Small, so that the outputs start at their biases.
        for module in (*self.up.modules(), *self.heat.modules(), *self.offset.modules()):
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(module.weight, std=0.001)

    def forward(self, images: Tensor) -> Tensor:
        features = self.up(self.encoder(images)[-1])
        outputs = torch.cat([self.heat(features), self.offset(features)], dim=1)
        # The encoder rounds a side up to a multiple of 32.
        return outputs[..., : images.shape[2] // _STRIDE_PX, : images.shape[3] // _STRIDE_PX]


@dataclass(frozen=True)
class Configured:
    options: CenterNetOptions

    def network(self, encoder: str, band_count: int, *, pretrained: bool) -> nn.Module:
        return CenterNet(encoder, band_count, pretrained)

    def targets(self, truth: Truth) -> Array:
        """Planes of heat, offset x, offset y, and labelled ground."""
        labelled, radius = truth.labelled[::_STRIDE_PX, ::_STRIDE_PX], self.options.radius
        steps = np.arange(-radius, radius + 1)
        bell = np.exp(-(steps**2 + steps[:, None] ** 2) / (2 * (len(steps) / 6) ** 2))
        heat, offsets = np.pad(np.zeros(labelled.shape), radius), np.zeros((2, *labelled.shape))
        for point in truth.inside_px / _STRIDE_PX:
            x, y = point.astype(int)
            window = heat[y : y + len(steps), x : x + len(steps)]
            np.maximum(window, bell, out=window)
            offsets[:, y, x] = point % 1
        heat = heat[radius:, radius:][: labelled.shape[0], : labelled.shape[1]]
        return np.stack([heat, *offsets, labelled], dtype=np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        heat, labelled = targets[:, 0], targets[:, 3]
        centres = labelled * (heat == 1)
        offset_error = (outputs[:, 1:] - targets[:, 1:3]).abs().mean(dim=1)
        errors = labelled * focal_errors(outputs[:, 0], heat, 2, 1) + centres * offset_error
        return errors.sum() / centres.sum().clamp(min=1)

    def points(self, outputs: Tensor, spacing_px: float, threshold: float) -> Peaks:
        heat = outputs[:, 0].sigmoid()
        image, y, x = window_maxima(heat, heat > threshold, 1)
        places_px = _STRIDE_PX * (torch.stack([x, y], dim=1) + outputs[image, 1:, y, x])
        return Peaks(image, places_px, heat[image, y, x])
