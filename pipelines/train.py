"""Train a model on the user's labels, and measure it."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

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
from geocount.raster.mosaic import Mosaic
from geocount.raster.reader import Resampled
from geocount.training.cards import best_spacing_px, new_card, taught_card
from geocount.training.data.completeness import check_complete
from geocount.training.data.dataset import Dataset, Labelled, load_dataset, load_validation, with_classes
from geocount.training.data.lineage import named_fingerprint
from geocount.training.data.prepare import prepare
from geocount.training.data.scene import Scene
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
from geocount.training.result import TrainingResult
from geocount.training.review.dataset import find_review, load_review
from geocount.training.settings import Settings
from geocount.training.start import Start, choose_start
from geocount.training.teaching.pieces import cut_pieces, read_pieces
from geocount.vector.layers import LayerArg
lazy from geocount.training.cross_validation import cross_validate
lazy from geocount.training.output.results import write_labelled, write_results
lazy from geocount.training.teaching.teacher import Teacher
lazy from geocount.training.trainer import Trainer

logger = logging.getLogger(__name__)

# The frozen encoder's window must hold this many trees across.
_FEWEST_TREES_ACROSS = 3
# More labels than this, unless they are a review's, repay full training.
_MOST_TO_TEACH = 500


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

    locations, band_numbers = path_list(data), parse_bands(bands)
    review = find_review(locations, labels) if area is None else None
    if review:
        dataset = load_review(review, locations, pixel_size_m, class_field)
    else:
        dataset = load_dataset(locations, labels, area, pixel_size_m, class_field)
    spacing, match_within = checked_spacing(dataset), match_distance(dataset, match_length)
    start = choose_start(init, method, encoder)
    if method == "swift":
        dataset = with_classes(dataset, start.model.card.classes if start.model else (), class_field)
    elif class_field:
        raise InputError(f"The method {method} cannot learn classes; leave out --method or --class-field.")
    held = [] if val is None else load_validation(path_list(val), dataset, labels, pixel_size_m, class_field)
    # A review was made with the model's own bands, so it teaches with those.
    wanted_bands = start.model.card.bands if review and start.model else None
    mosaics = open_mosaics(dataset.rasters + held, wanted_bands, band_numbers)
    fingerprints = [named_fingerprint(mosaic) for mosaic in mosaics]

    size = working_resolution(dataset, asked_resolution, best_spacing_px(start))
    too_fine = _FEWEST_TREES_ACROSS * spacing.value / size.value > WINDOW_PX
    if too_fine or settings.as_published or len(mosaics[0].band_names) < len(RGB):
        start = start.without_foundation()
    start = start.ready(progress).blind_to(fingerprints if folds else [], method)

    pieces = []
    if asked_resolution == "auto" and not held and _suits_teaching(dataset, mosaics, start, settings):
        pieces = cut_pieces(dataset.rasters, mosaics, spacing, best_spacing_px(start))
    if pieces:
        rasters, images = [piece.raster for piece in pieces], [piece.image for piece in pieces]
        working = WorkingSet(rasters, images, len(pieces), spacing, match_within)
        card = taught_card(settings, start, dataset.classes, working.label_count)
    else:
        size = working_resolution(dataset, asked_resolution, best_spacing_px(start))
        images = [Resampled.at(mosaic, size) for mosaic in mosaics]
        working = WorkingSet(dataset.rasters + held, images, len(dataset.rasters), spacing, match_within)
        card = new_card(settings, start, working, dataset.classes, fixed_scale=asked_resolution != "auto")

    # Only now, when the inputs are known to be sound, is torch worth its seconds.
    network = start.network(card, settings.hyperparameters, seed)
    key, seen = working.key(card, settings), start.lineage.plus(fingerprints)
    with ExitStack() as stack:
        folder, inputs = Path(output).expanduser(), named_files(labels, area)
        run = stack.enter_context(open_run(folder, key, seen, overwrite=overwrite, inputs=inputs))
        if not run.ground_is_input:
            write_labelled(dataset.rasters + held, run.ground_path)
        _announce(dataset, held, working, run.ground_path)
        _check_complete(dataset, start, Finder(device, progress), run.ground_path)
        stack.enter_context(run.working())
        source = start.foundation_source
        frozen = stack.enter_context(closing(Encoder(source, device, run.work))) if source else None

        if pieces:
            scenes = read_pieces(pieces, dataset.dropped)
        else:
            scenes = prepare(working.rasters, working.images, run.work, dataset.dropped, progress)
        if dropped := +dataset.dropped:
            logger.warning("Left out labels: %s.", ", ".join(f"{n:,} {cause}" for cause, n in dropped.items()))

        if pieces:
            weights = np.array([piece.weight for piece in pieces])
            result = Teacher(card, start, network, settings, frozen, progress, scenes, weights, match_within).teach()
            run.keep(result.model)
        else:
            finder = Finder(device, progress, frozen)
            trainer = Trainer(card, start, network, settings, run, finder, match_within, settings.deadline(started))
            result = _train_fully(trainer, scenes[: working.training_count], scenes[working.training_count :])
        scored_on = "patches" if pieces else protocol if folds else "validation"
        return write_results(result, working, dataset, scored_on, Path(start.name).name, run.model_path, started)


def _suits_teaching(dataset: Dataset, mosaics: list[Mosaic], start: Start, settings: Settings) -> bool:
    """Whether a few labels are to correct a general model, on bands that it knows."""
    if not start.model or not start.model.card.best_size_px or settings.steers_training:
        return False
    few = dataset.ground == "patches" or sum(raster.label_count for raster in dataset.rasters) <= _MOST_TO_TEACH
    return few and mosaics[0].band_names == start.model.card.bands


def _train_fully(trainer: Trainer, scenes: list[Scene], validation: list[Scene]) -> TrainingResult:
    if trainer.settings.folds:
        return cross_validate(trainer, scenes, trainer.settings.folds)
    return trainer.train_and_validate(Split(scenes, validation, []) if validation else hold_out(scenes))


def _check_complete(dataset: Dataset, start: Start, finder: Finder, ground_path: Path) -> None:
    if dataset.ground in ("inferred", "tiles"):
        largest = max(dataset.rasters, key=lambda raster: len(raster.points_px))
        quick_model = start.model if start.model and not start.foundation else load_model("bundled")
        check_complete(largest, quick_model, finder, str(ground_path))


def _announce(dataset: Dataset, held: list[Labelled], working: WorkingSet, ground_path: Path) -> None:
    logger.info(
        "%s labels on %d raster(s), about %s apart; working at %s a pixel on %s.",
        f"{sum(raster.label_count for raster in dataset.rasters + held):,}",
        len(dataset.rasters + held),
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
