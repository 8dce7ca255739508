import json

import geopandas
import numpy as np
import pytest
import shapely
from helpers import ORIGIN, area, cli, layer, to_map
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import geocount
from geocount.evaluation.metrics import Comparison
from geocount.evaluation.published import published_scores
from geocount.points.matching import assign, candidates, index, match


def near_origin(*points):
    return layer(np.add(np.reshape(points, (-1, 2)), ORIGIN))


def test_matching_is_optimal_where_greedy_is_not_and_strict_at_the_limit():
    assert len(match(np.array([(1.0, 0), (-4, 0)]), np.array([(0.0, 0), (5, 0)]), 5)) == 2
    assert len(match(np.array([(3.0, 4)]), np.array([(0.0, 0)]), 5)) == 0


@given(st.integers(0, 10_000), st.integers(0, 300), st.integers(0, 300), st.floats(0.5, 12), st.booleans())
def test_matching_equals_dense_assignment(seed, found_count, label_count, within, whole_numbers):
    rng = np.random.default_rng(seed)
    found, labels = (
        rng.uniform(0, 80, (count, 2)).round(0 if whole_numbers else 9) for count in (found_count, label_count)
    )
    distances = cdist(found, labels)
    best = distances[linear_sum_assignment(np.where(distances < within, distances, 1e6))]
    pairs = match(found, labels, within)
    assert len(pairs) == len(set(pairs.found)) == len(set(pairs.label)) == (best < within).sum()
    assert pairs.distance.sum() == pytest.approx(best[best < within].sum(), abs=0.01)


def test_the_worked_example_and_its_review_layer(tmp_path):
    found, labels = near_origin((1, 0), (0, 2), (30, 0)), near_origin((0, 0), (10, 0))
    scores = geocount.evaluate(found, labels.to_crs("EPSG:3857"), tmp_path / "review.gpkg", within=5)
    assert [scores[name] for name in ("hits", "false_alarms", "misses", "f1")] == [1, 2, 1, 0.4]
    assert scores["average_hausdorff"] == pytest.approx(12.6667, rel=1e-3)
    assert scores["position_error"]["mean"] == pytest.approx(1, rel=1e-3)
    assert scores["count"] == {"bias_percent": 50, "mae": 1, "rmse": 1, "mape_percent": 50}
    review = geopandas.read_file(tmp_path / "review.gpkg")
    assert list(review["status"]) == ["hit", "miss", "false_alarm", "false_alarm"]
    assert list(review.geometry.x - ORIGIN[0]) == pytest.approx([1, 10, 0, 30], abs=1e-3)
    assert (tmp_path / "review.qml").exists()


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:3857", "EPSG:4326"])
def test_distances_are_ground_metres(crs):
    found, labels = (layer([(500_000 + step, 6_651_000 + step)], "EPSG:32633").to_crs(crs) for step in (0, 1))
    assert geocount.evaluate(found, labels, within="2m")["position_error"]["mean"] == pytest.approx(2**0.5, rel=0.002)


def test_a_pair_across_the_area_boundary_goes_with_its_label():
    plot = area(shapely.box(ORIGIN[0], ORIGIN[1] - 5, ORIGIN[0] + 10, ORIGIN[1] + 5))
    scores = geocount.evaluate(
        near_origin((-0.3, 0), (9.8, 0), (20, 0)), near_origin((0.3, 0), (10.2, 0)), within=2, area=plot
    )
    assert (scores["hits"], scores["misses"], scores["false_alarms"]) == (1, 0, 0)


def test_folders_are_pooled_and_averaged(tmp_path):
    layers = {"p/a": [(0, 0)] * 3, "l/a": [(0, 0)], "p/b": [(0, 0)], "l/b": [(0, 0)], "p/c": []}
    for name, points in layers.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        near_origin(*points).to_file(tmp_path / f"{name}.gpkg")
    scores = json.loads(cli("evaluate", tmp_path / "p", tmp_path / "l", "--within", "2m", "--json").stdout)
    assert scores["f1"] == pytest.approx(2 / 3)
    assert scores["image_mean"]["f1"] == pytest.approx((0.5 + 1 + 1) / 3)
    assert scores["count"]["rmse"] == pytest.approx((4 / 3) ** 0.5)
    assert "MAE 0.67" in cli("evaluate", tmp_path / "p", tmp_path / "l", "--within", "2m").stdout


def test_the_record_places_pixel_labels_and_pixel_distances(ortho, scene, tmp_path):
    geocount.detect(ortho, tmp_path / "t.shp")
    np.savetxt(tmp_path / "labels.csv", scene.points_px, delimiter=",", header="col,row", comments="")
    by_pixels = geocount.evaluate(tmp_path / "t.shp", tmp_path / "labels.csv", within="16px")
    by_map = geocount.evaluate(tmp_path / "t.shp", layer(to_map(scene.points_px)))
    assert by_pixels["within"] == pytest.approx(2, rel=0.001)
    assert by_map["within"] == pytest.approx(1.9, abs=0.11)
    assert by_pixels["hits"] == by_map["hits"] > 100


def test_layers_that_do_not_meet_are_refused():
    with pytest.raises(geocount.GeocountError, match="falls on"):
        geocount.evaluate(near_origin((0, 0)), near_origin((90_000, 0)), within=2)
    with pytest.raises(geocount.GeocountError, match="pixel size"):
        geocount.evaluate(near_origin((0, 0)), near_origin((1, 0)), within="30px")


def test_layers_that_cover_different_ground(ortho, clean, caplog):
    plot = area(shapely.box(ORIGIN[0], ORIGIN[1] - 50, ORIGIN[0] + 50, ORIGIN[1]))
    part = geocount.detect(ortho, area=plot)
    assert geocount.evaluate(part, clean, within=1)["f1"] == 1
    assert "--area" not in caplog.text
    assert geocount.evaluate(clean, part, within=1)["f1"] < 0.5
    assert "--area" in caplog.text


def test_riberas_metrics_forgive_duplicates(tmp_path):
    near_origin((1, 0), (0, 2), (30, 0)).to_file(tmp_path / "found.gpkg")
    near_origin((0, 0), (10, 0)).to_file(tmp_path / "labels.gpkg")
    arguments = ("evaluate", tmp_path / "found.gpkg", tmp_path / "labels.gpkg", "--within", "5m", "--metrics")
    scores = json.loads(cli(*arguments, "ribera", "--json").stdout)
    expected = {"precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3, "average_hausdorff": 12.6667, "mape_percent": 50}
    assert scores["ribera"] == pytest.approx({**expected, "mae": 1, "rmse": 1}, rel=1e-3)
    assert scores["f1"] == 0.4
    assert "By Ribera et al.'s rules: precision 0.667" in cli(*arguments, "ribera").stdout
    assert "choose from standard, tabernik, ribera" in cli(*arguments, "coco").stderr


@pytest.mark.parametrize(
    ("found", "labels", "f1_by_rules"),
    [
        ([(1, 0), (-4, 0)], [(0, 0), (5, 0)], (1, 0.5, 1)),
        ([(3, 4)], [(0, 0)], (0, 0, 1)),
        ([], [], (1, 0, 1)),
        ([], [(0, 0)], (0, 0, 0)),
    ],
)
def test_where_the_papers_rules_differ(found, labels, f1_by_rules):
    found, labels = (np.reshape(points, (-1, 2)).astype(float) for points in (found, labels))
    image = Comparison("a", found, labels, np.ones(len(found), bool), np.ones(len(labels), bool))
    scores = [published_scores(name, [image], 5, [99]) for name in ("standard", "tabernik", "ribera")]
    assert tuple(own["f1"] for own in scores) == f1_by_rules
    assert (scores[2]["average_hausdorff"] == 99) == (len(labels) > 0 == len(found))


@given(st.integers(0, 10_000))
def test_matching_by_closeness_equals_dense_assignment(seed):
    found, labels = np.random.default_rng(seed).uniform(0, 40, (2, 50, 2))
    closeness = np.where(cdist(found, labels) < 5, 1 / cdist(found, labels), 0)
    pairs = assign(candidates(index(found), index(labels), 5), by_closeness=True)
    best = closeness[linear_sum_assignment(closeness, maximize=True)].sum()
    assert (1 / pairs.distance).sum() == pytest.approx(best, rel=1e-3)


def classed(field, *classes):
    return near_origin(*((10 * at, 0) for at in range(len(classes)))).assign(**{field: list(classes)})


def counts(scores):
    return scores["hits"], scores["misses"], scores["false_alarms"]


def test_each_class_is_scored_on_its_own(tmp_path):
    classed("class", "palm", "palm", "other", "other").to_file(tmp_path / "found.gpkg")
    classed("kind", "Palm", "other", "other", "other").to_file(tmp_path / "labels.gpkg")
    arguments = (
        "evaluate",
        tmp_path / "found.gpkg",
        tmp_path / "labels.gpkg",
        "--within",
        "2m",
        "--class-field",
        "kind",
    )
    scores = json.loads(cli(*arguments, "--json").stdout)
    assert counts(scores) == (4, 0, 0)
    assert {name: counts(own) for name, own in scores["by_class"].items()} == {"other": (2, 1, 0), "palm": (1, 0, 1)}
    assert counts(json.loads(cli(*arguments, "--class", "palm", "--json").stdout)) == (1, 0, 1)
    assert ["palm", "1", "0", "1", "0.500", "1.000", "0.667"] in map(str.split, cli(*arguments).stdout.splitlines())
    assert "give --class one of other, palm" in cli(*arguments, "--class", "olive").stderr


@pytest.mark.parametrize("field", ["class", "note"])
def test_labels_that_do_not_name_the_class_are_all_scored(field):
    found, labels = classed("class", "palm", "palm", "other"), classed(field, "Tree", "Tree", "Tree")
    scores = geocount.evaluate(found, labels, within=2, class_="palm")
    assert (counts(scores), scores["by_class"]) == ((2, 1, 0), {})
    with pytest.raises(geocount.GeocountError, match="has no class column"):
        geocount.evaluate(found.drop(columns="class"), labels, within=2, class_="palm")


def test_a_backup_in_a_folder_of_counts_is_not_scored(tmp_path):
    for name in ("p/a", "p/a.backup-1", "l/a"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        near_origin((0, 0)).to_file(tmp_path / f"{name}.gpkg")
    assert counts(geocount.evaluate(tmp_path / "p", tmp_path / "l", within=2)) == (1, 0, 0)


def test_scoring_can_be_cancelled(tmp_path):
    progress = geocount.Progress(lambda event: progress.cancel())
    with pytest.raises(geocount.Cancelled):
        geocount.evaluate(near_origin((0, 0)), near_origin((0, 0)), tmp_path / "r.gpkg", within=2, progress=progress)
    assert not any(tmp_path.iterdir())
