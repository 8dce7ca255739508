"""A survey's headline numbers, and the record that its GeoPackage carries."""

from typing import Any

import numpy as np
import shapely

from geocount import __version__
from geocount.surveying.audit.corrections import Audit
from geocount.surveying.change.stored import SURVEY_VERSION
from geocount.surveying.findings import Findings
from geocount.surveying.output.tables import Tables
from geocount.surveying.planting.pattern import IRREGULAR
from geocount.vector.record import RECORD_VERSION


def _median(values: Any, digits: int = 2) -> float | None:
    known = np.asarray(values, float)[np.isfinite(values)]
    return round(float(np.median(known)), digits) if len(known) else None


def summarise(found: Findings, tables: Tables, audit: Audit) -> dict[str, Any]:
    """Totals are of the blocks, but `count` includes the trees outside them."""
    trees, pattern, gaps = tables.trees, found.pattern, len(tables.gaps)
    in_blocks = found.block[: len(trees)] >= 0
    hectares, in_rows = float(shapely.area(found.blocks.counted).sum() / 1e4), int((pattern.in_row & in_blocks).sum())
    kinds = trees["pattern"].value_counts()
    kind = kinds.index[0] if len(kinds) else None
    regular = kind not in (None, IRREGULAR)
    return {
        "count": len(trees),
        "reliable": found.points.record.get("reliable"),
        "outside_blocks": int((~in_blocks).sum()),
        "blocks": len(found.blocks),
        "hectares": round(hectares, 4),
        "hectares_of": "imagery" if found.ground.imaged else "blocks" if found.blocks.from_user else "outline",
        "trees_per_hectare": round(int(in_blocks.sum()) / hectares, 2) if hectares else None,
        "pattern": kind,
        "spacing_m": _median(pattern.spacing_m[pattern.kind == kind]),
        "row_spacing_m": _median(pattern.row_spacing_m[pattern.kind == kind]) if regular else None,
        "rows": len(tables.rows),
        "irregular": int(kinds.get(IRREGULAR, 0)),
        "off_pattern": int(pattern.off_pattern.sum()),
        "gaps": gaps,
        "gaps_confirmed": int(tables.gaps["confirmed"].sum()) if found.imagery else None,
        "stocking_pct": round(100 * in_rows / (in_rows + gaps), 1) if regular and in_rows else None,
        "crowns": found.imagery
        and {
            "median_m": _median(found.imagery.crown_m),
            "vigour_index": found.imagery.vigour_index,
            "median_vigour": _median(found.imagery.vigour, 3),
            "weak": int((trees["small_crown"] | trees["low_vigour"]).sum()),
        },
        "change": found.changes and _change(tables.changes, found.changes.shift_m),
        "audit": audit.summary(),
    }


def _change(changes: Any, shift_m: Any) -> dict[str, Any]:
    status, confirmed = changes["status"], changes["confirmed"]
    return {
        **{name: int((status == name).sum()) for name in ("kept", "lost", "new", "unseen", "false_alarm")},
        **{f"{name}_confirmed": int((confirmed & (status == name)).sum()) for name in ("lost", "new")},
        "missed": int(((status == "kept") & (changes["found_in"] != "both")).sum()),
        "shift_m": _median(shift_m),
        "residual_m": _median(changes["moved_m"].to_numpy()),
    }


def make_record(found: Findings, summary: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    """The record of the detection, if there was one, with the survey's own part added."""
    plane, record = found.plane, {"settings": {"area": False}, "rasters": [], **found.points.record}
    if not record["rasters"]:
        searched = plane.shapes_to_map(found.ground.shape) if found.ground.imaged else None
        record["searched_wkt"] = shapely.to_wkt(searched, rounding_precision=8)
    own = {"format_version": SURVEY_VERSION, "geocount": __version__, "inputs": inputs, "last_id": found.last_id}
    return {
        **record,
        "format_version": RECORD_VERSION,
        **{name: summary[name] for name in ("count", "hectares", "trees_per_hectare")},
        "survey": {**own, "crs": plane.crs, "unit_m": plane.unit_m, **summary},
    }
