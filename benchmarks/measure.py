"""Timing whole processes, and the decode that they are compared with."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

GEOCOUNT = [sys.executable, "-m", "geocount"]
WORK = Path("build/benchmarks").absolute()
FOUND = WORK / "found"


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    stdout: str

    @property
    def result(self) -> Any:
        return json.loads(self.stdout)


def data_folder() -> Path:
    if "GEOCOUNT_DATA" not in os.environ:
        sys.exit("Set GEOCOUNT_DATA to the folder of imagery that docs/model.md describes.")
    return Path(os.environ["GEOCOUNT_DATA"])


def timed(*command: object, repeats: int = 1) -> Run:
    """The median of `repeats` runs of a command. Peak memory is measured as Linux reports it."""
    runs = []
    for _ in range(repeats):
        started = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
            stdout = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"Failed: {command}")
        runs.append(Run(time.perf_counter() - started, usage.ru_maxrss / 1024, stdout))
    return sorted(runs)[repeats // 2]


def geocount(*arguments: object, repeats: int = 1) -> Run:
    return timed(*GEOCOUNT, *arguments, "--json", "-q", "--overwrite", repeats=repeats)


def by_cli(command: str, *arguments: object, repeats: int = 1, **options: object) -> Run:
    shutil.rmtree(FOUND, ignore_errors=True)
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    return geocount(command, *arguments, *words, repeats=repeats)


def by_python(command: str, *arguments: object, repeats: int = 1, **options: object) -> Run:
    """The same call as `by_cli` makes, and likewise as a whole process."""
    shutil.rmtree(FOUND, ignore_errors=True)
    call = f"import geocount, json, sys; geocount.{command}(*sys.argv[2:], **json.loads(sys.argv[1]), overwrite=True)"
    return timed(sys.executable, "-c", call, json.dumps(options, default=str), *arguments, repeats=repeats)


def decode(raster: Path, repeats: int = 1) -> Run:
    return timed(sys.executable, Path(__file__).with_name("decode.py"), raster, repeats=repeats)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def run_parts(*parts: Callable[[], None]) -> None:
    """Run the parts that the command line names, or all."""
    WORK.mkdir(parents=True, exist_ok=True)
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"There is no part {unknown.pop()}; choose from {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
