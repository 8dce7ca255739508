"""Many rasters at once: opening each, joining those that adjoin, and naming their outputs."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

from geocount.errors import InputError
from geocount.raster.header import Header, read_header
from geocount.raster.members import Member, sample_member, stand_ins
from geocount.raster.mosaic import Mosaic, join_members, open_mosaic, touching_groups
from geocount.raster.overlap import check_distinct
from geocount.raster.sources import RasterError, Source, find_sources

logger = logging.getLogger(__name__)

# Opening is partly Python, so more threads gain nothing.
_OPENERS = 3
# Blocks that were cut on another grid may stand a little apart.
_TOUCHING_PX = 4


class Batch:
    """Collects the rasters that fail, so that the others carry on."""

    def __init__(self, wanted: Sequence[str], numbers: Sequence[int] | None, pixel_size_m: float | None) -> None:
        self._wanted, self._numbers, self._pixel_size_m = wanted, numbers, pixel_size_m
        self.failures: list[RasterError] = []

    def each[Item, Result](self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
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

    def open(self, sources: list[Source], *, joined: bool = False) -> list[Mosaic]:
        """Each raster as a mosaic of its own or, if `joined`, one for each group of rasters that touch."""
        headers = self._in_parallel(lambda source: read_header(source, self._pixel_size_m), sources)
        mosaics = self.each(self._join, self._sampled_groups(headers, joined=joined))
        if not self._numbers and (
            lacking := [mosaic.header.source.name for mosaic in mosaics if mosaic.green_for_blue]
        ):
            others = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
            logger.info("There is no blue band in %s%s, so green is read in its place.", lacking[0], others)
        return mosaics

    def _in_parallel[Item, Result](self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        pool = ThreadPoolExecutor(_OPENERS, "geocount-open")
        try:
            return self.each(Future.result, [pool.submit(work, item) for item in items])
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _sampled_groups(self, headers: list[Header], *, joined: bool) -> list[list[Member]]:
        groups = [[header] for header in headers]
        if joined and headers:
            touching = touching_groups([header.grid for header in headers], _TOUCHING_PX)
            groups = [[headers[at] for at in group] for group in touching]
        stand_in = {**stand_ins(group) for group in groups}
        group_size = {header: len(group) for group in groups for header in group}
        wanted = [header for header in headers if stand_in[header] is header]
        members = self._in_parallel(
            lambda own: sample_member(own, self._wanted, self._numbers, group_size[own]), wanted
        )
        sampled = {member.header: member for member in members}
        failed = set(wanted) - set(sampled)
        if any(group_size[header] > 1 for header in failed):  # the rest may no longer touch
            return self._sampled_groups([header for header in headers if header not in failed], joined=joined)
        return [
            [sampled.get(header) or sampled[stand_in[header]].standing_for(header) for header in group]
            for group in groups
            if group[0] not in failed
        ]

    def without(self, damage: RasterError, mosaics: list[Mosaic]) -> list[Mosaic]:
        """Note a file as failed, and return what is left of the mosaics."""
        self.failures.append(damage)
        left = []
        for mosaic in mosaics:
            sound = [block.header.source for block in mosaic.blocks if block.header.source != damage.source]
            left += [mosaic] if len(sound) == len(mosaic.blocks) else self.open(sound, joined=True)
        return left

    def _join(self, group: list[Member]) -> Mosaic:
        if len(group) == 1:
            return join_members(group)
        dtype = Counter(member.header.dtype for member in group).most_common(1)[0][0]
        for odd in (member.header for member in group if member.header.dtype != dtype):
            problem = f"holds {odd.dtype} but adjoins rasters that hold {dtype}; end -o with / to count them apart."
            self.failures.append(RasterError(odd.source, problem))
        group = [member for member in group if member.header.dtype == dtype]
        check_distinct(group, lambda header: open_mosaic([header], self._wanted, self._numbers))
        logger.info("Reading %d rasters that touch as one mosaic.", len(group))
        return join_members(group)


def output_stems(sources: list[Source]) -> dict[Source, str]:
    """Each raster's own stem or, where several share it, with the folders and endings that tell them apart."""
    by_stem = defaultdict(list)
    for source in sources:
        by_stem[source.stem.casefold()].append(source)
    stems = {}
    for twins in by_stem.values():
        paths = [Path(source.name).absolute() for source in twins]
        same_depth = zip(*(path.parts for path in paths), strict=False)
        shared = len(list(takewhile(lambda parts: len(set(parts)) == 1, same_depth)))
        folders_differ = len({path.parent for path in paths}) == len(paths)
        for source, path in zip(twins, paths, strict=True):
            parts = [*path.parts[shared:-1], source.stem if folders_differ else path.name]
            stems[source] = source.stem if len(twins) == 1 else "_".join(parts).replace(".", "_").replace(":", "")
    return {source: stems[source] for source in sources}
