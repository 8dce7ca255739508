import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import PIXEL_M
from hypothesis import HealthCheck, settings

import geocount
from geocount.synthetic.files import save_plantation
from geocount.synthetic.plantation import render

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# Only the tests of the large model use it, or the network.
os.environ["GEOCOUNT_MODEL"] = "bundled"
_ONLINE = dict(os.environ)
os.environ.setdefault("GEOCOUNT_CACHE", (_cache := tempfile.TemporaryDirectory()).name)


def pytest_configure(config):
    if config.getoption("numprocesses"):  # this process only starts the workers, which inherit its environment
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    else:
        os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def scene():
    """112 m by 96 m of palms, 8 m apart."""
    return render(900, 768, spacing_px=8 / PIXEL_M, seed=11)


@pytest.fixture(scope="session")
def ortho(scene, tmp_path_factory):
    """The scene as a clean GeoTIFF, with its labels beside it."""
    path = tmp_path_factory.mktemp("scene") / "ortho.tif"
    save_plantation(scene, path, PIXEL_M)
    return path


@pytest.fixture(scope="session")
def clean(ortho):
    return geocount.detect(ortho)


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """A raster of many chunks: one plot repeated, at the working resolution."""
    import numpy as np
    from helpers import write_raster

    path = tmp_path_factory.mktemp("large") / "large.tif"
    return write_raster(path, np.tile(render(400, 300, seed=3).pixels, (1, 30, 1)), pixel_m=0.25, tiled=True)


@pytest.fixture(scope="session")
def encoder():
    """The large model's real encoder, downloaded into the hub's cache as a user's is, unless it is there."""
    code = "from geocount.model.file import load_model; print(load_model('large').ready().encoder_source)"
    done = subprocess.run([sys.executable, "-c", code], env=_ONLINE, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return Path(done.stdout.strip())


@pytest.fixture(scope="session")
def real_data():
    if "GEOCOUNT_DATA" not in os.environ:
        pytest.skip("GEOCOUNT_DATA does not name the folder of real imagery")
    return Path(os.environ["GEOCOUNT_DATA"])


@pytest.fixture(scope="session")
def qgis_python():
    for python in filter(None, ("/usr/bin/python3", shutil.which("python3"))):
        if Path(python).exists() and not subprocess.run([python, "-c", "import qgis"], capture_output=True).returncode:
            return python
    pytest.skip("QGIS's Python bindings (Debian: python3-qgis) are not installed")
