"""The file run.json, in which a run notes what it did."""

import datetime
import json
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from geocount import __version__
from geocount.errors import InputError
from geocount.files import write_bytes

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


def write_run_record(folder: Path, record: Mapping[str, object]) -> None:
    write_bytes(folder / RECORD, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2).encode())


def versions() -> dict[str, str]:
    return {
        "geocount": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in _LIBRARIES},
    }


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
