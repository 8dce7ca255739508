"""The tables that sum up all the sites of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

import pandas
import pyogrio
from pandas import DataFrame

from geocount.surveying.output.folder import LAYERS
from geocount.surveying.verdict import DOUBTFUL, RELIABLE, UNKNOWN
from geocount.vector.names import readable

SITES = "sites.csv"
_VERDICTS = {True: RELIABLE, False: DOUBTFUL, None: UNKNOWN}
_TOTALS = ("count", "hectares", "trees_per_hectare", "pattern", "spacing_m", "gaps", "stocking_pct", "not_assessed_ha")
# GDAL hands a column of whole numbers over as floats if it has a blank.
_BLOCK_COUNTS = r"^(gaps|gaps_confirmed|weak|lost|lost_confirmed|new|count_.*)$"


class SiteSummary(TypedDict):
    """`detect` and `survey` are those commands' summaries. One that an older geocount stored may lack keys."""

    site: str
    status: Literal["done", "up to date", "failed"]
    error: str | None
    warnings: list[str]
    detect: Mapping[str, Any] | None
    survey: Mapping[str, Any] | None
    report: str | None


def site_table(sites: list[SiteSummary]) -> DataFrame:
    table = DataFrame([_site_row(site) for site in sites]).convert_dtypes()
    return table[[*table.columns.drop("notes"), "notes"]]


def _site_row(site: SiteSummary) -> dict[str, object]:
    survey = site["survey"] or {}
    change, audit = survey.get("change") or {}, survey.get("audit", {})
    return {
        "site": site["site"],
        "status": site["status"],
        "verdict": _VERDICTS[survey.get("reliable")] if survey else None,
        "doubtful_blocks": survey.get("doubtful_blocks"),
        **{key: survey.get(key) for key in _TOTALS},
        **{f"count_{name}": count for name, count in survey.get("classes", {}).items()},
        **{key: change.get(key) for key in ("lost", "new")},
        **{key: audit.get(key) for key in ("estimate", "low", "high")},
        "notes": " ".join(filter(None, [site["error"], *site["warnings"]])),
    }


def block_table(sites: list[SiteSummary], output: Path) -> DataFrame:
    """Sites may share one file of blocks, so each lists only those that it saw."""
    tables = []
    for name in (site["site"] for site in sites if site["status"] != "failed"):
        with readable(output / name / LAYERS) as plain:
            table = pyogrio.read_dataframe(plain, layer="blocks", read_geometry=False)
        table = table[(table["imaged_ha"] != 0) | (table["count"] > 0)].rename(columns={"site": "input_site"})
        table.insert(0, "site", name)
        tables.append(table)
    if not tables:
        return DataFrame(columns=["site", "block", "count"])
    blocks: DataFrame = pandas.concat(tables, ignore_index=True)
    return blocks.assign(**{str(k): v for k, v in blocks.filter(regex=_BLOCK_COUNTS).convert_dtypes().items()})
