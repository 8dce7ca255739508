"""A guard against labels that are scattered among unlabelled trees, which their positions cannot reveal."""

import numpy as np
import shapely

from geocount.errors import InputError
from geocount.model.file import Model
from geocount.options import Length
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import RasterError
from geocount.training.data.dataset import Labelled
from geocount.training.data.prepare import to_scene
from geocount.training.selection import find_trees

_REACH_PX = 700
# The model's word counts only where it finds most of the labels.
_TRUSTED_RECALL = 0.8
# Unlabelled finds that score above the median hit, per label. Reached when about 4 trees in 10 are skipped.
_MOST_EXTRA = 0.35


def check_complete(raster: Labelled, model: Model, device: str, ground_file: str) -> None:
    """Refuse ground on which `model` sees many more trees that look just like the labelled ones."""
    try:
        mosaic = open_mosaic([raster.header], model.card.bands)
        size_m = mosaic.grid.pixel_m and model.card.resolution_m
        resolution = Length(size_m, "m") if size_m else Length(model.card.plain_reduction, "px")
        scene = to_scene(raster, Resampled.at(mosaic, resolution))
    except RasterError:
        return  # this model cannot read this imagery, so it has no opinion
    middle = scene.points_px[np.abs(scene.points_px - np.median(scene.points_px, axis=0)).sum(axis=1).argmin()]
    scene = scene.inside(shapely.box(*(middle - _REACH_PX), *(middle + _REACH_PX)))
    within_px = model.card.spacing_px / 3
    (found,) = find_trees(model, [scene], within_px, device)
    comparison = scene.compare(found)
    matching = comparison.judge(
        comparison.candidates(within_px * scene.unit_per_px[0]), found[:, 2] >= model.card.threshold
    )
    hits, misses, _ = matching.counts
    if not hits or hits < _TRUSTED_RECALL * (hits + misses):
        return
    if (found[matching.false_alarms, 2] >= np.median(found[matching.hits.found, 2])).sum() > _MOST_EXTRA * (
        hits + misses
    ):
        raise InputError(
            f"{scene.name} seems to have many unlabelled trees among its labels, which would be learned as background; "
            f"pass --area with a patch in which every tree is labelled (or {ground_file}, if those trees do not count)."
        )
