"""Boxes and outlines from image annotation tools (YOLO, COCO, Pascal VOC), reduced to their centres."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np

from geocount.errors import InputError, reason
from geocount.labels.labels import Frame, Labels, LabelsByImage


def _labels(path: Path, centres: list[Any], frame: Frame) -> Labels:
    points = np.array(centres, float).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise InputError(f"{path} holds a box without a position; export the labels again.")
    return Labels(str(path), points, (frame,), whole_image=True)


def is_yolo(text: str) -> bool:
    first = next((line.split() for line in text.splitlines() if line.strip() and line.strip()[0] != "#"), None)
    return first is None or (len(first) >= 5 and first[0].isdecimal())


def read_yolo(path: Path, text: str) -> LabelsByImage:
    """Lines of "class x y width height [score]", or of "class" and an outline's corners."""
    centres = []
    for number, line in enumerate(text.splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            values = np.array(words[1:], float)
            if len(values) < 4 or not (np.abs(values - 0.5) <= 1).all():
                raise ValueError
            corners = values[:2] if len(values) <= 5 else values[: len(values) // 2 * 2]
        except ValueError:
            raise InputError(
                f"{path} is not YOLO on line {number}; give a class, then x, y, width and height between 0 and 1."
            ) from None
        centres.append((corners.reshape(-1, 2).min(axis=0) + corners.reshape(-1, 2).max(axis=0)) / 2)
    return {None: _labels(path, centres, Frame.UNIT)}


def read_voc(path: Path, content: bytes) -> LabelsByImage:
    try:
        root = ElementTree.fromstring(content.lstrip())
        if root.tag != "annotation":
            raise ValueError("its root is not <annotation>")
        edges = ("xmin", "ymin", "xmax", "ymax")
        boxes = [[float(item.findtext(f"bndbox/{edge}", "")) for edge in edges] for item in root.findall("object")]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not a Pascal VOC file ({reason(error)}); export the labels again.") from error
    return {None: _labels(path, [np.reshape(box, (2, 2)).mean(axis=0) for box in boxes], Frame.PIXEL)}


def read_coco(path: Path, text: str) -> LabelsByImage | None:
    """None if `text` is JSON of another kind."""
    if '"annotations"' not in text:
        return None
    try:
        document = json.loads(text)
        if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
            return None
        centres: dict[str, list[Any]] = {str(image["id"]): [] for image in document["images"]}
        for annotation in document["annotations"]:
            x, y, width, height = map(float, annotation.get("bbox") or (*annotation["keypoints"][:2], 0, 0))
            centres[str(annotation["image_id"])].append((x + width / 2, y + height / 2))
        return {
            PureWindowsPath(image["file_name"]).stem: _labels(path, centres[str(image["id"])], Frame.PIXEL)
            for image in document["images"]
        }
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not valid COCO ({reason(error)}); export the labels again.") from error
