"""All that a step's result depends on. Files are known by their content, so a project can be moved or copied."""

import datetime
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from geocount import __version__
from geocount.files import content_sha256, digest
from geocount.options import named_files
from geocount.raster.sources import RasterError, Source, find_sources, open_dataset, source_stamp
from geocount.runs.run_file import BUILT_IN_MODELS, LAYER_KEYS, RASTER_KEYS

# As JSON: a step's settings, with a description in place of each file's path.
type Inputs = dict[str, Any]
# A path, a size and two times.
type FileStamp = tuple[str, int, int, int]

# These change how the work is done, not its result.
_NOT_INPUTS = ("device", "scheduler")
# QGIS leaves statistics and pyramids beside a raster that it has shown.
_VIEWER_FILES = (".aux.xml", ".ovr")


class Change(IntEnum):
    NONE = 0
    # Nothing that the user did: geocount was upgraded, or a raster cannot be compared.
    POSSIBLE = 1
    CERTAIN = 2


class RasterInput(TypedDict):
    file: str
    bytes: int | None
    # Of the files' paths and times. While it stays the same, they need not be read again.
    stamp: str | None
    # None for a remote raster, and absent from the records of geocount 0.1.
    content: NotRequired[str | None]


def describe(options: Mapping[str, Any], before: Inputs) -> Inputs:
    """`before` is the step's last description."""
    inputs: Inputs = {"geocount": __version__}
    for key, value in options.items():
        if key in RASTER_KEYS:
            inputs[key] = [_describe_raster(source, before.get(key, [])) for source in _sources(value)]
        elif key in LAYER_KEYS:
            inputs[key] = [*map(_describe_file, value)] if isinstance(value, list) else _describe_file(value)
        elif key == "model":
            own_file = value not in BUILT_IN_MODELS
            inputs[key] = {"name": Path(value).name, "sha256": content_sha256(Path(value)) if own_file else None}
        elif key not in _NOT_INPUTS:
            inputs[key] = value.isoformat() if isinstance(value, datetime.date) else value
    return inputs


def _describe_file(location: str) -> dict[str, str]:
    path = Path(named_files(location)[0])
    return {"file": path.name + "".join(location.partition("|")[1:]), "sha256": content_sha256(path)}


def _sources(locations: list[str]) -> Iterator[Source]:
    for location in locations:
        yield from find_sources(location)


def _describe_raster(source: Source, before: list[RasterInput]) -> RasterInput:
    files = source_stamp(source)
    if not isinstance(files, list):
        return {"file": source.file_name, "bytes": None, "stamp": None, "content": None}
    stamp = digest(source.member, files)
    content = next((raster.get("content") for raster in before if raster["stamp"] == stamp), None)
    size = Path(source.location).stat().st_size
    return {"file": source.file_name, "bytes": size, "stamp": stamp, "content": content or _content(source, files)}


def _content(source: Source, files: list[FileStamp]) -> str:
    place = None
    with suppress(RasterError), open_dataset(source) as dataset:  # reading it will report what is wrong
        place = dataset.crs and dataset.crs.to_wkt(), tuple(dataset.transform), dataset.nodata
    stamps = [stamp for stamp in files if not stamp[0].lower().endswith(_VIEWER_FILES)]
    return digest(source.member, place, sorted(map(_sha256_once, stamps)))


@cache
def _sha256_once(stamp: FileStamp) -> str:
    """Both steps, and every raster of an archive, ask about the same file."""
    return content_sha256(Path(stamp[0]))


def compare(before: Inputs, now: Inputs) -> Change:
    changes = [Change.NONE if before["geocount"] == now["geocount"] else Change.POSSIBLE]
    if "model" in now:
        changes.append(_compare_models(before["model"], now["model"]))
    for key in (before.keys() | now.keys()) - {"geocount", "model"}:
        if key in RASTER_KEYS and len(before.get(key, ())) == len(now.get(key, ())):
            changes += map(_compare_rasters, before.get(key, ()), now.get(key, ()), strict=True)
        elif before.get(key) != now.get(key):
            changes.append(Change.CERTAIN)
    return max(changes)


def _compare_models(before: dict[str, str | None], now: dict[str, str | None]) -> Change:
    """A built-in model is known by its name, since its weights change only with an upgrade."""
    if now["sha256"]:
        same = before["sha256"] == now["sha256"]
    elif "choice" in before:
        same = before["choice"] == now["name"]
    else:  # geocount 0.1, whose default was the bundled model
        same = before["name"] == "bundled" and now["name"] in ("bundled", "auto")
    return Change.NONE if same else Change.CERTAIN


def _compare_rasters(before: RasterInput, now: RasterInput) -> Change:
    if before.get("content") and now["content"]:
        return Change.NONE if before["content"] == now["content"] else Change.CERTAIN
    alike = (before["file"], before["bytes"]) == (now["file"], now["bytes"])
    return Change.POSSIBLE if alike else Change.CERTAIN
