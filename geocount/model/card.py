"""The model card: all that is needed to use a network's weights, and where they came from."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from geocount.arrays import FILL
from geocount.methods import method_options
from geocount.methods.options import Options

FORMAT_VERSION = 1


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
    scenes
        Fingerprints of every scene that shaped these weights, those of earlier models included.
    options
        The method's own settings.
    best_size_px
        Only for a swift model that measures crowns: the size of tree at which it counts best. Its
        `threshold` is then the highest that a raster may get.
    """

    method: str
    encoder: str
    bands: tuple[str, ...]
    resolution_m: float | None
    plain_reduction: float
    spacing_px: float
    threshold: float
    scaling: dict[str, Any] = field(default_factory=lambda: {"mean": FILL, "std": 58})
    scenes: tuple[dict[str, Any], ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    best_size_px: float | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        sound = (
            isinstance(self.method, str)
            and isinstance(self.encoder, str)
            and 0 < len(self.bands) <= 512
            and all(isinstance(name, str) for name in self.bands)
            and (self.resolution_m is None or 0 < self.resolution_m < 1000)
            and 0 < self.plain_reduction < 1000
            and 1 <= self.spacing_px <= 1024
            and 0 < self.threshold <= 1
            and all(np.shape(self.scaling[name]) in ((), (len(self.bands),)) for name in ("mean", "std"))
            and np.abs(self.scaling["mean"]).max() < 1e6
            and np.min(self.scaling["std"]) > 0
            and isinstance(self.options, dict)
            and (self.best_size_px is None or (self.method == "swift" and 4 <= self.best_size_px <= 256))
        )
        if not sound:
            raise ValueError("its card holds a value out of range")

    @property
    def method_options(self) -> Options:
        return method_options(self.method, self.options)

    def to_json(self) -> str:
        fields = {
            name: value for name, value in asdict(self).items() if value or name not in ("options", "best_size_px")
        }
        return json.dumps(fields, sort_keys=True)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Card:
        return cls(**{**fields, "bands": tuple(fields["bands"]), "scenes": tuple(fields["scenes"])})
