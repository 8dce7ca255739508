import json
import shutil

import geopandas
import numpy as np
import pytest
import shapely
from helpers import cli, f1, layer, listing, to_map, write_raster, xy

import geocount
from geocount.model.file import load_model
from geocount.synthetic.plantation import render
from geocount.training.data import sampler
from geocount.training.output.run_folder import RunFolder
from geocount.training.selection import THRESHOLDS, choose_threshold


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sampler, "_BATCH_PX", 4 * 128**2)


@pytest.fixture
def site(ortho, tmp_path, monkeypatch):
    """The current folder holds one labelled raster."""
    for suffix in (".tif", ".gpkg"):
        shutil.copy(ortho.with_suffix(suffix), tmp_path / f"block & 'one'{suffix}")
    monkeypatch.chdir(tmp_path)
    return tmp_path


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


def test_folds_never_start_from_a_model_that_saw_the_ground(site, scene, caplog):
    model = geocount.train(steps=1)["model"]
    clip = write_raster(site / "renamed clip.tif", scene.pixels[:600])
    # With the model hub switched off, as in all tests, reaching for ImageNet weights is an error.
    with pytest.MonkeyPatch.context() as patch, pytest.raises(geocount.GeocountError, match="ImageNet weights of"):
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(site / "cache"))
        geocount.train(clip, "again", labels=layer(to_map(scene.points_px)), init=model, folds=2, steps=1)
    assert "was trained on this ground" in caplog.text


def test_ctrl_c_keeps_a_model_and_the_resumed_run_equals_an_unbroken_one(site, monkeypatch):
    options = {"steps": 4, "area": "all", "device": "cpu"}
    geocount.train(output="unbroken", **options)
    keep, kept, steps, batch = RunFolder.keep, [], [], sampler.Sampler.batch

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
    monkeypatch.setattr(sampler.Sampler, "batch", lambda self, step: steps.append(step) or batch(self, step))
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
    assert metrics["scores"]["f1"] > 0.9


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
    assert scores["f1"] == pytest.approx(metrics["scores"]["f1"], abs=0.01)
    assert metrics["scores"]["f1"] > 0.9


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
