"""Train CeDiRNet's localizer on synthetic direction fields: python examples/train_localizer.py OUT.safetensors

With no options this is the command that made geocount/methods/localizer-l1.safetensors; the focal one came from
--focal 2 --epochs 4. To use your own, pass --set localizer_file=OUT.safetensors to geocount train. If it is stopped,
the same command carries on from the last check.
"""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch

from geocount.engines.devices import find_devices
from geocount.files import digest
from geocount.methods.localizer import Hourglass
from geocount.synthetic.fields import training_field
from geocount.training.hyperparameters import Hyperparameters
from geocount.training.localizer import localizer_f1, train_localizer

SHORT = Hyperparameters("adam", 4e-3, "linear", 0, epochs=12, checks=6, batch=2)
PUBLISHED = Hyperparameters("adam", 1e-4, "poly", 0, epochs=200, checks=40, batch=768, piece=96, hard_share=0.5)


@click.command()
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--focal", type=click.Choice([2, 5]), help="Use the focal loss, with this power.")
@click.option("--gain", type=click.Choice([1, 10]), default=1, help="The focal loss's constant.")
@click.option("--epochs", type=click.IntRange(1), help="Epochs, of 1,000 fields or, as published, 5,000.")
@click.option("--published", is_flag=True, help="The paper's fields and schedule, which need a GPU.")
def main(output: Path, focal: int | None, gain: int, epochs: int | None, published: bool) -> None:
    hyperparameters = replace(PUBLISHED, rate=0.01 if focal else PUBLISHED.rate) if published else SHORT
    hyperparameters = replace(hyperparameters, epochs=epochs or hyperparameters.epochs)
    make_field = partial(training_field, extended=not published)
    validation = [make_field(np.random.default_rng([1, number])) for number in range(24)]
    torch.manual_seed(0)
    network, fields_per_epoch = Hourglass(), 5000 if published else 1000
    folder = output.with_name(f".{output.name}-{digest(hyperparameters, focal, gain)}")
    device = find_devices("auto")[0]
    epochs = train_localizer(
        network, make_field, fields_per_epoch, hyperparameters, focal and (focal, gain), device, folder
    )
    for epoch in epochs:
        checked = Hourglass().eval()
        checked.read(folder / epoch.model_file)
        f1 = localizer_f1(checked, "focal" if focal else "l1", validation, np.arange(1, 10) / 10, 5).max()
        print(f"Step {epoch.step}: loss {epoch.loss:.3g}, validation F1 {f1:.3f} within 5 px", flush=True)
        shutil.copyfile(folder / epoch.model_file, output)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
