"""CeDiRNet (Tabernik, Muhovič and Skočaj, 2024): a regressor of centre directions, and a localizer that reads them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from segmentation_models_pytorch.decoders.fpn.decoder import Conv3x3GNReLU, FPNDecoder
from torch import Tensor, nn

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.methods.directions import balanced_weights, centre_map, nearest
from geocount.methods.encoders import build_encoder
from geocount.methods.localizer import (
    FOCAL_BALANCE,
    Hourglass,
    centres_of,
    focal_errors,
    handcrafted,
    l1_errors,
    start_glorot,
)
from geocount.methods.options import CeDiRNetOptions
from geocount.methods.peaks import Peaks
from geocount.methods.truth import Truth

_FINE_TUNING_WEIGHT = 0.1


class CeDiRNet(nn.Module):
    """Outputs (u, v, the localizer's map) at the input's size."""

    def __init__(self, encoder: str, band_count: int, pretrained: bool, options: CeDiRNetOptions) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder, band_count, pretrained=pretrained)
        if hasattr(self.encoder, "layer4"):  # smp's own ResNets keep the stage that they no longer run
            del self.encoder.layer4
        if not all(self.encoder.out_channels):
            raise InputError(
                f"The encoder '{encoder}' has no features at stride 2, which cedirnet needs; use a ResNet."
            )
        self.pyramid = FPNDecoder(self.encoder.out_channels, encoder_depth=4)
        self.head = nn.Sequential(Conv3x3GNReLU(128, 64, upsample=True), nn.Conv2d(64, 2, 3, padding=1))
        for part in (self.pyramid, self.head):
            start_glorot(part, 0.1)
        self.localizer = None if options.localizer == "handcrafted" else Hourglass().requires_grad_(options.fine_tune)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.localizer and not self.localizer.out.weight.requires_grad:
            self.localizer.eval()  # frozen, and so are its batch norms
        return self

    def forward(self, images: Tensor) -> Tensor:
        fields = self.head(self.pyramid(self.encoder(images))).float()
        maps = (self.localizer or handcrafted)(fields.detach())
        return torch.cat([fields, maps[:, None]], dim=1)


@dataclass(frozen=True)
class Configured:
    options: CeDiRNetOptions

    def network(self, encoder: str, band_count: int, *, pretrained: bool) -> nn.Module:
        return CeDiRNet(encoder, band_count, pretrained, self.options)

    def targets(self, truth: Truth) -> Array:
        """Planes of u, v, their weight, the localizer's target, and the labelled ground."""
        near, background = nearest(truth.inside_px, truth.labelled.shape), self.options.background
        directions, weighed = near.directions, truth.labelled
        if background != "all":
            if truth.boxed is None:
                raise InputError(f"The setting background={background} needs boxes; use it with a recipe of cars.")
            directions *= truth.boxed
            weighed = weighed & truth.boxed if background == "none" else weighed
        weights = balanced_weights(near, weighed, self.options.cutoff / 2)
        return np.stack([*directions, weights, centre_map(near.distance_px), truth.labelled], dtype=np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        loss = (targets[:, 2:3] * (outputs[:, :2] - targets[:, :2]).abs()).sum() / len(outputs)
        if self.options.fine_tune:
            maps, centres, labelled = outputs[:, 2], targets[:, 3], targets[:, 4]
            focal = self.options.localizer == "focal"
            errors = focal_errors(maps, centres, 2, FOCAL_BALANCE[2]) if focal else l1_errors(maps, centres)
            loss = loss + _FINE_TUNING_WEIGHT * (labelled * errors).mean()
        return loss

    def points(self, outputs: Tensor, spacing_px: float, threshold: float) -> Peaks:
        return centres_of(outputs[:, 2], self.options.localizer, threshold)
