from typing import Any

import click

import geocount
from geocount.cli.common import Result, bands_option, device_option, pixel_size_option, reporting


@click.command()
@click.argument("rasters", metavar="RASTER...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="FILE.gpkg",
    default="review.gpkg",
    show_default=True,
    help="The review file. One that exists gains new patches, and keeps those that you worked on.",
)
@click.option("--model", metavar="auto|bundled|large|MODEL", help="The model whose doubts to settle.  [default: auto]")
@click.option("--patches", type=int, help="How many patches to add.  [default: as many as hold about 150 trees]")
@bands_option
@pixel_size_option
@device_option
@click.option("--overwrite", is_flag=True, help="Start the review afresh. An edited file is kept as a backup.")
@reporting
def review(**options: Any) -> Result:
    """Pick a few patches to check in QGIS, from which `train` learns your trees."""
    summary = geocount.review(**options)
    kept = f", beside {summary['checked']} that you have checked" if summary["checked"] else ""
    lines = (
        f"Wrote {summary['patches']} new patch(es) with {summary['trees']} trees to {summary['output']}{kept}.",
        "In QGIS, mend the layer 'trees' inside each patch, tick its 'checked' in the layer 'patches', and save.",
        f'Then: geocount train RASTER... --labels "{summary["output"]}" -o run',
    )
    return Result(summary, "\n".join(lines))
