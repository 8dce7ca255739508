"""Blocks, ground, and the files of a survey."""

import csv
import json
import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
from helpers import area, cli, listing, python, write_raster
from plantings import PIXEL_M, STAND, as_layer, box, halves, hits, on_map, places_of, plant

import geocount
from geocount.progress import Progress
from geocount.synthetic.files import CRS, ORIGIN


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
    assert {"blocks.csv", "density.tif", "gaps.gpx", "report.html", "survey.gpkg", "survey.json"} < set(listing(out))
    layers = [name for name, _ in pyogrio.list_layers(out / "survey.gpkg")]
    assert layers == ["trees", "blocks", "rows", "gaps", "changes", "audit", "layer_styles"]
    assert geopandas.read_file(out / "survey.gpkg", layer="trees")["id"].min() == 101
    table = list(csv.DictReader((out / "blocks.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["block"], row["'@note"]) for row in table] == [("'=1+1", "'-x"), ("007 Süd", "")]
    waypoints = geopandas.read_file(out / "gaps.gpx", layer="waypoints").to_crs(CRS)
    assert len(waypoints) == summary["gaps"] == waypoints["name"].nunique()
    assert hits(places_of(waypoints), STAND.gaps, 3) > 0.9 * len(STAND.gaps)
    assert str(tmp_path).encode() not in b"".join(path.read_bytes() for path in out.iterdir())
    assert geocount.info(out / "survey.gpkg")["survey"]["format_version"] == 2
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


@pytest.mark.parametrize("count", [0, 1, 3])
def test_few_trees(count, orchard, tmp_path):
    raster = write_raster(tmp_path / "o.tif", orchard.pixels, pixel_m=PIXEL_M)
    layer = as_layer(on_map(orchard)[100 : 100 + count])
    result = geocount.survey(layer, tmp_path / "out", raster=raster, previous=as_layer(on_map(orchard)[100:102]))
    assert (result.summary["count"], len(result.gaps)) == (count, 0)
    assert result.summary["hectares"] == pytest.approx(128**2 / 1e4, rel=0.005)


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


def with_record(layer, **changes):
    layer = layer.copy()
    layer.attrs["record"] = {**layer.attrs["record"], **changes}
    return layer


@pytest.fixture(scope="module")
def searched(clean):
    """As if detected: 7 m apart in a 210 m square, beside 105 m of bare ground that was searched too."""
    places = (np.mgrid[:30, :30].reshape(2, -1).T + 0.5) @ (7, 7j)
    layer = as_layer(places, id=np.arange(900) + 1, score=np.random.default_rng(0).uniform(0.4, 1, 900))
    layer.attrs = clean.attrs
    return with_record(layer, count=900, searched_wkt=box(0, 0, 315, 210).wkt, settings={"threshold": 0.4})


@pytest.mark.parametrize(
    ("keep", "hectares"),
    [
        (lambda trees: trees.geometry.x < ORIGIN[0] + 105, 105 * 210 / 1e4),
        (lambda trees: ~trees.within(box(105, 105, 210, 210)), 0.75 * 210**2 / 1e4),
        (lambda trees: trees["id"] % 100 > 0, 315 * 210 / 1e4),
        (lambda trees: trees["id"] % 11 > 0, 315 * 210 / 1e4),
        (lambda trees: trees["score"] > 0.55, 315 * 210 / 1e4),
    ],
    ids=["half", "three blocks of four", "a few false trees", "many false trees", "by score"],
)
def test_a_part_of_the_trees_is_counted_on_its_own_ground(keep, hectares, searched, tmp_path):
    assert geocount.survey(searched[keep(searched)], tmp_path).summary["hectares"] == pytest.approx(hectares, rel=0.04)
    assert geocount.survey(tmp_path / "survey.gpkg").summary["hectares"] == pytest.approx(hectares, rel=0.04)


def test_a_count_that_lacks_a_raster_is_called_partial(ortho, tmp_path):
    (tmp_path / "broken.tif").write_bytes(b"not a raster")
    cli("detect", ortho, tmp_path / "broken.tif", "-o", tmp_path / "trees.gpkg")
    done = cli("survey", tmp_path / "trees.gpkg", "-o", tmp_path / "out")
    summary = json.loads((tmp_path / "out/survey.json").read_text())
    assert (summary["reliable"], summary["failed"]) == (False, ["broken.tif"])
    assert done.stdout.startswith("Partial count")
    assert "This count is partial" in (tmp_path / "out/report.html").read_text("utf-8")


def test_an_edited_table_is_kept_too(trees, tmp_path):
    geocount.survey(trees, tmp_path / "out")
    (tmp_path / "out/blocks.csv").write_text("my notes")
    geocount.survey(trees, tmp_path / "out", overwrite=True)
    assert [path.read_text() for path in tmp_path.glob("out/*backup*")] == ["my notes"]


def test_a_second_survey_into_the_same_folder_is_refused(trees, tmp_path):
    refusals = []

    def start_another(event):
        refusals.append(python("import sys, geocount; geocount.survey(*sys.argv[1:])", trees, tmp_path / "out").stderr)

    raster = write_raster(tmp_path / "o.tif", np.full((64, 64, 3), 90, np.uint8), pixel_m=1)
    progress = Progress(lambda event: refusals or start_another(event))
    geocount.survey(trees, tmp_path / "out", raster=raster, progress=progress)
    assert "is being written by another geocount command" in refusals[0]
