"""Tasks as a dask graph, and running that graph on this machine's threads."""

import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Self

from dask import task_spec, threaded
from dask.system import CPU_COUNT

from geocount.detection.schedule.search import Found, Task, search
from geocount.engines.loading import LazyEngine, open_engine
from geocount.model.file import Model

# More decoders than this outrun any disk, and each holds a chunk in memory.
_MAX_READERS = 32

type Graph = dict[str, task_spec.Task]


class Workbench:
    """What a run's tasks need in the process that executes them: an engine for each model, and the signal to stop."""

    def __init__(self, models: Sequence[Model], device: str, cores: int, *, compiled: bool = True) -> None:
        self.stop = threading.Event()
        self.engines = {
            model.sha256: LazyEngine(partial(open_engine, model, device, cores, compiled=compiled)) for model in models
        }

    def close(self) -> None:
        self.stop.set()
        for engine in self.engines.values():
            engine.close()


# By the name of their run. A task names its workbench, as engines cannot travel with it.
workbenches: dict[str, Workbench] = {}


def _execute(run_name: str, task: Task) -> Found:
    workbench = workbenches[run_name]
    return search(task, workbench.engines[task.model], workbench.stop)


class Runner(ABC):
    """A context manager. `run` may be called from many threads at once."""

    def __init__(self) -> None:
        self.name = f"geocount-{uuid.uuid4().hex}"

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def _compute(self, graph: Graph, on_result: Callable[[str, Found], None]) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Stop all work that is under way."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, tasks: Sequence[Task], on_result: Callable[[int, Found], None] | None = None) -> list[Found]:
        """Each task's result. `on_result` hears of each as it finishes, with its index."""
        batch = uuid.uuid4().hex
        # dask starts with the last key, and a file is best read from its top.
        index_of = {f"chunk-{batch}-{len(tasks) - index:09}": index for index in range(len(tasks))}
        # Bound beforehand, or dask would take every dataclass apart in search of dependencies.
        graph = {
            key: task_spec.Task(key, partial(_execute, self.name, tasks[index])) for key, index in index_of.items()
        }
        results: dict[int, Found] = {}

        def collect(key: str, found: Found) -> None:
            results[index_of[key]] = found
            if on_result:
                on_result(index_of[key], found)

        if graph:
            self._compute(graph, collect)
        return [results[index] for index in range(len(tasks))]


class LocalRunner(Runner):
    """On dask's threaded scheduler, which starts no more tasks than there are threads, and so bounds the memory."""

    def __init__(self, models: Sequence[Model], device: str, *, compiled: bool = True) -> None:
        super().__init__()
        self._workbench = workbenches[self.name] = Workbench(models, device, CPU_COUNT, compiled=compiled)
        # The thread to spare reads on while the others wait for the engine.
        self._pool = ThreadPoolExecutor(min(CPU_COUNT, _MAX_READERS) + 1, "geocount-chunk")
        for engine in self._workbench.engines.values():
            engine.start()

    @property
    def description(self) -> str:
        return next(iter(self._workbench.engines.values()))().description

    def _compute(self, graph: Graph, on_result: Callable[[str, Found], None]) -> None:
        def after_task(key: str, found: Found, *_: object) -> None:
            on_result(key, found)

        # Not through `dask.compute`, which spends a tenth of a second importing distributed.
        threaded.get(graph, list(graph), pool=self._pool, callbacks=[(None, None, None, after_task, None)])

    def close(self) -> None:
        self._workbench.close()
        self._pool.shutdown(wait=False)
        del workbenches[self.name]
