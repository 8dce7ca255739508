import inspect
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas
import pandas
import pytest
import rasterio
from helpers import area, cli, listing, python
from plantings import as_layer, box, plant

import geocount
from geocount.errors import Cancelled
from geocount.progress import Progress
from geocount.runs.run_file import SURVEY_KEYS

ROOT = Path(__file__).parents[2]


def statuses(file, *options):
    done = cli("run", file, "--json", "-q", *options)
    summary = json.loads(done.stdout)
    assert done.exit_code == bool(summary["failed"])
    return {site["site"]: site["status"] for site in summary["sites"]}


def test_a_run_carries_on_past_a_failure_and_redoes_only_what_changed(ortho, clean, tmp_path):
    (tmp_path / "flights").mkdir()
    (tmp_path / "flights/broken.tif").write_bytes(b"not a raster")
    shutil.copy(ortho, tmp_path / "flights/north.tif")
    file, results = tmp_path / "survey.toml", tmp_path / "results"
    file.write_text("\ufeffrasters = 'flights\\*.tif'\r\n", "utf-8")
    assert statuses(file) == {"broken": "failed", "north": "done"}
    assert pandas.read_csv(results / "blocks.csv").groupby("site")["count"].sum().to_dict() == {"north": len(clean)}
    assert "cannot be opened" in pandas.read_csv(results / "sites.csv")["notes"][0]
    record = json.loads((results / "run.json").read_text())
    detected = record["sites"][1]["detect"]
    assert detected["inputs"]["model"]["sha256"] == geocount.info()["sha256"]
    assert (detected["inputs"]["raster"][0]["file"], record["versions"]["geocount"]) == (
        "north.tif",
        geocount.__version__,
    )
    with pytest.raises(geocount.BatchError, match="broken") as failure:
        geocount.run(file)
    assert failure.value.trees.attrs["summary"]["sites"][1]["status"] == "up to date"

    (tmp_path / "flights/broken.tif").unlink()
    trees = results / "north/trees.gpkg"
    geopandas.read_file(trees)[1:].to_file(trees)
    assert geocount.run(file)["count"].sum() == len(clean) - 1
    file.write_text("rasters = 'flights'\nthreshold = 0.45")
    assert statuses(file) == {"north": "done"}
    assert len(geopandas.read_file(results / "north/trees.backup-1.gpkg")) == len(clean) - 1


def test_a_site_follows_an_earlier_one(tmp_path):
    trees = plant("square", 80, size=14).trees
    as_layer(trees).to_file(tmp_path / "2025.gpkg")
    as_layer(trees[abs(trees) > 8] + 2).to_file(tmp_path / "2026.gpkg")
    file = tmp_path / "survey.toml"
    file.write_text('[[site]]\npoints = "2025.gpkg"\n[[site]]\npoints = "2026.gpkg"\nprevious = "2025"')
    assert geocount.run(file)["lost"].sum() == (abs(trees) <= 8).sum()
    assert set(statuses(file).values()) == {"up to date"}
    (tmp_path / "results/2026/report.html").unlink()
    assert statuses(file) == {"2025": "up to date", "2026": "done"}
    as_layer(trees[1:]).to_file(tmp_path / "2025.gpkg")
    assert set(statuses(file).values()) == {"done"}


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        ('rasters = "a.tif"\ntreshold = 0.5\ntile = "big"', ["did you mean 'threshold'", "'tile' cannot be 'big'"]),
        ('[[site]]\nraster = "a.tif"\n[[site]]\nraster = "b.tif"\nblocks = "c.shp"', ["b.tif, given", "c.shp, given"]),
        ('rasters = "*.jp2"', ["*.jp2, given as 'rasters', does not exist"]),
        ('rasters = "C:\\Users\\a.tif"', ["single quotes"]),
        ('rasters = "flights\\north.tif"', ["single quotes"]),
        ('rasters = "a.tif"\nresolution = "25"', ["resolution (auto, native or a size) cannot be '25'"]),
        ('[[site]]\nraster = "a.tif"\noutput = "x"', ["move it above the first [[site]]"]),
        ('[site]\nraster = "a.tif"', ["must be written [[site]]"]),
        ('[[site]]\nraster = "a.tif"\nname = "../up"', ["cannot be called '../up'"]),
        ('[[site]]\nraster = "a.tif"\n[[site]]\nraster = "a.tif"\nname = "A"', ["two sites are called 'A'"]),
        ('rasters = "a.tif"\nmodel = "a.tif"', ["not a geocount model"]),
        ("format_version = 2", ["newer geocount"]),
        ("", ["names no rasters"]),
    ],
)
def test_mistakes_are_named_before_any_work(text, messages, ortho, tmp_path):
    (tmp_path / "a.tif").symlink_to(ortho)
    (tmp_path / "survey.toml").write_text(text)
    done = cli("run", tmp_path / "survey.toml")
    assert (done.exit_code, listing(tmp_path)) == (1, ["a.tif", "survey.toml"])
    for message, line in zip(messages, done.stderr.splitlines(), strict=True):
        assert message in line


def test_files_that_a_run_did_not_write_are_not_replaced(ortho, tmp_path):
    (tmp_path / "blocks.csv").write_text("mine")
    (tmp_path / "survey.toml").write_text(f"rasters = '{ortho}'\noutput = '.'")
    assert "blocks.csv already exists" in cli("run", tmp_path / "survey.toml").stderr
    assert (tmp_path / "blocks.csv").read_text() == "mine"


def test_the_example_runs_on_the_demo_scene(ortho, scene, tmp_path):
    # A smaller scene under the demo's names; test_install.py runs the demo itself.
    for folder in ("examples", "geocount-demo"):
        (tmp_path / folder).mkdir()
    for suffix in (".tif", ".gpkg"):
        shutil.copy(ortho.with_suffix(suffix), tmp_path / f"geocount-demo/plantation{suffix}")
    table = geocount.run(shutil.copy(ROOT / "examples/survey.toml", tmp_path / "examples"))
    assert table["count"].sum() == pytest.approx(len(scene.points_px), rel=0.1)
    assert (tmp_path / "geocount-demo/results/plantation/report.html").exists()


def delete_a_tree(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM trees WHERE id = 5")
    return path.read_bytes()


@pytest.fixture
def project(ortho, tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    shutil.copy(ortho, folder / "north.tif")
    (folder / "survey.toml").write_text("rasters = 'north.tif'")
    assert statuses(folder / "survey.toml") == {"north": "done"}
    return folder


def test_corrected_trees_outlast_a_move_a_copy_and_a_viewer(project, clean, tmp_path):
    corrected = delete_a_tree(project / "results/north/trees.gpkg")
    renamed = project.rename(tmp_path / "renamed")
    assert geocount.run(renamed / "survey.toml")["count"].sum() == len(clean) - 1
    copied = shutil.copytree(renamed, tmp_path / "copied", copy_function=shutil.copyfile)
    with rasterio.open(copied / "north.tif") as raster:
        raster.stats()
    assert (copied / "north.tif.aux.xml").exists()
    site = geocount.run(copied / "survey.toml").attrs["summary"]["sites"][0]
    assert (site["status"], site["survey"]["output"]) == ("up to date", str(copied / "results/north"))
    assert (copied / "results/north/trees.gpkg").read_bytes() == corrected

    with rasterio.open(copied / "north.tif", "r+") as raster:
        raster.write(raster.read()[:, ::-1])
    assert statuses(copied / "survey.toml") == {"north": "done"}
    assert (copied / "results/north/trees.backup-1.gpkg").read_bytes() == corrected


@pytest.mark.parametrize("edited", [None, "trees.gpkg", "survey.gpkg"])
def test_an_upgrade_redoes_a_run_of_0_1_but_for_corrected_trees(edited, tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/run-0.1.zip", tmp_path)
    site = tmp_path / "results/north"
    corrected = edited and delete_a_tree(site / edited)
    assert statuses(tmp_path / "survey.toml") == {"north": "up to date" if edited == "survey.gpkg" else "done"}
    assert statuses(tmp_path / "survey.toml") == {"north": "up to date"}
    steps = json.loads((site / "run.json").read_text())
    assert steps["detect"]["versions"]["geocount"] == ("0.1.0" if edited else geocount.__version__)
    assert not edited or (site / edited).read_bytes() == corrected
    assert not list(site.glob("*.backup-*.gpkg"))
    stored = steps["detect"]["summary"]["count"]
    assert pandas.read_csv(tmp_path / "results/blocks.csv")["count"].sum() == stored - (edited == "trees.gpkg")


def test_a_second_run_in_the_same_folder_is_refused(project):
    refusals = []

    def start_another(event):
        refusals.append(python("import sys, geocount; geocount.run(sys.argv[1])", project / "survey.toml").stderr)

    geocount.run(project / "survey.toml", overwrite=True, progress=Progress(lambda e: refusals or start_another(e)))
    assert "is being written by another geocount command" in refusals[0]


def test_cancelling_stops_the_whole_run(project):
    progress = Progress(lambda event: progress.cancel())
    with pytest.raises(Cancelled):
        geocount.run(project / "survey.toml", overwrite=True, progress=progress)


def test_every_option_of_survey_is_a_setting():
    options = {name.removesuffix("_") for name in inspect.signature(geocount.survey).parameters}
    assert options - set(SURVEY_KEYS) == {"points", "output", "raster", "bands", "overwrite", "progress"}


def test_a_site_keeps_its_class_its_roads_and_its_verdict(tmp_path):
    trees = plant("square", 81, size=14).trees
    as_layer(trees, **{"class": ["palm", "other"] + ["palm"] * (len(trees) - 2)}).to_file(tmp_path / "trees.gpkg")
    area(box(0, 0, 20, 20)).to_file(tmp_path / "yard.gpkg")
    file = tmp_path / "survey.toml"
    file.write_text(
        'class = "palm"\nexclude = ["yard.gpkg"]\nflight_date = 2026-05-31\n[[site]]\npoints = "trees.gpkg"'
    )
    assert geocount.run(file)["count_palm"].sum() == len(trees) - 1
    site = pandas.read_csv(tmp_path / "results/sites.csv").iloc[0]
    assert (site["verdict"], site["count_palm"]) == ("unknown", len(trees) - 1)
    assert statuses(file) == {"trees": "up to date"}
    area(box(0, 0, 30, 20)).to_file(tmp_path / "yard.gpkg")
    assert statuses(file) == {"trees": "done"}
