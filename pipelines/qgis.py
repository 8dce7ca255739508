"""Install the QGIS plugin, or write it as a ZIP."""

import configparser
import json
import os
import re
import sys
import zipfile
from importlib.resources import files
from pathlib import Path
from typing import TypedDict

from platformdirs import user_data_path

import geocount
from geocount.errors import InputError
from geocount.files import check_writable, claim, output_folder, replacing, scratch_beside, write_bytes
from geocount.options import PathArg

_PLUGIN = "geocount"


class PluginSummary(TypedDict):
    """`installed` lists the plugin's folder in each profile, and `output` is the ZIP."""

    installed: list[str]
    output: str | None


def qgis(output: PathArg | None = None, *, overwrite: bool = False) -> PluginSummary:
    """Put the plugin into the user's QGIS profile and switch it on, or write it to `output` for "Install from ZIP".

    Either way the plugin points at this geocount.
    """
    if output is not None:
        path = Path(output).expanduser()
        _write_zip(path, overwrite=overwrite)
        return {"installed": [], "output": str(path)}
    settings_files = _settings_files()
    if not settings_files:
        raise InputError(
            "No QGIS profile was found; start QGIS once and run this again, "
            "or pass -o plugin.zip and use QGIS's Install from ZIP."
        )
    return {"installed": [str(_install(settings)) for settings in settings_files], "output": None}


def _plugin_files() -> dict[str, bytes]:
    content = {file.name: file.read_bytes() for file in files("geocount.qgis_plugin").iterdir() if file.is_file()}
    content["metadata.txt"] += f"version={geocount.__version__}\n".encode()
    # -P keeps the working folder, which may hold another `geocount`, out of the search for modules.
    content["command.json"] = json.dumps([sys.executable, "-P", "-m", "geocount"]).encode()
    return content


def _write_zip(path: Path, *, overwrite: bool) -> None:
    if path.suffix.lower() != ".zip":
        raise InputError(f"{path} is not the name of a ZIP file; end it with .zip.")
    with claim(path):
        check_writable(path, overwrite=overwrite)
        with replacing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in sorted(_plugin_files().items()):
                archive.writestr(f"{_PLUGIN}/{name}", content)


def _settings_files() -> list[Path]:
    """The settings of the profile that QGIS starts with. QGIS 3 and 4 each have their own."""
    if custom := os.environ.get("QGIS_CUSTOM_CONFIG_PATH"):
        homes = [Path(custom)]
    else:
        homes = sorted(user_data_path("QGIS", appauthor=False, roaming=True).glob("QGIS[34]"))
    # The folder between is "QGIS", or on macOS "qgis.org".
    return [settings for home in homes for settings in sorted(_starting_profile(home).glob("*/QGIS[34].ini"))]


def _starting_profile(home: Path) -> Path:
    choices = configparser.ConfigParser(interpolation=None)
    choices.read(home / "profiles" / "profiles.ini", "utf-8")
    keys = ["defaultProfile"]
    if choices.get("core", "selectionPolicy", fallback="0") != "1":  # 1 is "always use this profile"
        keys.insert(0, "lastProfile")
    names = [_qt_text(choices.get("core", key, fallback="")) for key in keys]
    profiles = [home / "profiles" / name for name in names if name]
    return next(filter(Path.is_dir, profiles), home / "profiles" / "default")


def _qt_text(value: str) -> str:
    r"""Qt 5 writes "é" in its settings as \xe9, and quotes a value that holds a comma."""
    return re.sub(r"\\x([0-9a-f]+)", lambda escape: chr(int(escape[1], 16)), value.strip('"'))


def _install(settings: Path) -> Path:
    folder = settings.parent.parent / "python" / "plugins" / _PLUGIN
    with output_folder(folder.parent), scratch_beside(folder) as scratch:
        (scratch / "new").mkdir()
        for name, content in _plugin_files().items():
            (scratch / "new" / name).write_bytes(content)
        if folder.exists(follow_symlinks=False):
            folder.rename(scratch / "old")
        (scratch / "new").rename(folder)
        mode = settings.stat().st_mode  # they may hold passwords
        write_bytes(settings.resolve(), _switched_on(settings.read_bytes()))
        settings.chmod(mode)
    return folder


def _switched_on(settings: bytes) -> bytes:
    """Changes one line only, since configparser would not write Qt's other values back as they were."""
    line = f"{_PLUGIN}=true\n".encode()
    section = re.search(rb"(?m)^\[PythonPlugins\]\r?\n((?:(?!\[).*\n?)*)", settings)
    if section is None:
        return settings + b"\n[PythonPlugins]\n" + line
    others = re.sub(rf"(?m)^{_PLUGIN}=.*\n?".encode(), b"", section[1])
    return settings[: section.start(1)] + line + others + settings[section.end(1) :]
