"""Run a paper's experiment on its data set, and set the result beside the published one."""

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from geocount.errors import InputError
from geocount.evaluation.published import published_scores
from geocount.files import digest, output_folder, write_bytes
from geocount.options import PathArg
from geocount.papers.recipe import Recipe, load_recipe
from geocount.progress import Progress
from geocount.training.output.run_folder import COMPARISON_NAME, RunFolder
from geocount.training.settings import Settings
lazy from geocount.papers.experiment import data_key, new_card, open_experiment
lazy from geocount.training.start import choose_start
lazy from geocount.training.trainer import Trainer

logger = logging.getLogger(__name__)

COMPARISON_VERSION = 1


def reproduce(
    recipe: PathArg,
    data: PathArg,
    output: PathArg = "geocount-run",
    *,
    method: str | None = None,
    encoder: str | None = None,
    init: PathArg | None = None,
    set: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | bool = False,
) -> dict[str, Any]:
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
    progress = Progress.of(progress)
    plan = load_recipe(recipe, method, set or {})
    distances_px, protocol = plan.distances_px, "published"
    candidates = [Settings(plan.method, None, protocol, None, steps, 1, seed, device, own) for own in plan.candidates]
    if len(plan.settings.get("tile", ())) > 1 or len(plan.settings.get("selection", ())) > 1:
        raise InputError("Validation cannot choose among tiles or among rules of selection; give one value of each.")

    experiment = open_experiment(plan, Path(data).expanduser(), candidates[0])
    start = choose_start(init, plan.method, encoder, experiment.prints)
    cards = [new_card(plan, experiment, settings, start) for settings in candidates]
    folder = Path(output).expanduser()
    with output_folder(folder):
        run = RunFolder(folder, digest(plan, cards, candidates, data_key(experiment)), overwrite=overwrite, inputs=[])
        with run.working():
            tried = []
            for number, (card, settings) in enumerate(zip(cards, candidates, strict=True), 1):
                initial = start.initial(card, settings.hyperparameters, seed)
                if number == 1:  # only now, when the weights are known to be there
                    experiment.stage_pixels(run.work)
                logger.info("Training %d of %d: %s.", number, len(cards), _varied(plan, settings) or "the recipe")
                trainer = Trainer(card, run, distances_px[0], math.inf, settings, progress, title=f"setting {number}")
                tried.append((trainer, experiment.train(trainer, initial)))
            trainer, stages = max(tried, key=lambda pair: pair[1][0].merit)
            scenes, comparisons = zip(*experiment.test(trainer, stages), strict=True)
            diagonals = [scene.diagonal for scene in scenes]
            run.keep(trainer.model(stages[-1]))
            result = {
                "format_version": COMPARISON_VERSION,
                "recipe": plan.name,
                "method": plan.method,
                "encoder": start.encoder,
                "metrics": plan.metrics,
                "model": str(run.model_path),
                "settings": asdict(trainer.settings.hyperparameters) | trainer.card.options,
                "candidates": [
                    {
                        "settings": _varied(plan, own.settings),
                        "chosen": own is trainer,
                        "validation_merit": done[0].merit,
                    }
                    for own, done in tried
                ],
                "stages": [stage.to_json() for stage in stages],
                "ours": [
                    {"name": f"geocount {plan.method}", "within": within}
                    | published_scores(plan.metrics, comparisons, within, diagonals)
                    for within in distances_px
                ],
                "published": _published_rows(plan, [card.options for card in cards]),
            }
            write_bytes(folder / COMPARISON_NAME, json.dumps(result, indent=2).encode())
    return result


def _varied(recipe: Recipe, settings: Settings) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.changes.items() if len(recipe.settings[key]) > 1)


def _published_rows(recipe: Recipe, options: list[dict[str, Any]]) -> list[dict[str, Any]]:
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
