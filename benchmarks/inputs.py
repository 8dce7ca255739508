"""The rasters that the speed benchmarks read, cut from or filled with the estate, and built once."""

from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import rasterio
import rasterio.shutil
from measure import WORK, data_folder
from rasterio.enums import Resampling
from rasterio.windows import Window

SIZES = ("clip", "estate", "tiles", "mosaic")
PAPER_SIZE = (64_273, 27_839)
_TILED = {"tiled": True, "blockxsize": 512, "blockysize": 512}
LAYOUTS = {
    "jpeg": {**_TILED, "compress": "jpeg", "photometric": "ycbcr"},
    "deflate": {**_TILED, "compress": "deflate", "predictor": 2, "zlevel": 1},
    "lzw": {"blockysize": 1, "compress": "lzw", "predictor": 2},
}


def estate() -> Path:
    return data_folder() / "palm/estate.tif"


def built(size: str, layout: str) -> Path:
    if (size, layout) == ("estate", "jpeg"):
        return estate()
    path, draft = WORK / f"{size}-{layout}{'.tif' * (size != 'tiles')}", WORK / f"draft-{size}-{layout}"
    if not path.exists():
        # In a process of its own, as the commands that are timed would inherit this one's peak memory.
        with ProcessPoolExecutor(1) as builder:
            builder.submit(_build, size, layout, draft).result()
        draft.replace(path)
    return path


def _build(size: str, layout: str, draft: Path) -> None:
    if size == "clip":
        cut(Window(9000, 9000, 2000, 2000), draft, layout)
    elif size == "tiles":  # apart from one another, so that each is a job of its own
        draft.mkdir(exist_ok=True)
        for number in range(500):
            cut(Window(number % 23 * 960, number // 23 * 960, 512, 512), draft / f"{number}.tif", layout)
    else:
        source = estate() if size == "estate" else repeat(estate(), WORK / "estates.vrt", *PAPER_SIZE)
        with rasterio.Env(GDAL_CACHEMAX=1 << 30, GDAL_TIFF_INTERNAL_MASK=True):
            rasterio.shutil.copy(
                source, draft, driver="GTiff", bigtiff="yes", num_threads="all_cpus", **LAYOUTS[layout]
            )


def coarse_estate(resolution_m: float) -> Path:
    path = WORK / f"estate-{resolution_m}m.tif"
    if not path.exists():
        with rasterio.open(estate()) as source:
            side_px = round(source.width * source.res[0] / resolution_m)
            pixels = source.read(out_shape=(side_px, side_px), resampling=Resampling.average)
            valid = source.read_masks(1, out_shape=(side_px, side_px))
            place = source.crs, source.transform @ rasterio.Affine.scale(source.width / side_px)
        with rasterio.open(path, "w", "GTiff", side_px, side_px, 3, *place, "uint8", **LAYOUTS["deflate"]) as file:
            file.write(pixels)
            file.write_mask(valid)
    return path


def touching_tiles() -> tuple[Path, Path]:
    """A folder of 380 tiles of 512 px that fit together, and one file of the same pixels."""
    folder, path = WORK / "touching", WORK / "touching.tif"
    if not path.exists():
        folder.mkdir(exist_ok=True)
        for row, column in product(range(19), range(20)):
            cut(Window(6000 + 512 * column, 6000 + 512 * row, 512, 512), folder / f"{row}-{column}.tif", "deflate")
        cut(Window(6000, 6000, 512 * 20, 512 * 19), path, "deflate")
    return folder, path


def town_tiles() -> tuple[Path, Path]:
    """The folder of 383 tiles of 256 px, and one file of the same pixels, side by side."""
    folder, path = data_folder() / "urban/train", WORK / "towns.tif"
    tiles = []
    for tile in sorted(folder.glob("*.tif")):
        with rasterio.open(tile) as file:
            tiles.append(file.read((1, 2, 3), boundless=True, window=Window(0, 0, 256, 256)))
            place = file.crs, file.transform
    pixels = np.block([tiles[start : start + 20] for start in range(0, 380, 20)])
    with rasterio.open(path, "w", "GTiff", *pixels.shape[:0:-1], 3, *place, "uint8", **LAYOUTS["deflate"]) as file:
        file.write(pixels)
    return folder, path


def cut(window: Window, path: Path, layout: str) -> None:
    with rasterio.open(estate()) as source:
        place = (source.crs, source.window_transform(window))
        with rasterio.open(
            path, "w", "GTiff", window.width, window.height, 3, *place, "uint8", **LAYOUTS[layout]
        ) as file:
            file.write(source.read(window=window))


def repeat(source: Path, path: Path, width: int, height: int) -> Path:
    """A VRT that fills `width` by `height` with copies of `source`."""
    with rasterio.open(source) as dataset:
        size = f'xSize="{dataset.width}" ySize="{dataset.height}"'
        corners = [(x, y) for y in range(0, height, dataset.height) for x in range(0, width, dataset.width)]
        place = f"<SRS>{dataset.crs}</SRS><GeoTransform>{str(dataset.transform.to_gdal())[1:-1]}</GeoTransform>"
    bands = ""
    for band, colour in enumerate(("Red", "Green", "Blue"), 1):
        copies = "".join(
            f"<SimpleSource><SourceFilename>{escape(str(source))}</SourceFilename><SourceBand>{band}</SourceBand>"
            f'<SrcRect xOff="0" yOff="0" {size}/><DstRect xOff="{x}" yOff="{y}" {size}/></SimpleSource>'
            for x, y in corners
        )
        bands += f'<VRTRasterBand dataType="Byte"><ColorInterp>{colour}</ColorInterp>{copies}</VRTRasterBand>'
    path.write_text(f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{place}{bands}</VRTDataset>')
    return path
