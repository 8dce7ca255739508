"""Score found points against labels."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from geocount.errors import InputError
from geocount.evaluation.layers import Aligned, align
from geocount.evaluation.metrics import Matching, measure
from geocount.evaluation.published import check_metrics, published_scores
from geocount.evaluation.review import review_rows
from geocount.files import claim
from geocount.labels.files import LabelFinder, label_files, labels_for, read_labels
from geocount.labels.labels import Labels
from geocount.options import Length, PathArg, named_files, named_folder, parse_length, parse_metres
from geocount.points.neighbours import default_within, tree_spacing
from geocount.vector.areas import read_area
from geocount.vector.writing import check_crs, check_output, point_frame, write_layer

logger = logging.getLogger(__name__)


def evaluate(
    points: Any,
    labels: Any,
    output: PathArg | None = None,
    *,
    within: str | float | None = None,
    area: Any = None,
    metrics: str = "standard",
    pixel_size: str | float | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Match `points` to `labels` one to one. The options are those of ``geocount evaluate``.

    Parameters
    ----------
    points, labels
        Files, GeoDataFrames, or folders whose files are paired by stem.
    output
        A layer to write the hits, misses and false alarms to.
    within
        The match distance: "2m", "30px" or a number of metres. By default, a quarter of the label spacing.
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
    with claim(*filter(None, [target])):
        return _evaluate(points, labels, target, length, area, metrics, pixel_size_m, overwrite)


def _evaluate(
    points: Any,
    labels: Any,
    target: Path | None,
    length: Length | None,
    area: Any,
    metrics: str,
    pixel_size_m: float | None,
    overwrite: bool,
) -> dict[str, Any]:
    pairs = _pairs(points, labels)
    if target is not None:
        inputs = named_files(area, *(found for found, _ in pairs), *(own.name for _, own in pairs if own))
        check_output(target, overwrite=overwrite, inputs=inputs)
    ground = None if area is None else read_area(area)
    images = [align(found, own, ground, pixel_size_m) for found, own in pairs]
    comparisons = [image.comparison for image in images]
    if ground and not any(each.found_inside.any() or each.labels_inside.any() for each in comparisons):
        raise InputError(f"{ground.name} holds none of the points or labels; check its CRS, and the layers in QGIS.")
    if len({image.grid.pixel_m is None for image in images}) > 1:
        raise InputError(f"Only some layers in {points} have a scale; pass --pixel-size, or score them apart.")
    unit = "m" if images[0].grid.pixel_m else "px"
    scores, matchings = measure(comparisons, _match_distance(length, images, unit), unit)
    if metrics != "standard":
        scores[metrics] = published_scores(metrics, comparisons, scores["within"], [image.diagonal for image in images])
    if ground is None and len(images) == 1 and images[0].partly_labelled:
        logger.warning(
            "The labels cover only part of the points' ground, so the rest count as false alarms; pass --area."
        )
    if target is not None:
        _write_review(images, matchings, target)
    return {**scores, "output": target and str(target)}


def _pairs(points: Any, labels: Any) -> list[tuple[Any, Labels | None]]:
    points_folder, labels_folder = named_folder(points), named_folder(labels)
    if points_folder:
        layers = {stem: files[0] for stem, files in label_files(points_folder).items()}
        if not layers:
            raise InputError(f"{points} holds no point layers; give the folder that geocount detect wrote.")
    else:
        layers = {"".join(Path(name).stem for name in named_files(points)): points}
    if labels_folder:
        finder = LabelFinder(labels_folder)
        found = {stem: finder.find(labels_folder, stem) for stem in layers}
        if not any(found.values()):
            raise InputError(f"{labels} holds no labels named like {points}; layers are paired by their file names.")
        if points_folder and (unpaired := sorted(finder.labelled_stems() - layers.keys())):
            logger.warning(
                "%d label file(s), such as %s, have no points and are not scored.", len(unpaired), unpaired[0]
            )
    else:
        by_image = read_labels(labels)
        if points_folder and None in by_image and len(layers) > 1:
            raise InputError(
                f"{labels} is one layer but {points} holds several; detect into one layer, with -o trees.gpkg."
            )
        found = {stem: by_image.get(stem) if len(layers) > 1 else labels_for(by_image, stem) for stem in layers}
    if bare := [stem for stem, own in found.items() if own is None]:
        logger.warning("%d layer(s), such as %s, have no labels, which is taken to mean no trees.", len(bare), bare[0])
    return [(layer, found[stem]) for stem, layer in layers.items()]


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
