import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import geopandas
import pytest
from helpers import GEOCOUNT, listing, python, write_raster

import geocount
from geocount.detection.schedule import runner
from geocount.detection.schedule.journal import Journal


@pytest.fixture(scope="module")
def expected(large):
    return geocount.detect(large)


@pytest.fixture
def searched(monkeypatch):
    """The chunks that were really searched."""
    chunks, search = [], runner.search
    monkeypatch.setattr(runner, "search", lambda task, *rest: chunks.append(task.chunks) or search(task, *rest))
    return chunks


def run_until_the_disk_is_full(rasters, output, chunks):
    put, saved = Journal.put, []

    def fill_up(*arguments):
        if len(saved) == chunks:
            raise OSError(errno.ENOSPC, "No space left on device")
        saved.append(put(*arguments))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(Journal, "put", fill_up)
        geocount.detect(rasters, output)


def test_a_killed_run_resumes_and_gives_the_same_points(large, expected, tmp_path, searched):
    output = tmp_path / "t.gpkg"
    code = """if True:
        import os, sys, geocount
        from geocount.detection.schedule.journal import Journal
        put = Journal.put
        Journal.put = lambda *arguments: (put(*arguments), os._exit(9))
        sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(1))
        geocount.detect(*sys.argv[1:])
    """
    assert python(code, large, output).returncode == 9, "detect touched the network, or failed"
    assert not output.exists()
    assert geocount.detect(large, output).equals(expected)
    resumed = len(searched)
    geocount.detect(large, output, overwrite=True)
    assert resumed == (len(searched) - resumed) - 1
    assert listing(tmp_path) == ["t.gpkg", "t.qml"]


@pytest.mark.parametrize("change", ["threshold", "pixels", "model", "damaged journal"])
def test_work_from_another_input_model_or_setting_is_not_reused(change, large, tmp_path, caplog):
    from dataclasses import replace

    from geocount.model.file import load_model, pack_model

    raster, options = shutil.copy(large, tmp_path), {}
    run_until_the_disk_is_full(raster, tmp_path / "t.gpkg", 2)
    if change == "threshold":
        options["threshold"] = 0.1
    elif change == "pixels":
        before = os.stat(raster)  # noqa: PTH116
        with open(raster, "r+b") as file:  # noqa: PTH123
            file.seek(500_000)
            file.write(bytes(1000))
        os.utime(raster, ns=(before.st_atime_ns, before.st_mtime_ns + (sys.platform == "win32") * 1000))
    elif change == "model":
        model = load_model()
        options["model"] = tmp_path / "m.safetensors"
        pack_model(replace(model.card, spacing_px=40), model.weights()).save(options["model"])
    else:
        for entry in tmp_path.glob(".*/*.npz"):
            entry.write_bytes(entry.read_bytes()[:200])
    with caplog.at_level("INFO", "geocount"):
        geocount.detect(raster, tmp_path / "t.gpkg", **options)
    assert "Resuming" not in caplog.text


def test_a_batch_resumes_past_the_outputs_that_it_wrote(large, expected, scene, tmp_path, caplog):
    rasters = [write_raster(tmp_path / "small.tif", scene.pixels[:200, :200]), large]
    put = Journal.put

    def fill_up_after_the_small_one(journal, key, found):
        if sum(map(len, found.trees)) > 200:  # a chunk of the large one
            while not (tmp_path / "out/small.gpkg").exists():
                time.sleep(0.01)
            raise OSError(errno.ENOSPC, "No space left on device")
        put(journal, key, found)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(Journal, "put", fill_up_after_the_small_one)
        geocount.detect(rasters, f"{tmp_path}/out/")
    assert (tmp_path / "out/small.gpkg").exists()
    with caplog.at_level("INFO", "geocount"):
        geocount.detect(rasters, f"{tmp_path}/out/")
    assert "Resuming" in caplog.text
    assert geopandas.read_file(tmp_path / "out/large.gpkg").geometry.equals(expected.geometry)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_cleanly_and_keeps_the_finished_chunks(large, tmp_path):
    command = [*GEOCOUNT, "detect", large, "-o", tmp_path / "t.gpkg", "--resolution", "10cm", "-q"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 - a background shell ignores it
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore) as process:
        while not list(tmp_path.glob(".*/*.npz")) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        message = process.stderr.read()
    assert process.returncode == 130
    assert message.strip().startswith("Stopped")
    assert listing(tmp_path) == [".t.gpkg.resume"]
