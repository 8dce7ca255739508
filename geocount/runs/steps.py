"""A site's two steps, detect and survey: whether each is due, and the note of it when it is done."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TypedDict

from geocount.files import content_sha256, vouch_for
from geocount.runs.inputs import Change, Inputs, compare, describe
from geocount.runs.run_record import now, read_run_record, versions, write_run_record
from geocount.surveying.output.folder import LAYERS, REPORT, SUMMARY, TABLE

logger = logging.getLogger(__name__)

type StepName = Literal["detect", "survey"]

TREES = "trees.gpkg"
# What each step must have left. The first holds trees, which a person may correct.
_OUTPUTS: dict[StepName, tuple[str, ...]] = {"detect": (TREES,), "survey": (LAYERS, TABLE, REPORT)}


class Step(TypedDict, total=False):
    # None while the step is under way.
    inputs: Inputs | None
    versions: dict[str, str]
    summary: Mapping[str, Any]
    # Of the step's GeoPackage as it was written.
    trees_sha256: str
    warnings: list[str]
    finished: str


class SiteSteps:
    """The record in a site's folder."""

    def __init__(self, folder: Path) -> None:
        record = read_run_record(folder) or {}
        self.folder = folder
        self.steps: dict[StepName, Step] = {name: record[name] for name in _OUTPUTS if name in record}
        if "survey" in self.steps and "trees_sha256" not in self.steps["survey"]:
            with suppress(OSError, ValueError, LookupError):  # geocount 0.1 kept it in the survey's own summary
                self.steps["survey"]["trees_sha256"] = json.loads((folder / SUMMARY).read_bytes())["layers_sha256"]

    def as_json(self) -> dict[str, Step]:
        return dict(self.steps.items())

    def save(self) -> None:
        write_run_record(self.folder, self.as_json())

    def corrected(self, name: StepName) -> bool:
        """Whether someone has edited the step's trees."""
        path = self.folder / _OUTPUTS[name][0]
        return path.exists() and content_sha256(path) != self.steps.get(name, {}).get("trees_sha256")

    def due(self, name: StepName, options: Mapping[str, Any], *, corrected: bool) -> bool:
        """Work that rests on `corrected` trees is done again only if the user changed what goes into it."""
        step = self.steps.get(name, {})
        before = step.get("inputs")
        if not before or not all((self.folder / file).exists() for file in _OUTPUTS[name]):
            return True
        inputs = describe(options, before)
        change = compare(before, inputs)
        if change is Change.CERTAIN or (change is Change.POSSIBLE and not corrected):
            return True
        if change is Change.POSSIBLE:
            logger.warning(
                "%s is not made again, as the site's trees were corrected; --overwrite does that, and keeps a copy.",
                self.folder / _OUTPUTS[name][0],
            )
        for warning in step["warnings"]:
            logger.warning("%s", warning)
        # The files' new paths and times spare the next run from reading them.
        step["inputs"] = inputs | {key: before[key] for key in ("geocount", "model") if key in before}
        self.save()
        return False

    @contextmanager
    def doing(self, name: StepName, options: Mapping[str, Any]) -> Iterator[Step]:
        path, last = self.folder / _OUTPUTS[name][0], self.steps.get(name, {})
        if path.exists() and not self.corrected(name):
            vouch_for(path)
        step: Step = {"inputs": describe(options, last.get("inputs") or {}), "versions": versions()}
        # A step that stops halfway must not pass for up to date when its inputs are put back.
        self.steps[name] = {**last, "inputs": None}
        self.save()
        with _collected_warnings() as warnings:
            yield step
        self.steps[name] = {**step, "trees_sha256": content_sha256(path), "warnings": warnings, "finished": now()}
        self.save()


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    root = logging.getLogger("geocount")
    handlers: list[logging.Handler] = [Collector(logging.WARNING)]
    # Any handler at all turns off Python's own printing of warnings.
    if not root.hasHandlers() and logging.lastResort:
        handlers.append(logging.lastResort)
    for handler in handlers:
        root.addHandler(handler)
    try:
        yield messages
    finally:
        for handler in handlers:
            root.removeHandler(handler)
