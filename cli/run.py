from typing import Any

import click

import geocount
from geocount.cli.common import Result, reporting
from geocount.cli.survey import headline


@click.command()
@click.argument("file", metavar="SURVEY.toml")
@click.option("--overwrite", is_flag=True, help="Do every site again, even those that are up to date.")
@reporting
def run(**options: Any) -> Result:
    """Detect and survey many orthomosaics, as a TOML file describes them."""
    try:
        summary = geocount.run(**options).attrs["summary"]
    except geocount.BatchError as error:
        summary = error.trees.attrs["summary"]
    sites = summary["sites"]
    lines = [
        f"{site['site']}: {headline(site['survey']) if site['survey'] else 'not counted'} [{site['status']}]"
        for site in sites
    ]
    lines.append(f"{summary['count']:,} trees in all; tables and reports are in {summary['output']}")
    return Result(
        summary, "\n".join(lines), tuple(f"{site['site']}: {site['error']}" for site in sites if site["error"])
    )
