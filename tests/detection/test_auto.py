"""The bundled model with no options: its choice of resolution, and its measure of fit."""

import json
import shlex

import cv2
import numpy as np
import pytest
from helpers import STORED, cli, f1, write_raster, xy

import geocount
from geocount.synthetic.files import ORIGIN
from geocount.synthetic.plantation import render


def count(scene, path, pixel_m, spacing_px):
    trees = geocount.detect(write_raster(path, scene.pixels, pixel_m=pixel_m))
    found_px = (xy(trees) - ORIGIN) / (pixel_m, -pixel_m)
    return f1(found_px, scene.points_px, within=spacing_px / 4), trees.attrs["summary"]


@pytest.mark.parametrize(
    ("choices", "pixel_m"),
    [
        ({"crown": "sapling", "layout": "square", "spacing_px": 40, "crown_share": 0.4}, 0.04),
        ({"crown": "round", "layout": "hedgerow", "spacing_px": 36, "crown_share": 1}, 0.07),
        ({"crown": "lobed", "layout": "square", "spacing_px": 75, "crown_share": 0.6}, 0.2),
        ({"crown": "palm", "spacing_px": 14, "crown_share": 1}, 0.6),
    ],
)
def test_the_resolution_follows_the_trees(choices, pixel_m, tmp_path):
    score, summary = count(render(560, 560, seed=1, **choices), tmp_path / "a.tif", pixel_m, choices["spacing_px"])
    assert score >= 0.94
    assert 12 < choices["spacing_px"] * pixel_m / summary["resolution_m"] < 50
    assert summary["reliable"]
    assert summary["advice"] is None


def test_saplings_among_mature_trees(tmp_path):
    scene = render(700, 700, crown="round", layout="square", spacing_px=60, replants=0.4, seed=2)
    assert np.ptp(np.log2(scene.crowns_px)) > 1.7
    assert count(scene, tmp_path / "a.tif", 0.1, 60)[0] >= 0.94


def test_a_plain_picture_is_reduced_to_suit(tmp_path):
    scene = render(500, 400, spacing_px=50, seed=6)
    cv2.imwrite(str(tmp_path / "a.png"), cv2.resize(scene.pixels[..., ::-1], None, fx=4, fy=4))
    trees = geocount.detect(tmp_path / "a.png")
    assert f1(xy(trees) / (4, -4), scene.points_px, within=12) >= 0.95
    assert trees.attrs["summary"]["reduction"] > 4


def test_reported_settings_repeat_a_run(ortho, clean):
    summary = clean.attrs["summary"]
    assert geocount.detect(ortho, resolution=summary["resolution_m"], threshold=summary["threshold"]).equals(clean)


def test_a_trained_model_keeps_its_resolution_and_a_stored_one_still_counts(ortho, clean):
    trees = geocount.detect(ortho, model=STORED, threshold=0.4)
    assert trees.attrs["summary"]["resolution_m"] == pytest.approx(0.25, rel=0.01)
    assert f1(xy(trees), xy(clean), within=2) >= 0.95


@pytest.mark.parametrize("ground", ["soil", "grass", "weeds"])
def test_tree_free_ground_gives_an_empty_layer(ground, tmp_path):
    path = write_raster(tmp_path / "field.tif", render(500, 500, ground=ground, gaps=1, seed=7).pixels)
    summary = json.loads(cli("detect", path, "-o", tmp_path / "t.gpkg", "--json").stdout)
    assert (summary["count"], summary["verdict"], summary["reliable"]) == (0, "no trees", True)
    assert geocount.info(tmp_path / "t.gpkg")["count"] == 0


def test_a_poor_fit_is_said_plainly_with_the_command_that_mends_it(tmp_path, clean):
    wild = {"crown": "lobed", "layout": "irregular", "ground": "weeds", "harshness": 1}
    thicket = render(400, 400, seed=9, gaps=0, spacing_px=20, crown_share=4, **wild)
    path = write_raster(tmp_path / "my $wood.tif", thicket.pixels, pixel_m=0.3)
    result = cli("detect", path, "-o", tmp_path / "t.gpkg", "--bands", "1,2,3", "-q")
    assert "unreliable" in result.stderr
    assert "UNRELIABLE" in result.stdout
    assert geocount.info(tmp_path / "t.gpkg")["threshold"] < clean.attrs["summary"]["threshold"] - 0.1
    review, train = (shlex.split(line) for line in result.stderr.splitlines() if line.startswith("    geocount"))
    assert review == ["geocount", "review", str(path), "--bands", "1,2,3", "-o", "review.gpkg"]
    assert train == ["geocount", "train", str(path), "--bands", "1,2,3", "--labels", "review.gpkg", "-o", "my-model"]
