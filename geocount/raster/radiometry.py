"""Samples of a raster, and what they settle: how its values map to the 0-255 that models see, and its border."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from geocount.arrays import Array, Mask
from geocount.raster.collar import PURE_LEVELS
from geocount.raster.grid import Box
from geocount.raster.header import Header
from geocount.raster.windows import FileReader

# A band's values for 0 and for 255.
type Range = tuple[float, float]

# The sentinels near the ends of float32 are often left undeclared, or declared with rounding.
_SENTINEL = 1e30
_SAMPLE_PX = 64
# Windows along each side. 8-bit values need few, as they are seldom scaled.
_WINDOWS, _WINDOWS_8_BIT = 8, 4
_ENOUGH_SAMPLES = 20_000
# If this many windows along each side show nothing but the border's colour, it is the colour of the whole picture.
_WINDOWS_ALL_FLAT = 36
# Up to this width, one read across a row of windows is quicker than a read of each.
_NARROW_PX = 2048
# A border fills this share of a window's outer edge.
_FLAT_SHARE = 0.9
# The shares of those edges that it must fill with exactly one value. Calm water can be that flat, but is not grey.
_GREY_SHARE, _COLOURED_SHARE = 0.125, 0.25
# A grey that varies by a level or two may be a roof, unless it goes nearly all the way round.
_NOISY_GREY_SHARE = 0.75

_FULL_SCALES = (1, 255, 1023, 4095, 16383, 32767, 65535)
# They stand for the darkest value, the bulk of the values, and the brightest.
_PERCENTILES = (0.1, 75, 99.9)
# Values whose top lies between this and 255 are 8-bit ones in a wider type.
_LEAST_8_BIT_TOP = 16
_OFFSET_SHARE, _FILLED_SHARE, _HEADROOM = 0.4, 0.6, 1.1
# A bulk below the first level is lifted to the second, but 8-bit values by at most eight times.
_DARK_LEVEL, _LIFTED_LEVEL, _LEAST_LIFTED_TOP = 50, 100, 32


class Samples(NamedTuple):
    """Imaged pixels as (bands, pixels), how many were looked at, and what lies along the raster's edge.

    `border` holds each band's value in a flat border that is neither black nor white.
    """

    values: Array
    looked_at: int
    white_edge: bool
    border: Array | None


class _Row(NamedTuple):
    """Windows side by side, as (bands, windows, height, width), and which pixels are known to show no ground."""

    values: Array
    blank: Mask


def is_nodata(values: Array, nodata: float | None) -> Mask:
    """Which pixels of (bands, ...) values hold no data. One band may reach an integer nodata by chance."""
    missing: Mask = np.zeros(values.shape[1:], bool)
    if values.dtype.kind == "f":
        missing |= ~(np.abs(values) < _SENTINEL).all(axis=0)
    if nodata is not None and abs(nodata) < _SENTINEL:
        missing |= (values == nodata).all(axis=0)
    return missing


def sample(header: Header) -> Samples:
    """From a lattice of windows, which is made finer while it finds too little: a corridor may slip between them."""
    eight_bit = header.dtype == "uint8"
    count = _WINDOWS_8_BIT if eight_bit else _WINDOWS
    with FileReader(header) as file:
        rows = list(_read_lattice(file, header, count))
        white_edge = any(_is_white(edges) for edges, _ in _rim(rows))
        border = _flat_border(rows)
        values, looked_at = _imaged(rows, border)
        while count * _SAMPLE_PX < max(header.grid.width, header.grid.height):
            if border is not None and not values.size:
                if count >= _WINDOWS_ALL_FLAT:
                    break
            elif eight_bit or values.shape[1] >= _ENOUGH_SAMPLES:
                break
            count *= 3
            more, more_looked_at = _imaged(_read_lattice(file, header, count), border)
            values, looked_at = np.concatenate([values, more], axis=1), looked_at + more_looked_at
    if not values.size:
        return Samples(*_imaged(rows, None), white_edge, None)
    return Samples(values, looked_at, white_edge, border)


def _read_lattice(file: FileReader, header: Header, count: int) -> Iterator[_Row]:
    def starts(size: int) -> list[int]:
        windows = min(count, -(-size // _SAMPLE_PX))
        return [int(start) for start in np.linspace(0, max(0, size - _SAMPLE_PX), windows)]

    extent = header.grid.box
    for top in starts(extent.height):
        strip = Box(0, top, extent.width, top + _SAMPLE_PX).clip(extent)
        boxes = [Box(left, top, left + _SAMPLE_PX, strip.bottom).clip(extent) for left in starts(extent.width)]
        whole = file.read(strip) if extent.width <= _NARROW_PX else None
        windows = [whole.crop(box, strip) for box in boxes] if whole else file.read_each(boxes)
        values = np.stack([window.values for window in windows], axis=1)
        blank = _blank(values[:3], header)
        for at, window in enumerate(windows):
            if window.valid is not None:
                blank[at] |= ~window.valid
        yield _Row(values, blank)


def _blank(colour: Array, header: Header) -> Mask:
    """No data, black or white."""
    blank = is_nodata(colour, header.nodata)
    if header.dtype == "uint8":
        blank |= (colour.max(axis=0) <= PURE_LEVELS) | (colour.min(axis=0) >= 255 - PURE_LEVELS)
        return blank
    # What white is depends on the scale, which a window's first pixel may show.
    white = colour[:, :, :1, :1].min(axis=0)
    blank |= (colour == 0).all(axis=0) | ((colour == white).all(axis=0) & np.isin(white, _FULL_SCALES))
    return blank


def _imaged(rows: Iterable[_Row], border: Array | None) -> tuple[Array, int]:
    """The pixels that show ground, and the number of all."""
    kept, looked_at = [], 0
    for values, blank in rows:
        pixels, empty = values.reshape(len(values), -1), blank.ravel()
        if border is not None:
            empty = empty | _near(pixels, border[:, None])
        kept.append(pixels.compress(~empty, axis=1) if empty.any() else pixels)
        looked_at += empty.size
    return np.concatenate(kept, axis=1), looked_at


def _rim(rows: list[_Row]) -> Iterator[tuple[Array, Mask]]:
    """For each side of the raster, the windows' outer edges as (bands, windows, pixels), and their blank pixels."""
    for end in (0, -1):
        yield rows[end].values[:, :, end], rows[end].blank[:, end]
        values = np.stack([row.values[:, end, :, end] for row in rows], axis=1)
        yield values, np.stack([row.blank[end, :, end] for row in rows])


def _is_white(edges: Array) -> bool:
    colour = edges[:3]
    white = colour >= 254 if colour.dtype == np.uint8 else np.isin(colour, _FULL_SCALES)
    return bool(white.all(axis=0).mean(axis=1).max() > 0.5)


def _near(values: Array, colour: Array) -> Mask:
    """Compression moves 8-bit values a little."""
    if values.dtype != np.uint8:
        return np.all(values[:3] == colour[:3], axis=0)
    return np.all(np.abs(values[:3].astype(np.int16) - colour[:3]) <= PURE_LEVELS, axis=0)


def _flat_border(rows: list[_Row]) -> Array | None:
    sides = [(edges, blank) for edges, blank in _rim(rows) if blank.shape[1] == _SAMPLE_PX]
    if not sides:
        return None
    edges = np.concatenate([edges for edges, _ in sides], axis=1)
    shown = ~np.concatenate([blank for _, blank in sides])
    middles = np.sort(edges, axis=2)[..., _SAMPLE_PX // 2, None]
    flat = (_near(edges, middles) & shown).mean(axis=1) > _FLAT_SHARE
    colours, counts = np.unique(middles[:, flat, 0], axis=1, return_counts=True)
    for colour in colours.T[np.argsort(-counts)]:
        grey = _near(colour[:3, None], colour[[0]]).all()
        nearly = _near(middles, colour[:, None, None])[:, 0] & flat
        exactly = (edges[:3] == colour[:3, None, None]).all(axis=0).mean(axis=1) > _FLAT_SHARE
        if exactly.mean() >= (_GREY_SHARE if grey else _COLOURED_SHARE) or (
            grey and nearly.mean() >= _NOISY_GREY_SHARE
        ):
            return np.asarray(colour)
    return None


def value_range(samples: Array, *, colour: bool) -> Range:
    """The values that become 0 and 255, for bands that are scaled together."""
    values = samples[np.abs(samples) < _SENTINEL] if samples.dtype.kind == "f" else samples.ravel()
    eight_bit = samples.dtype == np.uint8
    if not values.size or (eight_bit and not colour):
        return 0, 255
    low, bulk, high = _percentiles(values)
    top: float = next((scale for scale in _FULL_SCALES if high <= scale), high)
    if eight_bit or _LEAST_8_BIT_TOP < high <= 255:
        top = 255
    elif high > low > _OFFSET_SHARE * high:  # a sensor's offset, which no photograph has
        return low, high
    elif high <= _FILLED_SHARE * top:  # a picture that fills its type keeps its exposure; raw counts are stretched
        top = max(high * _HEADROOM, 1e-9)
    # Beside a bright road or roof, a canopy's reflectance is nearly black, and models see trees in the dark.
    if 0 < 255 * bulk / top < _DARK_LEVEL:
        top = max(255 * bulk / _LIFTED_LEVEL, _LEAST_LIFTED_TOP if eight_bit else 0)
    return 0, top


def _percentiles(values: Array) -> list[float]:
    """Less the very top, where white collars and glints sit, which must not set the scale of a dark image."""
    below_top = values[values < values.max()]
    values = below_top if below_top.size else values
    if values.dtype == np.uint8:  # counting is ten times as quick as sorting
        totals = cv2.calcHist([values], [0], None, [256], [0, 256]).cumsum()
        return [float(np.searchsorted(totals, totals[-1] * percent / 100)) for percent in _PERCENTILES]
    return [float(value) for value in np.percentile(values, _PERCENTILES)]


def to_bytes(values: Array, ranges: tuple[Range, ...]) -> Array:
    """(bands, height, width) values as the uint8 that models see."""
    if values.dtype == np.uint8 and set(ranges) == {(0, 255)}:
        return values
    scaled = np.empty(values.shape, np.uint8)
    for at, (low, high) in enumerate(ranges):
        gain = 255 / (high - low)
        scaled[at] = cv2.addWeighted(values[at], gain, values[at], 0, -low * gain, dtype=cv2.CV_8U)
    return scaled
