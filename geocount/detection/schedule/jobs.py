"""From mosaics to tasks, and from finished tasks back to each mosaic's trees."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Protocol

from geocount import __version__
from geocount.detection.calibrate.trial import Verdict
from geocount.detection.schedule.journal import Journal
from geocount.detection.schedule.local import EngineHolder
from geocount.detection.schedule.search import Found, Outcome, Task
from geocount.files import digest
from geocount.progress import Progress
from geocount.raster.reader import Resampled
from geocount.raster.sources import RasterError, source_stamp
from geocount.raster.staged import stage

logger = logging.getLogger(__name__)


class Runner(Protocol):
    engine: EngineHolder

    @property
    def description(self) -> str: ...

    def run(self, tasks: Sequence[Task]) -> Generator[tuple[int, Outcome]]: ...


@dataclass(frozen=True)
class Job:
    """One mosaic's tasks. `settings` holds whatever else their results depend on."""

    image: Resampled
    tasks: list[Task]
    settings: Any
    verdict: Verdict

    def keys(self) -> list[str]:
        """A name for each task's result."""
        stamps = [source_stamp(block.header.source) for block in self.image.mosaic.blocks]
        whole = digest(__version__, self.image, stamps, self.settings)
        return [
            digest(
                whole, task.chunk, task.threshold, task.seams, task.area_px and task.area_px.wkb, task.thumbnail_step_px
            )
            for task in self.tasks
        ]


def run_jobs(
    jobs: Sequence[Job], runner: Runner, journal: Journal | None, *, progress: Progress
) -> Iterator[tuple[Job, list[Found] | RasterError]]:
    """Each job with its tasks' results, or its first error, as it ends. All jobs share one stream of tasks."""
    keys = [job.keys() if journal else [] for job in jobs]
    results: list[dict[int, Found]] = [
        {at: found for at, key in enumerate(own) if journal and (found := journal.get(key))} for own in keys
    ]
    if resumed := sum(map(len, results)):
        logger.info("Resuming: %d of %d chunks were already done.", resumed, sum(len(job.tasks) for job in jobs))

    def finished(owner: int) -> tuple[Job, list[Found]]:
        parts, results[owner] = results[owner], {}
        return jobs[owner], [parts[at] for at in sorted(parts)]

    tasks: list[Task] = []
    owners: list[tuple[int, int]] = []
    for owner, job in enumerate(jobs):
        waiting = {at: task for at, task in enumerate(job.tasks) if at not in results[owner]}
        if not waiting:
            yield finished(owner)
        elif journal and job.image.mosaic.header.sequential and len(waiting) > 2:
            # Each chunk would decode such a file from its start.
            try:
                staged = stage(job.image, journal.path(f"{keys[owner][0]}.pixels"))
            except RasterError as error:
                yield job, error
                continue
            waiting = {at: replace(task, image=staged) for at, task in waiting.items()}
        tasks += waiting.values()
        owners += [(owner, at) for at in waiting]

    failed: set[int] = set()
    total = sum(len(task.chunk.tiles) for task in tasks)
    with progress.stage("Detecting", total) as bar, closing(runner.run(tasks)) as outcomes:
        for index, outcome in outcomes:
            owner, at = owners[index]
            bar.advance(len(tasks[index].chunk.tiles))
            if owner in failed:
                continue
            if isinstance(outcome, RasterError):
                failed.add(owner)
                yield jobs[owner], outcome
                if len(jobs) == 1:
                    return
                continue
            if journal:
                journal.put(keys[owner][at], outcome)
            results[owner][at] = outcome
            if len(results[owner]) == len(jobs[owner].tasks):
                yield finished(owner)
