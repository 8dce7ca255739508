"""The rasters that the speed benchmarks read, cut from or filled with the estate, and built once."""

from pathlib import Path
from xml.sax.saxutils import escape

import rasterio
import rasterio.shutil
from measure import WORK, data_folder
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
    if path.exists():
        return path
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
    return draft.replace(path)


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
