"""Runs tasks on a dask.distributed cluster whose workers can open the same paths."""

import logging
import threading
import uuid
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Self

from distributed import Client, KilledWorker, WorkerPlugin, as_completed, get_worker
from distributed.client import FutureCancelledError

from geocount.detection.schedule.local import EngineHolder, open_engine
from geocount.detection.schedule.search import Engine, Outcome, Task, search
from geocount.errors import GeocountError, InputError, reason
from geocount.model.file import Model

logger = logging.getLogger(__name__)

_CONNECT_S = 10
_TASKS_PER_THREAD = 2


class _ModelPlugin(WorkerPlugin):
    """Carries the model to each worker once, those that join later included."""

    def __init__(self, model: Model, device: str) -> None:
        self._model, self._device = model, device

    def setup(self, worker: Any) -> None:
        self._cores, self._lock, self.stop = worker.state.nthreads, threading.Lock(), threading.Event()
        self._engine: Engine | None = None

    def engine(self) -> Engine:
        with self._lock:
            if self._engine is None:
                self._engine = open_engine(self._model, self._device, self._cores, compiled=True)
                logger.info("Loaded model %s on %s.", self._model.name, self._engine.description)
            return self._engine

    def teardown(self, worker: Any) -> None:
        self.stop.set()
        if self._engine is not None:
            self._engine.close()


def _search_on_worker(plugin_name: str, task: Task) -> Outcome:
    plugin: Any = get_worker().plugins[plugin_name]
    return search(task, plugin.engine, plugin.stop)


class ClusterRunner:
    """`scheduler` is an address, or a client that stays the caller's to close."""

    description = "dask cluster"

    def __init__(self, scheduler: Any, model: Model, device: str) -> None:
        self._own_client = not isinstance(scheduler, Client)
        try:
            self._client = (
                Client(scheduler, timeout=_CONNECT_S, set_as_default=False) if self._own_client else scheduler
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"No dask scheduler answers at {scheduler} ({reason(error)}); check the address, or start one."
            ) from error
        # Samples are tried here, where there may be no GPU.
        self.engine = EngineHolder(lambda: open_engine(model, "cpu", compiled=True))
        self._plugin_name = f"geocount-{uuid.uuid4().hex}"
        self._client.register_plugin(_ModelPlugin(model, device), self._plugin_name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.close()
        if self._client.status == "running":
            with suppress(OSError):  # a dead worker has nothing left to unload
                self._client.unregister_worker_plugin(self._plugin_name)
        if self._own_client:
            self._client.close()

    def run(self, tasks: Sequence[Task]) -> Generator[tuple[int, Outcome]]:
        """Each task's index and outcome, as they finish. Closing the generator stops the work."""
        client, waiting = self._client, iter(enumerate(tasks))
        in_flight: dict[Any, int] = {}
        finishing = as_completed(loop=client.loop)

        def top_up() -> None:
            # Counted each time, since workers come and go.
            threads = sum(client.nthreads().values())
            for index, task in islice(waiting, max(0, _TASKS_PER_THREAD * max(threads, 1) - len(in_flight))):
                # Bound beforehand, or dask would take every dataclass apart in search of dependencies.
                future = client.submit(partial(_search_on_worker, self._plugin_name, task), pure=False)
                in_flight[future] = index
                finishing.add(future)

        try:
            if tasks and not client.nthreads():
                logger.warning("The dask scheduler has no workers yet; waiting for one.")
            top_up()
            for future in finishing:
                yield in_flight.pop(future), future.result()
                top_up()
        except (KilledWorker, FutureCancelledError, OSError) as error:
            raise GeocountError(
                f"The dask cluster failed ({reason(error)}); check its logs and memory, then run this again to resume."
            ) from error
        finally:
            if in_flight and client.status == "running":
                client.cancel(list(in_flight))
