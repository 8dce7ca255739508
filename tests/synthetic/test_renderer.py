import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geocount.synthetic.plantation import render
from geocount.synthetic.plot import CROWNS, LAYOUTS, random_plot


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.floats(8, 90), st.integers(20, 160), st.integers(20, 160))
def test_any_plot_renders_the_same_twice_with_its_trees_inside(seed, size_px, width, height):
    choices = vars(random_plot(np.random.default_rng(seed), size_px))
    first, second = (render(width, height, seed=seed, **choices) for _ in range(2))
    assert first.pixels.shape == (height, width, 3)
    assert np.array_equal(first.pixels, second.pixels)
    assert ((first.points_px >= 0) & (first.points_px < (width, height))).all()
    assert len(first.points_px) == len(first.crowns_px) == len(first.rows)


@pytest.mark.parametrize("crown", CROWNS)
def test_felling_a_tree_changes_the_picture_at_its_point_and_over_its_crown(crown):
    choices = {"crown": crown, "spacing_px": 60, "crown_share": 0.5, "seed": 3}
    whole = render(200, 200, **choices)
    middle = int(np.hypot(*(whole.points_px - 100).T).argmin())
    felled = render(200, 200, felled=[middle], **choices)
    assert np.array_equal(felled.points_px, np.delete(whole.points_px, middle, axis=0))
    change = np.abs(whole.pixels.astype(int) - felled.pixels).sum(axis=2)
    y, x = np.mgrid[:200, :200] + 0.5
    out = np.hypot(x - whole.points_px[middle, 0], y - whole.points_px[middle, 1]) / whole.crowns_px[middle]
    assert change[out < 0.4].mean() > 3 * change[out > 1.5].mean()


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name not in ("terraced", "irregular")])
def test_a_row_number_names_a_line_of_trees(layout):
    scene = render(240, 240, layout=layout, spacing_px=20, seed=1)
    row = scene.points_px[scene.rows == np.bincount(scene.rows).argmax()]
    along_px, across_px = np.linalg.svd(row - row.mean(axis=0))[1] / np.sqrt(len(row))
    assert across_px < 2 < 40 < along_px


def test_another_day_has_the_same_trees_in_other_light():
    first, second = (render(96, 96, seed=2, light_seed=day) for day in (5, 6))
    assert np.array_equal(first.points_px, second.points_px)
    assert np.abs(first.pixels.astype(int) - second.pixels).mean() > 3


def test_a_collar_holds_no_tree():
    scene = render(200, 200, collar=True, seed=4)
    blank = np.isin(scene.pixels, (0, 255)).all(axis=2)
    assert 0.05 < blank.mean() < 0.8
    assert not blank[tuple(scene.points_px.astype(int).T[::-1])].any()
