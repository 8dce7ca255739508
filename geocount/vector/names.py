"""File and layer names that pyogrio and GDAL take as they are."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from geocount.errors import InputError

# The layer of places to check, which follows the trees in a GeoPackage that `detect` wrote.
DOUBTFUL = "doubtful"
# The ending of the note that takes the place of a failed raster's trees in a folder that `detect` wrote.
FAILED_ENDING = ".failed.txt"


def misread(path: Path) -> bool:
    """Whether pyogrio, which parses every path as a URI, would open some other file."""
    return bool(re.search(r"[!;]", str(path)))


@contextmanager
def readable(path: Path) -> Iterator[Path]:
    """`path` itself, or else a plainly named copy of it and its side files."""
    if not misread(path) or not path.exists():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        if path.is_dir():
            shutil.copytree(path, Path(folder, f"layer{path.suffix}"))
        for ending in (path.suffix, f"{path.suffix}-wal", ".shx", ".dbf", ".prj", ".cpg"):
            if (part := path.with_name(path.stem + ending)).is_file():
                shutil.copyfile(part, Path(folder, f"layer{ending}"))
        yield Path(folder, f"layer{path.suffix}")


def layer_name(path: Path) -> str:
    """The file's stem, prefixed where a GeoPackage would refuse it or has another use for it."""
    free = re.match(rf"(?!gpkg|sqlite_|rtree_|layer_styles$|{DOUBTFUL}$)\w", path.stem, re.IGNORECASE)
    return path.stem if free else f"trees {path.stem}"


def split_layer_name(location: object) -> tuple[Path, str | None]:
    """A path, and the layer named after it in QGIS's way: "survey.gpkg|layername=trees"."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"A {type(location).__name__} is not a layer; give a path or a GeoDataFrame.")
    path, _, layer = str(location).partition("|layername=")
    return Path(path).expanduser(), layer or None


def several_layers(path: Path, names: list[str]) -> InputError:
    return InputError(f"{path} has several layers ({', '.join(names)}); name one, as '{path}|layername={names[0]}'.")
