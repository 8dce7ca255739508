"""The record that travels with an output: which ground was searched, and with which model and settings."""

import json
from typing import Any

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from geocount.errors import InputError
from geocount.vector.layers import split_layer_name
from geocount.vector.names import layer_name, readable
from geocount.vector.writing import RECORD_KEY, record_path

RECORD_VERSION = 1


def read_record(location: Any) -> dict[str, Any] | None:
    """The record of a layer that geocount wrote, or None for any other layer."""
    if hasattr(location, "attrs"):
        return location.attrs.get("record")  # type: ignore[no-any-return]
    path, layer = split_layer_name(location)
    try:
        if path.suffix.lower() == ".gpkg":
            with readable(path) as plain:
                names = [name for name, _ in pyogrio.list_layers(plain)]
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
