"""From what the user names (files, folders, archives, URLs) to datasets that GDAL can open."""

import logging
import re
import threading
import uuid
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from geocount.errors import InputError, reason
from geocount.raster.grid import Box

RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".jp2", ".jpg", ".jpeg", ".png", ".img", ".bmp", ".webp")
_GDAL_ERRORS = (RasterioError, CPLE_BaseError)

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


def _gdal_reason(source: Source, error: BaseException) -> str:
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


@contextmanager
def open_dataset(source: Source, **open_options: str) -> Iterator[Any]:
    if not source.remote and not (source.base / source.location).exists():
        raise RasterError(source, "does not exist; check the path.")
    # Listing a remote folder is slow and was not asked for; side files are still tried by name.
    options = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"} if source.remote else {}
    with ExitStack() as stack:
        stack.enter_context(rasterio.Env(GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE", **options))
        try:
            dataset = stack.enter_context(rasterio.open(source.uri, **open_options))
        except _GDAL_ERRORS as error:
            cause = _gdal_reason(source, error).replace(f"'{source.uri}' ", "").replace(f"{source.uri}: ", "")
            raise RasterError(
                source, f"cannot be opened as a raster ({cause}); give a readable GeoTIFF or another image."
            ) from error
        yield dataset


class _DamageWatch(logging.Handler):
    """Notes this thread's decoder warnings: libtiff only warns of a broken JPEG block, and returns grey."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.seen = threading.local()

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.search(r"(corrupt jpeg data|premature end)[^'\"]*", record.getMessage(), re.IGNORECASE):
            self.seen.damage = found[0]


_watch = _DamageWatch()
logging.getLogger("rasterio").addHandler(_watch)


@contextmanager
def reading(source: Source, box: Box) -> Iterator[Window]:
    """Gives `box` as rasterio's window, and turns damage met while reading it into an error."""
    _watch.seen.damage = None
    try:
        yield Window(box.left, box.top, box.width, box.height)
    except (*_GDAL_ERRORS, zlib.error) as error:
        _watch.seen.damage = _gdal_reason(source, error)
    if _watch.seen.damage:
        raise RasterError(
            source,
            f"is truncated or damaged in columns {box.left}-{box.right}, rows {box.top}-{box.bottom} "
            f"({_watch.seen.damage}); copy or export it again.",
        )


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
    return sorted(set(files))


def change_stamp(files: list[str]) -> list[tuple[str, int, int, int]]:
    """Differs whenever one of the files has been written to or replaced."""
    stats = [(name, Path(name).stat()) for name in files if Path(name).exists()]
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def source_stamp(source: Source) -> object:
    """Differs whenever the raster may have changed, which for a remote one is always."""
    files = local_files(source)
    return uuid.uuid4() if files is None else change_stamp(files)
