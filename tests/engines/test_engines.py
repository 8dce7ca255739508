import os
import sys
from contextlib import closing

import numpy as np
import pytest
import rasterio
import torch
from helpers import f1, python, write_raster, xy
from rasterio.enums import Resampling

import geocount
from geocount.engines import compiled, devices
from geocount.engines.loading import open_engine
from geocount.model.file import load_model
from geocount.points.detections import Detections
from geocount.raster import overviews, reader


def test_the_compiled_engine_finds_the_points_of_torch(scene):
    tiles = [scene.pixels[::2, ::2][:384, :448], scene.pixels[:64, :320], np.full((32, 32, 3), 114, "uint8")]
    with (
        closing(open_engine(load_model(), "cpu", compiled=True)) as fast,
        closing(open_engine(load_model(), "cpu")) as plain,
    ):
        assert "OpenVINO" in fast.description
        assert "OpenVINO" not in plain.description
        ours, theirs = (Detections.concatenate(engine.find(tiles, 0.5)) for engine in (fast, plain))
    assert len(ours) > 100
    assert f1(ours.xy, theirs.xy, within=0.5) >= 0.99


def test_a_warm_detect_needs_no_torch_and_no_detect_opens_a_connection(ortho, clean, tmp_path):
    code = (
        "import sys, geocount;"
        "sys.addaudithook(lambda event, _: event.startswith(('socket.', 'urllib.', 'os.fork')) and print(event));"
        "print(len(geocount.detect(sys.argv[1], device='cpu')), 'torch' in sys.modules)"
    )
    # As on a user's machine, where nothing else keeps OpenVINO quiet.
    hushing = ("CI", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_OFFLINE")
    environment = {name: value for name, value in os.environ.items() if name not in hushing}
    environment |= {"GEOCOUNT_CACHE": str(tmp_path), "HOME": str(tmp_path)}
    for compiles in (True, False):
        words = python(code, ortho, env=environment, check=True).stdout.split()
        assert [word for word in words if word not in ("socket.__new__", "socket.bind", "socket.gethostname")] == [
            str(len(clean)),
            str(compiles),
        ]


def test_a_cache_that_cannot_be_written_costs_only_time(ortho, clean, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GEOCOUNT_CACHE", str(tmp_path / "file/cache"))
    assert len(geocount.detect(ortho, device="cpu")) == len(clean)


@pytest.mark.parametrize("suffix", [".bin", ".xml"])
def test_a_damaged_cache_is_rebuilt(suffix, tmp_path):
    compiled._Graphs(tmp_path)  # which switches the telemetry off
    import openvino
    from openvino import opset16

    exports = []

    def export():
        exports.append(1)
        given = opset16.parameter([4], openvino.Type.f32)
        return openvino.Model([opset16.add(given, np.arange(4, dtype="float32"))], [given])

    def answer():
        return compiled._Graphs(tmp_path).compiled("key", export, {})(np.ones(4, "float32"))[0].tolist()

    assert answer() == answer() == [1, 2, 3, 4]
    assert len(exports) == 1
    (part,) = tmp_path.glob(f"*{suffix}")
    for damaged in (b"", bytes(part.stat().st_size)):
        part.write_bytes(damaged)
        assert answer() == answer() == [1, 2, 3, 4]
    assert len(exports) == 3


def test_torch_counts_where_the_engine_cannot_be_built(ortho, clean, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("GEOCOUNT_CACHE", str(tmp_path))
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
    monkeypatch.setattr(overviews, "_WORTH_PX", 0)
    used, read = set(), reader.read_by_cells
    monkeypatch.setattr(reader, "read_by_cells", lambda *given: used.add(given[2].factor) or read(*given))
    pixels = scene.pixels.repeat(2, axis=0).repeat(2, axis=1)[:-1, :-3]
    path = write_raster(tmp_path / "a.tif", pixels[::-1] if stale else pixels, pixel_m=0.0625, tiled=True, **layout)
    if resampling:
        with rasterio.open(path, "r+") as file:
            file.build_overviews([2, 4, 8], resampling)
            file.write(pixels.transpose(2, 0, 1))
    trees = geocount.detect(path, resolution="25cm")
    assert max(used, default=None) == factor
    assert f1(xy(trees), xy(clean), within=0.5) >= 0.98
