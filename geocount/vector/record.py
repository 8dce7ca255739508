"""The record that travels with an output: which ground was searched, and with which model and settings."""

import json
from typing import Any

lazy import pyogrio
lazy from pyogrio.errors import DataLayerError, DataSourceError

from geocount.errors import InputError
from geocount.vector.names import DOUBTFUL, layer_name, readable, split_layer_name
from geocount.vector.writing import RECORD_KEY, record_path

RECORD_VERSION = 1

# JSON, whose keys depend on the command and the release that wrote it. docs/outputs.md lists them.
type Record = dict[str, Any]


def read_record(location: object) -> Record | None:
    """The record of a layer that geocount wrote, or None for any other layer."""
    if hasattr(location, "attrs"):
        return dict(location.attrs.get("record") or {}) or None
    path, layer = split_layer_name(location)
    try:
        if path.suffix.lower() == ".gpkg":
            with readable(path) as plain:
                names = [name for name, _ in pyogrio.list_layers(plain) if name != DOUBTFUL]
                layer = layer or (layer_name(path) if layer_name(path) in names else names[0])
                record = json.loads((pyogrio.read_info(plain, layer)["layer_metadata"] or {})[RECORD_KEY])
        else:
            record = json.loads(record_path(path).read_bytes())
        version = int(record["format_version"])
    except OSError, DataSourceError, DataLayerError, LookupError, TypeError, ValueError:
        return None
    if version > RECORD_VERSION:
        raise InputError(f"{path} was written by a newer geocount; upgrade geocount to read it.")
    return dict(record)
