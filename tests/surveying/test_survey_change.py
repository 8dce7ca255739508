"""Change between two surveys, and the ids that last."""

import numpy as np
import pandas
import pytest
from helpers import write_raster
from plantings import PIXEL_M, SCENE, STAND, as_layer, hits, on_map, places_of

import geocount
from geocount.synthetic.plantation import render


def test_points_from_a_spreadsheet_keep_their_tags(tmp_path):
    lon, lat = as_layer(STAND.trees).to_crs(4326).get_coordinates().to_numpy().T
    tags = [f"T{number:04}" for number in range(len(lon))]
    table = pandas.DataFrame({"ID": tags, "lat": lat, "lon": lon, "variety": "Tenera"})
    table.to_csv(tmp_path / "trees.csv", sep=";", index=False, encoding="utf-8-sig")
    result = geocount.survey(tmp_path / "trees.csv")
    assert (result.trees["id"].tolist(), set(result.trees["variety"])) == (tags, {"Tenera"})
    assert result.summary["spacing_m"] == pytest.approx(9, rel=0.02)


@pytest.mark.parametrize("shift", [3, 9 + 4j])
def test_change_survives_a_misalignment_and_keeps_ids(shift, trees, tmp_path):
    rng = np.random.default_rng(1)
    lost, seen = rng.random(len(STAND.trees)) < 0.03, STAND.trees.real < 70
    now = np.r_[STAND.trees[~lost & seen], STAND.gaps[np.abs(STAND.gaps) < 60]]
    now = now * np.exp(0.002j) + shift + np.sin(now.imag / 80) + rng.normal(0, 0.4, (len(now), 2)) @ (1, 1j)
    result = geocount.survey(as_layer(now).to_crs(4326), tmp_path / "second", previous=trees)
    changes, ids = result.changes.set_index("id"), np.arange(len(STAND.trees)) + 101
    assert (changes["status"][ids[lost & (STAND.trees.real < 55)]] == "lost").mean() > 0.9
    assert (changes["status"][ids[STAND.trees.real > 80]] == "unseen").all()
    assert not changes["confirmed"][changes["status"] == "lost"].any()
    kept = (~lost & seen).sum()
    assert result.trees["id"][:kept].tolist() == ids[~lost & seen].tolist()
    assert set(result.trees["status"][kept:]) == {"new"}
    assert result.trees["id"][kept:].min() > ids.max()

    third = geocount.survey(as_layer(STAND.trees), previous=tmp_path / "second/survey.gpkg").trees
    assert third["id"][STAND.trees.real > 80].tolist() == ids[STAND.trees.real > 80].tolist()
    assert not set(third["id"]) & set(changes.index[changes["status"] == "lost"])


def test_the_imagery_tells_felled_trees_from_missed_ones(orchard, tmp_path):
    places = on_map(orchard)
    inner = np.random.default_rng(0).permutation(np.flatnonzero(np.abs(places - (64 - 64j)) < 52))
    felled, missed, overlooked = inner[:6], inner[6:12], inner[12:16]
    later = render(512, 512, light_seed=7, felled=felled, **SCENE)
    first, second = (
        write_raster(tmp_path / f"{name}.tif", scene.pixels, pixel_m=PIXEL_M)
        for name, scene in (("first", orchard), ("second", later))
    )
    number = np.arange(len(places))
    earlier = as_layer(places, id=number).drop(overlooked)
    result = geocount.survey(
        as_layer(np.delete(places, np.r_[felled, missed])), raster=second, previous=earlier, previous_raster=first
    )
    lost = result.changes[result.changes["status"] == "lost"]
    assert set(lost["id"]) == set(felled)
    assert lost["confirmed"].all()
    assert result.summary["change"]["new"] == 0
    assert hits(places_of(result.gaps), places[missed], 2) == 0
    assert hits(places_of(result.gaps), places[felled], 2) >= 5


def grid(rows, step_m, jitter_m=0.0, stagger=0.0, seed=0):
    row, position = np.mgrid[:rows, :rows].reshape(2, -1)
    jitter = np.random.default_rng(seed).normal(0, jitter_m, (rows**2, 2)) @ (1, 1j)
    return step_m * (position + stagger * (row % 2) + 1j * row) + jitter


@pytest.mark.parametrize(
    ("places", "shift", "noise_m"),
    [
        (grid(35, 5, 0.1), 0, 0),
        (grid(35, 5, 0.1), 0, 0.3),
        (grid(35, 6), 4, 0),
        (grid(35, 6), -11 + 13j, 0.4),
        (grid(6, 6), 4 + 4j, 0),
        (grid(90, 4) * np.exp(0.4j), 9 - 2j, 0.2),
        (grid(40, 8, stagger=0.5), 7j, 0.3),
    ],
)
def test_field_edges_settle_the_shift_of_a_regular_planting(places, shift, noise_m):
    noise = np.random.default_rng(1).normal(0, noise_m, (len(places), 2)) @ (1, 1j)
    result = geocount.survey(as_layer(places + shift + noise), previous=as_layer(places))
    change = result.summary["change"]
    assert (change["lost"], change["new"], change["unseen"], change["ambiguous"]) == (0, 0, 0, False)
    assert result.trees["id"].tolist() == list(range(1, len(places) + 1))


@pytest.mark.parametrize("with_gaps", [True, False])
def test_inside_a_field_only_gaps_settle_the_shift(with_gaps, tmp_path):
    places = grid(40, 6)
    places = places[np.random.default_rng(0).random(len(places)) > 0.03 * with_gaps]
    inner = np.abs(places - (120 + 120j)) < 80
    result = geocount.survey(as_layer(places[inner] + 4), tmp_path, previous=as_layer(places))
    assert result.summary["change"]["ambiguous"] is not with_gaps
    assert ("is ambiguous" in (tmp_path / "report.html").read_text("utf-8")) is not with_gaps
    assert result.summary["change"]["shift_m"] == pytest.approx(4 if with_gaps else 2, abs=0.05)


def test_repeated_tags_are_kept_beside_the_ids(tmp_path):
    places = grid(12, 6, 0.3)
    tags = np.arange(len(places)) % 72 + 1
    first = geocount.survey(as_layer(places, id=tags), tmp_path).trees
    assert first["id"].is_unique
    assert first["input_id"].tolist() == tags.tolist()
    assert geocount.survey(tmp_path / "survey.gpkg").trees["input_id"].tolist() == tags.tolist()
    for previous in (as_layer(places, id=tags), tmp_path / "survey.gpkg"):
        changes = geocount.survey(as_layer(np.delete(places, 100)), previous=previous).changes
        assert changes[changes["status"] == "lost"]["input_id"].tolist() == [tags[100]]


def test_tags_typed_into_a_detected_layer_outlast_inherited_ids(clean):
    tagged = clean.assign(id=clean["id"] + 5000)
    assert geocount.survey(tagged, previous=clean).trees["input_id"].tolist() == tagged["id"].tolist()
    assert "input_id" not in geocount.survey(clean, previous=tagged).trees


def test_a_table_from_excel_keeps_its_words_and_numbers(tmp_path):
    x, y = as_layer(STAND.trees).get_coordinates().to_numpy().T
    table = pandas.DataFrame({"x": x, "y": y, "variety": "Limón", "girth": 3.5})
    table.to_csv(tmp_path / "commas.csv", sep=";", decimal=",", index=False)
    table.to_csv(tmp_path / "tabs.txt", sep="\t", index=False)
    for name in ("commas.csv", "tabs.txt"):
        trees = geocount.survey(tmp_path / name).trees
        assert (set(trees["variety"]), set(trees["girth"])) == ({"Limón"}, {3.5})
    table.to_csv(tmp_path / "old.csv", sep=";", decimal=",", index=False, encoding="cp1252")
    with pytest.raises(geocount.GeocountError, match="UTF-8"):
        geocount.survey(tmp_path / "old.csv")
