"""The published sets as they lie on disk, as scenes."""

from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from rasterio import features

from geocount.errors import InputError
from geocount.papers.label_lists import read_boxes, read_names, read_point_lists, read_tree_list
from geocount.papers.pictures import picture_scene
from geocount.papers.recipe import Recipe
from geocount.raster.grid import Box
from geocount.raster.header import read_header
from geocount.raster.integrity import reading
from geocount.raster.sources import Source, is_raster_name, open_dataset
from geocount.training.data.dataset import Labelled
from geocount.training.data.scene import Scene
from geocount.training.data.splits import Split
from geocount.vector.areas import polygons

_ROI_SIDE_PX = 2048


def _need(path: Path, recipe: Recipe) -> Path:
    if not path.exists():
        raise InputError(f"{path} does not exist; give the folder in which the {recipe.name} set was unpacked.")
    return path


def read_pictures(recipe: Recipe, root: Path, side_px: int | None, seed: int) -> Split:
    """The training, validation and test images, resized to squares of `side_px` if that is given."""
    split = (_listed_points if recipe.layout == "points" else _boxes)(
        recipe, root, side_px, np.random.default_rng(seed)
    )
    for role, scenes in vars(split).items():
        if not scenes:
            raise InputError(f"{root} leaves no images for {role}; give more, or set validation_images lower.")
    return split


def _listed_points(recipe: Recipe, root: Path, side_px: int | None, rng: np.random.Generator) -> Split:
    def scenes(folder: Path) -> list[Scene]:
        lists = read_point_lists(_need(folder / "gt.csv", recipe))
        return [picture_scene(_need(folder / name, recipe), points, side_px) for name, points in lists.items()]

    if recipe.folders:
        if len(names := recipe.folders.split(",")) != 3:
            raise InputError(f"The setting folders cannot be '{recipe.folders}'; name training, validation and test.")
        return Split(*(scenes(root / name.strip()) for name in names))
    whole = scenes(root)
    parts = np.split(rng.permutation(len(whole)), [len(whole) * 8 // 10, len(whole) * 9 // 10])
    return Split(*([whole[at] for at in sorted(part)] for part in parts))


def _boxes(recipe: Recipe, root: Path, side_px: int | None, rng: np.random.Generator) -> Split:
    folder = root / recipe.folders
    images = {path.stem: path for path in _need(folder / "Images", recipe).iterdir() if is_raster_name(path.name)}

    def scenes(role: str) -> list[Scene]:
        found = []
        for stem in sorted(read_names(listing := _need(folder / f"ImageSets/{role}.txt", recipe))):
            if stem not in images:
                raise InputError(
                    f"{listing} lists '{stem}', which is not in {folder / 'Images'}; unpack the set again."
                )
            boxes = read_boxes(_need(folder / f"Annotations/{stem}.txt", recipe))
            found.append(picture_scene(images[stem], boxes.reshape(-1, 2, 2).mean(axis=1), side_px, boxes))
        return found

    pool = scenes("train")
    order = rng.permutation(len(pool)) if recipe.validation_pick == "random" else np.arange(len(pool))
    training, validation = np.split(order, [-recipe.validation_images])
    return Split([pool[at] for at in sorted(training)], [pool[at] for at in sorted(validation)], scenes("test"))


def read_trees(recipe: Recipe, root: Path) -> Labelled:
    """The orthoimage with its labels and its valid ground. None of its pixels is read here."""
    if not (recipe.image and recipe.labels):
        raise InputError(f"The recipe {recipe.name} names no image or no labels; set both.")
    image, labels = _need(root / recipe.image, recipe), _need(root / recipe.labels, recipe)
    header, points_px = read_header(Source(str(image))), read_tree_list(labels)
    extent = header.grid.box
    if (inside := extent.holds(points_px)).mean() < 0.99:
        raise InputError(f"{labels} has many points outside {image.name}; its last two columns must be x and y.")
    roi = image.with_name(f"{image.stem}-roi.jpg")
    return Labelled(header, points_px[inside], _valid_ground(roi, extent) if roi.exists() else shapely.box(*extent))


def _valid_ground(path: Path, extent: Box) -> shapely.MultiPolygon:
    """The black of a mask of any size that spans `extent`."""
    source = Source(str(path))
    with open_dataset(source) as dataset, reading(source, Box(0, 0, dataset.width, dataset.height)):
        height, width = (min(size, _ROI_SIDE_PX) for size in dataset.shape)
        valid = dataset.read(1, out_shape=(height, width)) < 128
    if not valid.any():
        raise InputError(f"{path} marks no ground as valid; valid ground is black.")
    scale = Affine.scale(extent.width / width, extent.height / height)
    shapes = features.shapes(valid.view(np.uint8), valid, transform=scale)
    return polygons([shapely.geometry.shape(shape) for shape, _ in shapes])
