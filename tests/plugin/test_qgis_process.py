"""Each algorithm, through QGIS's own command line."""

import json
import signal
import time
from contextlib import suppress
from pathlib import Path

import geopandas
import psutil
import pytest
from helpers import f1, xy


def results(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, output + errors
    return json.loads(output[output.index("{") :])["results"]


def test_detect_keeps_to_the_polygons_in_an_extent_of_another_crs(qgis_process, site, clean, tmp_path):
    left, bottom, right, top = clean.total_bounds
    west = clean.cx[: (left + right) / 2, :].union_all().envelope
    geopandas.GeoSeries([west], crs=clean.crs).to_file(tmp_path / "oeste.shp")
    north = clean.cx[:, (bottom + top) / 2 :].to_crs(4326).total_bounds
    extent = f"{north[0]},{north[2]},{north[1]},{north[3]} [EPSG:4326]"
    output = tmp_path / "árvores 1.gpkg"

    found = results(qgis_process("detect", INPUT=site, EXTENT=extent, AREA=tmp_path / "oeste.shp", OUTPUT=output))
    trees = geopandas.read_file(output, layer="árvores 1")
    assert (found["COUNT"], found["OUTPUT"]) == (len(trees), str(output))
    assert f1(xy(trees), xy(clean.cx[: (left + right) / 2, (bottom + top) / 2 :]), within=1) > 0.85


def test_review_then_train(qgis_process, site, tmp_path):
    review = tmp_path / "revisão.gpkg"
    offered = results(qgis_process("review", INPUT=site, MODEL="bundled", PATCH_COUNT=3, OUTPUT=review))
    assert offered["PATCHES"] == f"{review}|layername=patches"
    patches = geopandas.read_file(review, layer="patches")
    assert len(patches) == 3
    patches.assign(checked=True).to_file(review, layer="patches")

    run = tmp_path / "modelo é"
    taught = results(qgis_process("train", INPUT=site, LABELS=offered["TREES"], MODEL="bundled", STEPS=2, OUTPUT=run))
    assert taught["TAUGHT_MODEL"] == str(run / "model.safetensors")
    assert taught["F1"] == json.loads((run / "metrics.json").read_text())["scores"]["f1"]


def test_evaluate(qgis_process, clean, tmp_path):
    clean.to_file(tmp_path / "verdade.gpkg")
    clean[::2].to_file(tmp_path / "metade.geojson")
    output = tmp_path / "comparação.gpkg"
    scores = results(
        qgis_process(
            "evaluate", INPUT=tmp_path / "metade.geojson", LABELS=tmp_path / "verdade.gpkg", WITHIN="1m", OUTPUT=output
        )
    )
    assert (scores["PRECISION"], scores["RECALL"]) == (1, pytest.approx(0.5, abs=0.01))
    assert (geopandas.read_file(output)["status"] == "miss").sum() == len(clean) // 2


def test_survey(qgis_process, clean, tmp_path):
    clean.to_file(tmp_path / "árvores.gpkg")
    blocks = geopandas.GeoDataFrame({"talhão": ["-A1"]}, geometry=[clean.union_all().envelope.buffer(1)], crs=clean.crs)
    blocks.to_file(tmp_path / "talhões.gpkg")
    parameters = {"INPUT": tmp_path / "árvores.gpkg", "BLOCKS": tmp_path / "talhões.gpkg", "BLOCK_NAME": "talhão"}
    parameters |= {"SPACING": "8m", "CLIENT": "Dendê Ltda", "FLIGHT_DATE": "2026-05-31"}

    found = results(qgis_process("survey", **parameters, TITLE="--Sítio; $HOME", OUTPUT=tmp_path / "safra 27"))
    layers = tmp_path / "safra 27/survey.gpkg"
    assert found["GAP_COUNT"] == len(geopandas.read_file(layers, layer="gaps")) > 0
    assert geopandas.read_file(layers, layer="blocks")[["block", "count"]].to_numpy().tolist() == [["-A1", len(clean)]]
    report = Path(found["REPORT"]).read_text("utf-8")
    assert "--Sítio; $HOME" in report
    assert "Dendê Ltda" in report


def test_ctrl_c_stops_geocount_too(qgis_process, site, tmp_path):
    process = qgis_process("train", INPUT=site, LABELS=site.with_suffix(".gpkg"), STEPS=10**5, OUTPUT=tmp_path / "run")
    children = []
    while not children:
        assert process.poll() is None, process.communicate()
        time.sleep(0.1)
        with suppress(psutil.Error):
            children = [each for each in psutil.Process(process.pid).children(True) if "train" in each.cmdline()]
    children[0].parent().send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode
    assert not children[0].is_running()
