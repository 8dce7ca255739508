"""Train a model on the user's labels, and measure it."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from geocount.errors import InputError
from geocount.files import output_folder
from geocount.model.file import load_model
from geocount.options import (
    PathArg,
    Paths,
    named_files,
    parse_bands,
    parse_length,
    parse_metres,
    parse_resolution,
    path_list,
)
from geocount.progress import Progress
from geocount.training.data.completeness import check_complete
from geocount.training.data.dataset import Dataset, load_dataset, load_validation
from geocount.training.data.prepare import prepare
from geocount.training.data.splits import Split, hold_out
from geocount.training.output.run_folder import RunFolder
from geocount.training.plan import Plan, make_plan
from geocount.training.settings import Settings
lazy from geocount.training.cross_validation import cross_validate
lazy from geocount.training.output.results import write_labelled, write_results
lazy from geocount.training.start import choose_start
lazy from geocount.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(
    data: Paths = ".",
    output: PathArg = "geocount-run",
    *,
    labels: Any = None,
    area: Any = None,
    val: Paths | None = None,
    folds: int | None = None,
    method: str = "swift",
    encoder: str | None = None,
    init: PathArg | None = None,
    resolution: str | float = "auto",
    bands: str | Sequence[int] | None = None,
    within: str | float | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    augment: float = 1.0,
    seed: int = 0,
    protocol: str = "spatial",
    set: Mapping[str, Any] | None = None,
    pixel_size: str | float | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | bool = False,
) -> dict[str, Any]:
    """Train a model into the folder `output`. The options are those of ``geocount train``.

    Parameters
    ----------
    data, val
        Rasters or folders. Without `val`, part of the labelled ground is held out.
    labels, area
        A file or a GeoDataFrame. `labels` may also be a folder, and `area` "all".
    resolution, within, pixel_size
        A size such as "25cm", or a number of metres.
    set
        Settings of the method and of its training, such as ``{"rate": 1e-3}``.

    Returns
    -------
    dict
        The content of ``metrics.json``; its ``model`` is the path to give to `detect`.
    """
    started = time.monotonic()
    progress = Progress.of(progress)
    choice, pixel_size_m = parse_resolution(resolution), parse_metres(pixel_size, "--pixel-size")
    match_length = None if within is None else parse_length(within, "--within", pixels=True)
    if protocol == "published":
        if isinstance(choice, float):
            raise InputError("--protocol published works at the native resolution; leave out --resolution.")
        folds, choice = folds or 3, "native"
    settings = Settings(method, folds, protocol, minutes, steps, float(augment), seed, device, dict(set or {}))
    if folds and val is not None:
        raise InputError("--val cannot go with folds, which set aside their own validation ground; leave one out.")

    dataset = load_dataset(path_list(data), labels, area, pixel_size_m)
    held = [] if val is None else load_validation(path_list(val), dataset, labels, pixel_size_m)
    plan = make_plan(dataset, held, choice, parse_bands(bands), match_length)

    # Only now, when the inputs are known to be sound, is torch worth its seconds.

    start = choose_start(init, method, encoder, plan.fingerprints if folds else [])
    card = plan.card(settings, start.encoder, Path(start.name).name, start.model)
    initial = start.initial(card, settings.hyperparameters, seed)
    folder = Path(output).expanduser()
    with output_folder(folder):
        run = RunFolder(folder, plan.key(card, settings), overwrite=overwrite, inputs=named_files(labels, area))
        if not run.ground_is_input:
            write_labelled(plan.rasters, run.ground_path)
        _announce(dataset, plan, run.ground_path)
        if dataset.ground in ("inferred", "tiles"):
            largest = max(dataset.rasters, key=lambda raster: len(raster.points_px))
            check_complete(largest, start.model or load_model(), device, str(run.ground_path))
        with run.working():
            scenes = prepare(plan.rasters, plan.images, run.work, dataset.dropped)
            if dropped := +dataset.dropped:
                logger.warning("Left out labels: %s.", ", ".join(f"{n:,} {cause}" for cause, n in dropped.items()))
            trainer = Trainer(card, run, plan.within, settings.deadline(started), settings, progress)
            if folds:
                outcome = cross_validate(trainer, scenes, folds, initial)
            else:
                own, others = scenes[: plan.training_count], scenes[plan.training_count :]
                outcome = trainer.train(Split(own, others, []) if held else hold_out(own), initial)
            return write_results(outcome, plan, dataset, protocol if folds else "validation", run.model_path, started)


def _announce(dataset: Dataset, plan: Plan, ground_path: Path) -> None:
    logger.info(
        "%s labels on %d raster(s), about %s apart; working at %s a pixel on %s.",
        f"{plan.label_count:,}",
        len(plan.rasters),
        plan.spacing,
        plan.resolution,
        ", ".join(plan.images[0].mosaic.band_names),
    )
    if dataset.ground == "inferred":
        logger.info(
            "Learning and scoring only on the ground among the labels: check it in %s. "
            "If every tree in the raster is labelled, pass --area all.",
            ground_path,
        )
    elif dataset.ground == "tiles":
        logger.info("Taking each tile as fully labelled; if that is not so, pass --area with the ground that is.")
