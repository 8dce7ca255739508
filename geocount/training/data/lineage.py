"""Which ground a model has seen, so that it is never tested there.

A model may be shared, and a client's estate is not its owner's to give away. So only the shipped models, which
learnt from public imagery, list their scenes in their card. A user's model has its list beside it in the run folder.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from geocount.model.file import Model, model_path
from geocount.raster.grid import LON_LAT, on_earth
from geocount.raster.mosaic import Mosaic

FILE_NAME = "lineage.json"
_FORMAT_VERSION = 1

type Fingerprint = dict[str, Any]


def fingerprint(mosaic: Mosaic) -> Fingerprint:
    """A digest of sampled pixels, which knows a renamed file, and lon/lat bounds, which know a clip or a reflight."""
    grid, bounds = mosaic.grid, None
    if on_earth(grid.crs):
        corners = grid.to_map(grid.corners_px, LON_LAT)
        bounds = np.round([*corners.min(axis=0), *corners.max(axis=0)], 6).tolist()
    return {"pixels": mosaic.sample_digest, "bounds": bounds}


def named_fingerprint(mosaic: Mosaic) -> Fingerprint:
    return {"raster": mosaic.header.source.file_name, **fingerprint(mosaic)}


@dataclass(frozen=True)
class Lineage:
    """The scenes that shaped some weights. It is not `complete` if an ancestor's list has been lost."""

    scenes: tuple[Fingerprint, ...] = ()
    complete: bool = True

    @classmethod
    def of(cls, model: Model) -> Lineage:
        if model.card.scenes:
            return cls(model.card.scenes)
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(model_path(model.name).resolve().with_name(FILE_NAME).read_bytes())
            if stored["model_sha256"] == model.sha256:
                return cls(tuple(stored["scenes"]), stored["complete"] is True)
        return cls(complete=False)

    def plus(self, scenes: Iterable[Fingerprint]) -> Lineage:
        return Lineage((*self.scenes, *(scene for scene in scenes if scene not in self.scenes)), self.complete)

    def touches(self, scenes: list[Fingerprint]) -> bool:
        if {scene["pixels"] for scene in self.scenes} & {scene["pixels"] for scene in scenes}:
            return True
        seen, asked = _outlines(self.scenes), _outlines(scenes)
        return bool(seen and asked and shapely.STRtree(seen).query(asked, "intersects").size)

    def to_bytes(self, model: Model) -> bytes:
        fields = {"format_version": _FORMAT_VERSION, "model_sha256": model.sha256, **vars(self)}
        return json.dumps(fields).encode()


def _outlines(scenes: Iterable[Fingerprint]) -> list[shapely.Polygon]:
    return [shapely.box(*scene["bounds"]) for scene in scenes if scene["bounds"]]
