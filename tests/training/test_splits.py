import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import shapely
from scenes import make_scene

from geocount.model.file import load_model
from geocount.model.network import method_of
from geocount.training.data import workers
from geocount.training.data.batches import Batches, crop_with_targets
from geocount.training.data.published import published_folds
from geocount.training.data.sampler import Sampler
from geocount.training.data.scene import count_labels
from geocount.training.data.splits import hold_out, spatial_folds
from geocount.training.data.workers import in_workers
from geocount.training.hyperparameters import Hyperparameters
from geocount.vector.areas import burn


def batch(scenes, card, augment, step, **hyperparameters):
    sampler, method = Sampler(scenes, card, Hyperparameters(**hyperparameters), augment, 0), method_of(card)
    with in_workers(partial(crop_with_targets, sampler, method), 0) as make_crops:
        samples = Batches(sampler, method, make_crops)(step)
    return np.stack([sample.inputs for sample in samples]), np.stack([sample.targets for sample in samples])


@pytest.mark.parametrize("rasters", [1, 100])
def test_a_huge_site_is_validated_on_a_few_thousand_labels(rasters):
    width = 25_600 // rasters
    scenes = [make_scene(width, 512, left=number * (width + 8), per_label_px=130) for number in range(rasters)]
    split = hold_out(scenes)
    assert 1500 < count_labels(split.validation) < 5000
    assert count_labels(split.training) > 80_000
    for training, validation in zip(split.training, split.validation, strict=True):
        assert not training.on_ground(validation.labels_px).any()


@pytest.mark.parametrize("fold", range(3))
def test_no_training_or_validation_pixel_or_label_comes_from_the_test_region(fold):
    """Replace all that the test region holds: nothing that training or validation reads may change."""
    scene, card = make_scene(1200, 500), load_model().card
    split = spatial_folds([scene], 3)[fold]
    (test,), whole = split.test, scene.image.grid.box

    def inputs():
        batches = [array for step in range(6) for array in batch(split.training, card, 2, step)]
        return [*batches, *(part.image.read(whole).pixels for part in (*split.training, *split.validation))]

    before = inputs()
    scene.image.pixels[burn(test.ground_px, whole)] ^= 255
    assert all(map(np.array_equal, before, inputs(), strict=False))
    scene.image.pixels[~burn(test.ground_px, whole)] ^= 255
    assert not np.array_equal(before[0], inputs()[0])
    for part in (*split.training, *split.validation):
        assert not test.on_ground(part.points_px).any()
    assert split.training[0].ground_px.intersection(split.validation[0].ground_px).area == 0


def test_folds_balance_the_labels_and_cover_the_scene_once():
    scene = make_scene(1200, 500)
    tests = [split.test[0] for split in spatial_folds([scene], 3)]
    assert [count_labels([test]) for test in tests] == pytest.approx([200] * 3, abs=3)
    assert sum(test.ground_px.area for test in tests) == shapely.union_all([t.ground_px for t in tests]).area == 600_000


def test_images_of_one_place_stay_in_one_fold():
    scenes = [make_scene(200, 200, left=place * 1000, seed=year) for year in range(2) for place in range(9)]
    for split in spatial_folds(scenes, 3):
        tested = [not scene.ground_px.is_empty for scene in split.test]
        assert tested[:9] == tested[9:]
        assert sum(tested) == 6
        assert all(part.ground_px.is_empty for part, held in zip(split.training, tested, strict=True) if held)


def test_overlapping_rasters_are_cut_along_the_same_line():
    scenes = [make_scene(900, 300), make_scene(900, 300, left=200, seed=1)]
    for split in spatial_folds(scenes, 2):
        test, training = (
            shapely.union_all([s.image.grid.shape_to_map(s.ground_px) for s in part])
            for part in (split.test, split.training)
        )
        assert test.distance(training) > 3


def test_published_folds_share_test_patches_and_keep_training_clear():
    scene = make_scene(2048, 4736, per_label_px=20_000)
    folds = published_folds([scene], 3)
    first, second = (split.test[0].ground_px for split in folds[:2])
    assert first.bounds == (0, 0, 2048, 2032)
    assert first.intersection(second).area > 0
    assert folds[0].training[0].ground_px.bounds[1] >= 4736 / 3 + 256
    assert folds[0].validation[0].ground_px.bounds[::2] == (752, 1648)


@pytest.mark.parametrize("augmentation", ["varied", "jitter", "flips"])
def test_crops_keep_their_labels_on_the_right_pixels(augmentation):
    scene = make_scene(400, 400)
    points_px = np.mgrid[40:400:64, 40:400:64].reshape(2, -1).T + 0.5
    scene.image.pixels[:] = 0
    for x, y in points_px.astype(int):
        scene.image.pixels[y - 2 : y + 3, x - 2 : x + 3] = 255
    crops, targets = batch([replace(scene, points_px=points_px)], load_model().card, 0, 0, augmentation=augmentation)
    bright = (crops[..., 0] * (crops[..., 0] != 114)).reshape(-1, 64, 2, 64, 2).mean(axis=(2, 4)) * targets[:, 3]
    assert bright[targets[:, 2] > 0.95].mean() > 200
    # Around each spot, the directions to its label cancel out only if the two coincide.
    assert np.abs((targets[:, :2] * bright[:, None]).sum(axis=(2, 3)) / bright.sum(axis=(1, 2))[:, None]).mean() < 0.05


def test_other_processes_make_the_same_crops(monkeypatch):
    card = load_model().card
    sampler = Sampler([make_scene(400, 300)], card, Hyperparameters(batch=20), 1, 0)
    make = partial(crop_with_targets, sampler, method_of(card))
    expected = [make(draw) for draw in sampler.draws(3)]
    # Until the processes have started, the work is done here.
    monkeypatch.setattr(workers, "_make_all", lambda *_: time.sleep(0.1))
    with in_workers(make, 1) as make_crops:
        while not (made := make_crops(sampler.draws(3))):
            pass
    for (crop, targets), (expected_crop, expected_targets) in zip(made, expected, strict=True):
        assert np.array_equal(crop.pixels, expected_crop.pixels)
        assert np.array_equal(targets, expected_targets)
