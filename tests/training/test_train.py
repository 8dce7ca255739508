import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import geopandas
import numpy as np
import pytest
import shapely
import torch
from helpers import cli, f1, layer, listing, to_map, write_raster, xy

import geocount
from geocount.files import claim
from geocount.model.file import load_model
from geocount.points.neighbours import tree_spacing
from geocount.synthetic.plantation import render
from geocount.training.data import sampler
from geocount.training.data.passes import Passes
from geocount.training.finder import Finder
from geocount.training.loop import Objective, batches_from, feed_norms_contiguously
from geocount.training.output.run_folder import RunFolder
from geocount.training.selection import THRESHOLDS, choose_threshold


def test_it_learns_from_a_corner_what_the_bundled_model_cannot_see(tmp_path):
    """The trees show only in a fourth band, which is tagged as alpha."""
    scene = render(640, 512, crown="round", seed=2)
    rows, columns = np.ogrid[:512, :640]
    glow = np.max(
        [np.exp(-((columns + 0.5 - x) ** 2 + (rows + 0.5 - y) ** 2) / 60) for x, y in scene.points_px], axis=0
    )
    pixels = np.random.default_rng(0).integers(100, 120, (512, 640, 4), "uint8")
    pixels[..., 3] += (glow * 130).astype("uint8")
    path, truth = write_raster(tmp_path / "a.tif", pixels), to_map(scene.points_px)
    corner = (scene.points_px < (400, 330)).all(axis=1)
    assert f1(xy(geocount.detect(path)), truth, within=1) < 0.3

    metrics = geocount.train(path, tmp_path / "run", labels=layer(truth[corner]), steps=100)
    assert f1(xy(geocount.detect(path, model=metrics["model"])), truth, within=1) >= 0.95
    assert geocount.info(tmp_path / "run")["bands"] == ["red", "green", "blue", "nir"]
    ground = geopandas.read_file(tmp_path / "run/labelled.gpkg").union_all()
    assert (shapely.contains_xy(ground, *truth.T) == corner).all()


def test_bare_folds_write_a_whole_run(site, scene):
    result = cli("train", "--folds", 3, "--steps", 2, "--json")
    metrics, run = json.loads(result.stdout), site / "geocount-run"
    assert metrics == json.loads((run / "metrics.json").read_text())
    assert {"model.safetensors", "detections.gpkg", "folds.gpkg", "report.html"} < set(listing(run))
    assert ".resume" not in listing(run)
    assert [stage["name"] for stage in metrics["stages"]] == ["fold 1", "fold 2", "fold 3", "all labels"]
    assert metrics["stages"][-1]["labels"]["training"] == metrics["scores"]["labels"] == len(scene.points_px)
    assert metrics["scores"]["f1"] >= 0.97

    found, folds = (geopandas.read_file(run / name) for name in ("detections.gpkg", "folds.gpkg"))
    assert f1(xy(found), to_map(scene.points_px), within=2) >= 0.97
    for number, region in folds[folds["role"] == "test"].set_index("fold").geometry.items():
        assert found[found["fold"] == number].distance(region).max() < 2.5
    report = (run / "report.html").read_text("utf-8")
    assert "block &amp; &#39;one&#39;" in report
    assert report.count("data:image") >= 2
    assert "http" not in report.replace("data:image", "\0").split("\0")[0]
    assert "--overwrite" in cli("train", "--steps", 2).stderr


def test_ctrl_c_keeps_a_model_and_the_resumed_run_equals_an_unbroken_one(site, monkeypatch):
    options = {"steps": 4, "area": "all", "device": "cpu"}
    geocount.train(output="unbroken", **options)
    keep, kept, steps, batch = RunFolder.keep, [], [], sampler.Sampler.draws

    def interrupt(*arguments):
        kept.append(keep(*arguments))
        if len(kept) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(RunFolder, "keep", interrupt)
    with pytest.raises(KeyboardInterrupt):
        geocount.train(output="broken", **options)
    assert load_model("broken").card.provenance["steps"] <= 2
    with pytest.raises(geocount.GeocountError, match="already holds a run"):
        geocount.train(output="broken", seed=1, **options)
    monkeypatch.setattr(sampler.Sampler, "draws", lambda self, step: steps.append(step) or batch(self, step))
    geocount.train(output="broken", **options)
    assert steps == [2, 3, 4]  # one batch is made ahead
    assert (site / "broken/.resume").exists() is False
    assert load_model("broken").sha256 == load_model("unbroken").sha256


def test_the_clock_ends_a_run_that_has_steps_left(site):
    metrics = geocount.train(minutes=0.01, steps=10_000, area="all")
    assert metrics["stages"][0]["epochs"][-1]["step"] < 10


def test_the_published_protocol_shares_one_epoch_and_threshold(tmp_path):
    plot = render(448, 300, seed=4)
    path = write_raster(tmp_path / "a.tif", np.tile(plot.pixels, (10, 3, 1)), pixel_m=0.3)
    points_px = np.concatenate([plot.points_px + np.array([448 * x, 300 * y]) for x in range(3) for y in range(10)])
    np.savetxt(path.with_suffix(".csv"), points_px, delimiter=",", header="col,row", comments="")
    metrics = geocount.train(path, tmp_path / "run", protocol="published", area="all", steps=2)
    assert metrics["resolution_m"] == 0.3
    assert len({(stage["step"], stage["threshold"]) for stage in metrics["stages"][:3]}) == 1
    assert "published protocol" in metrics["scored_on"]
    assert metrics["scores"]["labels"] == len(points_px)  # each once, though the folds overlap
    found = geopandas.read_file(tmp_path / "run/detections.gpkg")
    assert set(found["fold"]) == {1, 2, 3}
    assert tree_spacing([xy(found)]) == pytest.approx(0.3 * tree_spacing([points_px]), rel=0.05)
    assert len(found) == pytest.approx(len(points_px), rel=0.1)


def test_plain_images_train_with_validation_of_their_own(tmp_path):
    import cv2

    for seed, name in enumerate(("a", "b")):
        plot = render(512, 512, spacing_px=64, seed=seed)
        cv2.imwrite(str(tmp_path / f"{name}.png"), plot.pixels[..., ::-1])
        np.savetxt(tmp_path / f"{name}.csv", plot.points_px, delimiter=",", header="x,y", comments="")
    metrics = geocount.train(tmp_path / "a.png", tmp_path / "run", val=tmp_path / "b.png", area="all", steps=2)
    assert (metrics["scores"]["unit"], metrics["scores"]["labels"]) == ("px", len(plot.points_px))
    trees = geocount.detect(tmp_path / "b.png", model=tmp_path / "run")
    scores = geocount.evaluate(trees, tmp_path / "b.csv", within="16px")
    # Unlike validation, `detect` also counts the few unlabelled crowns that the picture's frame cuts.
    assert scores["recall"] == pytest.approx(metrics["scores"]["recall"], abs=0.02)
    assert scores["found"] == pytest.approx(len(plot.points_px), rel=0.1)


def test_scattered_clicks_among_unlabelled_trees_are_refused(ortho, scene, tmp_path):
    some = scene.points_px[np.random.default_rng(0).random(len(scene.points_px)) < 0.3]
    with pytest.raises(geocount.GeocountError, match="many unlabelled trees"):
        geocount.train(ortho, tmp_path / "run", labels=layer(to_map(some)), steps=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--method magic", "choose from swift"),
        ("--init scratch --encoder nonsense", "no encoder 'nonsense'"),
        ("--encoder resnet34", "--init imagenet"),
        ("--folds 1", "use 2 to"),
        ("--labels nowhere.gpkg", "does not exist"),
        ("--val .", "in both"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(arguments, cause, site):
    result = cli("train", *arguments.split(), "-q")
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr
    assert "geocount-run" not in listing(site)


def test_the_threshold_leans_to_an_unbiased_count():
    # F1 is level between 0.2 and 0.6, but the count is right only at 0.3.
    false_alarms = np.clip(2000 * (0.6 - THRESHOLDS) / 0.3, 0, None).round()
    hits = (0.8 * (10_000 + false_alarms) / 1.2).round()
    choice = choose_threshold(np.column_stack([hits, 10_000 - hits, false_alarms]).astype(int))
    assert choice.threshold == pytest.approx(0.3, abs=0.011)


def test_five_bands_train_and_detect(scene, tmp_path):
    pixels = np.dstack([scene.pixels, scene.pixels[..., 1::-1]])[:400, :400]
    path = write_raster(tmp_path / "a.tif", pixels, descriptions=("red", "green", "blue", "nir", "red edge"))
    truth = to_map(scene.points_px[(scene.points_px < 400).all(axis=1)])
    options = {"area": "all", "resolution": "33cm", "set": {"checks": 1, "rate": 1e-5}}
    geocount.train(path, tmp_path / "run", labels=layer(truth), steps=1, **options)
    assert load_model(tmp_path / "run").card.bands == ("red", "green", "blue", "nir", "rededge")
    found = geocount.detect(path, model=tmp_path / "run")
    assert found.attrs["record"]["rasters"][0]["bands"]["rededge"] == 5
    assert f1(xy(found), truth, within=2) > 0.85


def test_a_tuned_model_keeps_its_parents_abilities(site, scene, clean, tmp_path):
    geocount.train(area="all", folds=2, steps=12, set={"checks": 1})
    parent, card = load_model("bundled").card, load_model("geocount-run").card
    assert (card.measures_crowns, card.classes, card.lowest_threshold) == (
        True,
        parent.classes,
        parent.lowest_threshold,
    )
    found = geocount.detect(site / "block & 'one'.tif", model="geocount-run")
    assert found["crown_m"].median() == pytest.approx(clean["crown_m"].median(), rel=0.15)
    # Trees that are a little larger are still counted at the resolution at which the threshold was chosen.
    alike = geocount.detect(write_raster(tmp_path / "alike.tif", scene.pixels, pixel_m=0.17), model="geocount-run")
    assert alike.attrs["summary"]["resolution_m"] == pytest.approx(card.resolution_m, rel=0.03)
    # The same picture, as trees that are nearly twice as large.
    larger = geocount.detect(write_raster(tmp_path / "larger.tif", scene.pixels, pixel_m=0.225), model="geocount-run")
    ratio = larger.attrs["summary"]["resolution_m"] / found.attrs["summary"]["resolution_m"]
    assert ratio > 1.35
    assert len(larger) == pytest.approx(len(scene.points_px), rel=0.04)


def test_a_training_that_does_harm_leaves_the_starting_model(site):
    metrics = geocount.train(area="all", steps=3, set={"checks": 1, "rate": 0.03})
    assert metrics["kept"] == "start"
    assert metrics["taught"]["f1"] < metrics["start"]["f1"] == metrics["scores"]["f1"]
    assert f"{metrics['taught']['f1']:.3f}" in metrics["comparison"]
    kept, start = load_model("geocount-run").weights(), load_model("bundled").weights()
    assert all(np.array_equal(kept[name], start[name]) for name in start)


def test_edits_in_the_run_folder_survive_and_two_commands_cannot_share_it(site):
    options, run = {"area": "all", "steps": 1, "set": {"checks": 1}}, site / "geocount-run"
    geocount.train(**options)
    edited = geopandas.read_file(run / "labelled.gpkg").assign(note="mine")
    edited.to_file(run / "labelled.gpkg")
    (run / "report.html").write_text("my notes")
    geocount.train(overwrite=True, seed=1, **options)
    assert [name for name in listing(run) if "backup" in name] == ["labelled.backup-1.gpkg", "report.backup-1.html"]
    assert geopandas.read_file(run / "labelled.backup-1.gpkg")["note"].tolist() == ["mine"]

    with claim(run), ThreadPoolExecutor(1) as pool, pytest.raises(geocount.GeocountError, match="another geocount"):
        pool.submit(geocount.train, overwrite=True, **options).result()


def test_validation_can_be_cancelled(site, monkeypatch):
    progress, finished, find = geocount.Progress(), [], Finder.find

    def cancelling(*arguments):
        progress.cancel()
        finished.append(find(*arguments))

    monkeypatch.setattr(Finder, "find", cancelling)
    with pytest.raises(geocount.Cancelled):
        geocount.train(area="all", steps=1, progress=progress)
    assert not finished


@pytest.mark.parametrize("hard_share", [0, 0.5])
def test_batches_are_the_same_on_any_number_of_threads(hard_share):
    def drawn(thread_count):
        passes, threads, batches = Passes(40, 4, hard_share, seed=0), set(), []

        def samples(step):
            threads.add(threading.get_ident())
            time.sleep(0.002)
            return [(index, rng.random()) for index, rng in passes.draws(step)]

        objective = Objective(samples, passes, None, None, None, None)
        for step, batch in enumerate(islice(batches_from(0, objective, thread_count), 50)):
            passes.record(step, [value for _, value in batch])
            batches.append(batch)
        return batches, len(threads)

    (alone, _), (shared, thread_count) = drawn(1), drawn(4)
    assert shared == alone
    assert thread_count > 2


def test_norms_can_be_kept_from_channels_last_input():
    network, layouts = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)), []
    images = torch.randn(2, 8, 8, 3).permute(0, 3, 1, 2)
    network[1].register_forward_hook(lambda _, inputs, __: layouts.append(inputs[0].is_contiguous()))
    before = network(images)
    feed_norms_contiguously(network)
    assert torch.allclose(network(images), before, atol=1e-5)
    assert layouts == [False, True]
