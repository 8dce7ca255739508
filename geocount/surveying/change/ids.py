"""Tree ids that last from one survey to the next."""

import numpy as np
import pandas
from pandas import DataFrame, Series

from geocount.arrays import Array
from geocount.surveying.tree_layer import TreeLayer, as_text

# Where the ids that a person gave go, if others have to take their place.
INPUT_ID = "input_id"
# "007" is a tag, and stays one. Eighteen digits fit a 64-bit integer.
_WHOLE_NUMBER = r"0|-?[1-9]\d{0,17}"


def id_column(layer: TreeLayer) -> str | None:
    names = {str(name).lower(): str(name) for name in layer.attributes}
    return next((names[name] for name in ("id", "tree_id") if name in names), None)


def own_ids(layer: TreeLayer) -> Series:
    """The layer's ids. Trees that have none, or repeat another's, get new ones."""
    given = _given_ids(layer)
    last = last_id(given, layer) if given.notna().any() else 0
    return completed(given.mask(given.duplicated()), last)


def displaced_ids(layer: TreeLayer, ids: Series) -> Series | None:
    """The ids that a person gave the layer's trees, unless `ids` holds them all."""
    given = _given_ids(layer)
    kept = as_text(given).isna() | (as_text(given) == as_text(ids))
    return None if kept.all() or _numbered_by_geocount(given, layer) else given


def _numbered_by_geocount(given: Series, layer: TreeLayer) -> bool:
    numbers = given.dropna()
    return numbers.dtype == "Int64" and numbers.is_unique and bool(numbers.between(1, _recorded_last_id(layer)).all())


def _given_ids(layer: TreeLayer) -> Series:
    """Whole numbers if they all are, or else text."""
    name = id_column(layer)
    if name is None:
        return Series(index=range(len(layer)), dtype="Int64")
    text = as_text(layer.attributes[name])
    return text.astype("Int64") if text.dropna().str.fullmatch(_WHOLE_NUMBER).all() else text


def last_id(ids: Series, layer: TreeLayer) -> int:
    """The highest number that was ever given out, so that a lost tree's is not used again."""
    if ids.dtype != "Int64":
        ids = ids[ids.str.fullmatch(_WHOLE_NUMBER).fillna(False)].astype("Int64")
    return max(_recorded_last_id(layer), int(ids.dropna().to_numpy(np.int64).max(initial=0)))


def _recorded_last_id(layer: TreeLayer) -> int:
    return int(layer.record.get("survey", {}).get("last_id", layer.record.get("count", 0)))


def completed(ids: Series, last: int) -> Series:
    """Number the trees that have no id, from `last` + 1."""
    ids, missing = ids.copy(), ids.isna().to_numpy()
    ids[missing] = pandas.array(last + 1 + np.arange(missing.sum()), "Int64").astype(ids.dtype)
    return ids


def inherited_ids(earlier: TreeLayer, trees: Array) -> DataFrame:
    """The `id` of each of these earlier trees, and a new one for each -1. Any tags that it displaced come along."""
    old = own_ids(earlier)
    tags = displaced_ids(earlier, old)
    columns = {"id": old, INPUT_ID: earlier.attributes.get(INPUT_ID) if tags is None else tags}
    table = DataFrame({name: values for name, values in columns.items() if values is not None})
    table = table.reindex(trees).reset_index(drop=True)
    return table.assign(id=completed(table["id"], last_id(old, earlier)))
