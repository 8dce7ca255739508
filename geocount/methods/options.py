"""What is known of each method without loading torch, and the options that a model card keeps for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from geocount.arrays import FILL
from geocount.errors import InputError
from geocount.tunables import Between, tunable

IMAGENET_MEAN_AND_STD = {"red": (0.485, 0.229), "green": (0.456, 0.224), "blue": (0.406, 0.225)}
# The frozen encoder sees square windows, and gives a token of TOKEN_WIDTH channels for each square of TOKEN_PX.
WINDOW_PX, TOKEN_PX, TOKEN_WIDTH = 160, 8, 1152


@dataclass(frozen=True)
class Options:
    """docs/methods.md explains each setting."""

    # Whether a pixel's output is the same in any tile. If not, points are merged across the seams.
    tile_independent: ClassVar[bool] = False
    # Whether the way from a network's outputs to points is all tensor operations, and so can be compiled.
    points_are_a_graph: ClassVar[bool] = True
    # Whether a surer point has a higher score.
    scores_points: ClassVar[bool] = True
    init: ClassVar[str] = "imagenet"
    encoder: ClassVar[str] = "resnet101"

    @property
    def tile_px(self) -> int | None:
        """The only size of tile that the network takes, if it is tied to one."""
        return None

    def scaling(self, bands: Sequence[str]) -> dict[str, float | list[float]]:
        means, spreads = zip(
            *(IMAGENET_MEAN_AND_STD.get(band, IMAGENET_MEAN_AND_STD["green"]) for band in bands), strict=True
        )
        return {"mean": [255 * mean for mean in means], "std": [255 * spread for spread in spreads]}


@dataclass(frozen=True)
class SwiftOptions(Options):
    tile_independent = True
    init = "bundled"
    encoder = "tu-resnet18.a1_in1k"

    def scaling(self, bands: Sequence[str]) -> dict[str, float | list[float]]:
        return {"mean": FILL, "std": 58}


@dataclass(frozen=True)
class CeDiRNetOptions(Options):
    localizer: str = tunable("l1", "l1", "focal", "handcrafted")
    fine_tune: bool = tunable(False, False, True)
    cutoff: float = tunable(30.0, Between(0, 4096))
    background: str = tunable("all", "all", "box_only", "none")

    def __post_init__(self) -> None:
        if self.fine_tune and self.localizer == "handcrafted":
            raise InputError("The handcrafted localizer has no weights to fine-tune; set localizer to l1 or focal.")


@dataclass(frozen=True)
class CenterNetOptions(Options):
    radius: int = tunable(2, Between(0, 32, 1))


@dataclass(frozen=True)
class WhdOptions(Options):
    points_are_a_graph = False
    scores_points = False
    init = "scratch"
    encoder = "none"
    MEAN: ClassVar[float] = 127.5

    variant: str = tunable("full", "full", "small")
    tile: int = tunable(256, 128, 256, 512)
    width: int = tunable(64, Between(1, 128, 1))
    alpha: float = tunable(-1.0, Between(-50, -0.1))
    count: str | int = tunable("head", "head", Between(1, 10_000, 1))
    cut: str | float = tunable("beta", "beta", "otsu", Between(0, 1))

    @property
    def tile_px(self) -> int:
        return self.tile

    def scaling(self, bands: Sequence[str]) -> dict[str, float | list[float]]:
        return {"mean": self.MEAN, "std": self.MEAN}
