"""Running a model over labelled scenes, in order to score it."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched

import numpy as np
import shapely
lazy import torch

from geocount.arrays import Array
from geocount.detection.direct import find_in_images
from geocount.detection.schedule.search import Task, joined, search, tiling_for
from geocount.detection.seams import Seams
from geocount.engines.devices import fast_dtype, find_devices
from geocount.model.file import Model
from geocount.points.detections import Detections
from geocount.progress import Progress
from geocount.raster.tiling import Tiling
from geocount.training.data.scene import Scene
from geocount.training.data.tokens import Encoder
from geocount.training.selection import lowest_threshold
lazy from geocount.model.network import forward, load_network, method_of

_WINDOWS_AT_ONCE = 16


@dataclass(frozen=True)
class Finder:
    """With an `encoder`, the tokens of one epoch's validation serve the next. The tiling is by default the model's."""

    device: str
    progress: Progress = field(default_factory=Progress)
    encoder: Encoder | None = None
    tiling: Tiling | None = None
    seams: Seams | None = None

    def find(self, model: Model, scenes: list[Scene], margin_px: float) -> list[Detections]:
        """Each scene's points, down to the lowest threshold, on its ground and a margin around."""
        threshold = lowest_threshold(model.card)
        images = [scene.image for scene in scenes]
        areas_px = [scene.ground_px.buffer(margin_px, quad_segs=2) for scene in scenes]
        if not (model.card.foundation and self.encoder and self.encoder.keeps_tokens):
            return find_in_images(
                model, images, areas_px, threshold, self.device, self.tiling, self.seams, self.progress
            )
        engine = _RecallingEngine(model, self.encoder, self.device, self.progress)
        seams, found = self.seams or Seams.of(model.card), []
        for image, area_px in zip(images, areas_px, strict=True):
            chunks = tiling_for(model.card).chunks(image.grid.box, area_px=area_px)
            tasks = [Task(model.sha256, image, (chunk,), threshold, seams) for chunk in chunks]
            trees = joined(tasks, [search(task, lambda: engine) for task in tasks])
            found.append(trees[shapely.intersects_xy(area_px, trees.xy)].in_reading_order())
        return found


class _RecallingEngine:
    """An engine that takes its tokens from `encoder`, and needs no compiling."""

    description = "torch"

    def __init__(self, model: Model, encoder: Encoder, device: str, progress: Progress) -> None:
        self._card, self._encoder, self._progress = model.card, encoder, progress
        self._device = find_devices(device)[0]
        self._network = load_network(model).to(self._device).eval()

    def find(self, tiles: Sequence[Array], threshold: float, stop: threading.Event | None = None) -> list[Detections]:
        found = []
        for windows in batched(tiles, _WINDOWS_AT_ONCE, strict=False):
            self._progress.check()
            pixels, tokens = (
                torch.from_numpy(np.stack(each)).to(self._device) for each in (windows, self.encode(windows))
            )
            with torch.inference_mode():
                outputs = forward(self._network, pixels, self._card, fast_dtype(self._device), tokens)
                peaks = method_of(self._card).points(outputs, self._card.spacing_px, threshold)
            found += peaks.by_image(len(windows))
        return found

    def encode(self, windows: Sequence[Array]) -> list[Array]:
        return self._encoder.recall(windows)

    def close(self) -> None:
        """The encoder is not this engine's to close."""
