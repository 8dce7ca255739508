"""Audit plots, corrections and the interval."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas
import pyogrio
import pytest
from helpers import STORED
from plantings import as_layer, plant

import geocount
from geocount.surveying.audit.plots import corrected_total, draw_plots
from geocount.surveying.ground import ground_around
from geocount.surveying.point_set import PointSet


def test_the_interval_covers_the_true_total():
    rng, trees, covered = np.random.default_rng(0), plant("square", 61, size=70).trees, []
    for site in range(10):
        found = PointSet(np.r_[trees[rng.random(len(trees)) > 0.04], rng.choice(trees, 50) + 3])
        ground = ground_around(found)
        for draw in range(30):
            plots = draw_plots(ground, found, 60, 30 * site + draw)
            _, low, high = corrected_total(len(found), plots, plots.count(trees))
            covered.append(low <= len(trees) <= high)
    assert 0.91 < np.mean(covered) < 0.99


@pytest.mark.parametrize("how", ["in place", "plots only", "elsewhere"])
def test_corrections_give_a_total_and_are_never_lost(how, tmp_path):
    truth = plant("square", 62, size=50).trees
    missed = np.random.default_rng(0).random(len(truth)) < 0.1
    points, out = as_layer(truth[~missed]), tmp_path / "out"
    first = geocount.survey(points, out)
    plots = first.audit.union_all()
    added = as_layer(truth[missed])
    added = added[added.within(plots)]
    checked = pandas.concat([first.trees, added], ignore_index=True)
    if how == "in place":
        pyogrio.write_dataframe(added, checked := out / "survey.gpkg", layer="trees", append=True)
    elif how == "plots only":
        checked = checked[checked.within(plots)][["geometry"]]
    for _ in range(2):
        result = geocount.survey(
            points, None if how == "elsewhere" else out, checked=checked, checked_plots="all", overwrite=True
        )
        audit = result.summary["audit"]
        assert audit["found"] < audit["low"] < len(truth) < audit["high"] < 1.05 * len(truth)
        assert audit["checked_in_plots"] - audit["found_in_plots"] == len(added)
        assert sorted(result.trees["id"]) == list(range(1, len(points) + len(added) + 1))
    assert (out / "survey.backup-1.gpkg").exists() == (how == "in place")
    later = geocount.survey(as_layer(truth + 1), previous=result.trees)
    assert set(result.trees["id"]) == set(later.trees["id"][later.trees["status"] == "kept"])


@pytest.fixture
def audited(tmp_path):
    """The points, their first survey, and which of its trees lie well outside the plots."""
    points = as_layer(plant("square", 63, size=40).trees)
    first = geocount.survey(points, tmp_path, audit_plots=10)
    return points, first, (first.trees.distance(first.audit.union_all()) > 10).to_numpy()


def delete_trees(path, ids):
    with closing(sqlite3.connect(path)) as database, database:
        database.executemany("DELETE FROM trees WHERE id = ?", [(int(each),) for each in ids])


def test_edits_outside_the_plots_are_kept_however_many(audited, tmp_path):
    points, first, outside = audited
    deleted = first.trees["id"][outside][: int(0.7 * outside.sum())]
    delete_trees(tmp_path / "survey.gpkg", deleted)
    result = geocount.survey(points, tmp_path, checked=tmp_path / "survey.gpkg", overwrite=True)
    assert set(result.trees["id"]) == set(first.trees["id"]) - set(deleted)


def test_a_layer_of_the_plots_trees_may_add_some_outside_them(audited, tmp_path):
    points, first, outside = audited
    added = first.trees[outside][:5].translate(3.5, 3.5).to_frame("geometry")
    checked = pandas.concat([first.trees[first.trees.distance(first.audit.union_all()) < 2], added])
    result = geocount.survey(points, tmp_path, checked=checked, overwrite=True)
    assert sorted(result.trees["id"]) == list(range(1, len(points) + 6))


def test_a_layer_that_is_neither_whole_nor_the_plots_is_refused(audited, tmp_path):
    points, first, outside = audited
    checked = first.trees.drop(np.flatnonzero(outside)[::3])
    with pytest.raises(geocount.GeocountError, match="deleted or only left out"):
        geocount.survey(points, tmp_path, checked=checked, overwrite=True)
    assert geocount.survey(checked, tmp_path, checked=checked, overwrite=True).summary["count"] == len(checked)


def test_a_checked_layer_does_not_undo_later_edits_of_the_points(audited, tmp_path):
    points, _, outside = audited
    with pytest.raises(geocount.GeocountError, match="would undo"):
        geocount.survey(points.drop(np.flatnonzero(outside)[:9]), checked=tmp_path / "survey.gpkg")


def test_only_ticked_plots_count(tmp_path):
    truth = plant("square", 65, size=70).trees
    missed = np.random.default_rng(0).random(len(truth)) < 0.2
    points, layers = as_layer(truth[~missed]), tmp_path / "survey.gpkg"
    plots = geocount.survey(points, tmp_path).audit
    added = as_layer(truth[missed])
    added = added[added.within(plots[:20].union_all())]
    pyogrio.write_dataframe(added, layers, layer="trees", append=True)
    unticked = geocount.survey(points, checked=layers).summary
    assert (unticked["count"], unticked["audit"]["estimate"]) == (len(points) + len(added), None)

    pyogrio.write_dataframe(plots.assign(checked=plots["plot"] <= 20), layers, layer="audit")
    result = geocount.survey(points, checked=layers)
    audit = result.summary["audit"]
    assert audit["plots_checked"] == 20
    assert 0.9 * len(truth) < audit["low"] < len(truth) < audit["high"] < 1.1 * len(truth)
    assert result.audit["counted"].notna().tolist() == result.audit["checked"].tolist() == [True] * 20 + [False] * 40
    assert geocount.survey(points, checked=result.trees, checked_plots="1-20").summary["audit"] == audit
    with pytest.raises(geocount.GeocountError, match="cannot hold '61'"):
        geocount.survey(points, checked=layers, checked_plots="1-20, 61")


def test_the_audits_of_0_1_open_as_they_were(tmp_path):
    shutil.unpack_archive(STORED.with_name("run-0.1.zip"), tmp_path)
    points = tmp_path / "results/north/trees.gpkg"
    stored = json.loads((tmp_path / "audited/survey.json").read_text())["audit"]
    again = geocount.survey(points, checked=tmp_path / "audited/survey.gpkg").summary["audit"]
    assert again == {**stored, "plots_checked": 10}
    assert geocount.survey(points, checked=tmp_path / "results/north/survey.gpkg").summary["audit"]["estimate"] is None


def test_an_edited_survey_may_be_both_the_points_and_the_checked_layer(audited, tmp_path):
    points, first, _ = audited
    layers, added = tmp_path / "survey.gpkg", first.audit[:1].centroid.to_frame("geometry")
    pyogrio.write_dataframe(added, layers, layer="trees", append=True)
    summary = geocount.survey(layers, checked=layers, checked_plots="all").summary
    assert summary["count"] == len(points) + 1
    assert summary["audit"]["estimate"] == round(len(points) + first.audit["weight"][0])
