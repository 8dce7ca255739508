"""The recipes, on miniatures in the layouts of the published sets."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import cli
from hypothesis import given
from hypothesis import strategies as st

import geocount
from geocount.cli.reproduce import reproduce
from geocount.model.file import load_model
from geocount.papers.label_lists import read_boxes, read_point_lists, read_tree_list
from geocount.papers.layouts import read_pictures, read_trees
from geocount.papers.pictures import mirrored, unmirrored
from geocount.papers.recipe import load_recipe, recipe_names
from geocount.points.detections import Detections
from geocount.raster.grid import Box
from geocount.synthetic.plantation import render
from geocount.training.data.sampler import Sampler
from geocount.training.hyperparameters import Hyperparameters
from geocount.training.settings import Settings

SMALL = {"init": "scratch", "encoder": "tu-mobilenetv3_small_050", "steps": 1}
QUICK = {"batch": 2, "checks": 1, "crop": 64, "crop_height": 96}
SIZES = [(70, 100), (110, 64), (90, 90)] * 4


def spots(path, width, height):
    """Write a dark picture with red spots, and return their (x, y) as the published sets count them."""
    points, pixels = np.mgrid[12 : width - 8 : 30, 20 : height - 8 : 24].reshape(2, -1).T, np.zeros((height, width, 3))
    for point in points.tolist():
        cv2.circle(pixels, point, 4, (0, 0, 255), -1)
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels.astype("uint8"))
    return points.tolist()


def point_folder(folder, sizes):
    rows = ["filename,count,locations"]
    for number, size in enumerate(sizes):
        points = spots(folder / f"{number}.png", *size)
        rows.append(f'{number}.png,{len(points)},"{[(y, x) for x, y in points]}"')
    cv2.imwrite(str(folder / "bare.png"), np.zeros((64, 64), "uint8"))
    (folder / "gt.csv").write_text("\n".join([*rows, 'bare.png,0,"[]"']))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    for role in ("training", "validation", "testing"):
        point_folder(root / f"20160613_F54_{role}", SIZES[:2])
    point_folder(root, SIZES[:9])
    for folder in (root / "CARPK_devkit/data", root / "PUCPR+_devkit/data"):
        for name in ("Annotations", "ImageSets"):
            (folder / name).mkdir(parents=True)
        for number in range(5):
            points = spots(folder / f"Images/f{number}.{'png' if number else 'jpg'}", 100, 70)
            boxes = [f"{x - 6} {y - 4} {x + 6} {y + 4} 1" for x, y in points]
            (folder / f"Annotations/f{number}.txt").write_text("\n".join([*boxes, "1 1 9 9 2"]))
        (folder / "ImageSets/train.txt").write_text("f0\nf1\nf2\nf3\n")
        (folder / "ImageSets/test.txt").write_text("f4\n")
    return root


def test_every_recipe_is_sound_and_named_in_the_help():
    for name in recipe_names():
        assert name in reproduce.help
        for method in ("cedirnet", "centernet", "whd"):
            recipe = load_recipe(name, method, {})
            each_one = [Settings(method, changes=c).hyperparameters for c in recipe.candidates]
            assert recipe.published
            assert all(hyperparameters.epochs for hyperparameters in each_one)
    searched = [(own["weight_decay"], own["hard_share"]) for own in load_recipe("sorghum", None, {}).candidates]
    assert searched == [(0, 0), (0, 0.5), (1e-4, 0), (1e-4, 0.5)]


@pytest.mark.parametrize(
    ("name", "side_px", "sizes"),
    [("sorghum", None, [3, 3, 3]), ("mall", 128, [8, 1, 1]), ("carpk", None, [3, 1, 1]), ("pucpr", None, [3, 1, 1])],
)
def test_labels_land_on_their_objects(name, side_px, sizes, root):
    split = read_pictures(load_recipe(name, None, {"validation_images": 1}), root, side_px, 0)
    assert [len(scenes) for scenes in vars(split).values()] == sizes
    assert len({scene.name for scenes in vars(split).values() for scene in scenes}) == sum(sizes)
    card, hyperparameters = (
        load_model().card,
        Hyperparameters(epochs=1, batch=6, crop=64, crop_height=96, augmentation="flips"),
    )
    sampler = Sampler(split.training, card, hyperparameters, 1, 0)
    crops = list(map(sampler.crop, sampler.draws(0)))
    centres = [crop.pixels[y, x, 0] for crop in crops for x, y in crop.truth.inside_px.astype(int)]
    assert len(centres) > 6
    assert min(centres) > 200


def test_sorghum_prints_our_row_beside_the_published_one_and_searches(root, tmp_path):
    changes = [f"--set={key}={value}" for key, value in {**QUICK, "weight_decay": 0, "hard_share": 0}.items()]
    options = [f"--{key}={value}" for key, value in SMALL.items()]
    lines = cli("reproduce", "sorghum", root, "-o", tmp_path, *options, *changes, "--set", "cutoff=0,20").stdout
    result = json.loads((tmp_path / "comparison.json").read_text())
    assert [row["within"] for row in result["ours"]] == [5, 15, 20, 30, 40]
    assert "89.76    91.03    90.32" in lines.split("geocount cedirnet")[1]
    assert ("cutoff 20" in lines, "cutoff 30" in lines, "focal" in lines) == (True, False, False)
    best = max(result["candidates"], key=lambda own: own["validation_merit"])
    assert best["chosen"]
    assert best["settings"] == f"cutoff={load_model(tmp_path).card.options['cutoff']:g}"


@pytest.mark.parametrize(
    ("name", "options", "changes"),
    [
        ("carpk", SMALL, {"validation_images": 1, "background": "none", "localizer": "focal", "weight_decay": 0}),
        ("pucpr", {**SMALL, "method": "centernet"}, {"validation_images": 1, "rate": 1e-4, "decay": "steps"}),
        ("pupil", {"steps": 1}, {"width": 2, "tile": 128, "cut": 0}),
    ],
)
def test_a_recipe_runs_to_a_usable_model(name, options, changes, root, tmp_path):
    result = geocount.reproduce(name, root, tmp_path, set={**QUICK, "hard_share": 0, **changes}, **options)
    assert all(result["settings"][key] == value for key, value in changes.items() if key != "validation_images")
    assert ("average_hausdorff" in result["ours"][0]) == (name == "pupil")
    assert geocount.detect(root / "0.png", model=tmp_path).attrs["record"]["model"]["method"] == result["method"]


def test_a_tree_set_is_scored_once_over_the_whole_image_within_its_mask(tmp_path):
    """By swift from the bundled model, which needs no training to find these."""
    plot, folder = render(400, 300, seed=4), tmp_path / "Oilpalm"
    folder.mkdir()
    cv2.imwrite(str(folder / "oilpalm-insight-2.jpg"), np.tile(plot.pixels[..., ::-1], (8, 3, 1)))
    cv2.imwrite(str(folder / "oilpalm-insight-2-roi.jpg"), (np.arange(120) >= np.full((240, 1), 112)) * np.uint8(255))
    points = np.concatenate([plot.points_px + np.array([400 * x, 300 * y]) for x in range(3) for y in range(8)])
    np.savetxt(folder / "oilpalm_center.txt", np.column_stack([np.arange(len(points)), points - 0.5]), "%.1f")
    recipe = load_recipe("oil-palm", "swift", {})
    assert read_trees(recipe, tmp_path).ground_px.bounds == (0, 0, 1120, 2400)
    changes = {"batch": 2, "checks": 1, "crop": 64, "merge_radius": 14, "within": 8, "rate": 1e-6}
    result = geocount.reproduce("oil-palm", tmp_path, tmp_path / "run", method="swift", steps=1, set=changes)
    assert result["ours"][0]["f1"] > 0.85
    assert len({(stage["step"], stage["threshold"]) for stage in result["stages"]}) == 1
    with pytest.raises(geocount.GeocountError, match="names no image"):
        read_trees(replace(recipe, image=""), tmp_path)


def test_mirror_images_are_folded_back_or_dropped(root):
    (scene,) = read_pictures(load_recipe("carpk", None, {"validation_images": 1}), root, None, 0).test
    pixels = mirrored(scene, 64).image.read(Box(0, 0, 228, 198)).pixels
    assert pixels[:, :64].any()
    assert (pixels[:, :64] == pixels[:, 127:63:-1]).all()
    found = Detections.of(np.add([(5, 10), (-5, 10), (-4, 60), (103, 30), (50, -31)], 64), np.ones(5))
    assert unmirrored(found, Box(0, 0, 100, 70), 64).xy.tolist() == [[5, 10], [4, 60], [97, 30]]


@given(
    st.lists(st.tuples(st.integers(0, 70_000), st.integers(0, 70_000)), min_size=1, max_size=9),
    st.sampled_from([("id,x,y", ","), ("", " "), ("tree;X;Y", ";"), ("", "\t")]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_tree_list_reads_alike_however_it_is_saved(tmp_path_factory, points, style, ending, encoding):
    path, (head, delimiter) = tmp_path_factory.getbasetemp() / "trees.txt", style
    rows = [delimiter.join(map(str, (number, *point))) for number, point in enumerate(points)]
    path.write_bytes(ending.join([head, *rows, ""]).encode(encoding))
    assert (read_tree_list(path) - 0.5).tolist() == [list(point) for point in points]


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_point_lists, "filename,count,locations\na.png,1,\"[(print('x'), 1)]\"", "line 2"),
        (read_point_lists, 'filename,count,locations\na.png,2,"[(1, 2)]"', "line 2"),
        (read_point_lists, "name,x,y", "lacks the columns"),
        (read_boxes, "1 2 3 4 1\n1 2 3", "line 2"),
        (read_tree_list, "x,y\n1,2\n3,oops", "line 3"),
        (read_tree_list, 'x,y\n1,2\n3,"15,000"', "line 3"),
        (read_tree_list, "id,x,y\n1,2,3\nTotal,2,3", "line 3"),
        (lambda path: load_recipe(path, None, {}), "bach = 3", "no setting 'bach'; choose from augmentation, axis"),
        (lambda path: load_recipe(path, None, {}), "batch = ", "not valid TOML"),
        (lambda path: load_recipe(path, None, {}), "method = 'yolo'", "choose from swift"),
        (lambda path: load_recipe(path, None, {}), "published = 3", "row that cannot be read"),
        (lambda path: load_recipe("wheat", None, {}), "", "one of acacia-12, acacia-6, carpk"),
        (lambda path: geocount.reproduce("carpk", path.parent, path.parent), "", "set was unpacked"),
    ],
)
def test_a_mistake_is_named(read, text, cause, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(geocount.GeocountError, match=cause):
        read(tmp_path / "file")
