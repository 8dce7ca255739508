"""Scoring one class of tree, or each class on its own. Class names match whatever their capitals."""

import logging

import numpy as np

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.evaluation.layers import Aligned
from geocount.evaluation.metrics import Tally, tally
from geocount.labels.labels import CLASS, Labels

logger = logging.getLogger(__name__)

# More values than this are tags or notes, not classes.
_MOST_CLASSES = 100


def keep_class(images: list[Aligned], name: str, label_field: str | None) -> list[Aligned]:
    """The points of one class. Labels that never name that class are all taken to be of it."""
    name = name.strip().lower()
    for image in images:
        if len(image.found) and not image.found.has(CLASS):
            raise InputError(f"{image.found.name} has no class column; detect again, or leave out --class.")
    found = [_classes(image.found, CLASS) for image in images]
    labelled = [_classes(image.labels, label_field) for image in images]
    found_names, label_names = _names(found), _names(labelled)
    if found_names and name not in found_names:
        logger.warning("No point is of class %s; they are %s.", name, _listed(found_names))
    if label_names and name not in label_names:
        if label_field:
            raise InputError(f"No label has {name} in {label_field}; give --class one of {_listed(label_names)}.")
        logger.warning("No label is of class %s (they are %s), so all of them are scored.", name, _listed(label_names))
    return [
        image.only(own == name, (theirs == name) | (name not in label_names))
        for image, own, theirs in zip(images, found, labelled, strict=True)
    ]


def class_scores(images: list[Aligned], within: float, label_field: str | None) -> dict[str, Tally]:
    """Each class's points matched to its labels alone. Empty unless the points and the labels share a class."""
    found = [_classes(image.found, None) for image in images]
    labelled = [_classes(image.labels, label_field) for image in images]
    found_names, label_names = _names(found), _names(labelled)
    if not found_names & label_names or len(found_names | label_names) > _MOST_CLASSES:
        return {}
    scores = {}
    for name in sorted(found_names | label_names):
        parts = [
            image.comparison.only(own == name, theirs == name)
            for image, own, theirs in zip(images, found, labelled, strict=True)
        ]
        scores[name] = tally(np.sum([part.judge(part.candidates(within)).counts for part in parts], axis=0))
    return scores


def _classes(trees: Labels, field: str | None) -> Array:
    """A `field` that is named must be there. Otherwise trees may have no class."""
    if field is None and not trees.has(CLASS):
        return np.full(len(trees), "")
    return np.strings.lower(trees.classes(field or CLASS).astype(str))


def _names(classes: list[Array]) -> set[str]:
    return set(np.unique(np.concatenate(classes)).tolist()) - {""}


def _listed(names: set[str]) -> str:
    return ", ".join(sorted(names)[:10])
