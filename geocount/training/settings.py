"""How to train, checked before any file is read."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from geocount.engines.devices import check_device
from geocount.errors import InputError
from geocount.methods import METHODS, check_method
from geocount.training.hyperparameters import DEFAULT_HYPERPARAMETERS, Hyperparameters
from geocount.tunables import check_keys, keys_of, tuned

MAX_FOLDS = 20
# Kept back from --minutes, for the start-up, the last validation and the report.
_SPARE_SHARE, _SPARE_S = 0.02, 7


@dataclass(frozen=True)
class Settings:
    method: str
    folds: int | None = None
    protocol: str = "spatial"
    minutes: float | None = None
    steps: int | None = None
    augment: float = 1.0
    seed: int = 0
    device: str = "auto"
    # To the method's options and to its hyperparameters.
    changes: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_method(self.method)
        check_device(self.device)
        rules = (
            ("folds", self.folds is None or 2 <= self.folds <= MAX_FOLDS, f"2 to {MAX_FOLDS}"),
            ("protocol", self.protocol in ("spatial", "published"), "spatial or published"),
            ("minutes", self.minutes is None or 0 < self.minutes < math.inf, "a number above 0"),
            ("steps", self.steps is None or self.steps > 0, "a number above 0"),
            ("augment", 0 <= self.augment <= 4, "0 to 4"),
            ("seed", 0 <= self.seed < 2**32, f"0 to {2**32 - 1}"),
        )
        for name, holds, allowed in rules:
            if not holds:
                raise InputError(f"--{name} cannot be {getattr(self, name)}; use {allowed}.")
        check_keys(self.changes, keys_of(METHODS[self.method]) + keys_of(Hyperparameters), f"The method {self.method}")
        self.options({})
        if self.hyperparameters.hard_share and self.method == "whd":
            raise InputError("The method whd has no scores to tell hard samples by; leave out hard_share.")

    @property
    def hyperparameters(self) -> Hyperparameters:
        return tuned(DEFAULT_HYPERPARAMETERS[self.method], self.changes)

    def options(self, inherited: dict[str, Any]) -> dict[str, Any]:
        """All the method's options, as a card keeps them."""
        return asdict(tuned(METHODS[self.method], inherited | self.changes))

    @property
    def as_published(self) -> bool:
        return self.protocol == "published"

    @property
    def steers_training(self) -> bool:
        """Whether anything is asked for that only full training can give."""
        return bool(self.folds or self.minutes or self.steps or self.changes)

    def deadline(self, started: float) -> float:
        """When training must end, on the monotonic clock."""
        return started + (1 - _SPARE_SHARE) * 60 * self.minutes - _SPARE_S if self.minutes else math.inf
