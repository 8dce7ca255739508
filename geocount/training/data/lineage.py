"""Which scenes a model has seen, so that it is never tested on one of them."""

from typing import Any

import numpy as np
import shapely

from geocount.model.card import Card
from geocount.raster.grid import LON_LAT, on_earth
from geocount.raster.mosaic import Mosaic


def fingerprint(mosaic: Mosaic) -> dict[str, Any]:
    """A digest of sampled pixels, which knows a renamed file, and lon/lat bounds, which know a clip or a reflight."""
    grid, bounds = mosaic.grid, None
    if on_earth(grid.crs):
        corners = grid.to_map(grid.corners_px, LON_LAT)
        bounds = np.round([*corners.min(axis=0), *corners.max(axis=0)], 6).tolist()
    return {"pixels": mosaic.sample_digest, "bounds": bounds}


def has_seen(card: Card, prints: list[dict[str, Any]]) -> bool:
    if {scene["pixels"] for scene in card.scenes} & {scene["pixels"] for scene in prints}:
        return True
    theirs, ours = ([shapely.box(*s["bounds"]) for s in group if s["bounds"]] for group in (card.scenes, prints))
    return bool(theirs and ours and shapely.STRtree(theirs).query(ours, "intersects").size)
