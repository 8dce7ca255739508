"""Noticing that a file is damaged, even where GDAL only warns of it."""

import logging
import re
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from geocount.raster.grid import Box
from geocount.raster.sources import GDAL_ERRORS, RasterError, Source, Unreadable, gdal_reason

_DECODER_WARNING = re.compile(r"(corrupt jpeg data|premature end)[^'\"]*", re.IGNORECASE)
_seen = threading.local()


def _watch(log: Callable[..., None], level: int, *message: object, **options: object) -> None:
    if level >= logging.WARNING and (found := _DECODER_WARNING.search(" ".join(map(str, message)))):
        _seen.damage = found[0]
    log(level, *message, **options)


# libtiff only warns of a broken JPEG block, and returns grey. rasterio hands that warning to these loggers and to
# nothing else. A handler or a filter would miss it in a program that has turned logging down, so the call is wrapped.
for _logger in map(logging.getLogger, ("rasterio._err", "rasterio._env")):
    _logger.log = partial(_watch, _logger.log)  # type: ignore[method-assign]


@contextmanager
def reading(source: Source, box: Box) -> Iterator[None]:
    """Turns damage that this thread meets while it reads `box` into an error."""
    _seen.damage = None
    try:
        yield
    except (*GDAL_ERRORS, zlib.error) as error:
        _seen.damage = gdal_reason(source, error)
    if _seen.damage:
        where = f"in columns {box.left}-{box.right}, rows {box.top}-{box.bottom} ({_seen.damage})"
        if source.remote:
            raise Unreadable(source, f"could not be read {where}; run again, or download it and give the file.")
        raise RasterError(source, f"is truncated or damaged {where}; copy or export it again.")
