"""Run a paper's experiment on its data set, and set the result beside the published one."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, TypedDict

from geocount.errors import InputError
from geocount.evaluation.published import published_scores
from geocount.files import digest, write_output
from geocount.methods import METHODS
from geocount.options import PathArg
from geocount.papers.recipe import Recipe, ScoreRow, load_recipe
from geocount.progress import Progress
from geocount.training.finder import Finder
from geocount.training.output.run_folder import COMPARISON_NAME, open_run
from geocount.training.result import History, HistoryRecord
from geocount.training.settings import Settings
from geocount.training.start import choose_start
lazy from geocount.papers.experiment import data_key, open_experiment, recipe_card
lazy from geocount.training.trainer import Trainer

logger = logging.getLogger(__name__)

COMPARISON_VERSION = 1


class CandidateRecord(TypedDict):
    settings: str
    chosen: bool
    validation_merit: float


class Reproduction(TypedDict):
    """docs/recipes.md explains each."""

    format_version: int
    recipe: str
    method: str
    encoder: str
    metrics: str
    model: str
    settings: dict[str, object]
    candidates: list[CandidateRecord]
    stages: list[HistoryRecord]
    ours: list[ScoreRow]
    published: list[ScoreRow]


class _Trial(NamedTuple):
    trainer: Trainer
    histories: list[History]

    @property
    def merit(self) -> float:
        return self.histories[0].merit


def reproduce(
    recipe: PathArg,
    data: PathArg,
    output: PathArg = "geocount-run",
    *,
    method: str | None = None,
    encoder: str | None = None,
    init: PathArg | None = None,
    set: Mapping[str, object] | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | bool = False,
) -> Reproduction:
    """Run a recipe on the set in the folder `data`. The options are those of ``geocount reproduce``.

    Parameters
    ----------
    recipe
        The name of a bundled recipe, or a TOML file.
    set
        Changes to the recipe's keys. Of a list of values, the best on validation is taken.

    Returns
    -------
    dict
        The content of ``comparison.json``: ``ours`` and ``published`` are rows of scores, with rates from 0 to 1.
    """
    finder = Finder(device, Progress.of(progress))
    loaded = load_recipe(recipe, method, set or {})
    distances_px = loaded.distances_px
    candidates = [
        Settings(loaded.method, protocol="published", steps=steps, seed=seed, device=device, changes=changes)
        for changes in loaded.candidates
    ]
    if len(loaded.settings.get("tile", ())) > 1 or len(loaded.settings.get("selection", ())) > 1:
        raise InputError("Validation cannot choose among tiles or among rules of selection; give one value of each.")

    experiment = open_experiment(loaded, Path(data).expanduser(), candidates[0])
    start = choose_start(init or METHODS[loaded.method].init, loaded.method, encoder)
    if start.foundation:
        raise InputError(f"The model '{start.name}' cannot take the papers' whole images; use --init bundled.")
    start = start.blind_to(experiment.fingerprints, loaded.method)
    cards = [recipe_card(loaded, experiment, settings, start) for settings in candidates]
    key, seen = digest(loaded, cards, candidates, data_key(experiment)), start.lineage.plus(experiment.fingerprints)
    with open_run(Path(output).expanduser(), key, seen, overwrite=overwrite, inputs=[]) as run, run.working():
        trials: list[_Trial] = []
        for number, (card, settings) in enumerate(zip(cards, candidates, strict=True), 1):
            network = start.network(card, settings.hyperparameters, seed)
            if not trials:  # only now, when the weights are known to be there
                experiment.stage_pixels(run.work)
            logger.info("Training %d of %d: %s.", number, len(cards), _varied(loaded, settings) or "the recipe")
            trainer = Trainer(card, start, network, settings, run, finder, distances_px[0], title=f"setting {number}")
            trials.append(_Trial(trainer, experiment.train(trainer)))

        best = max(trials, key=lambda trial: trial.merit)
        scenes, comparisons = zip(*experiment.test(*best), strict=True)
        diagonals = [scene.diagonal for scene in scenes]
        run.keep(best.trainer.model(best.histories[-1]))
        result: Reproduction = {
            "format_version": COMPARISON_VERSION,
            "recipe": loaded.name,
            "method": loaded.method,
            "encoder": start.encoder,
            "metrics": loaded.metrics,
            "model": str(run.model_path),
            "settings": asdict(best.trainer.settings.hyperparameters) | best.trainer.card.options,
            "candidates": [
                {
                    "settings": _varied(loaded, trial.trainer.settings),
                    "chosen": trial is best,
                    "validation_merit": trial.merit,
                }
                for trial in trials
            ],
            "stages": [history.record() for history in best.histories],
            "ours": [
                {
                    "name": f"geocount {loaded.method}",
                    "within": within,
                    **published_scores(loaded.metrics, comparisons, within, diagonals),
                }
                for within in distances_px
            ],
            "published": _published_rows(loaded, [card.options for card in cards]),
        }
        write_output(run.path / COMPARISON_NAME, json.dumps(result, indent=2).encode())
    return result


def _varied(recipe: Recipe, settings: Settings) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.changes.items() if len(recipe.settings[key]) > 1)


def _published_rows(recipe: Recipe, options: list[dict[str, object]]) -> list[ScoreRow]:
    """An ablation's row shows only beside a run with its settings. Recipes hold rates as printed, in percent."""
    runs = [own | {"method": recipe.method} for own in options]
    return [
        {
            key: round(value / 100, 6) if key in ("precision", "recall", "f1") else value
            for key, value in row.items()
            if key != "when"
        }
        for row in recipe.published
        if any(all(own.get(key) == value for key, value in row.get("when", {}).items()) for own in runs)
    ]
