from typing import Any

import click

import geocount
from geocount.cli.common import Result, bands_option, device_option, overwrite_option, pixel_size_option, reporting
lazy from geocount.detection.results import Totals
lazy from geocount.pipelines.detect import DetectSummary


@click.command()
@click.argument("rasters", metavar="RASTER...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    required=True,
    help="A .gpkg, .shp, .geojson, .fgb, .parquet, .kml, .gpx or .csv file, or FOLDER/ for one GeoPackage per raster.",
)
@click.option(
    "--model",
    metavar="auto|bundled|large|MODEL",
    help="bundled is fastest and offline, large is surest, and auto uses each where it pays. "
    "MODEL is a model file or a run folder.  [default: auto]",
)
@click.option("--class", "class_", metavar="NAME", help="Keep only the trees of this class, such as palm.")
@click.option(
    "--resolution",
    default="auto",
    metavar="auto|native|25cm",
    help="Working pixel size.  [default: auto, which fits the trees; for a trained model, its own]",
)
@click.option("--area", metavar="POLYGONS", help="Search only inside these polygons.")
@bands_option
@click.option(
    "--threshold",
    type=float,
    help="Lowest score to keep, from 0 to 1.  [default: to suit each region; for a trained model, its own]",
)
@click.option("--tile", type=int, help="Tile size in working pixels.  [default: 512, or a whd model's own]")
@click.option("--stride", type=int, help="Step between tiles.  [default: 384, or the tile less 128]")
@click.option(
    "--merge-radius",
    metavar="4m|40px",
    help="Merge tiles as published: delete each point that has a better one this close.",
)
@device_option
@click.option("--scheduler", metavar="ADDRESS", help="Run on this dask scheduler.")
@click.option("--preview", metavar="PNG", help="Also draw the trees on a picture of the raster.")
@pixel_size_option
@overwrite_option
@reporting
def detect(**options: Any) -> Result:
    """Find one point per tree in files, folders, zip archives or URLs."""
    try:
        summary = geocount.detect(**options).attrs["summary"]
    except geocount.BatchError as error:
        summary = error.trees.attrs["summary"]
    return Result(summary, describe(summary), tuple(failure["error"] for failure in summary["failed"]))


def _totals(totals: Totals) -> str:
    text = f"{totals['count']:,} tree{'s' * (totals['count'] != 1)}"
    if totals["hectares"] is not None:
        text += f" on {totals['hectares']:,.2f} ha"
    if totals["trees_per_hectare"] is not None:
        text += f" ({totals['trees_per_hectare']:,.1f} per ha)"
    return text


def _verdict(summary: DetectSummary) -> str:
    text = {
        "reliable": "The count is reliable",
        "unreliable": f"The count is UNRELIABLE: {summary['reason']}",
        "no trees": "No trees here",
    }.get(summary["verdict"], "There are too few trees to judge the count")
    if summary["fit"] is not None:
        text += f" (fit {summary['fit']:.3f} of 1)"
    if summary["unchecked_because"]:
        text += ". It was not cross-checked by the large model"
    if places := summary["doubtful_places"]:
        text += f". {places:,} place{'s' * (places != 1)} to check, in a GeoPackage's layer 'doubtful'"
    return text


def describe(summary: DetectSummary) -> str:
    several = len(summary["rasters"]) > 1
    lines = [f"{each['raster']}: {_totals(each)}, {each['verdict']}" for each in summary["rasters"] if several]
    lines += [f"{failure['raster']}: FAILED, and not counted" for failure in summary["failed"]]
    resolution = f" at {100 * summary['resolution_m']:.3g} cm a pixel" if summary["resolution_m"] else ""
    if not resolution and not several:
        resolution = f" at {1 / summary['reduction']:.0%} of full size"
    lines.append(f"{_totals(summary)}, found{resolution} in {summary['seconds']:.1f} s")
    if summary["classes"]:
        lines.append(", ".join(f"{count:,} {name}" for name, count in summary["classes"].items()))
    lines += [_verdict(summary), f"Wrote {summary['output']}"]
    return "\n".join(lines)
