"""Many rasters at once: opening each, joining those that adjoin, and naming their outputs."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import shapely

from geocount.errors import InputError
from geocount.raster.header import read_header
from geocount.raster.mosaic import Mosaic, corners_on, open_mosaic, touching_groups
from geocount.raster.sources import RasterError, Source, find_sources

logger = logging.getLogger(__name__)

# Opening is partly Python, so more threads gain nothing.
_OPENERS = 3
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Batch:
    """Collects the rasters that fail, so that the others carry on."""

    def __init__(self, wanted: Sequence[str], numbers: Sequence[int] | None, pixel_size_m: float | None) -> None:
        self._wanted, self._numbers, self._pixel_size_m = wanted, numbers, pixel_size_m
        self.failures: list[RasterError] = []

    def each(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        results = []
        for item in items:
            try:
                results.append(work(item))
            except RasterError as error:
                self.failures.append(error)
        return results

    def total_failure(self) -> InputError:
        """The error for a batch of which nothing is left."""
        if len(self.failures) == 1:
            return self.failures[0]
        return InputError("\n".join(map(str, self.failures)) or "No raster was given; name a file or a folder.")

    def sources(self, locations: list[str]) -> list[Source]:
        """Each raster once, however often and by whichever path it is named."""
        found = (source for group in self.each(find_sources, locations) for source in group)
        return list({(s.location if s.remote else Path(s.location).resolve(), s.member): s for s in found}.values())

    def open(self, sources: list[Source]) -> list[Mosaic]:
        """Each raster as a mosaic of its own."""
        pool = ThreadPoolExecutor(_OPENERS, "geocount-open")
        try:
            return self.each(Future.result, [pool.submit(self._open, source) for source in sources])
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _open(self, source: Source) -> Mosaic:
        return open_mosaic([read_header(source, self._pixel_size_m)], self._wanted, self._numbers)

    def join(self, singles: list[Mosaic]) -> list[Mosaic]:
        """One mosaic for each group of rasters that touch."""
        groups = touching_groups([single.grid for single in singles], 4)
        return self.each(self._join, ([singles[index] for index in group] for group in groups))

    def without(self, damage: RasterError, mosaics: list[Mosaic]) -> list[Mosaic]:
        """Note a file as failed, and return what is left of the mosaics."""
        self.failures.append(damage)
        left = []
        for mosaic in mosaics:
            sound = [block.header.source for block in mosaic.blocks if block.header.source != damage.source]
            left += [mosaic] if len(sound) == len(mosaic.blocks) else self.join(self.open(sound))
        return left

    def _join(self, group: list[Mosaic]) -> Mosaic:
        if len(group) == 1:
            return group[0]
        dtype = Counter(member.header.dtype for member in group).most_common(1)[0][0]
        for odd in (member.header for member in group if member.header.dtype != dtype):
            problem = f"holds {odd.dtype} but adjoins rasters that hold {dtype}; end -o with / to count them apart."
            self.failures.append(RasterError(odd.source, problem))
        group = [member for member in group if member.header.dtype == dtype]
        _check_distinct(group)
        logger.info("Reading %d rasters that touch as one mosaic.", len(group))
        return open_mosaic([member.header for member in group], self._wanted, self._numbers)


def _check_distinct(group: list[Mosaic]) -> None:
    """Refuse two different pictures of the same ground, such as two flights, of which only one could be counted."""
    outlines = np.array([shapely.Polygon(corners_on(member.grid, group[0].grid)) for member in group])
    for first, second in shapely.STRtree(outlines).query(outlines, "intersects").T:
        one, other = group[first], group[second]
        if first < second and one.sample_digest != other.sample_digest and one.imaged_share + other.imaged_share > 1.4:
            shared = outlines[first].intersection(outlines[second]).area
            if shared > 0.8 * max(outlines[first].area, outlines[second].area):
                raise InputError(
                    f"{one.header.source.name} and {other.header.source.name} show the same ground; "
                    "name one of them, or end -o with / to count each."
                )


def output_stems(sources: list[Source]) -> dict[Source, str]:
    """Each raster's own stem or, where several share it, with the folders and endings that tell them apart."""
    uses = Counter(source.stem.casefold() for source in sources)
    stems = {}
    for source in sources:
        stems[source] = source.stem
        if uses[source.stem.casefold()] > 1:
            twins = [Path(s.name).absolute() for s in sources if s.stem.casefold() == source.stem.casefold()]
            parts = Path(source.name).absolute().parts[len(os.path.commonprefix([t.parts for t in twins])) :]  # noqa: RUF071
            distinct = len({twin.parent for twin in twins}) == len(twins)
            stems[source] = (
                "_".join([*parts[:-1], source.stem] if distinct else parts).replace(".", "_").replace(":", "")
            )
    return stems
