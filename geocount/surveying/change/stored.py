"""What a later survey takes from an earlier one's GeoPackage, besides its trees."""

from pathlib import Path

import numpy as np
import pandas
import pyogrio
from geopandas import GeoDataFrame
from pyogrio.errors import DataLayerError, DataSourceError

from geocount.errors import InputError
from geocount.options import named_files
from geocount.surveying.audit.plots import Audit, Plots
from geocount.surveying.change.ids import INPUT_ID, as_text, id_column
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet
from geocount.surveying.tree_layer import TreeLayer
from geocount.vector.layers import LayerArg
from geocount.vector.names import readable
from geocount.vector.record import Record, read_record

SURVEY_VERSION = 1
# In tree spacings: a point this near to a carried tree is that tree, which the user has marked since.
_MARKED_WITHIN = 0.4


def survey_record(location: LayerArg) -> Record:
    """The survey's part of a layer's record, which is empty for any other layer."""
    record: Record = (read_record(location) or {}).get("survey", {})
    if record.get("format_version", 0) > SURVEY_VERSION:
        name = next(iter(named_files(location)), "The given table")
        raise InputError(f"{name} was written by a newer geocount; upgrade geocount to read it.")
    return record


def is_survey_file(location: LayerArg) -> bool:
    """Whether this is a survey's own GeoPackage, or a copy of the file, and not some trees taken from it."""
    return _stored_layer(location, "audit") is not None


def _stored_layer(location: LayerArg | None, layer: str, where: str | None = None) -> GeoDataFrame | None:
    """None unless `location` is a survey's GeoPackage that still has this layer."""
    if not (files := named_files(location)) or not survey_record(files[0]):
        return None
    try:
        with readable(Path(files[0])) as plain:
            frame: GeoDataFrame = pyogrio.read_dataframe(plain, layer=layer, where=where)
            return frame
    except DataSourceError, DataLayerError:
        return None


def _crs(frame: GeoDataFrame, plane: Plane) -> str | None:
    return frame.crs.to_wkt() if plane.local and frame.crs else None


def with_carried_trees(earlier: TreeLayer, location: LayerArg, plane: Plane) -> TreeLayer:
    """Add the trees that the earlier survey did not find but knew of, so that they keep their ids."""
    frame = _stored_layer(location, "changes", where="found_in = 'previous' AND status IN ('kept', 'unseen')")
    if frame is None or not len(frame) or not (name := id_column(earlier)):
        return earlier
    ids = frame["id"] if earlier.attributes[name].dtype.kind in "if" else as_text(frame["id"])
    attributes = pandas.DataFrame(frame.filter([INPUT_ID])).assign(**{name: ids})
    carried = TreeLayer("", frame.get_coordinates().to_numpy(), _crs(frame, plane), attributes, {})
    trees = PointSet(earlier.on(plane))
    unmarked = trees.distance_to(carried.on(plane)) > _MARKED_WITHIN * trees.mean_spacing_m
    return earlier.joined(carried[unmarked])


def stored_plots(locations: list[LayerArg | None], plane: Plane) -> Audit | None:
    """The audit plots of the first survey among `locations`, and its count before any correction."""
    for location in locations:
        if (frame := _stored_layer(location, "audit")) is not None:
            name, audit = named_files(location)[0], survey_record(named_files(location)[0])["audit"]
            if len(frame) != audit["plots"] or not {"weight", "found"} <= set(frame) or frame["weight"].isna().any():
                raise InputError(f"The audit layer of {name} was edited; restore it, and correct only the trees.")
            shapes = plane.shapes_from(np.asarray(frame.geometry.array), _crs(frame, plane))
            return Audit(Plots(shapes, frame["weight"].to_numpy(), frame["found"].to_numpy()), audit["found"])
    return None
