"""A new model's card: what it keeps of its parent's abilities, and what the labels settle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from geocount import __version__
from geocount.detection.calibrate.cells import Cells
from geocount.detection.calibrate.sizes import Sizes
from geocount.detection.calibrate.threshold import block_thresholds
from geocount.methods import METHODS
from geocount.model.card import Card
from geocount.points.detections import Detections
from geocount.training.data.working import WorkingSet
from geocount.training.selection import USUAL_THRESHOLD
from geocount.training.settings import Settings
from geocount.training.start import Start

# Trees this far apart fill a fresh network's view with a crown and its neighbours. The frozen encoder does better
# with them closer, as do the shipped models.
_FRESH_SPACING_PX, _FOUNDATION_SPACING_PX = 32, 24
# A tree's size, as the scale search measures it, lies between its crown and its spacing.
_SPACING_PER_SIZE = 1.2
# Labels whose spacing is within this factor of what the parent expects are no reason to change its card.
_SAME_SPACING = 1.3
# A crown whose centre lies outside the imagery makes a peak on its rim.
_EDGE_PX = 1.5
# The limits of a card.
_SPACING_RANGE_PX, _MOST_SHIFT = (4, 1024), 0.6
# Fewer trees than this say too little of their size, and a size further off than this factor is a mistake.
_FEWEST_SIZES, _MOST_SIZE_CHANGE = 20, 1.6


def best_spacing_px(start: Start) -> float:
    """How far apart the labels should be in the working images."""
    if start.model and start.model.card.best_size_px:
        return _SPACING_PER_SIZE * start.model.card.best_size_px
    return _FOUNDATION_SPACING_PX if start.foundation else _FRESH_SPACING_PX


def provenance(start: Start, settings: Settings, **more: object) -> dict[str, object]:
    """Nothing here may name a file or a place, as a model may be shared."""
    changes = {key: "a file" if key == "localizer_file" else value for key, value in settings.changes.items()}
    return {
        "geocount": __version__,
        "init": start.public_name,
        "init_sha256": start.model and start.model.sha256,
        "augment": settings.augment,
        "seed": settings.seed,
        **({"settings": changes} if changes else {}),
        **more,
    }


def plain_card(settings: Settings, start: Start, bands: Sequence[str], spacing_px: float) -> Card:
    """For a model that finds points at one scale and one threshold, and does nothing more."""
    return Card(
        method=settings.method,
        encoder=start.encoder,
        bands=tuple(bands),
        resolution_m=None,
        plain_reduction=1.0,
        spacing_px=round(float(np.clip(spacing_px, *_SPACING_RANGE_PX)), 1),
        threshold=USUAL_THRESHOLD,
        scaling=METHODS[settings.method].scaling(bands),
        options=settings.options(start.model.card.options if start.model else {}),
    )


def new_card(
    settings: Settings, start: Start, working: WorkingSet, classes: tuple[str, ...], *, fixed_scale: bool
) -> Card:
    """`classes` are those of the labels, if they have any. A `fixed_scale` is one that the user chose."""
    first = working.images[0]
    card = replace(
        plain_card(settings, start, working.bands, working.spacing_px),
        resolution_m=first.grid.resolution_m and float(f"{working.resolution.value:.3g}"),
        plain_reduction=float(first.across) if first.mosaic.grid.plain else 1.0,
        foundation=start.foundation,
        classes=classes,
        provenance=provenance(start, settings, labels=working.label_count),
    )
    if not start.model:
        return replace(card, edge_px=_EDGE_PX)
    parent = start.model.card
    spacing_px = card.spacing_px
    if parent.best_size_px:
        stretch = working.spacing_px / best_spacing_px(start)
        stretch = 1 if 1 / _SAME_SPACING <= stretch <= _SAME_SPACING else stretch
        spacing_px = round(float(np.clip(parent.spacing_px * stretch, *_SPACING_RANGE_PX)), 1)
    return replace(
        card,
        spacing_px=spacing_px,
        threshold=parent.threshold if parent.lowest_threshold else card.threshold,
        lowest_threshold=parent.lowest_threshold,
        measures_crowns=parent.measures_crowns,
        classes=classes or parent.classes,
        best_size_px=None if fixed_scale else parent.best_size_px,
        averages_views=parent.averages_views,
        edge_px=parent.edge_px,
    )


def taught_card(settings: Settings, start: Start, classes: tuple[str, ...], label_count: int) -> Card:
    """Teaching changes little, so the parent's card stands."""
    assert start.model
    parent = start.model.card
    told = provenance(start, settings, labels=label_count)
    return replace(parent, classes=classes or parent.classes, scenes=(), provenance=told)


def own_threshold(card: Card, found: Detections) -> float:
    """The threshold that `detect` would give a region in which it found these points."""
    one_cell = Cells(np.array([0, 0, 1, 1]), (1, 1), shapely.MultiPolygon())
    return float(block_thresholds(found, one_cell, card, None)[0])


def with_threshold(card: Card, threshold: float, found: Detections) -> Card:
    """A card that gives this threshold to ground like that of `found`.

    One that adapts to each region still lowers it where the trees are less clear, but never raises it.
    """
    if card.lowest_threshold is None:
        return replace(card, threshold=threshold)
    highest = min(threshold, own_threshold(replace(card, threshold_shift=0), found))
    return replace(
        card,
        threshold=highest,
        lowest_threshold=min(card.lowest_threshold, highest),
        threshold_shift=round(min(threshold - highest, _MOST_SHIFT), 3),
    )


def with_best_size(card: Card, found_px: Sequence[Detections]) -> Card:
    """A card whose scale search, on ground like that of `found_px`, settles on the resolution of the training."""
    if card.best_size_px is None:
        return card
    sizes = [Sizes.of(trees) for trees in found_px if len(trees)]
    if sum(len(each.size) for each in sizes) < _FEWEST_SIZES:
        return card
    typical_px = Sizes._make(map(np.concatenate, zip(*sizes, strict=True))).typical
    change = np.clip(typical_px / card.best_size_px, 1 / _MOST_SIZE_CHANGE, _MOST_SIZE_CHANGE)
    best_size_px = round(float(np.clip(card.best_size_px * change, 4, 256)), 1)
    return replace(card, best_size_px=best_size_px, prefers_own_scale=card.resolution_m is not None)
