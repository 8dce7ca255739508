"""Reading a large file at a fraction of its size, and from a copy on disk."""

import cv2
import numpy as np
import pytest
import rasterio
import shapely
from helpers import python, write_raster
from rasterio.enums import Resampling

import geocount
from geocount.options import Length
from geocount.raster import windows
from geocount.raster.grid import Box
from geocount.raster.header import read_header
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import Source
from geocount.raster.staged import stage

JPEG = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}


@pytest.fixture(autouse=True)
def small_files_count_as_large(monkeypatch):
    monkeypatch.setattr("geocount.raster.reader._WORTH_REDUCING_PX", 0)


def reduced(path, factor):
    return Resampled.at(open_mosaic([read_header(Source(str(path)))]), Length(factor, "px"))


def whole(image):
    return image.read(image.grid.box)


@pytest.mark.parametrize("factor", [2, 5, 8])
@pytest.mark.parametrize("profile", [JPEG, {**JPEG, "photometric": "rgb"}, {**JPEG, "tiled": False}])
def test_reduced_jpeg_shows_the_same_picture_and_mask(profile, factor, scene, tmp_path):
    pixels = np.tile(scene.pixels, (2, 2, 1))[:1400, :1760]
    mask = np.ones(pixels.shape[:2], bool)
    mask[480:1040, 480:1200] = False
    image = reduced(write_raster(tmp_path / "a.tif", pixels, mask=mask, **profile), factor)
    exact, quick = whole(image), whole(image.through_overview())
    assert image.through_overview().overview.factor == 2 ** int(np.log2(factor))
    assert np.array_equal(quick.valid, exact.valid)
    assert np.abs(quick.pixels.astype(int) - exact.pixels).mean() < (2.5 if factor == 5 else 1)


def test_each_tile_is_decoded_once_until_the_file_changes(scene, tmp_path, monkeypatch):
    decoded, decode = [], windows.decode_reduced
    monkeypatch.setattr(windows, "decode_reduced", lambda *given: decoded.append(decode(*given)) or decoded[-1])
    path = write_raster(tmp_path / "a.tif", scene.pixels, **JPEG)
    first, *_ = [whole(reduced(path, factor).through_overview()) for factor in (4, 5, 7)]
    assert [tile is not None for tile in decoded] == [True] * 4 * 3
    write_raster(path, 255 - scene.pixels, **JPEG)
    assert np.abs(whole(reduced(path, 4).through_overview()).pixels + first.pixels.astype(int) - 255).mean() < 2


@pytest.mark.parametrize("damage", [bytes(512), np.random.default_rng(0).bytes(512), b"\x55" * 512])
def test_a_damaged_jpeg_tile_is_noticed_at_a_reduced_size(damage, scene, tmp_path):
    path = write_raster(tmp_path / "a.tif", np.tile(scene.pixels, (3, 3, 1)), **JPEG)
    with rasterio.open(path) as file:  # one that the samples do not touch
        start = int(file.get_tag_item("BLOCK_OFFSET_1_1", "TIFF", 1))
    with path.open("r+b") as file:
        file.seek(start + 2000)
        file.write(damage)
    image = reduced(path, 4).through_overview()
    with pytest.raises(geocount.GeocountError, match="truncated or damaged"):
        whole(image)


@pytest.mark.parametrize(("made", "used"), [("average", True), ("nearest", False), ("stale", False)])
def test_a_stored_overview_is_used_only_if_it_is_faithful(made, used, tmp_path):
    noise = np.random.default_rng(0).integers(30, 220, (1104, 1304, 3), "uint8")
    path = write_raster(tmp_path / "a.tif", noise, tiled=True, compress="deflate")
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2, 4], Resampling.nearest if made == "nearest" else Resampling.average)
        if made == "stale":
            file.write(noise[::-1].transpose(2, 0, 1))
    image = reduced(path, 8).through_overview()
    assert (image.overview is not None) == used
    if used:
        with rasterio.open(path, OVERVIEW_LEVEL=1) as file:
            stored = cv2.resize(file.read(1), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        assert np.array_equal(whole(image).pixels[..., 0], stored)


def test_a_staged_copy_holds_the_same_pixels_and_only_those_near_the_area(large, tmp_path, monkeypatch):
    monkeypatch.setattr("geocount.raster.staged._SLAB_PX", 1)
    image, box = reduced(large, 1), Box(5000, -20, 5300, 200)
    staged = stage(image, tmp_path / "pixels", shapely.box(*box))
    for ours, expected in zip(staged.read(box), image.read(box), strict=True):
        assert np.array_equal(ours, expected)
    assert staged.valid_at(np.array([(5100.5, 150.5), (9000, 150)])).tolist() == [True, False]
    assert (tmp_path / "pixels").stat().st_size == (300 + 2 * 256) * 300 * 4


def test_reading_rasters_needs_none_of_the_slow_imports(ortho):
    code = """
import sys
import geocount.detection.destination, geocount.raster.staged, geocount.vector.areas
from geocount.raster.batch import Batch
batch = Batch(("red", "green", "blue"), None, None)
batch.open(batch.sources(sys.argv[1:]), joined=True)
print(*{"pandas", "geopandas", "pyogrio", "scipy"} & sys.modules.keys(), end="done")
"""
    assert python(code, ortho).stdout == "done"


@pytest.mark.parametrize("factor", [3, 8, 20])
@pytest.mark.parametrize("tiled", [True, False])
def test_a_file_with_no_overview_is_decoded_once_for_all_readers(factor, tiled, scene, tmp_path, monkeypatch):
    monkeypatch.setattr("geocount.raster.squares._SMALL_PX", 0)
    monkeypatch.setattr("geocount.raster.squares._BAND_BYTES", 1_000_000)
    pixels = np.tile(scene.pixels, (2, 2, 1))[:1403, :1765]
    mask = np.ones(pixels.shape[:2], bool)
    mask[480:1080, 480:1200] = False
    image = reduced(write_raster(tmp_path / "a.tif", pixels, mask=mask, compress="deflate", tiled=tiled), factor)
    exact, quick = whole(image), whole(image.through_overview())
    assert image.through_overview().halvings
    assert (exact.valid == quick.valid).mean() > 0.995
    assert np.abs(exact.pixels.astype(int) - quick.pixels)[exact.valid & quick.valid].mean() < 3

    (tmp_path / "a.tif").unlink()
    assert np.array_equal(image.through_overview().read(Box(7, 9, 50, 60)).pixels, quick.pixels[9:60, 7:50])
