"""A run file: the sites to detect and survey, in TOML. Every mistake in it is found before any work starts."""

import datetime
import difflib
import glob
import keyword
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from geocount.engines.devices import check_device
from geocount.errors import InputError, reason
from geocount.options import named_files, parse_bands, parse_metres, parse_resolution
from geocount.raster.batch import output_stems
from geocount.raster.sources import Source, find_sources
from geocount.raster.tiling import OVERLAP_PX, Tiling
from geocount.surveying.audit.plots import PLOTS, check_plot_count
from geocount.surveying.design import StatedPlanting
from geocount.surveying.output.cover import make_cover

FORMAT_VERSION = 1
MAX_BYTES = 2_000_000
BUILT_IN_MODELS = ("auto", "bundled", "large")


class Kind(NamedTuple):
    """What a setting may hold, and how a message says so."""

    types: tuple[type, ...]
    description: str


_TEXT = Kind((str,), "text in quotes")
_WHOLE = Kind((int,), "a whole number")
_NUMBER = Kind((int, float), "a number")
_SIZE = Kind((str, int, float), 'a size such as "25cm"')
_BANDS = Kind((str, list), "band numbers such as [3, 2, 1]")
_PATHS = Kind((str, list), "a path in quotes, or a list of them")
DETECT_KEYS = {
    **dict.fromkeys(("model", "area", "device", "scheduler"), _TEXT),
    **dict.fromkeys(("resolution", "pixel_size"), _SIZE),
    **dict.fromkeys(("tile", "stride"), _WHOLE),
    "threshold": _NUMBER,
    "bands": _BANDS,
}
SURVEY_KEYS = {
    **dict.fromkeys(("blocks", "block_name", "class", "previous", "checked", "checked_plots"), _TEXT),
    **dict.fromkeys(("title", "client", "surveyor", "logo"), _TEXT),
    **dict.fromkeys(("audit_plots", "seed"), _WHOLE),
    **dict.fromkeys(("previous_raster", "exclude", "heights", "terrain"), _PATHS),
    **dict.fromkeys(("spacing", "pixel_size"), _SIZE),
    "row_direction": _NUMBER,
    "flight_date": Kind((str, datetime.date), "a date such as 2026-05-31"),
}
_SHARED_KEYS = {**DETECT_KEYS, **SURVEY_KEYS, "survey_bands": _BANDS}
_SITE_KEYS = {**_SHARED_KEYS, "name": Kind((str, int), "text in quotes"), "raster": _PATHS, "points": _TEXT}
_TOP_KEYS = {
    **_SHARED_KEYS,
    "format_version": _WHOLE,
    "output": _TEXT,
    "rasters": _PATHS,
    "site": Kind((list,), "written [[site]]"),
}
LAYER_KEYS = ("points", "area", "blocks", "exclude", "previous", "checked", "logo")
RASTER_KEYS = ("raster", "previous_raster", "heights", "terrain")
# Characters that Windows refuses, hidden names, and the endings of a run's own files.
_UNFIT_FOR_A_FOLDER = r'[/\\:*?"<>|]|^\.|\.(csv|json|gpkg|html)$|\.$'
_BACKSLASHES = "put Windows paths in single quotes, or write them with /"


@dataclass(frozen=True)
class Site:
    """Paths in `options` are ready to open. `follows` names the site that is this one's previous survey."""

    name: str
    options: dict[str, Any]
    follows: str | None

    @property
    def model(self) -> str:
        return str(self.options.get("model") or os.environ.get("GEOCOUNT_MODEL") or "auto")

    @property
    def layer_files(self) -> list[str]:
        return [file for value in self.pick(LAYER_KEYS).values() for file in named_files(*_listed(value))]

    def pick(self, keys: Iterable[str]) -> dict[str, Any]:
        return {key: self.options[key] for key in keys if key in self.options}


@dataclass(frozen=True)
class RunFile:
    output: Path
    sites: list[Site]

    def resting_on(self, site: Site) -> list[Site]:
        """The site, and all those that follow it, at any remove."""
        chain = {site.name: site}
        for other in self.sites:
            if other.follows in chain:
                chain[other.name] = other
        return list(chain.values())


def keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as the pipelines take them: `class` is `class_`."""
    return {key + "_" * keyword.iskeyword(key): value for key, value in options.items()}


def _listed[T](value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]


def read_run_file(path: Path) -> RunFile:
    """Raises one error with a line for each mistake."""
    top = _parse(path)
    if isinstance(version := top.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{path} is for a newer geocount; upgrade geocount to run it.")

    def complain(mistakes: list[str]) -> None:
        if mistakes:
            raise InputError("\n".join(f"{path}: {mistake}" for mistake in dict.fromkeys(mistakes)))

    tables = top["site"] if isinstance(top.get("site"), list) else []
    scopes = [(top, _TOP_KEYS, ""), *((own, _SITE_KEYS, f" in site {n}") for n, own in enumerate(tables, 1))]
    complain([mistake for scope in scopes for mistake in _key_mistakes(*scope)])
    reader = _Reader(path.parent, {key: value for key, value in top.items() if key in _SHARED_KEYS})
    for source, stem in output_stems(reader.sources(top.get("rasters", []))).items():
        reader.add({"name": stem}, [source.location])
    for own in tables:
        reader.add(own, None)
    if not reader.sites and not reader.mistakes:
        reader.mistakes.append('it names no rasters; add rasters = "flights/*.tif", or a [[site]] with a raster.')
    complain(reader.mistakes)
    return RunFile(reader.local(top.get("output", "results")), reader.sites)


def _parse(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of 2 MB for a run file; give a survey.toml.")
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({reason(error)}); check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1 if number else -1]
        remedy = _BACKSLASHES if "\\" in line else 'write each setting once, as key = "value" with straight quotes'
        raise InputError(f"{path} is not valid TOML ({reason(error)}); {remedy}.") from error


def _key_mistakes(table: object, keys: dict[str, Kind], where: str) -> Iterator[str]:
    if not isinstance(table, dict):
        yield "site must be written [[site]], with its settings on the lines below."
        return
    for key, value in table.items():
        if key not in keys:
            yield _unknown_key(key, keys, where)
        elif not _is_of(keys[key], value):
            yield f"'{key}'{where} cannot be {value!r}; it must be {keys[key].description}."
        elif any(isinstance(item, str) and re.search(r"[\x00-\x1f]", item) for item in _listed(value)):
            yield f"'{key}'{where} has a backslash that TOML reads as a control character; {_BACKSLASHES}."


def _unknown_key(key: str, keys: dict[str, Kind], where: str) -> str:
    if key in _TOP_KEYS or key in _SITE_KEYS:
        place = "above the first" if where else "under a"
        return f"'{key}' does not belong{where or ' at the top'}; move it {place} [[site]]."
    close = difflib.get_close_matches(key.lower(), keys, 1)
    remedy = f"did you mean '{close[0]}'?" if close else f"use {', '.join(sorted(keys))}."
    return f"there is no setting '{key}'{where}; {remedy}"


def _is_of(kind: Kind, value: object) -> bool:
    if kind is _PATHS:
        return all(isinstance(item, str) and item for item in _listed(value))
    return type(value) in kind.types and value != ""


class _Reader:
    """Gathers the sites, and every mistake in their values."""

    def __init__(self, base: Path, shared: dict[str, Any]) -> None:
        self._base, self._shared = base, shared
        self.sites: list[Site] = []
        self.mistakes: list[str] = []
        self._names: dict[str, Site] = {}

    def local(self, text: str) -> Path:
        return self._base / Path(text.strip().replace("\\", "/")).expanduser()

    def _existing(self, text: str, key: str) -> str:
        name, bar, layer = text.partition("|")
        if not (path := self.local(name)).exists():
            self.mistakes.append(f"{path}, given as '{key}', does not exist; paths start from the run file's folder.")
        return f"{path}{bar}{layer}"

    def rasters(self, value: str | list[str], key: str) -> list[str]:
        found = []
        for text in _listed(value):
            if Source(text).remote:
                found.append(text)
            elif re.search(r"[*?]", text):
                pattern = str(Path(text.replace("\\", "/")).expanduser())
                names = glob.glob(pattern, root_dir=self._base, recursive=True)  # noqa: PTH207 - may be absolute
                matches = [str(self._base / name) for name in sorted(names)]
                found += matches or [self._existing(text, key)]
            else:
                found.append(self._existing(text, key))
        return found

    def sources(self, value: str | list[str]) -> list[Source]:
        """One for each site: every raster of a folder, but an archive as a whole."""
        locations = [name for name in self.rasters(value, "rasters") if Source(name).remote or Path(name).exists()]
        try:
            each = (source for location in locations for source in find_sources(location))
            return [Source(location) for location in dict.fromkeys(source.location for source in each)]
        except InputError as error:
            self.mistakes.append(str(error))
            return []

    def _resolve_paths(self, options: dict[str, Any]) -> None:
        for key, value in options.items():
            if key in RASTER_KEYS:
                options[key] = self.rasters(value, key)
            elif key in LAYER_KEYS and isinstance(value, list):
                options[key] = [self._existing(text, key) for text in value]
            elif key in LAYER_KEYS or (key == "model" and value not in BUILT_IN_MODELS):
                options[key] = self._existing(value, key)

    def add(self, own: dict[str, Any], rasters: list[str] | None) -> None:
        options = {**self._shared, **own}
        follows = self._names.get(options.get("previous", "").casefold())
        if follows:
            del options["previous"]
        self._resolve_paths(options)
        if rasters:
            options["raster"] = rasters
        if follows and "raster" in follows.options:
            options.setdefault("previous_raster", follows.options["raster"])
        first = options["raster"][0] if options.get("raster") else options.get("points")
        if not first:
            self.mistakes.append(f"site {own.get('name', len(self.sites) + 1)} has no raster; give it one.")
            return
        name = str(options.pop("name", Source(first).stem)).strip()
        if not name or re.search(_UNFIT_FOR_A_FOLDER, name):
            self.mistakes.append(f"a site cannot be called '{name}', as that names its folder; give it a plainer name.")
        if name.casefold() in self._names:
            self.mistakes.append(f"two sites are called '{name}'; give each a name of its own.")
        try:
            _check_values(options, follows is not None)
        except InputError as error:
            self.mistakes.append(re.sub(r"--([a-z-]+)", lambda flag: flag[1].replace("-", "_"), str(error)))
        self.sites.append(Site(name, options, follows.name if follows else None))
        self._names[name.casefold()] = self.sites[-1]


def _check_values(options: dict[str, Any], follows: bool) -> None:
    parse_resolution(options.get("resolution", "auto"))
    parse_metres(options.get("pixel_size"), "--pixel-size")
    parse_bands(options.get("bands"))
    parse_bands(options.get("survey_bands"))
    check_device(options.get("device", "auto"))
    tile = options.get("tile", Tiling.tile_px)
    Tiling(tile, options.get("stride", tile - OVERLAP_PX))
    check_plot_count(options.get("audit_plots", PLOTS), options.get("seed", 0))
    StatedPlanting.parse(options.get("spacing"), options.get("row_direction"))
    make_cover("", flight_date=options.get("flight_date"))
    if "terrain" in options and "heights" not in options:
        raise InputError("terrain is the ground under a surface model; add heights.")
    if not 0 < options.get("threshold", 1) <= 1:
        raise InputError(f"threshold cannot be {options['threshold']}; give a score above 0 and up to 1.")
    if "previous_raster" in options and "previous" not in options and not follows:
        raise InputError("previous_raster needs the trees of that survey too; add previous.")
