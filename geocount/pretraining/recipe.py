"""What the bundled model is made of."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from geocount import __version__
from geocount.engines.devices import fast_dtype, find_devices
from geocount.methods import swift
from geocount.model.card import Card
from geocount.model.file import FILE_NAME
from geocount.model.network import forward, to_model
from geocount.pretraining.mixer import Mixer
from geocount.pretraining.sheets import Sheet, real_sheet, rendered_sheet
from geocount.progress import Progress
from geocount.raster.bands import RGB
from geocount.raster.mosaic import open_mosaic
from geocount.synthetic.plot import random_plot, random_woodland
from geocount.training.data.dataset import Labelled, load_dataset
from geocount.training.data.lineage import fingerprint
from geocount.training.data.passes import Passes
from geocount.training.hyperparameters import Hyperparameters
from geocount.training.loop import Objective, Schedule, fit

STEPS = 32_000
SHARES = {"plantations": 49, "woodland": 9, "urban": 26, "estate": 7, "strip1": 6, "falsecolour": 3}
# What to render, and how many plots of it for a training of full length.
_RENDERED = {"plantations": (random_plot, range(5000)), "woodland": (random_woodland, range(5000, 5900))}
_RATE = 3e-3
_SETTLING_BATCHES = 120


class _Real(NamedTuple):
    path: str
    resolutions_m: tuple[float, ...]
    crown_m: float = math.nan
    reach_m: float | None = None


_REAL = {
    "urban": _Real("urban/train", (0.3,)),
    # Only palms are labelled. Away from them, that would teach that no real broadleaf is a tree.
    "estate": _Real("palm/estate.tif", (0.12, 0.2, 0.3, 0.45), crown_m=9, reach_m=7.5),
    "strip1": _Real("palm/strip1.tif", (0.16, 0.22, 0.3, 0.42), reach_m=7.5),
    # Its labels miss about one palm in eight.
    "falsecolour": _Real("palm/falsecolour.tif", (0.21, 0.3, 0.45), crown_m=9, reach_m=4.5),
}


def labelled_rasters(data: Path, shares: Mapping[str, float]) -> dict[str, list[Labelled]]:
    real = {name: _REAL[name] for name in shares if name in _REAL}
    return {name: load_dataset([str(data / each.path)], None, "all", None).rasters for name, each in real.items()}


def card_for(rasters: Mapping[str, list[Labelled]], shares: Mapping[str, float], steps: int) -> Card:
    """The threshold and the best size were chosen on the development scenes of docs/model.md."""
    everything = [raster for own in rasters.values() for raster in own]
    provenance: dict[str, Any] = {"geocount": __version__, "init": "imagenet", "sources": dict(shares), "steps": steps}
    return Card(
        method="swift",
        encoder="tu-mobilenetv3_large_100.ra_in1k",
        bands=RGB,
        resolution_m=0.25,
        plain_reduction=1.0,
        spacing_px=20,
        threshold=0.65,
        best_size_px=28,
        scenes=tuple(fingerprint(open_mosaic([raster.header], RGB)) for raster in everything),
        provenance=provenance | {"labels": sum(raster.label_count for raster in everything)},
    )


def pretrain(data: Path, run: Path, shares: Mapping[str, float], steps: int, device: str) -> None:
    """Train on the sources in `shares`, from the imagery in `data`, into the folder `run`."""
    rasters = labelled_rasters(data, shares)
    card = card_for(rasters, shares, steps)

    def sheets(name: str) -> list[Sheet]:
        if name not in rasters:
            choose, numbers = _RENDERED[name]
            return [rendered_sheet(number, choose) for number in numbers[: math.ceil(2 * len(numbers) * steps / STEPS)]]
        _, sizes_m, crown_m, reach_m = _REAL[name]
        return [real_sheet(raster, size_m, crown_m, reach_m) for raster in rasters[name] for size_m in sizes_m]

    mixer = Mixer([(share, sheets(name)) for name, share in shares.items()], card.spacing_px)
    torch.manual_seed(0)
    network = swift.Swift(card.encoder, len(RGB), pretrained=True).measuring_crowns()
    objective = Objective(
        mixer.batch,
        Passes(1, 1, hard_share=0, seed=0),
        lambda network, pixels, dtype: forward(network, pixels, card, dtype),
        swift.loss,
        lambda outputs: swift.points(outputs, card.spacing_px, card.threshold),
        lambda: to_model(card, network).content,
    )
    run.mkdir(parents=True, exist_ok=True)
    schedule, place = Schedule(steps, math.inf, _RATE, Hyperparameters()), find_devices(device)[0]
    with Progress.of(True).stage("Training") as bar:
        list(fit(network, objective, schedule, place, run / "epochs", bar.reach))
    _settle_norms(network, mixer, card, place)
    to_model(card, network).save(run / FILE_NAME)


def _settle_norms(network: nn.Module, mixer: Mixer, card: Card, device: torch.device) -> None:
    """Batch norms remember only the last few batches, and a mix of such unlike sources varies widely between them."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.reset_running_stats()
            module.momentum = None
    with torch.no_grad():
        for step in range(_SETTLING_BATCHES):
            pixels = torch.from_numpy(np.stack([sample.inputs for sample in mixer.batch(step)]))
            forward(network, pixels.to(device), card, fast_dtype(device))
