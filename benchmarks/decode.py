"""The baseline: decode every pixel of a raster, or of a folder of them, once, with rasterio on two threads."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rasterio
from rasterio.windows import Window


def read(path: Path, windows: list[Window | None]) -> None:
    with rasterio.open(path) as dataset:
        for window in windows:
            dataset.read(window=window)


def halves(path: Path) -> list[tuple[Path, list[Window | None]]]:
    with rasterio.open(path) as dataset:
        width, height = dataset.width, dataset.height
        across, down = (width, 64) if dataset.block_shapes[0][1] == width else (2048, 2048)
    windows = [Window(left, top, across, down) for top in range(0, height, down) for left in range(0, width, across)]
    return [(path, windows[::2]), (path, windows[1::2])]


source = Path(sys.argv[1])
jobs = [(path, [None]) for path in source.glob("*.tif")] if source.is_dir() else halves(source)
with rasterio.Env(GDAL_CACHEMAX=64 << 20), ThreadPoolExecutor(2) as pool:
    list(pool.map(read, *zip(*jobs, strict=True)))
