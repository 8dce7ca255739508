"""The baseline: decode every pixel of a raster once, with rasterio on two threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import rasterio
from rasterio.windows import Window


def read(windows: list[Window]) -> None:
    with rasterio.open(sys.argv[1]) as dataset:
        for window in windows:
            dataset.read(window=window)


with rasterio.open(sys.argv[1]) as dataset:
    width, height = dataset.width, dataset.height
    across, down = (width, 64) if dataset.block_shapes[0][1] == width else (2048, 2048)
windows = [Window(left, top, across, down) for top in range(0, height, down) for left in range(0, width, across)]
with rasterio.Env(GDAL_CACHEMAX=64 << 20), ThreadPoolExecutor(2) as pool:
    list(pool.map(read, (windows[::2], windows[1::2])))
