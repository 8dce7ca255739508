from typing import Any

import click

import geocount
from geocount.cli.common import Result, device_option, overwrite_option, reporting
from geocount.cli.train import output_option, seed_option, set_option
from geocount.tunables import parse_changes

# Key, heading, and the factor that it is printed with.
_COLUMNS = (
    ("precision", "P %", 100),
    ("recall", "R %", 100),
    ("f1", "F1 %", 100),
    ("mae", "MAE", 1),
    ("rmse", "RMSE", 1),
    ("mape_percent", "MAPE %", 1),
    ("average_hausdorff", "AHD", 1),
)


@click.command()
@click.argument("recipe")
@click.argument("data")
@output_option
@click.option("--method", help="cedirnet, centernet, whd or swift.  [default: the recipe's]")
@click.option("--encoder", metavar="NAME", help="An smp encoder.  [default: resnet101]")
@click.option(
    "--init", metavar="imagenet|scratch|MODEL", help="Weights to start from; imagenet, as published, downloads them."
)
@set_option
@click.option("--steps", type=int, help="Steps for each model, instead of the recipe's epochs.")
@seed_option
@device_option
@overwrite_option
@reporting
def reproduce(changes: tuple[str, ...], **options: Any) -> Result:
    """Run a published experiment on the set in the folder DATA, and compare with the paper.

    RECIPE is sorghum, carpk, pucpr, acacia-6, acacia-12, oil-palm, mall, pupil, shanghaitech, or a .toml file.
    """
    result = geocount.reproduce(set=parse_changes(changes), **options)
    rows = sorted(result["ours"] + result["published"], key=lambda row: row.get("within", 0))
    columns = [column for column in _COLUMNS if any(column[0] in row for row in rows)]
    width = max(len(row["name"]) for row in rows)
    lines = [f"{result['recipe']:<{width}}{'within':>9}" + "".join(f"{title:>9}" for _, title, _ in columns)]
    for row in rows:
        cells = [f"{row['within']:g} px" if "within" in row else ""]
        cells += [f"{factor * row[key]:.2f}" if key in row else "" for key, _, factor in columns]
        lines.append(f"{row['name']:<{width}}{''.join(f'{cell:>9}' for cell in cells)}".rstrip())
    if len(result["candidates"]) > 1:
        by_distance = result["settings"]["selection"] == "hausdorff"
        lines += ["", f"On validation ({'AHD' if by_distance else 'F1 %'}):"]
        for own in result["candidates"]:
            score = own["validation_merit"] * (-1 if by_distance else 100)
            lines.append(f"{score:>7.2f}  {own['settings']}{' (chosen)' * own['chosen']}")
    return Result(result, "\n".join([*lines, "", f"Wrote {result['model']}"]))
