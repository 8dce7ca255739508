"""The folder that `detect` wrote, with a layer for each raster, as one layer of trees and a block for each raster."""

import logging
from pathlib import Path

import numpy as np
import pandas
import shapely
from shapely.geometry.base import BaseGeometry

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.files import is_backup
from geocount.raster.grid import on_earth, reproject
from geocount.surveying.change.ids import displaced_ids
from geocount.surveying.tree_layer import MAX_TREES, TreeLayer, read_trees
from geocount.surveying.verdict import pooled_verdict
from geocount.vector.areas import polygons
from geocount.vector.layers import Layer
from geocount.vector.names import FAILED_ENDING
from geocount.vector.record import Record, read_record

logger = logging.getLogger(__name__)


def read_parcels(folder: Path) -> tuple[TreeLayer, Layer]:
    paths = [path for path in sorted(folder.glob("*.gpkg")) if _is_a_count(path)]
    if not paths:
        raise InputError(f"{folder} holds no layers that detect wrote; give its output folder, or one layer of trees.")
    if sum((read_record(path) or {})["count"] for path in paths) > MAX_TREES:
        raise InputError(f"{folder} is over the limit of {MAX_TREES:,} trees; split it into sites.")
    parcels = [read_trees(path, []) for path in paths]
    crs = parcels[0].record_crs
    for parcel in parcels[1:]:
        if not (on_earth(crs) and on_earth(parcel.record_crs)) and (crs is None or crs != parcel.record_crs):
            raise InputError(f"{parcels[0].name} and {parcel.name} share no map; survey each on its own.")

    outlines = np.array([_moved(parcel.record["searched_wkt"], parcel, crs) for parcel in parcels])
    points = [reproject(parcel.points, parcel.crs, crs) for parcel in parcels]
    own = _counted_once(points, outlines, folder)
    tables = [_attributes(parcel).assign(raster=path.stem) for parcel, path in zip(parcels, paths, strict=True)]
    failed = [note.name.removesuffix(FAILED_ENDING) for note in sorted(folder.glob(f"*{FAILED_ENDING}"))]
    record = _joined_record(parcels, outlines, crs)
    record |= {"count": record["count"] - int((~own).sum()), "failed": failed}
    layer = TreeLayer(str(folder), np.concatenate(points), crs, pandas.concat(tables, ignore_index=True), record)
    names = pandas.DataFrame(index=[path.stem for path in paths])
    return layer[own], Layer(str(folder), outlines, crs, names)


def _is_a_count(path: Path) -> bool:
    record = None if is_backup(path) or path.name.startswith(".") else read_record(path)
    return record is not None and "survey" not in record and bool(record.get("rasters"))


def _moved(wkt: str, parcel: TreeLayer, crs: str | None) -> BaseGeometry:
    return shapely.transform(shapely.from_wkt(wkt), lambda points: reproject(points, parcel.record_crs, crs))


def _attributes(parcel: TreeLayer) -> pandas.DataFrame:
    """Each layer counts from 1, so its ids go, unless a person gave them."""
    no_ids = pandas.Series(index=range(len(parcel)), dtype="Int64")
    if displaced_ids(parcel, no_ids) is None:
        return parcel.attributes.drop(columns="id", errors="ignore")
    return parcel.attributes


def _counted_once(points: list[Array], outlines: Array, folder: Path) -> Array:
    """Where rasters overlap, each found the same trees. Those of the smaller count, as its block takes the ground."""
    rank = np.argsort(np.argsort(shapely.area(outlines), kind="stable"))
    own = [np.ones(len(each), bool) for each in points]
    for parcel, other in shapely.STRtree(outlines).query(outlines, "intersects").T:
        if rank[other] < rank[parcel]:
            own[parcel] &= ~shapely.contains_xy(outlines[other], points[parcel])
    if twice := sum((~each).sum() for each in own):
        logger.warning("The rasters of %s overlap; %d trees that two of them show are counted once.", folder, twice)
    return np.concatenate(own)


def _joined_record(parcels: list[TreeLayer], outlines: Array, crs: str | None) -> Record:
    records = [parcel.record for parcel in parcels]
    reliable, reason = pooled_verdict(records)
    thresholds = [record["settings"]["threshold"] for record in records]
    return {
        **{key: records[0][key] for key in ("format_version", "geocount", "model")},
        "settings": {**records[0]["settings"], "threshold": float(np.median(thresholds))},
        "count": sum(record["count"] for record in records),
        "reliable": reliable,
        "reason": reason,
        "rasters": [raster for record in records for raster in record["rasters"]],
        "doubtful": [
            {**place, "ground_wkt": _moved(place["ground_wkt"], parcel, crs).wkt}
            for parcel in parcels
            for place in parcel.record.get("doubtful", ())
        ],
        "searched_wkt": polygons(outlines).wkt,
    }
