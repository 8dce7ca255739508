"""Count and locate trees in georeferenced orthomosaics."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from geocount.errors import BatchError, GeocountError

if TYPE_CHECKING:
    from geocount.pipelines.demo import demo
    from geocount.pipelines.detect import detect
    from geocount.pipelines.evaluate import evaluate
    from geocount.pipelines.info import info
    from geocount.pipelines.reproduce import reproduce
    from geocount.pipelines.run import run
    from geocount.pipelines.survey import survey
    from geocount.pipelines.train import train

__version__ = "0.1.0"
__all__ = ["BatchError", "GeocountError", "demo", "detect", "evaluate", "info", "reproduce", "run", "survey", "train"]


def __getattr__(name: str) -> Any:
    # The pipelines pull in GDAL and torch, which take seconds: import each on first use.
    if name in __all__:
        return getattr(import_module(f"geocount.pipelines.{name}"), name)
    raise AttributeError(f"module 'geocount' has no attribute {name!r}")
