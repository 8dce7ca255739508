"""Tree heights from elevation models."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import write_raster
from plantings import as_layer, halves, plant
from rasterio import shutil as raster_files
from rasterio.vrt import WarpedVRT

import geocount
from geocount.synthetic.files import ORIGIN

TREES = plant("triangular", 64, size=18).trees
HEIGHT_M = np.random.default_rng(0).uniform(6, 14, len(TREES))


def model(pixel_m, *, canopy=True, ground=True, crown_m=8):
    """Domes on a hillside that rises by one in four, with a fold in it."""
    axis = np.arange(-110, 110, pixel_m) + pixel_m / 2
    places = axis - 1j * axis[:, None]

    def level(at):
        return ground * (320 + 0.25 * at.real + 4 * np.sin(at.imag / 30))

    values = level(places)
    for tree, height_m in zip(TREES[: canopy * len(TREES)], HEIGHT_M, strict=False):
        near = np.abs(places - tree) < crown_m / 2
        dome = level(tree) + height_m * (1 - 0.5 * (np.abs(places[near] - tree) / (crown_m / 2)) ** 2)
        values[near] = np.maximum(values[near], dome)
    return values[..., None].astype(np.float32), Affine(pixel_m, 0, ORIGIN[0] - 110, 0, -pixel_m, ORIGIN[1] + 110)


def saved(path, pixel_m, **choices):
    values, transform = model(pixel_m, **choices)
    return write_raster(path, values, transform=transform)


@pytest.fixture(scope="module")
def surface(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("heights") / "dsm.tif", 0.5)


def errors_m(**options):
    return np.abs(geocount.survey(as_layer(TREES), **options).trees["height_m"] - HEIGHT_M)


def test_a_surface_and_a_terrain_on_any_grid(surface, tmp_path):
    with rasterio.open(saved(tmp_path / "a.tif", 2, canopy=False)) as terrain, WarpedVRT(terrain, crs=4326) as warped:
        raster_files.copy(warped, tmp_path / "dtm.tif")
    assert errors_m(heights=surface, terrain=tmp_path / "dtm.tif").quantile(0.95) < 0.3
    result = geocount.survey(as_layer(TREES), heights=surface, terrain=tmp_path / "dtm.tif", blocks=halves())
    west = np.median(HEIGHT_M[TREES.real < 0])
    assert (result.blocks["height_m"][0], result.summary["height_m"]) == pytest.approx(
        (west, np.median(HEIGHT_M)), abs=0.1
    )


def test_the_ground_is_found_between_the_trees(surface):
    assert errors_m(heights=surface).quantile(0.95) < 0.5


def test_a_canopy_height_model_is_taken_as_it_is(tmp_path):
    assert errors_m(heights=saved(tmp_path / "chm.tif", 1, ground=False, crown_m=10.5)).quantile(0.95) < 0.3


def test_feet_and_nodata(tmp_path):
    values, transform = model(0.5)
    values /= 0.3048
    values[:, :160] = -9999
    with rasterio.open(write_raster(tmp_path / "dsm.tif", values, transform=transform), "r+") as raster:
        raster.units = ["ft"]
    errors = errors_m(heights=tmp_path / "dsm.tif")
    assert errors[TREES.real < -34].isna().all()
    assert errors[TREES.real > -30].quantile(0.95) < 0.5


def test_a_wrong_model_is_named(surface, ortho, tmp_path):
    terrain = saved(tmp_path / "dtm.tif", 2, canopy=False)
    far = write_raster(tmp_path / "far.tif", model(4)[0], transform=Affine(4, 0, 5e5, 0, -4, 7e6))
    for options, message in (
        ({"heights": ortho}, "is a picture"),
        ({"terrain": terrain}, "as --heights too"),
        ({"heights": terrain, "terrain": surface}, "swap the two"),
        ({"heights": far}, "far.tif has no value at any tree"),
    ):
        with pytest.raises(geocount.GeocountError, match=message):
            geocount.survey(as_layer(TREES), **options)


def test_the_ground_is_found_up_to_the_uphill_edge_of_a_model(tmp_path):
    values, transform = model(0.5)
    raster = write_raster(tmp_path / "dsm.tif", values[:, :260], transform=transform)
    assert errors_m(heights=raster)[(TREES.real > 5) & (TREES.real < 18)].max() < 1
