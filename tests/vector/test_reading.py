import shutil
import zipfile

import numpy as np
import pandas
import pyogrio
import pytest
import shapely
import xlsxwriter
from helpers import CRS, ORIGIN, area, layer

import geocount
from geocount.labels.files import read_points
from geocount.vector.areas import read_area
from geocount.vector.layers import read_layer

POINTS = np.add(ORIGIN, [(0.5, -1.25), (9, -8)])
TREES = layer(POINTS).assign(block=["Limón", "B 2"], height=[3.5, 12.0], tag=["007", "008"], age=[4, 11])
PLOT = shapely.box(ORIGIN[0], ORIGIN[1] - 5, ORIGIN[0] + 5, ORIGIN[1])


def flat(frame):
    table = pandas.DataFrame(frame.drop(columns="geometry"))
    if (frame.geom_type == "Point").all():
        return table.assign(easting=frame.geometry.x, northing=frame.geometry.y)
    return table.assign(WKT=frame.geometry.to_wkt())


def save_workbook(frame, path):
    table = flat(frame)
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Walked in May")
        sheet = workbook.add_worksheet("Data")
        sheet.write(0, 1, "Estate 7")
        for at, row in enumerate([table.columns, *table.itertuples(index=False)]):
            sheet.write_row(at + 2, 1, row)


def save_zip(frame, path):
    (folder := path.with_name("export")).mkdir()
    frame.to_file(folder / "layer.shp")
    shutil.make_archive(path.with_suffix(""), "zip", path.parent, "export")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/export/._layer.shp", "")


SAVERS = {
    "excel.csv": lambda frame, path: flat(frame).to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
    "sheets.csv": lambda frame, path: flat(frame).to_csv(path, decimal=",", index=False),
    "tabs.txt": lambda frame, path: flat(frame).to_csv(path, sep="\t", index=False),
    "book.xlsx": save_workbook,
    "book.ods": lambda frame, path: pyogrio.write_dataframe(flat(frame), path, driver="ODS"),
    "esri.gdb": lambda frame, path: frame.astype({"age": "int32"}).to_file(path, driver="OpenFileGDB"),
    "export.zip": save_zip,
}


@pytest.mark.parametrize("name", SAVERS)
def test_points_and_their_attributes_come_whole_from_every_kind_of_file(name, tmp_path):
    SAVERS[name](TREES, tmp_path / name)
    trees = read_points(tmp_path / name)
    assert np.allclose(trees.points, POINTS, rtol=0, atol=1e-3)
    assert trees.attributes.to_dict("list") == TREES.drop(columns="geometry").to_dict("list")
    for found, labels in ((tmp_path / name, TREES), (TREES, tmp_path / name)):
        assert geocount.evaluate(found, labels, within=0.01)["f1"] == 1


@pytest.mark.parametrize("name", SAVERS)
def test_polygons_come_from_every_kind_of_file(name, tmp_path):
    SAVERS[name](area(PLOT).assign(block="Limón", age=3), tmp_path / name)
    assert read_layer(tmp_path / name, "Polygon", attributes=True).attributes["block"].tolist() == ["Limón"]
    assert geocount.evaluate(TREES, TREES, within=1, area=tmp_path / name)["hits"] == 1


def test_a_table_of_outlines_takes_its_crs_from_degrees_or_from_qgis(tmp_path):
    flat(area(PLOT).to_crs("EPSG:4326")).to_csv(tmp_path / "degrees.csv")
    options = {"GEOMETRY": "AS_WKT", "CREATE_CSVT": "YES"}
    area(PLOT.segmentize(0.002)).assign(name="A").to_crs("EPSG:3857").to_file(tmp_path / "qgis.csv", **options)
    for name in ("degrees.csv", "qgis.csv"):
        plot = read_area(tmp_path / name)
        assert area(*plot.geometries, crs=plot.crs).to_crs(CRS).union_all().hausdorff_distance(PLOT) < 0.2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_that_is_not_utf8_is_refused_with_the_remedy(encoding, tmp_path):
    flat(TREES).to_csv(tmp_path / "t.csv", sep=";", encoding=encoding)
    with pytest.raises(geocount.GeocountError, match=r"not UTF-8.*CSV UTF-8"):
        read_points(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x;y;v\n1,5;2;1.200\n3;4;950", [1200, 950]),
        ("x;y;v\n1.5;2;1.200\n3;4;950", [1.2, 950]),
        ('x,y,v\n1.5,2,"1,200"\n3,4,950', [1200, 950]),
        ("x;y;v\n1;2;1.200\n3;4;950", ["1.200", "950"]),
        ("x;y;v\n1;2;1,200\n3;4;3,500", [1.2, 3.5]),
        ("x;y;v\n1;2;1 200,5\n3;4;-0,25", [1200.5, -0.25]),
        ("x,y,v\n1,2,1.1\n3,4,1.10", ["1.1", "1.10"]),
        ("x,y,v\n1,2,3 4\n3,4,5", ["3 4", "5"]),
    ],
)
def test_a_column_is_numbers_only_where_that_is_clear(text, values, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert read_points(tmp_path / "t.csv").attributes["v"].tolist() == values


def test_a_coordinate_that_could_be_either_of_two_numbers_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("x;y\n950;20\n1.200;30")
    with pytest.raises(geocount.GeocountError, match=r"'1\.200' for a coordinate on line 3"):
        read_points(tmp_path / "t.csv")


def test_one_of_several_sheets_of_points_must_be_named(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as workbook:
        for year in (2025, 2026):
            sheet = workbook.add_worksheet(str(year))
            sheet.write_row(0, 0, ("x", "y"))
            sheet.write_row(1, 0, (year, 1.234))
    with pytest.raises(geocount.GeocountError, match=r"several layers \(2025, 2026\)"):
        read_points(path)
    assert read_points(f"{path}|layername=2026").points.tolist() == [[2026, 1.234]]


def test_a_note_under_a_table_changes_nothing_and_an_open_quote_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("tag,x,y,note\n1,5,6,\n2,7,8,\nWalked in May")
    assert read_points(tmp_path / "t.csv").attributes["tag"].tolist() == [1, 2]
    (tmp_path / "t.csv").write_text('tag,x,y,note\n1,5,6,"leaning\n2,7,8,\n3,9,9,\n')
    with pytest.raises(geocount.GeocountError, match="quote on line 2 that is never closed"):
        read_points(tmp_path / "t.csv")
