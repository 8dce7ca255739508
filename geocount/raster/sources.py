"""From what the user names (files, folders, archives, URLs) to datasets that GDAL can open."""

import os
import re
import time
import uuid
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit
lazy from http.client import HTTPException
lazy from urllib.error import HTTPError
lazy from urllib.request import urlopen

import rasterio
import rasterio.cache
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from geocount.errors import InputError, reason

RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".jp2", ".jpg", ".jpeg", ".png", ".img", ".bmp", ".webp")
GDAL_ERRORS = (RasterioError, CPLE_BaseError)
# GDAL's own defaults wait for ever and never try again. The same variables in the environment outrank these.
_NETWORK_OPTIONS = {
    "GDAL_HTTP_CONNECTTIMEOUT": "15",
    "GDAL_HTTP_LOW_SPEED_TIME": "20",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "0.5",
    # Listing a remote folder is slow and was not asked for; side files are still tried by name.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
}
# GDAL retries a busy server, but not a connection that stalls or breaks off. These are our waits before doing so.
_RETRY_WAITS_S = (0.5, 2)
_MOST_PROJECTION_BYTES = 100_000

# Plain images are welcome here. `catch_warnings` is not thread-safe, so the filter stays on.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


@dataclass(frozen=True)
class Source:
    """One raster: a local file, a `member` of a local zip archive, or a URL."""

    location: str
    member: str | None = None
    # Where a relative location starts. A cluster's workers run in other folders.
    base: Path = field(default_factory=Path.cwd)

    @property
    def remote(self) -> bool:
        return bool(re.match(r"[a-z][a-z0-9+]+://|/vsi", self.location, re.IGNORECASE))

    @property
    def name(self) -> str:
        """What messages and outputs call it. A URL loses its password and its query, which may be a key."""
        if self.remote:
            return re.sub(r"(?<=://)[^/]*@|\?.*", "", self.location)
        return f"{self.location}/{self.member}" if self.member else self.location

    @property
    def file_name(self) -> str:
        return PurePosixPath(unquote(urlsplit(self.name).path)).name if self.remote else Path(self.name).name

    @property
    def stem(self) -> str:
        return Path(self.file_name).stem

    @property
    def uri(self) -> str:
        if self.remote:
            return self.location
        path = str(self.base / self.location)
        return f"/vsizip/{{{path}}}/{self.member}" if self.member else path


class RasterError(InputError):
    """One raster cannot be used; the others of a batch may still be."""

    def __init__(self, source: Source, problem: str) -> None:
        super().__init__(source, problem)
        self.source, self.problem = source, problem

    def __str__(self) -> str:
        return f"{self.source.name} {self.problem}"


class Unreadable(RasterError):
    """A remote raster did not arrive, but may at the next try."""


def with_retries[T](attempt: Callable[[], T]) -> T:
    for wait_s in _RETRY_WAITS_S:
        try:
            return attempt()
        except Unreadable:
            time.sleep(wait_s)
            rasterio.cache.invalidate_all()  # GDAL remembers a file that did not answer as missing
    return attempt()


def gdal_reason(source: Source, error: BaseException) -> str:
    return re.sub(r"(?<=://)[^/\s]*@|\?[^\s']*", "", reason(error)) if source.remote else reason(error)


def is_raster_name(name: str) -> bool:
    # macOS leaves "._name" twins in archives and on shared drives.
    return Path(name).suffix.lower() in RASTER_SUFFIXES and not Path(name).name.startswith(".")


def find_sources(location: str) -> list[Source]:
    """The rasters that one argument stands for. Folders are not searched below their top level."""
    source, path = Source(location), Path(location)
    if source.remote:
        return [source]
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if file.is_file()]
        found = [Source(str(file)) for file in files if is_raster_name(file.name)]
        found += [member for file in files if file.suffix.lower() == ".zip" for member in _members(str(file))]
    elif path.suffix.lower() == ".zip" and path.exists():
        found = _members(location)
    else:
        return [source]
    if not found:
        raise RasterError(source, f"holds no rasters; geocount looks for {', '.join(RASTER_SUFFIXES)}.")
    return found


def _members(location: str) -> list[Source]:
    try:
        with zipfile.ZipFile(location) as archive:
            members = [Source(location, name) for name in sorted(archive.namelist()) if is_raster_name(name)]
    except OSError, zipfile.BadZipFile:
        return [Source(location)]  # opening it reports the damage, without stopping a batch
    # An export often packs the elevation model beside the orthomosaic.
    return [member for member in members if not _single_band(member)] or members


def _single_band(source: Source) -> bool:
    try:
        with open_dataset(source) as dataset:
            return bool(dataset.count == 1)
    except RasterError:
        return False


def gdal_settings(source: Source) -> rasterio.Env:
    """To be in force while `source` is opened or read."""
    options = {name: value for name, value in _NETWORK_OPTIONS.items() if source.remote and name not in os.environ}
    return rasterio.Env(GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE", **options)


@contextmanager
def open_dataset(source: Source, **open_options: str) -> Iterator[DatasetReader]:
    """For what a file says about itself. Its pixels are read through `windows.FileReader`."""
    with gdal_settings(source), connect(source, **open_options) as dataset:
        yield dataset


def connect(source: Source, **open_options: str) -> DatasetReader:
    """Open a dataset that outlives the `gdal_settings`, since those must end in the order that they began."""
    if not source.remote and not (source.base / source.location).exists():
        raise RasterError(source, "does not exist; check the path.")
    try:
        return rasterio.open(source.uri, **open_options)
    except GDAL_ERRORS as error:
        cause = gdal_reason(source, error).replace(f"'{source.uri}' ", "").replace(f"{source.uri}: ", "")
        if source.remote:
            refused = re.search(r"response code.*: 4\d\d", cause)  # which trying again cannot mend
            raise (RasterError if refused else Unreadable)(
                source, f"cannot be opened as a raster ({cause}); check the address and the connection."
            ) from error
        raise RasterError(
            source, f"cannot be opened as a raster ({cause}); give a readable GeoTIFF or another image."
        ) from error


def read_projection(source: Source) -> bytes | None:
    """The .prj file that goes with a raster, in its folder, in its zip archive or on its web server."""
    if source.remote:
        return _download_projection(source)
    if source.member is None:
        return next((path.read_bytes() for path in _projection_files(source)), None)
    wanted = str(PurePosixPath(source.member).with_suffix(".prj")).casefold()
    with zipfile.ZipFile(source.base / source.location) as archive:
        name = next((name for name in archive.namelist() if name.casefold() == wanted), None)
        if name is None:
            return None
        try:
            with archive.open(name) as file:
                return file.read(_MOST_PROJECTION_BYTES)
        except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
            raise RasterError(source, f"has a .prj file that cannot be read ({reason(error)}); unzip it.") from error


def _projection_files(source: Source) -> Iterator[Path]:
    return filter(Path.is_file, map(Path(source.uri).with_suffix, (".prj", ".PRJ")))


def _download_projection(source: Source) -> bytes | None:
    address = urlsplit(source.location.removeprefix("/vsicurl/"))
    if address.scheme not in ("http", "https") or address.username or not PurePosixPath(address.path).name:
        return None
    url = address._replace(path=str(PurePosixPath(address.path).with_suffix(".prj"))).geturl()
    try:
        with urlopen(url, timeout=float(_NETWORK_OPTIONS["GDAL_HTTP_LOW_SPEED_TIME"])) as response:
            return bytes(response.read(_MOST_PROJECTION_BYTES))
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError) and HTTPStatus.BAD_REQUEST <= error.code < HTTPStatus.TOO_MANY_REQUESTS:
            return None
        problem = f"has no CRS, and its .prj file did not arrive ({gdal_reason(source, error)}); run again."
        raise Unreadable(source, problem) from error


def local_files(source: Source) -> list[str] | None:
    """Every file that the raster's pixels and place come from, or None if any of them is remote."""
    if source.remote:
        return None
    if source.member:
        return [str(source.base / source.location)]
    files, nested = [source.uri], list[str]()
    with suppress(RasterError), open_dataset(source) as dataset:  # reading it will report what is wrong
        files, nested = dataset.files, dataset.files[1:] if dataset.driver == "VRT" else []
    for name in nested:
        inner = local_files(Source(name)) if is_raster_name(name) or Source(name).remote else []
        if inner is None:
            return None
        files += inner
    return sorted({*files, *map(str, _projection_files(source))})


def change_stamp(files: list[str]) -> list[tuple[str, int, int, int]]:
    """Differs whenever one of the files has been written to or replaced."""
    stats = [(name, Path(name).stat()) for name in files if Path(name).exists()]
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def source_stamp(source: Source) -> object:
    """Differs whenever the raster may have changed, which for a remote one is always."""
    files = local_files(source)
    return uuid.uuid4() if files is None else change_stamp(files)
