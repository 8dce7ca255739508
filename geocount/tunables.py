"""Named settings that a command line, a recipe or a model card may change, checked in one place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from geocount.errors import InputError


@dataclass(frozen=True)
class Between:
    """Numbers from `low` to `high`, and only multiples of `step` if it is given."""

    low: float
    high: float
    step: int | None = None

    def __str__(self) -> str:
        kind = {None: "a number", 1: "a whole number"}.get(self.step, f"a multiple of {self.step}")
        return f"{kind} from {self.low:g} to {self.high:g}"


def tunable(default: Any, *allowed: Between | str | int | type[str]) -> Any:
    """A dataclass field that takes the values `allowed`. Among them, `str` stands for any text."""
    return field(default=default, metadata={"allowed": allowed})


def keys_of(settings: Any) -> list[str]:
    return [item.name for item in fields(settings) if "allowed" in item.metadata]


def check_keys(given: Iterable[str], known: Iterable[str], subject: str) -> None:
    choices = sorted(known)
    for key in given:
        if key not in choices:
            raise InputError(f"{subject} has no setting '{key}'; choose from {', '.join(choices) or 'none'}.")


def tuned[T](settings: T, changes: Mapping[str, Any]) -> T:
    """`settings` with those of the `changes` that are its own. Numbers may come as text."""
    values = {
        item.name: _checked(item.name, changes[item.name], item.metadata["allowed"])
        for item in fields(settings)  # type: ignore[arg-type]
        if item.name in changes and "allowed" in item.metadata
    }
    return replace(settings, **values)  # type: ignore[type-var]


def _checked(key: str, value: Any, allowed: tuple[Any, ...]) -> Any:
    text = str(value).strip()
    try:
        number = float(text)
    except ValueError:
        number = float("nan")
    for choice in allowed:
        if isinstance(choice, Between):
            if choice.low <= number <= choice.high and not (choice.step and number % choice.step):
                return int(number) if choice.step else number
        elif choice is str:
            return text
        elif text.lower() == str(choice).lower():
            return choice
    raise InputError(f"The setting {key} cannot be '{value}'; use {' or '.join(str(c).lower() for c in allowed)}.")


def parse_changes(words: Iterable[str]) -> dict[str, str]:
    """The KEY=VALUE pairs of --set."""
    changes = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise InputError(f"--set cannot be '{word}'; give a key and a value, such as rate=1e-3.")
        changes[key.strip().replace("-", "_")] = value
    return changes
