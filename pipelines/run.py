"""Detect and survey many sites, as a run file describes them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pandas
import pyogrio

from geocount import __version__
from geocount.errors import BatchError, GeocountError, InputError, reason
from geocount.files import check_writable, database_sha256, output_folder, set_aside
from geocount.model.file import Model, load_model
from geocount.options import PathArg
from geocount.pipelines.survey import survey
from geocount.progress import Progress
from geocount.raster.bands import RGB
from geocount.runs.run_file import DETECT_KEYS, LAYER_KEYS, SURVEY_KEYS, Site, read_run_file
from geocount.runs.run_record import (
    RECORD,
    describe_layer,
    describe_rasters,
    now,
    read_run_record,
    versions,
    write_run_record,
)
from geocount.surveying.blocks import read_blocks
from geocount.surveying.output.folder import FILES, LAYERS, REPORT, TABLE
from geocount.vector.names import readable
from geocount.vector.writing import check_output, write_table
lazy from geocount.pipelines.detect import detect

logger = logging.getLogger(__name__)

_TREES, _SITES = "trees.gpkg", "sites.csv"
# These change how the work is done, not its result.
_NOT_INPUTS = ("device", "scheduler", "model")
_SITE_COLUMNS = ("count", "hectares", "trees_per_hectare", "pattern", "spacing_m", "gaps", "stocking_pct")


def run(file: PathArg = "survey.toml", *, overwrite: bool = False, progress: Progress | bool = False) -> Any:
    """Detect and survey each site of a run file, skipping what is up to date. `overwrite` does everything again.

    Returns
    -------
    pandas.DataFrame
        The blocks of all the sites. ``attrs["summary"]`` holds each site's status and numbers.

    Raises
    ------
    BatchError
        After the other sites are done, if some failed. Its ``trees`` is the table above.
    """
    progress = Progress.of(progress)
    plan = read_run_file(Path(file).expanduser())
    models, check_blocks = cache(load_model), cache(read_blocks)
    for site in plan.sites:
        if "points" not in site.options:
            models(site.options.get("model"))
        if "blocks" in site.options:
            check_blocks(site.options["blocks"], site.options.get("block_name"))
    inputs = [site.options[key] for site in plan.sites for key in LAYER_KEYS if key in site.options]
    folders = {plan.output / site.name: (RECORD, _TREES, *FILES) for site in plan.sites}
    for folder, names in {plan.output: (RECORD, TABLE, _SITES), **folders}.items():
        ours = read_run_record(folder) is not None
        for path in filter(Path.exists, (folder / name for name in names)):
            if path.suffix != ".gpkg":  # which are set aside if they hold anyone's work
                check_writable(path, overwrite=overwrite or ours, inputs=inputs)

    record: dict[str, Any] = {"run_file": Path(file).name, "started": now(), "versions": versions(), "sites": []}
    with output_folder(plan.output):
        write_run_record(plan.output, record)
        failed: set[str | None] = set()
        for number, site in enumerate(plan.sites, 1):
            logger.info("Site %d of %d: %s", number, len(plan.sites), site.name)
            try:
                if site.follows in failed:
                    raise InputError(f"Its previous survey, {site.follows}, failed; mend that first.")
                model = None if "points" in site.options else models(site.options.get("model"))
                outcome = _run_site(site, plan.output, model, overwrite=overwrite, progress=progress)
            except Exception as error:  # one site's fault, whatever it is, must not cost the others their turn
                logger.debug("%s failed.", site.name, exc_info=True)
                message = (
                    str(error) if isinstance(error, GeocountError) else f"{type(error).__name__}: {reason(error)}."
                )
                outcome = {"status": "failed", "error": message}
                failed.add(site.name)
            record["sites"].append({"site": site.name, **outcome})
        write_run_record(plan.output, {**record, "finished": now()})
        sites = [_site_summary(site, plan.output) for site in record["sites"]]
        table = _all_blocks([site["site"] for site in sites if site["status"] != "failed"], plan.output)
        write_table(table, plan.output / TABLE)
        write_table(pandas.DataFrame(map(_site_row, sites)).convert_dtypes(), plan.output / _SITES)

    failures = [site for site in sites if site["status"] == "failed"]
    count = sum(site["survey"]["count"] for site in sites if site["survey"])
    table.attrs["summary"] = {"count": count, "output": str(plan.output), "sites": sites, "failed": len(failures)}
    if failures:
        raise BatchError(f"{len(failures)} site(s) failed, first {failures[0]['site']}: {failures[0]['error']}", table)
    return table


def _run_site(site: Site, output: Path, model: Model | None, *, overwrite: bool, progress: Progress) -> dict[str, Any]:
    folder = output / site.name
    with output_folder(folder):
        steps = {name: step for name, step in (read_run_record(folder) or {}).items() if name in ("detect", "survey")}
        write_run_record(folder, steps)
        done = False

        def due(name: str, options: dict[str, Any], files: tuple[str, ...]) -> bool:
            step = steps.get(name, {})
            if (
                overwrite
                or step.get("inputs") != _inputs(options, model)
                or not all((folder / f).exists() for f in files)
            ):
                return True
            for warning in step["warnings"]:
                logger.warning("%s", warning)
            return False

        @contextmanager
        def doing(name: str, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
            # A step that stops halfway must not pass for up to date when its inputs are put back.
            steps[name] = {**steps.get(name, {}), "inputs": None}
            write_run_record(folder, steps)
            step = {"inputs": _inputs(options, model), "versions": versions()}
            with _warnings() as warnings:
                yield step
            steps[name] = {**step, "warnings": warnings, "finished": now()}
            write_run_record(folder, steps)

        trees, options = folder / _TREES, site.pick(("raster", *DETECT_KEYS))
        if model is None:
            steps.pop("detect", None)
        elif due("detect", options, (_TREES,)):
            check_output(trees, overwrite=True)
            if trees.exists() and database_sha256(trees) != steps.get("detect", {}).get("trees_sha256"):
                logger.warning("%s may have been edited, so it is kept as %s.", trees, set_aside(trees).name)
            with doing("detect", options) as step:
                found = detect(
                    site.options["raster"], trees, **site.pick(DETECT_KEYS), overwrite=True, progress=progress
                )
                step |= {"summary": found.attrs["summary"], "trees_sha256": database_sha256(trees)}
            done = True

        options = {"points": str(trees), "title": site.name, **site.pick(("points", "raster", *SURVEY_KEYS))}
        if site.follows:
            options["previous"] = str(output / site.follows / LAYERS)
        in_colour_order = model is None or tuple(model.card.bands) in (RGB, (*RGB, "nir"))
        if bands := site.options.get("survey_bands", in_colour_order and site.options.get("bands")):
            options["bands"] = bands
        if due("survey", options, (LAYERS, TABLE, REPORT)):
            with doing("survey", options) as step:
                step["summary"] = survey(**options, output=folder, overwrite=True, progress=progress).summary
                if step["summary"]["backup"]:  # an input may have been the file that was just replaced
                    step["inputs"] = _inputs(options, model)
            done = True
    return {"status": "done" if done else "up to date", **steps}


def _inputs(options: dict[str, Any], model: Model | None) -> dict[str, Any]:
    """All that a step's result depends on."""
    inputs: dict[str, Any] = {"geocount": __version__}
    inputs["model"] = model and {"name": Path(model.name).name, "sha256": model.sha256}
    for key, value in options.items():
        if key not in _NOT_INPUTS:
            inputs[key] = (
                describe_layer(value) if key in LAYER_KEYS else describe_rasters(value) if "raster" in key else value
            )
    return inputs


@contextmanager
def _warnings() -> Iterator[list[str]]:
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    root = logging.getLogger("geocount")
    # Any handler at all turns off Python's own printing of warnings.
    extra = [
        Collector(logging.WARNING),
        *([] if root.hasHandlers() or not logging.lastResort else [logging.lastResort]),
    ]
    for handler in extra:
        root.addHandler(handler)
    try:
        yield messages
    finally:
        for handler in extra:
            root.removeHandler(handler)


def _site_summary(site: dict[str, Any], output: Path) -> dict[str, Any]:
    steps = {name: site.get(name, {}) for name in ("detect", "survey")}
    return {
        **{key: site.get(key) for key in ("site", "status", "error")},
        "warnings": [warning for step in steps.values() for warning in step.get("warnings", ())],
        **{name: step.get("summary") for name, step in steps.items()},
        "report": None if "error" in site else str(output / site["site"] / REPORT),
    }


def _site_row(site: dict[str, Any]) -> dict[str, Any]:
    numbers = site["survey"] or {}
    return {
        **{key: site[key] for key in ("site", "status")},
        **{key: numbers.get(key) for key in _SITE_COLUMNS},
        **{key: (numbers.get("change") or {}).get(key) for key in ("lost", "new")},
        **{key: numbers.get("audit", {}).get(key) for key in ("estimate", "low", "high")},
        "notes": " ".join(filter(None, [site["error"], *site["warnings"]])),
    }


def _all_blocks(names: list[str], output: Path) -> Any:
    """Sites may share one file of blocks, so each lists only those that it saw."""
    tables = []
    for name in names:
        with readable(output / name / LAYERS) as plain:
            table = pyogrio.read_dataframe(plain, layer="blocks", read_geometry=False)
        table = table[(table["imaged_ha"] != 0) | (table["count"] > 0)].rename(columns={"site": "input_site"})
        table.insert(0, "site", name)
        tables.append(table.astype(dict.fromkeys(("weak", "lost", "lost_confirmed", "new"), "Int64")))
    return pandas.concat(tables, ignore_index=True) if tables else pandas.DataFrame(columns=["site", "block", "count"])
