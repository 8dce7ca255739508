"""Finding the geocount command, and running it in a process of its own."""

from __future__ import annotations

import configparser
import json
import os
import platform
import queue
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from qgis.core import Qgis, QgsProcessingException, QgsProcessingFeedback, QgsSettings
from qgis.PyQt.QtCore import QT_VERSION_STR, QCoreApplication

FOLDER = Path(__file__).parent
SETTING = "geocount/program"
MODELS = ["auto", "bundled", "large"]
MODEL_FILES = "geocount models (*.safetensors)"
# QGIS's launchers point these at QGIS's own Python, GDAL and PROJ, which would break geocount's.
_QGIS_VARIABLES = re.compile(
    r"PYTHON.*|__PYVENV_LAUNCHER__|PROJ_(LIB|DATA|NETWORK)|GDAL_(DATA|DRIVER_PATH|PAM_PROXY_DIR)|LD_LIBRARY_PATH|DYLD_.*"
)
# These are the user's own, except for the parts that lie in QGIS's folder on Windows.
_SHARED_VARIABLES = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE")
# Together these keep a cancellation under a second.
_POLL_S, _TIDY_UP_S = 0.05, 0.5
# The latest commands and what they said, for the diagnostics.
_history: deque[str] = deque(maxlen=80)


# Its message tells the user what went wrong and what to do. For a subclass, Processing would add a traceback.
Failure = QgsProcessingException


class Result(NamedTuple):
    """`summary` is what --json prints, and `text` is the same for people."""

    summary: dict[str, Any]
    text: str


def flags(**options: object) -> list[str]:
    """block_name="A" gives --block-name=A, True gives a bare flag, and None gives nothing."""
    given = {name.rstrip("_").replace("_", "-"): value for name, value in options.items() if value is not None}
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]


def run(arguments: list[str], feedback: QgsProcessingFeedback) -> Result:
    """Run geocount to its end. Raises Failure if it fails or is cancelled."""
    command = [*find(feedback), *arguments, "--json", "--progress=json"]
    feedback.pushCommandInfo(_as_typed(command))
    process, report = _Process(command), _Report(feedback)
    for line in process.messages(feedback):
        report.take(line)
    if process.exit_code:
        last_words = f" ({report.last_other_line})" if report.last_other_line else ""
        raise Failure(
            "\n".join(report.errors)
            or f"geocount stopped with code {process.exit_code}{last_words}; "
            "if it does so again, report it with Copy diagnostics, in the geocount panel."
        )
    return Result(json.loads(process.output), report.text)


def find(feedback: QgsProcessingFeedback) -> list[str]:
    """The first geocount that matches this plugin: the user's choice, the one that installed it, or one on PATH."""
    problems = []
    for command in _candidates():
        found = _version_of(command, feedback)
        if found is None:
            problems.append(f"{command[0]} does not start as geocount")
        elif found.split(".")[:2] != plugin_version().split(".")[:2]:
            problems.append(f"{command[0]} is geocount {found}, but this plugin needs {plugin_version()}")
        else:
            return command
    problem = problems[0] if problems else "The geocount program was not found"
    raise Failure(
        f"{problem}; install geocount as its README says and run `geocount qgis`, "
        "or show where it is with Find geocount, in the geocount panel."
    )


def plugin_version() -> str:
    metadata = configparser.ConfigParser(interpolation=None)
    metadata.read(FOLDER / "metadata.txt", "utf-8")
    return metadata["general"]["version"]


def diagnostics() -> str:
    """For a bug report. It names the variables that were withheld, but gives none of their values."""
    withheld = sorted(os.environ.keys() - _environment().keys())
    return "\n".join(
        [
            f"geocount plugin {plugin_version()}, in {FOLDER}",
            f"QGIS {Qgis.version()}, Qt {QT_VERSION_STR}, Python {platform.python_version()}, {platform.platform()}",
            f"Programs found: {'; '.join(map(_as_typed, _candidates())) or 'none'}",
            f"Variables withheld: {', '.join(withheld) or 'none'}",
            "",
            *_history.copy(),
        ]
    )


def _candidates() -> list[list[str]]:
    commands = [[QgsSettings().value(SETTING, "")], json.loads((FOLDER / "command.json").read_bytes()), ["geocount"]]
    return [[program, *rest] for name, *rest in commands if (program := shutil.which(name))]


def _version_of(command: list[str], feedback: QgsProcessingFeedback) -> str | None:
    try:
        process = _Process([*command, "--version"])
    except OSError as error:
        _history.append(str(error))
        return None
    _history.extend(process.messages(feedback))
    _history.append(process.output.strip())
    found = re.match(r"geocount, version (\S+)", process.output)
    return found[1] if found else None


def _environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not _QGIS_VARIABLES.fullmatch(name)}
    if qgis_folder := os.environ.get("OSGEO4W_ROOT"):
        for name in _SHARED_VARIABLES:
            parts = kept.pop(name, "").split(os.pathsep)
            if own := [part for part in parts if part and not Path(part).is_relative_to(qgis_folder)]:
                kept[name] = os.pathsep.join(own)
    return {**kept, "PYTHONUTF8": "1"}


def _as_typed(command: list[str]) -> str:
    """URLs lose their passwords and queries, which may hold keys."""
    words = [re.sub(r"(://)(?:[^/]*@)?([^?]*).*", r"\1\2", word) for word in command]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


class _Report:
    """Passes on what `--progress json` writes, and keeps what is needed at the end."""

    def __init__(self, feedback: QgsProcessingFeedback) -> None:
        self._feedback = feedback
        self._stage = self.text = self.last_other_line = ""
        self.errors: list[str] = []

    def take(self, line: str) -> None:
        if not line.startswith('{"event"'):  # a library's warning, or a traceback
            self.last_other_line = line
            _history.append(line)
            self._feedback.pushConsoleInfo(line)
            return
        event, _ = json.JSONDecoder().raw_decode(line)
        if event["event"] == "progress":
            self._show_progress(event["stage"], event["fraction"])
            return
        message = event["message"]
        _history.append(f"{event['event']}: {message}")
        if event["event"] == "error":
            self.errors.append(message)
        elif event["event"] == "warning":
            self._feedback.pushWarning(message)
        else:
            self._feedback.pushInfo(message)
        if event["event"] == "result":
            self.text = message

    def _show_progress(self, stage: str, fraction: float) -> None:
        if stage != self._stage:
            self._stage = stage
            self._feedback.setProgressText(stage)
        self._feedback.setProgress(100 * fraction)


class _Process:
    """A running command. `output` and `exit_code` are set once `messages` has been read to its end."""

    def __init__(self, command: list[str]) -> None:
        _history.append(f"$ {_as_typed(command)}")
        self.output, self.exit_code = "", 0
        # A file cannot fill up as a pipe would, so only stderr needs a reader.
        self._stdout = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=_environment(),
            start_new_session=True,  # so that its children can be stopped with it
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=[self._process.stderr], daemon=True).start()

    def _read(self, stderr: TextIO) -> None:
        with stderr:
            for line in stderr:
                self._lines.put(line.strip())
        self._lines.put(None)

    def messages(self, feedback: QgsProcessingFeedback) -> Iterator[str]:
        """The lines of stderr, as they come."""
        with self._stdout:
            try:
                while (line := self._next_line(feedback)) is not None:
                    if line:
                        yield line
            except BaseException:
                self._stop()
                raise
            self.exit_code = self._process.wait()
            self._stdout.seek(0)
            self.output = self._stdout.read().decode(errors="replace")

    def _next_line(self, feedback: QgsProcessingFeedback) -> str | None:
        while not feedback.isCanceled():
            if threading.current_thread() is threading.main_thread():
                # Batch mode and qgis_process run algorithms here, and hear of a cancellation only through events.
                QCoreApplication.processEvents()
            with suppress(queue.Empty):
                return self._lines.get(timeout=_POLL_S)
        raise Failure("Cancelled.")

    def _stop(self) -> None:
        """Ends the command and every process that it started."""
        if sys.platform == "win32":
            taskkill = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
            command = [str(taskkill), "/T", "/F", "/PID", str(self._process.pid)]
            subprocess.run(command, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
        else:
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, signal.SIGINT)
                self._process.wait(_TIDY_UP_S)
            with suppress(OSError):  # none of them is left
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
