"""Between model files and torch networks."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import cast

import torch
from torch import Tensor, nn

from geocount.errors import InputError
from geocount.methods import get_method
from geocount.methods.swift import Swift
from geocount.model.card import Card
from geocount.model.file import Model, pack_model


def load_network(model: Model) -> nn.Module:
    card = model.card
    # Built without storage: no time goes on random weights, and a false card cannot claim memory.
    with torch.device("meta"):
        network = get_method(card.method, card.options).network(card.encoder, len(card.bands), pretrained=False)
        if card.best_size_px:
            cast(Swift, network).measuring_crowns()
    state = {name: torch.tensor(values) for name, values in model.weights().items()}
    try:
        network.load_state_dict(state, assign=True)
    except RuntimeError as error:
        raise InputError(f"{model.name} holds weights that do not fit its card; train a new model.") from error
    return network.float()


def to_model(card: Card, network: nn.Module) -> Model:
    return pack_model(card, {name: values.detach().cpu().numpy() for name, values in network.state_dict().items()})


def with_bands(network: nn.Module, known: Sequence[str], card: Card) -> nn.Module:
    """A copy of `network`, which reads the bands `known`, that reads the card's bands instead.

    Shared bands keep their filters and new ones start silent. If none is shared, the bands split the
    network's response to brightness.
    """
    adapted = get_method(card.method, card.options).network(card.encoder, len(card.bands), pretrained=False)
    first = next(name for name, module in network.named_modules() if isinstance(module, nn.Conv2d))
    # Points say nothing of crowns, so a tuned network no longer measures them.
    state = {name: values for name, values in network.state_dict().items() if not name.startswith("sizer.")}
    filters = state[f"{first}.weight"]
    silent = torch.zeros_like(filters[:, 0])
    new = silent if set(known) & set(card.bands) else filters.sum(dim=1) / len(card.bands)
    columns = [filters[:, known.index(band)] if band in known else new for band in card.bands]
    adapted.load_state_dict({**state, f"{first}.weight": torch.stack(columns, dim=1)})
    return adapted


def forward(network: nn.Module, pixels: Tensor, card: Card, dtype: torch.dtype) -> Tensor:
    """Outputs in fp32 for uint8 (batch, height, width, bands) pixels, computed in `dtype` where that is safe."""
    # Bands come last in memory already, so this is channels-last with no copy.
    mean, std = (torch.tensor(card.scaling[name], device=pixels.device) for name in ("mean", "std"))
    return compute(network, ((pixels.float() - mean) / std).permute(0, 3, 1, 2), dtype)


def compute(network: nn.Module, inputs: Tensor, dtype: torch.dtype) -> Tensor:
    with torch.autocast(inputs.device.type, dtype) if dtype != torch.float32 else nullcontext():
        outputs: Tensor = network(inputs)
    return outputs.to(torch.float32, memory_format=torch.contiguous_format)
