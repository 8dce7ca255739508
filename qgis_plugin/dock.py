"""The panel that leads from a raster to a count, a taught model and a survey."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qgis.core import QgsGeometry, QgsMapLayerProxyModel, QgsProject, QgsSettings, QgsVectorLayer
from qgis.gui import QgisInterface, QgsDockWidget, QgsFileWidget, QgsMapLayerComboBox, QgsScrollArea
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import (
    QApplication,
    QCheckBox,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QFrame,
    QLayout,
    QPushButton,
    QWidget,
)

from . import command, inputs, legend
from .checking import TICK
from .command import MODEL_FILES, MODELS, Failure
from .stepper import Stepper
from .steps import Steps
from .task import Runner
from .widgets import bare, button, column, group, label, notice, row
from .workspace import Workspace

# Kept with the raster in the QGIS project.
_FOLDER_KEY = "geocount/folder"
_OTHER_MODEL = "A model file…"


class Dock(QgsDockWidget):
    def __init__(self, iface: QgisInterface) -> None:
        super().__init__("geocount")
        self.setObjectName("geocount")  # under which QGIS remembers its place
        self._iface = iface
        self._space: Workspace | None = None
        self._runner, self.stepper = Runner(), Stepper(iface.mapCanvas())
        self._message = notice("message")
        # Each of these buttons is enabled once the workspace holds that kind of file.
        self._needs: dict[QPushButton, str] = {}
        self._top = bare(column(self._choices(), self._count()))
        self._controls = bare(column(self._top, self._teach(), self._survey()))
        self._check_selected = self._button("Check the selected layer", self._step_through_selected)
        self._check_selected.setToolTip("Step through the patches or audit plots of any review file or survey")
        page = column(self.stepper, self._controls, self._check_selected)
        page.addStretch()
        page.addLayout(row(button("Find geocount…", self._find), button("Copy diagnostics", self._copy_diagnostics)))
        # The progress and the message stay in view, however low the screen.
        scrolling = _scrolling(page)
        self.setWidget(QWidget())
        self.widget().setLayout(column(self._runner, self._message, scrolling))

        self.stepper.changed.connect(self._refresh)
        self.stepper.changed.connect(lambda: scrolling.verticalScrollBar().setValue(0))
        self._runner.changed.connect(self._refresh)
        self._runner.said.connect(self._message.setText)
        self._raster.layerChanged.connect(self._open_raster)
        self._folder.fileChanged.connect(self._open_folder)
        self.closed.connect(self.stepper.stop)
        iface.currentLayerChanged.connect(self._refresh)
        self._open_raster()

    def shut_down(self) -> None:
        self._iface.currentLayerChanged.disconnect(self._refresh)
        self.stepper.stop()
        self._runner.abandon()

    def _choices(self) -> QFormLayout:
        self._raster = _layer_box(QgsMapLayerProxyModel.Filter.RasterLayer, "raster")
        self._raster.setExcludedProviders(["wms", "wcs", "arcgismapserver"])
        self._folder = QgsFileWidget()
        self._folder.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
        self._model = QComboBox()
        self._model.setObjectName("model")
        self._model.setToolTip("bundled is fastest and offline, large is surest, and auto uses each where it pays")
        for name in MODELS:
            self._model.addItem(name, None if name == "auto" else name)
        self._model.addItem(_OTHER_MODEL)
        self._model.activated.connect(self._choose_model)
        form = QFormLayout()
        form.addRow("Imagery", self._raster)
        form.addRow("Save in", self._folder)
        form.addRow("Model", self._model)
        return form

    def _count(self) -> QWidget:
        self._counted = label("count")
        visible = self._step("Count this view", lambda steps: steps.count(self._visible_ground()))
        return group("1. Count", row(visible, self._step("Count all", lambda steps: steps.count(None))), self._counted)

    def _teach(self) -> QWidget:
        self._lesson = label("lesson")
        self._use_taught = QCheckBox("Count with the taught model")
        self._use_taught.clicked.connect(self._note_use_taught)
        return group(
            "2. Correct it, and teach the model",
            row(self._step("Review", Steps.review), self._step("More patches", Steps.more_patches, needs="review")),
            self._step("Teach", Steps.teach, needs="review"),
            self._lesson,
            self._use_taught,
        )

    def _survey(self) -> QWidget:
        self._findings = label("survey")
        self._blocks = _layer_box(QgsMapLayerProxyModel.Filter.PolygonLayer, "blocks")
        self._blocks.setAllowEmptyLayer(True, "None: a grid of hectares")
        self._blocks.setLayer(None)
        form = QFormLayout()
        form.addRow("Blocks", self._blocks)
        return group(
            "3. Survey",
            form,
            row(
                self._step("Survey", lambda steps: steps.survey(self._blocks.currentLayer()), needs="trees"),
                self._step("Open report", Steps.open_report, needs="survey"),
            ),
            row(
                self._step("Audit", Steps.audit, needs="survey"),
                self._step("Estimate total", lambda steps: steps.estimate(self._blocks.currentLayer()), "survey"),
            ),
            self._findings,
        )

    def _button(self, text: str, action: Callable[[], None]) -> QPushButton:
        def guarded() -> None:
            self._message.setText("")
            try:
                action()
            except Failure as failure:
                self._message.setText(str(failure))

        return button(text, guarded)

    def _step(self, text: str, action: Callable[[Steps], None], needs: str = "") -> QPushButton:
        widget = self._button(text, lambda: action(self._steps()))
        if needs:
            self._needs[widget] = needs
        return widget

    def _steps(self) -> Steps:
        if (raster := self._raster.currentLayer()) is None:
            raise Failure("There is no imagery; drag your orthomosaic into QGIS first.")
        if self._space is None:
            raise Failure("Choose a folder to save the results in.")
        return Steps(inputs.raster_argument(raster), self._space, self._model.currentData(), self._runner, self.stepper)

    def _visible_ground(self) -> str:
        view = self._iface.mapCanvas().mapSettings()
        corners = QgsGeometry.fromQPolygonF(view.visiblePolygon()).convexHull()
        return inputs.area_argument([corners], view.destinationCrs())

    def _open_raster(self) -> None:
        raster, folder = self._raster.currentLayer(), ""
        if raster is not None:
            path = inputs.file_of(raster)
            folder = raster.customProperty(_FOLDER_KEY) or (f"{path}-geocount" if path else "")
        self._folder.setFilePath(folder)
        self._open_folder(folder)

    def _open_folder(self, folder: str) -> None:
        self._space = Workspace(Path(folder)) if Path(folder).is_absolute() else None
        if (raster := self._raster.currentLayer()) and folder != f"{inputs.file_of(raster)}-geocount":
            raster.setCustomProperty(_FOLDER_KEY, folder)
        elif raster:
            raster.removeCustomProperty(_FOLDER_KEY)
        self._message.setText("")
        self._blocks.setLayer(QgsProject.instance().mapLayer(self._notes().get("blocks") or ""))
        self._refresh()

    def _notes(self) -> dict[str, Any]:
        return {} if self._space is None else self._space.notes

    def _holds(self, kind: str) -> bool:
        return self._space is not None and self._space.latest(kind) is not None

    def _refresh(self) -> None:
        notes = self._notes()
        self._controls.setEnabled(not self._runner.busy)
        self._top.setVisible(self.stepper.checking is None)  # which makes room for the buttons that come next
        for widget, kind in self._needs.items():
            widget.setEnabled(self._holds(kind))
        self._counted.setText(_describe_count(notes) if self._holds("trees") else "")
        self._lesson.setText(_describe_lesson(notes) if self._holds("model") else "")
        self._use_taught.setVisible(self._holds("model"))
        self._use_taught.setChecked(notes.get("use_taught", False))
        self._findings.setText(notes["findings"] if self._holds("survey") else "")
        self._check_selected.setVisible(
            _has_ticks(self._iface.activeLayer()) and not self._runner.busy and self.stepper.checking is None
        )
        self._blocks.setExceptedLayerList(legend.own_layers())

    def _step_through_selected(self) -> None:
        plots = self._iface.activeLayer()
        trees = legend.sibling(plots, "trees")
        legend.make_visible(trees)
        self.stepper.start(plots, trees)

    def _choose_model(self, index: int) -> None:
        if self._model.itemText(index) != _OTHER_MODEL:
            return
        path, _ = QFileDialog.getOpenFileName(self, "Choose a model", "", MODEL_FILES)
        if path:
            self._model.insertItem(index, Path(path).parent.name, path)
        self._model.setCurrentIndex(index if path else 0)

    def _note_use_taught(self, use: bool) -> None:
        if self._space is not None:
            self._space.note(use_taught=use)

    def _find(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Choose the geocount program", "", "geocount (geocount*)")
        if path:
            QgsSettings().setValue(command.SETTING, path)
            self._message.setText(f"The plugin will run {path}.")

    def _copy_diagnostics(self) -> None:
        QApplication.clipboard().setText(command.diagnostics())
        self._message.setText("Copied. The text names your files and folders, so read it before you send it.")


def _layer_box(kind: int, name: str) -> QgsMapLayerComboBox:
    box = QgsMapLayerComboBox()
    box.setObjectName(name)
    box.setFilters(kind)
    # A long name would otherwise widen the panel.
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    return box


def _scrolling(layout: QLayout) -> QgsScrollArea:
    area = QgsScrollArea()
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setWidgetResizable(True)
    area.setWidget(bare(layout))
    area.setVerticalOnly(True)
    # One that comes and goes would narrow the text without giving it more lines.
    area.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
    return area


def _has_ticks(layer: object) -> bool:
    """Audit plots from geocount 0.1 have a number there, which must not be written over."""
    if not isinstance(layer, QgsVectorLayer) or TICK not in layer.fields().names():
        return False
    return layer.fields().field(TICK).typeName().lower() == "boolean"


def _describe_count(notes: dict[str, Any]) -> str:
    summary = notes["count"]
    text = f"{summary['count']:,} tree{'s' * (summary['count'] != 1)}"
    if summary["trees_per_hectare"] is not None:
        text += f" on {summary['hectares']:,.2f} ha ({summary['trees_per_hectare']:,.0f} per ha)"
    lines = [text + (", in the view that was counted" if notes["extent"] else "")]
    if len(summary["classes"]) > 1:
        lines.append(", ".join(f"{count:,} {name}" for name, count in summary["classes"].items()))
    if summary["reliable"] is False:
        lines.append(f"Verdict: UNRELIABLE, as {summary['reason']}. Review it, and teach the model.")
    else:
        lines.append(f"Verdict: {summary['verdict']}.")
    if summary["doubtful_places"]:
        lines.append(f"Doubtful places (outlined): {summary['doubtful_places']:,}")
    return "\n".join(lines)


def _describe_lesson(notes: dict[str, Any]) -> str:
    lines = [notes["comparison"]]
    if notes.get("count_before") is not None:
        lines.insert(0, f"Before teaching: {notes['count_before']:,} (blue rings). After: {notes['count']['count']:,}.")
    return "\n".join(filter(None, lines))
