"""What a run remembers: each step's inputs, so that it is done again only when one of them has changed."""

import datetime
import hashlib
import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from geocount import __version__
from geocount.errors import InputError
from geocount.files import database_sha256, digest, write_bytes
from geocount.options import named_files
from geocount.raster.sources import Source, find_sources, source_stamp

RECORD, FORMAT_VERSION = "run.json", 1
_LIBRARIES = ("numpy", "scipy", "rasterio", "pyogrio", "pyproj", "shapely", "scikit-learn", "torch")


def read_run_record(folder: Path) -> dict[str, Any] | None:
    """None where there is none, or it is not ours."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
    except OSError, ValueError, LookupError, TypeError:
        return None
    if newer:
        raise InputError(f"{folder / RECORD} was written by a newer geocount; upgrade geocount to carry on with it.")
    return dict(record)


def write_run_record(folder: Path, record: dict[str, Any]) -> None:
    write_bytes(folder / RECORD, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2).encode())


def versions() -> dict[str, str]:
    return {
        "geocount": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in _LIBRARIES},
    }


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def describe_layer(location: str) -> dict[str, Any]:
    """A layer is known by its content, since opening one in QGIS changes its time."""
    path = Path(named_files(location)[0])
    if path.suffix.lower() == ".gpkg":
        sha256 = database_sha256(path)
    else:
        parts = [path.with_suffix(ending) for ending in (".dbf", ".prj") if path.suffix.lower() == ".shp"]
        state = hashlib.sha256()
        for part in filter(Path.is_file, sorted(path.iterdir()) if path.is_dir() else [path, *parts]):
            state.update(part.read_bytes())
        sha256 = state.hexdigest()
    return {"file": path.name + "".join(location.partition("|")[1:]), "sha256": sha256}


def describe_rasters(locations: list[str]) -> list[dict[str, Any]]:
    """A raster is known by the sizes and times of its files, which takes no reading."""

    def describe(source: Source) -> dict[str, Any]:
        size = None if source.remote else Path(source.location).stat().st_size
        return {"file": source.file_name, "bytes": size, "stamp": digest(source_stamp(source))}

    return [
        describe(source)
        for location in locations
        for source in find_sources(location if Source(location).remote else str(Path(location).resolve()))
    ]
