"""What follows from the labels: the working resolution, the match distance and the new model's card."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geocount import __version__
from geocount.errors import InputError
from geocount.files import digest
from geocount.methods import METHODS
from geocount.model.card import Card
from geocount.model.file import Model
from geocount.options import Length
from geocount.points.neighbours import default_within
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import source_stamp
from geocount.training.data.dataset import Dataset, Labelled
from geocount.training.data.lineage import fingerprint
from geocount.training.selection import USUAL_THRESHOLD
from geocount.training.settings import Settings

MIN_LABELS = 10
# Trees this far apart fill the network's view with a crown and its neighbours.
_SPACING_PX = 32
# Enlarging a little helps with small trees, as the encoder starts by reducing fourfold.
_MAX_ENLARGEMENT = 1.5


@dataclass(frozen=True)
class Plan:
    """Rasters and their working images, those for validation last. Lengths are in metres, or else image pixels."""

    rasters: list[Labelled]
    images: list[Resampled]
    training_count: int
    spacing: Length
    within: float

    @property
    def resolution(self) -> Length:
        return Length(self.images[0].grid.resolution_m or float(self.images[0].across), self.spacing.unit)

    @property
    def label_count(self) -> int:
        return sum(raster.label_count for raster in self.rasters)

    @cached_property
    def fingerprints(self) -> list[dict[str, Any]]:
        return [fingerprint(image.mosaic) for image in self.images]

    def card(self, settings: Settings, encoder: str, init: str, parent: Model | None) -> Card:
        first, inherited = self.images[0], parent.card.scenes if parent else ()
        return Card(
            method=settings.method,
            encoder=encoder,
            bands=first.mosaic.band_names,
            resolution_m=first.grid.resolution_m and float(f"{first.grid.resolution_m:.3g}"),
            plain_reduction=float(first.across) if first.mosaic.grid.plain else 1.0,
            spacing_px=round(min(max(self.spacing.value / self.resolution.value, 4), 1024), 1),
            threshold=USUAL_THRESHOLD,
            scaling=METHODS[settings.method].scaling(first.mosaic.band_names),
            options=settings.options(parent.card.options if parent else {}),
            scenes=(*inherited, *(scene for scene in self.fingerprints if scene not in inherited)),
            provenance={
                "geocount": __version__,
                "init": init,
                "init_sha256": parent and parent.sha256,
                "rasters": [raster.header.source.file_name for raster in self.rasters],
                "labels": self.label_count,
                "augment": settings.augment,
                "seed": settings.seed,
                **({"settings": settings.changes} if settings.changes else {}),
            },
        )

    def key(self, *others: object) -> str:
        """Differs whenever a file, a label or one of `others` does."""
        stamps = (digest(source_stamp(r.header.source), r.points_px.tobytes(), r.ground_px.wkb) for r in self.rasters)
        return digest(self.images, self.training_count, self.within, *stamps, *others)


def make_plan(
    dataset: Dataset,
    held: list[Labelled],
    resolution: str | float,
    numbers: Sequence[int] | None,
    within: Length | None,
) -> Plan:
    """`resolution` is "auto", "native" or metres; `numbers` are the user's bands."""
    count = sum(raster.label_count for raster in dataset.rasters)
    if count < MIN_LABELS or dataset.spacing is None:
        raise InputError(
            f"There are {count} usable labels; give at least {MIN_LABELS}, better 100, on neighbouring trees."
        )
    rasters = dataset.rasters + held
    header = rasters[0].header
    unit = "m" if header.grid.pixel_m else "px"
    native = float(np.median([min(raster.unit_per_px) for raster in dataset.rasters]))
    automatic = max(dataset.spacing / _SPACING_PX, native / _MAX_ENLARGEMENT)
    if isinstance(resolution, float):
        size = Length(resolution, "m")
    else:
        size = Length(native if resolution == "native" else automatic, unit)
    first = open_mosaic([header], None, numbers)
    others = [open_mosaic([raster.header], first.band_names, numbers) for raster in rasters[1:]]
    return Plan(
        rasters,
        [Resampled.at(mosaic, size) for mosaic in (first, *others)],
        len(dataset.rasters),
        Length(dataset.spacing, unit),
        within.to(unit, header.grid.resolution_m, header.source.name) if within else default_within(dataset.spacing),
    )
