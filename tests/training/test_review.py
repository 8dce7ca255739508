"""The review file, from the first round to what `train` reads of it."""

import json
import shutil

import cv2
import geopandas
import numpy as np
import pandas
import pytest
import shapely
from helpers import cli, f1, layer, listing, to_map, write_raster, xy

import geocount
from geocount.synthetic.plantation import render
from geocount.training.review.dataset import find_review, load_review
from geocount.vector.geopackage import styled_layers

pytestmark = pytest.mark.filterwarnings("ignore:'crs' was not provided")


def layers(path):
    return [geopandas.read_file(path, layer=name) for name in ("patches", "trees")]


def save(path, patches, trees):
    patches.to_file(path, layer="patches")
    trees.to_file(path, layer="trees")


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    """Palms, but for a corner of round crowns and a corner of bare ground. With it, its first review."""
    pixels = np.tile(render(400, 300, spacing_px=24, seed=3).pixels, (3, 3, 1))
    pixels[:300, :400] = render(400, 300, spacing_px=24, crown="round", seed=5).pixels
    pixels[600:, 800:] = np.random.default_rng(0).normal((150, 120, 90), 4, (300, 400, 3))
    path = write_raster(tmp_path_factory.mktemp("estate") / "estate.tif", pixels, pixel_m=0.33)
    summary = json.loads(cli("review", path, "-o", path.with_name("review.gpkg"), "--json").stdout)
    return path, summary


@pytest.fixture
def review(estate, tmp_path):
    return shutil.copy(estate[1]["output"], tmp_path)


def test_a_round_holds_about_150_of_the_trees_that_detect_finds(estate, review):
    (raster, summary), (patches, trees) = estate, layers(review)
    assert 120 <= len(trees) <= 210
    assert (summary["patches"], summary["trees"], summary["round"]) == (len(patches), len(trees), 1)
    assert (patches["checked"].dtype, patches["checked"].any()) == (bool, False)
    assert patches["reason"].str.endswith(".").all()
    assert patches["found"].tolist() == [trees.within(shape).sum() for shape in patches.geometry]
    assert patches.union_all().area == pytest.approx(patches.area.sum())
    found = geocount.detect(raster)
    assert f1(xy(trees), xy(found[found.within(patches.union_all())]), within=0.01) == 1
    assert styled_layers(estate[0].with_name("review.gpkg")) == {"patches", "trees"}


def test_the_patches_show_every_kind_of_ground_and_stand_for_all_of_it(estate, review):
    patches, _ = layers(review)
    corner = to_map([(0, 0)])[0]
    x, y = ((xy(patches.centroid) - corner) / (0.33, -0.33)).T
    round_crowns, bare = (x < 400) & (y < 300), (x > 800) & (y > 600)
    assert (round_crowns.any(), bare.any(), (~round_crowns & ~bare).any()) == (True, True, True)
    assert "No trees" in patches["reason"][bare].iloc[0]
    assert (patches["weight"] * patches["found"]).sum() == pytest.approx(len(geocount.detect(estate[0])), rel=0.4)


def test_another_round_keeps_all_that_was_worked_on(estate, review):
    patches, trees = layers(review)
    ticked, edited = patches.geometry[patches["found"] > 3].iloc[:2]
    patches["checked"] = patches.geometry == ticked
    trees = trees.drop(trees.index[trees.within(edited)][0]).assign(note="mine")
    added = layer(shapely.get_coordinates([ticked.centroid, shapely.Point(to_map([(-50, -50)])[0])]))
    save(review, patches, pandas.concat([trees, added]))

    summary = geocount.review(estate[0], review, patches=3)
    new_patches, new_trees = layers(review)
    assert (summary["round"], summary["patches"], summary["checked"]) == (2, 3, 1)
    assert new_patches.geometry[:2].tolist() == [ticked, edited]
    assert new_patches["checked"].tolist() == [True, False, False, False, False]
    assert new_patches["patch"][2:].tolist() == [len(patches) + 1, len(patches) + 2, len(patches) + 3]
    assert new_patches.union_all().area == pytest.approx(new_patches.area.sum())
    mine = trees[trees.within(ticked | edited)]
    assert new_trees.geometry[new_trees["note"] == "mine"].tolist() == mine.geometry.tolist()
    assert len(new_trees) == len(mine) + len(added) + summary["trees"]

    assert geocount.review(estate[0], review, patches=1, overwrite=True)["checked"] == 0
    assert layers(review.replace(".gpkg", ".backup-1.gpkg"))[0]["checked"].sum() == 1


@pytest.mark.parametrize("tick", [True, 1, "yes"])
def test_only_checked_patches_are_labelled_ground(tick, estate, review):
    patches, trees = layers(review)
    chosen = (patches["found"] > 3).cumsum().le(2) & (patches["found"] > 3) | (patches["found"] == 0)
    # As another program might leave it: another CRS for the trees, and no columns but the tick.
    ticks = [tick if own else None for own in chosen]
    save(review, patches[["geometry"]].assign(checked=ticks), trees[["geometry"]].to_crs("EPSG:4326"))
    path = find_review([str(estate[0])], f"{review}|layername=trees")
    (raster,) = load_review(path, [str(estate[0])], None, None).rasters
    assert len(raster.points_px) == raster.label_count == patches["found"][chosen].sum()
    assert raster.ground_px.area * 0.33**2 == pytest.approx(patches.area[chosen].sum())
    assert len(raster.patches) == chosen.sum()


def test_plain_pictures_keep_their_trees_apart(tmp_path):
    for seed in range(2):
        cv2.imwrite(str(tmp_path / f"{seed}.png"), render(160, 160, spacing_px=24, seed=seed).pixels[..., ::-1])
    path = tmp_path / "review.gpkg"
    geocount.review(tmp_path, path, patches=15)
    patches, trees = layers(path)
    assert patches.union_all().area < patches.area.sum()
    save(path, patches.assign(checked=True), trees)
    rasters = load_review(path, [str(tmp_path)], None, None).rasters
    counts = {raster.header.source.file_name: raster.label_count for raster in rasters}
    assert counts == trees["raster"].value_counts().to_dict()

    with pytest.raises(geocount.GeocountError, match=r"checked patch on 1\.png, which is not among"):
        geocount.train(tmp_path / "0.png", tmp_path / "run", labels=path)
    save(path, patches.assign(checked=True), trees.assign(raster=None))
    with pytest.raises(geocount.GeocountError, match="patches of different pictures overlap"):
        geocount.train(tmp_path, tmp_path / "run", labels=path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("review estate.tif -o review.shp", "end it with .gpkg"),
        ("review estate.tif -o trees.gpkg", "already exists"),
        ("review estate.tif --patches 0", "use 1 to"),
        ("review nowhere.tif", "does not exist"),
        ("train estate.tif --labels review.gpkg", "no checked patch"),
        ("train estate.tif", "no checked patch"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(arguments, cause, estate, review, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(estate[0], tmp_path)
    shutil.copy(review, "estate.gpkg")
    layer([(0, 0)]).to_file("trees.gpkg")
    before = listing(tmp_path)
    result = cli(*arguments.split(), "-q")
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr
    assert listing(tmp_path) == before
