"""Which band is which."""

import re
from collections.abc import Sequence

import numpy as np

from geocount.arrays import Array
from geocount.raster.header import Header
from geocount.raster.sources import RasterError

RGB = ("red", "green", "blue")
# Plants are over twice as bright in red edge and NIR as in red or green. On land, blue is never the brightest colour.
_INFRARED_RATIO = 1.5
_ENOUGH_PIXELS = 2000
# DJI calls its bands MS_G, MS_R, MS_RE and MS_NIR.
_ROLES = {
    "rededge": r"\bred ?edge\b|^(ms )?re$",
    "nir": r"\bnir\b|near ?infra ?red|^(n|ir)$",
    "red": r"\bred\b|^(ms )?r$",
    "green": r"\bgreen\b|^(ms )?g$",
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
    header: Header, names: list[str], samples: Array, wanted: Sequence[str] | None, numbers: Sequence[int] | None
) -> dict[str, int]:
    """Band numbers by name, for a model that needs `wanted`, or for a new model if that is None.

    `numbers` is the user's own choice, in the model's order. Green stands in for a blue that the camera lacks.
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
    elif tuple(wanted) == RGB and _blue_is_infrared(header, names, samples):
        raise RasterError(
            source,
            "has unmarked bands, of which the third is too bright to be blue; pass --bands with the numbers of its "
            "red, green and again its green band, such as 2,1,1 for green, red, red edge and NIR.",
        )
    available = {name: number for number, name in enumerate(names, 1)}
    if {"red", "green"} <= available.keys() and {"nir", "rededge"} & available.keys():
        available.setdefault("blue", available["green"])
    if missing := [name for name in wanted if name not in available]:
        raise RasterError(
            source,
            f"has no band marked {', '.join(missing)} (it has {', '.join(names)}); pass --bands with the numbers "
            f"of its {', '.join(wanted)} bands, or train a model on the bands that it has.",
        )
    return {name: available[name] for name in wanted}


def _blue_is_infrared(header: Header, names: list[str], samples: Array) -> bool:
    """Whether four bands that were taken for RGB and NIR look like two visible ones and two that are not."""
    if names[:4] != [*RGB, "nir"] or _role(header.descriptions[2]):
        return False
    shown = samples[:4, samples[names.index("alpha")] > 0] if "alpha" in names else samples[:4]
    if not shown.size:
        return False
    levels = np.median(shown[:, :: 1 + shown.shape[1] // _ENOUGH_PIXELS], axis=1)
    return bool(levels[2:].min() > _INFRARED_RATIO * levels[:2].max())


def _names_for(numbers: Sequence[int], names: list[str]) -> list[str]:
    chosen = [names[number - 1] for number in numbers]
    if len(set(chosen)) < len(chosen) or "alpha" in chosen:
        chosen = [f"band{position + 1}" for position in range(len(chosen))]
    # As in detect, three colours given by number mean red, green and blue, whatever their tags say.
    if len(chosen) >= 3 and set(chosen[:3]) == set(RGB):
        chosen[:3] = RGB
    return chosen
