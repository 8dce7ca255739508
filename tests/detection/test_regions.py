"""Scale, model and verdict, region by region."""

import sys

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from helpers import TRANSFORM, cli, f1, write_raster, xy

import geocount
from geocount.detection import counting, regions
from geocount.synthetic.files import ORIGIN
from geocount.synthetic.plantation import render

SAPLINGS = {"crown": "sapling", "layout": "square", "row_gap": 1, "spacing_px": 22, "crown_share": 0.45}
THICKET = {"crown": "lobed", "layout": "irregular", "ground": "weeds", "harshness": 1, "gaps": 0, "crown_share": 4}


def in_pixels(trees, pixel_m):
    return (xy(trees) - ORIGIN) / (pixel_m, -pixel_m)


def with_block(site, block, left, top):
    """The pixels and the trees of `site`, with `block` laid over it."""
    pixels, (height, width, _) = site.pixels.copy(), block.pixels.shape
    pixels[top : top + height, left : left + width] = block.pixels
    covered = shapely.contains_xy(shapely.box(left, top, left + width, top + height), site.points_px)
    return pixels, np.concatenate([site.points_px[~covered], block.points_px + np.array([left, top])])


@pytest.fixture(scope="module")
def young_block():
    return render(600, 600, seed=21, **SAPLINGS)


@pytest.fixture
def never_small(monkeypatch):
    """A raster of a test's size is then treated as an estate is."""
    for module in (counting, regions):
        monkeypatch.setattr(module, "SMALL_PX", 1)


@pytest.mark.parametrize("gaps", [0.03, 1], ids=["among mature palms", "in a bare field"])
def test_a_young_block_between_the_samples_is_counted(gaps, young_block, tmp_path, never_small):
    pixels, truth_px = with_block(render(2200, 1900, spacing_px=85, gaps=gaps, seed=20), young_block, 1500, 100)
    trees = geocount.detect(write_raster(tmp_path / "a.tif", pixels, pixel_m=0.1, tiled=True))
    assert len(trees) == pytest.approx(len(truth_px), rel=0.05)
    assert f1(in_pixels(trees, 0.1), truth_px, within=11) >= 0.94
    # No tree is doubled where two regions meet.
    assert not len(shapely.STRtree(trees.geometry).query(trees.geometry, "dwithin", 0.7)[0]) > len(trees)


@pytest.mark.parametrize("model", ["bundled", "auto"])
def test_the_same_ground_turned_or_mirrored_gives_the_same_count(model, encoder, tmp_path):
    scene = render(
        520, 440, crown="lobed", layout="square", ground="weeds", spacing_px=30, replants=0.2, harshness=0.8, seed=22
    )
    upright, turned = (
        geocount.detect(write_raster(tmp_path / "a.tif", pixels, pixel_m=0.15), model=model)
        for pixels in (scene.pixels, np.rot90(scene.pixels))
    )
    assert len(turned) == pytest.approx(len(upright), rel=0.02)
    south_up = Affine(0.15, 0, ORIGIN[0], 0, 0.15, ORIGIN[1] - 0.15 * 440)
    mirrored = geocount.detect(write_raster(tmp_path / "b.tif", scene.pixels[::-1], transform=south_up), model=model)
    assert f1(xy(mirrored), xy(upright), within=1) >= 0.98


def test_a_raster_with_its_own_output_is_the_same_alone_or_in_a_batch(tmp_path):
    for number, spacing_px in enumerate((30, 70)):
        transform = Affine(0.1, 0, ORIGIN[0] + 40 * number, 0, -0.1, ORIGIN[1])
        write_raster(tmp_path / f"{number}.tif", render(400, 400, spacing_px=spacing_px).pixels, transform=transform)
    geocount.detect(tmp_path, f"{tmp_path}/out/")
    for number in range(2):
        assert geopandas.read_file(tmp_path / f"out/{number}.gpkg").equals(geocount.detect(tmp_path / f"{number}.tif"))


def test_the_large_model_counts_a_small_raster_on_any_engine_and_tiling(encoder, ortho, scene, monkeypatch):
    trees = geocount.detect(ortho, model="auto")
    assert (trees.attrs["summary"]["counted_by"], trees.attrs["summary"]["reliable"]) == ({"large": 100}, True)
    assert f1(in_pixels(trees, TRANSFORM.a), scene.points_px, within=16) >= 0.97
    resolution_m = trees.attrs["summary"]["resolution_m"]
    monkeypatch.setattr("geocount.raster.tiling._CHUNK_SIDES_PX", (128, 128))
    monkeypatch.setattr("geocount.detection.schedule.runner.CPU_COUNT", 1)
    assert geocount.detect(ortho, model="large", resolution=resolution_m, tile=1024, stride=896).equals(trees)
    monkeypatch.setitem(sys.modules, "openvino", None)
    by_torch = geocount.detect(ortho, model="large", resolution=resolution_m)
    assert f1(xy(by_torch), xy(trees), within=0.5) >= 0.99


def test_the_large_model_recounts_where_the_two_disagree_and_that_place_is_to_be_checked(
    encoder, tmp_path, never_small
):
    palms = render(1300, 330, spacing_px=22, seed=23)
    pixels, truth_px = with_block(palms, render(650, 330, spacing_px=16, seed=9, **THICKET), 650, 0)
    path = write_raster(tmp_path / "a.tif", pixels, pixel_m=0.4, tiled=True)
    trees = geocount.detect(path, tmp_path / "t.gpkg", model="auto", resolution="40cm")
    clear, thicket = (shapely.Point(ORIGIN[0] + 0.4 * column, ORIGIN[1] - 60) for column in (300, 1000))
    ground = {
        each["model"]: shapely.from_wkt(each["ground_wkt"]) for each in trees.attrs["record"]["rasters"][0]["regions"]
    }
    assert ground["bundled"].contains(clear)
    assert ground["large"].contains(thicket)
    found_px = in_pixels(trees, 0.4)
    assert f1(found_px[found_px[:, 0] < 630], truth_px[truth_px[:, 0] < 630], within=5) >= 0.97

    assert [name for name, _ in pyogrio.list_layers(tmp_path / "t.gpkg")][:2] == ["t", "doubtful"]
    (place,) = geopandas.read_file(tmp_path / "t.gpkg", layer="doubtful").itertuples()
    assert (place.geometry.contains(thicket), place.geometry.contains(clear)) == (True, False)
    assert place.reason.startswith(("A second look", "Many points"))
    assert trees.attrs["summary"]["reliable"] is False


@pytest.mark.parametrize("model", ["bundled", "large"])
def test_palms_are_told_from_other_trees_and_crowns_are_measured(model, encoder, tmp_path):
    palms, others = (
        render(300, 300, crown=crown, spacing_px=34, crown_share=0.7, seed=24) for crown in ("palm", "round")
    )
    path = write_raster(tmp_path / "a.tif", np.hstack([palms.pixels, others.pixels]), pixel_m=0.25)
    trees = geocount.detect(path, model=model)
    assert ((trees["class"] == "palm") == (in_pixels(trees, 0.25)[:, 0] < 300)).mean() > 0.97
    assert trees["crown_m"].median() == pytest.approx(0.25 * np.median([*palms.crowns_px, *others.crowns_px]), rel=0.15)
    assert geocount.detect(path, model=model, class_="palm").geometry.equals(
        trees[trees["class"] == "palm"].geometry.reset_index(drop=True)
    )
    assert "choose from palm, other" in cli("detect", path, "-o", tmp_path / "t.gpkg", "--class", "oak").stderr
