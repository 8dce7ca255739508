from typing import Any

import click

import geocount
from geocount.cli.common import Result, overwrite_option, pixel_size_option, reporting, within_option
lazy from geocount.evaluation.metrics import Scores, Tally

_HEADINGS = f"{'hits':>10}{'misses':>9}{'false':>9}{'precision':>11}{'recall':>8}{'F1':>7}"


@click.command()
@click.argument("points")
@click.argument("labels")
@within_option
@click.option("--area", metavar="POLYGONS", help="Score only inside these polygons.")
@click.option("--class", "class_", metavar="NAME", help="Score only the trees of this class, such as palm.")
@click.option("--class-field", metavar="COLUMN", help="The column that holds the labels' classes.  [default: class]")
@click.option("--metrics", default="standard", metavar="tabernik|ribera", help="Also score by that paper's own rules.")
@click.option("-o", "--output", metavar="OUT", help="Write the hits, misses and false alarms as a layer.")
@pixel_size_option
@overwrite_option
@reporting
def evaluate(progress: geocount.Progress, **options: Any) -> Result:
    """Score POINTS against LABELS: two layers, or two folders paired by file name."""
    scores = geocount.evaluate(**options, progress=progress)
    lines = [describe(scores)]
    if scores["by_class"]:
        width = max(map(len, ["class", *scores["by_class"]]))
        lines += ["", f"{'class':<{width}}{_HEADINGS}"]
        lines += [f"{name:<{width}}{_columns(tally)}" for name, tally in scores["by_class"].items()]
    for paper, own in (("Tabernik", scores.get("tabernik")), ("Ribera", scores.get("ribera"))):
        if own:
            lines.append(f"By {paper} et al.'s rules: " + ", ".join(f"{key} {own[key]:.3f}" for key in own))
    if scores["output"]:
        lines.append(f"Wrote {scores['output']}")
    return Result(scores, "\n".join(lines))


def _columns(tally: Tally) -> str:
    counts = f"{tally['hits']:>10,}{tally['misses']:>9,}{tally['false_alarms']:>9,}"
    return f"{counts}{tally['precision']:>11.3f}{tally['recall']:>8.3f}{tally['f1']:>7.3f}"


def describe(scores: Scores) -> str:
    unit, count, several = scores["unit"], scores["count"], len(scores["images"]) > 1
    lines = [
        f"F1 {scores['f1']:.3f} within {scores['within']:.3g} {unit}; "
        f"{scores['found']:,} found for {scores['labels']:,} labels ({count['bias_percent']:+.1f}%)",
        "",
        f"{'within':>9}{_HEADINGS}" + ("  F1 per image" if several else ""),
    ]
    for row in scores["by_distance"]:
        per_image = f"{row['image_mean']['f1']:>14.3f}" if several else ""
        lines.append(f"{row['within']:>6.3g} {unit:<2}{_columns(row)}{per_image}")
    lines.append("")
    if several:
        lines.append(
            f"Count error over {len(scores['images'])} images: "
            f"MAE {count['mae']:.2f}, RMSE {count['rmse']:.2f}, MAPE {count['mape_percent']:.1f}%"
        )
    if scores["hits"]:
        lines.append(
            f"Mean position error {scores['position_error']['mean']:.2f} {unit}; "
            f"average Hausdorff distance {scores['average_hausdorff'] or 0:.2f} {unit}"
        )
    return "\n".join(lines).rstrip()
