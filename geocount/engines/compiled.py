"""Runs a model over tiles with OpenVINO, on the CPU and, once its graphs are exported, without torch."""

from typing import Any, NamedTuple

import numpy as np
lazy import torch

from geocount.arrays import Array
from geocount.engines.engine import PooledEngine
from geocount.engines.graphs import compiled_encoder, compiled_network, compiled_points
from geocount.model.file import Model
from geocount.points.detections import Detections
lazy from geocount.model.network import method_of

_PRECISIONS = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}


class _Requests(NamedTuple):
    encoder: Any
    network: Any
    points: Any


class CompiledEngine(PooledEngine[_Requests]):
    """One thread for each core."""

    def __init__(self, model: Model, cores: int) -> None:
        self._card = card = model.card
        network = compiled_network(model, cores)
        points = compiled_points(card, cores) if card.method_options.points_are_a_graph else None
        encoder = compiled_encoder(model, cores) if card.foundation else None
        precision = network.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.description = f"cpu {_PRECISIONS[precision]} (OpenVINO)"
        replicas = [
            _Requests(*(part and part.create_infer_request() for part in (encoder, network, points)))
            for _ in range(cores)
        ]
        # OpenVINO sets up its link to numpy on first use, and two threads that do so at once deadlock.
        np.asarray(replicas[0].network.get_input_tensor(0).data)
        super().__init__(replicas)

    def _find(self, replica: _Requests, tiles: list[Array], threshold: float) -> list[Detections]:
        (tile,) = tiles
        inputs = [tile, *self._encode(replica, tiles)] if replica.encoder else [tile]
        batch = [np.ascontiguousarray(each)[None] for each in inputs]
        outputs = replica.network.infer(batch, share_inputs=True, share_outputs=True)[0]
        if not replica.points:
            return method_of(self._card).points(torch.from_numpy(outputs), self._card.spacing_px, threshold).by_image(1)
        _, xy, score, *measures = replica.points.infer(outputs, share_inputs=True).to_tuple()
        crown = measures.pop(0) if self._card.measures_crowns else None
        class_chances = measures.pop(0) if self._card.classes else None
        return [Detections.of(xy, score, crown, class_chances).above(threshold)]

    def _encode(self, replica: _Requests, windows: list[Array]) -> list[Array]:
        (window,) = windows
        colours = np.ascontiguousarray(window[..., :3])
        return [replica.encoder.infer(colours[None], share_inputs=True)[0][0]]
