"""Telling the user when a count cannot be trusted, and how to mend it."""

import logging
import os
import shlex
import subprocess
from collections.abc import Sequence

from geocount.detection.trees import Trees
from geocount.options import parse_bands

logger = logging.getLogger(__name__)


def advise(
    results: Sequence[Trees], *, pixel_size: str | float | None, bands: str | Sequence[int] | None
) -> str | None:
    """Log and return what to do about the rasters that the model does not fit, if there are any."""
    poor = [trees for trees in results if trees.reliable is False]
    if not poor and any(len(trees.points) for trees in results):
        return None
    worst = min(poor, key=lambda trees: trees.fit or 0, default=results[0])
    source = worst.image.mosaic.header.source
    words = ["geocount", "train", source.name if source.remote else source.location, "--labels", "clicks.gpkg"]
    if pixel_size:
        words += ["--pixel-size", pixel_size if isinstance(pixel_size, str) else f"{pixel_size}m"]
    if numbers := parse_bands(bands):
        words += ["--bands", ",".join(map(str, numbers))]
    command = (subprocess.list2cmdline if os.name == "nt" else shlex.join)([*words, "-o", "my-model"])
    others = f" and {len(poor) - 1} more raster(s)" * (len(poor) > 1)
    problem = "No trees were found. If there are some"
    if poor:
        cause = f"the model fits this imagery poorly ({worst.fit:.3f})"
        problem = f"The count of {worst.name}{others} is unreliable: {cause}. To mend it"
    advice = (
        f"{problem}, click every tree in one patch of about 100 in QGIS, save the points as clicks.gpkg, run\n"
        f"    {command}\nand detect again with --model my-model."
    )
    logger.log(logging.WARNING if poor else logging.INFO, "%s", advice)
    return advice
