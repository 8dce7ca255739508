"""Part of speed.py: the other commands and the QGIS plugin, on a small site, the estate and ten estates."""

import os
import shutil
import sys
import sysconfig
import tempfile
from itertools import product
from pathlib import Path
from unittest import mock

import geopandas
import pandas
import rasterio
from inputs import estate, repeat
from measure import GEOCOUNT, WORK, by_cli, by_python, data_folder, decode, geocount, header, row, timed

SITES = os.environ.get("GEOCOUNT_SITES", "strip estate tenfold").split()
# Few enough that reading, validation and the report show beside them.
_STEPS = 30
_COPIES_ACROSS, _COPIES_DOWN = 5, 2


def site(name: str) -> tuple[Path, Path]:
    """A raster and its labels."""
    if name != "tenfold":
        raster = estate() if name == "estate" else data_folder() / "palm/strip2.tif"
        return raster, raster.with_suffix(".gpkg")
    labels, path = geopandas.read_file(estate().with_suffix(".gpkg")), WORK / "ten-estates.vrt"
    with rasterio.open(estate()) as file:
        repeat(estate(), path, _COPIES_ACROSS * file.width, _COPIES_DOWN * file.height)
        places = product(range(_COPIES_ACROSS), range(_COPIES_DOWN))
        shifts_m = [(x * file.width * file.res[0], -y * file.height * file.res[1]) for x, y in places]
    pandas.concat([labels.translate(*shift) for shift in shifts_m]).to_file(path.with_suffix(".gpkg"), index=False)
    return path, path.with_suffix(".gpkg")


def _check(review: Path, labels: Path) -> None:
    """Mend and tick every patch."""
    patches = geopandas.read_file(review, layer="patches").assign(checked=True)
    patches.to_file(review, layer="patches")
    geopandas.read_file(labels).clip(patches).to_file(review, layer="trees")


def _time_site(name: str) -> None:
    raster, labels = site(name)
    trees, review, run = WORK / "trees.gpkg", WORK / "review.gpkg", WORK / "run"

    def report(title: str, command: str, *arguments: object, **options: object) -> None:
        cli = by_cli(command, *arguments, **options)
        python_s = "" if name == "tenfold" else f"{by_python(command, *arguments, **options).seconds:.1f}"
        row(name, title, f"{cli.seconds:.1f}", f"{cli.seconds / decode_s:.1f}", f"{cli.peak_mb:,.0f}", python_s)

    # The copies are of one file, so its decode stands for each.
    decode_s = _COPIES_ACROSS * _COPIES_DOWN * decode(estate()).seconds if name == "tenfold" else decode(raster).seconds
    row(name, "The decode", f"{decode_s:.1f}", 1, "", "")
    report("`detect`", "detect", raster, output=trees)
    report("`review`", "review", raster, output=review)
    _check(review, labels)
    report("`train` on that review", "train", raster, labels=review, output=run)
    report(f"`train --steps {_STEPS}`", "train", raster, labels=labels, steps=_STEPS, output=run)
    report("`evaluate`", "evaluate", trees, labels, within="2m")
    report("`survey`", "survey", trees, output=WORK / "survey")
    report("`survey --raster`", "survey", trees, raster=raster, output=WORK / "survey")


def commands() -> None:
    header("Site", "Command", "CLI, s", "Times the decode", "Peak MB", "Python, s")
    for name in SITES:
        _time_site(name)


def plugin() -> None:
    """`detect` through QGIS's own command line, less the time in which QGIS starts and shows that tool's help."""
    # Debian's wrapper script passes an option that the program does not know.
    program = shutil.which("qgis_process.bin") or shutil.which("qgis_process")
    if not program:
        sys.exit("QGIS is not installed.")
    # QGIS takes its libraries from the first Python on the PATH.
    folders = os.pathsep.join(folder for folder in os.get_exec_path() if folder != sysconfig.get_path("scripts"))
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, QGIS_CUSTOM_CONFIG_PATH=home, QT_QPA_PLATFORM="offscreen", PATH=folders),
    ):
        timed(program, "plugins")  # makes the profile
        timed(*GEOCOUNT, "qgis")
        start_s = timed(program, "help", "geocount:detect", repeats=3).seconds
        header("Site", "`geocount detect`, s", "Through the plugin, s", "Times the command")
        for name in SITES:
            raster, trees, repeats = site(name)[0], WORK / "trees.gpkg", 1 if name == "tenfold" else 3
            alone_s = geocount("detect", raster, "-o", trees, repeats=repeats).seconds
            tool = (program, "run", "geocount:detect", "--", f"INPUT={raster}", f"OUTPUT={trees}")
            through_s = timed(*tool, repeats=repeats).seconds - start_s
            row(name, f"{alone_s:.1f}", f"{through_s:.1f}", f"{through_s / alone_s:.2f}")
