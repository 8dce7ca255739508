"""A model for each fold, their points merged into the whole scene, and then one model on everything."""

from dataclasses import replace

import numpy as np
import shapely

from geocount.detection.seams import SEAM_SHARE
from geocount.evaluation.metrics import count_bias, rates
from geocount.model.network import load_network
from geocount.points.detections import Detections
from geocount.points.neighbours import unrivalled
from geocount.training.cards import with_threshold
from geocount.training.data import published
from geocount.training.data.scene import Scene
from geocount.training.data.splits import Split, spatial_folds
from geocount.training.result import HeldOut, History, TrainingResult
from geocount.training.selection import published_grid, sweep
from geocount.training.trainer import Trainer, check_split

# The last model carries on from a fold's, so it needs less than a fold does.
_FINAL_SHARE = 0.5
# A fold's points count this far past its region, as a share of the merge radius, so that none falls between two.
_REACH_SHARE = 0.25


def cross_validate(trainer: Trainer, scenes: list[Scene], count: int) -> TrainingResult:
    folds = (published.published_folds if trainer.settings.as_published else spatial_folds)(scenes, count)
    result = score_folds(trainer, scenes, train_folds(trainer, scenes, folds, spare_share=_FINAL_SHARE))

    # Nothing is left to validate the last model on, so it takes the folds' threshold.
    tested = Detections.concatenate([*history.tested for history in result.histories])
    final_trainer = replace(
        trainer,
        card=with_threshold(result.model.card, result.threshold, tested),
        start=replace(trainer.start, model=result.model),
        network=load_network(result.model),
    )
    final = final_trainer.train("all labels", Split(scenes, [], []), share_of_steps=_FINAL_SHARE)
    final.threshold = result.threshold
    model = final_trainer.model(final)
    trainer.run.keep(model)
    return replace(result, model=model, histories=[*result.histories, final])


def train_folds(trainer: Trainer, scenes: list[Scene], folds: list[Split], spare_share: float) -> list[History]:
    """`spare_share` is the time to leave over, as a share of a fold's."""
    for number, split in enumerate(folds, 1):
        check_split(split, f"The labels of fold {number}")
    histories = []
    for done, split in enumerate(folds):
        shares_left = len(folds) - done + spare_share
        histories.append(trainer.train(f"fold {done + 1}", split, share_of_time=1 / shares_left))
        if not trainer.settings.as_published:  # at once, so that the next fold knows how much time is left
            _test(trainer, histories[-1])
    if trainer.settings.as_published:
        _choose_together(trainer, scenes[0], histories)
    return histories


def _test(trainer: Trainer, history: History) -> None:
    history.tested = history.tested or trainer.find(trainer.model(history), history.split.test)


def score_folds(trainer: Trainer, scenes: list[Scene], histories: list[History]) -> TrainingResult:
    """The folds' points on their test ground, merged. The model is the last fold's, and the threshold their median."""
    held_out, unthresholded = [], []
    for history in histories:
        _test(trainer, history)
    for at, scene in enumerate(scenes):
        regions = [history.split.test[at] for history in histories]
        found = [history.tested[at] for history in histories]
        unthresholded.append(_merge(trainer, scene, regions, found).trees)
        if not scene.ground_px.is_empty:
            kept = [trees.above(history.threshold) for trees, history in zip(found, histories, strict=True)]
            held_out.append(_merge(trainer, scene, regions, kept))
    threshold = float(np.median([history.threshold for history in histories]))
    curve = sweep(scenes, unthresholded, trainer.within)
    return TrainingResult(trainer.model(histories[-1]), threshold, histories, held_out, curve)


def _merge_radius_px(trainer: Trainer) -> float:
    seams = trainer.finder.seams
    if seams and seams.everywhere:
        return seams.radius_px
    return (published.MERGE_SHARE if trainer.settings.as_published else SEAM_SHARE) * trainer.card.spacing_px


def _merge(trainer: Trainer, scene: Scene, regions: list[Scene], found: list[Detections]) -> HeldOut:
    """Each fold's points in its region. A tree on a seam is seen from both sides, and kept once."""
    radius_px = _merge_radius_px(trainer)
    parts = []
    for region, trees in zip(regions, found, strict=True):
        widened = replace(region, ground_px=region.ground_px.buffer(_REACH_SHARE * radius_px))
        parts.append(trees[widened.on_ground(trees.xy) | ~scene.on_ground(trees.xy)])
    trees = Detections.concatenate(parts)
    fold = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    # The paper also merges a fold's points with each other.
    kept = np.flatnonzero(unrivalled(trees.xy, trees.score, radius_px, None if trainer.settings.as_published else fold))
    in_reading_order = kept[np.lexsort(trees.xy[kept].T)]
    return HeldOut(scene, trees[in_reading_order], fold[in_reading_order])


def _choose_together(trainer: Trainer, scene: Scene, histories: list[History]) -> None:
    """One epoch and one threshold for all folds, as published: the best F1, then the best count, then the latest."""
    regions = [history.split.validation[0] for history in histories]
    ground = scene.inside(shapely.union_all([region.ground_px for region in regions]))
    thresholds = published_grid(trainer.card)
    candidates = []
    for epoch in range(min(len(history.epochs) for history in histories)):
        merged = _merge(trainer, ground, regions, [history.found[epoch][0] for history in histories])
        curve = sweep([ground], [merged.trees], trainer.within, thresholds)
        for threshold, counts in zip(thresholds.tolist(), curve, strict=True):
            candidates.append((float(rates(counts)[2]), -abs(float(count_bias(counts))), epoch, threshold))
    f1, _, epoch, threshold = max(candidates, key=lambda candidate: candidate[:3])
    for history in histories:
        history.chosen, history.threshold, history.merit = epoch, threshold, f1
