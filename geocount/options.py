"""Option values as people type them, shared by the command line and the Python API."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from geocount.errors import InputError

PathArg = str | os.PathLike[str]
Paths = PathArg | Iterable[PathArg]

_UNITS_M = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254, "ft": 0.3048}


@dataclass(frozen=True)
class Length:
    """A distance in ground metres ("m") or in the raster's own pixels ("px")."""

    value: float
    unit: str

    def to(self, unit: str, pixel_size_m: float | None, subject: str) -> float:
        """This --within in `unit`, for `subject`, whose pixel size may not be known."""
        if unit == self.unit:
            return self.value
        if pixel_size_m is None:
            raise InputError(
                f"The pixel size of {subject} is not known; give --within in {unit}, or pass --pixel-size."
            )
        return self.value * pixel_size_m if unit == "m" else self.value / pixel_size_m

    def __str__(self) -> str:
        if self.unit == "m" and self.value < 1:
            return f"{self.value * 100:.3g} cm"
        return f"{self.value:.3g} {self.unit}"


def parse_length(value: str | float, option: str, *, pixels: bool = False) -> Length:
    """Read "25cm", "2 m" or, where `pixels` allows, "30px". A Python number is in metres."""
    units = [*_UNITS_M, "px"] if pixels else list(_UNITS_M)
    if not isinstance(value, str):
        number, unit = float(value), "m"
    elif found := re.fullmatch(rf"(\d*[.,]?\d+)\s*({'|'.join(units)})", value.strip().lower()):
        number, unit = float(found[1].replace(",", ".")), found[2]
    else:
        number, unit = math.nan, ""
    if not 0 < number < math.inf:
        raise InputError(f"{option} cannot be '{value}'; give a number above 0 with a unit: {', '.join(units)}.")
    return Length(number, "px") if unit == "px" else Length(number * _UNITS_M[unit], "m")


def parse_metres(value: str | float | None, option: str) -> float | None:
    return None if value is None else parse_length(value, option).value


def parse_resolution(value: str | float) -> str | float:
    """One of "auto", "native", or metres per pixel."""
    if isinstance(value, str) and value.strip().lower() in ("auto", "native"):
        return value.strip().lower()
    return parse_length(value, "--resolution (auto, native or a size)").value


def parse_bands(value: str | Sequence[int] | None) -> tuple[int, ...] | None:
    if value is None:
        return None
    words = re.split(r"[,;\s]+", value.strip()) if isinstance(value, str) else [str(band) for band in value]
    if not words or not all(word.isdecimal() and int(word) > 0 for word in words):
        raise InputError(f"--bands cannot be '{value}'; give band numbers that count from 1, such as 3,2,1.")
    return tuple(int(word) for word in words)


def named_files(*arguments: object) -> list[str]:
    """Those of the arguments that are paths, less any "|layername=" ending, and not tables or None."""
    return [str(Path(item).expanduser()).partition("|")[0] for item in arguments if isinstance(item, str | os.PathLike)]


def named_folder(argument: object) -> Path | None:
    """The folder of files that an argument names, if it does. A File Geodatabase is a layer, though it is a folder."""
    paths = map(Path, named_files(argument))
    return next((path for path in paths if path.is_dir() and path.suffix.lower() != ".gdb"), None)


def path_list(paths: Paths) -> list[str]:
    items = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.path.expanduser(item) for item in items]  # noqa: PTH111 - Path would mangle a URL
