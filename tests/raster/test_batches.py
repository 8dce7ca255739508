"""Several rasters at once, damaged rasters, and URLs."""

import json
import re
import sys
from subprocess import PIPE, Popen

import geopandas
import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from helpers import TRANSFORM, cli, f1, listing, write_raster, xy

import geocount


def split(scene, folder, overlap=0):
    folder.mkdir()
    for name, (left, top, right, bottom) in {
        "a": (0, 0, 451, 333),
        "b": (451, 0, 900, 333),
        "c": (0, 333, 900, 768),
    }.items():
        pixels = scene.pixels[top : bottom + overlap, left : right + overlap]
        write_raster(folder / f"{name}.tif", pixels, transform=TRANSFORM @ Affine.translation(left, top))
    return folder


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    return path


@pytest.mark.parametrize("overlap", [0, 70])
def test_blocks_of_a_mosaic_give_the_trees_of_the_whole(overlap, scene, clean, tmp_path):
    trees = geocount.detect(split(scene, tmp_path / "blocks", overlap))
    assert np.allclose(xy(trees), xy(clean), atol=1e-6, rtol=0)
    assert trees.attrs["summary"]["hectares"] == clean.attrs["summary"]["hectares"]


def test_a_block_on_other_pixels_joins_too(scene, clean, tmp_path):
    import cv2

    folder = split(scene, tmp_path / "blocks")
    transform = TRANSFORM @ Affine.translation(0, 333) @ Affine.scale(1.5)
    write_raster(
        folder / "c.tif", cv2.resize(scene.pixels[333:], (600, 290), interpolation=cv2.INTER_AREA), transform=transform
    )
    assert f1(xy(geocount.detect(folder)), xy(clean), within=1) >= 0.98


def test_a_folder_output_gets_one_file_each_even_for_equal_names(ortho, clean, tmp_path):
    for site in ("north", "south"):
        (tmp_path / site).mkdir()
        (tmp_path / site / "odm.tif").write_bytes(ortho.read_bytes())
    trees = geocount.detect([tmp_path / "north", tmp_path / "south", ortho], f"{tmp_path}/out/")
    assert [name for name in listing(tmp_path / "out") if "qml" not in name] == [
        "north_odm.gpkg",
        "ortho.gpkg",
        "south_odm.gpkg",
    ]
    assert list(trees["raster"].value_counts()) == [len(clean)] * 3


@pytest.mark.parametrize("output", ["out/", "out.gpkg"])
def test_bad_files_do_not_stop_a_batch(output, scene, tmp_path):
    folder = split(scene, tmp_path / "blocks")
    truncate(folder / "b.tif")
    (folder / "d.tif").write_text("not an image")
    result = cli("detect", folder, "-o", f"{tmp_path}/{output}", "--json")
    summary = json.loads(result.stdout)
    assert result.exit_code == 1
    assert sorted(failure["raster"][-5:] for failure in summary["failed"]) == ["b.tif", "d.tif"]
    assert summary["hectares"] == pytest.approx(1.08 - 449 * 333 / 64e4, rel=0.01)
    assert sum(len(geopandas.read_file(each["output"])) for each in summary["rasters"]) == summary["count"] > 50


def overwrite_a_block(path):
    """Damage that the samples taken on opening do not touch."""
    with rasterio.open(path) as file:
        start, size = (int(file.get_tag_item(f"BLOCK_{item}_1_1", "TIFF", 1)) for item in ("OFFSET", "SIZE"))
    content = bytearray(path.read_bytes())
    content[start + size // 3 : start + size] = bytes(size - size // 3)
    path.write_bytes(content)
    return path


def lose_a_source(path):
    rasterio.shutil.copy(path, path.with_suffix(".vrt"), driver="VRT")
    path.unlink()
    return path.with_suffix(".vrt")


TILED = {"tiled": True, "blockxsize": 128, "blockysize": 128}


@pytest.mark.parametrize(
    ("name", "profile", "damage"),
    [
        ("raw.tif", {}, truncate),
        ("lzw.tif", {"compress": "lzw"}, truncate),
        ("deflate.tif", {"compress": "deflate", **TILED}, overwrite_a_block),
        ("jpeg.tif", {"compress": "jpeg", **TILED}, overwrite_a_block),
        ("plain.jpg", {"driver": "JPEG"}, truncate),
        ("plain.png", {"driver": "PNG"}, truncate),
        ("wavelet.jp2", {"driver": "JP2OpenJPEG"}, truncate),
        ("gone.tif", TILED, lose_a_source),
    ],
)
def test_damage_is_an_error_that_names_the_file_and_window(name, profile, damage, scene, tmp_path):
    path = damage(write_raster(tmp_path / name, scene.pixels, **profile))
    before = listing(tmp_path)
    with pytest.raises(geocount.GeocountError, match=rf"{path.name} is truncated or damaged in columns \d+-\d+, rows"):
        geocount.detect(path, tmp_path / "t.gpkg")
    assert listing(tmp_path) == before


def test_a_large_png_is_not_decoded_for_each_chunk_and_gives_the_same_trees(large, tmp_path, monkeypatch):
    from geocount.raster.reader import Resampled

    rasterio.shutil.copy(large, tmp_path / "large.png", driver="PNG", zlevel=1)
    opened, open_reader = [], Resampled.open
    expected = geocount.detect(large, resolution="native")
    monkeypatch.setattr("geocount.raster.tiling._MAX_CHUNK_PX", 2_000_000)
    monkeypatch.setattr(Resampled, "open", lambda *arguments: opened.append(1) or open_reader(*arguments))
    assert geocount.detect(tmp_path / "large.png", resolution="native").equals(expected)
    assert len(opened) == 2  # for the samples, and for all the chunks


SERVER = """
import http.server, pathlib, re, sys
content = pathlib.Path(sys.argv[1]).read_bytes()

class Ranges(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith("/ortho.tif?"):
            return self.send_error(404)
        start, end = map(int, re.findall(r"\\d+", self.headers.get("Range", f"0-{len(content)}")))
        part = content[start : end + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", len(part))
        self.end_headers()
        if self.command == "GET":
            print("sent", len(part), flush=True)
            self.wfile.write(part)
    do_HEAD = do_GET
    def log_message(self, *_): pass

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
print(server.server_port, flush=True)
server.serve_forever()
"""


def test_a_url_is_read_by_range_and_its_key_stays_private(large, tmp_path):
    import shapely
    from helpers import ORIGIN, area

    corner = area(shapely.box(ORIGIN[0], ORIGIN[1] - 60, ORIGIN[0] + 60, ORIGIN[1]))
    with Popen([sys.executable, "-c", SERVER, large], stdout=PIPE, text=True) as server:
        try:
            address = f"http://127.0.0.1:{int(server.stdout.readline())}"
            trees = geocount.detect(f"{address}/ortho.tif?key=secret", tmp_path / "t.gpkg", area=corner)
            missing = cli("detect", f"{address}/gone.tif?key=secret", "-o", tmp_path / "u.gpkg")
        finally:
            server.kill()
        sent = sum(map(int, re.findall(r"\d+", server.stdout.read())))
    assert len(trees) > 20
    assert trees.equals(geocount.detect(large, area=corner))
    assert 0 < sent < large.stat().st_size / 2
    assert "404" in missing.stderr
    assert b"secret" not in (tmp_path / "t.gpkg").read_bytes() + repr(trees.attrs).encode() + missing.stderr_bytes


@pytest.mark.skipif(sys.platform == "win32", reason="lowers a POSIX limit")
def test_a_mosaic_of_more_tiles_than_can_be_open_at_once(scene, clean, tmp_path):
    import resource

    for top in range(0, 768, 48):
        for left in range(0, 900, 50):
            place = TRANSFORM @ Affine.translation(left, top)
            write_raster(
                tmp_path / f"{top}-{left}.tif", scene.pixels[top : top + 48, left : left + 50], transform=place
            )
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        assert np.allclose(xy(geocount.detect(tmp_path)), xy(clean), atol=1e-6, rtol=0)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("level", [0, 1, 254])
def test_a_collar_does_not_hide_the_block_under_it(level, scene, clean, tmp_path):
    for name, blank in (("a", np.s_[:, 500:]), ("b", np.s_[:, :400])):
        pixels = scene.pixels.copy()
        pixels[blank] = level
        write_raster(tmp_path / f"{name}.tif", pixels)
    assert np.allclose(xy(geocount.detect(tmp_path)), xy(clean), atol=1e-6, rtol=0)


def test_two_pictures_of_the_same_ground_are_not_joined(ortho, scene, tmp_path):
    with pytest.raises(geocount.GeocountError, match="show the same ground"):
        geocount.detect([write_raster(tmp_path / "elevation.tif", 255 - scene.pixels), ortho])
