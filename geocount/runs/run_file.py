"""A run file: the sites to detect and survey, in TOML. Every mistake in it is found before any work starts."""

import difflib
import glob
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geocount.engines.devices import check_device
from geocount.errors import InputError, reason
from geocount.options import parse_bands, parse_metres, parse_resolution
from geocount.raster.batch import output_stems
from geocount.raster.sources import Source, find_sources
from geocount.raster.tiling import OVERLAP_PX, Tiling
from geocount.surveying.audit.plots import PLOTS, check_plot_count

FORMAT_VERSION = 1
MAX_BYTES = 2_000_000
_TEXT, _WHOLE = ((str,), "text in quotes"), ((int,), "a whole number")
_SIZE, _BANDS = ((str, int, float), 'a size such as "25cm"'), ((str, list), "band numbers such as [3, 2, 1]")
_RASTERS = ((str, list), "a path in quotes, or a list of them")
DETECT_KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    **dict.fromkeys(("model", "area", "device", "scheduler"), _TEXT),
    **dict.fromkeys(("resolution", "pixel_size"), _SIZE),
    **dict.fromkeys(("tile", "stride"), _WHOLE),
    "threshold": ((int, float), "a number"),
    "bands": _BANDS,
}
SURVEY_KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    **dict.fromkeys(("blocks", "block_name", "previous", "checked", "title"), _TEXT),
    **dict.fromkeys(("audit_plots", "seed"), _WHOLE),
    "previous_raster": _RASTERS,
    "pixel_size": _SIZE,
}
_SHARED_KEYS = {**DETECT_KEYS, **SURVEY_KEYS, "survey_bands": _BANDS}
_SITE_KEYS = {**_SHARED_KEYS, "name": ((str, int), "text in quotes"), "raster": _RASTERS, "points": _TEXT}
_TOP_KEYS = {
    **_SHARED_KEYS,
    "format_version": _WHOLE,
    "output": _TEXT,
    "rasters": _RASTERS,
    "site": ((list,), "written [[site]]"),
}
LAYER_KEYS = ("points", "area", "blocks", "previous", "checked")
_BACKSLASHES = "put Windows paths in single quotes, or write them with /"


@dataclass(frozen=True)
class Site:
    """Paths in `options` are ready to open. `follows` names the site that is this one's previous survey."""

    name: str
    options: dict[str, Any]
    follows: str | None

    def pick(self, keys: Any) -> dict[str, Any]:
        return {key: self.options[key] for key in keys if key in self.options}


@dataclass(frozen=True)
class RunFile:
    output: Path
    sites: list[Site]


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


def _key_mistakes(table: Any, keys: dict[str, tuple[tuple[type, ...], str]], where: str) -> Iterator[str]:
    if not isinstance(table, dict):
        yield "site must be written [[site]], with its settings on the lines below."
        return
    for key, value in table.items():
        if key not in keys:
            if key in _TOP_KEYS or key in _SITE_KEYS:
                place = "above the first" if where else "under a"
                yield f"'{key}' does not belong{where or ' at the top'}; move it {place} [[site]]."
            else:
                close = difflib.get_close_matches(key.lower(), keys, 1)
                yield f"there is no setting '{key}'{where}; " + (
                    f"did you mean '{close[0]}'?" if close else f"use {', '.join(sorted(keys))}."
                )
            continue
        items = value if isinstance(value, list) and keys[key] is _RASTERS else [value]
        if (
            type(value) not in keys[key][0]
            or value == ""
            or (keys[key] is _RASTERS and not all(isinstance(item, str) and item for item in items))
        ):
            yield f"'{key}'{where} cannot be {value!r}; it must be {keys[key][1]}."
        elif any(isinstance(item, str) and re.search(r"[\x00-\x1f]", item) for item in items):
            yield f"'{key}'{where} has a backslash that TOML reads as a control character; {_BACKSLASHES}."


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
        for text in [value] if isinstance(value, str) else value:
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

    def add(self, own: dict[str, Any], rasters: list[str] | None) -> None:
        options = {**self._shared, **own}
        follows = self._names.get(options.get("previous", "").casefold())
        if follows:
            del options["previous"]
        for key in ("raster", "previous_raster"):
            if key in options:
                options[key] = self.rasters(options[key], key)
        for key in (*LAYER_KEYS, "model"):
            if key in options and (key, options[key]) != ("model", "bundled"):
                options[key] = self._existing(options[key], key)
        if rasters:
            options["raster"] = rasters
        if follows and "raster" in follows.options:
            options.setdefault("previous_raster", follows.options["raster"])
        if not (first := options.get("raster") or [options.get("points")])[0]:
            self.mistakes.append(f"site {own.get('name', len(self.sites) + 1)} has no raster; give it one.")
            return
        name = str(options.pop("name", Source(first[0]).stem)).strip()
        if not name or re.search(r'[/\\:*?"<>|]|^\.|\.(csv|json|gpkg|html)$|\.$', name):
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
    if not 0 < options.get("threshold", 1) <= 1:
        raise InputError(f"threshold cannot be {options['threshold']}; give a score above 0 and up to 1.")
    if "previous_raster" in options and "previous" not in options and not follows:
        raise InputError("previous_raster needs the trees of that survey too; add previous.")
