"""Rasters on a web server, which may be busy, break off or stall."""

import re
import sys
import time
from contextlib import contextmanager
from subprocess import PIPE, Popen

import numpy as np
import pytest
import rasterio
import shapely
from helpers import CRS, ORIGIN, area, cli, write_raster

import geocount
from geocount.options import Length
from geocount.raster.header import read_header
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import Source

# Serves a folder by range. Those requests for a .tif whose numbers are given meet the fault.
SERVER = """
import http.server, itertools, pathlib, re, sys, time
folder, fault, faulty, numbers = pathlib.Path(sys.argv[1]), sys.argv[2], set(map(int, sys.argv[3:])), itertools.count()

class Ranges(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = folder / self.path[1:].partition("?")[0]
        if not path.is_file():
            return self.send_error(404)
        trouble = fault if path.suffix == ".tif" and next(numbers) in faulty else None
        if trouble:
            print("fault", flush=True)
        if trouble == "busy":
            return self.send_error(503)
        if trouble in ("stall", "hang up"):
            return time.sleep(600 if trouble == "stall" else 0)
        content = path.read_bytes()
        start, end = map(int, re.findall(r"\\d+", self.headers.get("Range", f"0-{len(content)}")))
        part = content[start : end + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", len(part))
        self.end_headers()
        if self.command == "GET":
            print("sent", len(part), flush=True)
            self.wfile.write(part[: len(part) // 2] if trouble == "break off" else part)
    do_HEAD = do_GET
    def log_message(self, *_): pass

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
print(server.server_port, flush=True)
server.serve_forever()
"""


@contextmanager
def serving(folder, fault="", faulty=()):
    """Gives the server's address, and a list that holds its log afterwards."""
    log = []
    with Popen([sys.executable, "-c", SERVER, folder, fault, *map(str, faulty)], stdout=PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}", log
        finally:
            server.kill()
        log += server.stdout.read().splitlines()


def pixels_of(location):
    image = Resampled.at(open_mosaic([read_header(Source(str(location)))]), Length(0.25, "m"))
    return image.read(image.grid.box).pixels


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("geocount.raster.sources._RETRY_WAITS_S", (0, 0))
    for name, value in (("GDAL_HTTP_LOW_SPEED_TIME", "1"), ("GDAL_HTTP_RETRY_DELAY", "0.01")):
        monkeypatch.setitem(geocount.raster.sources._NETWORK_OPTIONS, name, value)


def test_a_url_is_read_by_range_and_its_key_stays_private(large, tmp_path):
    corner = area(shapely.box(ORIGIN[0], ORIGIN[1] - 60, ORIGIN[0] + 60, ORIGIN[1]))
    with serving(large.parent) as (address, log):
        trees = geocount.detect(f"{address}/large.tif?key=secret", tmp_path / "t.gpkg", area=corner)
        missing = cli("detect", f"{address}/gone.tif?key=secret", "-o", tmp_path / "u.gpkg")
    assert len(trees) > 20
    assert trees.equals(geocount.detect(large, area=corner))
    assert 0 < sum(map(int, re.findall(r"\d+", " ".join(log)))) < large.stat().st_size / 2
    assert "404" in missing.stderr
    assert b"secret" not in (tmp_path / "t.gpkg").read_bytes() + repr(trees.attrs).encode() + missing.stderr_bytes


@pytest.mark.parametrize(
    ("fault", "faulty"),
    [("busy", (0, 2, 5, 6)), ("hang up", (0, 4)), ("break off", (1, 5)), ("stall", (0,)), ("stall", (3,))],
)
def test_a_flaky_server_gives_the_same_pixels(fault, faulty, ortho, impatient):
    with serving(ortho.parent, fault, faulty) as (address, log):
        assert np.array_equal(pixels_of(f"{address}/ortho.tif"), pixels_of(ortho))
    assert log.count("fault") == len(faulty)


@pytest.mark.parametrize(("fault", "first"), [("busy", 0), ("break off", 3), ("stall", 0)])
def test_a_server_that_stays_down_is_an_error_soon(fault, first, ortho, impatient):
    started = time.monotonic()
    with serving(ortho.parent, fault, range(first, 999)) as (address, _):  # noqa: SIM117
        with pytest.raises(geocount.GeocountError, match=r"ortho\.tif (cannot be opened|could not be read)"):
            pixels_of(f"{address}/ortho.tif")
    assert time.monotonic() - started < 40


def test_a_prj_on_the_server_is_read(scene, tmp_path):
    write_raster(tmp_path / "a.tif", scene.pixels, crs=None)
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_user_input(CRS).to_wkt(version="WKT1_ESRI"))
    with serving(tmp_path) as (address, _):
        assert "UTM zone 28S" in geocount.info(f"{address}/a.tif")["crs"]
