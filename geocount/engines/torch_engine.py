"""Runs a network over tiles with torch. Works on arrays alone."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import torch
from torch import nn

from geocount.arrays import Array
from geocount.engines.devices import fast_dtype, find_devices
from geocount.methods import get_method
from geocount.model.card import Card
from geocount.model.network import forward

_TILE_PX = 512**2
# Generous guesses at what a pixel needs on the card, in half precision.
_SWIFT_BYTES_PER_PX, _OTHER_BYTES_PER_PX = 300, 2000
# While one thread's batch runs on a card, the other stacks and uploads the next.
_THREADS_PER_CARD = 2


def _batch_px(devices: list[torch.device], method: str) -> int:
    """A CPU is fastest when a batch's features stay in its cache; a GPU, when it is kept full."""
    if devices[0].type != "cuda":
        return _TILE_PX * (8 if devices[0].type == "mps" else 1)
    free_bytes = min(torch.cuda.mem_get_info(device)[0] for device in devices)
    bytes_per_px = _SWIFT_BYTES_PER_PX if method == "swift" else _OTHER_BYTES_PER_PX
    return min(free_bytes // (2 * _THREADS_PER_CARD * bytes_per_px), 64 * _TILE_PX)


class TorchEngine:
    """Worker threads for each GPU, or one for each CPU core. `find` may be called from many threads."""

    def __init__(self, network: nn.Module, card: Card, device: str, cores: int) -> None:
        devices = find_devices(device)
        self._card, self._method = card, get_method(card.method, card.options)
        self._batch_px, self._dtype = _batch_px(devices, card.method), fast_dtype(devices[0])
        self.description = f"{'+'.join(map(str, devices))} {str(self._dtype).removeprefix('torch.')}"
        self._idle: SimpleQueue[tuple[torch.device, nn.Module]] = SimpleQueue()
        for place in devices:
            replica = copy.deepcopy(network).eval().to(place, memory_format=torch.channels_last)  # type: ignore[call-overload]
            for _ in range({"cpu": cores, "cuda": _THREADS_PER_CARD}.get(place.type, 1)):
                self._idle.put((place, replica))
        # Whole tiles per core scale better than torch's threads within a layer, which spin while decoders run.
        self._torch_threads = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(self._idle.qsize(), "geocount-engine", _use_one_thread)

    def find(self, tiles: Sequence[Array], threshold: float) -> list[Array]:
        by_shape = defaultdict(list)
        for index, tile in enumerate(tiles):
            by_shape[tile.shape].append(index)
        batches = []
        for (height, width, _), indices in by_shape.items():
            size = max(1, self._batch_px // (height * width))
            batches += [indices[start : start + size] for start in range(0, len(indices), size)]
        results = self._pool.map(lambda batch: self._run([tiles[index] for index in batch], threshold), batches)
        found = {
            index: rows[rows[:, 0] == position, 1:]
            for batch, rows in zip(batches, results, strict=True)
            for position, index in enumerate(batch)
        }
        return [found[index] for index in range(len(tiles))]

    def _run(self, tiles: list[Array], threshold: float) -> Array:
        device, network = self._idle.get()
        try:
            with torch.inference_mode():
                pinned = device.type == "cuda"
                pixels = torch.empty((len(tiles), *tiles[0].shape), dtype=torch.uint8, pin_memory=pinned)
                np.stack(tiles, out=pixels.numpy())
                outputs = forward(network, pixels.to(device, non_blocking=pinned), self._card, self._dtype)
                return self._method.points(outputs, self._card.spacing_px, threshold).cpu().double().numpy()
        finally:
            self._idle.put((device, network))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._torch_threads)


def _use_one_thread() -> None:
    torch.get_num_threads()  # sets this thread up now; left until later, that would undo the next line
    torch.set_num_threads(1)
