"""What every engine does: share tiles out, in batches, among its copies of a network."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from itertools import batched
from queue import SimpleQueue
from typing import Protocol

from geocount.arrays import Array
from geocount.points.detections import Detections


class Engine(Protocol):
    """Tiles are uint8 (height, width, bands). Both calls may be made from many threads."""

    description: str

    def find(self, tiles: Sequence[Array], threshold: float, stop: threading.Event | None = None) -> list[Detections]:
        """Each tile's trees, in its own pixels. Raises `CancelledError` soon after `stop` is set."""

    def encode(self, windows: Sequence[Array]) -> list[Array]:
        """Each window's (channels, rows, columns) tokens, for a model that has a frozen encoder."""

    def close(self) -> None: ...


class PooledEngine[Replica](ABC):
    """A thread for each replica, which is whatever one batch at a time is run on."""

    description: str

    def __init__(
        self, replicas: Sequence[Replica], batch_px: int = 1, on_new_thread: Callable[[], None] | None = None
    ) -> None:
        self._batch_px = batch_px
        self._idle: SimpleQueue[Replica] = SimpleQueue()
        for replica in replicas:
            self._idle.put(replica)
        self._pool = ThreadPoolExecutor(len(replicas), "geocount-engine", on_new_thread)

    @abstractmethod
    def _find(self, replica: Replica, tiles: list[Array], threshold: float) -> list[Detections]: ...

    @abstractmethod
    def _encode(self, replica: Replica, windows: list[Array]) -> list[Array]: ...

    def find(self, tiles: Sequence[Array], threshold: float, stop: threading.Event | None = None) -> list[Detections]:
        return self._map(partial(self._find, threshold=threshold), tiles, stop)

    def encode(self, windows: Sequence[Array]) -> list[Array]:
        return self._map(self._encode, windows)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _map[Result](
        self,
        run: Callable[[Replica, list[Array]], list[Result]],
        tiles: Sequence[Array],
        stop: threading.Event | None = None,
    ) -> list[Result]:
        by_shape = defaultdict(list)
        for index, tile in enumerate(tiles):
            by_shape[tile.shape].append(index)
        batches = [
            batch
            for (height, width, _), indices in by_shape.items()
            for batch in batched(indices, max(1, self._batch_px // (height * width)), strict=False)
        ]

        def run_batch(batch: tuple[int, ...]) -> list[Result]:
            if stop and stop.is_set():
                raise CancelledError
            replica = self._idle.get()
            try:
                return run(replica, [tiles[index] for index in batch])
            finally:
                self._idle.put(replica)

        results: dict[int, Result] = {}
        for batch, found in zip(batches, self._pool.map(run_batch, batches), strict=True):
            results.update(zip(batch, found, strict=True))
        return [results[index] for index in range(len(tiles))]
