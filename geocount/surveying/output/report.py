"""The report: one HTML file with its map and charts inside."""

import base64
import datetime
from typing import Any

import cv2
import numpy as np
import pandas
import shapely

from geocount.arrays import Array
from geocount.raster.grid import crs_name
from geocount.surveying.audit.plots import Audit
from geocount.surveying.change.pairing import NO_TREE
from geocount.surveying.findings import Findings
from geocount.surveying.imagery.scan import Picture
from geocount.surveying.output.styles import COLOURS, render
from geocount.surveying.output.tables import Tables
from geocount.surveying.point_set import to_places, to_xy

_PICTURE_BYTES = 6_000_000
# Past these, the map leaves out each tree's details, and then the rows, to keep the file small enough to mail.
_DETAILED_TREES, _ROW_VERTICES = 160_000, 100_000
_BARS = 30
# Column, heading and decimals.
_COLUMNS = (
    ("count", "Trees", 0),
    ("area_ha", "Area, ha", 2),
    ("imaged_pct", "Imaged, %", 0),
    ("per_ha", "Trees/ha", 1),
    ("pattern", "Pattern", None),
    ("spacing_m", "Spacing, m", 1),
    ("gaps", "Gaps", 0),
    ("stocking_pct", "Stocking, %", 1),
    ("off_pattern", "Off pattern", 0),
    ("crown_m", "Crown, m", 1),
    ("weak", "Weak", 0),
    ("lost", "Lost", 0),
    ("new", "New", 0),
)


def make_report(title: str, found: Findings, tables: Tables, audit: Audit, record: dict[str, Any]) -> str:
    columns = [column for column in _COLUMNS if tables.blocks[column[0]].notna().any()]
    cells = [[_cell(value, digits) for value in tables.blocks[name]] for name, _, digits in columns]
    charts = {"Spacing to the next tree": found.pattern.spacing_m, "Crown diameter": tables.trees["crown_m"].to_numpy()}
    return render(
        "report.html",
        title=title,
        date=datetime.date.today().isoformat(),
        record=record,
        survey=record["survey"],
        crs=crs_name(found.plane.crs),
        grid=not found.blocks.from_user,
        headings=[heading for _, heading, _ in columns],
        blocks=list(zip(found.blocks.names, *cells, strict=True)),
        charts={
            name: _histogram(values[np.isfinite(values)])
            for name, values in charts.items()
            if np.isfinite(values).any()
        },
        map=_map(found, tables, audit),
        number=_cell,
    )


def _cell(value: Any, digits: int | None = 0) -> str:
    return "" if pandas.isna(value) else str(value) if digits is None else f"{value:,.{digits}f}"


def _histogram(values_m: Array) -> dict[str, Any]:
    """Bars of a round width over all but the outermost values, as shares of the chart."""
    low, high = np.percentile(values_m, (0.5, 99.5))
    least = max(high - low, 0.5) / _BARS
    width = min(step for step in np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(least)) if step >= least)
    edges = np.arange(np.floor(low / width / 5) * 5, np.floor(high / width / 5) * 5 + 6) * width
    counts = np.histogram(values_m, edges)[0]
    return {
        "bars": [
            (count / counts.max(), f"{a:.4g} to {b:.4g} m: {count:,} trees")
            for count, a, b in zip(counts, edges, edges[1:], strict=False)
        ],
        "ticks": [(index / len(counts), f"{edges[index]:.4g}") for index in range(0, len(edges), 5)],
        "most": int(counts.max()),
        "median": float(np.median(values_m)),
    }


def _packed(values: Any, dtype: str) -> dict[str, str]:
    return {
        "type": np.dtype(dtype).name,
        "data": base64.b64encode(np.ascontiguousarray(values, dtype).tobytes()).decode(),
    }


def _map(found: Findings, tables: Tables, audit: Audit) -> dict[str, Any]:
    """Coordinates are whole numbers of `unit_m`, right and down from the top left corner."""
    trees, changes, rows = tables.trees, tables.changes, found.rows
    changed = found.changes.places if found.changes else np.empty(0, complex)
    everything = np.concatenate(
        [
            found.trees.places,
            found.gaps.places,
            changed,
            *(
                to_places(shapely.get_coordinates(shapes))
                for shapes in (found.blocks.shapes, audit.plots.shapes, rows.lines)
            ),
        ]
    )
    everything = everything if len(everything) else np.zeros(1, complex)
    corner = complex(everything.real.min(), everything.imag.max())
    extent_m = max(np.ptp(everything.real), np.ptp(everything.imag), 1)
    dtype, unit_m = ("<u2", extent_m / 65_000) if extent_m < 65_000 * found.trees.mean_spacing_m / 20 else ("<u4", 0.02)

    def units(places: Array) -> Array:
        return to_xy((places - corner).conj() / unit_m)

    def points(places: Array) -> dict[str, str]:
        return _packed(units(places).round(), dtype)

    def paths(lines: Array, owners: Array | None = None) -> dict[str, Any]:
        owned = {} if owners is None else {"owner": _packed(owners, "<u4")}
        sizes = _packed(shapely.get_num_coordinates(lines), "<u4")
        return {"xy": points(to_places(shapely.get_coordinates(lines))), "sizes": sizes, **owned}

    def outlines(shapes: Array) -> dict[str, Any]:
        parts, owner = shapely.get_parts(shapely.simplify(shapes, 0.2), return_index=True)
        rings, part = shapely.get_rings(parts, return_index=True)
        return paths(rings, owner[part])

    def marks(key: str, label: str, shape: str, places: Array, *, hollow: bool = False) -> dict[str, Any]:
        return {
            "label": label,
            "colour": COLOURS[key],
            "shape": shape,
            "hollow": hollow,
            "count": len(places),
            "xy": points(places),
        }

    def described(layer: dict[str, Any], which: Array, **details: Any) -> dict[str, Any]:
        if len(trees) <= _DETAILED_TREES:
            own = {name: np.nan_to_num(np.asarray(values, float)[which]) for name, values in details.items()}
            layer["details"] = {name: _packed(values, "<f4") for name, values in own.items() if values.any()}
        return layer

    count, off = len(trees), found.pattern.off_pattern
    weak = (trees["small_crown"] | trees["low_vigour"]).fillna(False).to_numpy(bool) & ~off
    places = {"Row": rows.row[:count], "Position": rows.position[:count], "Crown, m": trees["crown_m"]}
    layers = [
        described(marks(key, label, "circle", found.trees.places[which]), which, **places)
        for key, label, which in (
            ("tree", "Trees", ~off & ~weak),
            ("off_pattern", "Off the pattern", off),
            ("weak", "Weak", weak),
        )
    ]
    doubtful = ~(found.gap_likeness <= NO_TREE) & (found.imagery is not None)
    for label, which in (("Gaps", ~doubtful), ("Gaps that may hold a tree", doubtful)):
        layer = marks("gap", label, "square", found.gaps.places[which], hollow=which is doubtful)
        layers.append(described(layer, which, Row=rows.row[count:], Position=rows.position[count:]))
    for status, shape in (("lost", "diamond"), ("new", "triangle")):
        for confirmed in (True, False):
            which = ((changes["status"] == status) & (changes["confirmed"] == confirmed)).to_numpy(bool)
            layers.append(
                marks(
                    status,
                    status.title() + ", unconfirmed" * (not confirmed),
                    shape,
                    changed[which],
                    hollow=not confirmed,
                )
            )

    pictures = found.imagery.pictures if found.imagery else []
    all_px = sum(picture.pixels.size for picture in pictures)
    # A stray point far away must not shrink the first view to nothing.
    core = units(found.trees.places if count else everything)
    return {
        "unit_m": unit_m,
        "room": found.trees.mean_spacing_m / unit_m,
        "view": np.percentile(core, (0.05, 99.95), axis=0).ravel().tolist(),
        "layers": [layer for layer in layers if layer["count"]],
        "blocks": outlines(found.blocks.shapes),
        "names": found.blocks.names.tolist(),
        "labels": points(to_places(shapely.get_coordinates(shapely.point_on_surface(found.blocks.shapes)))),
        "rows": paths(rows.lines) if 0 < shapely.get_num_coordinates(rows.lines).sum() <= _ROW_VERTICES else None,
        "audit": outlines(audit.plots.shapes),
        "colours": COLOURS,
        "pictures": [
            {
                "corners": units(picture.corners).ravel().tolist(),
                "src": _jpeg(picture, _PICTURE_BYTES * picture.pixels.size / all_px),
            }
            for picture in pictures
        ],
    }


def _jpeg(picture: Picture, most_bytes: float) -> str:
    pixels = picture.pixels[..., ::-1]
    while len(data := cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, 70))[1]) > max(most_bytes, 2000):
        scale = 0.95 * (most_bytes / len(data)) ** 0.5
        pixels = cv2.resize(
            pixels, [int(np.ceil(side * scale)) for side in pixels.shape[1::-1]], interpolation=cv2.INTER_AREA
        )
    return f"data:image/jpeg;base64,{base64.b64encode(data.tobytes()).decode()}"
