"""Writing files so that they appear whole or not at all."""

import hashlib
import itertools
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from geocount.errors import OutputError, reason


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A temporary folder from which a rename to `path` is atomic. Disk errors inside name `path`."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".geocount-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OutputError:
        raise
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: BaseException) -> OutputError:
    return OutputError(
        f"{path} cannot be written ({reason(error)}); check the folder's permissions and free space, and run again."
    )


def write_bytes(path: Path, content: bytes) -> None:
    with scratch_beside(path) as folder:
        (folder / "new").write_bytes(content)
        (folder / "new").replace(path)


def check_writable(path: Path, *, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    """Refuse, before any work is done, a file that could not or must not be written."""
    if not path.parent.is_dir():
        raise OutputError(f"{path} cannot be written, as there is no folder {path.parent}; create it first.")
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
def output_folder(folder: Path) -> Iterator[None]:
    """Make `folder` and its parents, and take away again those that are still empty at the end."""
    made = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(folder, error) from error
    try:
        yield
    finally:
        for parent in made:
            if parent.is_dir() and not any(parent.iterdir()):
                parent.rmdir()


def set_aside(path: Path) -> Path:
    """Copy a file that may hold someone's work to the first free name of the form "survey.backup-1.gpkg"."""
    names = (path.with_suffix(f".backup-{number}{path.suffix}") for number in itertools.count(1))
    copy = next(name for name in names if not name.exists())
    with scratch_beside(copy) as folder:
        Path(shutil.copyfile(path, folder / "copy")).replace(copy)
    return copy


def database_sha256(path: Path) -> str:
    """The checksum of a GeoPackage, less SQLite's header, whose counters move when QGIS merely opens it."""
    with path.open("rb") as file:
        file.seek(100)
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: object) -> str:
    """A short name for bytes, or for values whose repr shows all that matters."""
    state = hashlib.sha256()
    for part in parts:
        state.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return state.hexdigest()[:24]
