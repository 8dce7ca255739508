"""A model's parts as graphs that OpenVINO can run. Exporting needs torch, so the results are kept on disk."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
lazy import openvino
lazy from openvino import opset16

from geocount.methods.options import TOKEN_PX, TOKEN_WIDTH, WINDOW_PX
from geocount.model.card import Card
from geocount.model.file import Model
from geocount.model.network import forward, load_encoder, load_network, method_of

_ANY_SIZE = torch.export.Dim.DYNAMIC


class _Network(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.card = load_network(model), model.card

    def forward(self, pixels: Tensor, tokens: Tensor | None = None) -> Tensor:
        return forward(self.network, pixels, self.card, torch.float32, tokens)


class _Points(nn.Module):
    def __init__(self, card: Card) -> None:
        super().__init__()
        self.method, self.spacing_px = method_of(card), card.spacing_px

    def forward(self, outputs: Tensor) -> tuple[Tensor, ...]:
        peaks = self.method.points(outputs, self.spacing_px, 0)
        return tuple(column for column in peaks if column is not None)


def _convert(module: nn.Module, *examples: Tensor, free_axes: tuple[int, ...] = ()) -> Any:
    """The first input may have any size along `free_axes`."""
    sizes = (dict.fromkeys(free_axes, _ANY_SIZE),) if free_axes else None
    with torch.no_grad():
        program = torch.export.export(module.eval(), examples, dynamic_shapes=sizes)
    shapes = [list(example.shape) for example in examples]
    for axis in free_axes:
        shapes[0][axis] = -1
    return openvino.convert_model(program, input=shapes)


def export_network(model: Model) -> Any:
    """From one tile's pixels, and its tokens if the model takes them, to the output planes."""
    band_count = len(model.card.bands)
    if not model.card.foundation:
        return _convert(_Network(model), torch.zeros((1, 96, 128, band_count), dtype=torch.uint8), free_axes=(1, 2))
    pixels = torch.zeros((1, WINDOW_PX, WINDOW_PX, band_count), dtype=torch.uint8)
    tokens = torch.zeros((1, TOKEN_WIDTH, WINDOW_PX // TOKEN_PX, WINDOW_PX // TOKEN_PX))
    return _convert(_Network(model), pixels, tokens)


def export_points(card: Card, plane_count: int) -> Any:
    """From the output planes to the fields of `Peaks` that the model has."""
    outputs = torch.randn((1, plane_count, 48, 64), generator=torch.Generator().manual_seed(0))
    return _convert(_Points(card), outputs, free_axes=(2, 3))


def export_encoder(model: Model) -> Any:
    """From one window's pixels to its tokens. With 8-bit weights OpenVINO multiplies in 8 bits, twice as fast."""
    graph = _convert(load_encoder(model), torch.zeros((1, WINDOW_PX, WINDOW_PX, 3), dtype=torch.uint8))
    for node in graph.get_ops():
        if (
            node.get_type_name() == "MatMul"
            and (source := node.input_value(1).get_node()).get_type_name() == "Constant"
        ):
            weights = source.data
            steps = np.abs(weights).max(axis=-1 if node.get_attributes()["transpose_b"] else -2, keepdims=True) / 127
            levels = opset16.constant((weights / steps).round().astype(np.int8))
            node.input(1).replace_source_output(opset16.multiply(opset16.convert(levels, "f32"), steps).output(0))
    return graph
