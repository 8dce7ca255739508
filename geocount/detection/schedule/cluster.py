"""Runs the graph on a dask.distributed cluster whose workers can open the same paths."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from distributed import Client, Future, KilledWorker, Worker, WorkerPlugin, as_completed
from distributed.client import FutureCancelledError

from geocount.detection.schedule.runner import Graph, Runner, Workbench, workbenches
from geocount.detection.schedule.search import Found
from geocount.errors import GeocountError, InputError, reason
from geocount.model.file import Model

logger = logging.getLogger(__name__)

_CONNECT_S = 10


class _WorkbenchPlugin(WorkerPlugin):
    """Carries the models to each worker once, those that join later included. A worker downloads nothing."""

    def __init__(self, run_name: str, models: Sequence[Model], device: str) -> None:
        self._run_name, self._device = run_name, device
        self._models = [
            replace(model, encoder_source=model.encoder_weights()) if model.card.foundation else model
            for model in models
        ]

    def setup(self, worker: Worker) -> None:
        workbenches.setdefault(self._run_name, Workbench(self._models, self._device, worker.state.nthreads))

    def teardown(self, worker: Worker) -> None:
        if workbench := workbenches.pop(self._run_name, None):  # workers that are threads share one
            workbench.close()


class ClusterRunner(Runner):
    """`scheduler` is an address, or a client that stays the caller's to close."""

    def __init__(self, scheduler: str | Client, models: Sequence[Model], device: str) -> None:
        super().__init__()
        self._owns_client = not isinstance(scheduler, Client)
        self._client = scheduler if isinstance(scheduler, Client) else _connect(scheduler)
        self._unfinished: set[Future[Found]] = set()
        self._client.register_plugin(_WorkbenchPlugin(self.name, models, device), self.name)
        if not self._client.nthreads():
            logger.warning("The dask scheduler has no workers yet; waiting for one.")

    @property
    def description(self) -> str:
        return "dask cluster"

    def _compute(self, graph: Graph, on_result: Callable[[str, Found], None]) -> None:
        futures = self._client.get(graph, list(graph), sync=False)
        self._unfinished.update(futures)
        try:
            for future in as_completed(futures, loop=self._client.loop):
                on_result(future.key, future.result())
                self._unfinished.discard(future)
                future.release()
        except (KilledWorker, FutureCancelledError, ConnectionError, TimeoutError) as error:
            raise GeocountError(
                f"The dask cluster failed ({reason(error)}); check its logs and memory, then run this again to resume."
            ) from error
        finally:
            self._cancel(self._unfinished.intersection(futures))

    def _cancel(self, futures: set[Future[Found]]) -> None:
        if futures and self._client.status == "running":
            self._client.cancel(list(futures))
        self._unfinished -= futures

    def close(self) -> None:
        self._cancel(self._unfinished.copy())
        if self._client.status == "running":
            with suppress(OSError):  # a dead worker has nothing left to unload
                self._client.unregister_worker_plugin(self.name)
        if self._owns_client:
            self._client.close()


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No dask scheduler answers at {address} ({reason(error)}); check the address, or start one."
        ) from error
