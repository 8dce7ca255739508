"""How a raster's values map to the 0-255 that models see, decided once from samples of it."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from geocount.arrays import Array, Mask
from geocount.raster.collar import PURE_LEVELS
from geocount.raster.grid import Box
from geocount.raster.header import Header
from geocount.raster.sources import reading

_SENTINEL = 1e30
_SAMPLE_PX = 64
_ENOUGH_SAMPLES = 20_000
_DARK_LEVEL, _LIFTED_LEVEL = 50, 100
_FULL_SCALES = (1, 255, 1023, 4095, 16383, 32767, 65535)


class Samples(NamedTuple):
    """Imaged pixels as (bands, pixels), how many were looked at, and whether white touches the raster's edge."""

    values: Array
    looked_at: int
    white_edge: bool


def read_dtype(header: Header) -> str:
    return header.dtype if header.dtype in ("uint8", "uint16") else "float32"


def is_nodata(values: Array, nodata: float | None) -> Mask:
    """Which pixels of (bands, ...) values hold no data. One band may reach an integer nodata by chance."""
    missing: Mask = np.zeros(values.shape[1:], bool)
    if values.dtype.kind == "f":
        # The sentinels near the ends of float32 are often left undeclared, or declared with rounding.
        missing |= ~(np.abs(values) < _SENTINEL).all(axis=0)
    if nodata is not None and abs(nodata) < _SENTINEL:
        missing |= (values == nodata).all(axis=0)
    return missing


def _lattice(extent: Box, count: int) -> Iterator[Box]:
    def starts(size: int) -> list[int]:
        windows = min(count, -(-size // _SAMPLE_PX))
        return [int(start) for start in np.linspace(0, max(0, size - _SAMPLE_PX), windows)]

    for top in starts(extent.height):
        for left in starts(extent.width):
            yield Box(left, top, left + _SAMPLE_PX, top + _SAMPLE_PX).clip(extent)


def sample(header: Header) -> Samples:
    extent, count = header.grid.box, 4 if header.dtype == "uint8" else 8
    kept, looked_at, white_edge = [], 0, False
    with ExitStack() as stack:
        dataset = header.open(stack)
        while True:
            for box in _lattice(extent, count):
                with reading(header.source, box) as window:
                    values = dataset.read(window=window, out_dtype=read_dtype(header))
                    masked = dataset.read_masks(1, window=window) == 0 if header.has_mask else False
                colour = values[:3]
                blank = is_nodata(colour, header.nodata) | (colour == 0).all(axis=0)
                if header.dtype == "uint8":
                    blank |= (colour.max(axis=0) <= PURE_LEVELS) | (colour.min(axis=0) >= 255 - PURE_LEVELS)
                elif (level := colour[:, 0, 0].min()) in _FULL_SCALES:
                    blank |= (colour == level).all(axis=0)
                white_edge |= _white_rim(colour, box, extent)
                looked_at += blank.size
                kept.append(values[:, ~(blank | masked)])
            # A narrow corridor may slip between the windows; 8-bit values need no samples to be scaled.
            covered = count * _SAMPLE_PX >= max(extent.width, extent.height)
            if header.dtype == "uint8" or covered or sum(part.shape[1] for part in kept) >= _ENOUGH_SAMPLES:
                return Samples(np.concatenate(kept, axis=1), looked_at, white_edge)
            count *= 3


def _white_rim(colour: Array, box: Box, extent: Box) -> bool:
    sides = (colour[:, :, 0], colour[:, 0], colour[:, :, -1], colour[:, -1])
    whites = (254, 255) if colour.dtype == np.uint8 else _FULL_SCALES
    return any(
        ours == theirs and np.isin(side, whites).all(axis=0).mean() > 0.5
        for side, ours, theirs in zip(sides, box, extent, strict=True)
    )


def value_range(samples: Array, *, colour: bool) -> tuple[float, float]:
    """The values that become 0 and 255, for bands that are scaled together."""
    values = samples[np.abs(samples) < _SENTINEL] if samples.dtype.kind == "f" else samples.ravel()
    eight_bit = samples.dtype == np.uint8
    if not values.size or (eight_bit and not colour):
        return 0, 255
    # White collars and glints sit at the very top, and must not set the scale of a dark image.
    below_top = values[values < values.max()]
    low, bulk, high = map(float, np.percentile(below_top if below_top.size else values, (0.1, 75, 99.9)))
    top: float = next((scale for scale in _FULL_SCALES if high <= scale), high)
    if eight_bit or 16 < high <= 255:
        top = 255
    elif high > low > 0.4 * high:  # a sensor's offset, which no photograph has
        return low, high
    elif high <= 0.6 * top:  # a picture that fills its type keeps its exposure; raw counts are stretched
        top = max(high * 1.1, 1e-9)
    # Beside a bright road or roof, a canopy's reflectance is nearly black, and models see trees in the dark.
    if 0 < 255 * bulk / top < _DARK_LEVEL:
        top = max(255 * bulk / _LIFTED_LEVEL, 32 * eight_bit)
    return 0, top
