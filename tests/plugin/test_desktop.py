"""The plugin in QGIS's window, with real clicks and keys. The steps of each test are in in_qgis/."""

import shutil

import geopandas
import pytest

import geocount


@pytest.fixture
def raster(site, tmp_path):
    """A copy, beside which the panel makes its folder."""
    (tmp_path / "São João").mkdir()
    return shutil.copy(site, tmp_path / "São João")


@pytest.fixture(scope="module")
def offered(site, tmp_path_factory):
    path = tmp_path_factory.mktemp("review") / "review.gpkg"
    geocount.review(site, path, patches=3)
    return path


@pytest.fixture
def review(offered, tmp_path):
    return shutil.copy(offered, tmp_path / "revisão 1.gpkg")


@pytest.fixture
def trees(clean, tmp_path):
    clean.to_file(tmp_path / "árvores.gpkg")
    return tmp_path / "árvores.gpkg"


def test_count_review_and_teach(desktop, raster):
    desktop.call("panel.count_review_and_teach", raster=raster)


def test_survey_and_audit(desktop, raster):
    desktop.call("panel.survey_and_audit", raster=raster)


def test_cancelling_is_quick_and_leaves_no_process(desktop, raster, tmp_path):
    desktop.call("panel.cancel", raster=raster, folder=tmp_path)


def test_problems_are_explained(desktop, raster, tmp_path):
    desktop.call("panel.problems", raster=raster, folder=tmp_path)


def test_the_toolbox_loads_styled_results_and_may_run_again(desktop, raster, trees, review, tmp_path):
    desktop.call("toolbox.dialog", raster=raster, trees=trees, review=review, folder=tmp_path)


def test_batch_mode_and_models(desktop, raster, trees, tmp_path):
    desktop.call("toolbox.batch_and_model", raster=raster, trees=trees, folder=tmp_path)


def test_layers_are_passed_as_qgis_shows_them(desktop, site, trees, review, tmp_path):
    desktop.call("toolbox.inputs", raster=site, trees=trees, review=review, folder=tmp_path)


def test_clicks_and_keys_and_a_crash_that_loses_none(desktop, raster, review, offered):
    desktop.call("stepping.clicks_and_keys", raster=raster, review=review)
    desktop.kill()
    before, after = (geopandas.read_file(path, layer="trees") for path in (offered, review))
    assert len(after) == len(before) + 1
    assert after["score"].isna().sum() == 2
    assert geopandas.read_file(review, layer="patches")["checked"].tolist() == [True, False, False]
