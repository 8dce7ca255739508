"""`geocount qgis`, which needs no QGIS."""

import ast
import configparser
import json
import subprocess
import sys
import zipfile

import pytest
from helpers import cli

import geocount

# Qt's values need not be UTF-8, and configparser would mangle these.
SETTINGS = b"[UI]\r\nstate=@ByteArray(\\0\xff%d)\r\n[PythonPlugins]\r\ngeocount=false\r\nb=true\r\n[z]\r\ngeocount=1"


def profile(home, name, settings, version=3):
    path = home / "profiles" / name / "QGIS" / f"QGIS{version}.ini"
    path.parent.mkdir(parents=True)
    path.write_bytes(settings)
    return path


def test_it_installs_in_the_profile_that_qgis_starts_with_and_changes_one_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("QGIS_CUSTOM_CONFIG_PATH", str(tmp_path))
    unused, settings = profile(tmp_path, "default", b""), profile(tmp_path, "sítio", SETTINGS)
    (tmp_path / "profiles/profiles.ini").write_text("[core]\ndefaultProfile=s\\xedtio\n")
    settings.chmod(0o600)
    plugin = tmp_path / "profiles/sítio/python/plugins/geocount"
    plugin.mkdir(parents=True)
    (plugin / "from_an_older_release.py").touch()

    assert str(plugin) in cli("qgis").stdout
    assert settings.read_bytes() == SETTINGS.replace(b"geocount=false\r\n", b"geocount=true\n")
    assert settings.stat().st_mode & 0o777 == 0o600
    assert unused.read_bytes() == b""
    assert [path.name for path in plugin.parent.iterdir()] == ["geocount"]
    assert not (plugin / "from_an_older_release.py").exists()
    # The plugin's folder is named geocount too, and must not be taken for the program.
    command = [*json.loads((plugin / "command.json").read_text()), "--version"]
    assert geocount.__version__ in subprocess.check_output(command, cwd=plugin.parent, text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep profiles elsewhere")
def test_it_finds_qgis_3_and_4_or_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.delenv("QGIS_CUSTOM_CONFIG_PATH", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    result = cli("qgis")
    assert result.exit_code == 1
    assert "start QGIS once" in result.stderr

    files = [profile(tmp_path / f"QGIS/QGIS{version}", "default", b"[UI]\na=1", version) for version in (3, 4)]
    assert len(geocount.qgis()["installed"]) == 2
    assert {path.read_bytes() for path in files} == {b"[UI]\na=1\n[PythonPlugins]\ngeocount=true\n"}


def test_the_zip_holds_one_folder_that_needs_only_qgis_and_python_3_9(tmp_path):
    path = tmp_path / "plugin.zip"
    assert cli("qgis", "-o", path).exit_code == 0
    assert "already exists" in cli("qgis", "-o", path).stderr
    assert "end it with .zip" in cli("qgis", "-o", tmp_path / "plugin").stderr
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    assert {name.rpartition("/")[0] for name in files} == {"geocount"}
    metadata = configparser.ConfigParser()
    metadata.read_string(files["geocount/metadata.txt"])
    assert metadata["general"]["version"] == geocount.__version__
    assert f"geocount/{metadata['general']['icon']}" in files

    imported = set()
    for source in (text for name, text in files.items() if name.endswith(".py")):
        for node in ast.walk(ast.parse(source, feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    assert {name.split(".")[0] for name in imported} - sys.stdlib_module_names == {"qgis"}
