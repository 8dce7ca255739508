from typing import Any

import click

import geocount
from geocount.cli.common import Result, overwrite_option, pixel_size_option, reporting
lazy from geocount.surveying.output.summary import Summary


@click.command()
@click.argument("points", metavar="POINTS")
@click.option(
    "-o", "--output", metavar="DIR", required=True, help="The folder for survey.gpkg, the report and the rest."
)
@click.option("--raster", metavar="RASTER", multiple=True, help="The imagery: for crowns, checks and the report's map.")
@click.option("--blocks", metavar="POLYGONS", help="Count within these polygons.  [default: a grid of hectares]")
@click.option("--block-name", metavar="COLUMN", help="The column that names the blocks.  [default: the likeliest]")
@click.option("--class", "class_", metavar="NAME", help="Survey only the trees of this class, such as palm.")
@click.option(
    "--exclude", metavar="LAYER", multiple=True, help="Roads and buildings, as lines or polygons: no gaps there."
)
@click.option("--spacing", metavar="9m", help="The distance between trees in a row.  [default: found from the trees]")
@click.option("--row-direction", metavar="DEG", help="The rows' bearing, clockwise from north.  [default: found too]")
@click.option("--heights", metavar="DSM", multiple=True, help="A surface or canopy height model, for tree heights.")
@click.option(
    "--terrain", metavar="DTM", multiple=True, help="The ground under it.  [default: found between the trees]"
)
@click.option("--previous", metavar="POINTS", help="An earlier survey's trees, to find those lost and new.")
@click.option("--previous-raster", metavar="RASTER", multiple=True, help="Its imagery, to confirm new trees.")
@click.option("--checked", metavar="POINTS", help="The trees as corrected inside the audit plots.")
@click.option("--checked-plots", metavar="all|1-20", help="The plots that were checked, besides those ticked.")
@click.option("--audit-plots", default=60, show_default=True, help="How many plots to draw.")
@click.option("--seed", default=0, show_default=True, help="Decides which plots are drawn.")
@click.option("--bands", metavar="3,2,1,5", help="The numbers of the red, green, blue and, if any, NIR bands.")
@pixel_size_option
@click.option("--title", help="The report's title.  [default: the folder's name]")
@click.option("--client", help="Who the survey is for.")
@click.option("--surveyor", help="Who made it.")
@click.option("--flight-date", metavar="2026-05-31", help="When the imagery was taken.")
@click.option("--logo", metavar="PICTURE", help="A PNG or JPEG for the reports.")
@overwrite_option
@reporting
def survey(**options: Any) -> Result:
    """Turn points into blocks, rows, gaps, crowns, change and a report.

    POINTS is a layer of trees, or a folder that detect wrote.
    """
    summary = geocount.survey(**options).summary
    return Result(summary, "\n".join([*describe(summary), f"Wrote {summary['output']}; open {summary['report']}"]))


def headline(summary: Summary) -> str:
    text = f"{summary['count']:,} tree{'s' * (summary['count'] != 1)}"
    if summary.get("failed"):
        text = f"Partial count: {text}"
    if summary["outside_blocks"]:
        text += f", of which {summary['count'] - summary['outside_blocks']:,} in the blocks,"
    text += f" on {summary['hectares']:,.2f} ha"
    if summary["trees_per_hectare"] is not None:
        text += f" ({summary['trees_per_hectare']:,.1f} per ha)"
    if summary["gaps"] is None:
        return f"{text}; gaps not assessed, as no planting pattern was found"
    text += f", {summary['gaps']:,} gaps"
    if round(summary.get("not_assessed_ha", 0), 2):
        text += f"; {summary['not_assessed_ha']:,.2f} ha not assessed"
    return text


def describe(summary: Summary) -> list[str]:
    lines, crowns, change, audit = [headline(summary)], summary["crowns"], summary["change"], summary["audit"]
    if summary["reason"]:
        lines.append(summary["reason"])
    if summary["doubtful_blocks"]:
        lines.append(f"Doubtful: the count of {summary['doubtful_blocks']:,} of {summary['blocks']:,} blocks")
    if len(summary["classes"]) > 1:
        lines.append("Classes: " + ", ".join(f"{count:,} {name}" for name, count in summary["classes"].items()))
    if summary["stocking_pct"] is not None:
        pattern = summary["pattern"]
        if summary["row_spacing_m"]:
            pattern = f"{pattern}, {summary['spacing_m']:.1f} m by {summary['row_spacing_m']:.1f} m"
        lines.append(
            f"Planting: {pattern}, {summary['stocking_pct']}% stocked; {summary['rows']:,} rows, "
            f"{summary['off_pattern']:,} off the pattern"
        )
    if summary["gaps_confirmed"] not in (None, summary["gaps"]):
        lines.append(f"Gaps: the imagery confirms {summary['gaps_confirmed']:,}; look at the rest before planting")
    if summary["gaps"] and summary["gaps_confirmed"] is None:
        lines.append("Gaps: unconfirmed without --raster; on uneven ground, many will be tracks or wide spacing")
    if summary["irregular"] and summary["gaps"] is not None:
        lines.append(f"Irregular: {summary['irregular']:,} trees in no pattern; no gaps are marked among them")
    if summary["height_m"] is not None:
        lines.append(f"Height: median {summary['height_m']:.1f} m")
    if crowns and crowns["median_m"]:
        lines.append(f"Crowns: median {crowns['median_m']:.1f} m, {crowns['weak']:,} weak")
    if change:
        lines.append(
            f"Change: {change['kept']:,} kept, {change['lost']:,} lost ({change['lost_confirmed']:,} confirmed), "
            f"{change['new']:,} new ({change['new_confirmed']:,} confirmed), "
            f"{change['unseen']:,} seen by one survey only"
        )
        if change["ambiguous"]:
            lines.append("The shift between the surveys is ambiguous, so ids and changes may be a row out.")
        if change["lost"] and not change["lost_confirmed"]:
            lines.append("No loss is confirmed; that takes --raster, and imagery that shows the ground.")
    if audit["estimate"] is not None:
        lines.append(
            f"Audit: {audit['estimate']:,} trees, with a 95% interval of {audit['low']:,} to {audit['high']:,}, "
            f"from {audit['plots_checked']} of {audit['plots']} plots"
        )
    return lines
