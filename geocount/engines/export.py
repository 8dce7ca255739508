"""A model's parts as graphs that OpenVINO can run. Exporting needs torch, so the graphs are kept on disk.

A graph holds no weights. It takes them as named inputs, and so serves every model with the same layers.
"""

from typing import Any

import torch
from torch import Tensor, nn
lazy import openvino

from geocount.methods.options import TOKEN_PX, TOKEN_WIDTH, WINDOW_PX
from geocount.model.card import Card
from geocount.model.network import forward, method_of, new_network
lazy from geocount.methods.dinov2 import FrozenEncoder

_ANY_SIZE = torch.export.Dim.DYNAMIC


class _Network(nn.Module):
    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        with torch.device("meta"):
            self.network = new_network(card)

    def forward(self, pixels: Tensor, tokens: Tensor | None = None) -> Tensor:
        return forward(self.network, pixels, self.card, torch.float32, tokens)


class _Points(nn.Module):
    def __init__(self, card: Card) -> None:
        super().__init__()
        self.method, self.spacing_px = method_of(card), card.spacing_px

    def forward(self, outputs: Tensor) -> tuple[Tensor, ...]:
        peaks = self.method.points(outputs, self.spacing_px, 0)
        return tuple(column for column in peaks if column is not None)


class _WeightsAsInputs(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        # In a list, or torch would take it for a part of this module, and export its weights.
        self._wrapped = [module.eval()]
        self.shapes = {name: values.shape for name, values in module.state_dict().items() if values.is_floating_point()}

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> Any:
        return torch.func.functional_call(self._wrapped[0], dict(zip(self.shapes, weights, strict=True)), tuple(inputs))


def _convert(module: nn.Module, examples: dict[str, Tensor], free_axes: tuple[int, ...] = ()) -> Any:
    """The first input may have any size along `free_axes`. All weights belong to one child of `module`."""
    blank = _WeightsAsInputs(module)
    inputs, weights = list(examples.values()), [torch.empty(shape) for shape in blank.shapes.values()]
    sizes = ([dict.fromkeys(free_axes, _ANY_SIZE)], [None] * len(weights)) if free_axes else None
    with torch.no_grad():
        program = torch.export.export(blank, (inputs, weights), dynamic_shapes=sizes)
    shapes = [list(example.shape) for example in inputs + weights]
    for axis in free_axes:
        shapes[0][axis] = -1
    graph = openvino.convert_model(program, input=shapes)
    names = [*examples, *(name.partition(".")[2] for name in blank.shapes)]
    for parameter, name in zip(graph.get_parameters(), names, strict=True):
        parameter.set_friendly_name(name)
    return graph


def _network_inputs(card: Card) -> dict[str, Tensor]:
    # Where the size is free, the example has no special one: it is neither square nor a whole tile of `whd`.
    height_px, width_px = (WINDOW_PX, WINDOW_PX) if card.foundation else (96, 112)
    pixels = torch.zeros((1, height_px, width_px, len(card.bands)), dtype=torch.uint8)
    tokens = torch.zeros((1, TOKEN_WIDTH, WINDOW_PX // TOKEN_PX, WINDOW_PX // TOKEN_PX))
    return {"pixels": pixels, "tokens": tokens} if card.foundation else {"pixels": pixels}


def export_network(card: Card) -> Any:
    """From one tile's pixels, and its tokens if the model takes them, to the output planes."""
    return _convert(_Network(card), _network_inputs(card), free_axes=() if card.foundation else (1, 2))


def export_points(card: Card) -> Any:
    """From the output planes to the fields of `Peaks` that the model has."""
    with torch.device("meta"):
        plane_count = _Network(card).eval()(**_network_inputs(card)).shape[1]
    outputs = torch.randn((1, plane_count, 48, 64), generator=torch.Generator().manual_seed(0))
    return _convert(_Points(card), {"outputs": outputs}, free_axes=(2, 3))


def export_encoder() -> Any:
    """From one window's pixels to its tokens."""
    return _convert(FrozenEncoder(), {"pixels": torch.zeros((1, WINDOW_PX, WINDOW_PX, 3), dtype=torch.uint8)})
