"""The model card: all that is needed to use a network's weights, what they can do, and where they came from."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from geocount.arrays import FILL
from geocount.methods import method_options
from geocount.methods.options import WINDOW_PX, Options
from geocount.model import foundation

FORMAT_VERSION = 2
MAX_CLASSES = 64


@dataclass(frozen=True)
class Card:
    """
    Attributes
    ----------
    bands
        Names of the input bands, in order. Each is 0-255, and is scaled to (value - mean) / std, which
        `scaling` holds for all bands or for each.
    resolution_m
        Ground size of a working pixel; None if the training images had no scale.
    plain_reduction
        Image pixels to a working pixel, for where the image or the model has no scale.
    spacing_px
        Usual distance between neighbouring trees, in working pixels.
    threshold
        The lowest score that counts or, with `lowest_threshold`, the highest that a region may ask for.
    scenes
        Fingerprints of every scene that shaped these weights, those of earlier models included.
    options
        The method's own settings.
    measures_crowns
        Whether each tree gets a diameter.
    classes
        The names that the network tells apart, if any.
    foundation
        The frozen encoder whose tokens the network takes, if any.
    best_size_px
        The size of tree at which it counts best. With this, each region is searched at the scale that suits its
        trees, and without it at `resolution_m`.
    prefers_own_scale
        Whether that search keeps `resolution_m` wherever it will do, as labels have shown it to be right.
    lowest_threshold
        With this, a region whose trees are unclear gets a threshold down to this one.
    threshold_shift
        Added to every threshold that the user did not give, where teaching has calibrated the count.
    averages_views
        Whether a small raster is searched from several viewpoints, and the scores averaged.
    edge_px
        Points this near the edge of the imagery are left out, as most belong to trees that stand outside it.
    """

    method: str
    encoder: str
    bands: tuple[str, ...]
    resolution_m: float | None
    plain_reduction: float
    spacing_px: float
    threshold: float
    scaling: dict[str, float | list[float]] = field(default_factory=lambda: {"mean": FILL, "std": 58})
    scenes: tuple[dict[str, Any], ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    measures_crowns: bool = False
    classes: tuple[str, ...] = ()
    foundation: str | None = None
    best_size_px: float | None = None
    prefers_own_scale: bool = False
    lowest_threshold: float | None = None
    threshold_shift: float = 0
    averages_views: bool = False
    edge_px: float = 0
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        needs_swift = self.measures_crowns or self.classes or self.foundation
        sound = (
            all(isinstance(name, str) for name in (self.method, self.encoder, *self.bands, *self.classes))
            and 0 < len(self.bands) <= 512
            and (self.resolution_m is None or 0 < self.resolution_m < 1000)
            and 0 < self.plain_reduction < 1000
            and 1 <= self.spacing_px <= 1024
            and 0 < self.threshold <= 1
            and all(np.shape(self.scaling[name]) in ((), (len(self.bands),)) for name in ("mean", "std"))
            and np.abs(self.scaling["mean"]).max() < 1e6
            and np.min(self.scaling["std"]) > 0
            and isinstance(self.options, dict)
            and (self.method == "swift" or not needs_swift)
            and len(self.classes) <= MAX_CLASSES
            and (self.foundation is None or (self.foundation == foundation.NAME and len(self.bands) >= 3))
            and (self.best_size_px is None or (self.measures_crowns and 4 <= self.best_size_px <= 256))
            and (self.lowest_threshold is None or 0 < self.lowest_threshold <= self.threshold)
            and abs(self.threshold_shift) <= 0.6
            and 0 <= self.edge_px <= 16
        )
        if not sound:
            raise ValueError("its card holds a value out of range")

    @property
    def method_options(self) -> Options:
        return method_options(self.method, self.options)

    @property
    def tile_px(self) -> int | None:
        """The only size of tile that the network takes, if it is tied to one."""
        return WINDOW_PX if self.foundation else self.method_options.tile_px

    @property
    def tile_independent(self) -> bool:
        """Whether a pixel's output is the same in any tile. If not, points are merged across the seams."""
        return self.method_options.tile_independent and not self.foundation

    def to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Card:
        """From the JSON of any format version."""
        if fields["format_version"] == 1:
            fields = _from_version_1(fields)
        lists: dict[str, Any] = {name: tuple(fields.get(name, ())) for name in ("bands", "scenes", "classes")}
        return cls(**fields | lists)


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """There, `best_size_px` stood for three more abilities."""
    abilities = {}
    if fields.get("best_size_px"):
        abilities = {"measures_crowns": True, "lowest_threshold": min(0.3, fields["threshold"]), "edge_px": 1.5}
    return fields | abilities | {"format_version": FORMAT_VERSION}
