from typing import Any

import click

import geocount
from geocount.cli.common import Result, overwrite_option, reporting
from geocount.cli.detect import describe


@click.command()
@click.argument("folder", metavar="[DIR]", default="geocount-demo")
@overwrite_option
@reporting
def demo(**options: Any) -> Result:
    """Render a small plantation into DIR and count its trees."""
    summary = geocount.demo(**options).attrs["summary"]
    lines = (
        f"Rendered {summary['planted']:,} palms into {summary['raster']}",
        describe(summary),
        f"Look at {summary['preview']}",
    )
    return Result(summary, "\n".join(lines))
