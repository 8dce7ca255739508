"""Choosing an engine for a model, and loading it while other work goes on."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec

from dask.system import CPU_COUNT

from geocount.engines.devices import find_devices, surely_cpu
from geocount.engines.engine import Engine
from geocount.errors import GeocountError, reason
from geocount.model.file import Model
lazy from geocount.engines.compiled import CompiledEngine
lazy from geocount.engines.torch_engine import TorchEngine

logger = logging.getLogger(__name__)

# Exporting patches torch for the whole process while it runs.
_loading = threading.Lock()


def open_engine(model: Model, device: str, cores: int = CPU_COUNT, *, compiled: bool = False) -> Engine:
    """`compiled` allows OpenVINO. Compiling takes seconds, which does not pay for an epoch that is scored once."""
    can_compile = compiled and find_spec("openvino")
    with _loading:
        if can_compile and (surely_cpu(device) or find_devices(device)[0].type == "cpu"):
            try:
                return CompiledEngine(model, cores)
            except GeocountError:
                raise
            except Exception as error:  # torch's exporter and OpenVINO share no error class
                logger.warning("The fast engine cannot be built (%s), so torch counts, more slowly.", reason(error))
        return TorchEngine(model, device, cores)


class LazyEngine:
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
