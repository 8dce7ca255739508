import errno
import shutil
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import geopandas
import pytest
from helpers import layer, listing, python

import geocount
from geocount.errors import OutputError
from geocount.files import claim, remove_output, replacing, scratch_beside, set_aside, write_output
from geocount.vector.record import read_record
from geocount.vector.writing import FORMATS, write_layer

FEW = layer([(400_000, 7_000_000), (400_009, 7_000_000)]).assign(id=[1, 2], score=0.5)
RECORD = {"format_version": 1, "count": 2, "rasters": [], "settings": {"area": None}}
HOLD = """
import pathlib, sys
from geocount.files import claim
with claim(pathlib.Path(sys.argv[1])):
    print("claimed", flush=True)
    sys.stdin.read()
"""


def backups(folder):
    return [name for name in listing(folder) if ".backup-" in name]


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_untouched_output_is_replaced_without_a_backup_even_after_a_move(suffix, tmp_path):
    (tmp_path / "old").mkdir()
    write_layer(FEW, tmp_path / "old" / f"t{suffix}", record=RECORD)
    moved = shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copyfile)
    assert write_layer(FEW[:1], moved / f"t{suffix}", record=RECORD) is None
    assert listing(moved) == listing(tmp_path / "old")


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_output_that_geocount_cannot_vouch_for_is_kept_with_its_record(suffix, tmp_path, monkeypatch):
    path = tmp_path / f"t{suffix}"
    with monkeypatch.context() as other_computer:  # as good as an earlier release
        other_computer.setenv("GEOCOUNT_CACHE", str(tmp_path / "elsewhere"))
        write_layer(FEW.assign(score=0.123), path, record=RECORD)
    backup = write_layer(FEW[:1], path, record={**RECORD, "count": 1})
    assert backup == tmp_path / f"t.backup-1{suffix}"
    assert (read_record(backup)["count"], read_record(path)["count"]) == (2, 1)
    assert geocount.evaluate(backup, FEW, within=0.1)["hits"] == 2


def test_an_edit_to_only_the_attributes_of_a_shapefile_is_kept(tmp_path):
    write_layer(FEW.assign(note="aaa"), tmp_path / "t.shp")
    (tmp_path / "t.dbf").write_bytes((tmp_path / "t.dbf").read_bytes().replace(b"aaa", b"ill"))
    kept = geopandas.read_file(write_layer(FEW, tmp_path / "t.shp"))
    assert (kept["note"].tolist(), kept.crs) == (["ill", "ill"], FEW.crs)


def test_detect_keeps_hand_edits_in_a_file_and_in_a_folder(ortho, clean, tmp_path):
    for output, path in ((tmp_path / "t.gpkg",) * 2, (f"{tmp_path}/all/", tmp_path / "all/ortho.gpkg")):
        geocount.detect(ortho, output)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"DELETE FROM {path.stem} WHERE id > 5")
        for _ in range(2):
            geocount.detect(ortho, output, overwrite=True)
        (backup,) = backups(path.parent)
        assert len(geopandas.read_file(path.parent / backup, layer=path.stem)) == 5
        assert len(geopandas.read_file(path, layer=path.stem)) == len(clean)


def test_opening_a_geopackage_in_qgis_is_no_edit(qgis_python, tmp_path):
    path = tmp_path / "t.gpkg"
    write_layer(FEW, path, style="trees", record=RECORD)
    before = path.read_bytes()
    look = """
import os, sys
os.environ["QT_QPA_PLATFORM"] = "offscreen"
from qgis.core import QgsApplication, QgsVectorLayer
app = QgsApplication([], False)
app.initQgis()
layer = QgsVectorLayer(sys.argv[1])
assert layer.startEditing() and len(list(layer.getFeatures())) == 2 and layer.rollBack()
del layer
app.exitQgis()
"""
    subprocess.run([qgis_python, "-c", look, path], check=True, capture_output=True)
    assert path.read_bytes() != before
    assert write_layer(FEW[:1], path) is None


def test_each_version_of_someones_work_is_kept_once(tmp_path):
    path = tmp_path / "report [1].html"
    path.write_text("first")
    assert set_aside(path) == write_output(path, b"ours")
    path.write_text("second")
    with replacing(path) as draft:
        draft.write_text("ours again")
    assert remove_output(path) is None
    path.write_text("third")
    remove_output(path)
    assert [(tmp_path / name).read_text() for name in listing(tmp_path)] == ["first", "second", "third"]


def test_a_cache_that_cannot_be_written_costs_only_a_backup(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GEOCOUNT_CACHE", str(tmp_path / "file/cache"))
    write_output(tmp_path / "a.txt", b"one")
    assert write_output(tmp_path / "a.txt", b"two").read_bytes() == b"one"


def test_drafts_are_made_in_a_folder_with_ordinary_permissions(tmp_path):
    """On Windows a file keeps, after a rename, the permissions of the folder that it was made in."""
    (tmp_path / "ordinary").mkdir()
    with scratch_beside(tmp_path / "t") as folder:
        assert stat.S_IMODE(folder.stat().st_mode) == stat.S_IMODE((tmp_path / "ordinary").stat().st_mode)


def test_a_second_command_is_refused_until_the_first_is_killed(ortho, tmp_path):
    path = tmp_path / "ortho.gpkg"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, path], **pipes) as first:
        first.stdout.readline()
        for output in (path, tmp_path):
            with pytest.raises(OutputError, match=r"ortho\.gpkg is being written by another"):
                geocount.detect(ortho, output, overwrite=True)
        with pytest.raises(OutputError, match="being written by another"):
            geocount.evaluate(FEW, FEW, path, within=1)
        with claim(tmp_path / "another.gpkg"):
            first.kill()
    geocount.detect(ortho, path)
    assert listing(tmp_path) == ["ortho.gpkg", "ortho.qml"]


@pytest.mark.parametrize("name", ["t.gpkg", "."])
def test_of_commands_that_start_together_exactly_one_gets_the_output(name, tmp_path):
    together = Barrier(6)

    def command(_):
        together.wait()
        try:
            with claim(tmp_path / name), claim(tmp_path / name):
                together.wait()
                return True
        except OutputError:
            together.wait()
            return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(command, range(6))) == 1
    assert listing(tmp_path) == []


@pytest.mark.skipif(sys.platform == "win32", reason="sets a POSIX limit")
def test_more_outputs_can_be_claimed_than_files_can_be_open(tmp_path):
    code = """
import pathlib, resource, sys
from geocount.files import claim
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
with claim(*(pathlib.Path(sys.argv[1], f"{number}.gpkg") for number in range(500))):
    print("claimed")
"""
    assert python(code, tmp_path).stdout == "claimed\n"


@pytest.mark.skipif(sys.platform == "win32", reason="imitates a POSIX network drive")
def test_a_drive_without_locks_can_still_be_written_to(tmp_path, monkeypatch, caplog):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    assert geocount.evaluate(FEW, FEW, tmp_path / "t.csv", within=1)["hits"] == 2
    assert "without locks" in caplog.text
