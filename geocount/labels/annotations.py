"""Boxes and outlines from image annotation tools (YOLO, COCO, Pascal VOC), as centres, sizes and classes."""

import json
import logging
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas
lazy import yaml

from geocount.errors import InputError, reason
from geocount.labels.labels import CLASS, Labels, LabelsByImage, image_stem
from geocount.vector.coordinates import Frame
from geocount.vector.tables import read_bytes, read_text

logger = logging.getLogger(__name__)

YOLO_NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")
# Far enough to reach the top of a dataset from "labels/train".
_YOLO_FOLDERS_UP = 3


def _labels(path: Path, boxes: ArrayLike, classes: list[str], frame: Frame) -> Labels:
    """`boxes` are rows of left, top, right and bottom."""
    corners = np.array(boxes, float).reshape(-1, 2, 2)
    if not np.isfinite(corners).all():
        raise InputError(f"{path} holds a box without a position; export the labels again.")
    sizes = np.ptp(corners, axis=1)
    sizes[~sizes.any(axis=1)] = np.nan
    attributes = pandas.DataFrame({CLASS: pandas.array(classes, "string")})
    return Labels(str(path), corners.mean(axis=1), sizes, attributes, (frame,), whole_image=True)


def is_yolo(text: str) -> bool:
    first = next((line.split() for line in text.splitlines() if line.strip() and line.strip()[0] != "#"), None)
    return first is None or (len(first) >= 5 and first[0].isdecimal())


def read_yolo(path: Path, text: str) -> LabelsByImage:
    """Lines of "class x y width height [score]", or of "class" and an outline's corners."""
    names = _yolo_names(path)
    boxes, classes = [], []
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            values = np.array(words[1:], float)
            if len(values) < 4 or not (np.abs(values - 0.5) <= 1).all():
                raise ValueError
        except ValueError:
            raise InputError(
                f"{path} is not YOLO on line {number}; give a class, then x, y, width and height between 0 and 1."
            ) from None
        pairs = values[: len(values) // 2 * 2].reshape(-1, 2)
        if len(pairs) == 2:
            centre, size = pairs
            boxes.append([centre - size / 2, centre + size / 2])
        else:
            boxes.append([pairs.min(axis=0), pairs.max(axis=0)])
        classes.append(names.get(words[0], words[0]))
    return {None: _labels(path, boxes, classes, Frame.UNIT)}


def _yolo_names(path: Path) -> dict[str, str]:
    """Class names by number, from the nearest file that lists them."""
    for folder in path.absolute().parents[:_YOLO_FOLDERS_UP]:
        for file in filter(Path.is_file, (folder / name for name in YOLO_NAME_FILES)):
            if names := _read_names(file, file.stat().st_mtime_ns):
                return names
    return {}


@lru_cache(maxsize=8)
def _read_names(path: Path, _modified_ns: int) -> dict[str, str]:
    """Cached, as one file serves all the images of a dataset."""
    try:
        text = read_text(path)
        names = yaml.load(text, yaml.BaseLoader)["names"] if path.suffix == ".yaml" else text.strip().splitlines()
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return {str(number): name.strip() for number, name in numbered}
    except (InputError, yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        logger.warning("Classes go by their numbers, as %s gives no names (%s).", path, reason(error))
        return {}


def read_voc(path: Path) -> LabelsByImage:
    try:
        root = ElementTree.fromstring(read_bytes(path).lstrip())
        if root.tag != "annotation":
            raise ValueError("its root is not <annotation>")
        objects, edges = root.findall("object"), ("xmin", "ymin", "xmax", "ymax")
        boxes = [[float(item.findtext(f"bndbox/{edge}", "")) for edge in edges] for item in objects]
    except InputError:
        raise
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not a Pascal VOC file ({reason(error)}); export the labels again.") from error
    classes = [item.findtext("name", "").strip() for item in objects]
    return {image_stem(root.findtext("filename", "").strip()) or None: _labels(path, boxes, classes, Frame.PIXEL)}


def read_coco(path: Path) -> LabelsByImage | None:
    """None if it is JSON of another kind."""
    if b'"annotations"' not in read_bytes(path):
        return None
    text = read_text(path)
    try:
        document = json.loads(text)
        if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
            return None
        names = {str(category["id"]): str(category["name"]) for category in document.get("categories") or ()}
        stems = {str(image["id"]): image_stem(image["file_name"]) for image in document["images"]}
        boxes: dict[str, list[tuple[float, ...]]] = {image_id: [] for image_id in stems}
        classes: dict[str, list[str]] = {image_id: [] for image_id in stems}
        for annotation in document["annotations"]:
            image_id, category = str(annotation["image_id"]), str(annotation.get("category_id", ""))
            left, top, width, height = map(float, annotation.get("bbox") or (*annotation["keypoints"][:2], 0, 0))
            boxes[image_id].append((left, top, left + width, top + height))
            classes[image_id].append(names.get(category, category))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not valid COCO ({reason(error)}); export the labels again.") from error
    return {stem: _labels(path, boxes[image_id], classes[image_id], Frame.PIXEL) for image_id, stem in stems.items()}
