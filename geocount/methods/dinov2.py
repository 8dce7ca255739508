"""The frozen DINOv2 encoder (Oquab et al., 2023), whose features carry over to imagery that no head has seen."""

import torch
from safetensors.torch import load
from timm import create_model
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor, nn
from torch.nn import functional as F

from geocount.methods.options import IMAGENET_MEAN_AND_STD, TOKEN_PX, WINDOW_PX

_PATCH_PX = 14
# Early blocks keep the texture, and later ones tell what a thing is. The last two add nothing.
_BLOCKS = [3, 6, 9]


class FrozenEncoder(nn.Module):
    """From uint8 (batch, WINDOW_PX, WINDOW_PX, 3) pixels to (batch, TOKEN_WIDTH, rows, columns) tokens."""

    def __init__(self, weights: bytes) -> None:
        super().__init__()
        tokens_across = WINDOW_PX // TOKEN_PX
        # The pixels are enlarged so that a token covers part of a crown, not several trees.
        self._input_px = tokens_across * _PATCH_PX
        state = load(weights)
        state["pos_embed"] = resample_abs_pos_embed(state["pos_embed"], [tokens_across] * 2)
        with torch.device("meta"):
            self.transformer = create_model("vit_small_patch14_dinov2", img_size=self._input_px)
        self.transformer.load_state_dict(state, assign=True)
        mean, std = 255 * torch.tensor(list(IMAGENET_MEAN_AND_STD.values())).T
        self.mean, self.std = nn.Buffer(mean), nn.Buffer(std)
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        images = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        images = F.interpolate(images, (self._input_px,) * 2, mode="bilinear")
        levels = self.transformer.forward_intermediates(  # type: ignore[operator]
            images, _BLOCKS, norm=True, stop_early=True, intermediates_only=True
        )
        return torch.cat(levels, dim=1)
