"""Teaching from checked patches. The first tests start from the large model, with its real encoder."""

import json

import geopandas
import numpy as np
import pytest
import shapely
from affine import Affine
from helpers import cli, f1, layer, to_map, write_raster, xy

import geocount
from geocount.model.file import load_model
from geocount.model.foundation import FOLDER_VARIABLE
from geocount.synthetic.files import ORIGIN
from geocount.synthetic.plantation import render
from geocount.training.data.tokens import Encoder
from geocount.training.teaching import head, teacher

PIXEL_M, WITHIN_M = 0.33, 2


@pytest.fixture(scope="module")
def grove(tmp_path_factory):
    """Round crowns, of which a third have turned brown. With it, each tree's place and health."""
    plot = render(480, 384, spacing_px=24, crown="round", seed=7)
    dead = np.random.default_rng(0).random(len(plot.points_px)) < 1 / 3
    rows, columns = np.ogrid[:384, :480]
    browned = np.any([np.hypot(columns - x, rows - y) < 10 for x, y in plot.points_px[dead]], axis=0)
    pixels = plot.pixels.copy()
    pixels[browned] = (pixels[browned][:, [1, 0, 2]] * (1.25, 0.9, 0.9)).clip(0, 255)
    path = write_raster(tmp_path_factory.mktemp("grove") / "grove.tif", pixels, pixel_m=PIXEL_M)
    points = to_map(plot.points_px, Affine(PIXEL_M, 0, ORIGIN[0], 0, -PIXEL_M, ORIGIN[1]))
    return path, layer(points).assign(health=np.where(dead, "dead", "alive"))


@pytest.fixture(autouse=True)
def few_windows(monkeypatch):
    monkeypatch.setattr(teacher, "_CROPS", 30)
    monkeypatch.setattr(teacher, "_VIEWS", 6)


def reviewed(raster, truth, path):
    """Check a round as a perfect user would. Returns the rest of the ground."""
    geocount.review(raster, path, patches=6)
    patches = geopandas.read_file(path, layer="patches").assign(checked=True)
    patches.to_file(path, layer="patches")
    truth[truth.within(patches.union_all())].to_file(path, layer="trees")
    return shapely.box(*truth.total_bounds).buffer(5).difference(patches.union_all())


def test_the_large_model_learns_which_trees_do_not_count_and_keeps_the_rest(
    grove, encoder, scene, ortho, tmp_path, monkeypatch
):
    raster, truth = grove
    alive = truth[truth["health"] == "alive"]
    rest = reviewed(raster, alive, tmp_path / "review.gpkg")
    monkeypatch.delenv("GEOCOUNT_MODEL")
    result = cli("train", raster, "--labels", tmp_path / "review.gpkg", "-o", tmp_path / "run")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["init"], metrics["kept"], metrics["protocol"]) == ("large", "taught", "patches")
    assert all(f"{metrics[name]['f1']:.3f}" in result.stdout for name in ("start", "taught"))

    def on_rest(trees):
        return xy(trees[trees.within(rest)])

    before, after = (geocount.detect(raster, model=model) for model in ("large", tmp_path / "run"))
    assert f1(on_rest(before), on_rest(alive), WITHIN_M) < 0.88
    assert f1(on_rest(after), on_rest(alive), WITHIN_M) > 0.95
    assert after["crown_m"].median() == pytest.approx(before["crown_m"].median(), rel=0.1)
    assert (after["class"] == "other").mean() > 0.95
    assert after.attrs["summary"]["reliable"]

    palms = geocount.detect(ortho, model=tmp_path / "run")
    assert f1(xy(palms), to_map(scene.points_px), WITHIN_M) > 0.96
    assert (palms["class"] == "palm").mean() > 0.9


def test_with_no_encoder_only_a_default_start_falls_back(grove, tmp_path, monkeypatch, caplog):
    raster, truth = grove
    monkeypatch.delenv("GEOCOUNT_MODEL")
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.setattr(teacher, "_STEPS", 5)
    with pytest.raises(geocount.GeocountError, match="needs its encoder"):
        geocount.train(raster, tmp_path / "run", labels=truth, area="all", init="large")
    metrics = geocount.train(raster, tmp_path / "run", labels=truth, area="all")
    assert (metrics["init"], metrics["protocol"]) == ("bundled", "patches")
    assert metrics["scores"]["labels"] == len(truth)
    assert "Starting from the bundled model" in caplog.text


def test_full_training_from_the_large_model_encodes_each_window_once(grove, encoder, tmp_path, monkeypatch):
    raster, truth = grove
    seen, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, windows: seen.extend(windows) or encode(self, windows))
    options = {"init": "large", "steps": 12, "set": {"checks": 2, "batch": 4, "rate": 1e-4}}
    metrics = geocount.train(raster, tmp_path, labels=truth, area="all", **options)
    assert len({window.tobytes() for window in seen}) == len(seen) <= 12 * 4 / 2
    assert metrics["taught"]["f1"] >= metrics["start"]["f1"] - 0.03
    assert load_model(tmp_path).card.foundation


def test_classes_are_learnt_and_reported(grove, tmp_path):
    raster, truth = grove
    shouted = truth.assign(health=truth["health"].mask(truth.index % 7 == 0, truth["health"].str.upper()))
    rest = reviewed(raster, shouted, tmp_path / "review.gpkg")
    metrics = geocount.train(raster, tmp_path / "run", labels=tmp_path / "review.gpkg", class_field="Health")
    assert metrics["classes"] == list(metrics["class_scores"]) == ["alive", "dead"]
    found = geocount.detect(raster, model=tmp_path / "run")
    assert load_model(tmp_path / "run").card.prefers_own_scale == (metrics["kept"] == "taught")
    for name, own in truth[truth.within(rest)].groupby("health"):
        assert f1(xy(found[found.within(rest) & (found["class"] == name)]), xy(own), WITHIN_M) > 0.85
    with pytest.raises(geocount.GeocountError, match="has no column called age"):
        geocount.train(raster, tmp_path / "other", labels=tmp_path / "review.gpkg", class_field="age")
    with pytest.raises(geocount.GeocountError, match="1 different values in health"):
        geocount.train(raster, tmp_path / "other", labels=truth.assign(health="alive"), class_field="health")


@pytest.mark.parametrize("class_field", [None, "health"])
def test_teaching_that_does_harm_changes_no_point(class_field, grove, tmp_path, monkeypatch):
    raster, truth = grove
    monkeypatch.setattr(head, "_RATE", 0.05)
    monkeypatch.setattr(teacher, "_STEPS", 5)
    metrics = geocount.train(raster, tmp_path, labels=truth, area="all", class_field=class_field)
    assert metrics["kept"] == "start"
    assert metrics["taught"]["f1"] < metrics["start"]["f1"] == pytest.approx(metrics["scores"]["f1"])
    before, after = (geocount.detect(raster, model=model) for model in ("bundled", tmp_path))
    assert f1(xy(before), xy(after), within=0.05) == 1
    assert (load_model(tmp_path).card.classes == ("alive", "dead")) == bool(class_field)
