"""Many rasters at once: opening each, joining those that adjoin, and naming their outputs."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from geocount.errors import InputError
from geocount.raster.header import read_header
from geocount.raster.mosaic import Mosaic, open_mosaic, touching_groups
from geocount.raster.sources import RasterError, Source, find_sources

logger = logging.getLogger(__name__)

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

    def open(self, source: Source) -> Mosaic:
        return open_mosaic([read_header(source, self._pixel_size_m)], self._wanted, self._numbers)

    def join(self, singles: list[Mosaic]) -> list[Mosaic]:
        """One mosaic for each group of rasters that touch, on the grid of its finest member."""

        def join_group(group: list[int]) -> Mosaic:
            if len(group) == 1:
                return singles[group[0]]
            logger.info("Reading %d rasters that touch as one mosaic.", len(group))
            group.sort(key=lambda index: float(f"{singles[index].grid.resolution_m or 0:.2g}"))
            return open_mosaic([singles[index].header for index in group], self._wanted, self._numbers)

        return self.each(join_group, touching_groups([single.grid for single in singles], 4))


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
