"""Several rasters at once, and damaged rasters."""

import json
import logging
import sys
from itertools import product

import geopandas
import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from helpers import TRANSFORM, cli, f1, listing, write_raster, xy

import geocount
from geocount.options import Length
from geocount.raster import members
from geocount.raster.bands import RGB
from geocount.raster.batch import Batch
from geocount.raster.reader import Resampled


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
    rasterio.shutil.copy(large, tmp_path / "large.png", driver="PNG", zlevel=1)
    opened, open_reader = [], Resampled.open
    expected = geocount.detect(large, resolution="native")
    monkeypatch.setattr("geocount.raster.tiling._MAX_CHUNK_PX", 2_000_000)
    monkeypatch.setattr(Resampled, "open", lambda *arguments: opened.append(1) or open_reader(*arguments))
    assert geocount.detect(tmp_path / "large.png", resolution="native").equals(expected)
    assert len(opened) == 2  # for the samples, and for all the chunks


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


@pytest.mark.parametrize("level", [0, 1, 128, 254])
def test_a_collar_does_not_hide_the_block_under_it(level, scene, clean, tmp_path):
    for name, blank in (("a", np.s_[:, 500:]), ("b", np.s_[:, :400])):
        pixels = scene.pixels.copy()
        pixels[blank] = level
        write_raster(tmp_path / f"{name}.tif", pixels)
    assert np.allclose(xy(geocount.detect(tmp_path)), xy(clean), atol=1e-6, rtol=0)


def test_two_pictures_of_the_same_ground_are_not_joined(ortho, scene, tmp_path):
    with pytest.raises(geocount.GeocountError, match="show the same ground"):
        geocount.detect([write_raster(tmp_path / "elevation.tif", 255 - scene.pixels), ortho])


def with_collar(pixels, flight):
    """About 40% collar, in another shape for each flight."""
    rows, columns = np.mgrid[-1 : 1 : pixels.shape[0] * 1j, -1 : 1 : pixels.shape[1] * 1j]
    imaged = np.hypot(rows, columns) < 0.87 if flight else np.abs(rows) + np.abs(columns) < 1.1
    return pixels * imaged[..., None]


@pytest.mark.parametrize("shift_px", [0, 120])
def test_two_flights_with_wide_collars_are_not_joined(shift_px, scene, tmp_path):
    write_raster(tmp_path / "may.tif", with_collar(scene.pixels, 0))
    place = TRANSFORM @ Affine.translation(shift_px, 0)
    write_raster(tmp_path / "june.tif", with_collar(scene.pixels[::-1], 1), transform=place)
    with pytest.raises(geocount.GeocountError, match="show the same ground"):
        geocount.detect(tmp_path)


def test_two_crops_of_one_picture_are_joined_though_they_share_much(scene, clean, tmp_path):
    write_raster(tmp_path / "a.tif", scene.pixels[:, :700])
    write_raster(tmp_path / "b.tif", scene.pixels[:, 200:], transform=TRANSFORM @ Affine.translation(200, 0))
    assert np.allclose(xy(geocount.detect(tmp_path)), xy(clean), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("dtype", "gains"), [("uint16", (257, 1)), ("uint16", (16, 64)), ("float32", (1 / 255, 1))])
def test_blocks_on_different_scales_each_get_their_own(dtype, gains, scene, clean, tmp_path):
    for left, gain in zip((0, 450), gains, strict=True):
        pixels = scene.pixels[:, left : left + 450].astype(dtype) * gain
        write_raster(tmp_path / f"{left}.tif", pixels, transform=TRANSFORM @ Affine.translation(left, 0))
    assert f1(xy(geocount.detect(tmp_path)), xy(clean), within=1) >= 0.98


def test_a_shaded_block_keeps_the_scale_of_its_neighbour(scene, tmp_path):
    for left, gain in ((0, 20), (450, 10)):
        pixels = scene.pixels[:, left : left + 450].astype("uint16") * gain
        write_raster(tmp_path / f"{left}.tif", pixels, transform=TRANSFORM @ Affine.translation(left, 0))
    batch = Batch(RGB, None, None)
    (mosaic,) = batch.open(batch.sources([str(tmp_path)]), joined=True)
    assert mosaic.blocks[0].ranges == mosaic.blocks[1].ranges


def test_damage_is_noticed_with_logging_turned_off(scene, tmp_path):
    path = overwrite_a_block(write_raster(tmp_path / "a.tif", scene.pixels, compress="jpeg", **TILED))
    logging.disable()
    try:
        with pytest.raises(geocount.GeocountError, match="truncated or damaged"):
            geocount.detect(path)
    finally:
        logging.disable(logging.NOTSET)


def test_damage_in_the_first_of_several_open_blocks_names_that_block(scene, tmp_path, monkeypatch):
    monkeypatch.setattr("geocount.raster.reader._PIECE_BYTES", 1)
    for left in (0, 450):
        place = TRANSFORM @ Affine.translation(left, 0)
        pixels = np.tile(scene.pixels[:, :450], (3, 1, 1))
        write_raster(tmp_path / f"{left}.tif", pixels, transform=place, compress="deflate", **TILED)
    batch = Batch(RGB, None, None)
    (mosaic,) = batch.open(batch.sources([str(tmp_path)]), joined=True)
    overwrite_a_block(tmp_path / "0.tif")
    with pytest.raises(geocount.GeocountError, match=r"\b0\.tif is truncated or damaged"):
        Resampled.at(mosaic, Length(2, "px")).read(mosaic.grid.box)


def test_a_mosaic_of_many_tiles_samples_its_rim_and_reads_them_all(scene, tmp_path, monkeypatch):
    monkeypatch.setattr("geocount.raster.members._INNER_FILES", 2)
    sampled, sample = [], members.sample
    monkeypatch.setattr(members, "sample", lambda header: sampled.append(header) or sample(header))
    pixels = scene.pixels[:400, :400].copy()
    pixels[160:240, 320:] = 255
    for top, left in product(range(0, 400, 80), repeat=2):
        place = TRANSFORM @ Affine.translation(left, top)
        write_raster(tmp_path / f"{top}-{left}.tif", pixels[top : top + 80, left : left + 80], transform=place)
    batch = Batch(RGB, None, None)
    (mosaic,) = batch.open(batch.sources([str(tmp_path)]), joined=True)
    assert len(sampled) == 16 + 2
    patch = Resampled.at(mosaic, Length(1, "px")).read(mosaic.grid.box)
    assert not patch.valid[160:240, 320:].any()
    assert np.array_equal(patch.pixels[:, :300], pixels[:, :300])
