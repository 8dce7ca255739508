"""Between model files and torch networks."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import torch
from safetensors.torch import load
from torch import Tensor, nn

from geocount.methods import Method, get_method, swift
from geocount.model.card import Card
from geocount.model.file import Model, pack_model
lazy from geocount.methods.dinov2 import FrozenEncoder

# Parts of a swift network that a model may gain or lose when it is trained further.
_OPTIONAL_PARTS = ("sizer.", "classifier.", "adapter.")


def method_of(card: Card) -> Method:
    method = get_method(card.method, card.options)
    if not isinstance(method, swift.Configured):
        return method
    return replace(
        method, measures_crowns=card.measures_crowns, class_count=len(card.classes), takes_tokens=bool(card.foundation)
    )


def new_network(card: Card, *, pretrained: bool = False) -> nn.Module:
    return method_of(card).network(card.encoder, len(card.bands), pretrained=pretrained)


def load_network(model: Model) -> nn.Module:
    # Built without storage: no time goes on random weights, and a false card cannot claim memory.
    with torch.device("meta"):
        network = new_network(model.card)
    state = {name: torch.tensor(values) for name, values in model.weights().items()}
    try:
        network.load_state_dict(state, assign=True)
    except RuntimeError as error:
        raise model.misfit() from error
    return network.float()


def load_encoder(model: Model) -> nn.Module:
    encoder = FrozenEncoder()
    encoder.transformer.load_state_dict(load(model.encoder_weights()), assign=True)
    return encoder


def to_model(card: Card, network: nn.Module) -> Model:
    return pack_model(card, {name: values.detach().cpu().numpy() for name, values in network.state_dict().items()})


def adapted(network: nn.Module, known: Sequence[str], card: Card) -> nn.Module:
    """A copy of `network`, which reads the bands `known`, with the card's bands and optional parts instead.

    Shared bands keep their filters and new ones start silent. If none is shared, the bands split the
    network's response to brightness. An optional part that is new, or has changed its shape, starts afresh.
    """
    copy = new_network(card)
    fresh, state = copy.state_dict(), network.state_dict()
    for name in {*fresh, *state}:
        if not name.startswith(_OPTIONAL_PARTS):
            continue
        if name not in fresh:
            del state[name]
        elif name not in state or state[name].shape != fresh[name].shape:
            state[name] = fresh[name]

    first = next(name for name, module in network.named_modules() if isinstance(module, nn.Conv2d))
    filters = state[f"{first}.weight"]
    silent = torch.zeros_like(filters[:, 0])
    new = silent if set(known) & set(card.bands) else filters.sum(dim=1) / len(card.bands)
    columns = [filters[:, known.index(band)] if band in known else new for band in card.bands]
    copy.load_state_dict({**state, f"{first}.weight": torch.stack(columns, dim=1)})
    return copy


def encode(encoder: nn.Module, pixels: Tensor, dtype: torch.dtype) -> Tensor:
    """The frozen encoder's tokens for uint8 (batch, height, width, bands) pixels. It sees the first three bands."""
    return compute(encoder, pixels[..., :3], dtype)


def forward(network: nn.Module, pixels: Tensor, card: Card, dtype: torch.dtype, tokens: Tensor | None = None) -> Tensor:
    """Outputs in fp32 for uint8 (batch, height, width, bands) pixels, computed in `dtype` where that is safe."""
    mean, std = (torch.tensor(card.scaling[name], device=pixels.device) for name in ("mean", "std"))
    # Bands come last in memory already, so this is channels-last with no copy.
    images = ((pixels.float() - mean) / std).permute(0, 3, 1, 2)
    return compute(network, images, dtype, *([] if tokens is None else [tokens]))


def compute(network: nn.Module, inputs: Tensor, dtype: torch.dtype, *more_inputs: Tensor) -> Tensor:
    with _precision(inputs.device, dtype):
        outputs: Tensor = network(inputs, *more_inputs)
    return outputs.to(torch.float32, memory_format=torch.contiguous_format)


def _precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)
