"""How a network is taught: the optimizer, its schedule, the crops and the choice among epochs."""

import math
from dataclasses import dataclass, replace

from geocount.tunables import Between, tunable

# The linear schedule rises for this share of the training, from this share of the rate.
_WARM_UP_SHARE, _FIRST_RATE_SHARE = 0.08, 0.02
# The published schedules: the power of "poly", and where "steps" falls to a tenth.
_POLY_POWER, _STEPS_AT = 0.9, (0.65, 0.85)


@dataclass(frozen=True)
class Hyperparameters:
    """docs/methods.md explains each setting. None leaves it to the labels and the starting weights."""

    optimizer: str = tunable("adamw", "adamw", "adam", "amsgrad", "sgd")
    rate: float | None = tunable(None, Between(1e-8, 1))
    decay: str = tunable("linear", "linear", "poly", "steps", "constant")
    weight_decay: float = tunable(0.05, Between(0, 1))
    epochs: int | None = tunable(None, Between(1, 100_000, 1))
    checks: int = tunable(8, Between(1, 1000, 1))
    batch: int | None = tunable(None, Between(2, 4096, 1))
    piece: int | None = tunable(None, Between(2, 4096, 1))
    crop: int | None = tunable(None, Between(64, 4096, 32))
    crop_height: int | None = tunable(None, Between(64, 4096, 32))
    augmentation: str = tunable("varied", "varied", "jitter", "flips")
    hard_share: float = tunable(0.0, Between(0, 0.5))
    selection: str = tunable("balanced", "balanced", "f1", "hausdorff")
    localizer_file: str | None = tunable(None, str)

    def rate_share(self, done: float) -> float:
        """The share of the full learning rate, when `done` of the training lies behind."""
        if self.decay == "linear":
            return min(_FIRST_RATE_SHARE + done / _WARM_UP_SHARE, (1 - done) / (1 - _WARM_UP_SHARE), 1)
        if self.epochs:  # the published rates hold for a whole epoch
            done = math.floor(done * self.epochs + 1e-9) / self.epochs
        if self.decay == "poly":
            return math.pow(1 - done, _POLY_POWER)
        return math.pow(0.1, sum(done >= at for at in _STEPS_AT)) if self.decay == "steps" else 1


_TABERNIK = Hyperparameters("adam", 1e-4, "poly", 0, augmentation="jitter", hard_share=0.5, selection="f1")
DEFAULT_HYPERPARAMETERS = {
    "swift": Hyperparameters(),
    "cedirnet": _TABERNIK,
    "centernet": replace(_TABERNIK, rate=5e-4, decay="steps", hard_share=0),
    "whd": Hyperparameters("amsgrad", 1e-4, "constant", 0, augmentation="flips", selection="hausdorff"),
}
