"""Finding an image's label file, and reading it whatever its format."""

import io
from collections import defaultdict
from pathlib import Path
from typing import Any

from geopandas import GeoDataFrame, GeoSeries

from geocount.errors import InputError, reason
from geocount.labels.annotations import is_yolo, read_coco, read_voc, read_yolo
from geocount.labels.labels import Frame, Labels, LabelsByImage, tree_centres
from geocount.vector.layers import VECTOR_SUFFIXES, read_layer, split_layer_name
from geocount.vector.tables import read_table

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".xml")
MAX_TEXT_BYTES = 500_000_000


def read_labels(location: Any) -> LabelsByImage:
    """Read a label file of any kind, or take a GeoDataFrame."""
    path = None if isinstance(location, GeoDataFrame | GeoSeries) else split_layer_name(location)[0]
    if path is not None and path.suffix.lower() in _TEXT_SUFFIXES and (labels := _read_text(path)) is not None:
        return labels
    layer = read_layer(location, "Point")
    return {None: Labels(layer.name, tree_centres(layer.geometries, layer.name), (Frame.MAP,), layer.crs)}


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is over the limit of 500 MB for text labels; save it as a GeoPackage.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({reason(error)}); check the path and the file.") from error


def read_text(path: Path) -> str:
    text = io.TextIOWrapper(io.BytesIO(_read_bytes(path)), "utf-8-sig", errors="replace").read()
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8 (in Excel, as CSV UTF-8).")
    return text


def _read_text(path: Path) -> LabelsByImage | None:
    suffix = path.suffix.lower()
    if suffix == ".xml":
        return read_voc(path, _read_bytes(path))
    text = read_text(path)
    if suffix == ".json":
        return read_coco(path, text)
    return read_yolo(path, text) if suffix == ".txt" and is_yolo(text) else read_table(path, text)


def label_files(folder: Path) -> dict[str, list[Path]]:
    """The files in `folder` that could hold labels, by stem."""
    files = defaultdict(list)
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        # "x.tif.aux.xml" and our own "x.shp.json" describe another file.
        describes_another = Path(path.stem).suffix.lower() in (*VECTOR_SUFFIXES, ".csv", ".aux", ".tif")
        if path.suffix.lower() in VECTOR_SUFFIXES + _TEXT_SUFFIXES and path.name[0] != "." and not describes_another:
            files[path.stem].append(path)
    # Beside a layer, a .txt, .json or .xml of the same name is metadata.
    return {
        stem: [p for p in paths if p.suffix.lower() not in _TEXT_SUFFIXES[2:]] or paths for stem, paths in files.items()
    }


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
                self._shared[folder] = {key: value for file in files for key, value in (_read_text(file) or {}).items()}
            if stem in self._shared[folder]:
                return self._shared[folder][stem]
        return None

    def labelled_stems(self) -> set[str]:
        """The images that have labels, in the folders searched so far."""
        own = {stem for files in self._listings.values() for stem, paths in files.items() if paths[0].suffix != ".json"}
        return own | {stem for by_image in self._shared.values() for stem in by_image if stem}


def labels_for(by_image: LabelsByImage, stem: str) -> Labels:
    """The labels of one image, from a file that was given for it alone."""
    if stem in by_image or len(by_image) == 1:
        return by_image.get(stem) or next(iter(by_image.values()))
    name = next(iter(by_image.values())).name if by_image else "The label file"
    raise InputError(
        f"{name} labels several images but none called {stem}; check the names in it, or delete its image column."
    )
