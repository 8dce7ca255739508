"""A model tells nothing of its ground, and yet folds never start from one that has seen theirs."""

import json
import shutil
from dataclasses import replace

import pytest
from helpers import STORED, layer, to_map, write_raster

import geocount
from geocount.model.file import load_model, pack_model
from geocount.raster.header import read_header
from geocount.raster.mosaic import open_mosaic
from geocount.raster.sources import Source
from geocount.training.cards import provenance
from geocount.training.data.lineage import fingerprint
from geocount.training.settings import Settings
from geocount.training.start import Start, choose_start

QUICK = {"area": "all", "steps": 1, "set": {"checks": 1, "batch": 2}}
ELSEWHERE = [{"pixels": "other", "bounds": [10, 50, 10.1, 50.1]}]


def scenes_of(path):
    return [fingerprint(open_mosaic([read_header(Source(str(path)))]))]


def fold_start(model, scenes):
    return choose_start(model, "swift", None).blind_to(scenes, "swift").name


@pytest.fixture(scope="module")
def run(ortho, tmp_path_factory):
    """Trained on from a model of version 1, whose card names its rasters and their bounds."""
    folder = tmp_path_factory.mktemp("client")
    parent = shutil.copy(STORED, folder / "secret estate.safetensors")
    geocount.train(ortho, folder / "run", init=parent, **QUICK)
    return folder / "run"


def test_the_card_holds_no_name_place_or_fingerprint(run, ortho):
    parent, card = load_model(STORED).card, load_model(run).card
    assert "estate.tif" in parent.provenance["rasters"]
    assert card.scenes == ()
    assert set(card.provenance) == {"geocount", "init", "init_sha256", "labels", "augment", "seed", "steps", "settings"}
    secrets = [
        "secret",
        "client",
        "ortho",
        "estate",
        *(scene["pixels"] for scene in (*parent.scenes, *scenes_of(ortho))),
    ]
    assert not [secret for secret in secrets if secret.encode() in load_model(run).content]
    assert json.loads((run / "lineage.json").read_text())["scenes"][-1]["raster"] == "ortho.tif"


def test_a_kept_start_and_a_setting_tell_nothing_either():
    start = Start.from_model(load_model(STORED))
    told = provenance(start, Settings("cedirnet", changes={"localizer_file": "/clients/estate/l1.safetensors"}))
    content = start.unchanged(told).content
    assert (b"estate" in content, b"bounds" in content, b"model-0.1" in content) == (False, False, False)


def test_the_run_folder_tells_which_ground_was_seen(run, ortho, scene, tmp_path):
    clip = scenes_of(write_raster(tmp_path / "renamed clip.tif", scene.pixels[:600]))
    for model in (run, run / "model.safetensors", shutil.copytree(run, tmp_path / "moved")):
        assert fold_start(model, clip) == "imagenet"
        assert fold_start(model, ELSEWHERE) == str(model)
    # The parent's ground, in its own file and in its child's folder.
    for model in (STORED, run):
        assert fold_start(model, list(load_model(STORED).card.scenes[:1])) == "imagenet"
    assert fold_start(STORED, ELSEWHERE) == str(STORED)


def test_folds_do_not_trust_a_model_whose_ground_is_unknown(run, ortho, tmp_path, caplog):
    alone = shutil.copy(run / "model.safetensors", tmp_path)
    assert fold_start(alone, ELSEWHERE) == "imagenet"
    assert "only its run folder could tell" in caplog.text

    geocount.train(ortho, tmp_path / "child", init=alone, **QUICK)
    assert fold_start(tmp_path / "child", ELSEWHERE) == "imagenet"

    swapped, model = shutil.copytree(run, tmp_path / "swapped"), load_model(run)
    pack_model(replace(model.card, provenance={}), model.weights()).save(swapped / "model.safetensors")
    assert fold_start(swapped, ELSEWHERE) == "imagenet"


def test_train_passes_over_a_start_that_saw_the_ground(run, scene, tmp_path, monkeypatch, caplog):
    clip = write_raster(tmp_path / "renamed clip.tif", scene.pixels[:600])
    # With the model hub switched off, as in all tests, reaching for ImageNet weights is an error.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    with pytest.raises(geocount.GeocountError, match="ImageNet weights of"):
        geocount.train(clip, tmp_path / "again", labels=layer(to_map(scene.points_px)), init=run, folds=2, steps=1)
    assert "was trained on this ground" in caplog.text
