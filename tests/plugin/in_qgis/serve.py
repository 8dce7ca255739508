"""Runs inside QGIS: calls the function that each request names, and replies with what went wrong, if anything."""

import faulthandler
import importlib
import json
import os
import sys
import traceback
from pathlib import Path

from qgis.PyQt.QtCore import QTimer

HOME = Path(os.environ["TEST_HOME"])
sys.path.insert(0, os.environ["TEST_SCRIPTS"])
sys.dont_write_bytecode = True
faulthandler.enable(sys.__stderr__)


def serve():
    if (HOME / "request.json").exists():
        request = json.loads((HOME / "request.json").read_text())
        (HOME / "request.json").unlink()
        errors = []
        # QGIS would show an error in a slot in a dialog, and carry on.
        sys.excepthook = lambda *error: errors.append("".join(traceback.format_exception(*error)))
        try:
            module, function = request["function"].split(".")
            importlib.import_module("user").start_afresh()
            getattr(importlib.import_module(module), function)(**request["arguments"])
        except BaseException:
            errors.append(traceback.format_exc())
        (HOME / "answer").write_text(json.dumps("\n".join(errors)))
        (HOME / "answer").rename(HOME / "reply.json")
    QTimer.singleShot(20, serve)


QTimer.singleShot(0, serve)
