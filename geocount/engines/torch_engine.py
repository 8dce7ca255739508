"""Runs a model over tiles with torch, on any device."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from geocount.arrays import Array
from geocount.engines.devices import fast_dtype, find_devices
from geocount.engines.engine import PooledEngine
from geocount.model.card import Card
from geocount.model.file import Model
from geocount.model.network import encode, forward, load_encoder, load_network, method_of
from geocount.points.detections import Detections

_TILE_PX = 512**2
_MOST_TILES_ON_CUDA, _TILES_ON_MPS = 64, 8
# Generous guesses at what a pixel needs on the card, in half precision.
_SLIM_BYTES_PER_PX, _OTHER_BYTES_PER_PX = 300, 2000
# While one thread's batch runs on a card, the other stacks and uploads the next.
_THREADS_PER_CARD = 2


class _Replica(NamedTuple):
    device: torch.device
    network: nn.Module
    encoder: nn.Module | None

    def upload(self, tiles: list[Array]) -> Tensor:
        pinned = self.device.type == "cuda"
        pixels = torch.empty((len(tiles), *tiles[0].shape), dtype=torch.uint8, pin_memory=pinned)
        np.stack(tiles, out=pixels.numpy())
        return pixels.to(self.device, non_blocking=pinned)


def _batch_px(devices: list[torch.device], card: Card) -> int:
    """A CPU is fastest when a batch's features stay in its cache; a GPU, when it is kept full."""
    if devices[0].type == "cpu":
        return 1 if card.foundation else _TILE_PX
    if devices[0].type == "mps":
        return _TILES_ON_MPS * _TILE_PX
    usable_bytes = min(torch.cuda.mem_get_info(device)[0] for device in devices) // 2
    slim = card.method == "swift" and not card.foundation
    bytes_per_px = _THREADS_PER_CARD * (_SLIM_BYTES_PER_PX if slim else _OTHER_BYTES_PER_PX)
    return min(usable_bytes // bytes_per_px, _MOST_TILES_ON_CUDA * _TILE_PX)


class TorchEngine(PooledEngine[_Replica]):
    """Two threads for each GPU, or one for each CPU core."""

    def __init__(self, model: Model, device: str, cores: int) -> None:
        devices = find_devices(device)
        self._card, self._method = model.card, method_of(model.card)
        self._dtype = fast_dtype(devices[0])
        self.description = f"{'+'.join(map(str, devices))} {str(self._dtype).removeprefix('torch.')}"
        network = load_network(model).eval()
        encoder = load_encoder(model) if model.card.foundation else None
        replicas = []
        for place in devices:
            own_network = copy.deepcopy(network).to(place, memory_format=torch.channels_last)  # type: ignore[call-overload]
            own_encoder = encoder and copy.deepcopy(encoder).to(place)
            threads = {"cpu": cores, "cuda": _THREADS_PER_CARD}.get(place.type, 1)
            replicas += [_Replica(place, own_network, own_encoder)] * threads
        self._torch_threads = torch.get_num_threads()
        super().__init__(replicas, _batch_px(devices, model.card), _use_one_thread)

    @torch.inference_mode()
    def _find(self, replica: _Replica, tiles: list[Array], threshold: float) -> list[Detections]:
        pixels = replica.upload(tiles)
        tokens = encode(replica.encoder, pixels, self._dtype) if replica.encoder else None
        outputs = forward(replica.network, pixels, self._card, self._dtype, tokens)
        return self._method.points(outputs, self._card.spacing_px, threshold).by_image(len(tiles))

    @torch.inference_mode()
    def _encode(self, replica: _Replica, windows: list[Array]) -> list[Array]:
        assert replica.encoder
        return list(encode(replica.encoder, replica.upload(windows), self._dtype).cpu().numpy())

    def close(self) -> None:
        super().close()
        torch.set_num_threads(self._torch_threads)


def _use_one_thread() -> None:
    """Whole tiles per core scale better than torch's threads within a layer, which spin while decoders run."""
    torch.get_num_threads()  # sets this thread up now; left until later, that would undo the next line
    torch.set_num_threads(1)
