"""The package as a user gets it: built from the sources and run far from them."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from helpers import python

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_one_package_and_detects(ortho, clean, tmp_path):
    sources = shutil.copytree(
        ROOT, tmp_path / "sources", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "geocount-*")
    )
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", sources], check=True, capture_output=True)
    with zipfile.ZipFile(next(sources.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"geocount"}
    for folder, prefix in (
        ("geocount", ""),
        ("cli", "geocount/"),
        ("pipelines", "geocount/"),
        ("qgis_plugin", "geocount/"),
    ):
        files = [path for path in (ROOT / folder).rglob("*.*") if "__pycache__" not in path.parts]
        assert {prefix + path.relative_to(ROOT).as_posix() for path in files} <= names

    code = "import geocount.cli.main as cli; assert 'site' in cli.__file__.split(cli.os.sep); cli.main()"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    result = python(code, "detect", ortho, "-o", "t.gpkg", "--json", cwd=tmp_path, env=environment, check=True)
    assert json.loads(result.stdout)["count"] == len(clean)


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    import runpy

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["count_trees.py"])
    runpy.run_path(ROOT / "examples/count_trees.py", run_name="__main__")
    assert "trees per hectare" in capsys.readouterr().out
    assert (tmp_path / "geocount-demo/doubtful.gpkg").exists()
