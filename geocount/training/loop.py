"""The training loop, shared by every method."""

import json
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from dask.system import CPU_COUNT
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from geocount.engines.devices import fast_dtype
from geocount.errors import GeocountError
from geocount.files import write_bytes
from geocount.methods.peaks import Peaks
from geocount.training.data.passes import Passes, Sample
from geocount.training.hyperparameters import Hyperparameters
from geocount.training.result import Epoch

# A GPU learns a batch faster than one process makes it, so this many are under way at once.
_MOST_SAMPLERS = 8


@dataclass(frozen=True)
class Objective:
    """What a network is to learn. `points` is asked for faint ones too, and only to find the hard samples."""

    samples: Callable[[int], list[Sample]]
    passes: Passes
    forward: Callable[[nn.Module, Tensor, torch.dtype, Tensor | None], Tensor]
    loss: Callable[[Tensor, Tensor], Tensor]
    points: Callable[[Tensor], Peaks]
    to_bytes: Callable[[], bytes]
    # How many steps' samples may be made at once.
    most_samplers: int = _MOST_SAMPLERS


@dataclass(frozen=True)
class Schedule:
    """Training ends after `steps`, or at `deadline` on the monotonic clock if that comes first."""

    steps: int
    deadline: float
    learning_rate: float
    hyperparameters: Hyperparameters


def fit(
    network: nn.Module,
    objective: Objective,
    schedule: Schedule,
    device: torch.device,
    folder: Path,
    on_step: Callable[[float], None],
) -> Iterator[Epoch]:
    """Train `network`, yielding after each epoch. Epochs that `folder` already holds are yielded, not redone."""
    folder.mkdir(exist_ok=True)
    hyperparameters = schedule.hyperparameters
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    if device.type == "mps":
        feed_norms_contiguously(network)
    optimizer = _optimizer(network, hyperparameters, device)
    scaler = torch.amp.GradScaler(device.type, enabled=fast_dtype(device) == torch.float16)
    checkpoint = folder / "checkpoint.safetensors"
    epochs = _restore(checkpoint, network, optimizer, objective.passes) if checkpoint.exists() else []
    yield from epochs

    step, done = (epochs[-1].step, epochs[-1].done) if epochs else (0, 0.0)
    validation_s = 0.0
    sampler_count = 1 if device.type == "cpu" else min(CPU_COUNT, objective.most_samplers)
    with closing(batches_from(step, objective, sampler_count)) as batches:
        while done < 1:
            # Time is shared out afresh for each epoch, less what validating the ones to come will take.
            started, done_before, losses = time.monotonic(), done, []
            epochs_left = math.ceil((1 - done) * hyperparameters.checks - 1e-9)
            budget_s = max(schedule.deadline - started - validation_s * epochs_left, 1e-3)
            while done < 1 - (epochs_left - 1) / hyperparameters.checks:
                optimizer.param_groups[0]["lr"] = schedule.learning_rate * hyperparameters.rate_share(done)
                optimizer.zero_grad()
                samples = next(batches)
                with torch.random.fork_rng([device] * (device.type == "cuda")):
                    torch.manual_seed(step)  # dropout, too, is the same in a resumed run
                    losses.append(_learn(network, objective, step, samples, hyperparameters.piece, device, scaler))
                scaler.step(optimizer)
                scaler.update()
                step += 1
                by_clock = done_before + (1 - done_before) * (time.monotonic() - started) / budget_s
                done = min(1, max(step / schedule.steps, by_clock))
                on_step(done)

            paused = time.monotonic()
            epoch = Epoch(step, done, float(torch.stack(losses).mean()), f"step-{step}.safetensors")
            if not math.isfinite(epoch.loss):
                raise GeocountError(
                    "Training diverged; run it again with another --seed or --encoder, or a lower rate."
                )
            write_bytes(folder / epoch.model_file, objective.to_bytes())
            epochs.append(epoch)
            _save(checkpoint, network, optimizer, objective.passes, epochs)
            yield epoch
            validation_s = time.monotonic() - paused


def feed_norms_contiguously(network: nn.Module) -> None:
    """On Apple's GPUs, a batch norm's gradients for channels-last input have been silently wrong (pytorch#175189)."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())


def batches_from(step: int, objective: Objective, thread_count: int) -> Generator[list[Sample]]:
    """Each step's samples in turn. Those of the coming steps are made on other threads meanwhile."""
    coming: deque[Future[list[Sample]]] = deque()
    with ThreadPoolExecutor(thread_count, "geocount-sampler") as pool:
        while True:
            samples = coming.popleft().result() if coming else objective.samples(step)
            step += 1
            while len(coming) < thread_count and objective.passes.known_ahead(step + len(coming)):
                coming.append(pool.submit(objective.samples, step + len(coming)))
            yield samples


def _optimizer(network: nn.Module, hyperparameters: Hyperparameters, device: torch.device) -> torch.optim.Optimizer:
    weights, fused = network.parameters(), device.type != "mps"
    if hyperparameters.optimizer == "sgd":
        return torch.optim.SGD(weights, momentum=0.9, weight_decay=hyperparameters.weight_decay)
    kind = torch.optim.AdamW if hyperparameters.optimizer == "adamw" else torch.optim.Adam
    return kind(
        weights, weight_decay=hyperparameters.weight_decay, amsgrad=hyperparameters.optimizer == "amsgrad", fused=fused
    )


def _learn(
    network: nn.Module,
    objective: Objective,
    step: int,
    samples: list[Sample],
    piece: int | None,
    device: torch.device,
    scaler: torch.amp.GradScaler,
) -> Tensor:
    """Add up the gradients of a step's batch, `piece` samples at a time, and return its loss."""
    losses, difficulties = [], []
    for indices in np.array_split(np.arange(len(samples)), max(1, len(samples) // (piece or len(samples)))):
        part = [samples[index] for index in indices]
        inputs, targets, tokens = Sample.stacked(part, device)
        outputs = objective.forward(network, inputs, fast_dtype(device), tokens)
        loss = objective.loss(outputs, targets) * (len(part) / len(samples))
        scaler.scale(loss).backward()
        losses.append(loss.detach())
        if objective.passes.mines:
            with torch.no_grad():
                found = objective.points(outputs).by_image(len(part))
                for at, sample in enumerate(part):
                    own = float(objective.loss(outputs[at : at + 1], targets[at : at + 1]))
                    difficulties.append(sample.difficulty(own, found[at].xy))
    if objective.passes.mines:
        objective.passes.record(step, difficulties)
    return torch.stack(losses).sum()


def _save(
    path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, passes: Passes, epochs: list[Epoch]
) -> None:
    tensors = {f"network/{name}": values for name, values in network.state_dict().items()}
    tensors |= {f"passes/{name}": torch.from_numpy(values) for name, values in passes.state.items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": values for name, values in state.items()}
    notes = {"epochs": json.dumps([asdict(epoch) for epoch in epochs])}
    write_bytes(path, save({name: values.cpu().contiguous() for name, values in tensors.items()}, notes))


def _restore(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, passes: Passes) -> list[Epoch]:
    groups: dict[str, dict[str, torch.Tensor]] = {}
    with safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118 - not a dict
            owner, _, name = key.partition("/")
            groups.setdefault(owner, {})[name] = file.get_tensor(key).clone()
        epochs = [Epoch(**fields) for fields in json.loads(file.metadata()["epochs"])]
    network.load_state_dict(groups.pop("network"))
    passes.state = {name: values.numpy() for name, values in groups.pop("passes").items()}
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
