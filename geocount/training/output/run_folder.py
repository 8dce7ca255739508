"""The folder that a training writes, and the state from which it resumes."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from geocount.errors import InputError, OutputError
from geocount.files import claim, output_folder, remove_output, unwritable, write_output
from geocount.model.file import FILE_NAME, Model
from geocount.training.data import lineage
from geocount.training.data.lineage import Lineage
from geocount.vector.writing import check_output

logger = logging.getLogger(__name__)

_LAYERS = ("folds.gpkg", "detections.gpkg")
COMPARISON_NAME = "comparison.json"
_RESULTS = ("metrics.json", "report.html", COMPARISON_NAME)


@contextmanager
def open_run(path: Path, key: str, seen: Lineage, *, overwrite: bool, inputs: list[str]) -> Iterator[RunFolder]:
    """The folder, made if need be, and kept from other commands meanwhile."""
    with output_folder(path), claim(path):
        yield RunFolder(path, key, seen, overwrite=overwrite, inputs=inputs)


class RunFolder:
    """`key` is a digest of the inputs and settings: only a run with the same key is resumed.

    `seen` is all the ground that the run's model will have seen.
    """

    def __init__(self, path: Path, key: str, seen: Lineage, *, overwrite: bool, inputs: list[str]) -> None:
        self._seen = seen
        self.path = path
        self.model_path = path / FILE_NAME
        self._state = path / ".resume"
        self.work = self._state / key
        self.kept_model = False
        self.ground_path = path / "labelled.gpkg"
        # Once corrected, it may be the run's own --area, and is then left alone.
        self.ground_is_input = any(Path(name).resolve() == self.ground_path.resolve() for name in inputs)
        layers = [path / name for name in _LAYERS] + [self.ground_path] * (not self.ground_is_input)
        existing = [file for file in (self.model_path, *(path / name for name in _RESULTS), *layers) if file.exists()]
        if self.work.is_dir():
            logger.info("Resuming the unfinished run in %s.", path)
        elif existing and not overwrite:
            raise OutputError(
                f"{path} already holds a run's {existing[0].name}; pass --overwrite, or choose another folder."
            )
        for layer in layers:
            check_output(layer, overwrite=True, inputs=inputs)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Keeps the state only if the run is stopped or the disk fills, which running again can mend."""
        resuming = self.work.is_dir()
        if not resuming:
            shutil.rmtree(self._state, ignore_errors=True)
        try:
            self.work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise unwritable(self.path, error) from error
        try:
            yield
        except InputError:
            if not resuming:
                shutil.rmtree(self._state, ignore_errors=True)
            raise
        except KeyboardInterrupt, OutputError:
            if self.kept_model:
                logger.warning("The best model so far is %s.", self.model_path)
            raise
        shutil.rmtree(self._state, ignore_errors=True)

    def keep(self, model: Model) -> None:
        """Make `model` the run's own. An earlier run's model and metrics last until this moment."""
        if not self.kept_model:
            for name in _RESULTS:
                remove_output(self.path / name)
        write_output(self.model_path, model.content)
        write_output(self.path / lineage.FILE_NAME, self._seen.to_bytes(model))
        self.kept_model = True
