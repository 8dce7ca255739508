"""Runs tasks on this machine, on dask's threaded scheduler."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from types import TracebackType
from typing import Any, Self

from dask.base import compute
from dask.delayed import delayed
from dask.system import CPU_COUNT

from geocount.model.file import Model
from geocount.runtime.search import Engine, Outcome, Task, search

# More decoders than this outrun any disk, and each holds a chunk in memory.
_MAX_READERS = 32
_READ_AHEAD_PX = 24_000_000


def open_engine(model: Model, device: str, cores: int = CPU_COUNT) -> Engine:
    from geocount.model.network import load_network
    from geocount.runtime.engine import TorchEngine

    return TorchEngine(load_network(model), model.card, device, cores)


def as_graph(work: Callable[..., Any], *arguments: Any) -> Any:
    # Bound beforehand, or dask would take every dataclass apart in search of dependencies.
    return delayed(partial(work, *arguments))()


class LocalRunner:
    """Loads its engine at the first run, while the first chunks are already being read."""

    def __init__(self, load_engine: Callable[[], Engine]) -> None:
        self._load_engine = load_engine
        self._engine: Future[Engine] = Future()
        self.description = "no engine"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if not self._engine.cancel():
            self._engine.result().close()

    def run(self, tasks: Sequence[Task]) -> Generator[tuple[int, Outcome], None, None]:
        """Each task's index and outcome, as they finish. Closing the generator stops the work."""
        if not tasks:
            return
        readers = min(CPU_COUNT, _MAX_READERS)
        chunk_px = max(task.chunk.box.width * task.chunk.box.height for task in tasks)
        # dask starts no more tasks than there are threads, which bounds the pixels in memory.
        pool = ThreadPoolExecutor(max(readers, min(4 * readers, _READ_AHEAD_PX // chunk_px)), "geocount-chunk")
        # Decoding stays on a few threads, as the allocator keeps each thread's large buffers for it.
        stop, decoders = threading.Event(), ThreadPoolExecutor(readers, "geocount-read")
        finished: SimpleQueue[tuple[int, Outcome] | BaseException] = SimpleQueue()

        def work(index: int) -> None:
            finished.put((index, search(tasks[index], self._engine.result, stop, decoders)))

        def schedule() -> None:
            try:
                compute(*(as_graph(work, i) for i in range(len(tasks))), scheduler="threads", pool=pool)
            except BaseException as error:
                finished.put(error)

        threading.Thread(target=schedule, name="geocount-dask", daemon=True).start()
        try:
            if not self._engine.done():
                self._engine.set_result(self._load_engine())
                self.description = self._engine.result().description
            for _ in tasks:
                if isinstance(item := finished.get(), BaseException):
                    raise item
                yield item
        finally:
            stop.set()
            for threads in (pool, decoders):
                threads.shutdown(wait=False, cancel_futures=True)
