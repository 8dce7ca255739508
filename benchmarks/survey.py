"""Surveys: python benchmarks/survey.py [PART...]

The parts are speed, gaps, real, pictures, change, felled, audit, crowns, heights and hectares.

Settings were chosen on seeds below 100; these run from 100.
"""

import logging
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import geopandas
import numpy as np
import pyproj
import rasterio
import shapely
from measure import WORK, data_folder, geocount, header, row, run_parts

from geocount import detect, survey
from geocount.surveying.audit.plots import PLOTS, corrected_total, draw_plots
from geocount.surveying.ground import ground_around
from geocount.surveying.point_set import PointSet, to_places, to_xy
from geocount.synthetic.files import CRS, ORIGIN, save_plantation
from geocount.synthetic.plantation import render

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from plantings import LAYOUTS, as_layer, hide_palms, hits, patchwork, places_of, plant, right_row_share

FIRST_SEED = 100
PIXEL_M = 0.25
SCENES: dict[str, dict[str, Any]] = {
    "Mature palms": {"crown": "palm", "crown_share": 1.1},
    "Young palms": {"crown": "palm", "crown_share": 0.55, "ground": "weeds"},
    "Round crowns, square": {"crown": "round", "layout": "square", "crown_share": 0.7, "ground": "grass"},
    "Lobed crowns, wide rows": {"crown": "lobed", "layout": "square", "row_gap": 1.5, "crown_share": 0.8},
}


def seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def rates(counts: list[tuple[int, int, int]]) -> list[str]:
    """Precision and recall, pooled over (hits, found, true)."""
    right, found, true = np.sum(counts, axis=0)
    return [f"{right / max(found, 1):.3f}", f"{right / true:.3f}"]


def on_map(points_px: np.ndarray) -> np.ndarray:
    return to_places(points_px).conj() * PIXEL_M


def rendered(name: str, width: int, height: int, **choices: Any) -> tuple[Any, Path]:
    scene = render(width, height, **choices)
    save_plantation(scene, WORK / f"{name}.tif", PIXEL_M)
    return scene, WORK / f"{name}.tif"


def estate(block_count: int) -> tuple[Any, Any]:
    """Blocks of about 260 trees between roads, each with its own row direction."""
    fields = [plant("triangular", seed, size=17) for seed in seeds(40)]
    side = int(block_count**0.5)
    corners = np.array([complex(170 * (block % side), 145 * (block // side)) for block in range(block_count)])
    trees = np.concatenate([corner + fields[block % 40].trees[:260] for block, corner in enumerate(corners)])
    x, y = (to_xy(corners) + ORIGIN).T
    names = {"block": [f"B{block + 1}" for block in range(block_count)]}
    return as_layer(trees), geopandas.GeoDataFrame(names, geometry=shapely.box(x - 82, y - 70, x + 82, y + 70), crs=CRS)


def speed() -> None:
    header("Survey", "Seconds", "Peak MB", "Report, MB")

    def time(name: str, *arguments: object, repeats: int) -> None:
        run = geocount("survey", *arguments, "-o", WORK / "speed", repeats=repeats)
        size_mb = (WORK / "speed/report.html").stat().st_size / 2**20
        row(name.format(run.result["count"]), f"{run.seconds:.1f}", f"{run.peak_mb:,.0f}", f"{size_mb:.1f}")

    for block_count, repeats in ((500, 3), (5000, 1)):
        trees, blocks = (WORK / f"{name}{block_count}.gpkg" for name in ("trees", "blocks"))
        for frame, path in zip(estate(block_count), (trees, blocks), strict=True):
            frame.to_file(path)
        time(f"{{:,}} trees in {block_count:,} blocks", trees, "--blocks", blocks, repeats=repeats)
        if block_count == 500:
            time("The same, with `--previous`", trees, "--blocks", blocks, "--previous", trees, repeats=1)
    palms = data_folder() / "palm/estate"
    time("Estate, {:,} trees, with `--raster`", f"{palms}.gpkg", "--raster", f"{palms}.tif", repeats=1)


def gaps() -> None:
    cases = {
        "straight": {},
        "curved": {"bend": 1.5},
        "road, runs and a patch": {"road": 1.3, "holes": True},
        "nine fields": None,
    }
    header("Layout", *(f"{case}: precision, recall, right row" for case in cases))
    for layout in LAYOUTS:
        cells = []
        for choices in cases.values():
            counts, shares = [], []
            for seed in seeds(3 if choices is None else 8):
                stand = patchwork(layout, seed) if choices is None else plant(layout, seed, **choices)
                result = survey(as_layer(stand.trees))
                found = places_of(result.gaps)
                counts.append((hits(found, stand.gaps, 0.4 * stand.step_m), len(found), len(stand.gaps)))
                shares.append(right_row_share(stand, result.trees["row"].fillna(0).to_numpy(int), layout))
            cells.append(", ".join([*rates(counts), f"{np.mean(shares):.3f}"]))
        row(layout, *cells)

    header("Rendered scene", "Gaps from", "Precision", "Recall")
    for name, choices in SCENES.items():
        counts = {"true points": [], "detect": []}
        for seed in seeds(2):
            choices = {**choices, "seed": seed, "gaps": 0, "jitter": 0.08}
            whole = on_map(render(1100, 1100, **choices).points_px)
            gone = np.random.default_rng(seed).permutation(len(whole))[: len(whole) // 20]
            _, raster = rendered("gaps", 1100, 1100, felled=gone, **choices)
            for source, points in zip(
                counts, (raster.with_suffix(".gpkg"), detect(raster, model="bundled")), strict=True
            ):
                found = places_of(survey(points, raster=raster).gaps)
                counts[source].append((hits(found, whole[gone], 3.3), len(found), len(gone)))
        for source, own in counts.items():
            row(name, source, *rates(own))


def real() -> None:
    header(
        "One in twenty hidden", "Imagery", "Gaps within 4 m", "3 m", "Confirmed", "Other gaps", "Confirmed", "Assessed"
    )
    for name, repeats in (("estate", 2), ("strip1", 10), ("strip2", 20), ("falsecolour", 1)):
        path = data_folder() / f"palm/{name}.gpkg"
        labels = geopandas.read_file(path)
        for raster in (None, path.with_suffix(".tif")):
            scores = []
            for seed in seeds(repeats):
                gone = hide_palms(places_of(labels), seed)
                result, hidden = survey(labels.drop(gone), raster=raster), places_of(labels)[gone]
                found = places_of(result.gaps)
                confirmed = found[result.gaps["confirmed"].to_numpy(bool, na_value=False)]
                near, nearer, wrong = hits(found, hidden, 4), hits(found, hidden, 3), hits(confirmed, hidden, 3)
                assessed = 1 - result.summary["not_assessed_ha"] / result.summary["hectares"]
                shares = np.divide([near, nearer, wrong], len(gone))
                scores.append([*shares, len(found) - near, len(confirmed) - wrong, assessed])
            cells = map(format, np.mean(scores, axis=0), (".1%", ".1%", ".1%", ",.0f", ",.0f", ".0%"), strict=True)
            row(name, "yes" if raster else "no", *cells)
    header("Urban labels", "Trees", "In rows", "Gaps")
    for split in ("train", "val", "test"):
        tiles = [geopandas.read_file(path) for path in sorted(data_folder().glob(f"urban/{split}/*json"))]
        results = [survey(tile) for tile in tiles if len(tile)]
        row(
            split,
            *(f"{n:,}" for n in np.sum([(len(r.trees), r.trees["row"].count(), len(r.gaps)) for r in results], 0)),
        )


def pictures() -> None:
    """Random confirmed gaps and weak trees of the real estates, as sheets of pictures to judge by eye."""
    header("Detected on", "Trees", "Rows", "Of one tree", "Gaps", "Confirmed", "Weak", "Sheets")
    for name in ("estate", "strip1", "strip2"):
        raster = data_folder() / f"palm/{name}.tif"
        result = survey(detect(raster, model="bundled"), raster=raster)
        confirmed = result.gaps[result.gaps["confirmed"]]
        weak = result.trees[(result.trees["small_crown"] | result.trees["low_vigour"]).fillna(False)]
        for kind, places in (("gaps", confirmed), ("weak", weak)):
            if len(places):
                sample = places.sample(min(len(places), 40), random_state=FIRST_SEED + 1)
                cv2.imwrite(WORK / f"{name}-{kind}.png", contact_sheet(raster, sample))
        counts = len(result.trees), len(result.rows), (result.rows["count"] < 2).sum(), len(result.gaps)
        row(name, *(f"{count:,}" for count in (*counts, len(confirmed), len(weak))), WORK / f"{name}-*.png")


def contact_sheet(raster: Path, places: geopandas.GeoDataFrame, side_m: float = 32, side_px: int = 160) -> np.ndarray:
    """Eight pictures to a row, each with a ring around its place."""
    sheet = np.zeros((-(-len(places) // 8) * side_px, 8 * side_px, 3), np.uint8)
    with rasterio.open(raster) as file:
        for number, point in enumerate(places.geometry):
            window = file.window(*point.buffer(side_m / 2).bounds)
            bands = file.read([3, 2, 1], window=window, out_shape=(side_px - 2,) * 2, boundless=True)
            top, left = np.multiply(divmod(number, 8), side_px)
            sheet[top : top + side_px - 2, left : left + side_px - 2] = bands.transpose(1, 2, 0)
            cv2.circle(sheet, (left + side_px // 2, top + side_px // 2), side_px // 14, (0, 0, 255))
    return sheet


def lost_ids(result: Any) -> set[int]:
    return set(result.changes["id"][result.changes["status"] == "lost"])


def change() -> None:
    labels = geopandas.read_file(data_folder() / "palm/estate.gpkg")
    places = places_of(labels) - places_of(labels).mean()
    header("Estate labels, 2% removed", "Precision", "Recall")
    for name, shift_m, warp_m in (("3 m, 0.1 degree", 3, 0), ("12 m, 0.1 degree, warped by 3 m", 12, 3)):
        counts = []
        for seed in seeds(5):
            rng = np.random.default_rng(seed)
            moved = places * np.exp(1j * np.radians(0.1)) + shift_m * np.exp(7j * rng.random())
            moved += warp_m * (np.sin(places.imag / 200) + 1j * np.cos(places.real / 250))
            moved += rng.normal(0, 0.5, (len(places), 2)) @ (1, 1j)
            gone = rng.random(len(places)) < 0.02
            lost = lost_ids(survey(as_layer(moved[~gone]), previous=as_layer(places)))
            counts.append((len(lost & set(np.flatnonzero(gone) + 1)), len(lost), gone.sum()))
        row(name, *rates(counts))


def felled() -> None:
    modes = ("Points alone", "`--raster`", "Both rasters")
    header("Two detect runs, 2% felled", *(f"{mode}: precision, recall" for mode in modes))
    pooled = {mode: [] for mode in modes}
    for name, choices in SCENES.items():
        for seed in seeds(2):
            choices = {**choices, "seed": seed, "harshness": 0.4}
            before, first = rendered("before", 1600, 1600, **choices)
            gone = np.random.default_rng(seed).permutation(len(before.points_px))[: len(before.points_px) // 50]
            _, second = rendered("after", 1600, 1600, light_seed=seed + 1000, felled=gone, **choices)
            earlier, later = detect(first, model="bundled"), detect(second, model="bundled")
            for mode, rasters in zip(
                modes, ({}, {"raster": second}, {"raster": second, "previous_raster": first}), strict=True
            ):
                changes = survey(later, previous=earlier, **rasters).changes
                lost = places_of(changes[changes["status"] == "lost"])
                pooled[mode].append((hits(lost, on_map(before.points_px[gone]), 3), len(lost), len(gone)))
        row(name, *(", ".join(rates(counts[-2:])) for counts in pooled.values()))
    row("All", *(", ".join(rates(counts)) for counts in pooled.values()))


def audit() -> None:
    header("Trees", "Missed", "False", "Misses", "Covered", "Half width")
    for size, missed, false, clumping in (
        (100, 0.04, 0.02, 0),
        (100, 0.01, 0, 0),
        (100, 0.05, 0.01, 2),
        (40, 0.04, 0.02, 2),
        (100, 0.15, 0.03, 2),
    ):
        trees, intervals = plant("triangular", FIRST_SEED, size=size).trees, []
        for seed in seeds(100):
            rng = np.random.default_rng(seed)
            risk = np.exp(
                clumping * np.sin(trees.real / 40 + 7 * rng.random()) * np.sin(trees.imag / 55 + 7 * rng.random())
            )
            extras = rng.choice(trees, int(false * len(trees)))
            extras = extras + 4 * np.exp(7j * rng.random(len(extras)))
            found = PointSet(np.r_[trees[rng.random(len(trees)) > missed * risk / risk.mean()], extras])
            ground = ground_around(found)
            for draw in range(10):
                plots = draw_plots(ground, found, PLOTS, 10 * seed + draw)
                intervals.append(corrected_total(len(found), plots, plots.count(trees))[1:])
        low, high = np.transpose(intervals) / len(trees)
        spread = "in clumps" if clumping else "scattered"
        row(
            f"{len(trees):,}",
            f"{missed:.0%}",
            f"{false:.0%}",
            spread,
            f"{np.mean((low <= 1) & (high >= 1)):.1%}",
            f"{np.mean(high - low) / 2:.1%}",
        )


def crowns() -> None:
    def report(name: str, ratios: np.ndarray) -> None:
        row(name, f"{len(ratios):,}", f"{np.nanmedian(np.abs(ratios - 1)):.0%}", f"{np.nanmedian(ratios - 1):+.0%}")

    header("Scene", "Trees", "Median error", "Median bias")
    conifers = {"crown": "conifer", "layout": "irregular", "age_spread": 0.3, "ground": "weeds"}
    for name, choices in {
        **SCENES,
        "Conifers, irregular": conifers,
        "Saplings": {"crown": "sapling", "crown_share": 0.25},
    }.items():
        ratios = []
        for seed in seeds(3):
            scene, raster = rendered("crowns", 700, 700, seed=seed, harshness=0.4, **choices)
            ratios += list(
                survey(raster.with_suffix(".gpkg"), raster=raster).trees["crown_m"] / (scene.crowns_px * PIXEL_M)
            )
        report(name, np.array(ratios))
    for labels in sorted(data_folder().glob("forest/*.xml")):
        raster = next(path for path in map(labels.with_suffix, (".tif", ".png")) if path.exists())
        boxes = np.array(
            [
                [float(box.findtext(edge)) for edge in ("xmin", "ymin", "xmax", "ymax")]
                for box in ElementTree.parse(labels).iter("bndbox")
            ]
        )
        measured_m = survey(labels, raster=raster, pixel_size="10cm").trees["crown_m"].to_numpy()
        report(f"`forest/{labels.stem[:12]}` boxes", measured_m / (0.1 * (boxes[:, 2:] - boxes[:, :2]).mean(axis=1)))


def heights() -> None:
    """Real canopy height models, and the same on a made-up hillside, where the ground has to be found."""
    header("Plot", "Trees", "Median height, m", "On a hillside: median error, m", "95th percentile")
    for path in sorted(data_folder().glob("heights/*_chm.tif")):
        trees = detect(path.with_name(path.name.replace("_chm", "")), model="bundled")
        with rasterio.open(path) as file:
            canopy, profile = file.read(1, masked=True), file.profile
        down, across = np.indices(canopy.shape)
        with rasterio.open(WORK / "hillside.tif", "w", **profile) as file:
            file.write((canopy + 300 + 0.2 * across + 2 * np.sin(down / 15)).filled(profile["nodata"]), 1)
        true_m, found_m = (survey(trees, heights=model).trees["height_m"] for model in (path, WORK / "hillside.tif"))
        errors_m = (found_m - true_m).abs()
        row(path.stem, len(trees), *(f"{m:.1f}" for m in (true_m.median(), *errors_m.quantile([0.5, 0.95]))))


def hectares() -> None:
    north = (-ORIGIN[0] + 600_000) + 1j * (-ORIGIN[1] + 6_653_000)
    trees = as_layer(plant("square", FIRST_SEED).trees + north).set_crs("EPSG:32633", allow_override=True)
    block = geopandas.GeoDataFrame(geometry=[shapely.box(*trees.total_bounds)], crs=trees.crs)
    true_ha = abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(block.to_crs(4326).geometry[0])[0]) / 1e4
    header("At 60 degrees north", f"Block (geodesic: {true_ha:.4f} ha)", "Outline of the trees")
    for crs in ("EPSG:32633", "EPSG:4326", "EPSG:3857"):
        row(crs, *(survey(trees.to_crs(crs), blocks=own).summary["hectares"] for own in (block.to_crs(crs), None)))


if __name__ == "__main__":
    logging.getLogger("geocount").setLevel(logging.ERROR)
    run_parts(speed, gaps, real, pictures, change, felled, audit, crowns, heights, hectares)
