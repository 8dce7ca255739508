"""Rows and gaps, from bare points."""

import geopandas
import numpy as np
import pandas
import pytest
import shapely
from helpers import area, cli
from hypothesis import given, settings
from hypothesis import strategies as st
from plantings import (
    LAYOUTS,
    TWINS,
    as_layer,
    box,
    halves,
    hide_palms,
    hits,
    natural,
    patchwork,
    places_of,
    plant,
    right_row_share,
)

import geocount
from geocount.synthetic.files import ORIGIN


def gap_rates(result, stand):
    right = hits(places_of(result.gaps), stand.gaps, 0.4 * stand.step_m)
    return right / len(result.gaps), right / len(stand.gaps)


def rows_of(result):
    return result.trees["row"].fillna(0).to_numpy(int)


@pytest.mark.parametrize("choices", [{}, {"bend": 1.5}, {"road": 1.3, "holes": True}], ids=str)
@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout not in TWINS])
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
    assert result.blocks[["gaps", "stocking_pct"]].isna().all(axis=None)
    assert (result.summary["gaps"], result.summary["not_assessed_ha"]) == (
        None,
        pytest.approx(result.summary["hectares"], abs=0.01),
    )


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
    assert hits(places_of(geocount.survey(labels[~gone]).gaps), places_of(labels[gone]), 4) > 0.88 * gone.sum()


def terraces(seed):
    """Rows in the west. In the east the trees are as far apart, but follow no line."""
    rows = plant("triangular", seed, size=24, lost=0).trees - 120
    rng, places = np.random.default_rng(seed), natural(seed, 500, 0.8) * 1.08 - 95j
    for _ in range(8):  # planters keep their distance from the last hole
        offsets = places[:, None] - places
        push = offsets / (np.abs(offsets) + 1e-9) * np.maximum(9.3 - np.abs(offsets), 0)
        places = places + 0.2 * push.sum(axis=1) + rng.normal(0, 0.1, (len(places), 2)) @ (1, 1j)
    return rows, places


def test_gaps_are_found_among_evenly_spaced_trees_that_follow_no_row():
    rows, uneven = terraces(0)
    gone = np.flatnonzero(np.abs(uneven - uneven.mean()) < 75)[::14]
    standing = np.delete(uneven, gone)
    beside_rows = geocount.survey(as_layer(np.r_[rows, standing]))
    assert hits(places_of(beside_rows.gaps), uneven[gone], 3.5) >= 0.9 * len(gone)
    # No gap is marked where a tree would stand much closer than the others do.
    assert np.abs(places_of(beside_rows.gaps)[:, None] - standing).min() > 6
    assert beside_rows.summary["not_assessed_ha"] == 0


def test_a_stated_spacing_makes_an_even_stand_a_planting():
    places = natural(50, 1000, 0.8)
    assert geocount.survey(as_layer(places)).summary["gaps"] is None
    summary = geocount.survey(as_layer(places), spacing="8m").summary
    assert (summary["pattern"], summary["not_assessed_ha"]) == ("even", 0)


@pytest.mark.parametrize("layout", TWINS)
def test_double_rows(layout):
    stand = plant(layout, 50, angle=0)
    result = geocount.survey(as_layer(stand.trees))
    assert result.summary["pattern"] == "double rows"
    assert result.summary["row_spacing_m"] == pytest.approx(LAYOUTS[layout][1], rel=0.03)
    assert min(gap_rates(result, stand)) > 0.92
    assert right_row_share(stand, rows_of(result), layout) > 0.98


def test_no_row_holds_one_tree():
    stand = plant("square", 53, size=20, angle=0.7)
    result = geocount.survey(as_layer(stand.trees), blocks=halves())
    assert result.rows["count"].min() > 1
    assert result.trees["row"].isna().sum() > result.trees["off_pattern"].sum()


@pytest.mark.parametrize(("layout", "options", "direction", "spacing_m"), [
    ("square", {"row_direction": 0}, 0, 7),
    ("square", {"row_direction": "90°"}, 90, 7),
    ("triangular", {"row_direction": 145}, 150, 9),
    ("wide rows", {"row_direction": 0}, 0, 7),
    ("wide rows", {"spacing": "23ft"}, 0, 7),
])  # fmt: skip
def test_rows_follow_what_the_grower_states(layout, options, direction, spacing_m):
    stand = plant(layout, 54, size=25, angle=0, jitter=0.05)
    result = geocount.survey(as_layer(stand.trees), **options)
    assert np.median(np.abs(np.sin(np.radians(result.rows["direction_deg"] - direction)))) < 0.03
    assert result.summary["spacing_m"] == pytest.approx(spacing_m, rel=0.03)
    assert min(gap_rates(result, stand)) > 0.88


def test_a_blocks_own_columns_come_before_the_options():
    trees = as_layer(plant("square", 54, size=30, angle=0).trees)
    blocks = geocount.survey(trees, blocks=halves(Row_Direction=[0, None]), row_direction=90).blocks
    assert np.abs(np.sin(np.radians(blocks["direction_deg"] - [0, 90]))).max() < 0.03


def test_ground_with_no_pattern_is_not_assessed(tmp_path):
    planted, wild = plant("square", 55, size=16).trees - 65, natural(55, 180) - 60j + 20
    as_layer(np.r_[planted, wild]).to_file(tmp_path / "trees.gpkg")
    halves().to_file(tmp_path / "blocks.gpkg")
    done = cli("survey", tmp_path / "trees.gpkg", "--blocks", tmp_path / "blocks.gpkg", "-o", tmp_path / "out")
    table = pandas.read_csv(tmp_path / "out/blocks.csv")
    assert table[["gaps", "stocking_pct"]].isna().to_numpy().tolist() == [[False, False], [True, True]]
    assert table["not_assessed_ha"].tolist() == pytest.approx([0, 2.86], abs=0.2)
    assert f"{table['not_assessed_ha'].sum():.2f} ha not assessed" in done.stdout.splitlines()[0]


def test_the_users_roads_and_buildings_have_no_gaps(tmp_path):
    stand = plant("square", 56, size=30, angle=0, lost=0.1)
    x, y = ORIGIN
    area(shapely.LineString([(x - 200, y), (x + 200, y)])).to_crs(4326).to_file(tmp_path / "roads.geojson")
    excluded = [tmp_path / "roads.geojson", area(box(20, 20, 80, 80))]
    every, kept = (places_of(geocount.survey(as_layer(stand.trees), exclude=own).gaps) for own in (None, excluded))
    on_road, in_yard = np.abs(every.imag) < 3.4, (np.abs(every.real - 50) < 30) & (np.abs(every.imag - 50) < 30)
    assert min(on_road.sum(), in_yard.sum()) > 1
    assert hits(kept, every[on_road | in_yard], 1) == 0
    assert len(kept) >= (~on_road & ~in_yard).sum() - 2


@pytest.mark.parametrize(("name", "least"), [("estate", 0.92), ("strip1", 0.92), ("strip2", 0.85)])
def test_hidden_palms_leave_gaps_on_real_terraces(name, least, real_data):
    labels = geopandas.read_file(real_data / f"palm/{name}.gpkg")
    found = []
    for seed in range(50, 51 if name == "estate" else 60):
        gone = hide_palms(places_of(labels), seed)
        found.append(hits(places_of(geocount.survey(labels.drop(gone)).gaps), places_of(labels)[gone], 4) / len(gone))
    assert np.mean(found) >= least
