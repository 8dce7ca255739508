"""What a raster file says about itself, checked against our limits."""

import logging
import math
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

import numpy as np
from pyproj.exceptions import CRSError
from rasterio.enums import MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT

from geocount.files import digest
from geocount.raster.grid import LON_LAT, PLAIN, Grid, ground_size_m, horizontal
from geocount.raster.sources import (
    RasterError,
    Source,
    change_stamp,
    connect,
    is_raster_name,
    open_dataset,
    read_projection,
    with_retries,
)

logger = logging.getLogger(__name__)

MAX_SIDE_PX = 2_000_000
MAX_PIXELS = 200_000_000_000
MAX_BANDS = 512
MAX_BLOCK_BYTES = 2**30
# No imagery of trees has pixels of a tenth of a millimetre, so smaller ones are in degrees.
_SMALLEST_PIXEL_M = 1e-4


@dataclass(frozen=True)
class Header:
    """`grid` is where the file's pixels are read; if `warped`, GDAL resamples them onto it."""

    source: Source
    grid: Grid
    warped: bool
    dtype: str
    colours: tuple[str, ...]
    descriptions: tuple[str, ...]
    nodata: float | None
    has_mask: bool
    striped: bool
    # Only cheap to decode from start to end, as plain JPEG, PNG and zipped files are.
    sequential: bool
    driver: str
    compression: str
    block_px: tuple[int, int]
    # Differs once the file has changed, so that nothing remembered of the old one is used.
    stamp: str = field(repr=False)
    by_control_points: bool = False

    @property
    def read_dtype(self) -> str:
        return self.dtype if self.dtype in ("uint8", "uint16") else "float32"

    @property
    def pixel_bytes(self) -> int:
        return len(self.colours) * np.dtype(self.dtype).itemsize

    @property
    def is_local_tiff(self) -> bool:
        """Whether the pixels that are read are those stored in a GeoTIFF on disk."""
        resampled = self.warped or self.by_control_points
        return self.driver == "GTiff" and not (resampled or self.source.remote or self.source.member)

    def open(self, stack: ExitStack) -> DatasetReader:
        """Call it under `gdal_settings`."""
        if self.is_local_tiff:  # finding the CRS again would be most of the cost of opening it
            return stack.enter_context(connect(self.source, GEOREF_SOURCES="PAM"))
        dataset = stack.enter_context(connect(self.source))
        if self.by_control_points:  # given a target grid as well, rasterio would ignore the points
            dataset = stack.enter_context(_rectified(dataset))
        if not self.warped:
            return dataset
        place = {"crs": self.grid.crs, "transform": self.grid.transform}
        size = {"width": self.grid.width, "height": self.grid.height}
        return stack.enter_context(WarpedVRT(dataset, resampling=Resampling.bilinear, **place, **size))

    def warped_to(self, grid: Grid) -> Header:
        # The warp leaves masked ground black, which the reader takes for a collar.
        return replace(self, grid=grid, warped=True, has_mask=False)


def read_header(source: Source, pixel_size_m: float | None = None) -> Header:
    return with_retries(lambda: _read_header(source, pixel_size_m))


def _read_header(source: Source, pixel_size_m: float | None) -> Header:
    version = uuid.uuid4() if source.remote else change_stamp([str(source.base / source.location)])
    with open_dataset(source) as dataset:
        _check_size(source, dataset)
        colours = tuple(colour.name for colour in dataset.colorinterp)
        if "palette" in colours or "complex" in dataset.dtypes[0]:
            raise RasterError(source, "holds palette or complex values, not imagery; export it as RGB.")
        flags = dataset.mask_flag_enums[0]
        header = Header(
            source=source,
            grid=_grid(source, dataset, pixel_size_m),
            warped=False,
            dtype=dataset.dtypes[0],
            colours=colours,
            descriptions=tuple(text or "" for text in dataset.descriptions),
            nodata=dataset.nodata,
            has_mask=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
            striped=_striped(dataset),
            sequential=source.member is not None or dataset.driver in ("JPEG", "PNG"),
            driver=dataset.driver,
            compression=dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", ""),
            block_px=dataset.block_shapes[0][::-1],
            stamp=digest(source.uri, version),
        )
        if not header.grid.plain:
            return header
        if dataset.gcps[0]:
            with _rectified(dataset) as warped:
                _check_size(source, warped)
                return replace(header, grid=_grid(source, warped, pixel_size_m), by_control_points=True, has_mask=False)
        if dataset.rpcs:
            raise RasterError(source, "is placed only by RPCs; orthorectify it first, as with gdalwarp -rpc.")
        return header


def _rectified(dataset: DatasetReader) -> WarpedVRT:
    return WarpedVRT(dataset, src_crs=dataset.gcps[1], resampling=Resampling.bilinear)


def _check_size(source: Source, dataset: DatasetReader) -> None:
    width, height, count = dataset.width, dataset.height, dataset.count
    if not count:
        raise RasterError(source, "has no bands of its own; export the image inside it as a GeoTIFF.")
    if max(width, height) > MAX_SIDE_PX or width * height > MAX_PIXELS or count > MAX_BANDS:
        raise RasterError(
            source,
            f"claims {width:,} x {height:,} pixels in {count} bands, past the limits of {MAX_SIDE_PX:,} a side, "
            f"{MAX_PIXELS // 10**9} gigapixels and {MAX_BANDS} bands; split it into blocks.",
        )
    item_bytes = 8 if "complex" in dataset.dtypes[0] else np.dtype(dataset.dtypes[0]).itemsize
    if math.prod(dataset.block_shapes[0]) * count * item_bytes > MAX_BLOCK_BYTES:
        raise RasterError(source, "is stored in blocks of over 1 GB; save it again as a tiled GeoTIFF.")


def _striped(dataset: DatasetReader) -> bool:
    if dataset.driver == "VRT":  # its own blocks say nothing about the cost of reading
        for name in filter(is_raster_name, dataset.files[1:2]):
            with suppress(RasterError), open_dataset(Source(name)) as inner:
                return _striped(inner)
    return bool(dataset.block_shapes[0][1] >= dataset.width)


def _crs_beside(source: Source) -> str | None:
    """The .prj that goes with a world file, which GDAL does not read for most formats."""
    if (projection := read_projection(source)) is None:
        return None
    try:
        return horizontal(projection.decode("utf-8-sig", "replace").strip()).to_wkt()
    except CRSError as error:
        raise RasterError(
            source, f"has a {source.stem}.prj that holds no CRS; export it again, or delete it."
        ) from error


def _grid(source: Source, dataset: DatasetReader, pixel_size_m: float | None) -> Grid:
    width, height, transform = dataset.width, dataset.height, dataset.transform
    pixel_m = (pixel_size_m, pixel_size_m) if pixel_size_m else None
    if transform.is_identity or (transform == PLAIN and not dataset.crs):
        return Grid(width, height, PLAIN, None, pixel_m)
    if transform.is_degenerate or not np.isfinite(tuple(transform)).all():
        raise RasterError(source, "has a geotransform with no pixel size; georeference it again.")
    crs = horizontal(dataset.crs.to_wkt(version="WKT2_2019")).to_wkt() if dataset.crs else _crs_beside(source)
    centre_px = (width / 2, height / 2)
    if pixel_m is None and crs is not None:
        pixel_m = ground_size_m(transform, crs, centre_px)
    elif pixel_m is None:
        # A world file with no CRS.
        pixel_m = math.hypot(transform.a, transform.d), math.hypot(transform.b, transform.e)
        degrees = max(pixel_m) < _SMALLEST_PIXEL_M
        if degrees:
            pixel_m = ground_size_m(transform, LON_LAT, centre_px)
        unit = "degrees" if degrees else "metres"
        logger.warning("%s has no CRS, so its units are taken as %s; --pixel-size sets its scale.", source.name, unit)
    if not all(0 < size < math.inf for size in pixel_m):
        raise RasterError(source, "has coordinates that lie outside its CRS; assign the CRS that it was made in.")
    return Grid(width, height, transform, crs, pixel_m)
