"""Which labels belong to which layer of found points."""

import logging
from pathlib import Path

from geocount.errors import InputError
from geocount.labels.files import LabelFinder, label_files, labels_for, read_labels
from geocount.labels.labels import Labels, LabelsByImage
from geocount.options import named_files, named_folder
from geocount.vector.layers import LayerArg
from geocount.vector.record import read_record

logger = logging.getLogger(__name__)


def pair_layers(points: LayerArg, labels: LayerArg) -> list[tuple[LayerArg, Labels | None]]:
    """Each layer that `points` stands for, with its labels if it has any."""
    points_folder, labels_folder = named_folder(points), named_folder(labels)
    layers: dict[str, LayerArg]
    if points_folder:
        layers = {stem: files[0] for stem, files in label_files(points_folder).items()}
        if not layers:
            raise InputError(f"{points} holds no point layers; give the folder that geocount detect wrote.")
    else:
        layers = {"".join(Path(name).stem for name in named_files(points)): points}

    if labels_folder:
        finder = LabelFinder(labels_folder)
        paired = {stem: finder.find(labels_folder, stem) for stem in layers}
        if points_folder and any(paired.values()) and (unpaired := sorted(finder.labelled_stems() - layers.keys())):
            logger.warning(
                "%d label file(s), such as %s, have no points and are not scored.", len(unpaired), unpaired[0]
            )
    elif len(layers) == 1:
        paired = {stem: _labels_of(layer, stem, read_labels(labels)) for stem, layer in layers.items()}
    elif None in (by_image := read_labels(labels)):
        raise InputError(
            f"{labels} is one layer but {points} holds several; detect into one layer, with -o trees.gpkg."
        )
    else:
        paired = {stem: by_image.get(stem) for stem in layers}

    if not any(paired.values()):
        raise InputError(f"{labels} holds no labels named like {points}; layers are paired by their file names.")
    if bare := [stem for stem, own in paired.items() if own is None]:
        logger.warning("%d layer(s), such as %s, have no labels, which is taken to mean no trees.", len(bare), bare[0])
    return [(layer, paired[stem]) for stem, layer in layers.items()]


def _labels_of(layer: LayerArg, stem: str, by_image: LabelsByImage) -> Labels:
    """Where labels name their image, it must be the one that the points were found in, if their record tells."""
    if None in by_image:
        return by_image[None]
    rasters = (read_record(layer) or {}).get("rasters", ())
    images = [Path(name).stem for raster in rasters for name in raster["files"]]
    if len(images) == 1:
        return labels_for(by_image, images[0])
    return labels_for(by_image, stem if len(by_image) > 1 else None)
