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
from geocount.training.finder import Finder

# Only the ground this near the middle label is looked at, which bounds the cost.
_REACH_PX = 700
_MATCH_SPACINGS = 1 / 3
# The model's word counts only where it finds most of the labels.
_TRUSTED_RECALL = 0.8
# Unlabelled finds that score above the median hit, per label. Reached when about 4 trees in 10 are skipped.
_MOST_EXTRA = 0.35


def check_complete(raster: Labelled, model: Model, finder: Finder, ground_file: str) -> None:
    """Refuse ground on which `model` sees many more trees that look just like the labelled ones."""
    try:
        mosaic = open_mosaic([raster.header], model.card.bands)
        size_m = mosaic.grid.pixel_m and model.card.resolution_m
        resolution = Length(size_m, "m") if size_m else Length(model.card.plain_reduction, "px")
        scene = to_scene(raster, Resampled.at(mosaic, resolution))
    except RasterError:
        return  # this model cannot read this imagery, so it has no opinion
    from_median_px = np.abs(scene.points_px - np.median(scene.points_px, axis=0)).sum(axis=1)
    x, y = scene.points_px[from_median_px.argmin()]
    scene = scene.inside(shapely.box(x - _REACH_PX, y - _REACH_PX, x + _REACH_PX, y + _REACH_PX))
    within_px = _MATCH_SPACINGS * model.card.spacing_px
    (found,) = finder.find(model, [scene], within_px)
    comparison = scene.compare(found)
    possible = comparison.candidates(within_px * scene.unit_per_px[0])
    matching = comparison.judge(possible, found.score >= model.card.threshold)
    hits, misses, _ = matching.counts
    label_count = hits + misses
    if not hits or hits < _TRUSTED_RECALL * label_count:
        return
    as_clear_as_a_hit = found.score[matching.false_alarms] >= np.median(found.score[matching.hits.found])
    if as_clear_as_a_hit.sum() > _MOST_EXTRA * label_count:
        raise InputError(
            f"{scene.name} seems to have many unlabelled trees among its labels, which would be learned as background; "
            f"pass --area with a patch in which every tree is labelled (or {ground_file}, if those trees do not count)."
        )
