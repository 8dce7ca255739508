"""A model for each fold, their points merged into the whole scene, and then one model on everything."""

from dataclasses import replace

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.detection.seams import SEAM_SHARE
from geocount.evaluation.metrics import count_bias, rates
from geocount.model.network import load_network
from geocount.points.neighbours import unrivalled
from geocount.training.data import published
from geocount.training.data.scene import Scene
from geocount.training.data.splits import Split, spatial_folds
from geocount.training.selection import published_grid, sweep
from geocount.training.start import TUNING_RATE, Initial
from geocount.training.trainer import Stage, Trainer, TrainingResult, check_split

# The last model carries on from a fold's, so it needs less than a fold does.
_FINAL_SHARE = 0.5


def cross_validate(trainer: Trainer, scenes: list[Scene], count: int, initial: Initial) -> TrainingResult:
    folds = (published.published_folds if trainer.settings.as_published else spatial_folds)(scenes, count)
    outcome = score_folds(trainer, scenes, train_folds(trainer, scenes, folds, initial, _FINAL_SHARE))
    # Nothing is left to validate the last model on, so it takes the folds' threshold.
    threshold = float(np.median([stage.threshold for stage in outcome.stages]))
    last = replace(trainer, card=replace(trainer.card, threshold=threshold))
    carried = Initial(load_network(outcome.model), trainer.settings.hyperparameters.rate or TUNING_RATE)
    final = last.stage("all labels", Split(scenes, [], []), carried, 1, _FINAL_SHARE)
    trainer.run.keep(model := trainer.model(final))
    return replace(outcome, model=model, stages=[*outcome.stages, final])


def train_folds(
    trainer: Trainer, scenes: list[Scene], folds: list[Split], initial: Initial, spare: float
) -> list[Stage]:
    """`spare` is the time to leave over, as a share of a fold's."""
    for number, split in enumerate(folds, 1):
        check_split(split, f"The labels of fold {number}")
    stages = []
    for number, split in enumerate(folds, 1):
        stages.append(trainer.stage(f"fold {number}", split, initial, 1 / (len(folds) - number + 1 + spare)))
        if not trainer.settings.as_published:  # at once, so that the next fold knows how much time is left
            _test(trainer, stages[-1])
    if trainer.settings.as_published:
        _choose_together(trainer, scenes[0], stages)
    return stages


def _test(trainer: Trainer, stage: Stage) -> list[Array]:
    stage.tested = stage.tested or trainer.find(trainer.model(stage), stage.split.test)
    return stage.tested


def score_folds(trainer: Trainer, scenes: list[Scene], stages: list[Stage]) -> TrainingResult:
    """The folds' points on their test ground, merged. The outcome's model is the last fold's."""
    tested = [_test(trainer, stage) for stage in stages]

    def merged(thresholds: list[float]) -> list[Array]:
        kept = [[rows[rows[:, 2] >= level] for rows in own] for own, level in zip(tested, thresholds, strict=True)]
        return [
            _merge(trainer, scene, [stage.split.test[at] for stage in stages], [own[at] for own in kept])
            for at, scene in enumerate(scenes)
        ]

    thresholds = [stage.threshold for stage in stages]
    found, curve = merged(thresholds), sweep(scenes, merged([0] * len(stages)), trainer.within)
    return TrainingResult.on_ground(trainer.model(stages[-1]), stages, scenes, found, curve)


def _merge(trainer: Trainer, scene: Scene, regions: list[Scene], found: list[Array]) -> Array:
    """Rows of (x, y, score, fold) from each fold's region. A tree on a seam is seen from both sides, and kept once."""
    as_published = trainer.settings.as_published
    radius_px = (published.MERGE_SHARE if as_published else SEAM_SHARE) * trainer.card.spacing_px
    radius_px = trainer.seams.radius_px if trainer.seams and trainer.seams.everywhere else radius_px
    parts = []
    for number, (region, points) in enumerate(zip(regions, found, strict=True)):
        near = replace(region, ground_px=region.ground_px.buffer(radius_px / 4)).on_ground(points)
        parts.append(np.insert(points[near | ~scene.on_ground(points)], 3, number, axis=1))
    points = np.concatenate(parts)
    points = points[unrivalled(points[:, :2], points[:, 2], radius_px, None if as_published else points[:, 3])]
    return points[np.lexsort((points[:, 0], points[:, 1]))]


def _choose_together(trainer: Trainer, scene: Scene, stages: list[Stage]) -> None:
    """One epoch and one threshold for all folds, as published: the best F1, then the best count."""
    regions = [stage.split.validation[0] for stage in stages]
    ground = scene.inside(shapely.union_all([region.ground_px for region in regions]))
    scores, thresholds = {}, published_grid(trainer.card)
    for epoch in range(min(len(stage.epochs) for stage in stages)):
        points = _merge(trainer, ground, regions, [stage.found[epoch][0] for stage in stages])
        counts = sweep([ground], [points], trainer.within, thresholds)
        for threshold, row in zip(thresholds, counts, strict=True):
            scores[epoch, float(threshold)] = (rates(row)[2], -abs(count_bias(row)), epoch)
    best = max(scores, key=scores.__getitem__)
    for stage in stages:
        (stage.chosen, stage.threshold), stage.merit = best, float(scores[best][0])
