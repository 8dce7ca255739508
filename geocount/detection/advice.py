"""Telling the user when a count cannot be trusted, and how to mend it."""

import logging
import os
import shlex
import subprocess
from collections.abc import Sequence

from geocount.detection.counting import Count
from geocount.options import parse_bands

logger = logging.getLogger(__name__)


def advise(counts: Sequence[Count], *, pixel_size: str | float | None, bands: str | Sequence[int] | None) -> str | None:
    """Log and return what to do about the rasters whose counts are unreliable, or about finding no trees."""
    poor = [count for count in counts if count.evidence.reliable is False]
    if not poor and any(len(count.trees) for count in counts):
        return None
    worst = min(poor, key=lambda count: count.evidence.fit or 0, default=counts[0])
    source = worst.mosaic.header.source
    raster = [source.name if source.remote else source.location]
    if pixel_size:
        raster += ["--pixel-size", pixel_size if isinstance(pixel_size, str) else f"{pixel_size}m"]
    if numbers := parse_bands(bands):
        raster += ["--bands", ",".join(map(str, numbers))]

    def command(name: str, *options: str) -> str:
        return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["geocount", name, *raster, *options])

    problem = "No trees were found. If there are some"
    if poor:
        others = f" and {len(poor) - 1} more raster(s)" if len(poor) > 1 else ""
        problem = f"The count of {worst.name}{others} is unreliable: {worst.evidence.doubt}. To mend it"
    advice = (
        f"{problem}, run\n    {command('review', '-o', 'review.gpkg')}\n"
        "correct its patches in QGIS and tick them as checked, run\n"
        f"    {command('train', '--labels', 'review.gpkg', '-o', 'my-model')}\nand detect again with --model my-model."
    )
    logger.log(logging.WARNING if poor else logging.INFO, "%s", advice)
    return advice
