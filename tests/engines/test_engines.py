import os
import sys
import zipfile
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import torch
from helpers import f1, python, write_raster, xy
from rasterio.enums import Resampling

import geocount
from geocount.engines import devices, graphs
from geocount.engines.loading import open_engine
from geocount.model.file import load_model, pack_model
from geocount.points.detections import Detections
from geocount.points.matching import match
from geocount.raster import reader


@pytest.mark.parametrize("name", ["bundled", "large"])
def test_the_shipped_graphs_find_the_points_of_torch(name, scene, encoder, monkeypatch):
    """If this fails after a change to the networks, run examples/export_graphs.py."""
    monkeypatch.delattr(torch.export, "export")
    model, pixels = replace(load_model(name), encoder_source=encoder), scene.pixels[::3, ::3]
    tiles = [pixels[:256, :288], pixels[:64, :224], np.full((32, 32, 3), 114, "uint8")]
    if name == "large":
        tiles = [pixels[:160, :160], pixels[-160:, -160:]]
    with closing(open_engine(model, "cpu", compiled=True)) as fast, closing(open_engine(model, "cpu")) as plain:
        assert "OpenVINO" in fast.description
        assert "OpenVINO" not in plain.description
        ours, theirs = (Detections.concatenate(engine.find(tiles, 0.5)) for engine in (fast, plain))
    assert len(ours) > 100
    assert f1(ours.xy, theirs.xy, within=0.5) >= 0.98
    pairs = match(ours.xy, theirs.xy, 0.5)
    for column in ("score", "crown", "class_chances"):
        assert np.median(getattr(ours[pairs.found], column) / getattr(theirs[pairs.label], column)) == pytest.approx(
            1, abs=0.02
        )


def test_even_a_first_detect_needs_no_torch_and_no_detect_opens_a_connection(ortho, clean, tmp_path):
    code = (
        "import sys, geocount;"
        "sys.addaudithook(lambda event, _: event.startswith(('socket.', 'urllib.', 'os.fork')) and print(event));"
        "print(len(geocount.detect(sys.argv[1], device='cpu')), 'torch' in sys.modules)"
    )
    # As on a user's machine, where nothing else keeps OpenVINO quiet.
    hushing = ("CI", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_OFFLINE")
    environment = {name: value for name, value in os.environ.items() if name not in hushing}
    environment |= {"GEOCOUNT_CACHE": str(tmp_path), "HOME": str(tmp_path)}
    words = python(code, ortho, env=environment, check=True).stdout.split()
    harmless = ("socket.__new__", "socket.bind", "socket.gethostname")
    assert [word for word in words if word not in harmless] == [str(len(clean)), "False"]


def test_a_cache_that_cannot_be_written_costs_only_time(ortho, clean, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GEOCOUNT_CACHE", str(tmp_path / "file/cache"))
    assert len(geocount.detect(ortho, device="cpu")) == len(clean)


def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("GEOCOUNT_CACHE", str(tmp_path))
    card = load_model().card
    graphs.compiled_points(card, 1)
    (kept,) = tmp_path.glob("*/*.zip")
    sound = kept.read_bytes()
    for damaged in (b"", sound[:1000] + bytes(100) + sound[1100:]):
        kept.write_bytes(damaged)
        monkeypatch.setattr(graphs, "_recent", {})
        assert graphs.compiled_points(card, 1).outputs
        assert zipfile.ZipFile(kept).testzip() is None


def test_weights_that_do_not_fit_their_card_are_refused(ortho, tmp_path):
    model = load_model()
    pack_model(model.card, model.weights() | {"head.bias": np.zeros(5, "float32")}).save(tmp_path / "odd.safetensors")
    with pytest.raises(geocount.GeocountError, match="do not fit its card"):
        geocount.detect(ortho, model=tmp_path / "odd.safetensors")


def test_torch_counts_where_the_engine_cannot_be_built(ortho, clean, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("GEOCOUNT_CACHE", str(tmp_path))
    monkeypatch.setattr(graphs, "SHIPPED_GRAPHS", tmp_path)
    monkeypatch.delattr(torch.export, "export")
    trees = geocount.detect(ortho, device="cpu")
    assert f1(xy(trees), xy(clean), within=0.2) >= 0.99
    assert ["so torch counts" in record.message for record in caplog.records] == [True]


def test_a_card_that_torch_has_no_code_for_is_left_out(monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(devices, "_can_compute", devices._can_compute.__wrapped__)
    assert devices.find_devices("auto") == [torch.device("cpu")]
    assert "no kernel image" in caplog.text
    with pytest.raises(geocount.GeocountError, match="use one of cpu"):
        devices.find_devices("cuda")


def test_torch_does_the_work_where_openvino_is_not_installed(ortho, clean, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    trees = geocount.detect(ortho)
    assert "OpenVINO" not in trees.attrs["summary"]["device"]
    assert f1(xy(trees), xy(clean), within=0.2) >= 0.99


@pytest.mark.parametrize(
    ("layout", "resampling", "stale", "factor"),
    [
        ({"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90}, None, False, 4),
        ({"compress": "deflate"}, Resampling.average, False, 2),
        ({}, Resampling.average, True, None),
    ],
)
def test_a_reduced_version_is_read_only_if_it_shows_the_same_trees(
    layout, resampling, stale, factor, scene, clean, tmp_path, monkeypatch
):
    monkeypatch.setattr(reader, "_WORTH_REDUCING_PX", 0)
    used, composer = set(), reader.Composer
    monkeypatch.setattr(reader, "Composer", lambda *given: used.add(given[1] and given[1].factor) or composer(*given))
    pixels = scene.pixels.repeat(2, axis=0).repeat(2, axis=1)[:-1, :-3]
    path = write_raster(tmp_path / "a.tif", pixels[::-1] if stale else pixels, pixel_m=0.0625, tiled=True, **layout)
    if resampling:
        with rasterio.open(path, "r+") as file:
            file.build_overviews([2, 4, 8], resampling)
            file.write(pixels.transpose(2, 0, 1))
    trees = geocount.detect(path, resolution="25cm")
    assert max(filter(None, used), default=None) == factor
    assert f1(xy(trees), xy(clean), within=0.5) >= 0.98
