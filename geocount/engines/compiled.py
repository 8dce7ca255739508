"""Runs a model over tiles with OpenVINO, on the CPU and, once it is exported, without torch."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geocount.arrays import Array
from geocount.engines.engine import PooledEngine
from geocount.errors import OutputError
from geocount.files import cache_folder, digest, scratch_beside
from geocount.model import foundation
from geocount.model.file import Model
from geocount.points.detections import Detections
lazy from geocount.engines.export import export_encoder, export_network, export_points

logger = logging.getLogger(__name__)

_PRECISIONS = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}
# Inputs that share one scale when the encoder multiplies in 8 bits. Wider groups are faster and coarser.
_QUANTIZATION_GROUP = 128
# Enough for both shipped models and one more, so that a script which detects again and again loads them once.
_KEPT_IN_MEMORY = 6


class _Graphs:
    """Exported graphs, kept in the user's cache. One that is damaged is exported again."""

    def __init__(self, folder: Path) -> None:
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or the import alone would be reported to its maker
        self._openvino = import_module("openvino")
        self._core = self._openvino.Core()
        self._folder = folder
        # The graphs hold our code as well as the weights.
        package = Path(__file__).parents[1]
        code = [*sorted(package.glob("methods/*.py")), package / "model/network.py", package / "engines/export.py"]
        self._version = digest(self._openvino.__version__, *(path.read_bytes() for path in code))
        self._announced = False
        self._recent: dict[str, Any] = {}

    def compiled(self, key: object, export: Callable[[], Any], options: dict[str, object]) -> Any:
        """`key` holds all that the graph depends on, beside our code."""
        name = digest(key, options)
        self._recent[name] = self._recent.pop(name, None) or self._core.compile_model(
            self._get(key, export), "CPU", options
        )
        if len(self._recent) > _KEPT_IN_MEMORY:
            del self._recent[next(iter(self._recent))]
        return self._recent[name]

    def _get(self, key: object, export: Callable[[], Any]) -> Any:
        path = self._folder / f"{digest(self._version, key)}.xml"
        if kept := self._read(path):
            return kept
        if not self._announced:
            logger.info("Compiling a model for this computer, which takes a few seconds, once.")
            self._announced = True
        graph = export()
        with suppress(OSError, OutputError, RuntimeError):  # a cache that cannot be written costs only time
            self._keep(graph, path)
        # As later runs will read it: a graph that was never saved gives slightly different scores.
        return self._read(path) or graph

    def _read(self, path: Path) -> Any:
        """The kept graph, or None if it is missing or damaged."""
        with suppress(OSError, RuntimeError):
            layout, weights = path.read_bytes(), path.with_suffix(".bin").read_bytes()
            if digest(layout, weights).encode() == path.with_suffix(".sum").read_bytes():
                return self._core.read_model(layout, weights)
        return None

    def _keep(self, graph: Any, path: Path) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with scratch_beside(path) as folder:
            draft = folder / path.name
            self._openvino.save_model(graph, draft, compress_to_fp16=False)
            checksum = digest(draft.read_bytes(), draft.with_suffix(".bin").read_bytes())
            draft.with_suffix(".sum").write_bytes(checksum.encode())
            for part in list(folder.iterdir()):
                part.replace(self._folder / part.name)


@lru_cache(1)
def _graphs_in(folder: Path) -> _Graphs:
    return _Graphs(folder)


class _Requests(NamedTuple):
    encoder: Any
    network: Any
    points: Any


class CompiledEngine(PooledEngine[_Requests]):
    """One thread for each core."""

    def __init__(self, model: Model, cores: int) -> None:
        self._card = card = model.card
        graphs = _graphs_in(cache_folder())

        def compiled(key: object, export: Callable[[], Any], **options: object) -> Any:
            # Whole tiles per core scale best. Pinned threads would queue behind the decoders.
            options |= {"NUM_STREAMS": cores, "INFERENCE_NUM_THREADS": cores, "ENABLE_CPU_PINNING": False}
            return graphs.compiled(key, export, options)

        network = compiled(model.sha256, lambda: export_network(model))
        # Two for the direction and one for the heat, then the crown and the classes.
        plane_count = 4 + len(card.classes) if card.measures_crowns or card.classes else 3
        points_key = (card.method, card.spacing_px, card.measures_crowns, plane_count)
        # The network may run in 16 bits, but positions need 32.
        points = compiled(points_key, lambda: export_points(card, plane_count), INFERENCE_PRECISION_HINT="f32")
        encoder = None
        if card.foundation:
            encoder = compiled(
                foundation.SHA256, lambda: export_encoder(model), DYNAMIC_QUANTIZATION_GROUP_SIZE=_QUANTIZATION_GROUP
            )
        precision = network.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.description = f"cpu {_PRECISIONS[precision]} (OpenVINO)"
        replicas = [
            _Requests(*(part and part.create_infer_request() for part in (encoder, network, points)))
            for _ in range(cores)
        ]
        # OpenVINO sets up its link to numpy on first use, and two threads that do so at once deadlock.
        replicas[0].points.infer(np.zeros((1, plane_count, 16, 16), np.float32), share_inputs=True)
        super().__init__(replicas)

    def _find(self, replica: _Requests, tiles: list[Array], threshold: float) -> list[Detections]:
        (tile,) = tiles
        inputs = [tile, *self._encode(replica, tiles)] if replica.encoder else [tile]
        batch = [np.ascontiguousarray(each)[None] for each in inputs]
        outputs = replica.network.infer(batch, share_inputs=True, share_outputs=True)[0]
        _, xy, score, *measures = replica.points.infer(outputs, share_inputs=True).to_tuple()
        crown = measures.pop(0) if self._card.measures_crowns else None
        class_chances = measures.pop(0) if self._card.classes else None
        return [Detections.of(xy, score, crown, class_chances).above(threshold)]

    def _encode(self, replica: _Requests, windows: list[Array]) -> list[Array]:
        (window,) = windows
        colours = np.ascontiguousarray(window[..., :3])
        return [replica.encoder.infer(colours[None], share_inputs=True)[0][0]]
