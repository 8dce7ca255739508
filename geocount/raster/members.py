"""What must be known of each file before a mosaic is made of them: its bands, and samples of their values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from geocount.raster.bands import RGB, choose_bands, name_bands
from geocount.raster.header import Header
from geocount.raster.radiometry import Samples, sample

# Fewer samples than this say nothing of a block's scale.
_TELLING_SAMPLES = 1000
# Of the 8-bit files inside a mosaic, about this many are sampled.
_INNER_FILES = 32


class Member(NamedTuple):
    """A file's chosen bands, and its samples of them."""

    header: Header
    bands: dict[str, int]
    alpha: int | None
    samples: Samples
    brightness: float | None
    imaged_share: float

    def standing_for(self, header: Header) -> Member:
        """A file of the same kind, which has not been sampled."""
        return self._replace(header=header, samples=Samples(self.samples.values[:, :0], 0, False, None))


def sample_member(header: Header, wanted: Sequence[str] | None, numbers: Sequence[int] | None, every: int) -> Member:
    """Of its samples only one in `every` is kept, so that a mosaic of many files holds no more than one file."""
    values, looked_at, white_edge, border = sample(header)
    names = name_bands(header, values)
    bands = choose_bands(header, names, values, wanted, numbers)
    rows = [number - 1 for number in bands.values()]
    alpha = names.index("alpha") + 1 if "alpha" in names else None
    if alpha in bands.values():
        alpha = None
    if alpha:
        values = values.compress(values[alpha - 1] > 0, axis=1)
    telling = every > 1 and values.shape[1] >= _TELLING_SAMPLES
    brightness = float(np.median(values[rows[:3]])) if telling else None
    samples = Samples(values[rows, ::every], looked_at // every, white_edge, None if border is None else border[rows])
    return Member(header, bands, alpha, samples, brightness, values.shape[1] / max(looked_at, 1))


def stand_ins(headers: Sequence[Header]) -> dict[Header, Header]:
    """For each of a mosaic's files, the one whose samples serve it. Sampling a small file decodes all of it.

    A file on the rim may show a collar, and one that is not plain 8-bit colour may have a scale or an alpha of its
    own, so those serve themselves.
    """
    chosen = {header: header for header in headers}
    if len(headers) <= _INNER_FILES:
        return chosen
    outlines = np.array([shapely.Polygon(headers[0].grid.corners_of(header.grid).round()) for header in headers])
    is_inner = shapely.contains_properly(shapely.union_all(outlines), outlines)
    inner = [header for header, inside in zip(headers, is_inner, strict=True) if inside and _is_plain_colour(header)]
    step = math.ceil(len(inner) / _INNER_FILES)
    return chosen | {header: inner[at - at % step] for at, header in enumerate(inner)}


def _is_plain_colour(header: Header) -> bool:
    return header.dtype == "uint8" and header.colours == RGB and not any(header.descriptions)
