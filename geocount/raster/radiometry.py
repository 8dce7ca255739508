"""How a raster's values map to the 0-255 that models see, decided once from samples of it."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from geocount.arrays import Array, Mask
from geocount.raster.grid import Box
from geocount.raster.header import Header
from geocount.raster.sources import reading

_SENTINEL = 1e30
_SAMPLE_PX = 64
_ENOUGH_SAMPLES = 20_000
_FULL_SCALES = (1, 255, 1023, 4095, 16383, 32767, 65535)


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


def sample(header: Header) -> tuple[Array, bool]:
    """Imaged pixels as (bands, pixels), and whether white ground touches the raster's edge."""
    extent, count = header.grid.box, 4 if header.dtype == "uint8" else 8
    kept, white_edge = [], False
    with ExitStack() as stack:
        dataset = header.open(stack)
        while True:
            for box in _lattice(extent, count):
                with reading(header.source, box) as window:
                    values = dataset.read(window=window, out_dtype=read_dtype(header))
                    masked = dataset.read_masks(1, window=window) == 0 if header.has_mask else False
                colour = values[:3]
                blank = is_nodata(colour, header.nodata) | (colour == 0).all(axis=0)
                level = colour[:, 0, 0].min()
                if level in _FULL_SCALES[header.dtype == "uint8" :] or (header.dtype == "uint8" and level == 254):
                    blank |= (colour == level).all(axis=0)
                white_edge |= _white_rim(colour, box, extent)
                kept.append(values[:, ~(blank | masked)])
            # A narrow corridor may slip between the windows; 8-bit values need no samples to be scaled.
            covered = count * _SAMPLE_PX >= max(extent.width, extent.height)
            if header.dtype == "uint8" or covered or sum(part.shape[1] for part in kept) >= _ENOUGH_SAMPLES:
                return np.concatenate(kept, axis=1), white_edge
            count *= 3


def _white_rim(colour: Array, box: Box, extent: Box) -> bool:
    sides = (colour[:, :, 0], colour[:, 0], colour[:, :, -1], colour[:, -1])
    whites = (254, 255) if colour.dtype == np.uint8 else _FULL_SCALES
    return any(
        ours == theirs and np.isin(side, whites).all(axis=0).mean() > 0.5
        for side, ours, theirs in zip(sides, box, extent, strict=True)
    )


def value_range(samples: Array) -> tuple[float, float]:
    """The values that become 0 and 255, for bands that are scaled together."""
    values = samples[np.abs(samples) < _SENTINEL] if samples.dtype.kind == "f" else samples.ravel()
    if samples.dtype == np.uint8 or not values.size:
        return 0, 255
    # White collars and glints sit at the very top, and must not set the scale of a dark image.
    below_top = values[values < values.max()]
    low, high = map(float, np.percentile(below_top if below_top.size else values, (0.1, 99.9)))
    if 16 < high <= 255:
        return 0, 255
    if low > 0.4 * high and high > low:  # a sensor's offset, which no photograph has
        return low, high
    full = next((scale for scale in _FULL_SCALES if high <= scale), high)
    # A picture that fills its type keeps its exposure; reflectance and raw counts are stretched.
    return 0, (full if high > 0.6 * full else max(high * 1.1, 1e-9))
