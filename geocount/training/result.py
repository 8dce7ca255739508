"""What training gives back: the model, its history and its points on held-out ground."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NotRequired, TypedDict

from geocount.arrays import Array
from geocount.model.file import Model
from geocount.points.detections import Detections
from geocount.training.data.scene import Scene, count_labels
from geocount.training.data.splits import Split
from geocount.training.selection import Score


@dataclass(frozen=True)
class Epoch:
    """The training between two checks. `done` runs from 0 to 1, and `model_file` lies in the training's folder."""

    step: int
    done: float
    loss: float
    model_file: str


class EpochRecord(TypedDict):
    step: int
    loss: float
    validation_f1: NotRequired[float]
    validation_bias_percent: NotRequired[float]


class HistoryRecord(TypedDict):
    name: str
    labels: dict[str, int]
    step: int
    threshold: float
    epochs: list[EpochRecord]


@dataclass
class History:
    """One network's training: its epochs, and what each found and scored on the validation ground.

    `chosen` is the epoch to use, with `threshold`, and `tested` is what that one found on the test ground.
    Where only the last epoch was validated, `scores` holds only that one's.
    """

    name: str
    split: Split
    folder: Path
    threshold: float
    epochs: list[Epoch] = field(default_factory=list)
    found: list[list[Detections]] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    chosen: int = -1
    merit: float = 0.0
    tested: list[Detections] = field(default_factory=list)

    def record(self) -> HistoryRecord:
        epochs: list[EpochRecord] = [{"step": epoch.step, "loss": epoch.loss} for epoch in self.epochs]
        for epoch, score in zip(epochs[len(epochs) - len(self.scores) :], self.scores, strict=True):
            epoch["validation_f1"] = score.f1
            epoch["validation_bias_percent"] = score.bias_percent
        return {
            "name": self.name,
            "labels": {role: count_labels(scenes) for role, scenes in vars(self.split).items()},
            "step": self.epochs[self.chosen].step,
            "threshold": self.threshold,
            "epochs": epochs,
        }


@dataclass(frozen=True)
class HeldOut:
    """A scene's trees, each found by a network that did not learn from its ground: that of `fold`, from 0."""

    scene: Scene
    trees: Detections
    fold: Array


@dataclass(frozen=True)
class Contest:
    """The starting model and the taught one, on the same held-out ground."""

    start: Score
    taught: Score

    @property
    def improved(self) -> bool:
        return self.taught.f1 >= self.start.f1


@dataclass(frozen=True)
class TrainingResult:
    """`curve` holds hits, misses and false alarms at each threshold. With `kept_start`, the model finds what it did."""

    model: Model
    threshold: float
    histories: list[History]
    held_out: list[HeldOut]
    curve: Array
    contest: Contest | None = None
    kept_start: bool = False
