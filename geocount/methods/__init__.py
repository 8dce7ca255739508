"""Ways to find points in an image, all behind one protocol."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from geocount.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from geocount.arrays import Array, Mask

METHODS = ("swift",)


class Method(Protocol):
    """What a method's module provides. `spacing_px` is the usual distance between neighbouring trees."""

    def network(self, encoder: str, band_count: int, *, pretrained: bool) -> nn.Module:
        """A network from scaled (batch, bands, height, width) images to the method's raw outputs."""

    def targets(self, points_px: Array, labelled: Mask, spacing_px: float) -> Array:
        """One crop's training target. Pixels where `labelled` is false must not teach anything."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The scalar loss of a batch."""

    def points(self, outputs: Tensor, spacing_px: float, threshold: float) -> Tensor:
        """Rows of (image in the batch, x, y, score), on the device of `outputs`."""


def check_method(name: str) -> None:
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'; choose from {', '.join(METHODS)}.")


def get_method(name: str) -> Method:
    check_method(name)
    return cast(Method, import_module(f"geocount.methods.{name}"))
