"""Finding an image's label file, and reading it whatever its format."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely

from geocount.errors import InputError
from geocount.files import is_backup
from geocount.labels.annotations import YOLO_NAME_FILES, is_yolo, read_coco, read_voc, read_yolo
from geocount.labels.labels import Labels, LabelsByImage, image_stem
from geocount.vector.coordinates import read_features
from geocount.vector.layers import VECTOR_SUFFIXES, Layer, LayerArg, check_count, is_layer, read_layer, sound_layer
from geocount.vector.names import FAILED_ENDING, split_layer_name
from geocount.vector.tables import TABLE_SUFFIXES, read_text

# Beside a layer or a CSV file, a file of the same name with one of these endings is its metadata or its source.
_LESSER_SUFFIXES = (".txt", ".json", ".xml", ".xlsx", ".xlsm", ".xls", ".ods")
_LABEL_SUFFIXES = (*VECTOR_SUFFIXES, *TABLE_SUFFIXES, ".json", ".xml")


def read_points(location: LayerArg, *, image: str | None = None, most: int | None = None) -> Labels:
    """The trees of any layer, table or label file, with their attributes.

    `image` is the stem of the one wanted, where the file names images. Over `most` trees are refused.
    """
    labels = labels_for(read_labels(location, most), image)
    check_count(labels.name, len(labels), most)
    return labels


def read_labels(location: LayerArg, most: int | None = None) -> LabelsByImage:
    """Read a label file of any kind, or take a GeoDataFrame."""
    if isinstance(location, str | os.PathLike):
        path, sheet = split_layer_name(location)
        suffix = path.suffix.lower() if path.is_file() else ""
        if suffix == ".xml":
            return read_voc(path)
        if suffix == ".json" and (coco := read_coco(path)) is not None:
            return coco
        if suffix == ".txt" and is_yolo(text := read_text(path)):
            return read_yolo(path, text)
        if suffix in TABLE_SUFFIXES:
            return _read_table(path, sheet)
    return {None: Labels.of(read_layer(location, "Point", attributes=True, most=most))}


def _read_table(path: Path, sheet: str | None) -> LabelsByImage:
    table = read_features(path, sheet)
    if table.images is None:
        return {None: Labels.of(sound_layer(str(path), table.geometries, table.crs, table.attributes), table.frames)}
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, (image, placed) in enumerate(zip(table.images, ~shapely.is_missing(table.geometries), strict=True)):
        # An image that is named without coordinates has no trees.
        if image or placed:
            rows_of[image_stem(image)] += [row] * int(placed)
    if "" in rows_of:
        raise InputError(f"{path} names an image in only some of its rows; name it in all, or delete that column.")
    by_image: LabelsByImage = {}
    for stem, rows in rows_of.items():
        attributes = table.attributes.iloc[rows].reset_index(drop=True)
        layer = Layer(str(path), table.geometries[np.array(rows, int)], table.crs, attributes)
        by_image[stem] = Labels.of(layer, table.frames, whole_image=True)
    return by_image


def labels_for(by_image: LabelsByImage, stem: str | None) -> Labels:
    """The labels of the image called `stem` or, with no `stem`, of the only image."""
    if len(by_image) == 1:
        ((named, labels),) = by_image.items()
        # The name inside a VOC file goes stale when it is renamed together with its image.
        renamed = Path(labels.name).name.lower() == f"{stem}.xml".lower()
        if not (stem and named) or renamed:
            return labels
    matches = [labels for named, labels in by_image.items() if (named or "").casefold() == (stem or "").casefold()]
    if stem and (stem in by_image or len(matches) == 1):
        return by_image.get(stem, matches[0])
    if not by_image:
        raise InputError("The label file names no images; export the labels again.")
    first, labels = next(iter(by_image.items()))
    images = first if len(by_image) == 1 else f"several images, such as {first}"
    if not stem:
        raise InputError(f"{labels.name} labels {images}; give one image's rows, or delete its image column.")
    raise InputError(
        f"{labels.name} labels {images} but no image called {stem}; check the names in it, or delete its image column."
    )


def label_files(folder: Path) -> dict[str, list[Path]]:
    """The files in `folder` that could hold labels, by stem."""
    files = defaultdict(list)
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if _may_hold_labels(path):
            files[path.stem].append(path)
    return {
        stem: [path for path in paths if path.suffix.lower() not in _LESSER_SUFFIXES] or paths
        for stem, paths in files.items()
    }


def _may_hold_labels(path: Path) -> bool:
    # "x.tif.aux.xml" and our own "x.shp.json" describe another file.
    describes_another = Path(path.stem).suffix.lower() in (*VECTOR_SUFFIXES, ".csv", ".aux", ".tif")
    hidden = path.name.startswith((".", "~$"))  # the latter marks a workbook that is open in Excel
    ours = is_backup(path) or path.name.endswith(FAILED_ENDING)
    other_use = describes_another or hidden or ours or path.name in YOLO_NAME_FILES
    return path.suffix.lower() in _LABEL_SUFFIXES and is_layer(path) and not other_use


class LabelFinder:
    """Finds each image's labels: in the folder given, or else where the usual dataset layouts keep them."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._shared: dict[Path, LabelsByImage] = {}

    def _folders(self, beside: Path) -> list[Path]:
        if self._folder:
            return [self._folder]
        parts = beside.absolute().parts
        twins = {"images": ("labels", "annotations"), "JPEGImages": ("Annotations",)}
        swaps = [(at, twin) for at in range(len(parts))[-2:] for twin in twins.get(parts[at], ())]
        return [beside, *(Path(*parts[:at], twin, *rest) for at, twin in swaps for rest in (parts[at + 1 :], ()))]

    def find(self, beside: Path, stem: str) -> Labels | None:
        folders = self._folders(beside)
        for folder in folders:
            if folder not in self._listings:
                self._listings[folder] = label_files(folder)
            if files := self._listings[folder].get(stem):
                if len(files) > 1:
                    names = " and ".join(file.name for file in files)
                    raise InputError(f"{folder} has both {names}; keep one, or name it with --labels.")
                return labels_for(read_labels(files[0]), stem)
        for folder in folders:  # one COCO file serves many images
            if folder not in self._shared:
                files = [file for group in self._listings[folder].values() for file in group if file.suffix == ".json"]
                self._shared[folder] = {key: value for file in files for key, value in (read_coco(file) or {}).items()}
            if stem in self._shared[folder]:
                return self._shared[folder][stem]
        return None

    def labelled_stems(self) -> set[str]:
        """The images that have labels, in the folders searched so far."""
        own = {stem for files in self._listings.values() for stem, paths in files.items() if paths[0].suffix != ".json"}
        return own | {stem for by_image in self._shared.values() for stem in by_image if stem}
