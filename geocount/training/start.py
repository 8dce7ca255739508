"""The weights that training starts from."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from geocount.errors import InputError
from geocount.methods import METHODS, get_method
from geocount.methods.localizer import Hourglass, bundled_weights
from geocount.model.card import Card
from geocount.model.file import Model, load_model
from geocount.model.network import adapted, load_network
from geocount.options import PathArg
from geocount.raster.bands import RGB
from geocount.training.data.lineage import has_seen
from geocount.training.hyperparameters import Hyperparameters

logger = logging.getLogger(__name__)

_FRESH_RATE = 3e-3
TUNING_RATE = 1e-3


class Initial(NamedTuple):
    network: nn.Module
    learning_rate: float


@dataclass(frozen=True)
class StartingWeights:
    """`name` is "imagenet" or "scratch" where there is no `model`."""

    name: str
    encoder: str
    model: Model | None = None

    def initial(self, card: Card, hyperparameters: Hyperparameters, seed: int) -> Initial:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = self._tuned(self.model, card) if self.model else self._fresh(card)
        localizers = [module for module in network.modules() if isinstance(module, Hourglass)]
        if hyperparameters.localizer_file and not localizers:
            raise InputError("The setting localizer_file needs cedirnet with a learned localizer; leave it out.")
        kind = card.options.get("localizer", "")
        for localizer in localizers:
            if hyperparameters.localizer_file:
                localizer.read(Path(hyperparameters.localizer_file).expanduser())
            elif not self.model or self.model.card.options["localizer"] != kind:
                localizer.read(bundled_weights(kind))
        return Initial(network, hyperparameters.rate or (TUNING_RATE if self.model else _FRESH_RATE))

    def _fresh(self, card: Card) -> nn.Module:
        method = get_method(card.method, card.options)
        return adapted(method.network(self.encoder, len(RGB), pretrained=self.name == "imagenet"), RGB, card)

    def _tuned(self, model: Model, card: Card) -> nn.Module:
        try:
            return adapted(load_network(model), model.card.bands, card)
        except RuntimeError as error:
            raise InputError(
                f"The model '{model.name}' has other layers than these settings need; leave out --init."
            ) from error


def choose_start(
    init: PathArg | None, method: str, encoder: str | None, test_prints: list[dict[str, Any]]
) -> StartingWeights:
    """`test_prints` are the fingerprints of scenes to be tested on, which the start must not have seen."""
    usual = METHODS[method]
    init = usual.init if init is None else init
    if init in ("imagenet", "scratch"):
        return StartingWeights(str(init), encoder or usual.encoder)
    model = load_model(init)
    if has_seen(model.card, test_prints):
        fresh = "scratch" if usual.init == "scratch" else "imagenet"
        logger.warning(
            "The model '%s' was trained on this ground and would flatter the folds, so they start from %s instead.",
            model.name,
            "ImageNet weights" if fresh == "imagenet" else fresh,
        )
        return StartingWeights(fresh, encoder or usual.encoder)
    if (method, encoder or model.card.encoder) != (model.card.method, model.card.encoder):
        raise InputError(
            f"The model '{model.name}' is {model.card.method} on {model.card.encoder}; "
            f"pass --init {'scratch' if usual.init == 'scratch' else 'imagenet'} to train another method or encoder."
        )
    return StartingWeights(model.name, model.card.encoder, model)
