import errno
import json
import sqlite3
import subprocess
import warnings
from contextlib import closing
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pandas
import pyogrio
import pytest
import shapely
from helpers import CRS, ORIGIN, TRANSFORM, area, layer, listing, write_raster, xy

import geocount
from geocount.labels.files import read_points
from geocount.vector.areas import read_area
from geocount.vector.writing import FORMATS, StyledLayer, named_style, write_layer, write_layers


def read_back(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if path.suffix == ".csv":
            table = pandas.read_csv(path)
            return layer(table[["lon", "lat"]].to_numpy(), "EPSG:4326")
        if path.suffix == ".parquet":
            return geopandas.read_parquet(path)
        return geopandas.read_file(path, **({"layer": "waypoints"} if path.suffix == ".gpx" else {}))


@pytest.mark.parametrize("suffix", FORMATS)
def test_each_format_holds_the_trees_in_its_own_crs(suffix, ortho, clean, tmp_path):
    path = tmp_path / f"árboles 树{suffix}"
    geocount.detect(ortho, path)
    trees = read_back(path)
    assert trees.crs == ("EPSG:4326" if suffix in (".geojson", ".kml", ".gpx", ".csv") else CRS)
    assert np.abs(xy(trees.to_crs(CRS)) - xy(clean)).max() < 0.01
    assert geocount.info(path)["count"] == len(clean)
    assert geocount.evaluate(path, clean, within="5cm")["f1"] == 1


@pytest.mark.parametrize("suffix", FORMATS)
def test_no_trees_gives_an_empty_point_layer(suffix, tmp_path):
    path = tmp_path / f"none{suffix}"
    geocount.detect(write_raster(tmp_path / "bare.tif", np.full((200, 200, 3), 140, "uint8")), path)
    assert geocount.info(path)["count"] == 0
    if suffix != ".kml":  # GDAL sees no layer in a folder without placemarks
        assert len(read_back(path)) == 0
    if suffix in (".gpkg", ".shp"):
        assert pyogrio.read_info(path)["geometry_type"] == "Point"


def test_lon_lat_formats_refuse_a_plain_image(scene, tmp_path):
    cv2.imwrite(str(tmp_path / "plain.png"), scene.pixels)
    with pytest.raises(geocount.GeocountError, match="needs longitude"):
        geocount.detect(tmp_path / "plain.png", tmp_path / "t.gpx")


def test_a_new_shapefile_leaves_no_stale_index_and_keeps_the_style(clean, tmp_path):
    path = tmp_path / "t.shp"
    pyogrio.write_dataframe(layer([(0, 0), (1, 1)]), path, layer_options={"SPATIAL_INDEX": "YES"})
    path.with_suffix(".qml").write_text("mine")
    write_layer(clean, path, style="trees")
    assert [name for name in listing(tmp_path) if "backup" not in name] == [
        "t.cpg",
        "t.dbf",
        "t.prj",
        "t.qml",
        "t.shp",
        "t.shx",
    ]
    assert len(geopandas.read_file(path, bbox=tuple(clean.total_bounds))) == len(clean)
    assert path.with_suffix(".qml").read_text() == "mine"


def test_other_layers_of_a_geopackage_survive(ortho, clean, tmp_path):
    path = tmp_path / "survey.gpkg"
    layer([(1, 2)]).to_file(path, layer="wells")
    for _ in range(2):
        geocount.detect(ortho, path, overwrite=True)
    assert xy(geopandas.read_file(path, layer="wells")).tolist() == [[1, 2]]
    assert len(geopandas.read_file(path, layer="survey")) == geocount.info(path)["count"] == len(clean)


@pytest.mark.parametrize("statements", [["PRAGMA journal_mode=WAL", "CREATE TABLE edit (a)"], ["BEGIN EXCLUSIVE"]])
def test_a_geopackage_that_is_being_edited_is_left_alone(statements, ortho, tmp_path):
    path = tmp_path / "t.gpkg"
    layer([(1, 2)]).to_file(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as editor:
        for statement in statements:
            editor.execute(statement)
        with pytest.raises(geocount.GeocountError, match="open in another program"):
            geocount.detect(ortho, path, overwrite=True)
    assert len(geopandas.read_file(path, layer="t")) == 1


def test_an_input_is_never_the_output(ortho, clean, tmp_path):
    path = tmp_path / "plots.gpkg"
    clean.buffer(5).to_file(path)
    with pytest.raises(geocount.GeocountError, match="one of the inputs"):
        geocount.detect(ortho, path, area=path, overwrite=True)


def test_a_failed_write_leaves_the_old_output(clean, tmp_path, monkeypatch):
    path = tmp_path / "t.gpkg"
    write_layer(clean[:3], path)

    def fill_the_disk(draft, content):
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(geocount.GeocountError, match="No space left"):
        write_layer(clean, path)
    assert listing(tmp_path) == ["t.gpkg"]
    assert len(geopandas.read_file(path)) == 3


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_layer(layer([(1, -2)], None).assign(image="=HYPERLINK(1)"), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=HYPERLINK(1),1.0,-2.0"


@pytest.mark.parametrize("name", ["trees.gpkg", "trees.shp", "plain.gpkg"])
def test_qgis_draws_the_styled_points_on_the_trees(name, qgis_python, ortho, scene, clean, tmp_path):
    if name == "plain.gpkg":
        cv2.imwrite(str(ortho := tmp_path / "plain.png"), scene.pixels[..., ::-1])
    geocount.detect(ortho, tmp_path / name, pixel_size=TRANSFORM.a)
    script = Path(__file__).parents[1] / "qgis_render.py"
    command = [qgis_python, script, ortho, tmp_path / name, tmp_path / "map.png"]
    seen = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert seen == {"crs": "" if name == "plain.gpkg" else CRS, "count": len(clean)}
    picture = cv2.imread(str(tmp_path / "map.png"))[..., ::-1]
    yellow = (picture == (255, 230, 0)).all(axis=2)
    assert yellow[tuple(scene.points_px.astype(int).T[::-1])].mean() > 0.8
    assert np.abs(picture.astype(int) - scene.pixels)[~yellow].mean() < 3


@pytest.mark.parametrize(
    "name", ["trees!v2.shp", "Done!/a;b.gpkg", "#3 (old).gpkg", "gpkg_a.gpkg", "v1.2.fgb", "UP.GPKG"]
)
def test_odd_names_reach_only_their_own_files(name, ortho, clean, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    for _ in range(2):
        geocount.detect(ortho, path, overwrite=True)
    assert all(file.name.startswith(f"{path.stem}.") for file in tmp_path.rglob("*") if file.is_file())
    assert geocount.info(path)["count"] == geocount.evaluate(path, clean, within=0.1)["hits"] == len(clean)


def test_a_folder_output_never_replaces_labels(ortho):
    with pytest.raises(geocount.GeocountError, match="may hold labels"):
        geocount.detect(ortho, ortho.parent, overwrite=True)


def doubtful(count):
    frame = area(*[shapely.box(0, 0, 9, 9)] * count).assign(reason="Faint")
    return {"doubtful": StyledLayer(frame, "MultiPolygon", named_style("doubtful"))}


def layers_of(path):
    return pyogrio.list_layers(path)[:, 0].tolist()


@pytest.mark.parametrize("own", [[], ["wells"]])
def test_the_doubtful_layer_comes_and_goes_beside_a_users_layers(own, tmp_path):
    path = tmp_path / "t.gpkg"
    for name in own:
        layer([(1, 2)]).to_file(path, layer=name)
    for count in (2, 1):
        write_layer(layer([(3, 4)]), path, extra=doubtful(count))
        assert layers_of(path) == [*own, "t", "doubtful", "layer_styles"]
        assert len(geopandas.read_file(path, layer="doubtful")) == count
    assert pyogrio.read_dataframe(path, layer="layer_styles")["f_table_name"].tolist() == ["doubtful"]
    write_layer(layer([(3, 4)]), path, extra=doubtful(0))
    assert layers_of(path) == ([*own, "t", "layer_styles"] if own else ["t"])


@pytest.mark.parametrize("name", ["t.gpkg", "doubtful.gpkg"])
def test_the_doubtful_layer_is_read_only_when_it_is_named(name, tmp_path):
    write_layer(layer([(3, 4)])[:0], tmp_path / name, extra=doubtful(1))
    path = (tmp_path / name).rename(tmp_path / "renamed.gpkg")
    assert geocount.evaluate(path, layer([(3, 4)]), within=1)["found"] == 0
    with pytest.raises(geocount.GeocountError, match="holds no polygons"):
        read_area(path)
    assert read_area(f"{path}|layername=doubtful").geometries[0].area == 81


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_holds_the_columns_of_detect(suffix, tmp_path):
    columns = {"id": np.int32([1, 2]), "score": [0.5, 0.75], "crown_m": [7.25, np.nan], "class": ["palm", "other"]}
    write_layer(layer(np.add(ORIGIN, [(0, 0), (9, 0)])).assign(**columns), tmp_path / f"t{suffix}")
    read = read_points(tmp_path / f"t{suffix}").attributes
    pandas.testing.assert_frame_equal(read[list(columns)], pandas.DataFrame(columns), check_dtype=False)


def test_a_survey_does_not_lose_a_layer_that_detect_carried_over(tmp_path):
    path = tmp_path / "survey.gpkg"
    layer([(1, 2)]).to_file(path, layer="wells")
    write_layer(layer([(3, 4)]), path).unlink()
    backup = write_layers({"trees": StyledLayer(layer([(5, 6)]), "Point", "")}, path, {})
    assert xy(geopandas.read_file(backup, layer="wells")).tolist() == [[1, 2]]


def test_qgis_draws_the_doubtful_layer_in_its_own_style(qgis_python, ortho, tmp_path):
    place = area(shapely.box(ORIGIN[0] + 20, ORIGIN[1] - 70, ORIGIN[0] + 80, ORIGIN[1] - 20))
    extra = {
        "doubtful": StyledLayer(
            place.assign(reason="The trees are faint here"), "MultiPolygon", named_style("doubtful")
        )
    }
    write_layer(layer([ORIGIN]), tmp_path / "t.gpkg", style="trees", extra=extra)
    script = Path(__file__).parents[1] / "qgis_render.py"
    command = [qgis_python, script, ortho, f"{tmp_path}/t.gpkg|layername=doubtful", tmp_path / "map.png"]
    subprocess.run(command, capture_output=True, check=True)
    picture = cv2.imread(str(tmp_path / "map.png"))[..., ::-1]
    assert (picture[160, 170:630] == (255, 120, 0)).all()
    assert (picture[300:420, 300:500] == 255).all(axis=2).sum() > 100  # the halo of the label
