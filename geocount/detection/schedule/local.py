"""Runs tasks on this machine, on dask's threaded scheduler."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from queue import SimpleQueue
from typing import Self

from dask import threaded
from dask.system import CPU_COUNT

from geocount.detection.schedule.search import Engine, Outcome, Task, search
from geocount.engines.devices import find_devices, surely_cpu
from geocount.model.file import Model
lazy from geocount.engines.compiled import CompiledEngine
lazy from geocount.engines.torch_engine import TorchEngine
lazy from geocount.model.network import load_network

# More decoders than this outrun any disk, and each holds a chunk in memory.
_MAX_READERS = 32
_READ_AHEAD_PX = 12_000_000


def open_engine(model: Model, device: str, cores: int = CPU_COUNT, *, compiled: bool = False) -> Engine:
    """`compiled` allows OpenVINO. Compiling takes seconds, which does not pay for an epoch that is scored once."""
    can_compile = compiled and model.card.method == "swift" and find_spec("openvino")
    if can_compile and (surely_cpu(device) or find_devices(device)[0].type == "cpu"):
        return CompiledEngine(model, cores)

    return TorchEngine(load_network(model), model.card, device, cores)


class EngineHolder:
    """Loads an engine on a thread of its own, from the first time that it is wanted."""

    def __init__(self, load: Callable[[], Engine]) -> None:
        self._load, self._lock = load, threading.Lock()
        self._engine: Future[Engine] | None = None

    def start(self) -> Future[Engine]:
        with self._lock:
            if self._engine is None:
                loader = ThreadPoolExecutor(1, "geocount-load")
                self._engine = loader.submit(self._load)
                loader.shutdown(wait=False)
            return self._engine

    def __call__(self) -> Engine:
        return self.start().result()

    def close(self) -> None:
        if self._engine:
            self._engine.add_done_callback(lambda loaded: None if loaded.exception() else loaded.result().close())


class LocalRunner:
    """Its engine loads while the first pixels are already being read."""

    def __init__(self, load_engine: Callable[[], Engine]) -> None:
        self.engine = EngineHolder(load_engine)

    @property
    def description(self) -> str:
        return self.engine().description

    def __enter__(self) -> Self:
        self.engine.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.close()

    def run(self, tasks: Sequence[Task]) -> Generator[tuple[int, Outcome]]:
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
            finished.put((index, search(tasks[index], self.engine, stop, decoders)))

        def schedule() -> None:
            try:
                # Not through `dask.compute`, which spends a tenth of a second importing distributed.
                # dask starts with the last name, and rasters should finish in their order.
                graph = {f"chunk-{len(tasks) - at:09}": (partial(work, at),) for at in range(len(tasks))}
                threaded.get(graph, list(graph), pool=pool)
            except BaseException as error:
                finished.put(error)

        threading.Thread(target=schedule, name="geocount-dask", daemon=True).start()
        try:
            for _ in tasks:
                if isinstance(item := finished.get(), BaseException):
                    raise item
                yield item
        finally:
            stop.set()
            for threads in (pool, decoders):
                threads.shutdown(wait=False, cancel_futures=True)
