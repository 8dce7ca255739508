"""Which model counts, and which one checks it."""

import logging
import os
from dataclasses import dataclass

from geocount.model.file import Model, load_model
from geocount.model.foundation import EncoderUnavailableError
from geocount.options import PathArg
from geocount.progress import Progress

logger = logging.getLogger(__name__)

DEFAULT_VARIABLE = "GEOCOUNT_MODEL"
# The longest that `auto` waits to hear from the hub before it does without the large model.
_PATIENCE_S = 3.5


@dataclass(frozen=True)
class Models:
    """`checker` gives the second opinion; with none, the counter looks again from other viewpoints.

    A checker that `overrules` counts wherever the two disagree. `unchecked` says why one that was wanted is missing.
    """

    name: str
    counter: Model
    checker: Model | None = None
    overrules: bool = False
    unchecked: str | None = None

    @classmethod
    def named(cls, name: PathArg | None) -> Models:
        """What --model means. The frozen encoder is not fetched until `ready`."""
        name = name or os.environ.get(DEFAULT_VARIABLE) or "auto"
        if name == "auto":
            return cls("auto", load_model("bundled"), load_model("large"), overrules=True)
        return cls(str(name), load_model(name), load_model("bundled") if name == "large" else None)

    @property
    def all(self) -> list[Model]:
        return [model for model in (self.counter, self.checker) if model]

    @property
    def quickest(self) -> Model:
        return min(self.all, key=lambda model: model.card.foundation is not None)

    def ready(self, progress: Progress) -> Models:
        if not (self.checker and self.overrules):
            return Models(self.name, self.counter.ready(progress), self.checker)
        try:
            return Models(self.name, self.counter, self.checker.ready(progress, _PATIENCE_S), overrules=True)
        except EncoderUnavailableError as error:
            cause = f"the large model needs its encoder, but {error.cause}"
            logger.warning("The bundled model counts alone, and its count is not cross-checked: %s.", cause)
            return Models(self.name, self.counter, unchecked=cause)

    def careful(self) -> Models:
        """For a raster so small that the slow model may as well count all of it."""
        return Models(self.name, self.checker, self.counter) if self.checker and self.overrules else self
