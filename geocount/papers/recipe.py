"""A recipe: a data set's layout, a paper's settings for it, and the paper's results."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from geocount.errors import InputError, reason
from geocount.evaluation.published import METRICS
from geocount.methods import METHODS, check_method
from geocount.options import PathArg
from geocount.training.hyperparameters import Hyperparameters
from geocount.tunables import Between, check_keys, keys_of, tunable, tuned
from geocount.vector.tables import read_text

MAX_CANDIDATES = 64
SCORES = ("precision", "recall", "f1", "mae", "rmse", "mape_percent", "average_hausdorff")
_FOLDER = Path(__file__).parents[1] / "recipes"

# A line of a table of results: its `name`, perhaps its `within`, and any of the `SCORES`.
type ScoreRow = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """docs/recipes.md explains each key. `settings` holds every value to try, by setting."""

    name: str
    method: str
    settings: dict[str, list[Any]] = field(default_factory=dict)
    published: tuple[ScoreRow, ...] = ()
    layout: str = tunable("points", "points", "boxes", "trees")
    folders: str = tunable("", str)
    image: str = tunable("", str)
    labels: str = tunable("", str)
    within: str = tunable("40", str)
    metrics: str = tunable("standard", *METRICS)
    validation_images: int = tunable(10, Between(1, 1e6, 1))
    validation_pick: str = tunable("random", "random", "last")
    mirror: int = tunable(0, Between(0, 256, 1))
    axis: str = tunable("y", "x", "y")
    validation_reach: float = tunable(768, Between(0, 1e6))
    merge_radius: float = tunable(40, Between(1, 512))

    @property
    def distances_px(self) -> list[float]:
        try:
            distances = [float(word) for word in self.within.split(",")]
        except ValueError:
            distances = [0]
        if not all(0 < distance < 1000 for distance in distances):
            raise InputError(f"The setting within cannot be '{self.within}'; give distances in pixels, such as 5,40.")
        return distances

    @property
    def candidates(self) -> list[dict[str, Any]]:
        """Each combination of the settings, among which validation chooses."""
        combinations = product(*self.settings.values())
        return [dict(zip(self.settings, values, strict=True)) for values in combinations]


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_recipe(location: PathArg, method: str | None, changes: Mapping[str, Any]) -> Recipe:
    """A bundled recipe by its name, or a file. `changes` win over the method's table, and that over the rest."""
    path = _FOLDER / f"{location}.toml" if location in recipe_names() else Path(location).expanduser()
    if not path.is_file():
        raise InputError(f"There is no recipe '{location}'; give a .toml file or one of {', '.join(recipe_names())}.")
    try:
        document = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML ({reason(error)}); correct it there.") from error
    own_method = str(document.pop("method", "cedirnet"))
    check_method(method := method or own_method)
    published, tables = document.pop("published", []), {name: document.pop(name, {}) for name in METHODS}
    if not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f"{path} uses a method's name as a key; write it as a table, such as [{method}].")
    values = document | tables[method] | dict(changes)
    trained = keys_of(METHODS[method]) + keys_of(Hyperparameters)
    check_keys(values, trained + keys_of(Recipe), f"The recipe {path.name}, for {method},")

    def listed(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list | tuple) and value else str(value).split(",")

    settings = {
        key: [values[key]] if key == "localizer_file" else listed(values[key]) for key in values if key in trained
    }
    if math.prod(map(len, settings.values())) > MAX_CANDIDATES:
        raise InputError(f"{path} would train over {MAX_CANDIDATES} combinations of settings; list fewer values.")
    own = {key: ",".join(map(str, listed(value))) for key, value in values.items()}
    return tuned(Recipe(path.stem, method, settings, _published_rows(published, path)), own)


def _published_rows(rows: Any, path: Path) -> tuple[ScoreRow, ...]:
    def sound(row: Any) -> bool:
        return (
            isinstance(row, dict)
            and isinstance(row.get("name"), str)
            and isinstance(row.get("when", {}), dict)
            and all(isinstance(row.get(key, 0), int | float) for key in ("within", *SCORES))
        )

    if not isinstance(rows, list) or not all(map(sound, rows)):
        raise InputError(
            f"{path} has a [[published]] row that cannot be read; give each a name, and numbers for scores."
        )
    for row in rows:
        check_keys(row, ("name", "when", "within", *SCORES), f"A [[published]] row of {path.name}")
    return tuple(rows)
