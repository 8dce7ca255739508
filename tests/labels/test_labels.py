import json

import cv2
import numpy as np
import pytest
import shapely
from helpers import CRS, ORIGIN, area, layer, to_map, write_raster, xy
from hypothesis import given
from hypothesis import strategies as st

import geocount
from geocount.labels.files import read_points
from geocount.labels.ground import labelled_ground
from geocount.labels.labels import place_sizes
from geocount.raster.header import read_header
from geocount.raster.sources import Source
from geocount.training.data.dataset import load_dataset


def load(data, labels=None, ground=None):
    return load_dataset([str(data)], labels, ground, None)


def table(header, rows, delimiter=","):
    return "\n".join([header, *(delimiter.join(f"{value:.8f}" for value in row) for row in rows)])


def lon_lat(points_px):
    return xy(layer(to_map(points_px)).to_crs("EPSG:4326"))


def voc(points_px):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    boxes = "".join(
        f"<object><name>palm</name><bndbox>{edges.format(*p - 9, *p + 9)}</bndbox></object>" for p in points_px
    )
    return f"<annotation>{boxes}</annotation>"


def coco(points_by_name):
    images = [{"id": at, "file_name": f"tiles\\{name}.png"} for at, name in enumerate(points_by_name)]
    boxes = [
        {"image_id": at, "bbox": [*p - 9, 18, 18], "category_id": 7}
        for at, own in enumerate(points_by_name.values())
        for p in own
    ]
    return json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 7, "name": "palm"}]})


def yolo(points_px, size=(900, 768)):
    return "\n".join(f"0 {x} {y} {18 / size[0]} {18 / size[1]}" for x, y in points_px / size)


TEXTS = {
    "map.csv": lambda p: table("X,Y", to_map(p)),
    "degrees.csv": lambda p: table("x,y", lon_lat(p)),
    "latlon.csv": lambda p: table("Latitude (°),Longitude (°)", lon_lat(p)[:, ::-1]),
    "pixels.csv": lambda p: table("x,y", p),
    "excel.csv": lambda p: (
        "\ufeffPlot 7\r\n\r\n" + table("Easting;Northing", to_map(p), ";").replace(".", ",") + "\n;\n"
    ),
    "wkt.csv": lambda p: "WKT,id\n" + "\n".join(f'"POINT ({x} {y})",1' for x, y in to_map(p)),
    "edited.csv": lambda p: table("X,Y,lon,lat", np.hstack([to_map(p), lon_lat(p + 40)])),
    "boxes.csv": lambda p: table("xmin,ymin,xmax,ymax", np.hstack([p - 9, p + 9])),
    "bare.txt": lambda p: table("", p, " "),
    "yolo.txt": yolo,
    "outlines.txt": lambda p: "\n".join(
        f"0 {x - 0.01} {y} {x} {y - 0.01} {x + 0.01} {y + 0.01}" for x, y in p / (900, 768)
    ),
    "voc.xml": voc,
    "coco.json": lambda p: coco({"other": p[:3], "ortho": p}),
}
LAYERS = {
    "lonlat.geojson": lambda p: layer(to_map(p)).to_crs("EPSG:4326"),
    "crowns.gpkg": lambda p: layer(to_map(p)).buffer(3),
    "multi.fgb": lambda p: area(shapely.MultiPoint(to_map(p)), shapely.MultiPoint(to_map(p[:1]))).to_crs("EPSG:3857"),
    "earth.kml": lambda p: layer(to_map(p)).to_crs("EPSG:4326"),
}


@pytest.mark.parametrize("name", [*TEXTS, *LAYERS])
def test_every_format_puts_the_labels_on_the_same_pixels(name, ortho, scene, tmp_path):
    if name in TEXTS:
        (tmp_path / name).write_text(TEXTS[name](scene.points_px), "utf-8")
    else:
        LAYERS[name](scene.points_px).to_file(tmp_path / name, driver="KML" if "kml" in name else None)
    (raster,) = load(ortho, tmp_path / name).rasters
    assert np.allclose(np.sort(raster.points_px, axis=0), np.sort(scene.points_px, axis=0), atol=0.05)


@given(
    st.lists(st.tuples(st.floats(-1e7, 1e7), st.floats(-1e7, 1e7)), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["{:.2f}", "{:,.2f}", " {:.2f} "]),
    st.booleans(),
)
def test_numbers_as_spreadsheets_write_them(tmp_path, points, delimiter, pattern, decimal_comma):
    def cell(value):
        text = pattern.format(value).translate(str.maketrans(".,", ",.") if decimal_comma else {})
        return f'"{text}"' if delimiter in text else text

    rows = [("note", "x", "y"), *(("tall", cell(x), cell(y)) for x, y in points)]
    (tmp_path / "a.csv").write_text("\n".join(delimiter.join(row) for row in rows))
    labels = read_points(tmp_path / "a.csv")
    assert np.allclose(labels.points, points, atol=0.006, rtol=0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda p: table("lon,lat", lon_lat(p)[:, ::-1]), "axes swapped"),
        (lambda p: table("x,y", to_map(p)[:, ::-1]), "axes swapped"),
        (lambda p: table("x,y", to_map(p) + 5000), "None of the points"),
        (lambda p: table("a,b,c,d", np.hstack([p, p])), "no coordinate columns"),
        (lambda p: table("x,y", p[:2]) + "\n12,north", "'north' for a coordinate on line 4"),
        (lambda p: "id,x,y\n1,5,6\n2,7,8\nTotal,12,14", "'Total' on line 4, which is no tree"),
        (lambda p: "x,y\n12,5,40,5", "more values than columns on line 2"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(text, cause, ortho, scene, tmp_path):
    (tmp_path / "labels.csv").write_text(text(scene.points_px))
    with pytest.raises(geocount.GeocountError, match=cause):
        load(ortho, tmp_path / "labels.csv")


def test_a_missing_crs_matters_only_where_the_points_do_not_fit(ortho, scene):
    assert len(load(ortho, layer(to_map(scene.points_px), None)).rasters[0].points_px) == len(scene.points_px)
    with pytest.raises(geocount.GeocountError, match="has no CRS"):
        load(ortho, layer(lon_lat(scene.points_px), None))


def test_coordinates_that_fit_two_ways_are_not_guessed(scene, tmp_path):
    from affine import Affine

    path = write_raster(tmp_path / "site.tif", scene.pixels, transform=Affine(0.125, 0, 0, 0, -0.125, 96))
    path.with_suffix(".csv").write_text(table("x,y", scene.points_px / 8))
    with pytest.raises(geocount.GeocountError, match="both as map coordinates and as pixel"):
        load(path)


def test_duplicates_and_strays_are_counted(ortho, scene):
    points_px = np.concatenate([scene.points_px, scene.points_px[40:43] + 1, [(-500, 10), (5000, 10)]])
    dataset = load(ortho, layer(to_map(points_px)))
    assert dataset.dropped == {"duplicated": 3, "off the rasters": 2}
    assert len(dataset.rasters[0].points_px) == len(scene.points_px)


@pytest.mark.parametrize("layout", ["yolo", "voc", "coco"])
def test_dataset_folders_are_read_as_they_lie(layout, scene, tmp_path):
    images, labels = {
        "yolo": ("images/train", "labels/train"),
        "voc": ("JPEGImages", "Annotations"),
        "coco": ("train",) * 2,
    }[layout]
    for folder in (images, labels):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    points = {"a": scene.points_px, "b": scene.points_px[:0]}
    for name, own in points.items():
        cv2.imwrite(str(tmp_path / images / f"{name}.png"), scene.pixels)
        if layout != "coco":
            (tmp_path / labels / f"{name}.{'txt' if layout == 'yolo' else 'xml'}").write_text(globals()[layout](own))
    if layout == "coco":
        (tmp_path / labels / "_annotations.coco.json").write_text(coco(points))
    dataset = load(tmp_path)
    assert [len(raster.points_px) for raster in dataset.rasters] == [len(scene.points_px), 0]
    assert [raster.ground_px.area for raster in dataset.rasters] == [900 * 768] * 2


@pytest.mark.parametrize(("labelled", "kept"), [(9, 10), (4, 4)])
def test_a_tile_without_labels_is_background_only_in_a_labelled_set(labelled, kept, scene, tmp_path):
    for number in range(10):
        write_raster(tmp_path / f"{number}.tif", scene.pixels[:90, :90])
        if number < labelled:
            (tmp_path / f"{number}.csv").write_text(table("col,row", scene.points_px[number::6] / (10, 8.6)))
    assert [raster.ground_px.area for raster in load(tmp_path).rasters] == [8100] * kept


def test_one_layer_over_many_tiles_labels_only_its_own_ground(scene, tmp_path):
    from affine import Affine
    from helpers import TRANSFORM

    for left in range(0, 900, 180):
        write_raster(
            tmp_path / f"{left}.tif",
            scene.pixels[:, left : left + 180],
            transform=TRANSFORM @ Affine.translation(left, 0),
        )
    corner_px = scene.points_px[(scene.points_px < (300, 400)).all(axis=1)]
    dataset = load(tmp_path, layer(to_map(corner_px)))
    assert (dataset.ground, len(dataset.rasters)) == ("inferred", 2)
    assert sum(len(raster.points_px) for raster in dataset.rasters) == len(corner_px)


@given(
    st.integers(0, 1000),
    st.sampled_from([(1, 0), (0.866, 0.5), (2.5, 0)]),
    st.sampled_from(["corner", "L", "ring", "two"]),
)
def test_inferred_ground_holds_every_label_and_no_unlabelled_tree(seed, pattern, shape):
    row, place = np.mgrid[:24, :24].reshape(2, -1)
    trees = np.column_stack([place + pattern[1] * (row % 2), row * pattern[0]])
    trees = trees + np.random.default_rng(seed).normal(0, 0.04, trees.shape)
    clicked = {
        "corner": (row < 10) & (place < 10),
        "L": (row < 5) | (place < 5),
        "ring": (abs(row - 12) > 4) | (abs(place - 12) > 4),
        "two": (row < 8) & ((place < 6) | (place > 14)),
    }[shape]
    ground = labelled_ground(trees[clicked], 0.95)
    assert (shapely.contains_xy(ground, *trees.T) == clicked).all()
    assert ground.area > 0.75 * clicked.sum() * pattern[0]


def test_an_area_names_the_labelled_ground(ortho):
    dataset = load(ortho, ground=area(shapely.box(ORIGIN[0] - 50, ORIGIN[1] - 50, ORIGIN[0] + 50, ORIGIN[1]), crs=CRS))
    assert dataset.rasters[0].ground_px.area == pytest.approx(400 * 400)
    assert dataset.dropped["outside the area"] > 50


def test_labels_that_are_all_doubled_keep_their_spacing(ortho, scene):
    dataset = load(ortho, layer(to_map(np.concatenate([scene.points_px, scene.points_px + 2]))))
    assert dataset.spacing == pytest.approx(load(ortho).spacing, rel=0.05)
    assert dataset.rasters[0].label_count == len(scene.points_px)


@pytest.mark.parametrize("name", ["yolo.txt", "voc.xml", "coco.json", "boxes.csv", "crowns.geojson"])
def test_labels_carry_their_class_and_their_box(name, ortho, scene, tmp_path):
    points_px, path = scene.points_px[:3], tmp_path / name
    (tmp_path / "classes.txt").write_text("palm\nother\n")
    if name == "crowns.geojson":
        crowns = area(*layer(to_map(points_px)).buffer(9 * 0.125)).assign(Class="palm")
        crowns.to_crs("EPSG:4326").to_file(path)
    elif name == "boxes.csv":
        path.write_text(TEXTS[name](points_px).replace("\n", "\npalm,").replace("xmin", "class,xmin"))
    else:
        path.write_text(TEXTS[name](points_px))
    labels = read_points(path, image="ortho")
    assert labels.classes().tolist() == ["palm"] * 3
    (sizes_px,) = place_sizes(labels, [read_header(Source(str(ortho))).grid], "ortho")
    assert np.allclose(sizes_px, 18, atol=0.1)


@pytest.mark.parametrize("names", ["[weed, 'no']", "\n  0: weed\n  1: no"])
def test_yolo_class_names_come_from_the_top_of_the_dataset(names, tmp_path):
    (tmp_path / "labels/train").mkdir(parents=True)
    (tmp_path / "data.yaml").write_text(f"train: images\nnames: {names}\n")
    (tmp_path / "labels/train/a.txt").write_text("1 .5 .5 .1 .1\n0 .2 .2 .1 .1\n2 .7 .7 .1 .1")
    assert read_points(tmp_path / "labels/train/a.txt").classes().tolist() == ["no", "weed", "2"]


def test_each_part_of_a_multipoint_has_its_features_attributes_and_no_box():
    shapes = area(shapely.MultiPoint([(0, 0), (5, 0)]), None, shapely.Point(9, 9)).assign(kind=[3, 4, None])
    labels = read_points(shapes)
    assert labels.classes("kind").tolist() == ["3", "3", ""]
    assert np.isnan(labels.sizes).all()
    with pytest.raises(geocount.GeocountError, match=r"no column called class \(it has kind\)"):
        labels.classes()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ortho.csv", lambda p, image: f"image,x,y\n{image}.jpg,{p[0, 0]},{p[0, 1]}"),
        ("all.json", lambda p, image: coco({image: p[:1]})),
        ("all.xml", lambda p, image: voc(p[:1]).replace("<object>", f"<filename>{image}.jpg</filename><object>")),
    ],
)
def test_another_images_labels_are_refused(name, text, ortho, scene, clean, tmp_path):
    path = tmp_path / name
    path.write_text(text(scene.points_px, "ORTHO"))
    assert len(load(ortho, path).rasters[0].points_px) == geocount.evaluate(clean, path, within=2)["labels"] == 1
    path.write_text(text(scene.points_px, "b"))
    for use in (lambda: load(ortho, path), lambda: geocount.evaluate(clean, path, within=2)):
        with pytest.raises(geocount.GeocountError, match="labels b but no image called ortho"):
            use()


def test_a_voc_file_that_was_renamed_with_its_image_is_its_own(tmp_path):
    text = voc(np.array([(20, 30)])).replace("<object>", "<filename>DJI_0042.JPG</filename><object>")
    (tmp_path / "plot.xml").write_text(text)
    assert read_points(tmp_path / "plot.xml", image="plot").points.tolist() == [[20, 30]]
