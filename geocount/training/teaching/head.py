"""The last layers of a swift network, which learn while all that comes before them stays as it is."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from torch import Tensor, nn

from geocount.arrays import Array
from geocount.engines.devices import fast_dtype
from geocount.model.card import Card
from geocount.model.network import compute, forward, method_of
from geocount.training.data.tokens import Encoder
from geocount.training.hyperparameters import Hyperparameters

_BATCH = 6
# A new classifier starts from nothing, so it learns this many times as fast as the rest.
_RATE, _CLASSIFIER_GAIN = 1e-3, 50

type Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Features:
    """What the frozen layers make of some windows: the maps at strides 4, 8 and 16, and perhaps tokens."""

    maps: list[Tensor]
    tokens: Tensor | None

    def __len__(self) -> int:
        return len(self.maps[0])

    def __getitem__(self, which: Sequence[int]) -> Features:
        rows = list(which)
        return Features([level[rows] for level in self.maps], None if self.tokens is None else self.tokens[rows])


class _Recording(nn.Module):
    """A network's encoder, which keeps its last maps."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.maps: list[Tensor] = []

    def forward(self, images: Tensor) -> Tensor:
        self.maps = self.encoder(images)[2:]
        return images


class _Given(nn.Module):
    """Takes the place of a network's encoder, and answers with maps that were computed before."""

    maps: list[Tensor]

    def forward(self, _: Tensor) -> list[Tensor | None]:
        return [None, None, *self.maps]


class Head:
    """`network` is left as it is. Its batch norms keep their statistics, which a few patches would only spoil."""

    def __init__(self, network: nn.Module, card: Card, encoder: Encoder | None, device: torch.device) -> None:
        self._card, self._encoder, self._device, self._dtype = card, encoder, device, fast_dtype(device)
        self._network = copy.deepcopy(network).to(device).eval()
        self._backbone = _Recording(self._network.get_submodule("encoder"))
        self._given = _Given()
        self._network.set_submodule("encoder", self._given)
        if device.type != "mps":  # see `feed_norms_contiguously`
            for module in (self._network, self._backbone):
                module.to(memory_format=torch.channels_last)
        self.start = self._weights()

    def _weights(self) -> Weights:
        return {name: values.detach().clone() for name, values in self._network.named_parameters()}

    @torch.no_grad()
    def features(self, windows: Sequence[Array], on_windows: Callable[[int], None]) -> Features:
        layout = torch.contiguous_format if self._device.type == "mps" else torch.channels_last
        maps, tokens = [], []
        for some in batched(windows, 2 * _BATCH, strict=False):
            forward(self._backbone, torch.from_numpy(np.stack(some)).to(self._device), self._card, self._dtype)
            maps.append(self._backbone.maps)
            if self._encoder:
                encoded = torch.from_numpy(np.stack(self._encoder.encode(some)))
                tokens.append(encoded.to(self._device, self._dtype, memory_format=layout))
            on_windows(len(some))
        levels = [torch.cat(level).contiguous(memory_format=layout) for level in zip(*maps, strict=True)]
        return Features(levels, torch.cat(tokens) if tokens else None)

    def _forward(self, features: Features) -> Tensor:
        self._given.maps = features.maps
        tokens = [] if features.tokens is None else [features.tokens]
        return compute(self._network, features.maps[0], self._dtype, *tokens)

    @torch.no_grad()
    def outputs(self, weights: Weights, features: Features) -> Tensor:
        self._network.eval().load_state_dict(weights, strict=False)
        rows = batched(range(len(features)), 2 * _BATCH, strict=False)
        return torch.cat([self._forward(features[some]) for some in rows])

    def learn(
        self,
        features: Features,
        targets: Tensor,
        rows: Array,
        steps: int,
        seed: int,
        on_step: Callable[[], None],
        *,
        only_classes: bool = False,
    ) -> tuple[Weights, list[float]]:
        """From the starting weights, on these `rows` of the windows. Returns the new weights and each step's loss."""
        self._network.load_state_dict(self.start, strict=False)
        for module in self._network.modules():
            if isinstance(module, nn.Dropout2d):
                module.train()
        named = dict(self._network.named_parameters())
        classifier = [named.pop(name) for name in list(named) if name.startswith("classifier.")]
        is_new = not any(weights.any() for weights in classifier)
        rates = (0 if only_classes else _RATE, _RATE * (_CLASSIFIER_GAIN if is_new else 1))
        optimizer = torch.optim.Adam(
            [{"params": list(named.values())}, {"params": classifier}], fused=self._device.type != "mps"
        )
        scaler = torch.amp.GradScaler(self._device.type, enabled=self._dtype == torch.float16)
        method, losses = method_of(self._card), []
        rng = np.random.default_rng(seed)
        order = np.concatenate([rng.permutation(rows) for _ in range(steps * _BATCH // len(rows) + 1)])
        with torch.random.fork_rng([self._device] * (self._device.type == "cuda")):
            torch.manual_seed(seed)
            for step, batch in enumerate(order[: steps * _BATCH].reshape(steps, _BATCH).tolist()):
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * Hyperparameters().rate_share((step + 0.5) / steps)
                optimizer.zero_grad()
                loss = method.loss(self._forward(features[batch]), targets[batch].to(self._device))
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                losses.append(loss.item())
                on_step()
        return self._weights(), losses


def mean_weights(each: Iterable[Weights]) -> Weights:
    """Networks that took a few steps from one start lie so close that their mean has learnt what each has."""
    first, *others = each
    return {name: torch.stack([first[name], *(other[name] for other in others)]).mean(dim=0) for name in first}
