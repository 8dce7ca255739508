"""The panel, from a count to a survey."""

import os
import time
from pathlib import Path

from qgis import utils
from qgis.core import QgsApplication, QgsCoordinateReferenceSystem, QgsSettings
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication, QProgressBar
from user import (
    add_raster,
    bare_ground,
    button,
    canvas,
    click,
    dock,
    finish,
    key,
    on_disk,
    press,
    project,
    screenshot,
    shown,
    stand_in,
    text,
    wait_until,
)

YELLOW = "#ffe600"


def run(button_text):
    press(button_text)
    assert finish() < 1, "QGIS froze"


def count_review_and_teach(raster):
    add_raster(raster)
    folder = Path(f"{raster}-geocount")
    assert not button("Teach").isEnabled()
    canvas.zoomByFactor(0.6)
    view = canvas.extent()
    run("Count this view")
    before = shown("Trees")
    count = before.featureCount()
    assert text("count").startswith(f"{count} trees on "), text("message")
    assert "Verdict: reliable" in text("count")
    assert view.contains(before.extent()) and before.extent().width() > 0.8 * view.width()
    assert before.renderer().symbol().color().name() == YELLOW

    run("Review")
    assert dock().stepper.isVisible(), text("message")
    click(bare_ground(), shown("Review trees"))
    key("Z", Qt.KeyboardModifier.ControlModifier)
    for _ in range(4):
        key("Return")
    screenshot("patch")

    run("Teach")
    after = shown("Trees")
    assert text("lesson").startswith(f"Before teaching: {count} (blue rings). After: {after.featureCount()}."), text(
        "message"
    )
    assert "F1" in text("lesson")
    assert shown("Trees before teaching") is before
    assert view.contains(after.extent())
    assert canvas.extent().contains(after.extent())
    screenshot("taught")
    assert str(folder / "model-1") in diagnostics().rpartition(" detect ")[2]

    # The panel takes up its work again in a new project.
    lesson = text("lesson")
    project.clear()
    assert text("lesson") == ""
    add_raster(raster)
    assert text("lesson") == lesson
    assert button("Count with the taught model").isChecked()
    press("Review")
    assert dock().stepper.title().startswith("Patch 5 of ")

    # Another round, while QGIS has the file open, keeps what was clicked.
    click(bare_ground(), shown("Review trees"))
    key("Return")
    run("More patches")
    assert text("plot").startswith("5 of "), text("message")
    assert not text("message"), text("message")
    assert shown("Patches").source().startswith(str(folder / "review-2.gpkg"))
    assert on_disk(folder / "review-2.gpkg", "SELECT max(round) FROM patches") == 2
    assert on_disk(folder / "review-2.gpkg", "SELECT count(*) FROM trees WHERE score IS NULL") == 1


def survey_and_audit(raster):
    add_raster(raster)
    run("Count all")
    count = shown("Trees").featureCount()
    run("Survey")
    assert f"{shown('Gaps').featureCount()} gaps" in text("survey"), text("message")
    screenshot("survey")

    press("Audit")
    assert dock().stepper.title().startswith("Plot 1 of "), text("message")
    for _ in range(shown("Audit plots").featureCount()):
        key("Return")
    click(bare_ground(), shown("Trees"))
    screenshot("audit")
    run("Estimate total")
    assert f"Audit: {count + 1} trees, with a 95% interval" in text("survey"), text("message") + text("survey")
    assert shown("Trees").featureCount() == count + 1
    assert on_disk(f"{raster}-geocount/survey-2/survey.gpkg", "SELECT min(checked) FROM audit") == 1
    screenshot("estimate")


def cancel(raster, folder):
    """The command ignores Ctrl-C and has a child, as one that is busy in a library may."""
    progress = '{"event": "progress", "stage": "Detecting", "fraction": 0.42}'
    stand_in(folder, f"trap '' INT\n/bin/sleep 600 &\necho $$ $! > '{folder}/pids'\necho '{progress}' >&2\nwait")
    add_raster(raster)
    for stop in (lambda: (press("Cancel"), finish()), lambda: utils.unloadPlugin("geocount")):
        press("Count all")
        wait_until(lambda: (text("stage"), dock().findChild(QProgressBar).text()) == ("Detecting", "42%"))
        assert not button("Count all").isEnabled()
        pids = Path(folder, "pids").read_text().split()
        assert all(map(is_running, pids))
        started = time.monotonic()
        stop()
        wait_until(lambda pids=pids: not any(map(is_running, pids)))
        assert time.monotonic() - started < 1
        if "geocount" in utils.plugins:
            assert text("message") == "Cancelled."
    QTest.qWait(50)
    assert utils.loadPlugin("geocount") and utils.startPlugin("geocount")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def problems(raster, folder):
    press("Count all")
    assert "drag your orthomosaic into QGIS" in text("message")

    layer = add_raster(raster)
    own_crs = layer.crs()
    layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32631"))
    press("Count all")
    assert "has another CRS in QGIS than in its file" in text("message")
    layer.setCrs(own_crs)

    canvas.setCenter(layer.extent().center().project(1000, 90))
    run("Count this view")
    assert "does not overlap" in text("message") and "\n" not in text("message")

    stand_in(folder, f"/usr/bin/env > '{folder}/environment'\necho MemoryError >&2\nexit 3")
    run("Count all")
    assert text("message").startswith("geocount stopped with code 3 (MemoryError)")
    passed = dict(line.partition("=")[::2] for line in Path(folder, "environment").read_text().splitlines())
    assert not {"PYTHONHOME", "PYTHONPATH", "PYTHONEXECUTABLE", "PROJ_LIB", "GDAL_DATA", "SSL_CERT_FILE"} & set(passed)
    assert (passed["PATH"], passed["GEOCOUNT_MODEL"]) == ("/bin", "bundled")
    report = diagnostics()
    assert all(fact in report for fact in ("QGIS ", "geocount, version", "PYTHONHOME", "MemoryError", "vôo 1.tif"))

    # A plugin from someone else's ZIP points at no program here, and falls back on PATH.
    pointer = Path(QgsApplication.qgisSettingsDirPath(), "python/plugins/geocount/command.json")
    installed = pointer.read_text()
    try:
        pointer.write_text('["/elsewhere/python"]')
        QgsSettings().remove("geocount")
        run("Count all")
        assert text("message").startswith("The geocount program was not found; install")
        os.environ["PATH"] = folder
        Path(folder, "geocount").write_text("#!/bin/sh\necho geocount, version 0.1.0")
        run("Count all")
        assert "is geocount 0.1.0, but this plugin needs" in text("message")
    finally:
        pointer.write_text(installed)


def diagnostics():
    press("Copy diagnostics")
    return QApplication.clipboard().text()
