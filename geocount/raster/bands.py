"""Which band is which."""

import re
from collections.abc import Sequence

import numpy as np

from geocount.arrays import Array
from geocount.raster.header import Header
from geocount.raster.sources import RasterError

RGB = ("red", "green", "blue")
_ROLES = {
    "rededge": r"\bred ?edge\b|^re$",
    "nir": r"\bnir\b|near ?infra ?red|^(n|ir)$",
    "red": r"\bred\b|^r$",
    "green": r"\bgreen\b|^g$",
    "blue": r"\bblue\b|^b$",
    "alpha": r"\b(alpha|mask|transparency)\b",
}


def _role(text: str) -> str | None:
    words = re.sub(r"[^a-z]+", " ", text.lower()).strip()
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, words)), None)


def _is_mask(values: Array) -> bool:
    """Whether a band is mostly at one level wherever it is not zero, as transparency is and NIR is not."""
    values = values[values > 0]
    return not values.size or bool(np.mean(values == values.max()) > 0.5)


def name_bands(header: Header, samples: Array) -> list[str]:
    """A distinct name for each band, from its description, its colour tag, its values and its position.

    GDAL tags any four 8-bit bands as RGBA unasked, so descriptions outrank tags and alpha has to look
    like alpha. `samples` is (bands, pixels).
    """
    count = len(header.colours)
    names = [_role(text) for text in header.descriptions]
    for index, colour in enumerate(header.colours):
        role = _role(colour)
        if names[index] is None and role not in names and role != "alpha":
            names[index] = role
    for index, colour in enumerate(header.colours):
        may_be_alpha = colour == "alpha" or (index == count - 1 and count >= 4 and samples[index].any())
        if names[index] is None and may_be_alpha and _is_mask(samples[index]):
            names[index] = "alpha"
    imagery = [index for index, name in enumerate(names) if name != "alpha"]
    if len(imagery) in (3, 4) and not any(names[:3]):
        names[:3] = RGB
    if len(imagery) == 4 and set(names[:3]) == set(RGB) and names[imagery[3]] is None:
        names[imagery[3]] = "nir"
    return [name if name and name not in names[:index] else f"band{index + 1}" for index, name in enumerate(names)]


def choose_bands(
    header: Header, names: list[str], wanted: Sequence[str] | None, numbers: Sequence[int] | None
) -> dict[str, int]:
    """Band numbers by name, for a model that needs `wanted`, or for a new model if that is None.

    `numbers` is the user's own choice, in the model's order.
    """
    source = header.source
    imagery = [name for name in names if name != "alpha"]
    if len(imagery) == 1 and header.dtype not in ("uint8", "uint16") and not numbers:
        raise RasterError(
            source, f"has one band of {header.dtype}, like an elevation model (DSM); give the orthomosaic instead."
        )
    if numbers:
        if max(numbers) > len(names):
            raise RasterError(source, f"has no band {max(numbers)}; give --bands from 1 to {len(names)}.")
        if wanted and len(numbers) != len(wanted):
            raise RasterError(source, f"needs {len(wanted)} numbers in --bands, for the model's {', '.join(wanted)}.")
        return dict(zip(wanted or _names_for(numbers, names), numbers, strict=True))
    if wanted is None:
        wanted = [name for name in RGB if name in imagery] + [name for name in imagery if name not in RGB]
    if missing := [name for name in wanted if name not in names]:
        raise RasterError(
            source,
            f"has no band marked {', '.join(missing)} (it has {', '.join(names)}); pass --bands with the numbers "
            f"of its {', '.join(wanted)} bands, or train a model on the bands that it has.",
        )
    return {name: names.index(name) + 1 for name in wanted}


def _names_for(numbers: Sequence[int], names: list[str]) -> list[str]:
    chosen = [names[number - 1] for number in numbers]
    if len(set(chosen)) < len(chosen) or "alpha" in chosen:
        chosen = [f"band{position + 1}" for position in range(len(chosen))]
    # As in detect, three colours given by number mean red, green and blue, whatever their tags say.
    if len(chosen) >= 3 and set(chosen[:3]) == set(RGB):
        chosen[:3] = RGB
    return chosen
