"""How to train, checked before any file is read."""

import math
from dataclasses import dataclass

from geocount.errors import InputError
from geocount.methods import check_method
from geocount.runtime.devices import check_device

MAX_FOLDS = 20


@dataclass(frozen=True)
class Settings:
    method: str
    folds: int | None
    protocol: str
    minutes: float | None
    steps: int | None
    augment: float
    seed: int
    device: str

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

    @property
    def as_published(self) -> bool:
        return self.protocol == "published"

    def deadline(self, started: float) -> float:
        """When training must end. What is kept back covers start-up, the last validation and the report."""
        return started + 0.98 * 60 * self.minutes - 7 if self.minutes else math.inf
