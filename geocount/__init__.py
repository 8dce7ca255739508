"""Count and locate trees in georeferenced orthomosaics."""

from geocount.errors import BatchError, Cancelled, GeocountError
from geocount.progress import Progress, ProgressEvent

# The pipelines pull in GDAL and torch, which take seconds.
lazy from geocount.pipelines.demo import demo
lazy from geocount.pipelines.detect import detect
lazy from geocount.pipelines.evaluate import evaluate
lazy from geocount.pipelines.info import info
lazy from geocount.pipelines.qgis import qgis
lazy from geocount.pipelines.reproduce import reproduce
lazy from geocount.pipelines.review import review
lazy from geocount.pipelines.run import run
lazy from geocount.pipelines.survey import survey
lazy from geocount.pipelines.train import train

__version__ = "0.2.0"
__all__ = [
    "BatchError",
    "Cancelled",
    "GeocountError",
    "Progress",
    "ProgressEvent",
    "demo",
    "detect",
    "evaluate",
    "info",
    "qgis",
    "reproduce",
    "review",
    "run",
    "survey",
    "train",
]
