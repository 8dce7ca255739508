"""Sets geocount up in .venv, then runs it.

python run.py demo       any geocount command, with its arguments
python run.py test       the tests; further arguments go to pytest
python run.py lint       ruff, import-linter and mypy

This file keeps to old syntax, so that an old Python can say what is needed.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

NEEDED = (3, 15)
ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def run(*command: object, folder: Path = Path()) -> None:
    code = subprocess.run(list(map(str, command)), cwd=str(folder)).returncode
    if code:
        sys.exit(code)


def venv_version() -> tuple:
    found = re.search(r"^version\w* = (\d+)\.(\d+)", (VENV / "pyvenv.cfg").read_text("utf-8"), re.MULTILINE)
    return int(found[1]), int(found[2])


def set_up() -> None:
    installed, wanted = VENV / "installed-setup.cfg", (ROOT / "setup.cfg").read_bytes()
    if not (VENV / "pyvenv.cfg").exists() or venv_version() < NEEDED:
        run(sys.executable, "-m", "venv", "--clear", VENV)
    if not installed.exists() or installed.read_bytes() != wanted:
        print(f"Installing geocount and its libraries into {VENV}; this takes a few minutes, once.", flush=True)
        run(PYTHON, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}[dev]")
        installed.write_bytes(wanted)


def lint() -> None:
    run(PYTHON, "-m", "ruff", "check", folder=ROOT)
    run(PYTHON, "-m", "ruff", "format", "--check", folder=ROOT)
    # These two cannot follow setup.cfg's package_dir, so they check a copy laid out as the package installs.
    tree = ROOT / "build" / "typecheck"
    shutil.rmtree(tree / "geocount", ignore_errors=True)
    shutil.copytree(ROOT / "geocount", tree / "geocount")
    for name in ("cli", "pipelines", "qgis_plugin"):
        shutil.copytree(ROOT / name, tree / "geocount" / name)
    run(PYTHON.with_name("lint-imports"), ROOT / "setup.cfg", "--no-cache", folder=tree)
    run(PYTHON, "-m", "mypy", "--config-file", ROOT / "setup.cfg", "-p", "geocount", folder=tree)


def main(command: str = "--help", *arguments: str) -> None:
    if sys.version_info < NEEDED:
        sys.exit(
            f"geocount needs Python 3.15 or newer, and this is {sys.version.split()[0]}; "
            "install it from https://www.python.org/downloads/ and run this command with it."
        )
    set_up()
    if command == "lint":
        lint()
    elif command == "test":
        run(PYTHON, "-m", "pytest", "--numprocesses=2", "--dist=loadfile", *arguments, folder=ROOT)
    else:
        run(PYTHON, "-m", "geocount", command, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
