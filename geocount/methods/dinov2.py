"""The frozen DINOv2 encoder (Oquab et al., 2023), whose features carry over to imagery that no head has seen."""

import torch
from timm import create_model
from torch import Tensor, nn
from torch.nn import functional as F

from geocount.methods.options import IMAGENET_MEAN_AND_STD, TOKEN_PX, WINDOW_PX

_PATCH_PX = 14
# The pixels are enlarged so that a token covers part of a crown, not several trees.
_INPUT_PX = WINDOW_PX // TOKEN_PX * _PATCH_PX
# Early blocks keep the texture, and later ones tell what a thing is. The last two add nothing.
_BLOCKS = [3, 6, 9]


class FrozenEncoder(nn.Module):
    """From uint8 (batch, WINDOW_PX, WINDOW_PX, 3) pixels to (batch, TOKEN_WIDTH, rows, columns) tokens."""

    def __init__(self) -> None:
        """`transformer` has no storage until it is given its weights."""
        super().__init__()
        with torch.device("meta"):
            self.transformer = create_model("vit_small_patch14_dinov2", dynamic_img_size=True)
        mean, std = 255 * torch.tensor(list(IMAGENET_MEAN_AND_STD.values())).T
        self.mean, self.std = nn.Buffer(mean, persistent=False), nn.Buffer(std, persistent=False)
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        images = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        images = F.interpolate(images, (_INPUT_PX, _INPUT_PX), mode="bilinear")
        levels = self.transformer.forward_intermediates(  # type: ignore[operator]
            images, _BLOCKS, norm=True, stop_early=True, intermediates_only=True
        )
        return torch.cat(levels, dim=1)
