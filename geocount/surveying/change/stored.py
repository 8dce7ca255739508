"""What a later survey takes from an earlier one's GeoPackage, besides its trees."""

import numpy as np
import pandas
from geopandas import GeoDataFrame

from geocount.errors import InputError
from geocount.options import named_files
from geocount.surveying.audit.plots import Audit, Plots
from geocount.surveying.change.ids import INPUT_ID, id_column
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet
from geocount.surveying.tree_layer import TreeLayer, as_text, stored_layer
from geocount.vector.layers import LayerArg
from geocount.vector.record import Record, read_record

# In version 1 the audit plots had no tick, and `checked` held the count of each after checking.
SURVEY_VERSION = 2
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
    return _survey_layer(location, "audit") is not None


def _survey_layer(location: LayerArg | None, layer: str, where: str | None = None) -> GeoDataFrame | None:
    """None unless `location` is a survey's GeoPackage that still has this layer."""
    files = named_files(location)
    return stored_layer(location, layer, where) if files and survey_record(files[0]) else None


def _crs(frame: GeoDataFrame, plane: Plane) -> str | None:
    return frame.crs.to_wkt() if plane.local and frame.crs else None


def with_carried_trees(earlier: TreeLayer, location: LayerArg, plane: Plane) -> TreeLayer:
    """Add the trees that the earlier survey did not find but knew of, so that they keep their ids."""
    frame = _survey_layer(location, "changes", where="found_in = 'previous' AND status IN ('kept', 'unseen')")
    if frame is None or not len(frame) or not (name := id_column(earlier)):
        return earlier
    ids = frame["id"] if earlier.attributes[name].dtype.kind in "if" else as_text(frame["id"])
    attributes = pandas.DataFrame(frame.filter([INPUT_ID])).assign(**{name: ids})
    carried = TreeLayer("", frame.get_coordinates().to_numpy(), _crs(frame, plane), attributes, {})
    trees = PointSet(earlier.on(plane))
    unmarked = trees.distance_to(carried.on(plane)) > _MARKED_WITHIN * trees.mean_spacing_m
    return earlier.joined(carried[unmarked])


def stored_plots(locations: list[LayerArg | None], plane: Plane) -> Audit | None:
    """The audit plots of the first survey among `locations`, their ticks, and its count before any correction."""
    for location in locations:
        if (frame := _survey_layer(location, "audit")) is not None:
            name = named_files(location)[0]
            audit = survey_record(name)["audit"]
            columns = {"plot", "weight", "found", "checked"}
            if len(frame) != audit["plots"] or not columns <= set(frame) or frame["weight"].isna().any():
                raise InputError(f"The audit layer of {name} was edited; restore it, and change only its ticks.")
            frame = frame.sort_values("plot")
            shapes = plane.shapes_from(np.asarray(frame.geometry.array), _crs(frame, plane))
            ticks = frame["checked"].notna() if survey_record(name)["format_version"] == 1 else frame["checked"] == 1
            plots = Plots(shapes, frame["weight"].to_numpy(), frame["found"].to_numpy())
            return Audit(plots, audit["found"], ticks.to_numpy(bool, na_value=False))
    return None
