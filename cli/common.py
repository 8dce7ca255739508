"""Options, logging and error handling that every command shares."""

import functools
import json
import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from geocount.errors import GeocountError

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

    data: dict[str, Any]
    text: str
    errors: tuple[str, ...] = ()


def reporting(command: Callable[..., Result]) -> Callable[..., None]:
    """Adds --json, -q and -v. The command is told by `progress` whether to show a bar."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
    @click.option("-q", "--quiet", is_flag=True, help="Show no progress and no notes, only warnings.")
    @click.option("-v", "--verbose", is_flag=True, help="Show details.")
    @functools.wraps(command)
    def wrapper(as_json: bool, quiet: bool, verbose: bool, **options: Any) -> None:
        logger, handler = logging.getLogger("geocount"), _Stderr()
        logger.setLevel(logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO)
        logger.addHandler(handler)
        try:
            result = command(progress=not quiet, **options)
        except GeocountError as error:
            result = Result({"error": str(error)}, "", tuple(str(error).splitlines()))
        finally:
            logger.removeHandler(handler)
        if as_json or result.text:
            click.echo(json.dumps(result.data) if as_json else result.text)
        for message in result.errors:
            click.echo(f"Error: {message}", err=True)
        if result.errors:
            sys.exit(1)

    return wrapper


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), sys.stderr)  # above the bar, not through it
