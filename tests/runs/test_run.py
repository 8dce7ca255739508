import json
import shutil
from pathlib import Path

import geopandas
import pandas
import pytest
from helpers import cli, listing
from plantings import as_layer, plant

import geocount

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
