"""File and layer names that pyogrio and GDAL take as they are."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def misread(path: Path) -> bool:
    """Whether pyogrio, which parses every path as a URI, would open some other file."""
    return bool(re.search(r"[!;]", str(path)))


@contextmanager
def readable(path: Path) -> Iterator[Path]:
    """`path` itself, or else a plainly named copy of it and its side files."""
    if not misread(path) or not path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        for ending in (path.suffix, f"{path.suffix}-wal", ".shx", ".dbf", ".prj", ".cpg"):
            if (part := path.with_name(path.stem + ending)).is_file():
                shutil.copyfile(part, Path(folder, f"layer{ending}"))
        yield Path(folder, f"layer{path.suffix}")


def layer_name(path: Path) -> str:
    """The file's stem, prefixed where a GeoPackage would refuse it."""
    return path.stem if re.match(r"(?!gpkg|sqlite_|rtree_)\w", path.stem, re.IGNORECASE) else f"trees {path.stem}"
