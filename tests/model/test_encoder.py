"""Fetching the large model's encoder, from a stand-in for the hub on loopback."""

import http.server
import json
import os
import socket
import subprocess
import threading

import pytest
from helpers import GEOCOUNT, cli, python

from geocount.model import foundation

FETCH = """
import logging, sys, geocount
from geocount.model.foundation import find_encoder
logging.basicConfig(level="INFO", format="%(message)s")
fractions = []
try:
    path = find_encoder(geocount.Progress(lambda event: fractions.append(event.fraction)), 30)
    print(path.stat().st_size, len(set(fractions)))
except geocount.GeocountError as error:
    sys.exit(str(error))
"""


def online(tmp_path, port):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "GEOCOUNT_MODEL"))}
    return environment | {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path / "hub")}


@pytest.fixture
def hub(encoder):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append((self.command, self.headers))
            self.send_response(200)
            self.send_header("X-Repo-Commit", self.path.split("/")[-2])
            self.send_header("ETag", foundation.SHA256)
            self.send_header("Content-Length", len(self.server.content))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(self.server.content)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.requests = encoder.read_bytes(), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_download_is_announced_anonymous_checked_and_made_once(hub, tmp_path):
    environment, sound = online(tmp_path, hub.server_port) | {"HF_TOKEN": "hf_secret"}, hub.content
    hub.content = b"x" + sound[1:]
    assert "does not match its checksum" in python(FETCH, env=environment).stderr

    hub.content = sound
    done = python(FETCH, env=environment, check=True)
    size, steps = map(int, done.stdout.split())
    assert (size, steps > 3) == (len(sound), True)
    assert "Downloading the large model's encoder" in done.stderr
    assert not any("secret" in str(headers) for _, headers in hub.requests)

    hub.requests.clear()
    assert (python(FETCH, env=environment, check=True).stderr, hub.requests) == ("", [])


def test_a_hub_that_never_answers_leaves_the_count_to_the_bundled_model(ortho, clean, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        command = [*GEOCOUNT, "detect", ortho, "-o", tmp_path / "t.gpkg", "--json"]
        done = subprocess.run(
            command, env=online(tmp_path, silent.getsockname()[1]), capture_output=True, text=True, timeout=120
        )
    summary = json.loads(done.stdout)
    assert (summary["count"], summary["cross_checked"], summary["counted_by"]) == (len(clean), False, {"bundled": 100})
    assert "not cross-checked" in done.stderr


@pytest.mark.parametrize("switch", [{"HF_HUB_OFFLINE": "1"}, {"GEOCOUNT_MODEL": "bundled"}])
def test_offline_means_no_request(switch, hub, ortho, clean, tmp_path):
    code = "import sys, geocount; print(len(geocount.detect(sys.argv[1])))"
    done = python(code, ortho, env=online(tmp_path, hub.server_port) | switch, check=True)
    assert (int(done.stdout), hub.requests) == (len(clean), [])


def test_the_encoder_is_read_from_a_named_folder(encoder, ortho, tmp_path, monkeypatch):
    monkeypatch.setenv("GEOCOUNT_ENCODER", str(tmp_path))
    result = cli("detect", ortho, "-o", tmp_path / "t.gpkg", "--model", "large")
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert f"{tmp_path / 'model.safetensors'} does not exist" in result.stderr
    (tmp_path / "model.safetensors").symlink_to(encoder)
    assert cli("detect", ortho, "-o", tmp_path / "t.gpkg", "--model", "large").exit_code == 0
