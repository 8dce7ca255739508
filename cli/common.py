"""Options, logging and error handling that every command shares."""

import functools
import json
import logging
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import click
lazy from tqdm import tqdm

from geocount.errors import GeocountError
from geocount.progress import Progress, ProgressEvent

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace outputs that already exist.")
pixel_size_option = click.option(
    "--pixel-size", metavar="SIZE", help="Ground size of a pixel, such as 10cm, for images with no scale."
)
bands_option = click.option(
    "--bands", metavar="3,2,1", help="Band numbers to read, in the model's order: red, green, blue, others."
)
device_option = click.option("--device", default="auto", show_default=True, help="auto, cpu, mps, cuda or cuda:N.")
within_option = click.option(
    "--within", metavar="2m|30px", help="Match distance.  [default: a quarter of the label spacing]"
)


@dataclass(frozen=True)
class Result:
    """What a command has to say: `data` for --json, `text` for people, and what failed along the way."""

    data: Mapping[str, object]
    text: str
    errors: tuple[str, ...] = ()


def reporting(command: Callable[..., Result]) -> Callable[..., None]:
    """Adds --json, --progress, -q and -v, and hands the command its `progress`."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
    @click.option(
        "--progress",
        "style",
        type=click.Choice(["bar", "json"]),
        default="bar",
        help="json writes progress, notes and errors to stderr as one JSON object a line.",
    )
    @click.option("-q", "--quiet", is_flag=True, help="Show no bar and no notes, only warnings.")
    @click.option("-v", "--verbose", is_flag=True, help="Show details.")
    @functools.wraps(command)
    def wrapper(as_json: bool, style: str, quiet: bool, verbose: bool, **options: Any) -> None:
        say = _say_json if style == "json" else _say_text
        progress = Progress(_JsonProgress()) if style == "json" else Progress.of(not quiet)
        logger, handler = logging.getLogger("geocount"), _Messages(say)
        logger.setLevel(logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO)
        logger.addHandler(handler)
        try:
            result = command(progress=progress, **options)
        except GeocountError as error:
            result = Result({"error": str(error)}, "", tuple(str(error).splitlines()))
        finally:
            logger.removeHandler(handler)
        if as_json or result.text:
            click.echo(json.dumps(result.data) if as_json else result.text)
        if as_json and style == "json" and result.text:
            say("result", result.text)
        for message in result.errors:
            say("error", message)
        if result.errors:
            sys.exit(1)

    return wrapper


def _say_text(kind: str, message: str) -> None:
    prefix = "" if kind == "note" else f"{kind.capitalize()}: "
    if sys.stderr is not None:  # it is None under pythonw
        tqdm.write(prefix + message, sys.stderr)  # above the bar, not through it


def _say_json(kind: str, message: str) -> None:
    click.echo(json.dumps({"event": kind, "message": message}), err=True)


class _JsonProgress:
    """Writes an event only when it would change what a program shows."""

    def __init__(self) -> None:
        self._last_line = ""

    def __call__(self, event: ProgressEvent) -> None:
        line = json.dumps({"event": "progress", **asdict(event), "fraction": round(event.fraction, 3)})
        if line != self._last_line:
            self._last_line = line
            click.echo(line, err=True)


class _Messages(logging.Handler):
    def __init__(self, say: Callable[[str, str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        self._say("warning" if record.levelno >= logging.WARNING else "note", record.getMessage())
