"""What a run leaves beside its model: layers for QGIS, the metrics and the report."""

import json
import time
from pathlib import Path

import geopandas
import numpy as np
import shapely

from geocount.evaluation.metrics import Comparison, Matching, Tally, measure, tally
from geocount.files import write_output
from geocount.raster.grid import Grid
from geocount.training.data.dataset import Dataset, Labelled
from geocount.training.data.working import WorkingSet
from geocount.training.output.metrics import METRICS_VERSION, HeldOutScore, Metrics
from geocount.training.output.report import write_report
from geocount.training.result import TrainingResult
from geocount.training.selection import Score
from geocount.vector.areas import polygons
from geocount.vector.writing import point_frame, write_layer

_SCORED_ON = {
    "validation": "Measured on the ground that also chose the epoch and threshold; --folds 3 gives a fair test.",
    "patches": "Measured on each patch by a model that learnt from the others, at the threshold that they chose.",
    "spatial": "Measured out of fold: each tree was found by a model that never saw its ground.",
    "published": "Measured by the published protocol, whose folds share pixels and a threshold, which may flatter.",
}


def write_results(
    result: TrainingResult,
    working: WorkingSet,
    dataset: Dataset,
    protocol: str,
    start_name: str,
    model_path: Path,
    started: float,
) -> Metrics:
    """The metrics are written last, so their file marks a finished run."""
    comparisons = [each.scene.compare(each.trees) for each in result.held_out]
    scores, matchings = measure(comparisons, working.within, working.spacing.unit)
    card, contest = result.model.card, result.contest
    metrics: Metrics = {
        "format_version": METRICS_VERSION,
        "model": str(model_path),
        "protocol": protocol,
        "scored_on": _SCORED_ON[protocol],
        "init": start_name,
        "resolution_m": card.resolution_m,
        "threshold": result.threshold,
        "labelled_ground": dataset.ground,
        "dropped_labels": dict(+dataset.dropped),
        "scores": scores,
        "start": {"name": start_name, **_figures(contest.start)} if contest else None,
        "taught": _figures(contest.taught) if contest else None,
        "kept": "start" if result.kept_start else "taught",
        "comparison": _comparison(result, start_name),
        "classes": list(card.classes),
        "class_scores": _class_scores(result, comparisons, working.within) if dataset.classes else {},
        "stages": [history.record() for history in result.histories],
        "seconds": 0,
    }
    _write_folds(result, model_path.with_name("folds.gpkg"))
    _write_detections(result, matchings, model_path.with_name("detections.gpkg"))
    write_report(result, metrics, comparisons, matchings, model_path.with_name("report.html"))
    metrics["seconds"] = round(time.monotonic() - started, 1)
    write_output(model_path.with_name("metrics.json"), json.dumps(metrics, indent=2).encode())
    return metrics


def _figures(score: Score) -> HeldOutScore:
    return {"f1": score.f1, "bias_percent": score.bias_percent}


def _comparison(result: TrainingResult, start_name: str) -> str | None:
    if not result.contest:
        return None
    start, taught = result.contest.start, result.contest.taught
    if result.kept_start:
        decision = "so the model still finds the trees that it found before"
    else:
        decision = "so the taught model is kept" if result.contest.improved else "but only it knows your classes"
    return (
        f"On held-out ground the starting model ({start_name}) scores F1 {start.f1:.3f} and counts "
        f"{start.bias_percent:+.1f}%; the taught one scores {taught.f1:.3f} and counts {taught.bias_percent:+.1f}%, "
        f"{decision}."
    )


def _class_scores(result: TrainingResult, comparisons: list[Comparison], within: float) -> dict[str, Tally]:
    """Each class's points, matched to its labels alone."""
    scores = {}
    for number, name in enumerate(result.model.card.classes):
        parts = [
            comparison.only(each.trees.class_index == number, np.asarray(each.scene.classes == name))
            for each, comparison in zip(result.held_out, comparisons, strict=True)
        ]
        scores[name] = tally(np.sum([part.judge(part.candidates(within)).counts for part in parts], axis=0))
    return scores


def _write_ground(rows: list[tuple[Grid, shapely.Geometry, dict[str, object]]], path: Path) -> None:
    crs = rows[0][0].crs
    shapes = [polygons(grid.shape_to_map(shape_px, crs)) for grid, shape_px, _ in rows]
    frame = geopandas.GeoDataFrame([columns for *_, columns in rows], geometry=shapes, crs=crs)
    write_layer(frame, path, style="ground", geometry_type="MultiPolygon")


def write_labelled(rasters: list[Labelled], path: Path) -> None:
    _write_ground([(r.header.grid, r.ground_px, {"raster": r.header.source.file_name}) for r in rasters], path)


def _write_folds(result: TrainingResult, path: Path) -> None:
    rows: list[tuple[Grid, shapely.Geometry, dict[str, object]]] = [
        (scene.image.grid, scene.ground_px, {"fold": number, "role": role, "raster": Path(scene.name).name})
        for number, history in enumerate(result.histories, 1)
        for role, scenes in vars(history.split).items()
        for scene in scenes
        if history.split.validation and not scene.ground_px.is_empty
    ]
    _write_ground(rows, path)


def _write_detections(result: TrainingResult, matchings: list[Matching], path: Path) -> None:
    crs = result.held_out[0].scene.image.grid.crs
    points, scores, folds, rasters = [], [], [], []
    for each, matching in zip(result.held_out, matchings, strict=True):
        # Points in the margin around the scored ground were only there to be matched.
        scored = np.union1d(matching.hits.found, matching.false_alarms)
        points.append(each.scene.image.grid.to_map(each.trees.xy[scored], crs))
        scores.append(each.trees.score[scored])
        folds.append(each.fold[scored])
        rasters += [Path(each.scene.name).name] * len(scored)
    frame = point_frame(
        np.concatenate(points),
        crs,
        id=np.arange(1, len(rasters) + 1),
        score=np.concatenate(scores).round(4),
        fold=np.concatenate(folds) + 1,
        raster=np.array(rasters, str),
    )
    write_layer(frame, path, style="trees")
