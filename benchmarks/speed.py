"""Time and memory of whole commands: python benchmarks/speed.py [estate] [points] [refusals] [mosaics]

"mosaics" builds 6 GB of rasters in build/benchmarks, once.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import rasterio
import rasterio.shutil
from measure import GEOCOUNT, data_folder, decode, geocount, header, row, timed

WORK = Path("build/benchmarks").absolute()
PAPER_SIZE = (64_273, 27_839)
LAYOUTS = {
    "tiled JPEG": {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "jpeg", "photometric": "ycbcr"},
    "LZW in one-row strips": {"blockysize": 1, "compress": "lzw", "predictor": 2},
}


def estate() -> None:
    raster, output = data_folder() / "palm/estate.tif", WORK / "trees.gpkg"
    baseline = decode(raster, 5)
    api = "import sys, geocount; geocount.detect(*sys.argv[1:], overwrite=True)"
    header("Estate, 495 megapixels", "Seconds", "Times the decode", "Peak MB")
    for name, run in {
        "Decode only": baseline,
        "`geocount detect`": geocount("detect", raster, "-o", output, repeats=5),
        "`geocount.detect()`": timed(sys.executable, "-c", api, raster, output, repeats=5),
    }.items():
        row(name, f"{run.seconds:.1f}", f"{run.seconds / baseline.seconds:.1f}", f"{run.peak_mb:,.0f}")
    small = geocount("detect", data_folder() / "unlabelled/orchard.tif", "-o", output, repeats=3)
    tiles = geocount("detect", data_folder() / "urban/train", "-o", f"{WORK}/tiles/")
    header("Command", "Seconds", "Peak MB")
    for name, run in {
        "`geocount --help`": timed(*GEOCOUNT, "--help", repeats=5),
        "`detect`, 4 megapixels": small,
        f"`detect`, {len(tiles.result['rasters'])} small tiles to a file each": tiles,
    }.items():
        row(name, f"{run.seconds:.2f}", f"{run.peak_mb:,.0f}")


def points() -> None:
    from geocount.vector.writing import FORMATS, point_frame, write_layer

    rng = np.random.default_rng(0)
    lattice = np.mgrid[:1000, :1000].reshape(2, -1).T * 8.0 + (500_000, 300_000)
    for name in ("found", "labels"):
        places = (lattice + rng.normal(0, 0.6, lattice.shape))[rng.random(len(lattice)) > 0.02]
        places = np.concatenate([places, rng.uniform(lattice[0], lattice[-1], (len(lattice) - len(places), 2))])
        frame = point_frame(places, "EPSG:32647", id=np.arange(len(places)), score=rng.random(len(places)).round(4))
        write_layer(frame, WORK / f"{name}.gpkg")
    header("A million points", "Seconds")
    for suffix in FORMATS:
        started = time.perf_counter()
        write_layer(frame, WORK / f"million{suffix}")
        row(f"Write `{suffix}`", f"{time.perf_counter() - started:.1f}")
    for within in ("2m", "6m"):
        run = geocount("evaluate", WORK / "found.gpkg", WORK / "labels.gpkg", "--within", within)
        row(f"`evaluate --within {within}`, trees 8 m apart", f"{run.seconds:.1f}")


def refusals() -> None:
    """False headers, with the process held to 1 GB."""
    with rasterio.open(
        WORK / "false.tif",
        "w",
        "GTiff",
        3_000_000,
        3_000_000,
        3,
        dtype="uint8",
        transform=rasterio.Affine.scale(0.05, -0.05),
        sparse_ok=True,
        tiled=True,
        blockxsize=16_384,
        blockysize=16_384,
        bigtiff="yes",
    ):
        pass
    (WORK / "false.safetensors").write_bytes((2**40).to_bytes(8, "little") + b"{}")
    orchard = data_folder() / "unlabelled/orchard.tif"
    header("Refused under a 1 GB cap", "Seconds")
    for name, arguments in {
        "A raster that claims 9 terapixels": [WORK / "false.tif"],
        "A model that claims a 1 TB header": [orchard, "--model", WORK / "false.safetensors"],
    }.items():
        started = time.perf_counter()
        result = subprocess.run(
            [*GEOCOUNT, "detect", *arguments, "-o", WORK / "refused.gpkg"],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
        )
        if not result.stderr.startswith("Error:"):
            sys.exit(result.stderr)
        row(name, f"{time.perf_counter() - started:.1f}")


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


def mosaics() -> None:
    width, height = PAPER_SIZE
    header("Mosaic", "Megapixels", "Trees", "Seconds", "ms per megapixel", "Times the decode", "Peak MB")
    for name, layout in LAYOUTS.items():
        path = WORK / f"mosaic-{layout['compress']}.tif"
        if not path.exists():
            source = repeat(data_folder() / "palm/estate.tif", WORK / "estates.vrt", width, height)
            with rasterio.Env(GDAL_CACHEMAX=1 << 30):
                rasterio.shutil.copy(source, WORK / "draft.tif", bigtiff="yes", num_threads="all_cpus", **layout)
            (WORK / "draft.tif").replace(path)
        baseline_s = decode(path, 3).seconds
        for copies, raster in ((1, path), (10, repeat(path, path.with_suffix(".vrt"), 2 * width, 5 * height))):
            run, megapixels = geocount("detect", raster, "-o", WORK / "trees.gpkg"), copies * width * height / 1e6
            row(
                name if copies == 1 else "VRT of ten of those",
                f"{megapixels:,.0f}",
                f"{run.result['count']:,}",
                f"{run.seconds:.1f}",
                f"{1000 * run.seconds / megapixels:.1f}",
                f"{run.seconds / baseline_s / copies:.1f}",
                f"{run.peak_mb:,.0f}",
            )


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    parts = {part.__name__: part for part in (estate, points, refusals, mosaics)}
    for name in sys.argv[1:] or parts:
        parts[name]()
