"""Ways to find points in an image, all behind one protocol."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, Protocol, cast

lazy from torch import Tensor, nn

from geocount.errors import InputError
from geocount.methods.options import CeDiRNetOptions, CenterNetOptions, Options, SwiftOptions, WhdOptions
from geocount.tunables import check_keys, keys_of, tuned
lazy from geocount.arrays import Array
lazy from geocount.methods.peaks import Peaks
lazy from geocount.methods.truth import Truth

METHODS = {"swift": SwiftOptions(), "cedirnet": CeDiRNetOptions(), "centernet": CenterNetOptions(), "whd": WhdOptions()}


class Method(Protocol):
    """What a method provides. `spacing_px` is the usual distance between neighbouring trees."""

    def network(self, encoder: str, band_count: int, *, pretrained: bool) -> nn.Module:
        """A network from scaled (batch, bands, height, width) images to the method's raw outputs."""

    def targets(self, truth: Truth) -> Array:
        """One crop's training target."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The scalar loss of a batch."""

    def points(self, outputs: Tensor, spacing_px: float, threshold: float) -> Peaks:
        """The points in a batch's outputs that reach `threshold`."""


def check_method(name: str) -> None:
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'; choose from {', '.join(METHODS)}.")


def method_options(name: str, changes: Mapping[str, Any]) -> Options:
    check_method(name)
    check_keys(changes, keys_of(METHODS[name]), f"The method {name}")
    return tuned(METHODS[name], changes)


def get_method(name: str, changes: Mapping[str, Any] | None = None) -> Method:
    """Each method's module has a class `Configured`, which takes its options."""
    options = method_options(name, changes or {})
    return cast(Method, import_module(f"geocount.methods.{name}").Configured(options))
