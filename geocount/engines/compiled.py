"""Runs a model over tiles with OpenVINO, on the CPU and without torch. Works on arrays alone."""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from geocount.arrays import Array
from geocount.files import digest
from geocount.model.file import Model
lazy from geocount.engines.export import export

logger = logging.getLogger(__name__)

_GRAPHS = ("network.xml", "points.xml")
_PRECISIONS = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}


def _openvino() -> Any:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or the import alone would be reported to its maker
    return import_module("openvino")


@contextmanager
def _exported(model: Model) -> Iterator[Path]:
    """The folder of a model's graphs. Where there is no cache to write to, they last for this run."""
    openvino, package = _openvino(), Path(__file__).parents[1]
    # The graphs hold our code as well as the weights.
    code = sorted([*package.glob("methods/*.py"), package / "model/network.py", package / "engines/export.py"])
    cache = Path(os.environ.get("GEOCOUNT_CACHE") or user_cache_path("geocount", appauthor=False))
    kept = cache / digest(model.sha256, openvino.__version__, *(path.read_bytes() for path in code))
    if not all((kept / name).with_suffix(suffix).is_file() for name in _GRAPHS for suffix in (".xml", ".bin")):
        logger.info("Compiling the model for this computer, which takes a few seconds, once.")
        with suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache if os.access(cache, os.W_OK) else None) as draft:
            export(openvino, model, *(Path(draft, name) for name in _GRAPHS))
            try:
                kept.mkdir(exist_ok=True)
                for path in Path(draft).iterdir():
                    path.replace(kept / path.name)
            except OSError:
                yield Path(draft)
                return
    yield kept


class CompiledEngine:
    """One worker thread for each core. `find` may be called from many threads."""

    def __init__(self, model: Model, cores: int) -> None:
        core = _openvino().Core()
        core.set_property({"ENABLE_MMAP": False})  # so that the files may go
        # Whole tiles per core scale best. Pinned threads would queue behind the decoders.
        options = {"NUM_STREAMS": cores, "INFERENCE_NUM_THREADS": cores, "ENABLE_CPU_PINNING": False}
        with _exported(model) as folder:
            network_path, points_path = (folder / name for name in _GRAPHS)
            network = core.compile_model(core.read_model(network_path), "CPU", options)
            options["INFERENCE_PRECISION_HINT"] = "f32"  # type: ignore[assignment]
            points = core.compile_model(core.read_model(points_path), "CPU", options)
        precision = network.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.description = f"cpu {_PRECISIONS[precision]} (OpenVINO)"
        self._idle: SimpleQueue[tuple[Any, Any]] = SimpleQueue()
        for _ in range(cores):
            self._idle.put((network.create_infer_request(), points.create_infer_request()))
        # OpenVINO sets up its link to numpy on first use, and two threads that do so at once deadlock.
        self._run(1, np.zeros((32, 32, len(model.card.bands)), np.uint8))
        self._pool = ThreadPoolExecutor(cores, "geocount-engine")

    def find(self, tiles: Sequence[Array], threshold: float) -> list[Array]:
        return list(self._pool.map(partial(self._run, threshold), tiles))

    def _run(self, threshold: float, tile: Array) -> Array:
        network, points = requests = self._idle.get()
        try:
            outputs = network.infer(np.ascontiguousarray(tile)[None], share_inputs=True, share_outputs=True)[0]
            rows: Array = points.infer(outputs, share_inputs=True)[0][:, 1:]
        finally:
            self._idle.put(requests)
        return rows[rows[:, 2] >= threshold].astype(float)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
