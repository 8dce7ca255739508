import json
import subprocess
import sys
import threading

import pytest
from helpers import GEOCOUNT, cli, listing

import geocount


def test_json_progress_is_one_event_a_line_and_never_goes_back(large, tmp_path):
    result = cli("detect", large, tmp_path / "gone.tif", "-o", f"{tmp_path}/out/", "--progress", "json", "--json")
    events = [json.loads(line) for line in result.stderr.splitlines()]
    fractions = [event["fraction"] for event in events if event["event"] == "progress"]
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert sum(0.2 < fraction < 0.8 for fraction in fractions) >= 2
    assert events[-1]["event"] == "error"
    assert "gone.tif does not exist" in events[-1]["message"]
    assert json.loads(result.stdout)["count"] > 1000


def test_cancelling_from_another_thread_keeps_the_finished_work(large, tmp_path, caplog):
    def listen(event):
        if event.fraction > 0.3 and not event.finished:
            canceller = threading.Thread(target=progress.cancel)
            canceller.start()
            canceller.join()

    progress = geocount.Progress(listen)
    with pytest.raises(geocount.Cancelled):
        geocount.detect(large, tmp_path / "t.gpkg", progress=progress)
    assert listing(tmp_path) == [".t.gpkg.resume"]
    with caplog.at_level("INFO", "geocount"):
        assert geocount.detect(large, tmp_path / "t.gpkg").equals(geocount.detect(large))
    assert "Resuming" in caplog.text


def test_there_may_be_no_stderr(ortho, clean, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert len(geocount.detect(ortho, progress=True)) == len(clean)


def test_a_command_prints_nothing_as_it_exits(ortho, clean, tmp_path):
    done = subprocess.run([*GEOCOUNT, "detect", ortho, "-o", tmp_path / "t.gpkg", "-v"], capture_output=True, text=True)
    assert f"{len(clean)} trees" in done.stdout
    assert "Warning" not in done.stderr
