"""Real QGIS, with the plugin installed in a profile of its own.

GEOCOUNT_QGIS may hold the words that start another QGIS's programs, such as "micromamba run -p /opt/qgis".
"""

import json
import os
import shlex
import shutil
import subprocess
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import PIXEL_M

from geocount.pipelines.qgis import qgis
from geocount.synthetic.files import save_plantation

LAUNCHER = shlex.split(os.environ.get("GEOCOUNT_QGIS", ""))
TIMEOUT_S = 300


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{missing[0]} is not installed (Debian: qgis, xvfb and xauth)")


def qgis_environment(**more):
    """QGIS takes its libraries from the first Python on the PATH, which must not be an activated geocount's."""
    folders = [folder for folder in os.get_exec_path() if folder != sysconfig.get_path("scripts")]
    return {**os.environ, "PATH": os.pathsep.join(folders), **more}


def new_profile(home):
    """As QGIS leaves it after its first start, and then `geocount qgis`."""
    settings = home / "profiles/default/QGIS/QGIS3.ini"
    settings.parent.mkdir(parents=True)
    # Newer releases would otherwise look for news, fonts and updates on the network.
    settings.write_text(
        "[PythonPlugins]\nprocessing=true\nMetaSearch=false\ndb_manager=false\ngrassprovider=false\n"
        "otbprovider=false\nsagaprovider=false\n\n[fonts]\ndownloadMissingFonts=false\n\n"
        "[core]\nNewsFeed\\httpsfeedqgisorg\\disabled=true\n\n"
        "[app]\nnews-feed\\items\\httpsfeedqgisorg\\disabled=true\n\n"
        "[plugins]\nautomatically-check-for-updates=false\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QGIS_CUSTOM_CONFIG_PATH", str(home))
        qgis()
    return home


@pytest.fixture(scope="session")
def site(scene, tmp_path_factory):
    """A rendered plantation and its labels, under a name with spaces and accents."""
    path = tmp_path_factory.mktemp("qgis") / "São João" / "vôo 1.tif"
    path.parent.mkdir()
    save_plantation(scene, path, PIXEL_M)
    return path


@pytest.fixture(scope="session")
def qgis_process(tmp_path_factory):
    """Starts an algorithm, and returns the running process."""
    require(*LAUNCHER[:1] or ["qgis_process"])
    # Debian's wrapper script passes an option that the program does not know.
    program = [*LAUNCHER, "qgis_process"] if LAUNCHER else [shutil.which("qgis_process.bin") or "qgis_process"]
    home = new_profile(tmp_path_factory.mktemp("perfil é"))
    environment = qgis_environment(QT_QPA_PLATFORM="offscreen", QGIS_CUSTOM_CONFIG_PATH=str(home))

    def start(algorithm, **parameters):
        command = [
            *program,
            "run",
            f"geocount:{algorithm}",
            "--json",
            "--",
            *(f"{k}={v}" for k, v in parameters.items()),
        ]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


class Desktop:
    """QGIS's window on a virtual screen. It starts when first needed, and runs the functions of in_qgis/."""

    def __init__(self, home):
        self._home, self._process = new_profile(home), None

    def call(self, function, **arguments):
        if self._process is None:
            self._start()
        request, reply = self._home / "request.json", self._home / "reply.json"
        (self._home / "draft").write_text(json.dumps({"function": function, "arguments": arguments}, default=str))
        (self._home / "draft").rename(request)
        deadline = time.monotonic() + TIMEOUT_S
        while not reply.exists():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                pytest.fail(f"QGIS crashed or hangs:\n{(self._home / 'log').read_text()[-4000:]}", pytrace=False)
            time.sleep(0.02)
        error = json.loads(reply.read_text())
        reply.unlink()
        if error:
            pytest.fail(error, pytrace=False)

    def kill(self):
        """With no chance to save anything."""
        process, self._process = self._process, None
        if process is None or process.poll() is not None:
            return
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.name().startswith("qgis"):
                    child.kill()
        process.wait(TIMEOUT_S)  # xvfb-run clears its screen away

    def _start(self):
        scripts = Path(__file__).with_name("in_qgis")
        command = ["xvfb-run", "-a", "-s", "-screen 0 1280x800x24", *LAUNCHER, "qgis", "--nologo", "--noversioncheck"]
        command += ["--profiles-path", self._home, "--code", scripts / "serve.py"]
        environment = qgis_environment(QT_QPA_PLATFORM="xcb", TEST_SCRIPTS=scripts, TEST_HOME=self._home)
        environment.pop("QGIS_CUSTOM_CONFIG_PATH", None)
        with (self._home / "log").open("w") as log:
            self._process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)


@pytest.fixture(scope="session")
def desktop(tmp_path_factory):
    require("xvfb-run", *LAUNCHER[:1] or ["qgis"])
    desktop = Desktop(tmp_path_factory.mktemp("área de trabalho"))
    yield desktop
    desktop.kill()
