"""The papers' own metrics, for comparing with their tables."""

from collections.abc import Sequence

import numpy as np

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.evaluation.metrics import Comparison, rates
from geocount.points.matching import assign

METRICS = ("standard", "tabernik", "ribera")


def check_metrics(name: str) -> None:
    if name not in METRICS:
        raise InputError(f"--metrics cannot be '{name}'; choose from {', '.join(METRICS)}.")


def published_scores(
    name: str, images: Sequence[Comparison], within: float, diagonals: Sequence[float]
) -> dict[str, float]:
    """Rates and count errors by the rules of `name`. "standard" is as Tabernik et al. print them."""
    counts = np.array([(image.found_inside.sum(), image.labels_inside.sum()) for image in images])
    errors = np.abs(counts[:, 0] - counts[:, 1])
    scores = {"mae": errors.mean(), "rmse": np.sqrt(np.mean(errors**2.0))}
    if name == "ribera":
        hits, misses, false_alarms = np.sum([_many_to_one(image, within) for image in images], axis=0)
        values = rates(np.array([hits, misses, false_alarms]))
        distances = [image.hausdorff_or(diagonal) for image, diagonal in zip(images, diagonals, strict=True)]
        scores["mape_percent"] = 100 * np.mean(errors / np.maximum(counts[:, 1], 1))
        scores["average_hausdorff"] = np.mean(distances)
    else:
        as_program = name == "tabernik"
        possible = (image.candidates(within) for image in images)
        matchings = np.array(
            [
                image.judge(assign(pairs, by_closeness=as_program)).counts
                for image, pairs in zip(images, possible, strict=True)
            ]
        )
        # Their program scores an empty image 0 even if nothing is found in it.
        values = (rates(matchings) * (matchings.any(axis=1, keepdims=True) | (not as_program))).mean(axis=0)
    precision, recall, f1 = values
    return {key: float(value) for key, value in {"precision": precision, "recall": recall, "f1": f1, **scores}.items()}


def _many_to_one(image: Comparison, within: float) -> Array:
    """Hits, misses and false alarms, where any number of points may share a label."""
    found, labels = image.indices
    near = labels.query(image.found[image.found_inside])[0] <= within
    missed = found.query(image.labels[image.labels_inside])[0] > within
    hits = np.count_nonzero(near)
    return np.array([hits, np.count_nonzero(missed), np.size(near) - hits])
