"""Detect and survey many sites, as a run file describes them."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

from pandas import DataFrame

from geocount.errors import BatchError, Cancelled, GeocountError, InputError, reason
from geocount.files import check_writable, claim, output_folder
from geocount.model.file import load_model
from geocount.options import PathArg
from geocount.pipelines.survey import survey
from geocount.progress import Progress
from geocount.raster.bands import RGB
from geocount.runs.inputs import describe
from geocount.runs.run_file import BUILT_IN_MODELS, DETECT_KEYS, SURVEY_KEYS, RunFile, Site, keywords, read_run_file
from geocount.runs.run_record import RECORD, now, read_run_record, versions, write_run_record
from geocount.runs.steps import TREES, SiteSteps
from geocount.runs.tables import SITES, SiteSummary, block_table, site_table
from geocount.surveying.blocks import read_blocks
from geocount.surveying.output.folder import FILES, LAYERS, REPORT, TABLE
from geocount.vector.writing import write_table
lazy from geocount.pipelines.detect import detect

logger = logging.getLogger(__name__)


def run(file: PathArg = "survey.toml", *, overwrite: bool = False, progress: Progress | bool = False) -> DataFrame:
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
    _check_inputs(plan)
    with output_folder(plan.output), claim(plan.output / RECORD, plan.output / TABLE, plan.output / SITES):
        _check_outputs(plan, overwrite=overwrite)
        record = {"run_file": Path(file).name, "started": now(), "versions": versions()}
        write_run_record(plan.output, {**record, "sites": []})
        sites: list[SiteSummary] = []
        entries: list[dict[str, object]] = []
        for number, site in enumerate(plan.sites, 1):
            logger.info("Site %d of %d: %s", number, len(plan.sites), site.name)
            try:
                if any(other["site"] == site.follows and other["error"] for other in sites):
                    raise InputError(f"Its previous survey, {site.follows}, failed; mend that first.")
                steps, worked = _run_site(site, plan, overwrite=overwrite, progress=progress)
            except Cancelled:
                raise
            except Exception as error:  # one site's fault, whatever it is, must not cost the others their turn
                logger.debug("%s failed.", site.name, exc_info=True)
                sites.append(_failure(site, error))
                entries.append({"site": site.name, "status": "failed", "error": sites[-1]["error"]})
            else:
                sites.append(_success(site, steps, worked=worked))
                entries.append({"site": site.name, "status": sites[-1]["status"], **steps.as_json()})
        write_run_record(plan.output, {**record, "sites": entries, "finished": now()})
        table = block_table(sites, plan.output)
        write_table(table, plan.output / TABLE)
        write_table(site_table(sites), plan.output / SITES)

    failures = [site for site in sites if site["error"]]
    count = sum(site["survey"]["count"] for site in sites if site["survey"])
    table.attrs["summary"] = {"count": count, "output": str(plan.output), "sites": sites, "failed": len(failures)}
    if failures:
        raise BatchError(f"{len(failures)} site(s) failed, first {failures[0]['site']}: {failures[0]['error']}", table)
    return table


def _check_inputs(plan: RunFile) -> None:
    check_model, check_blocks = cache(load_model), cache(read_blocks)
    for site in plan.sites:
        if "points" not in site.options and site.model not in BUILT_IN_MODELS:
            check_model(site.model)
        if "blocks" in site.options:
            check_blocks(site.options["blocks"], site.options.get("block_name"))


def _check_outputs(plan: RunFile, *, overwrite: bool) -> None:
    """Files that no run wrote need --overwrite. A GeoPackage does not, as it is set aside if it is anyone's work."""
    inputs = [file for site in plan.sites for file in site.layer_files]
    names_by_folder: dict[Path, tuple[str, ...]] = {plan.output: (RECORD, TABLE, SITES)}
    names_by_folder |= {plan.output / site.name: (RECORD, *FILES) for site in plan.sites}
    for folder, names in names_by_folder.items():
        ours = read_run_record(folder) is not None
        for path in (folder / name for name in names):
            if path.exists() and path.suffix != ".gpkg":
                check_writable(path, overwrite=overwrite or ours, inputs=inputs)


def _run_site(site: Site, plan: RunFile, *, overwrite: bool, progress: Progress) -> tuple[SiteSteps, bool]:
    """Also tells whether any step was due."""
    folder, worked = plan.output / site.name, False
    with output_folder(folder), claim(folder / RECORD):
        steps = SiteSteps(folder)
        steps.save()
        # Corrections in a survey rest on its trees, and on the surveys that it follows.
        audited = any(SiteSteps(plan.output / each.name).corrected("survey") for each in plan.resting_on(site))

        options = {**site.pick(("raster", *DETECT_KEYS)), "model": site.model}
        if "points" in site.options:
            steps.steps.pop("detect", None)
        elif overwrite or steps.due("detect", options, corrected=audited or steps.corrected("detect")):
            with steps.doing("detect", options) as step:
                settings = keywords(site.pick(DETECT_KEYS))
                found = detect(options["raster"], folder / TREES, **settings, overwrite=True, progress=progress)
                step["summary"] = found.attrs["summary"]
                if inputs := step["inputs"]:
                    inputs["model"] = {**found.attrs["record"]["model"], "choice": Path(site.model).name}
            worked = True

        options = _survey_options(site, plan.output)
        if overwrite or steps.due("survey", options, corrected=audited):
            with steps.doing("survey", options) as step:
                summary = survey(**keywords(options), output=folder, overwrite=True, progress=progress).summary
                step["summary"] = summary
                if summary["backup"]:  # an input may have been the file that was just replaced
                    step["inputs"] = describe(options, step["inputs"] or {})
            worked = True
    return steps, worked


def _survey_options(site: Site, output: Path) -> dict[str, Any]:
    options = {"points": str(output / site.name / TREES), "title": site.name}
    options |= site.pick(("points", "raster", *SURVEY_KEYS))
    if site.follows:
        options["previous"] = str(output / site.follows / LAYERS)
    if bands := site.options.get("survey_bands", _bands_are_colours(site) and site.options.get("bands")):
        options["bands"] = bands
    return options


def _bands_are_colours(site: Site) -> bool:
    """Whether the site's `bands`, which are in its model's order, are red, green, blue and perhaps NIR."""
    if "points" in site.options or site.model in BUILT_IN_MODELS:
        return True
    return tuple(load_model(site.model).card.bands) in (RGB, (*RGB, "nir"))


def _success(site: Site, steps: SiteSteps, *, worked: bool) -> SiteSummary:
    detected, surveyed = steps.steps.get("detect", {}), steps.steps["survey"]
    # The folder may have moved since these were stored.
    paths = {"output": str(steps.folder), "report": str(steps.folder / REPORT)}
    return {
        "site": site.name,
        "status": "done" if worked else "up to date",
        "error": None,
        "warnings": [*detected.get("warnings", ()), *surveyed["warnings"]],
        "detect": {**detected["summary"], "output": str(steps.folder / TREES)} if detected else None,
        "survey": {**surveyed["summary"], **paths},
        "report": paths["report"],
    }


def _failure(site: Site, error: Exception) -> SiteSummary:
    return {
        "site": site.name,
        "status": "failed",
        "error": str(error) if isinstance(error, GeocountError) else f"{type(error).__name__}: {reason(error)}.",
        "warnings": [],
        "detect": None,
        "survey": None,
        "report": None,
    }
