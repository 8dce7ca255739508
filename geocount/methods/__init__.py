"""Ways to find points in an image, all behind one protocol."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

lazy from torch import Tensor, nn

from geocount.errors import InputError
from geocount.methods.options import CeDiRNetOptions, CenterNetOptions, Options, SwiftOptions, WhdOptions
from geocount.tunables import check_keys, keys_of, tuned
lazy from geocount.arrays import Array, Mask
lazy from geocount.points.detections import Detections

METHODS = {"swift": SwiftOptions(), "cedirnet": CeDiRNetOptions(), "centernet": CenterNetOptions(), "whd": WhdOptions()}


class Truth(NamedTuple):
    """One crop's labels. Pixels where `labelled` is false must not teach anything.

    `points_px` reach a little past the crop. `boxed` marks the objects' boxes, where they are known, and `scale` is
    a pixel's width and height in those of the picture that it was resized from. A crown that is not known is NaN in
    `crowns_px`, and a class that is not known is a row of zeros in the (points, classes) `class_chances`.
    """

    points_px: Array
    labelled: Mask
    spacing_px: float
    boxed: Mask | None = None
    scale: tuple[float, float] = (1, 1)
    crowns_px: Array | None = None
    class_chances: Array | None = None

    @property
    def inside_px(self) -> Array:
        inside: Array = self.points_px[
            ((self.points_px >= 0) & (self.points_px < self.labelled.shape[::-1])).all(axis=1)
        ]
        return inside

    @property
    def on_ground_px(self) -> Array:
        columns, rows = self.inside_px.astype(int).T
        on_ground: Array = self.inside_px[self.labelled[rows, columns]]
        return on_ground


class Peaks(NamedTuple):
    """A batch's `Detections`, still on their device. `image` is each one's place in the batch."""

    image: Tensor
    xy: Tensor
    score: Tensor
    crown: Tensor | None = None
    class_chances: Tensor | None = None

    def only(self, which: Tensor) -> Peaks:
        (indices,) = which.nonzero(as_tuple=True)
        return Peaks._make(None if column is None else column[indices] for column in self)

    def by_image(self, image_count: int) -> list[Detections]:
        crown, class_chances = (
            None if each is None else each.numpy(force=True) for each in (self.crown, self.class_chances)
        )
        found = Detections.of(self.xy.numpy(force=True), self.score.numpy(force=True), crown, class_chances)
        image = self.image.numpy(force=True)
        return [found[image == number] for number in range(image_count)]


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
