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
from geocount.methods import get_method
from geocount.model.card import Card
from geocount.model.network import forward
from geocount.runtime.devices import fast_dtype, find_devices

# A CPU is fastest when a batch's features stay in its cache; a GPU, when it is kept full.
_BATCH_PX = {"cpu": 512**2, "mps": 8 * 512**2, "cuda": 32 * 512**2}


class TorchEngine:
    """One worker thread for each GPU, or for each CPU core. `find` may be called from many threads."""

    def __init__(self, network: nn.Module, card: Card, device: str, cores: int) -> None:
        devices = find_devices(device)
        self._card, self._method = card, get_method(card.method, card.options)
        self._kind, self._dtype = devices[0].type, fast_dtype(devices[0])
        self.description = f"{'+'.join(map(str, devices))} {str(self._dtype).removeprefix('torch.')}"
        self._idle: SimpleQueue[tuple[torch.device, nn.Module]] = SimpleQueue()
        for place in devices:
            replica = copy.deepcopy(network).eval().to(place, memory_format=torch.channels_last)  # type: ignore[call-overload]
            for _ in range(cores if place.type == "cpu" else 1):
                self._idle.put((place, replica))
        # Whole tiles per core scale better than torch's threads within a layer, which spin while decoders run.
        self._torch_threads = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(self._idle.qsize(), "geocount-engine", _use_one_thread)

    def find(self, tiles: Sequence[Array], threshold: float) -> list[Array]:
        """For each uint8 tile, rows of (x, y, score) in its own pixels."""
        by_shape = defaultdict(list)
        for index, tile in enumerate(tiles):
            by_shape[tile.shape].append(index)
        batches = []
        for (height, width, _), indices in by_shape.items():
            size = max(1, _BATCH_PX[self._kind] // (height * width))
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
