"""What the panel's buttons do: each runs a command on one raster, notes what it wrote, and shows that."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qgis.core import QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtGui import QDesktopServices

from . import inputs, legend
from .command import Failure, Result, flags
from .inputs import layer_in
from .stepper import Stepper
from .task import Runner
from .workspace import Workspace

_BEFORE = "Trees before teaching"


class Steps:
    """`model` is the one that the user chose, or None for geocount's default."""

    def __init__(self, raster: str, space: Workspace, model: str | None, runner: Runner, stepper: Stepper) -> None:
        self._raster, self._space, self._runner, self._stepper = raster, space, runner, stepper
        self._chosen_model = model
        self._model = (space.latest("model") if space.notes.get("use_taught") else None) or model

    def count(self, area: str | None) -> None:
        """`area` is a file of polygons, or None for the whole raster."""
        kept = None
        if area is not None:  # to count the same ground after teaching
            kept = self._space.new("extent", ".gpkg")
            inputs.copy_geopackage(Path(area), kept, None)
        self._detect(self._model, kept, before=None)

    def review(self) -> None:
        """Go on with the patches that are not yet checked, or pick the first ones."""
        if (path := self._space.latest("review")) is None:
            self.more_patches()
            return
        sources = {"Review trees": layer_in(path, "trees"), "Patches": layer_in(path, "patches")}
        trees, patches = legend.show(self._space.folder, "Review", sources).values()
        self._stepper.start(patches, trees)

    def more_patches(self) -> None:
        """geocount adds to a copy, since QGIS has the review open."""
        path, draft = self._space.new("review", ".gpkg"), inputs.temporary_geopackage("review")
        if earlier := self._space.latest("review"):
            inputs.copy_geopackage(earlier, draft, QgsProject.instance())

        def show(result: Result) -> None:
            inputs.copy_geopackage(draft, path, None)
            self._space.note(review=path)
            self.review()

        self._run("Picking patches", ["review", self._raster], show, output=draft, model=self._model)

    def teach(self) -> None:
        labels, folder = self._as_edited(self._needed("review")), self._space.new("model")

        def count_again(result: Result) -> None:
            self._space.note(model=folder, use_taught=True, comparison=result.summary["comparison"])
            self._detect(folder, self._space.latest("extent"), before=self._space.latest("trees"))

        # Each round starts afresh from all the checked patches, so that those held out are new to the model.
        self._run(
            "Teaching", ["train", self._raster], count_again, output=folder, labels=labels, init=self._chosen_model
        )

    def survey(self, blocks: QgsVectorLayer | None) -> None:
        self._survey(self._needed("trees"), blocks, checked=None)

    def open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._needed("survey") / "report.html")))

    def audit(self) -> None:
        layers = self._show_survey(hidden=("Gaps", "Rows", "Blocks"))
        self._stepper.start(layers["Audit plots"], layers["Trees"])

    def estimate(self, blocks: QgsVectorLayer | None) -> None:
        corrected = self._as_edited(self._needed("survey") / "survey.gpkg")
        self._survey(self._needed("surveyed"), blocks, checked=corrected)

    def _detect(self, model: Path | str | None, area: Path | None, before: Path | None) -> None:
        path = self._space.new("trees", ".gpkg")

        def show(result: Result) -> None:
            summary = result.summary
            count_before = self._space.notes["count"]["count"] if before else None
            self._space.note(trees=path, extent=area, count=summary, count_before=count_before)
            sources = {"Trees": layer_in(path, path.stem)}
            if before:
                sources[_BEFORE] = layer_in(before, before.stem)
            if summary["doubtful_places"]:
                sources["Doubtful places"] = layer_in(path, "doubtful")
            layers = legend.show(self._space.folder, "Count", sources)
            if before:
                legend.draw_as_rings(layers[_BEFORE])
                legend.zoom_to(layers["Trees"])

        self._run("Counting", ["detect", self._raster], show, output=path, model=model, area=area)

    def _survey(self, trees: Path, blocks: QgsVectorLayer | None, checked: Path | None) -> None:
        folder = self._space.new("survey")

        def show(result: Result) -> None:
            findings = [line for line in result.text.splitlines() if str(folder) not in line]
            self._space.note(survey=folder, surveyed=trees, findings="\n".join(findings), blocks=blocks_id)
            self._show_survey(hidden=("Audit plots",))

        blocks_id = None if blocks is None else blocks.id()
        self._run(
            "Surveying",
            ["survey", str(self._as_edited(trees))],
            show,
            output=folder,
            raster=self._raster,
            blocks=None if blocks is None else inputs.layer_argument(blocks, QgsProject.instance()),
            checked=checked,
            title=Path(self._raster).stem,
        )

    def _show_survey(self, hidden: tuple[str, ...]) -> dict[str, QgsVectorLayer]:
        path = self._needed("survey") / "survey.gpkg"
        names = {"Gaps": "gaps", "Trees": "trees", "Audit plots": "audit", "Rows": "rows", "Blocks": "blocks"}
        sources = {title: layer_in(path, name) for title, name in names.items()}
        return legend.show(self._space.folder, "Survey", sources, hidden)

    def _run(self, title: str, arguments: list[str], then: Callable[[Result], None], /, **options: Any) -> None:
        self._stepper.stop()
        self._runner.start(title, [*arguments, *flags(**options)], then)

    def _needed(self, kind: str) -> Path:
        if (path := self._space.latest(kind)) is None:
            raise Failure(f"{self._space.notes[kind]} is no longer in {self._space.folder}; run that step again.")
        return path

    def _as_edited(self, path: Path) -> Path:
        return inputs.with_unsaved_edits(path, QgsProject.instance())
