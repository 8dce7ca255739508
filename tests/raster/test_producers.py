"""One scene, saved as each producer saves it, gives the same trees and the same training data."""

import logging
import zipfile

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from helpers import CRS, PIXEL_M, STORED, TRANSFORM, f1, layer, to_map, write_raster, xy
from pyproj import Transformer
from rasterio.control import GroundControlPoint
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

import geocount
from geocount.options import Length
from geocount.raster.bands import RGB
from geocount.raster.header import read_header
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import Source
from geocount.training.data.dataset import load_dataset
from geocount.training.data.prepare import prepare

BORDER = 96
SHIFTED = TRANSFORM @ Affine.translation(-BORDER, -BORDER)
RGBA = ["red", "green", "blue", "alpha"]
LOCAL = 'LOCAL_CS["Site grid",UNIT["metre",1],AXIS["Easting",EAST],AXIS["Northing",NORTH]]'


def bordered(pixels, value):
    return np.pad(pixels, ((BORDER, BORDER), (BORDER, BORDER), (0, 0)), constant_values=value)


def with_alpha(pixels, top=255):
    """Noise under a transparent border, so that only the alpha band can tell that it is empty."""
    framed = bordered(np.dstack([pixels, np.full_like(pixels[..., 0], top)]), 0)
    noise = np.random.default_rng(0).integers(20, 200, framed[..., :-1].shape)
    framed[..., :-1] = np.where(framed[..., -1:] > 0, framed[..., :-1], noise)
    return framed


def nir(pixels):
    return 255 - pixels[..., 0] // 2


def copied(driver, suffix, **options):
    def write(path, pixels):
        plain = write_raster(path.with_name("source.tif"), pixels)
        rasterio.shutil.copy(plain, path.with_suffix(suffix), driver=driver, **options)
        return path.with_suffix(suffix)

    return write


def warped(crs):
    def write(path, pixels):
        plain = write_raster(path.with_name("source.tif"), pixels)
        with rasterio.open(plain) as source, WarpedVRT(source, crs=crs, resampling=Resampling.cubic) as view:
            rasterio.shutil.copy(view, path, driver="GTiff")
        return path

    return write


def zipped(path, pixels):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(warped("EPSG:3857")(path, pixels), "export/ortho.tif")
        archive.write(write_raster(path, pixels[..., :1].astype("float32")), "export/dsm.tif")
        archive.writestr("__MACOSX/export/._ortho.tif", "")
    return path.with_suffix(".zip")


def with_overviews(path, pixels):
    with rasterio.open(write_raster(path, pixels, tiled=True), "r+") as file:
        file.build_overviews([2, 4], Resampling.nearest)
    return path


def by_control_points(path, pixels):
    places = [(0, 0), (900, 0), (900, 768), (0, 768), (400, 300)]
    points = [GroundControlPoint(row, column, *TRANSFORM @ (column, row)) for column, row in places]
    return write_raster(path, pixels, transform=None, gcps=points)


def turned(path, pixels):
    turn = Affine.translation(450, 384) @ Affine.rotation(30) @ Affine.translation(-700, -700)
    matrix = np.reshape(Affine.translation(-0.5, -0.5) @ turn @ Affine.translation(0.5, 0.5), (3, 3))[:2]
    pixels = cv2.warpAffine(pixels, matrix, (1400, 1400), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return write_raster(path, pixels, transform=TRANSFORM @ turn)


def tif(change=lambda pixels: pixels, **profile):
    return lambda path, pixels: write_raster(path, change(pixels), **profile)


PRODUCERS = {
    "odm rgba": tif(with_alpha, transform=SHIFTED, colours=RGBA, tiled=True, compress="deflate"),
    "odm multispectral": tif(
        lambda p: with_alpha(np.dstack([p, nir(p), nir(p) // 2]).astype("uint16") * 40, 65535),
        transform=SHIFTED,
        descriptions=["Red", "Green", "Blue", "NIR", "RedEdge", None],
    ),
    "cog": copied("COG", ".tif", blocksize=256),
    "pix4d": tif(with_alpha, transform=SHIFTED, colours=RGBA, compress="lzw", blockysize=1),
    "metashape white": tif(lambda p: bordered(p, 255), transform=SHIFTED),
    "metashape multispectral": tif(
        lambda p: bordered(np.dstack([p[..., ::-1], nir(p) // 2, nir(p)]).astype("uint16") * 30, 65535),
        transform=SHIFTED,
        descriptions=["Blue", "Green", "Red", "Red edge", "NIR"],
    ),
    "dronedeploy zip": zipped,
    "float 0-255, nan": tif(lambda p: bordered(p.astype("float32"), np.nan), transform=SHIFTED),
    "float 0-1, -3.4e38": tif(lambda p: bordered(p / np.float32(255), -3.4e38), transform=SHIFTED, nodata=-3.4e38),
    "float64 reflectance": tif(lambda p: bordered(p / 1500, -10000), transform=SHIFTED, nodata=-10000),
    "int16": tif(lambda p: bordered(p.astype("int16") * 12, -9999), transform=SHIFTED, nodata=-9999),
    "uint16 full": tif(lambda p: p.astype("uint16") * 257),
    "uint16 12-bit": tif(lambda p: p.astype("uint16") * 16),
    "uint16 8-bit": tif(lambda p: p.astype("uint16")),
    "uint16 offset": tif(lambda p: p.astype("uint16") * 20 + 7000),
    "degrees": warped("EPSG:4326"),
    "feet": warped("+proj=utm +zone=28 +south +datum=WGS84 +units=us-ft"),
    "compound": tif(crs=f"{CRS}+5773"),
    "local grid": tif(crs=LOCAL),
    "black collar": tif(lambda p: bordered(p, 0), transform=SHIFTED),
    "black collar, jpeg": tif(
        lambda p: bordered(p, 0), transform=SHIFTED, compress="jpeg", photometric="ycbcr", tiled=True
    ),
    "grey collar": tif(lambda p: bordered(p, 128), transform=SHIFTED),
    "mask": lambda path, p: write_raster(path, with_alpha(p)[..., :3], transform=SHIFTED, mask=with_alpha(p)[..., 3]),
    "nir tagged alpha": tif(lambda p: np.dstack([p, np.where(p[..., 1] > 120, 0, nir(p))]), colours=RGBA),
    "nodata 255": tif(
        lambda p: bordered(np.where(p > 200, 255, p).astype("uint8"), 255), transform=SHIFTED, nodata=255
    ),
    "bgr tags": tif(lambda p: p[..., ::-1], colours=["blue", "green", "red"]),
    "bigtiff": tif(bigtiff="yes", interleave="band"),
    "overviews": with_overviews,
    "vrt": copied("VRT", ".vrt"),
    "jpeg 2000": copied("JP2OpenJPEG", ".jp2"),
    "jpeg, world file": copied("JPEG", ".jpg", worldfile="yes", quality=92),
    "png, world file": copied("PNG", ".png", worldfile="yes"),
    "south up": tif(lambda p: p[::-1], transform=TRANSFORM @ Affine.translation(0, 768) @ Affine.scale(1, -1)),
    "rotated": turned,
    "oblong pixels": tif(lambda p: cv2.resize(p, (1350, 768)), transform=TRANSFORM @ Affine.scale(2 / 3, 1)),
    "control points": by_control_points,
}


@pytest.fixture(scope="module", params=PRODUCERS)
def saved(request, scene, tmp_path_factory):
    path = PRODUCERS[request.param](tmp_path_factory.mktemp("producer") / "kebun sawit ปาล์ม.tif", scene.pixels)
    if request.param == "pix4d":  # rasterio itself refuses a nodata outside the type
        bands = "".join(
            f'<PAMRasterBand band="{n}"><NoDataValue>-10000</NoDataValue></PAMRasterBand>' for n in (1, 2, 3, 4)
        )
        path.with_name(f"{path.name}.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
    return path


def test_detect_finds_the_trees_of_the_clean_file(saved, clean):
    trees = geocount.detect(saved)
    found = xy(trees if trees.crs.is_engineering else trees.to_crs(CRS))
    assert f1(found, xy(clean), within=1) >= 0.98
    assert trees.attrs["summary"]["hectares"] == pytest.approx(clean.attrs["summary"]["hectares"], rel=0.02)


def test_training_sees_its_labels_on_the_same_crowns(saved, scene, tmp_path):
    dataset = load_dataset([str(saved)], layer(to_map(scene.points_px)), "all", None)
    (raster,) = dataset.rasters
    image = Resampled.at(open_mosaic([raster.header]), Length(0.25, "m"))
    (prepared,) = prepare([raster], [image], tmp_path, dataset.dropped)
    assert image.mosaic.band_names[:3] == ("red", "green", "blue")
    assert "alpha" not in image.mosaic.band_names
    assert dataset.spacing == pytest.approx(7.5, abs=0.4)
    assert len(prepared.points_px) >= len(scene.points_px) - 2

    # The colour under every label, and beside it, follows the clean scene's.
    probes_px = np.concatenate([scene.points_px + step for step in ((0, 0), (24, 0), (0, 24))])
    probes_px = probes_px[((probes_px > 16) & (probes_px < (884, 752))).all(axis=1)]
    column, row = image.grid.to_pixels(to_map(probes_px), CRS).astype(int).T
    seen = cv2.blur(prepared.image.read(image.grid.box).pixels[..., :3], (5, 5))[row, column]
    expected = cv2.blur(scene.pixels, (10, 10))[tuple(probes_px.astype(int).T[::-1])]
    assert np.corrcoef(seen.ravel(), expected.ravel())[0, 1] > 0.97


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:3857", "EPSG:4326"])
def test_hectares_are_true_at_60_north(crs, scene, tmp_path):
    to_crs = Transformer.from_crs("EPSG:32633", crs, always_xy=True)
    (left, right), (top, bottom) = to_crs.transform(
        [499_950, 499_950 + 900 * PIXEL_M], [6_651_000, 6_651_000 - 768 * PIXEL_M]
    )
    transform = Affine((right - left) / 900, 0, left, 0, (bottom - top) / 768, top)
    path = write_raster(tmp_path / "north.tif", scene.pixels, crs=crs, transform=transform)
    summary = geocount.detect(path, resolution="25cm").attrs["summary"]
    assert summary["hectares"] == pytest.approx(900 * 768 * PIXEL_M**2 / 1e4, rel=0.005)
    assert summary["resolution_m"] == pytest.approx(0.25, rel=0.01)


def test_a_plain_image_gives_points_where_qgis_draws_it(scene, clean, tmp_path, caplog):
    cv2.imwrite(str(tmp_path / "plain.png"), scene.pixels[..., ::-1])
    trees = geocount.detect(tmp_path / "plain.png", pixel_size="12.5cm")
    assert trees.crs is None
    assert f1(to_map(xy(trees) * (1, -1)), xy(clean), within=0.01) == 1
    assert not caplog.records
    assert geocount.detect(tmp_path / "plain.png", model=STORED).attrs["summary"]["hectares"] is None
    assert "--pixel-size" in caplog.text


def test_a_world_file_alone_is_taken_as_metres(scene, clean, tmp_path, caplog):
    path = copied("PNG", ".png", worldfile="yes")(tmp_path / "a.png", scene.pixels)
    path.with_name("a.png.aux.xml").unlink()
    assert f1(xy(geocount.detect(path)), xy(clean), within=0.01) == 1
    assert "no CRS" in caplog.text


def test_untagged_bands_are_not_guessed(scene, clean, tmp_path):
    pixels = np.dstack([scene.pixels[..., ::-1], nir(scene.pixels), nir(scene.pixels)])
    path = write_raster(tmp_path / "five.tif", pixels.astype("uint16"))
    with pytest.raises(geocount.GeocountError, match="--bands"):
        geocount.detect(path)
    assert f1(xy(geocount.detect(path, bands="3,2,1")), xy(clean), within=0.01) == 1


def test_a_narrow_corridor_still_sets_the_scale(scene, tmp_path):
    pixels = np.zeros((3000, 3000, 3), "uint16")
    pixels[150:350, 150:350] = scene.pixels[:200, :200].astype("uint16") * 16
    trees = geocount.detect(write_raster(tmp_path / "corridor.tif", pixels, compress="lzw", tiled=True))
    assert 2000 < trees.attrs["record"]["rasters"][0]["value_ranges"][0][1] <= 4095


def test_a_white_roof_is_ground_where_there_is_no_white_collar(scene, clean, tmp_path):
    pixels = scene.pixels.copy()
    pixels[300:500, 300:500] = 255
    trees = geocount.detect(write_raster(tmp_path / "roof.tif", pixels))
    assert trees.attrs["summary"]["hectares"] == clean.attrs["summary"]["hectares"]


@pytest.mark.parametrize(("gain", "roof"), [(1 / 2000, 0.75), (1 / 8, 90), (1 / 4, 255)])
def test_a_dark_canopy_beside_a_bright_roof_is_brightened(gain, roof, scene, clean, tmp_path):
    pixels = np.hstack([scene.pixels * gain, roof * np.random.default_rng(0).uniform(0.9, 1, (768, 32, 3))])
    trees = geocount.detect(write_raster(tmp_path / "a.tif", pixels.astype("uint8" if roof == 255 else "float32")))
    assert 0.6 < trees.attrs["record"]["rasters"][0]["value_ranges"][0][1] / (255 * gain) < 1.5
    assert f1(xy(trees), xy(clean), within=1) >= 0.98


def test_a_prj_beside_a_world_file_is_read_and_never_replaced(scene, tmp_path):
    path = copied("PNG", ".png", worldfile="yes")(tmp_path / "a.png", scene.pixels)
    path.with_name("a.png.aux.xml").unlink()
    path.with_suffix(".prj").write_text(rasterio.CRS.from_user_input(CRS).to_wkt(version="WKT1_ESRI"))
    assert geocount.detect(path).crs.to_epsg() == 32728
    with pytest.raises(geocount.GeocountError, match=r"would replace a\.prj"):
        geocount.detect(path, path.with_suffix(".shp"), overwrite=True)


def working_image(path, resolution_m=0.25):
    image = Resampled.at(open_mosaic([read_header(Source(str(path)))], RGB), Length(resolution_m, "m"))
    return image.read(image.grid.box)


JPEG = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}


@pytest.mark.parametrize("sides", [(BORDER, BORDER), (0, 2 * BORDER)])
@pytest.mark.parametrize(
    ("colour", "dtype", "profile"),
    [
        (5, "uint8", JPEG),
        (128, "uint8", JPEG),
        (250, "uint8", JPEG),
        ((255, 0, 255), "uint8", {}),
        (128, "uint16", {}),
        (-9999, "float32", {}),
    ],
)
def test_a_flat_border_of_any_colour_is_not_ground(colour, dtype, profile, sides, scene, tmp_path):
    pixels = np.full((768 + 2 * sides[0], 900 + sum(sides), 3), colour, dtype)
    pixels[sides[0] :, sides[0] :][:768, :900] = scene.pixels.astype(dtype) * (1 if dtype == "uint8" else 16)
    patch = working_image(write_raster(tmp_path / "a.tif", pixels, **profile))
    assert patch.valid.sum() == pytest.approx(450 * 384, rel=0.015)


def test_a_flat_grey_roof_and_a_flat_picture_are_ground(scene, tmp_path):
    pixels = scene.pixels.copy()
    pixels[300:500, 300:500] = 128
    assert working_image(write_raster(tmp_path / "roof.tif", pixels)).valid.all()
    assert working_image(write_raster(tmp_path / "flat.tif", np.full_like(pixels, 128))).valid.all()


def test_a_prj_in_a_zip_gives_the_unit(scene, tmp_path):
    feet = rasterio.CRS.from_user_input("+proj=utm +zone=28 +south +datum=WGS84 +units=ft")
    cv2.imwrite(str(tmp_path / "a.png"), scene.pixels)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.png", "export/a.png")
        archive.writestr("export/a.pgw", "0.5\n0\n0\n-0.5\n1600000\n23000000\n")
        archive.writestr("export/a.PRJ", feet.to_wkt(version="WKT1_ESRI"))
    assert geocount.info(tmp_path / "a.zip")["pixel_m"] == pytest.approx([0.1524, 0.1524], rel=0.002)


def without_blue(pixels):
    """Green, red, red edge and NIR, as the DJI Mavic 3M takes them."""
    return np.dstack([pixels[..., 1], pixels[..., 0], nir(pixels), nir(pixels)]).astype("uint16") * 16


@pytest.mark.parametrize("names", [("Green", "Red", "RedEdge", "NIR"), ("MS_G", "MS_R", "MS_RE", "MS_NIR")])
def test_green_stands_in_for_a_blue_that_the_camera_lacks(names, scene, tmp_path, caplog):
    path = write_raster(tmp_path / "m3m.tif", without_blue(scene.pixels), descriptions=names)
    expected = write_raster(tmp_path / "rgg.tif", scene.pixels[..., [0, 1, 1]].astype("uint16") * 16)
    assert np.array_equal(working_image(path).pixels, working_image(expected).pixels)
    with caplog.at_level(logging.INFO, "geocount"):
        trees = geocount.detect(path)
    assert trees.attrs["record"]["rasters"][0]["bands"] == {"red": 2, "green": 1, "blue": 1}
    assert "no blue band" in caplog.text


def test_unmarked_bands_with_no_blue_are_not_taken_for_rgb(scene, tmp_path):
    path = write_raster(tmp_path / "m3m.tif", without_blue(scene.pixels))
    with pytest.raises(geocount.GeocountError, match=r"too bright to be blue.*2,1,1"):
        geocount.detect(path)
    assert geocount.detect(path, bands="2,1,1").attrs["record"]["rasters"][0]["bands"]["blue"] == 1
