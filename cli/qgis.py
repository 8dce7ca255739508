import click

import geocount
from geocount.cli.common import Result, overwrite_option, reporting


@click.command()
@click.option("-o", "--output", metavar="ZIP", help='Write the plugin for QGIS\'s "Install from ZIP" instead.')
@overwrite_option
@reporting
def qgis(output: str | None, overwrite: bool, progress: geocount.Progress) -> Result:
    """Install the QGIS plugin, pointing at this geocount."""
    summary = geocount.qgis(output, overwrite=overwrite)
    if output is None:
        lines = [f"Installed the plugin in {folder}" for folder in summary["installed"]]
        lines.append("Restart QGIS, and choose Raster > geocount.")
    else:
        lines = [
            f"Wrote {summary['output']}",
            "In QGIS, choose Plugins > Manage and Install Plugins > Install from ZIP.",
        ]
    return Result(summary, "\n".join(lines))
