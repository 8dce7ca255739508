"""The weights that training starts from."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path

lazy import torch
lazy from torch import nn

from geocount.detection.models import Models
from geocount.errors import InputError
from geocount.methods import METHODS, get_method
from geocount.model.card import Card
from geocount.model.file import SHIPPED, Model, load_model, pack_model
from geocount.model.foundation import EncoderUnavailableError
from geocount.options import PathArg
from geocount.progress import Progress
from geocount.raster.bands import RGB
from geocount.training.data.lineage import Fingerprint, Lineage
from geocount.training.hyperparameters import Hyperparameters
lazy from geocount.methods.localizer import Hourglass, bundled_weights
lazy from geocount.model.network import adapted, load_network

logger = logging.getLogger(__name__)

_FRESH = ("imagenet", "scratch")
_FRESH_RATE = 3e-3
TUNING_RATE = 1e-3
# The longest that a default start waits to hear from the hub before it does without the large model.
_PATIENCE_S = 3.5


@dataclass(frozen=True)
class Start:
    """`name` is "imagenet" or "scratch" where there is no `model`.

    `encoder` names the network's own encoder, and `foundation` the frozen one, whose weights are `foundation_source`.
    An `optional` start is one that the user did not ask for, and may give way to the bundled model.
    """

    name: str
    encoder: str
    model: Model | None = None
    foundation: str | None = None
    foundation_source: Path | bytes | None = None
    optional: bool = False

    @classmethod
    def from_model(cls, model: Model, *, optional: bool = False) -> Start:
        return cls(model.name, model.card.encoder, model, model.card.foundation, optional=optional)

    @property
    def lineage(self) -> Lineage:
        return Lineage.of(self.model) if self.model else Lineage()

    @property
    def public_name(self) -> str:
        """For a card, which must not tell what a user called a file or a folder."""
        return self.name if self.name in (*_FRESH, *SHIPPED) else "another model"

    @property
    def learning_rate(self) -> float:
        return TUNING_RATE if self.model else _FRESH_RATE

    def without_foundation(self) -> Start:
        """The bundled model in place of an optional large one."""
        return Start.from_model(load_model("bundled")) if self.optional and self.foundation else self

    def ready(self, progress: Progress) -> Start:
        """With the frozen encoder at hand, if there is one, which may take a download."""
        if not self.model:
            return self
        try:
            source = self.model.ready(progress, _PATIENCE_S if self.optional else None).encoder_source
        except EncoderUnavailableError as error:
            if not self.optional:
                raise
            logger.warning("Starting from the bundled model: the large one needs its encoder, but %s.", error.cause)
            return self.without_foundation()
        return replace(self, foundation_source=source)

    def blind_to(self, test_scenes: list[Fingerprint], method: str) -> Start:
        """This start if it is known never to have seen these scenes, and otherwise fresh weights."""
        lineage = self.lineage
        seen = lineage.touches(test_scenes)
        if not test_scenes or (lineage.complete and not seen):
            return self
        fresh = "scratch" if METHODS[method].init == "scratch" else "imagenet"
        logger.warning(
            "The model '%s' %s, so they start from %s instead.",
            self.name,
            "was trained on this ground and would flatter the folds"
            if seen
            else "may have seen this ground (only its run folder could tell) and would then flatter the folds",
            "ImageNet weights" if fresh == "imagenet" else fresh,
        )
        # The frozen encoder has seen no labels, so it stays.
        return replace(self, name=fresh, model=None, optional=False)

    def unchanged(self, provenance: dict[str, object]) -> Model:
        """The model as a run's own. A version 1 card names its rasters and their bounds, and this one does not."""
        assert self.model
        return pack_model(replace(self.model.card, scenes=(), provenance=provenance), self.model.weights())

    def network(self, card: Card, hyperparameters: Hyperparameters, seed: int) -> nn.Module:
        """A network of the shape that `card` describes, with these weights in it."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = _inherited(self.model, card) if self.model else self._fresh(card)
        localizers = [module for module in network.modules() if isinstance(module, Hourglass)]
        if hyperparameters.localizer_file and not localizers:
            raise InputError("The setting localizer_file needs cedirnet with a learned localizer; leave it out.")
        kind = card.options.get("localizer", "")
        for localizer in localizers:
            if hyperparameters.localizer_file:
                localizer.read(Path(hyperparameters.localizer_file).expanduser())
            elif not self.model or self.model.card.options["localizer"] != kind:
                localizer.read(bundled_weights(kind))
        return network

    def _fresh(self, card: Card) -> nn.Module:
        method = get_method(card.method, card.options)
        return adapted(method.network(self.encoder, len(RGB), pretrained=self.name == "imagenet"), RGB, card)


def _inherited(model: Model, card: Card) -> nn.Module:
    try:
        network = adapted(load_network(model), model.card.bands, card)
    except RuntimeError as error:
        raise InputError(
            f"The model '{model.name}' has other layers than these settings need; leave out --init."
        ) from error
    with torch.no_grad():
        if card.measures_crowns:  # they are the logarithm of a number of spacings
            network.get_parameter("sizer.bias").add_(math.log(model.card.spacing_px / card.spacing_px))
        if card.classes and card.classes != model.card.classes:
            for weights in network.get_submodule("classifier").parameters():
                weights.zero_()
    return network


def choose_start(init: PathArg | None, method: str, encoder: str | None) -> Start:
    """What --init means. The frozen encoder is not fetched until `ready`."""
    usual = METHODS[method]
    if init is None and method == "swift":
        models = Models.named(None)
        start = Start.from_model(models.careful().counter, optional=models.overrules)
    elif (name := init or usual.init) in _FRESH:
        return Start(str(name), encoder or usual.encoder)
    else:
        start = Start.from_model(load_model(name))
    assert start.model
    card = start.model.card
    if (method, encoder or card.encoder) != (card.method, card.encoder):
        raise InputError(
            f"The model '{start.name}' is {card.method} on {card.encoder}; "
            f"pass --init {'scratch' if usual.init == 'scratch' else 'imagenet'} to train another method or encoder."
        )
    return start
