"""The labelled rasters as the network will see them: their bands, their resolution and their match distance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geocount.errors import InputError
from geocount.files import digest
from geocount.options import Length
from geocount.points.neighbours import default_within
from geocount.raster.mosaic import Mosaic, open_mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import source_stamp
from geocount.training.data.dataset import Dataset, Labelled

MIN_LABELS = 10
# Enlarging helps with small trees, as the network starts by reducing fourfold. Further shows nothing new.
_MOST_ENLARGEMENT = 2.0


@dataclass(frozen=True)
class WorkingSet:
    """Rasters and their working images, those for validation last. Lengths are in metres, or else image pixels."""

    rasters: list[Labelled]
    images: list[Resampled]
    training_count: int
    spacing: Length
    within: float

    @property
    def resolution(self) -> Length:
        sizes = [image.grid.resolution_m or float(image.across) for image in self.images]
        return Length(float(np.median(sizes)), self.spacing.unit)

    @property
    def spacing_px(self) -> float:
        return self.spacing.value / self.resolution.value

    @property
    def bands(self) -> tuple[str, ...]:
        return self.images[0].mosaic.band_names

    @property
    def label_count(self) -> int:
        return sum(raster.label_count for raster in self.rasters)

    def key(self, *others: object) -> str:
        """Differs whenever a file, a label or one of `others` does."""
        stamps = [
            digest(source_stamp(raster.header.source), raster.points_px.tobytes(), raster.ground_px.wkb)
            for raster in self.rasters
        ]
        classes = [raster.classes.tolist() for raster in self.rasters if raster.classes is not None]
        return digest(self.images, self.training_count, self.within, stamps, classes, *others)


def checked_spacing(dataset: Dataset) -> Length:
    """The usual distance between neighbouring labels, if there are enough to train on."""
    count = sum(raster.label_count for raster in dataset.rasters)
    if count < MIN_LABELS or dataset.spacing is None:
        raise InputError(
            f"There are {count} usable labels; give at least {MIN_LABELS}, better 100, on neighbouring trees."
        )
    return Length(dataset.spacing, "m" if dataset.rasters[0].header.grid.pixel_m else "px")


def open_mosaics(rasters: list[Labelled], wanted: Sequence[str] | None, numbers: Sequence[int] | None) -> list[Mosaic]:
    """All with the same bands: the `wanted` ones, or else those of the first. `numbers` are the user's."""
    first = open_mosaic([rasters[0].header], wanted, numbers)
    return [first, *(open_mosaic([raster.header], first.band_names, numbers) for raster in rasters[1:])]


def working_resolution(dataset: Dataset, asked: str | float, spacing_px: float) -> Length:
    """`asked` is "auto", "native" or metres. "auto" puts the labels `spacing_px` apart."""
    if isinstance(asked, float):
        return Length(asked, "m")
    spacing = checked_spacing(dataset)
    native = float(np.median([min(raster.unit_per_px) for raster in dataset.rasters]))
    if asked == "native":
        return Length(native, spacing.unit)
    return Length(max(spacing.value / spacing_px, native / _MOST_ENLARGEMENT), spacing.unit)


def match_distance(dataset: Dataset, asked: Length | None) -> float:
    spacing, header = checked_spacing(dataset), dataset.rasters[0].header
    if asked is None:
        return default_within(spacing.value)
    return asked.to(spacing.unit, header.grid.resolution_m, header.source.name)
