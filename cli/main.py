"""The `geocount` command."""

import gc
import io
import logging
import os
import sys
import threading
from typing import Any

import click
lazy from tqdm import tqdm

from geocount import __version__
from geocount.cli.demo import demo
from geocount.cli.detect import detect
from geocount.cli.evaluate import evaluate
from geocount.cli.info import info
from geocount.cli.qgis import qgis
from geocount.cli.reproduce import reproduce
from geocount.cli.review import review
from geocount.cli.run import run
from geocount.cli.survey import survey
from geocount.cli.train import train


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # tqdm's own lock is shared between processes, and Python would report it as leaked when we exit.
        tqdm.set_lock(threading.RLock())
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            resumable = ctx.invoked_subcommand in ("detect", "reproduce", "run", "train")
            click.echo("\nStopped." + " The same command carries on from the finished work." * resumable, err=True)
            sys.exit(130)


@click.group(
    cls=_Group,
    commands=[demo, detect, evaluate, info, qgis, reproduce, review, run, survey, train],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="geocount")
def geocount() -> None:
    """Count and locate trees in georeferenced orthomosaics.

    Start with `geocount demo`, then `geocount detect ortho.tif -o trees.gpkg`.
    """


def main() -> None:
    # A Windows pipe has a narrow code page, and a file name must not crash the closing summary.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # torch's threads spin while they wait, which slows training tenfold when QGIS or a browser takes a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # numpy only multiplies small matrices here, and its threads would spin through a quarter of a second at the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    try:
        geocount()
    except SystemExit as ending:
        # All files are closed by now. Unloading torch takes most of a second, and after Ctrl-C the
        # interpreter would wait for readers whose work nobody wants.
        logging.shutdown()
        for stream in filter(None, (sys.stdout, sys.stderr)):  # they are None under pythonw
            stream.flush()
        os._exit(ending.code if isinstance(ending.code, int) else int(ending.code is not None))
