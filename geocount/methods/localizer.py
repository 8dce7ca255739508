"""From a direction field to centres: the learned hourglass, the hand-crafted filter, and their peaks."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional as F

from geocount.errors import InputError, reason
from geocount.methods.peaks import Peaks, convergence, window_maxima

FAINTEST_PEAK = 0.1
_FOREGROUND_WEIGHT = 50
_REACHES_PX = (1, 4, 7, 10, 15, 25, 32)
_PEAK_REACH_PX = 5
# The weight of the background that goes with each focusing power.
FOCAL_BALANCE = {2: 1 / 50, 5: 1 / 16}


def normed(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True))


def start_glorot(network: nn.Module, gain: float) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_normal_(module.weight, gain)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


class Hourglass(nn.Module):
    """(batch, 2, height, width) fields of (u, v) to (batch, height, width) maps: scores, or their logits if focal."""

    def __init__(self) -> None:
        super().__init__()
        down, up = ((2, 16), (16, 16), (16, 32), (32, 32)), ((128, 32), (32, 32), (32, 16), (16, 16))
        self.down = nn.Sequential(*(normed(nn.Conv2d(a, b, 3, 2, 1, bias=False)) for a, b in down))
        self.middle = nn.ModuleList(normed(nn.Conv2d(32, 32, 3, 1, gap, gap, bias=False)) for gap in (1, 4, 8, 12))
        self.up = nn.Sequential(*(normed(nn.ConvTranspose2d(a, b, 5, 2, 2, 1, bias=False)) for a, b in up))
        self.out = nn.Conv2d(16, 1, 3, padding=1)
        start_glorot(self, 0.05)

    def forward(self, fields: Tensor) -> Tensor:
        # The published network reads (v, u).
        features = self.down(fields.flip(1).contiguous(memory_format=torch.channels_last))
        maps: Tensor = self.out(self.up(torch.cat([branch(features) for branch in self.middle], dim=1)))
        return maps[:, 0]

    def to_bytes(self) -> bytes:
        return save({name: values.cpu().contiguous() for name, values in self.state_dict().items()})

    def read(self, path: Path) -> None:
        try:
            self.load_state_dict(load_file(path))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise InputError(
                f"{path} holds no localizer ({reason(error)}); give a file that train_localizer.py wrote."
            ) from error


def bundled_weights(kind: str) -> Path:
    return Path(__file__).with_name(f"localizer-{kind}.safetensors")


def handcrafted(fields: Tensor) -> Tensor:
    """The published score, halved so that a perfect centre scores 1."""
    return convergence(fields[:, 0], fields[:, 1], _REACHES_PX) / 2


def l1_errors(maps: Tensor, centres: Tensor) -> Tensor:
    return torch.where(centres > 0, _FOREGROUND_WEIGHT, 1) * (maps - centres).abs()


def focal_errors(logits: Tensor, centres: Tensor, power: int, balance: float) -> Tensor:
    """Each cell's focal loss. The background weighs `balance`, and less still close to a centre."""
    chance = logits.sigmoid()
    missed = (1 - chance) ** power * F.logsigmoid(logits)
    invented = balance * (1 - centres).square().square() * chance**power * F.logsigmoid(-logits)
    return -torch.where(centres == 1, missed, invented)


def centres_of(maps: Tensor, kind: str, threshold: float) -> Peaks:
    """The peaks of the maps that a localizer of this kind gave."""
    scores = maps.sigmoid() if kind == "focal" else maps.clamp(min=0)
    taps = torch.exp(-0.5 * torch.arange(-3.0, 4, device=maps.device) ** 2)
    (height, width), blurred = maps.shape[1:], F.pad(scores, (3,) * 4)
    for axis, size in ((1, height), (2, width)):
        blurred = torch.stack([tap * blurred.narrow(axis, at, size) for at, tap in enumerate(taps / taps.sum())]).sum(0)
    floor = FAINTEST_PEAK / 2 if kind == "handcrafted" else FAINTEST_PEAK
    image, y, x = window_maxima(blurred, scores > max(floor, threshold), _PEAK_REACH_PX)
    return Peaks(image, torch.stack([x, y], dim=1) + 0.5, scores[image, y, x].clamp(max=1))
