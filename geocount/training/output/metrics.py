"""The content of a run's metrics.json."""

from typing import Literal, TypedDict

from geocount.evaluation.metrics import Scores, Tally
from geocount.training.result import HistoryRecord

METRICS_VERSION = 1


class HeldOutScore(TypedDict):
    f1: float
    bias_percent: float


class StartScore(HeldOutScore):
    name: str


class Metrics(TypedDict):
    """docs/train.md explains each."""

    format_version: int
    model: str
    protocol: str
    scored_on: str
    init: str
    resolution_m: float | None
    threshold: float
    labelled_ground: str
    dropped_labels: dict[str, int]
    scores: Scores
    start: StartScore | None
    taught: HeldOutScore | None
    kept: Literal["taught", "start"]
    comparison: str | None
    classes: list[str]
    class_scores: dict[str, Tally]
    stages: list[HistoryRecord]
    seconds: float
