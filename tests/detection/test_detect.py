import json

import cv2
import geopandas
import numpy as np
import pytest
import shapely
from helpers import CRS, area, cli, f1, listing, python, to_map, write_raster, xy

import geocount
from geocount.points.matching import match


def test_finds_the_rendered_trees_to_a_fraction_of_a_pixel(scene, clean):
    truth = to_map(scene.points_px)
    assert f1(xy(clean), truth, within=2) >= 0.97
    assert np.median(match(xy(clean), truth, 2).distance) < 0.25  # a working pixel, half of an output cell
    assert clean.crs == CRS
    assert list(clean.columns) == ["id", "score", "crown_m", "class", "geometry"]
    assert list(clean["id"]) == list(range(1, len(clean) + 1))
    assert clean.geometry.y.is_monotonic_decreasing


def test_runs_are_repeatable(ortho, clean):
    assert geocount.detect(ortho).equals(clean)


def test_summary_json_and_record(ortho, clean, tmp_path):
    summary = json.loads(cli("detect", ortho, "-o", tmp_path / "t.gpkg", "--json", "--threshold", "0.3").stdout)
    assert summary["hectares"] == pytest.approx(1.08, rel=0.002)
    assert summary["trees_per_hectare"] == pytest.approx(summary["count"] / 1.08, rel=0.002)
    record = geocount.info(tmp_path / "t.gpkg")
    assert record["model"]["sha256"] == geocount.info()["sha256"]
    assert record["settings"]["threshold"] == 0.3
    assert shapely.from_wkt(record["searched_wkt"]).area == pytest.approx(10_800)
    assert f"{len(clean)} trees on 1.08 ha" in cli("detect", ortho, "-o", tmp_path / "u.gpkg").stdout


def test_area_in_another_crs_limits_trees_and_hectares(ortho, clean, tmp_path):
    plot = shapely.Point(to_map([(400, 400)])[0]).buffer(30)
    area(plot).to_crs("EPSG:4326").to_file(tmp_path / "plot.gpkg")
    trees = geocount.detect(ortho, area=tmp_path / "plot.gpkg", resolution=clean.attrs["summary"]["resolution_m"])
    assert np.array_equal(xy(trees), xy(clean[clean.within(plot)]))
    assert trees.attrs["summary"]["hectares"] == pytest.approx(plot.area / 1e4, rel=0.005)
    with pytest.raises(geocount.GeocountError, match="does not overlap"):
        geocount.detect(ortho, area=area(shapely.box(0, 0, 1, 1), crs="EPSG:4326"))


def test_demo_counts_what_it_planted_and_draws_it(tmp_path):
    summary = json.loads(cli("demo", tmp_path / "demo", "--json").stdout)
    assert summary["count"] == pytest.approx(summary["planted"], rel=0.02)
    picture = cv2.imread(summary["preview"])[..., ::-1]
    dots = cv2.connectedComponents((picture == (255, 230, 0)).all(axis=2).astype("uint8"))[0] - 1
    assert dots == summary["count"] == len(geopandas.read_file(summary["output"]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.tif -o t.gpkg", "missing.tif does not exist"),
        ("notes.txt -o t.gpkg", "notes.txt cannot be opened as a raster"),
        ("empty -o t.gpkg", "empty holds no rasters"),
        ("dsm.tif -o new/trees/", "elevation model"),
        ("grey.tif -o t.gpkg", "has no band marked red"),
        ("huge.vrt -o t.gpkg", "past the limits"),
        ("ORTHO -o t.xlsx", "no known output format"),
        ("ORTHO -o nowhere/t.gpkg", "no folder nowhere"),
        ("ORTHO -o notes.txt/", "notes.txt cannot be written"),
        ("ORTHO -o old.gpkg", "--overwrite"),
        ("ORTHO -o t.gpkg --resolution 25", "with a unit"),
        ("ORTHO -o t.gpkg --resolution 1mm", "too far from"),
        ("ORTHO -o t.gpkg --bands 1,2,9", "no band 9"),
        ("ORTHO -o t.gpkg --stride 600", "multiples of 32"),
        ("ORTHO -o t.gpkg --threshold 40", "up to 1"),
        ("ORTHO -o t.gpkg --model notes.txt", "not a geocount model"),
        ("ORTHO -o t.gpkg --device gpu", "use auto, cpu"),
        ("ORTHO -o t.gpkg --preview p.jpg", ".png"),
    ],
)
def test_a_mistake_gets_one_sentence_before_any_work(arguments, cause, ortho, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("geocount.detection.schedule.runner.open_engine", None)  # loading the network would now fail
    (tmp_path / "empty").mkdir()
    for name in ("notes.txt", "old.gpkg"):
        (tmp_path / name).write_text("words")
    write_raster(tmp_path / "dsm.tif", np.random.default_rng(0).random((64, 64, 1), "float32") + 80)
    write_raster(tmp_path / "grey.tif", np.full((64, 64, 1), 80, "uint8"))
    (tmp_path / "huge.vrt").write_text(
        '<VRTDataset rasterXSize="900000" rasterYSize="900000"><VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    before = listing(tmp_path)
    result = cli("detect", *(ortho if word == "ORTHO" else word for word in arguments.split()))
    assert result.exit_code == 1
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert listing(tmp_path) == before


def test_help_imports_nothing_heavy():
    code = "import sys, geocount.cli.main; print(*{'numpy', 'rasterio', 'torch', 'dask'} & set(sys.modules))"
    assert python(code, check=True).stdout.strip() == ""


def test_array_layers_import_no_geo_library():
    code = (
        "import sys, geocount.methods.swift, geocount.model.network, geocount.engines.torch_engine;"
        "print(*{'rasterio', 'shapely', 'pyproj', 'geopandas', 'geocount.pipelines'} & set(sys.modules))"
    )
    assert python(code, check=True).stdout.strip() == ""


def test_info_describes_a_raster_and_the_model(ortho):
    raster = json.loads(cli("info", ortho, "--json").stdout)
    assert (raster["width"], raster["bands"]) == (900, ["red", "green", "blue"])
    assert "EPSG:32728" in cli("info", ortho).stdout
    assert "swift" in cli("info").stdout


def test_unseen_real_palms(real_data):
    trees = geocount.detect(real_data / "palm/strip2.tif")
    assert geocount.evaluate(trees, real_data / "palm/strip2.gpkg", within="2m")["f1"] >= 0.95
