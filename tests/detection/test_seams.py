import numpy as np
import pytest
from helpers import f1
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import make_scene

import geocount
from geocount.detection.schedule.search import Task, joined, search
from geocount.detection.seams import Seams
from geocount.points.detections import Detections
from geocount.raster.tiling import Tiling

IMAGE = make_scene(1700, 260).image


def detected(trees_px, seams, error_px, seed=0, tiling=None, mistakes=lambda box, seen: seen):
    """Through the real tiler, with a network that sees every tree of a tile, a little off and differently each time."""
    rng = np.random.default_rng(seed)
    tasks = [Task("", IMAGE, (chunk,), 0.5, seams) for chunk in (tiling or Tiling(160, 96)).chunks(IMAGE.grid.box)]

    def see(box):
        seen = mistakes(box, trees_px[box.holds(trees_px)] - box[:2])
        return Detections.of(seen + rng.uniform(-error_px, error_px, seen.shape), rng.uniform(0.5, 1, len(seen)))

    def engine_for(task):
        return type("Engine", (), {"find": lambda *_: [see(tile.box) for tile in task.tiles]})

    assert len(tasks) > 1
    return joined(tasks, [search(task, engine_for(task)) for task in tasks]).xy


def lattice(seed):
    rng = np.random.default_rng(seed)
    points = np.mgrid[16:1690:16, 16:250:16].reshape(2, -1).T
    return points + rng.uniform(-2, 2, points.shape)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.booleans())
def test_a_tree_on_a_seam_is_neither_doubled_nor_dropped(seed, by_vote):
    trees_px = lattice(seed)
    assert f1(detected(trees_px, Seams(6.4, by_vote=by_vote), 2, seed), trees_px, within=3) == 1


def test_the_tiles_around_outvote_one_that_is_wrong():
    def mistakes(box, seen):
        """Near a corner of its core, one tile misses a tree and invents another."""
        if box[:2] != (496, 48):
            return seen
        return np.vstack([seen[np.hypot(*(seen - 32).T) > 6], (40, 40)])

    trees_px, tiling = lattice(0), Tiling(128, 64)
    assert f1(detected(trees_px, Seams(6.4), 0.3, 0, tiling, mistakes), trees_px, within=1) < 1
    assert f1(detected(trees_px, Seams(6.4, by_vote=True), 0.3, 0, tiling, mistakes), trees_px, within=1) == 1


def test_cores_alone_would_not_do():
    assert f1(detected(lattice(0), Seams(), 2), lattice(0), within=3) < 0.99


def test_close_neighbours_survive_the_seam_merge_but_not_the_published_one():
    trees_px = np.concatenate([lattice(0), lattice(0) + np.array([4, 0])])
    assert f1(detected(trees_px, Seams(6.4), 0.3), trees_px, within=1) == 1
    assert len(detected(trees_px, Seams(6.4, everywhere=True), 0.3)) == len(lattice(0))


def test_the_radius_merge_is_an_option_of_detect(ortho, clean):
    assert abs(len(geocount.detect(ortho, merge_radius="3m")) - len(clean)) <= 2
    assert len(geocount.detect(ortho, merge_radius="80px")) < len(clean) / 2
    with pytest.raises(geocount.GeocountError, match="whole rows"):
        geocount.detect(ortho, merge_radius="400m")
