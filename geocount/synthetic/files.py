"""A rendered plantation as the files that a survey would give."""

from pathlib import Path

import rasterio
from affine import Affine

from geocount.files import scratch_beside
from geocount.raster.grid import apply
from geocount.synthetic.plantation import Plantation
from geocount.vector.writing import point_frame, write_layer

# Open sea in the South Atlantic, so that a rendered scene is never taken for anyone's real ground.
CRS = "EPSG:32728"
ORIGIN = (400_000.0, 7_000_000.0)


def save_plantation(scene: Plantation, path: Path, pixel_m: float, origin: tuple[float, float] = ORIGIN) -> None:
    """Write a GeoTIFF at `path`, and its trees beside it as a GeoPackage of the same stem."""
    transform = Affine(pixel_m, 0, origin[0], 0, -pixel_m, origin[1])
    height, width, count = scene.pixels.shape
    layout = {"tiled": True, "compress": "deflate", "photometric": "rgb"}
    with scratch_beside(path) as folder:
        with rasterio.open(
            folder / path.name, "w", "GTiff", width, height, count, CRS, transform, "uint8", **layout
        ) as file:
            file.write(scene.pixels.transpose(2, 0, 1))
        (folder / path.name).replace(path)
    write_layer(point_frame(apply(transform, scene.points_px), CRS), path.with_suffix(".gpkg"))
