"""The training loop, shared by every method."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import nn

from geocount.errors import GeocountError
from geocount.files import write_bytes
from geocount.methods import get_method
from geocount.model.card import Card
from geocount.model.network import forward, to_model
from geocount.runtime.devices import fast_dtype
from geocount.training.sampler import Sampler

EPOCHS = 8
_WARM_UP_SHARE = 0.08
_WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class Schedule:
    """Training ends after `steps`, or at `deadline` on the monotonic clock if that comes first."""

    steps: int
    deadline: float
    learning_rate: float


@dataclass(frozen=True)
class Epoch:
    """An eighth of the training. `done` runs from 0 to 1, and `model_file` lies in the stage's folder."""

    step: int
    done: float
    loss: float
    model_file: str


def fit(
    network: nn.Module,
    card: Card,
    sampler: Sampler,
    schedule: Schedule,
    device: torch.device,
    folder: Path,
    on_step: Callable[[float], None],
) -> Iterator[Epoch]:
    """Train `network`, yielding after each epoch. Epochs that `folder` already holds are yielded, not redone."""
    folder.mkdir(exist_ok=True)
    method, dtype = get_method(card.method), fast_dtype(device)
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=device.type != "mps")
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    checkpoint = folder / "checkpoint.safetensors"
    epochs = _restore(checkpoint, network, optimizer) if checkpoint.exists() else []
    yield from epochs

    step, done = (epochs[-1].step, epochs[-1].done) if epochs else (0, 0.0)
    pause_s = 0.0
    while done < 1:
        # Time is shared out afresh for each epoch, less what validating the ones to come will take.
        started, done_before, losses = time.monotonic(), done, []
        epochs_left = math.ceil((1 - done) * EPOCHS - 1e-9)
        budget_s = max(schedule.deadline - started - pause_s * epochs_left, 1e-3)
        while done < 1 - (epochs_left - 1) / EPOCHS:
            rate = min(0.02 + done / _WARM_UP_SHARE, (1 - done) / (1 - _WARM_UP_SHARE), 1)
            optimizer.param_groups[0]["lr"] = schedule.learning_rate * rate
            pixels, targets = (torch.from_numpy(array).to(device) for array in sampler.batch(step))
            loss = method.loss(forward(network, pixels, card, dtype), targets)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.detach())
            step += 1
            by_clock = done_before + (1 - done_before) * (time.monotonic() - started) / budget_s
            done = min(1, max(step / schedule.steps, by_clock))
            on_step(done)

        paused = time.monotonic()
        epoch = Epoch(step, done, float(torch.stack(losses).mean()), f"step-{step}.safetensors")
        if not math.isfinite(epoch.loss):
            raise GeocountError("Training diverged; run it again with another --seed or --encoder.")
        to_model(card, network).save(folder / epoch.model_file)
        epochs.append(epoch)
        _save(checkpoint, network, optimizer, epochs)
        yield epoch
        pause_s = time.monotonic() - paused


def _save(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, epochs: list[Epoch]) -> None:
    tensors = {f"network/{name}": values for name, values in network.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": values for name, values in state.items()}
    notes = {"epochs": json.dumps([asdict(epoch) for epoch in epochs])}
    write_bytes(path, save({name: values.cpu().contiguous() for name, values in tensors.items()}, notes))


def _restore(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer) -> list[Epoch]:
    groups: dict[str, dict[str, torch.Tensor]] = {}
    with safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118 - not a dict
            owner, _, name = key.partition("/")
            groups.setdefault(owner, {})[name] = file.get_tensor(key).clone()
        epochs = [Epoch(**fields) for fields in json.loads(file.metadata()["epochs"])]
    network.load_state_dict(groups.pop("network"))
    # The fused optimizer walks raw memory, so each moment must be laid out as its parameter is.
    parameters = list(network.parameters())
    state = {
        int(owner): {
            name: torch.empty_like(parameters[int(owner)]).copy_(values) if values.ndim else values
            for name, values in moments.items()
        }
        for owner, moments in groups.items()
    }
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return epochs
