"""Score found points against labels."""

import logging
from pathlib import Path
from typing import NotRequired, cast

import numpy as np

from geocount.errors import InputError
from geocount.evaluation.classes import class_scores, keep_class
from geocount.evaluation.layers import Aligned, align
from geocount.evaluation.metrics import Matching, Scores, Tally, measure
from geocount.evaluation.pairs import pair_layers
from geocount.evaluation.published import check_metrics, published_scores
from geocount.evaluation.review import review_rows
from geocount.files import claim
from geocount.labels.files import read_points
from geocount.options import Length, PathArg, named_files, parse_length, parse_metres
from geocount.points.neighbours import default_within, tree_spacing
from geocount.progress import Progress
from geocount.vector.areas import read_area
from geocount.vector.layers import Layer, LayerArg
from geocount.vector.record import read_record
from geocount.vector.writing import check_crs, check_output, point_frame, write_layer

logger = logging.getLogger(__name__)


class Evaluation(Scores):
    by_class: dict[str, Tally]
    output: str | None
    tabernik: NotRequired[dict[str, float]]
    ribera: NotRequired[dict[str, float]]


def evaluate(
    points: LayerArg,
    labels: LayerArg,
    output: PathArg | None = None,
    *,
    within: str | float | None = None,
    area: LayerArg | None = None,
    class_: str | None = None,
    class_field: str | None = None,
    metrics: str = "standard",
    pixel_size: str | float | None = None,
    overwrite: bool = False,
    progress: Progress | bool = False,
) -> Evaluation:
    """Match `points` to `labels` one to one. The options are those of ``geocount evaluate``.

    Parameters
    ----------
    points, labels
        Files, GeoDataFrames, or folders whose files are paired by stem.
    output
        A layer to write the hits, misses and false alarms to.
    within
        The match distance: "2m", "30px" or a number of metres. By default, a quarter of the label spacing.
    class_
        Score only the points of this class, and only its labels if they have it too.
    class_field
        The column that holds the labels' classes, if it is not ``class``.
    metrics
        "tabernik" or "ribera" adds that paper's own scores, under its name.

    Returns
    -------
    dict
        ``precision``, ``recall``, ``f1`` and the other metrics, pooled over the images.
    """
    check_metrics(metrics)
    length = None if within is None else parse_length(within, "--within", pixels=True)
    pixel_size_m = parse_metres(pixel_size, "--pixel-size")
    target = None if output is None else Path(output).expanduser()
    pairs = pair_layers(points, labels)
    # Reading is one step for each layer, and matching counts as one more.
    with claim(*filter(None, [target])), Progress.of(progress).stage("Scoring", len(pairs) + 1) as stage:
        if target is not None:
            inputs = named_files(area, *(found for found, _ in pairs), *(own.name for _, own in pairs if own))
            check_output(target, overwrite=overwrite, inputs=inputs)
        ground = None if area is None else read_area(area)
        images = []
        for found, own in pairs:
            images.append(align(read_points(found), read_record(found), own, ground, pixel_size_m))
            stage.advance()
        _check_ground(images, ground)
        if class_ is not None:
            images = keep_class(images, class_, class_field)

        unit = _unit(images)
        comparisons = [image.comparison for image in images]
        scores, matchings = measure(comparisons, _match_distance(length, images, unit), unit)
        by_class = class_scores(images, scores["within"], class_field)
        if target is not None:
            _write_review(images, matchings, target)
    published = {}
    if metrics != "standard":
        diagonals = [image.diagonal for image in images]
        published[metrics] = published_scores(metrics, comparisons, scores["within"], diagonals)
    return cast(Evaluation, {**scores, "by_class": by_class, **published, "output": target and str(target)})


def _check_ground(images: list[Aligned], ground: Layer | None) -> None:
    comparisons = [image.comparison for image in images]
    if ground and not any(each.found_inside.any() or each.labels_inside.any() for each in comparisons):
        raise InputError(f"{ground.name} holds none of the points or labels; check its CRS, and the layers in QGIS.")
    if ground is None and len(images) == 1 and images[0].partly_labelled:
        logger.warning(
            "The labels cover only part of the points' ground, so the rest count as false alarms; pass --area."
        )


def _unit(images: list[Aligned]) -> str:
    unscaled = [image.found.name for image in images if image.grid.pixel_m is None]
    if 0 < len(unscaled) < len(images):
        raise InputError(f"{unscaled[0]} has no scale, unlike the others; pass --pixel-size, or score them apart.")
    return "px" if unscaled else "m"


def _match_distance(length: Length | None, images: list[Aligned], unit: str) -> float:
    if length:
        if length.unit != unit and len({f"{image.pixel_size_m or 0:.3g}" for image in images}) > 1:
            raise InputError(f"These layers come from rasters with different pixel sizes; give --within in {unit}.")
        return length.to(unit, images[0].pixel_size_m, images[0].comparison.name)
    if (spacing := tree_spacing(image.comparison.labels for image in images)) is None:
        raise InputError("There are too few labels to tell the tree spacing; pass --within, such as 2m.")
    return default_within(spacing)


def _write_review(images: list[Aligned], matchings: list[Matching], path: Path) -> None:
    crs = images[0].grid.crs
    check_crs(path, crs)
    rows = [review_rows(image.comparison, matching) for image, matching in zip(images, matchings, strict=True)]
    columns = {name: np.concatenate([own[name] for _, own in rows]) for name in rows[0][1]}
    if len(images) > 1:
        columns["image"] = np.repeat([image.comparison.name for image in images], [len(own) for own, _ in rows])
    positions = np.concatenate([image.to_map(own, crs) for image, (own, _) in zip(images, rows, strict=True)])
    write_layer(point_frame(positions, crs, **columns), path, style="review")
