"""A model as graphs that OpenVINO can run. Tracing needs torch, so its result is kept on disk."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from geocount.methods import get_method
from geocount.model.card import Card
from geocount.model.file import Model
from geocount.model.network import forward, load_network


class _Network(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.card = load_network(model).eval(), model.card

    def forward(self, pixels: Tensor) -> Tensor:
        return forward(self.network, pixels, self.card, torch.float32)


class _Points(nn.Module):
    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card

    def forward(self, outputs: Tensor) -> Tensor:
        return get_method(self.card.method, self.card.options).points(outputs, self.card.spacing_px, 0)


def export(openvino: Any, model: Model, network_path: Path, points_path: Path) -> None:
    """Two graphs for one tile of any size: the network may run in 16 bits, but positions need 32."""
    network = _Network(model).eval()
    pixels = torch.zeros((1, 96, 128, len(model.card.bands)), dtype=torch.uint8)
    any_size = torch.export.Dim.DYNAMIC
    with torch.no_grad():
        outputs = network(pixels).normal_(generator=torch.Generator().manual_seed(0))
        for module, example, axes, path in (
            (network, pixels, (1, 2), network_path),
            (_Points(model.card).eval(), outputs, (2, 3), points_path),
        ):
            program = torch.export.export(module, (example,), dynamic_shapes=(dict.fromkeys(axes, any_size),))
            openvino.save_model(openvino.convert_model(program), path, compress_to_fp16=False)
