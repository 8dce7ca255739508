from pathlib import Path
from typing import Any

import click

import geocount
from geocount.cli.common import (
    Result,
    bands_option,
    device_option,
    overwrite_option,
    pixel_size_option,
    reporting,
    within_option,
)
from geocount.cli.evaluate import describe
from geocount.tunables import parse_changes

output_option = click.option(
    "-o",
    "--output",
    metavar="RUN",
    default="geocount-run",
    show_default=True,
    help="Folder for the model and its report.",
)
seed_option = click.option("--seed", default=0, show_default=True, help="Seed of every random choice.")
set_option = click.option(
    "--set", "changes", metavar="KEY=VALUE", multiple=True, help="Change a setting of the method or of its training."
)


@click.command()
@click.argument("data", nargs=-1)
@output_option
@click.option("--labels", metavar="FILE", help="A label file or folder.  [default: the file named like each raster]")
@click.option(
    "--area", metavar="POLYGONS|all", help="The fully labelled ground.  [default: worked out from the labels]"
)
@click.option("--class-field", metavar="COLUMN", help="Learn the classes in this column of the labels.")
@click.option(
    "--val", metavar="DATA", multiple=True, help="Validation rasters.  [default: part of the labelled ground]"
)
@click.option("--folds", type=int, help="Cross-validate over this many regions, then train on everything.")
@click.option(
    "--method", default="swift", show_default=True, help="swift, or a published one: cedirnet, centernet or whd."
)
@click.option("--encoder", metavar="NAME", help="An smp encoder, with --init imagenet or scratch.")
@click.option(
    "--init",
    metavar="large|bundled|imagenet|scratch|MODEL",
    help="Weights to start from; imagenet downloads them.  [default: large; imagenet for cedirnet and centernet]",
)
@click.option(
    "--resolution",
    default="auto",
    metavar="auto|native|25cm",
    help="Working pixel size.  [default: auto, from the label spacing]",
)
@bands_option
@within_option
@click.option("--minutes", type=float, help="Fit the whole run into this time.")
@click.option("--steps", type=int, help="Steps for each model.  [default: suits the number of labels]")
@click.option(
    "--augment", default=1.0, show_default=True, help="How far to vary size, colour and sharpness, from 0 to 4."
)
@seed_option
@click.option(
    "--protocol", default="spatial", show_default=True, metavar="spatial|published", help="How to cut the folds."
)
@set_option
@pixel_size_option
@device_option
@overwrite_option
@reporting
def train(data: tuple[str, ...], val: tuple[str, ...], changes: tuple[str, ...], **options: Any) -> Result:
    """Train a model on labelled rasters or folders (by default, the current folder)."""
    metrics = geocount.train(data or ".", val=val or None, set=parse_changes(changes), **options)
    run = Path(metrics["model"]).parent
    lines = (
        describe(metrics["scores"]),
        *(f"  {name}: F1 {own['f1']:.3f}" for name, own in metrics["class_scores"].items()),
        metrics["scored_on"],
        *filter(None, [metrics["comparison"]]),
        "",
        f"Trained in {metrics['seconds']:.0f} s; see {run / 'report.html'}",
        f'Use it with: geocount detect RASTER -o trees.gpkg --model "{run}"',
    )
    return Result(metrics, "\n".join(lines))
