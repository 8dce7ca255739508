"""Sets geocount up in .venv, then runs it.

python run.py demo       any geocount command, with its arguments
python run.py test       the tests; further arguments go to pytest
python run.py lint       ruff and mypy
"""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def run(*arguments: str | Path, folder: Path | None = None) -> None:
    if code := subprocess.run([PYTHON, "-m", *arguments], cwd=folder).returncode:
        sys.exit(code)


def set_up() -> None:
    installed, wanted = VENV / "installed-setup.cfg", (ROOT / "setup.cfg").read_bytes()
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True)
    if not installed.exists() or installed.read_bytes() != wanted:
        print(f"Installing geocount and its libraries into {VENV}; this takes a few minutes, once.", flush=True)
        run("pip", "install", "--quiet", "--editable", f"{ROOT}[dev]")
        installed.write_bytes(wanted)


def lint() -> None:
    run("ruff", "check", folder=ROOT)
    run("ruff", "format", "--check", folder=ROOT)
    # mypy cannot follow setup.cfg's package_dir, so it checks a copy laid out as the package installs.
    tree = ROOT / "build" / "typecheck"
    shutil.rmtree(tree / "geocount", ignore_errors=True)
    for source, target in (("geocount", "geocount"), ("cli", "geocount/cli"), ("pipelines", "geocount/pipelines")):
        shutil.copytree(ROOT / source, tree / target)
    run("mypy", "--config-file", ROOT / "setup.cfg", "-p", "geocount", folder=tree)


def main(command: str = "--help", *arguments: str) -> None:
    set_up()
    if command == "lint":
        lint()
    elif command == "test":
        run("pytest", *arguments, folder=ROOT)
    else:
        run("geocount", command, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
