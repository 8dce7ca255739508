"""Train a model on the user's labels, and measure it."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from geocount.errors import InputError
from geocount.methods.options import WINDOW_PX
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
from geocount.raster.bands import RGB
from geocount.raster.reader import Resampled
from geocount.training.cards import best_spacing_px, new_card
from geocount.training.data.completeness import check_complete
from geocount.training.data.dataset import Dataset, load_dataset, load_validation, with_classes
from geocount.training.data.lineage import named_fingerprint
from geocount.training.data.prepare import prepare
from geocount.training.data.splits import Split, hold_out
from geocount.training.data.tokens import Encoder
from geocount.training.data.working import (
    WorkingSet,
    checked_spacing,
    match_distance,
    open_mosaics,
    working_resolution,
)
from geocount.training.finder import Finder
from geocount.training.output.metrics import Metrics
from geocount.training.output.run_folder import open_run
from geocount.training.settings import Settings
from geocount.training.start import Start, choose_start
from geocount.vector.layers import LayerArg
lazy from geocount.training.cross_validation import cross_validate
lazy from geocount.training.output.results import write_labelled, write_results
lazy from geocount.training.trainer import Trainer

logger = logging.getLogger(__name__)

# The frozen encoder's window must hold this many trees across.
_FEWEST_TREES_ACROSS = 3


def train(
    data: Paths = ".",
    output: PathArg = "geocount-run",
    *,
    labels: LayerArg | None = None,
    area: LayerArg | None = None,
    class_field: str | None = None,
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
    set: Mapping[str, object] | None = None,
    pixel_size: str | float | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | bool = False,
) -> Metrics:
    """Train a model into the folder `output`. The options are those of ``geocount train``.

    Parameters
    ----------
    data, val
        Rasters or folders. Without `val`, part of the labelled ground is held out.
    labels, area
        A file or a GeoDataFrame. `labels` may also be a folder, and `area` "all".
    class_field
        The labels' column that names each tree's class.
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
    asked_resolution, pixel_size_m = parse_resolution(resolution), parse_metres(pixel_size, "--pixel-size")
    match_length = None if within is None else parse_length(within, "--within", pixels=True)
    if protocol == "published":
        if isinstance(asked_resolution, float):
            raise InputError("--protocol published works at the native resolution; leave out --resolution.")
        folds, asked_resolution = folds or 3, "native"
    settings = Settings(method, folds, protocol, minutes, steps, float(augment), seed, device, dict(set or {}))
    if folds and val is not None:
        raise InputError("--val cannot go with folds, which set aside their own validation ground; leave one out.")

    dataset = load_dataset(path_list(data), labels, area, pixel_size_m, class_field)
    spacing = checked_spacing(dataset)
    start = choose_start(init, method, encoder)
    dataset = with_classes(dataset, start.model.card.classes if start.model else (), class_field)
    if dataset.classes and method != "swift":
        raise InputError(f"The method {method} cannot learn classes; leave out --method or --class-field.")
    held = [] if val is None else load_validation(path_list(val), dataset, labels, pixel_size_m, class_field)
    mosaics = open_mosaics(dataset.rasters + held, None, parse_bands(bands))
    fingerprints = [named_fingerprint(mosaic) for mosaic in mosaics]

    size = working_resolution(dataset, asked_resolution, best_spacing_px(start))
    too_fine = _FEWEST_TREES_ACROSS * spacing.value / size.value > WINDOW_PX
    if too_fine or settings.as_published or len(mosaics[0].band_names) < len(RGB):
        start = start.without_foundation()
    start = start.ready(progress).blind_to(fingerprints if folds else [], method)
    size = working_resolution(dataset, asked_resolution, best_spacing_px(start))
    images = [Resampled.at(mosaic, size) for mosaic in mosaics]
    working = WorkingSet(
        dataset.rasters + held, images, len(dataset.rasters), spacing, match_distance(dataset, match_length)
    )
    card = new_card(settings, start, working, dataset.classes, fixed_scale=asked_resolution != "auto")

    # Only now, when the inputs are known to be sound, is torch worth its seconds.
    network = start.network(card, settings.hyperparameters, seed)
    key, seen = working.key(card, settings), start.lineage.plus(fingerprints)
    with ExitStack() as stack:
        folder, inputs = Path(output).expanduser(), named_files(labels, area)
        run = stack.enter_context(open_run(folder, key, seen, overwrite=overwrite, inputs=inputs))
        if not run.ground_is_input:
            write_labelled(working.rasters, run.ground_path)
        _announce(dataset, working, run.ground_path)
        _check_complete(dataset, start, Finder(device, progress), run.ground_path)
        stack.enter_context(run.working())
        source = start.foundation_source
        frozen = stack.enter_context(closing(Encoder(source, device, run.work))) if source else None

        scenes = prepare(working.rasters, working.images, run.work, dataset.dropped, progress)
        if dropped := +dataset.dropped:
            logger.warning("Left out labels: %s.", ", ".join(f"{n:,} {cause}" for cause, n in dropped.items()))
        finder = Finder(device, progress, frozen)
        trainer = Trainer(card, start, network, settings, run, finder, working.within, settings.deadline(started))
        if folds:
            result = cross_validate(trainer, scenes, folds)
        else:
            own, others = scenes[: working.training_count], scenes[working.training_count :]
            result = trainer.train_and_validate(Split(own, others, []) if held else hold_out(own))
        scored_on = protocol if folds else "validation"
        return write_results(result, working, dataset, scored_on, Path(start.name).name, run.model_path, started)


def _check_complete(dataset: Dataset, start: Start, finder: Finder, ground_path: Path) -> None:
    if dataset.ground in ("inferred", "tiles"):
        largest = max(dataset.rasters, key=lambda raster: len(raster.points_px))
        quick_model = start.model if start.model and not start.foundation else load_model("bundled")
        check_complete(largest, quick_model, finder, str(ground_path))


def _announce(dataset: Dataset, working: WorkingSet, ground_path: Path) -> None:
    logger.info(
        "%s labels on %d raster(s), about %s apart; working at %s a pixel on %s.",
        f"{working.label_count:,}",
        len({raster.header.source for raster in working.rasters}),
        working.spacing,
        working.resolution,
        ", ".join(working.bands),
    )
    if dataset.ground == "inferred":
        logger.info(
            "Learning and scoring only on the ground among the labels: check it in %s. "
            "If every tree in the raster is labelled, pass --area all.",
            ground_path,
        )
    elif dataset.ground == "tiles":
        logger.info("Taking each tile as fully labelled; if that is not so, pass --area with the ground that is.")
