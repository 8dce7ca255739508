"""What a later survey takes from an earlier one's GeoPackage, besides its trees."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from geocount.errors import InputError
from geocount.options import named_files
from geocount.surveying.audit.corrections import Audit
from geocount.surveying.audit.plots import Plots
from geocount.surveying.change.ids import as_text, id_column
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet
from geocount.surveying.tree_layer import TreeLayer
from geocount.vector.names import readable
from geocount.vector.record import read_record

SURVEY_VERSION = 1


def survey_record(location: Any) -> dict[str, Any]:
    """The survey's part of a layer's record, which is empty for any other layer."""
    record: dict[str, Any] = (read_record(location) or {}).get("survey", {})
    if record.get("format_version", 0) > SURVEY_VERSION:
        name = next(iter(named_files(location)), "The given table")
        raise InputError(f"{name} was written by a newer geocount; upgrade geocount to read it.")
    return record


def _stored_layer(location: Any, layer: str, **options: Any) -> Any:
    """None unless `location` is a survey's GeoPackage that still has this layer."""
    if not (files := named_files(location)) or not survey_record(files[0]):
        return None
    try:
        with readable(Path(files[0])) as plain:
            return pyogrio.read_dataframe(plain, layer=layer, **options)
    except DataSourceError, DataLayerError:
        return None


def _crs(frame: Any, plane: Plane) -> str | None:
    return frame.crs.to_wkt() if plane.local and frame.crs else None


def with_carried_trees(earlier: TreeLayer, location: Any, plane: Plane) -> TreeLayer:
    """Add the trees that the earlier survey did not find but knew of, so that they keep their ids."""
    frame = _stored_layer(location, "changes", where="found_in = 'previous' AND status IN ('kept', 'unseen')")
    if frame is None or not len(frame) or not (name := id_column(earlier)):
        return earlier
    ids = frame["id"] if earlier.attributes[name].dtype.kind in "if" else as_text(frame["id"])
    carried = TreeLayer("", frame.get_coordinates().to_numpy(), _crs(frame, plane), pandas.DataFrame({name: ids}), {})
    trees = PointSet(earlier.on(plane))
    # The user may have marked them since.
    return earlier.joined(carried[trees.nearest(carried.on(plane))[0] > 0.4 * trees.mean_spacing_m])


def stored_plots(locations: list[Any], plane: Plane) -> Audit | None:
    """The audit plots of the first survey among `locations`, and its count before any correction."""
    for location in locations:
        if (frame := _stored_layer(location, "audit")) is not None:
            name, audit = named_files(location)[0], survey_record(named_files(location)[0])["audit"]
            if len(frame) != audit["plots"] or not {"weight", "found"} <= set(frame) or frame["weight"].isna().any():
                raise InputError(f"The audit layer of {name} was edited; restore it, and correct only the trees.")
            shapes = plane.shapes_from(np.asarray(frame.geometry.array), _crs(frame, plane))
            return Audit(Plots(shapes, frame["weight"].to_numpy(), frame["found"].to_numpy()), audit["found"])
    return None
