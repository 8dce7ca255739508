from typing import Any

import click

import geocount
from geocount.cli.common import Result, overwrite_option, pixel_size_option, reporting, within_option


@click.command()
@click.argument("points")
@click.argument("labels")
@within_option
@click.option("--area", metavar="POLYGONS", help="Score only inside these polygons.")
@click.option("--metrics", default="standard", metavar="tabernik|ribera", help="Also score by that paper's own rules.")
@click.option("-o", "--output", metavar="OUT", help="Write the hits, misses and false alarms as a layer.")
@pixel_size_option
@overwrite_option
@reporting
def evaluate(progress: geocount.Progress, **options: Any) -> Result:
    """Score POINTS against LABELS: two layers, or two folders paired by file name."""
    scores = geocount.evaluate(**options)
    return Result(scores, describe(scores) + (f"\nWrote {scores['output']}" if scores["output"] else ""))


def describe(scores: dict[str, Any]) -> str:
    unit, count, several = scores["unit"], scores["count"], len(scores["images"]) > 1
    lines = [
        f"F1 {scores['f1']:.3f} within {scores['within']:.3g} {unit}; "
        f"{scores['found']:,} found for {scores['labels']:,} labels ({count['bias_percent']:+.1f}%)",
        "",
        f"{'within':>9}{'hits':>10}{'misses':>9}{'false':>9}{'precision':>11}{'recall':>8}{'F1':>7}"
        + "  F1 per image" * several,
    ]
    for row in scores["by_distance"]:
        lines.append(
            f"{row['within']:>6.3g} {unit:<2}{row['hits']:>10,}{row['misses']:>9,}{row['false_alarms']:>9,}"
            f"{row['precision']:>11.3f}{row['recall']:>8.3f}{row['f1']:>7.3f}"
            + f"{row['image_mean']['f1']:>14.3f}"
            * several
        )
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
    for paper in ("tabernik", "ribera"):
        if own := scores.get(paper):
            lines.append(f"By {paper.title()} et al.'s rules: " + ", ".join(f"{key} {own[key]:.3f}" for key in own))
    return "\n".join(lines).rstrip()
