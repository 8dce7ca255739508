"""How the two shipped models are trained."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch import nn

from geocount import __version__
from geocount.arrays import Array
from geocount.engines.devices import fast_dtype, find_devices
from geocount.engines.loading import open_engine
from geocount.methods.options import TOKEN_PX, TOKEN_WIDTH, WINDOW_PX
from geocount.model import foundation
from geocount.model.card import Card
from geocount.model.file import Model, load_model
from geocount.model.network import adapted, forward, load_network, method_of, to_model
from geocount.pretraining.mixer import Mixer
from geocount.pretraining.sources import REAL, Mapped, load_sheets, mosaics_of
from geocount.pretraining.teacher import taught_sheets
from geocount.progress import Progress
from geocount.training.data.lineage import fingerprint
from geocount.training.data.passes import Passes, Sample
from geocount.training.data.tokens import pack_tokens, unpack_tokens
from geocount.training.hyperparameters import Hyperparameters
from geocount.training.loop import Objective, Schedule, fit

# The share of the crops that each source gives, in percent.
_SHARES = {
    "plantations": 42,
    "woodland": 3,
    "urban": 12,
    "neon": 14,
    "coconut": 10,
    "treeless": 8,
    "estate": 5,
    "strip1": 4,
    "falsecolour": 2,
}
_TAUGHT = "unlabelled"
_SETTLING_BATCHES = 60
# Most real plantations in the training data are of palms, so a tree is called one only at these odds.
_PALM_ODDS = 9


@dataclass(frozen=True)
class Recipe:
    """`crops` is how many different crops there are, or None for a new one every time."""

    shares: Mapping[str, float]
    steps: int
    rate: float
    batch: int
    crop_px: int
    crops: int | None = None


LARGE = Recipe(_SHARES, steps=4000, rate=2e-3, batch=10, crop_px=WINDOW_PX, crops=12_000)
# A small network forgets the renderings sooner, and they are all that it knows of orchards.
BUNDLED = Recipe(_SHARES | {"plantations": 56, _TAUGHT: 7}, steps=8000, rate=1e-3, batch=16, crop_px=128)


def card_after(start: Card, recipe: Recipe, data: Path) -> Card:
    """The sizes and thresholds were chosen on the development scenes of docs/model.md."""
    mapped = [name for name in recipe.shares if isinstance(REAL.get(name), Mapped)]
    scenes = [fingerprint(mosaic) for name in mapped for mosaic in mosaics_of(data, name)]
    return replace(
        start,
        scenes=(*start.scenes, *(scene for scene in scenes if scene not in start.scenes)),
        resolution_m=0.4,
        measures_crowns=True,
        classes=("palm", "other"),
        foundation=foundation.NAME if recipe.crops else None,
        best_size_px=21,
        lowest_threshold=0.25 if recipe.crops else 0.35,
        averages_views=True,
        provenance={"geocount": __version__, "sources": dict(recipe.shares), "steps": recipe.steps},
    )


def pretrain(start: Model, recipe: Recipe, data: Path, run: Path, device: str) -> Model:
    """Train on from `start`, with the imagery in `data`. The folder `run` keeps all that a stopped run needs."""
    progress = Progress.of(True)
    card = card_after(start.card, recipe, data)
    shares = recipe.shares
    torch.manual_seed(0)
    network = adapted(load_network(start), start.card.bands, card)
    sheets = {name: load_sheets(data, name, run / "rendered") for name in shares if name != _TAUGHT}
    if _TAUGHT in shares:
        sheets[_TAUGHT] = taught_sheets(load_model("large"), data, device)
    mixer = Mixer(sheets, card, recipe.crop_px)
    names = list(shares)
    chances = np.array([shares[name] for name in names]) / sum(shares.values())
    tokens = {}
    if recipe.crops:
        counts = {name: round(recipe.crops * chance) for name, chance in zip(names, chances, strict=True)}
        tokens = _encode_crops(to_model(card, network), mixer, counts, run / "tokens", device, progress)

    def batch(step: int) -> list[Sample]:
        rng = np.random.default_rng(step)
        samples = []
        for name in rng.choice(names, recipe.batch, p=chances).tolist():
            if tokens:
                number = int(rng.integers(len(tokens[name])))
                samples.append(mixer.sample(name, number, unpack_tokens(tokens[name][number])))
            else:
                samples.append(mixer.sample(name, int(rng.integers(2**31))))
        return samples

    method = method_of(card)
    objective = Objective(
        batch,
        Passes(1, 1, hard_share=0, seed=0),
        lambda network, pixels, dtype, tokens: forward(network, pixels, card, dtype, tokens),
        method.loss,
        lambda outputs: method.points(outputs, card.spacing_px, card.threshold),
        lambda: to_model(card, network).content,
    )
    schedule = Schedule(recipe.steps, math.inf, recipe.rate, Hyperparameters())
    place = find_devices(device)[0]
    with progress.stage("Training") as stage:
        list(fit(network, objective, schedule, place, run / f"epochs-{card.foundation or 'small'}", stage.reach))
    _settle_norms(network, batch, card, place)
    with torch.no_grad():
        network.get_parameter("classifier.bias").view(len(card.classes), -1)[0] -= math.log(_PALM_ODDS)
    return to_model(card, network)


def _encode_crops(
    model: Model, mixer: Mixer, counts: Mapping[str, int], folder: Path, device: str, progress: Progress
) -> dict[str, Array]:
    """Each source's tokens, mapped from disk. A stopped run carries on from those that were written."""
    shape = (TOKEN_WIDTH, WINDOW_PX // TOKEN_PX, WINDOW_PX // TOKEN_PX)
    folder.mkdir(parents=True, exist_ok=True)
    with (
        closing(open_engine(model.ready(progress), device, compiled=True)) as engine,
        progress.stage("Encoding", sum(counts.values())) as stage,
    ):
        for name, count in counts.items():
            with (folder / name).open("ab") as file:
                done = file.tell() // math.prod(shape)
                file.truncate(done * math.prod(shape))
                stage.advance(min(done, count))
                for numbers in batched(range(done, count), 32, strict=False):
                    encoded = np.stack(engine.encode([mixer.crop(name, number)[0] for number in numbers]))
                    file.write(pack_tokens(encoded).data)
                    stage.advance(len(numbers))
    return {name: np.memmap(folder / name, np.int8, "r", shape=(count, *shape)) for name, count in counts.items()}


def _settle_norms(network: nn.Module, batch: Callable[[int], list[Sample]], card: Card, device: torch.device) -> None:
    """Batch norms remember only the last few batches, and a mix of such unlike sources varies widely between them."""
    network.eval()  # without dropout
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().reset_running_stats()
            module.momentum = None
    with torch.no_grad():
        for step in range(_SETTLING_BATCHES):
            pixels, _, tokens = Sample.stacked(batch(step), device)
            forward(network, pixels, card, fast_dtype(device), tokens)
