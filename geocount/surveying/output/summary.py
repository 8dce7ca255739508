"""A survey's headline numbers, and the record that its GeoPackage carries."""

from typing import Literal, NotRequired, TypedDict

import numpy as np
import shapely
from numpy.typing import ArrayLike

from geocount import __version__
from geocount.surveying.audit.plots import Audit
from geocount.surveying.change.stored import SURVEY_VERSION
from geocount.surveying.findings import Changes, Findings
from geocount.surveying.ground import M2_PER_HA
from geocount.surveying.output.tables import Tables, class_members
from geocount.surveying.planting.pattern import IRREGULAR
from geocount.surveying.verdict import DOUBTFUL, overall_verdict
from geocount.vector.record import RECORD_VERSION, Record


class CrownSummary(TypedDict):
    median_m: float | None
    source: Literal["detector", "imagery"]
    vigour_index: str | None
    median_vigour: float | None
    weak: int


class ChangeSummary(TypedDict):
    kept: int
    lost: int
    new: int
    unseen: int
    false_alarm: int
    lost_confirmed: int
    new_confirmed: int
    # Kept trees that only one survey has a point for.
    missed: int
    shift_m: float | None
    residual_m: float | None
    # Whether a shift by a whole row more or less fits as well.
    ambiguous: bool


class AuditSummary(TypedDict):
    plots: int
    plots_checked: int
    found: int
    found_in_plots: int
    checked_in_plots: int | None
    estimate: int | None
    low: int | None
    high: int | None


# `class` cannot be named in a class statement.
_Class = TypedDict("_Class", {"class": str | None})


class Summary(_Class):
    """Totals are of the blocks, but `count` includes the trees outside them."""

    count: int
    classes: dict[str, int]
    reliable: bool | None
    # Why it is not reliable, in whole sentences.
    reason: str | None
    # Rasters that are missing from the count.
    failed: list[str]
    doubtful_blocks: int
    outside_blocks: int
    blocks: int
    hectares: float
    hectares_of: Literal["imagery", "blocks", "outline"]
    trees_per_hectare: float | None
    pattern: str | None
    spacing_m: float | None
    row_spacing_m: float | None
    rows: int
    irregular: int
    off_pattern: int
    # These three are None where no ground was assessed.
    gaps: int | None
    gaps_confirmed: int | None
    stocking_pct: float | None
    not_assessed_ha: float
    height_m: float | None
    crowns: CrownSummary | None
    change: ChangeSummary | None
    audit: AuditSummary
    # These are known only once the files are written, and are not stored in them.
    seconds: NotRequired[float]
    output: NotRequired[str | None]
    report: NotRequired[str | None]
    backup: NotRequired[str | None]


def _median(values: ArrayLike, digits: int = 2) -> float | None:
    numbers = np.asarray(values, float)
    known = numbers[np.isfinite(numbers)]
    return round(float(np.median(known)), digits) if len(known) else None


def summarise(found: Findings, tables: Tables, audit: Audit, class_name: str | None) -> Summary:
    trees, pattern, gaps = tables.trees, found.pattern, len(tables.gaps)
    in_blocks = found.block[: len(trees)] >= 0
    stocked = int((pattern.stocked & in_blocks).sum())
    hectares = float(shapely.area(found.blocks.counted).sum() / M2_PER_HA)
    kinds = trees["pattern"].value_counts()
    kind = str(kinds.index[0]) if len(kinds) else None
    assessed = bool(stocked or gaps)
    reliable, reason = overall_verdict(found.layer)
    return {
        "count": len(trees),
        "class": class_name,
        "classes": {name: int(members.sum()) for name, members in class_members(found).items()},
        "reliable": reliable,
        "reason": reason,
        "failed": found.layer.record.get("failed", []),
        "doubtful_blocks": int((tables.blocks["verdict"] == DOUBTFUL).sum()),
        "outside_blocks": int((~in_blocks).sum()),
        "blocks": len(found.blocks),
        "hectares": round(hectares, 4),
        "hectares_of": "imagery" if found.ground.imaged else "blocks" if found.blocks.from_user else "outline",
        "trees_per_hectare": round(int(in_blocks.sum()) / hectares, 2) if hectares else None,
        "pattern": kind,
        "spacing_m": _median(pattern.spacing_m[pattern.kind == kind]),
        "row_spacing_m": _median(pattern.row_spacing_m[pattern.kind == kind]),
        "rows": len(tables.rows),
        "irregular": int(kinds.get(IRREGULAR, 0)),
        "off_pattern": int(pattern.off_pattern.sum()),
        "gaps": gaps if assessed else None,
        "gaps_confirmed": int(found.confirmed.sum()) if assessed and found.confirmed is not None else None,
        "stocking_pct": round(100 * stocked / (stocked + gaps), 1) if assessed else None,
        "not_assessed_ha": round(float(tables.blocks["not_assessed_ha"].sum()), 4),
        "height_m": _median(found.height_m),
        "crowns": _crowns(found, tables),
        "change": _change(found.changes) if found.changes else None,
        "audit": _audit(audit),
    }


def _crowns(found: Findings, tables: Tables) -> CrownSummary | None:
    imagery = found.imagery
    if imagery is None and not found.crowns_given:
        return None
    return {
        "median_m": _median(found.crown_m),
        "source": "detector" if found.crowns_given else "imagery",
        "vigour_index": imagery.vigour_index if imagery else None,
        "median_vigour": _median(imagery.vigour, 3) if imagery else None,
        "weak": int((tables.trees["small_crown"] | tables.trees["low_vigour"]).sum()),
    }


def _change(changes: Changes) -> ChangeSummary:
    table = changes.table

    def count(status: str, where: ArrayLike = True) -> int:
        return int(((table["status"].to_numpy() == status) & np.asarray(where)).sum())

    return {
        "kept": count("kept"),
        "lost": count("lost"),
        "new": count("new"),
        "unseen": count("unseen"),
        "false_alarm": count("false_alarm"),
        "lost_confirmed": count("lost", table["confirmed"]),
        "new_confirmed": count("new", table["confirmed"]),
        "missed": count("kept", table["found_in"] != "both"),
        "shift_m": _median(changes.shift_m),
        "residual_m": _median(table["moved_m"]),
        "ambiguous": changes.ambiguous,
    }


def _audit(audit: Audit) -> AuditSummary:
    total, counted = audit.total, audit.counted
    checked = audit.checked if counted is not None and audit.checked.any() else None
    return {
        "plots": len(audit.plots),
        "plots_checked": 0 if checked is None else int(checked.sum()),
        "found": audit.found,
        "found_in_plots": int(audit.plots.found.sum(where=True if checked is None else checked)),
        "checked_in_plots": None if counted is None or checked is None else int(counted[checked].sum()),
        "estimate": round(total.estimate) if total else None,
        "low": round(total.low) if total else None,
        "high": round(total.high) if total else None,
    }


def make_record(found: Findings, summary: Summary, inputs: dict[str, str | list[str] | None]) -> Record:
    """The record of the detection, if there was one, with the survey's own totals, ground and part."""
    plane, layer = found.plane, found.layer
    record = {"settings": {"area": False}, "rasters": [], **layer.record}
    searched_wkt = None
    if found.ground.imaged:
        searched = plane.shapes_to_map(found.ground.shape, layer.record_crs if record["rasters"] else None)
        searched_wkt = shapely.to_wkt(searched, rounding_precision=8)
    own = {"format_version": SURVEY_VERSION, "geocount": __version__, "inputs": inputs, "last_id": found.last_id}
    return {
        **record,
        "format_version": RECORD_VERSION,
        "count": summary["count"],
        "hectares": summary["hectares"],
        "trees_per_hectare": summary["trees_per_hectare"],
        "searched_wkt": searched_wkt,
        "survey": {**own, "crs": plane.crs, "unit_m": plane.unit_m, **summary},
    }
