"""The weights that training starts from."""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from geocount.errors import InputError
from geocount.methods import get_method
from geocount.model.card import Card
from geocount.model.file import Model, load_model
from geocount.model.network import load_network, with_bands
from geocount.options import PathArg
from geocount.raster.bands import RGB
from geocount.training.lineage import has_seen

logger = logging.getLogger(__name__)

_FRESH_RATE = 3e-3
TUNING_RATE = 1e-3
DEFAULT_ENCODER = "tu-resnet18.a1_in1k"


class Initial(NamedTuple):
    network: nn.Module
    learning_rate: float


@dataclass(frozen=True)
class Start:
    """`name` is "imagenet" or "scratch" where there is no `model`."""

    name: str
    encoder: str
    model: Model | None = None

    def initial(self, card: Card, seed: int) -> Initial:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            if self.model:
                return Initial(with_bands(load_network(self.model), self.model.card.bands, card), TUNING_RATE)
            network = get_method(card.method).network(self.encoder, len(RGB), pretrained=self.name == "imagenet")
            return Initial(with_bands(network, RGB, card), _FRESH_RATE)


def choose_start(init: PathArg, method: str, encoder: str | None, test_prints: list[dict[str, Any]]) -> Start:
    """`test_prints` are the fingerprints of scenes to be tested on, which the start must not have seen."""
    if init in ("imagenet", "scratch"):
        return Start(str(init), encoder or DEFAULT_ENCODER)
    model = load_model(init)
    if has_seen(model.card, test_prints):
        logger.warning(
            "The model '%s' was trained on this ground and would flatter the folds, "
            "so they start from ImageNet weights instead.",
            model.name,
        )
        return Start("imagenet", encoder or DEFAULT_ENCODER)
    if (method, encoder or model.card.encoder) != (model.card.method, model.card.encoder):
        raise InputError(
            f"The model '{model.name}' is {model.card.method} on {model.card.encoder}; "
            "pass --init imagenet to train another method or encoder."
        )
    return Start(model.name, model.card.encoder, model)
