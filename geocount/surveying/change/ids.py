"""Tree ids that last from one survey to the next."""

from typing import Any

import numpy as np
import pandas

from geocount.surveying.tree_layer import TreeLayer


def id_column(trees: TreeLayer) -> str | None:
    names = {str(name).lower(): name for name in trees.attributes}
    return next((names[name] for name in ("id", "tree_id") if name in names), None)


def own_ids(trees: TreeLayer) -> Any:
    """The layer's ids, with new ones for the trees that have none."""
    given = _given_ids(trees)
    return completed(given, last_id(given, trees.record) if given.notna().any() else 0)


def _given_ids(trees: TreeLayer) -> Any:
    """Whole numbers if they all are, or else text. A copy of another tree's id counts as missing."""
    name = id_column(trees)
    given = trees.attributes[name] if name else pandas.Series(index=range(len(trees)), dtype="Int64")
    if given.dtype.kind not in "iu":
        given = as_text(given)
        # "007" is a tag, and stays one.
        if given.dropna().str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
            given = given.astype("Int64")
    else:
        given = given.astype("Int64")
    return given.mask(given.duplicated())


def as_text(values: Any) -> Any:
    """Values as people wrote them: a column of whole numbers with blanks in it is read as floats."""
    text = values.astype("string").str.strip()
    text = text.str.removesuffix(".0") if values.dtype.kind == "f" else text
    return text.mask(text == "")


def last_id(ids: Any, record: dict[str, Any]) -> int:
    """The highest number that was ever given out, so that a lost tree's is not used again."""
    if ids.dtype != "Int64":
        ids = ids[ids.str.fullmatch(r"\d{1,18}").fillna(False)].astype("Int64")
    recorded = record.get("survey", {}).get("last_id", record.get("count", 0))
    return int(max(recorded, ids.dropna().to_numpy(np.int64).max(initial=0)))


def completed(ids: Any, last: int) -> Any:
    """Number the trees that have no id, from `last` + 1."""
    ids, missing = ids.copy(), ids.isna().to_numpy()
    ids[missing] = pandas.array(last + 1 + np.arange(missing.sum()), "Int64").astype(ids.dtype)
    return ids
