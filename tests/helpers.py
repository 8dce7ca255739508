import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import rasterio
from affine import Affine
from click.testing import CliRunner

from geocount.cli.main import geocount as command
from geocount.points.matching import match
from geocount.synthetic.files import CRS, ORIGIN

PIXEL_M = 0.125
STORED = Path(__file__).with_name("stored") / "model-0.1.safetensors"
TRANSFORM = Affine(PIXEL_M, 0, ORIGIN[0], 0, -PIXEL_M, ORIGIN[1])
GEOCOUNT = [sys.executable, "-m", "geocount"]


def write_raster(path, pixels, *, pixel_m=PIXEL_M, colours=None, descriptions=None, mask=None, **profile):
    """`pixels` is (height, width, bands)."""
    height, width, count = pixels.shape
    transform = Affine(pixel_m, 0, ORIGIN[0], 0, -pixel_m, ORIGIN[1])
    profile = {"driver": "GTiff", "crs": CRS, "transform": transform, **profile}
    with rasterio.open(path, "w", width=width, height=height, count=count, dtype=pixels.dtype, **profile) as file:
        if colours:
            file.colorinterp = [rasterio.enums.ColorInterp[name] for name in colours]
        file.write(pixels.transpose(2, 0, 1))
        if descriptions:
            file.descriptions = descriptions
        if mask is not None:
            file.write_mask(mask)
    return path


def xy(frame):
    return frame.get_coordinates().to_numpy()


def to_map(points_px, transform=TRANSFORM):
    return np.column_stack(transform @ tuple(np.transpose(points_px)))


def layer(points, crs=CRS):
    return geopandas.GeoDataFrame(geometry=geopandas.points_from_xy(*np.transpose(points)), crs=crs)


def area(*shapes, crs=CRS):
    return geopandas.GeoDataFrame(geometry=list(shapes), crs=crs)


def f1(found, truth, within):
    return 2 * len(match(found, truth, within)) / (len(found) + len(truth))


def cli(*arguments):
    """Run a command in this process, which has torch loaded already."""
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def python(code, *arguments, **options):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **options)


def listing(folder):
    return sorted(path.name for path in folder.iterdir())
