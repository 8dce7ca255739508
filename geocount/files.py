"""Writing outputs: whole or not at all, by one command at a time, and never over someone's edits."""

import errno
import glob
import hashlib
import itertools
import json
import logging
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

lazy from filelock import FileLock, Timeout
lazy from platformdirs import user_cache_path

from geocount.errors import OutputError, reason

logger = logging.getLogger(__name__)

_SHAPEFILE_CONTENT = (".dbf", ".prj")
SHAPEFILE_PARTS = (*_SHAPEFILE_CONTENT, ".shx", ".cpg")
# Its counters move when QGIS merely opens a GeoPackage.
_SQLITE_HEADER_BYTES = 100
# Long enough for every task of a job array to take its turn on a network drive.
_TURN_TIMEOUT_S = 120
_NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)
# What the running command has claimed, which the pipelines that it calls may claim again.
_claimed: ContextVar[frozenset[Path]] = ContextVar("claimed", default=frozenset())


def cache_folder() -> Path:
    return Path(os.environ.get("GEOCOUNT_CACHE") or user_cache_path("geocount", appauthor=False))


def unwritable(path: Path, error: BaseException) -> OutputError:
    return OutputError(
        f"{path} cannot be written ({reason(error)}); check the folder's permissions and free space, and run again."
    )


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Disk errors inside name `path`."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise unwritable(path, error) from error


def _hidden_name() -> str:
    return f".geocount-{os.urandom(6).hex()}"


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A temporary folder from which a rename to `path` is atomic. Disk errors inside name `path`."""
    folder = path.parent / _hidden_name()
    with _writing(path):
        # Not tempfile's: on Windows, files made in its folders stay closed to other users after a rename.
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    """Make `folder` and its parents, and take away again those that are still empty at the end."""
    made = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        for parent in made:
            with suppress(OSError):  # it is not empty
                parent.rmdir()


def _check_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise OutputError(f"{path} cannot be written, as there is no folder {path.parent}; create it first.")


def check_writable(path: Path, *, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    """Refuse, before any work is done, a file that could not or must not be written."""
    _check_folder(path)
    if path.is_dir():
        raise OutputError(f"{path} is a folder; give a file name.")
    if path.exists():
        if any(Path(source).exists() and path.samefile(source) for source in inputs):
            raise OutputError(f"{path} is one of the inputs; choose another name for the output.")
        if not overwrite:
            raise OutputError(f"{path} already exists; pass --overwrite to replace it, or choose another name.")
    with scratch_beside(path):
        pass


@contextmanager
def claim(*paths: Path) -> Iterator[None]:
    """Keep other commands from claiming these files or folders. Check them after claiming, not before."""
    by_folder: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in paths:
        _check_folder(path)
        if path.resolve() not in _claimed.get():
            folder, name = (path, ".") if path.is_dir() else (path.parent, path.name.casefold())
            by_folder[folder.resolve()][name] = path
    with ExitStack() as stack:
        for folder, wanted in by_folder.items():
            with _writing(next(iter(wanted.values()))):
                try:
                    stack.enter_context(_claim_in(folder, wanted))
                except OSError as error:
                    if error.errno not in _NO_LOCKS:
                        raise
                    logger.warning("%s is on a drive without locks, so run one command at a time there.", folder)
        stack.callback(_claimed.reset, _claimed.set(_claimed.get() | {path.resolve() for path in paths}))
        yield


@contextmanager
def _claim_in(folder: Path, wanted: dict[str, Path]) -> Iterator[None]:
    """A claim is a hidden list of names, in force while its lock is held. The system frees a killed command's lock."""
    own = folder / f"{_hidden_name()}.lock"
    with ExitStack() as stack:
        with _locked(folder / ".geocount.lock", _TURN_TIMEOUT_S):
            for name in wanted.keys() & _names_claimed_in(folder):
                raise OutputError(
                    f"{wanted[name]} is being written by another geocount command; wait for it, or choose another name."
                )
            stack.enter_context(_locked(own, 0))
            stack.callback(own.with_suffix(".names").unlink, missing_ok=True)
            own.with_suffix(".names").write_text(json.dumps(list(wanted)))
        yield


def _names_claimed_in(folder: Path) -> set[str]:
    """Also clears away the claims of killed commands."""
    names = set()
    for lock in folder.glob(".geocount-*.lock"):
        try:
            with _locked(lock, 0), suppress(OSError):
                lock.with_suffix(".names").unlink()
        except Timeout:
            with suppress(FileNotFoundError):  # that command is just ending
                names.update(json.loads(lock.with_suffix(".names").read_text()))
    return names


@contextmanager
def _locked(path: Path, timeout_s: float) -> Iterator[None]:
    with FileLock(path, timeout_s, mode=0o666):  # colleagues share folders
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file, so there filelock does it
                path.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """For geocount's own state, which nobody edits. Outputs go through `write_output`."""
    with scratch_beside(path) as folder:
        (folder / "new").write_bytes(content)
        (folder / "new").replace(path)


def write_output(path: Path, content: bytes) -> Path | None:
    """Returns where the old file was kept, if it may have been edited."""
    with scratch_beside(path) as folder:
        draft = folder / path.name
        draft.write_bytes(content)
        return _put_in_place(draft, path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft for a library to write, which then becomes the output `path`."""
    with scratch_beside(path) as folder:
        yield folder / path.name
        _put_in_place(folder / path.name, path)


def _put_in_place(draft: Path, path: Path) -> Path | None:
    """Rename a finished `draft` to `path`. Returns where the old file was kept, if it may have been edited."""
    unchanged = path.exists() and content_sha256(draft) == content_sha256(path)
    backup = None if unchanged else keep_if_edited(path)
    draft.replace(path)
    vouch_for(path)
    return backup


def remove_output(path: Path) -> Path | None:
    with _writing(path):
        backup = keep_if_edited(path)
        path.unlink(missing_ok=True)
    return backup


def keep_if_edited(path: Path) -> Path | None:
    """Set a file aside unless its content is known to be as geocount wrote it."""
    if not path.exists():
        return None
    sha256 = content_sha256(path)
    with suppress(OSError):
        if sha256.encode() in _ledger(sha256).read_bytes():
            return None
    return set_aside(path)


def vouch_for(path: Path) -> None:
    """Note that this content is geocount's own. If the note fails or is lost, the only cost is a needless backup."""
    with suppress(OSError):
        sha256 = content_sha256(path)
        _ledger(sha256).parent.mkdir(parents=True, exist_ok=True)
        with _ledger(sha256).open("a") as file:
            file.write(f"{sha256}\n")


def _ledger(sha256: str) -> Path:
    """One of 256 lists of the checksums of outputs. In the cache, it serves every format and follows any rename."""
    return cache_folder() / "written" / f"{sha256[:2]}.txt"


def set_aside(path: Path) -> Path:
    """Copy a file, with its parts and its record, to a name of the form "survey.backup-1.gpkg", unless that is done."""
    with _writing(path):
        sha256 = content_sha256(path)
        for earlier in path.parent.glob(f"{glob.escape(path.stem)}.backup-*{path.suffix}"):
            if content_sha256(earlier) == sha256:
                return earlier
    names = (path.with_suffix(f".backup-{number}{path.suffix}") for number in itertools.count(1))
    backup = next(name for name in names if not name.exists())
    endings = [*(SHAPEFILE_PARTS if path.suffix.lower() == ".shp" else ()), f"{path.suffix}.json", path.suffix]
    with scratch_beside(backup) as folder:
        for ending in endings:
            if (part := path.with_name(path.stem + ending)).is_file():
                part.copy(folder / "copy").replace(backup.with_name(backup.stem + ending))
    logger.warning("%s may hold someone's work, so it is kept as %s.", path, backup.name)
    return backup


def is_backup(path: Path) -> bool:
    return re.search(r"\.backup-\d+$", path.stem) is not None


def content_sha256(path: Path) -> str:
    """The checksum of a file, a Shapefile's parts or a folder's files, which changes only if they are edited."""
    parts = sorted(path.iterdir()) if path.is_dir() else [path]
    if path.suffix.lower() == ".shp":
        parts += map(path.with_suffix, _SHAPEFILE_CONTENT)
    state = hashlib.sha256()
    for part in filter(Path.is_file, parts):
        with part.open("rb") as file:
            file.seek(_SQLITE_HEADER_BYTES if path.suffix.lower() == ".gpkg" else 0)
            hashlib.file_digest(file, lambda: state)
    return state.hexdigest()


def digest(*parts: object) -> str:
    """A short name for bytes, or for values whose repr shows all that matters."""
    state = hashlib.sha256()
    for part in parts:
        state.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return state.hexdigest()[:24]
