"""What a run leaves beside its model: layers for QGIS, the metrics and the report."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import geopandas
import numpy as np

from geocount.evaluation.metrics import measure
from geocount.files import write_bytes
from geocount.raster.grid import Grid
from geocount.training.data.dataset import Dataset, Labelled
from geocount.training.output.report import write_report
from geocount.training.plan import Plan
from geocount.training.trainer import TrainingResult
from geocount.vector.areas import polygons
from geocount.vector.writing import point_frame, write_layer

METRICS_VERSION = 1
_SCORED_ON = {
    "validation": "Measured on the ground that also chose the epoch and threshold; --folds 3 gives a fair test.",
    "spatial": "Measured out of fold: each tree was found by a model that never saw its ground.",
    "published": "Measured by the published protocol, whose folds share pixels and a threshold, which may flatter.",
}


def write_results(
    outcome: TrainingResult, plan: Plan, dataset: Dataset, protocol: str, model_path: Path, started: float
) -> dict[str, Any]:
    """Returns the metrics. They are written last, so their file marks a finished run."""
    comparisons = [scene.compare(found) for scene, found in zip(outcome.scenes, outcome.found, strict=True)]
    scores, matchings = measure(comparisons, plan.within, plan.spacing.unit)
    card = outcome.model.card
    metrics = {
        "format_version": METRICS_VERSION,
        "model": str(model_path),
        "protocol": protocol,
        "scored_on": _SCORED_ON[protocol],
        "init": card.provenance["init"],
        "resolution_m": card.resolution_m,
        "threshold": card.threshold,
        "labelled_ground": dataset.ground,
        "dropped_labels": dict(+dataset.dropped),
        "scores": scores,
        "stages": [stage.to_json() for stage in outcome.stages],
    }
    _write_folds(outcome, model_path.with_name("folds.gpkg"))
    # Points in the margin around the scored ground were only there to be matched.
    scored = [own[np.union1d(v.hits.found, v.false_alarms)] for own, v in zip(outcome.found, matchings, strict=True)]
    _write_detections(replace(outcome, found=scored), model_path.with_name("detections.gpkg"))
    write_report(outcome, metrics, comparisons, matchings, model_path.with_name("report.html"))
    metrics["seconds"] = round(time.monotonic() - started, 1)
    write_bytes(model_path.with_name("metrics.json"), json.dumps(metrics, indent=2).encode())
    return metrics


def _write_ground(rows: list[tuple[Grid, Any, dict[str, Any]]], path: Path) -> None:
    crs = rows[0][0].crs
    shapes = [polygons(grid.shape_to_map(shape_px, crs)) for grid, shape_px, _ in rows]
    frame = geopandas.GeoDataFrame([columns for *_, columns in rows], geometry=shapes, crs=crs)
    write_layer(frame, path, style="ground", geometry_type="MultiPolygon")


def write_labelled(rasters: list[Labelled], path: Path) -> None:
    _write_ground([(r.header.grid, r.ground_px, {"raster": r.header.source.file_name}) for r in rasters], path)


def _write_folds(outcome: TrainingResult, path: Path) -> None:
    rows = [
        (scene.image.grid, scene.ground_px, {"fold": number, "role": role, "raster": Path(scene.name).name})
        for number, stage in enumerate(outcome.stages, 1)
        for role, scenes in vars(stage.split).items()
        for scene in scenes
        if stage.split.validation and not scene.ground_px.is_empty
    ]
    _write_ground(rows, path)


def _write_detections(outcome: TrainingResult, path: Path) -> None:
    crs, found = outcome.scenes[0].image.grid.crs, np.concatenate(outcome.found)
    points = [scene.image.grid.to_map(own, crs) for scene, own in zip(outcome.scenes, outcome.found, strict=True)]
    frame = point_frame(
        np.concatenate(points),
        crs,
        id=np.arange(1, len(found) + 1),
        score=found[:, 2].round(4),
        fold=found[:, 3].astype(int) + 1,
        raster=np.repeat([Path(scene.name).name for scene in outcome.scenes], [len(own) for own in points]),
    )
    write_layer(frame, path, style="trees")
