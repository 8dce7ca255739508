"""A run's report: one HTML file with its figures inside."""

import base64
import io
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle

from geocount.arrays import Array
from geocount.evaluation.metrics import Comparison, Matching, Scores, rates
from geocount.evaluation.review import review_rows
from geocount.files import write_output
from geocount.raster.grid import Box
from geocount.raster.pictures import assemble, thumbnail, to_rgb
from geocount.raster.tiling import Tiling
from geocount.training.data.scene import Scene
from geocount.training.output.metrics import Metrics
from geocount.training.result import TrainingResult

_MARKS = {"hit": ("o", "white"), "miss": ("s", "#00beff"), "false_alarm": ("^", "#ff3c3c")}
_MAPS, _PATCHES = 4, 8
_MAP_SIDE_PX = 1200
_PATCH_SPACINGS = 6


class _Errors(NamedTuple):
    """A scene's hits, misses and false alarms, in working pixels."""

    scene: Scene
    points_px: Array
    status: Array


class _Closeup(NamedTuple):
    image: str
    errors: int
    name: str
    x: float
    y: float


def write_report(
    result: TrainingResult,
    metrics: Metrics,
    comparisons: list[Comparison],
    matchings: list[Matching],
    path: Path,
) -> None:
    reviews = []
    for held_out, comparison, matching in zip(result.held_out, comparisons, matchings, strict=True):
        points, columns = review_rows(comparison, matching)
        if len(points):
            reviews.append(_Errors(held_out.scene, points / held_out.scene.unit_per_px, columns["status"]))
    reviews.sort(key=lambda review: -np.sum(review.status != "hit"))
    template = jinja2.Template(Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True)
    page = template.render(
        metrics=metrics,
        card=result.model.card,
        curves=_curves(result, metrics["scores"]),
        maps=[(Path(review.scene.name).name, _error_map(*review)) for review in reviews[:_MAPS]],
        patches=_worst_patches(reviews, round(_PATCH_SPACINGS * result.model.card.spacing_px)),
    )
    write_output(path, page.encode())


def _embed(figure: Figure, kind: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=110)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _curves(result: TrainingResult, scores: Scores) -> str:
    figure = Figure((12, 3.6), layout="constrained")
    loss, f1, trade_off = figure.subplots(1, 3)
    for history in result.histories:
        steps = [epoch.step for epoch in history.epochs]
        (line,) = loss.plot(steps, [epoch.loss for epoch in history.epochs], ".-", label=history.name)
        if history.scores:
            values, colour = [score.f1 for score in history.scores], line.get_color()
            f1.plot(steps[-len(values) :], values, ".-", color=colour)
            f1.plot(steps[history.chosen], values[history.chosen], "o", color=colour, fillstyle="none", ms=11)
    precision, recall, _ = rates(result.curve[result.curve[:, 0] > 0]).T
    trade_off.plot(recall, precision, ".-", color="0.3")
    trade_off.plot(scores["recall"], scores["precision"], "o", color="crimson", fillstyle="none", ms=11)
    loss.set(title="Training loss", xlabel="step")
    loss.legend(frameon=False)
    f1.set(title="Validation F1 (ring: chosen epoch)", xlabel="step")
    trade_off.set(title="Over all thresholds (ring: chosen)", xlabel="recall", ylabel="precision")
    for axes in (loss, f1, trade_off):
        axes.grid(alpha=0.3)
    return _embed(figure, "png")


def _picture(pixels: Array, box: Box, width_in: float) -> tuple[Figure, Axes]:
    figure = Figure(np.array([box.width, box.height]) / max(box.width, box.height) * width_in + 0.01)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(pixels, extent=(box.left, box.right, box.bottom, box.top))
    axes.set_autoscale_on(False)
    axes.set_axis_off()
    return figure, axes


def _mark(axes: Axes, points_px: Array, status: Array, size: float, hit_size: float) -> None:
    for name, (marker, colour) in _MARKS.items():
        area = hit_size if name == "hit" else size
        x, y = points_px[status == name].T
        axes.scatter(
            x, y, s=area, c=colour, marker=MarkerStyle(marker), edgecolors="black", linewidths=0.5 * (area > 5)
        )


def _error_map(scene: Scene, points_px: Array, status: Array) -> str:
    box = Box.around(np.reshape(scene.ground_px.bounds, (2, 2))).grow(32).clip(scene.image.grid.box)
    step_px = -(-max(box.width, box.height) // _MAP_SIDE_PX)
    cores = [chunk.core for chunk in Tiling().chunks(box)]
    pixels = assemble(box, ((core, thumbnail(scene.image.read(core), core, step_px)) for core in cores), step_px)
    figure, axes = _picture(pixels, box, 9 if step_px > 1 else 6)
    _mark(axes, points_px, status, 24, 1 if step_px > 1 else 10)
    return _embed(figure, "jpeg")


def _worst_patches(reviews: list[_Errors], side_px: int) -> list[_Closeup]:
    cells = []
    for at, (_, points_px, status) in enumerate(reviews):
        corners, errors = np.unique(points_px[status != "hit"] // side_px, axis=0, return_counts=True)
        cells += [(count, at, corner * side_px) for corner, count in zip(corners, errors, strict=True)]
    patches = []
    for errors, at, corner in sorted(cells, key=lambda cell: -cell[0])[:_PATCHES]:
        scene, points_px, status = reviews[at]
        box = Box.around(np.array([corner, corner + side_px])).grow(side_px // 12)
        figure, axes = _picture(to_rgb(scene.image.read(box)), box, 2.8)
        near = box.holds(points_px)
        _mark(axes, points_px[near], status[near], 45, 18)
        x, y = scene.image.grid.to_map(corner[None] + side_px / 2)[0]
        patches.append(_Closeup(_embed(figure, "jpeg"), errors, Path(scene.name).name, x, y))
    return patches
