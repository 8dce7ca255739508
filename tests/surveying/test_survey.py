"""Blocks, imagery, change, the audit, and the files of a survey."""

import csv
import json
import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pandas
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
from helpers import area, cli, listing, python, write_raster
from plantings import as_layer, hits, places_of, plant

import geocount
from geocount.surveying.audit.plots import corrected_total, draw_plots
from geocount.surveying.ground import ground_around
from geocount.surveying.point_set import PointSet, to_places
from geocount.synthetic.files import CRS, ORIGIN
from geocount.synthetic.plantation import render

STAND = plant("triangular", 60, size=26)
PIXEL_M = 0.25
SCENE = {"seed": 60, "crown": "round", "layout": "square", "row_gap": 1, "spacing_px": 32, "crown_share": 0.7}


def box(left, bottom, right, top):
    return shapely.box(ORIGIN[0] + left, ORIGIN[1] + bottom, ORIGIN[0] + right, ORIGIN[1] + top)


def halves(**columns):
    return area(box(-130, -110, 0, 110), box(0, -110, 130, 110)).assign(**columns)


@pytest.fixture
def trees(tmp_path):
    as_layer(STAND.trees, id=np.arange(len(STAND.trees)) + 101).to_file(tmp_path / "trees.gpkg")
    return tmp_path / "trees.gpkg"


@pytest.fixture(scope="module")
def orchard():
    return render(512, 512, **SCENE)


def on_map(scene):
    return to_places(scene.points_px).conj() * PIXEL_M


def test_blocks_keep_their_attributes_and_a_tree_on_their_boundary_counts_once():
    places = (np.mgrid[-10:11, -10:11].reshape(2, -1).T @ (8, 8j)).astype(complex)
    blocks = halves(Name=["West", "East"], planted=[2011, 2014], count=[1, 2], fid=["a", "b"]).to_crs(4326)
    result = geocount.survey(as_layer(places), blocks=blocks)
    assert result.blocks["count"].sum() == len(places)
    assert result.blocks["block"].tolist() == ["West", "East"]
    assert result.blocks[["planted", "input_count", "input_fid"]].values.tolist() == [[2011, 1, "a"], [2014, 2, "b"]]
    assert result.blocks["area_ha"].tolist() == pytest.approx([2.86, 2.86], rel=0.002)
    assert result.trees.groupby("row")["block"].nunique().max() == 1


def test_a_block_inside_another_takes_its_trees_and_its_ground():
    blocks = area(box(-200, -200, 200, 200), box(-50, -50, 50, 50)).assign(block=["all", "all"])
    result = geocount.survey(as_layer(STAND.trees), blocks=blocks).blocks
    inner = ((np.abs(STAND.trees.real) < 50) & (np.abs(STAND.trees.imag) < 50)).sum()
    assert result["block"].tolist() == ["all", "all (2)"]
    assert result["count"].tolist() == [len(STAND.trees) - inner, inner]
    assert result["per_ha"].tolist() == pytest.approx([(len(STAND.trees) - inner) / 15, inner], rel=0.003)


@pytest.mark.parametrize("crs", [32633, 4326, 3857])
def test_hectares_are_true_at_60_degrees_north(crs, tmp_path):
    north = as_layer(STAND.trees + 200_000 - 347_000j).set_crs(32633, allow_override=True)
    block = area(shapely.box(*north.total_bounds), crs=32633)
    true_ha = abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(block.to_crs(4326).geometry[0])[0]) / 1e4
    summary = geocount.survey(north.to_crs(crs), tmp_path, blocks=block.to_crs(crs)).summary
    assert summary["hectares"] == pytest.approx(true_ha, rel=0.0005)
    assert summary["spacing_m"] == pytest.approx(9, rel=0.02)
    with rasterio.open(tmp_path / "density.tif") as density:
        assert density.crs.to_epsg() == crs
        assert np.ma.median(density.read(1, masked=True)) == pytest.approx(0.95e4 / (9 * 7.794), rel=0.04)


def test_a_site_on_the_antimeridian():
    fiji = as_layer(STAND.trees + 419_000 + 1_140_000j).set_crs(32760, allow_override=True)
    fiji = fiji.set_geometry(fiji.translate(*(np.array(pyproj.Proj(32760)(180, -16.8)) - fiji.total_bounds[:2] - 90)))
    summaries = [geocount.survey(layer).summary for layer in (fiji, fiji.to_crs(4326))]
    assert summaries[1]["hectares"] == pytest.approx(summaries[0]["hectares"], rel=0.005)


def test_the_files_of_a_survey(trees, tmp_path):
    halves(name=["=1+1", "007 Süd"], **{"@note": ["-x", None]}).to_file(tmp_path / "blocks.geojson")
    done = cli("survey", trees, "-o", tmp_path / "out", "--blocks", tmp_path / "blocks.geojson", "--json")
    summary, out = json.loads(done.stdout), tmp_path / "out"
    assert listing(out) == ["blocks.csv", "density.tif", "gaps.gpx", "report.html", "survey.gpkg", "survey.json"]
    layers = [name for name, _ in pyogrio.list_layers(out / "survey.gpkg")]
    assert layers == ["trees", "blocks", "rows", "gaps", "changes", "audit", "layer_styles"]
    assert geopandas.read_file(out / "survey.gpkg", layer="trees")["id"].min() == 101
    table = list(csv.DictReader((out / "blocks.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["block"], row["'@note"]) for row in table] == [("'=1+1", "'-x"), ("007 Süd", "")]
    waypoints = geopandas.read_file(out / "gaps.gpx", layer="waypoints").to_crs(CRS)
    assert len(waypoints) == summary["gaps"] == waypoints["name"].nunique()
    assert hits(places_of(waypoints), STAND.gaps, 3) > 0.9 * len(STAND.gaps)
    assert str(tmp_path).encode() not in b"".join(path.read_bytes() for path in out.iterdir())
    assert geocount.info(out / "survey.gpkg")["survey"]["format_version"] == 1
    assert geocount.evaluate(out / "survey.gpkg", trees)["f1"] == 1
    again = geocount.survey(out / "survey.gpkg", blocks=out / "survey.gpkg")
    assert list(again.trees) == list(geopandas.read_file(out / "survey.gpkg", layer="trees"))
    assert again.blocks["block"].tolist() == ["=1+1", "007 Süd"]


def test_an_unreliable_count_stays_so_in_the_report(clean, tmp_path, caplog):
    for reliable in (True, False):
        found = clean.copy()
        found.attrs["record"] = {**clean.attrs["record"], "reliable": reliable}
        assert geocount.survey(found, tmp_path, overwrite=True).summary["reliable"] is reliable
        assert ("count is unreliable" in (tmp_path / "report.html").read_text("utf-8")) is not reliable
        assert ("unreliable" in caplog.text) is not reliable


def test_a_point_with_no_position_is_named():
    places = np.r_[plant("square", 0, size=8).trees, [-complex(*ORIGIN)] * 2]
    with pytest.raises(geocount.GeocountError, match="a point at 0, 0, over 50 km"):
        geocount.survey(as_layer(places))


def test_a_repeated_block_name_does_not_take_another_blocks():
    trees = as_layer(plant("square", 0, size=8).trees)
    blocks = trees[:4].buffer(2).to_frame("geometry").assign(block=["A", "A", "A (2)", "A"])
    names = list(geocount.survey(trees, blocks=blocks).blocks["block"])
    assert (names[0], names[2], len(set(names))) == ("A", "A (2)", 4)


def test_a_survey_needs_no_torch(trees, tmp_path):
    code = "import sys, geocount; geocount.survey(*sys.argv[1:]); print('torch' in sys.modules)"
    assert python(code, trees, tmp_path / "out").stdout.strip() == "False"


def test_points_from_a_spreadsheet_keep_their_tags(tmp_path):
    lon, lat = as_layer(STAND.trees).to_crs(4326).get_coordinates().to_numpy().T
    tags = [f"T{number:04}" for number in range(len(lon))]
    table = pandas.DataFrame({"ID": tags, "lat": lat, "lon": lon, "variety": "Tenera"})
    table.to_csv(tmp_path / "trees.csv", sep=";", index=False, encoding="utf-8-sig")
    result = geocount.survey(tmp_path / "trees.csv")
    assert (result.trees["id"].tolist(), set(result.trees["variety"])) == (tags, {"Tenera"})
    assert result.summary["spacing_m"] == pytest.approx(9, rel=0.02)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_few_trees(count, orchard, tmp_path):
    raster = write_raster(tmp_path / "o.tif", orchard.pixels, pixel_m=PIXEL_M)
    layer = as_layer(on_map(orchard)[100 : 100 + count])
    result = geocount.survey(layer, tmp_path / "out", raster=raster, previous=as_layer(on_map(orchard)[100:102]))
    assert (result.summary["count"], len(result.gaps)) == (count, 0)
    assert result.summary["hectares"] == pytest.approx(128**2 / 1e4, rel=0.005)


def test_crowns_vigour_and_the_imaged_share(orchard, tmp_path):
    places, pixels = on_map(orchard), np.dstack([orchard.pixels, np.full((512, 512), 200, np.uint8)])
    sick = np.abs(places - (40 - 64j)).argmin()
    x, y = orchard.points_px[sick].astype(int)
    pixels[..., 3] -= np.random.default_rng(0).integers(0, 9, (512, 512), np.uint8)
    pixels[y - 12 : y + 12, x - 12 : x + 12, 3] = 60
    seen = np.tile(np.arange(512) < 384, (512, 1))
    raster = write_raster(tmp_path / "o.tif", pixels, pixel_m=PIXEL_M, mask=seen, descriptions=["R", "G", "B", "NIR"])
    shown = places.real < 96
    result = geocount.survey(as_layer(places[shown]), raster=raster, blocks=area(box(0, -128, 128, 0)))
    assert np.median(np.abs(result.trees["crown_m"] / (orchard.crowns_px[shown] * PIXEL_M) - 1)) < 0.2
    assert result.summary["crowns"]["vigour_index"] == "NDVI"
    assert result.trees["low_vigour"][shown[:sick].sum()]
    assert result.trees["low_vigour"].mean() < 0.05
    assert result.blocks["imaged_pct"][0] == pytest.approx(75, abs=0.5)
    assert result.blocks["per_ha"][0] == pytest.approx(shown.sum() / (96 * 128 / 1e4), rel=0.01)


def test_no_gap_lies_on_nodata(orchard, tmp_path):
    places, seen = on_map(orchard), np.ones((512, 512), bool)
    seen[200:290, 200:290] = False
    points = as_layer(places[seen[tuple(orchard.points_px.astype(int).T[::-1])]])
    raster = write_raster(tmp_path / "o.tif", orchard.pixels, pixel_m=PIXEL_M, mask=seen)
    in_hole = [geocount.survey(points, raster=own).gaps.within(box(50, -72, 72, -50)).sum() for own in (None, raster)]
    assert in_hole[0] > 3
    assert in_hole[1] == 0


@pytest.mark.parametrize("shift", [3, 9 + 4j])
def test_change_survives_a_misalignment_and_keeps_ids(shift, trees, tmp_path):
    rng = np.random.default_rng(1)
    lost, seen = rng.random(len(STAND.trees)) < 0.03, STAND.trees.real < 70
    now = np.r_[STAND.trees[~lost & seen], STAND.gaps[np.abs(STAND.gaps) < 60]]
    now = now * np.exp(0.002j) + shift + np.sin(now.imag / 80) + rng.normal(0, 0.4, (len(now), 2)) @ (1, 1j)
    result = geocount.survey(as_layer(now).to_crs(4326), tmp_path / "second", previous=trees)
    changes, ids = result.changes.set_index("id"), np.arange(len(STAND.trees)) + 101
    assert (changes["status"][ids[lost & (STAND.trees.real < 55)]] == "lost").mean() > 0.9
    assert (changes["status"][ids[STAND.trees.real > 80]] == "unseen").all()
    assert not changes["confirmed"][changes["status"] == "lost"].any()
    kept = (~lost & seen).sum()
    assert result.trees["id"][:kept].tolist() == ids[~lost & seen].tolist()
    assert set(result.trees["status"][kept:]) == {"new"}
    assert result.trees["id"][kept:].min() > ids.max()

    third = geocount.survey(as_layer(STAND.trees), previous=tmp_path / "second/survey.gpkg").trees
    assert third["id"][STAND.trees.real > 80].tolist() == ids[STAND.trees.real > 80].tolist()
    assert not set(third["id"]) & set(changes.index[changes["status"] == "lost"])


def test_the_imagery_tells_felled_trees_from_missed_ones(orchard, tmp_path):
    places = on_map(orchard)
    inner = np.random.default_rng(0).permutation(np.flatnonzero(np.abs(places - (64 - 64j)) < 52))
    felled, missed, overlooked = inner[:6], inner[6:12], inner[12:16]
    later = render(512, 512, light_seed=7, felled=felled, **SCENE)
    first, second = (
        write_raster(tmp_path / f"{name}.tif", scene.pixels, pixel_m=PIXEL_M)
        for name, scene in (("first", orchard), ("second", later))
    )
    number = np.arange(len(places))
    earlier = as_layer(places, id=number).drop(overlooked)
    result = geocount.survey(
        as_layer(np.delete(places, np.r_[felled, missed])), raster=second, previous=earlier, previous_raster=first
    )
    lost = result.changes[result.changes["status"] == "lost"]
    assert set(lost["id"]) == set(felled)
    assert lost["confirmed"].all()
    assert result.summary["change"]["new"] == 0
    assert hits(places_of(result.gaps), places[missed], 2) == 0
    assert hits(places_of(result.gaps), places[felled], 2) >= 5


def test_the_interval_covers_the_true_total():
    rng, trees, covered = np.random.default_rng(0), plant("square", 61, size=70).trees, []
    for site in range(10):
        found = PointSet(np.r_[trees[rng.random(len(trees)) > 0.04], rng.choice(trees, 50) + 3])
        ground = ground_around(found)
        for draw in range(30):
            plots = draw_plots(ground, found, 60, 30 * site + draw)
            _, low, high = corrected_total(len(found), plots, plots.count(trees))
            covered.append(low <= len(trees) <= high)
    assert 0.91 < np.mean(covered) < 0.99


@pytest.mark.parametrize("how", ["in place", "plots only", "elsewhere"])
def test_corrections_give_a_total_and_are_never_lost(how, tmp_path):
    truth = plant("square", 62, size=50).trees
    missed = np.random.default_rng(0).random(len(truth)) < 0.1
    points, out = as_layer(truth[~missed]), tmp_path / "out"
    first = geocount.survey(points, out)
    plots = first.audit.union_all()
    added = as_layer(truth[missed])
    added = added[added.within(plots)]
    checked = pandas.concat([first.trees, added], ignore_index=True)
    if how == "in place":
        pyogrio.write_dataframe(added, checked := out / "survey.gpkg", layer="trees", append=True)
    elif how == "plots only":
        checked = checked[checked.within(plots)][["geometry"]]
    for _ in range(2):
        result = geocount.survey(points, None if how == "elsewhere" else out, checked=checked, overwrite=True)
        audit = result.summary["audit"]
        assert audit["found"] < audit["low"] < len(truth) < audit["high"] < 1.05 * len(truth)
        assert audit["checked_in_plots"] - audit["found_in_plots"] == len(added)
        assert sorted(result.trees["id"]) == list(range(1, len(points) + len(added) + 1))
    assert (out / "survey.backup-1.gpkg").exists() == (how == "in place")
    later = geocount.survey(as_layer(truth + 1), previous=result.trees)
    assert set(result.trees["id"]) == set(later.trees["id"][later.trees["status"] == "kept"])


def test_overwriting_keeps_a_survey_that_was_edited(trees, tmp_path):
    out = tmp_path / "out"
    geocount.survey(trees, out)
    assert "already exists" in cli("survey", trees, "-o", out).stderr
    assert geocount.survey(trees, out, overwrite=True).summary["backup"] is None
    with closing(sqlite3.connect(out / "survey.gpkg")) as database, database:
        database.execute("DELETE FROM trees WHERE id = 101")
    backup = geocount.survey(trees, out, overwrite=True).summary["backup"]
    assert len(geopandas.read_file(backup, layer="trees")) == len(STAND.trees) - 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--blocks", "far.gpkg"], "far.gpkg does not overlap the trees"),
        (["--blocks", "trees.gpkg"], "holds no polygons"),
        (["--blocks", "far.gpkg", "--block-name", "lot"], "has no column 'lot'"),
        (["--previous", "far.gpkg"], "shares no ground"),
        (["--checked", "far.gpkg"], "has no trees in"),
        (["--raster", "none.tif"], "none.tif does not exist"),
        (["--raster", "far.tif"], "None of the points in trees.gpkg falls on far.tif"),
        (["--previous-raster", "far.tif"], "pass its trees as --previous"),
        (["--audit-plots", "1"], "cannot be 1"),
        (["-o", "survey.gpkg"], "give a folder"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(options, message, trees, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    area(box(5000, 5000, 5100, 5100)).to_file("far.gpkg")
    write_raster("far.tif", np.full((64, 64, 3), 90, np.uint8), transform=rasterio.Affine(0.2, 0, 5e5, 0, -0.2, 7e6))
    before = listing(tmp_path)
    done = cli("survey", "trees.gpkg", "-o", "out", "-q", *options)
    assert (done.exit_code, len(done.stderr.splitlines()), listing(tmp_path)) == (1, 1, before)
    assert message in done.stderr
