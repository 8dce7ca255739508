"""Rows and gaps, from bare points."""

import geopandas
import numpy as np
import pytest
import shapely
from helpers import area
from hypothesis import given, settings
from hypothesis import strategies as st
from plantings import LAYOUTS, as_layer, hits, natural, patchwork, places_of, plant, right_row_share

import geocount
from geocount.synthetic.files import ORIGIN


def gap_rates(result, stand):
    right = hits(places_of(result.gaps), stand.gaps, 0.4 * stand.step_m)
    return right / len(result.gaps), right / len(stand.gaps)


def rows_of(result):
    return result.trees["row"].fillna(0).to_numpy(int)


@pytest.mark.parametrize("choices", [{}, {"bend": 1.5}, {"road": 1.3, "holes": True}], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_and_gaps(layout, choices):
    stand = plant(layout, 50, **choices)
    result = geocount.survey(as_layer(stand.trees))
    assert min(gap_rates(result, stand)) > 0.92
    assert right_row_share(stand, rows_of(result), layout) > 0.98
    step_m, row_spacing_m, _ = LAYOUTS[layout]
    assert result.summary["pattern"] == (layout if layout in ("square", "triangular") else "wide rows")
    assert result.summary["spacing_m"] == pytest.approx(step_m, rel=0.04)
    assert result.summary["row_spacing_m"] == pytest.approx(row_spacing_m, rel=0.04)


@pytest.mark.parametrize("layout", ["square", "wide rows"])
def test_each_field_has_its_own_rows_and_the_roads_have_no_gaps(layout):
    stand = patchwork(layout, 50, across=2)
    result = geocount.survey(as_layer(stand.trees))
    assert min(gap_rates(result, stand)) > 0.9
    assert right_row_share(stand, rows_of(result), layout) > 0.97


def test_rows_count_eastwards_and_positions_northwards_over_the_gaps():
    row, position = np.mgrid[1:11, 1:21].reshape(2, -1)
    gone = ((row == 4) & np.isin(position, (7, 8, 9))) | ((row == 6) & (position == 1))
    result = geocount.survey(as_layer((7 * row + 4j * position)[~gone]))
    assert result.trees["row"].tolist() == row[~gone].tolist()
    assert result.trees["position"].tolist() == position[~gone].tolist()
    assert result.gaps[["row", "position"]].to_numpy().tolist() == [[4, 7], [4, 8], [4, 9], [6, 1]]
    assert result.rows["gaps"].tolist() == [0, 0, 0, 3, 0, 1, 0, 0, 0, 0]
    assert np.abs(np.sin(np.radians(result.rows["direction_deg"]))).max() < 0.02
    assert result.summary["stocking_pct"] == 98


def test_rows_round_a_pivot():
    rings = [radius * np.exp(2j * np.pi * np.arange(n := int(radius * np.pi / 2)) / n) for radius in range(60, 110, 7)]
    result = geocount.survey(as_layer(np.concatenate(rings)))
    assert len(result.gaps) == 0
    assert result.trees["row"].notna().all()
    assert len(result.rows) <= 2 * len(rings)


def test_a_clearing_and_ground_outside_the_blocks_have_no_gaps():
    stand = plant("triangular", 51)
    west = area(shapely.box(ORIGIN[0] - 300, ORIGIN[1] - 300, ORIGIN[0] + 100, ORIGIN[1] + 300))
    gaps = places_of(geocount.survey(as_layer(stand.trees[np.abs(stand.trees) > 55]), blocks=west).gaps)
    assert len(gaps) > 40
    assert (np.abs(gaps) < 50).sum() == 0
    assert gaps.real.max() <= 100


def test_trees_off_the_pattern_are_counted_apart():
    stand = plant("square", 52, angle=0, jitter=0.04)
    strays = stand.trees[np.abs(stand.trees) < 100][::25] + 3.5 + 3.5j
    result = geocount.survey(as_layer(np.r_[stand.trees, strays]))
    flagged = result.trees["off_pattern"].to_numpy()
    assert flagged[len(stand.trees) :].mean() > 0.9
    assert flagged[: len(stand.trees)].mean() < 0.003
    assert result.blocks["off_pattern"].sum() == flagged.sum()
    assert result.trees["row"][flagged].isna().all()
    assert min(gap_rates(result, stand)) > 0.92


@pytest.mark.parametrize("apart", [0, 0.6, 0.8])
def test_a_natural_stand_has_no_rows_or_gaps(apart):
    result = geocount.survey(as_layer(natural(50, 1000, apart)))
    assert (result.summary["pattern"], len(result.rows), len(result.gaps)) == ("irregular", 0, 0)
    assert result.blocks["stocking_pct"].isna().all()


def test_a_line_of_street_trees_is_no_planting():
    result = geocount.survey(as_layer(np.delete(np.arange(80) * (6 + 2j), [10, 30, 31])))
    assert len(result.gaps) == 0


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=120), st.sampled_from([1, 8, 900])
)
def test_any_points_are_all_counted_once(cells, step_m):
    places = np.array([complex(*cell) for cell in cells]) * step_m
    result = geocount.survey(as_layer(places))
    assert result.blocks["count"].sum() == result.trees["id"].nunique() == len(places)
    seats = [
        tuple(seat) for layer in (result.trees, result.gaps) for seat in layer[["row", "position"]].dropna().values
    ]
    assert len(set(seats)) == len(seats)
    assert hits(places_of(result.gaps), places, 0.4 * step_m) == 0


def test_removed_palms_are_recovered_from_real_labels(real_data):
    labels = geopandas.read_file(real_data / "palm/falsecolour.gpkg")
    gone = np.random.default_rng(50).random(len(labels)) < 0.03
    assert hits(places_of(geocount.survey(labels[~gone]).gaps), places_of(labels[gone]), 4) > 0.83 * gone.sum()
