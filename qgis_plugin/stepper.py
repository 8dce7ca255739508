"""The mouse, keys and buttons for stepping through review patches or audit plots."""

from __future__ import annotations

from collections.abc import Callable

from qgis.core import QgsGeometry, QgsPointXY, QgsProject, QgsVectorLayer
from qgis.gui import QgsMapCanvas, QgsMapMouseEvent, QgsMapTool, QgsRubberBand
from qgis.PyQt.QtCore import QEvent, QObject, QPoint, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor, QKeyEvent, QKeySequence
from qgis.PyQt.QtWidgets import QApplication, QCheckBox, QGroupBox

from .checking import Checking
from .command import Failure
from .widgets import button, column, label, notice, row

# A click this near to a point removes it: a little more than the marker's radius.
_REACH_PX = 9
# Enough of the ground around a plot to show the trees on its edge whole.
_VIEW_SCALE = 1.25
# The shade around a plot reaches past the edges of any screen.
_SHADE_SCALE = 10
_SHADE, _OUTLINE = QColor(0, 0, 0, 70), QColor("white")
_KEY_HELP = "Click a tree to add it, or a point to remove it. Drag to move the map. Every click is saved at once."

_Action = Callable[[Checking], None]


class Stepper(QGroupBox):
    """Shown while there is something to check."""

    changed = pyqtSignal()

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self._canvas = canvas
        self._tool = _ClickTool(canvas, self._click)
        self._shade: QgsRubberBand | None = None
        self.checking: Checking | None = None
        self._about, self._problem = label("plot"), notice("stepping problem")
        self._ticked = QCheckBox("Checked")
        self._ticked.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._ticked.clicked.connect(lambda ticked: self._act(lambda checking: checking.set_tick(ticked)))
        self._keys: dict[int, _Action] = {
            Qt.Key.Key_Return: Checking.tick_and_go_on,
            Qt.Key.Key_Enter: Checking.tick_and_go_on,
            Qt.Key.Key_P: lambda checking: checking.step(-1),
            Qt.Key.Key_N: lambda checking: checking.step(1),
        }
        self.setLayout(
            column(
                self._about,
                label(text=_KEY_HELP),
                row(self._ticked, self._button("Tick, go on (Enter)", Checking.tick_and_go_on)),
                row(
                    self._button("Previous (P)", self._keys[Qt.Key.Key_P]),
                    self._button("Next (N)", self._keys[Qt.Key.Key_N]),
                ),
                row(
                    self._button("Undo", Checking.undo), self._button("Redo", Checking.redo), button("Stop", self.stop)
                ),
                self._problem,
            )
        )
        self.hide()

    def start(self, plots: QgsVectorLayer, trees: QgsVectorLayer) -> None:
        self.stop()
        self.checking = Checking(plots, trees)
        QgsProject.instance().layerWillBeRemoved[str].connect(self._stop_without)
        self._shade = QgsRubberBand(self._canvas)
        self._canvas.installEventFilter(self)
        self.show()
        self.changed.emit()
        self._act(lambda checking: None)
        self._zoom(self.checking)

    def stop(self) -> None:
        if self.checking is None:
            return
        QgsProject.instance().layerWillBeRemoved[str].disconnect(self._stop_without)
        self._canvas.removeEventFilter(self)
        self._canvas.unsetMapTool(self._tool)
        self._canvas.scene().removeItem(self._shade)
        self.checking = self._shade = None
        self.hide()
        self.changed.emit()

    def _stop_without(self, layer_id: str) -> None:
        if self.checking is not None and layer_id in (self.checking.plots.id(), self.checking.trees.id()):
            self.stop()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Takes our keys from the map, ahead of QGIS's own shortcuts, unless another tool is in use."""
        if event.type() not in (QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress):
            return False
        if self._canvas.mapTool() is not self._tool or (action := self._action_for(event)) is None:
            return False
        event.accept()
        # A key held down would tick plots that nobody has seen.
        if event.type() == QEvent.Type.KeyPress and not event.isAutoRepeat():
            self._act(action)
        return True

    def _action_for(self, event: QKeyEvent) -> _Action | None:
        if event.matches(QKeySequence.StandardKey.Undo):
            return Checking.undo
        if event.matches(QKeySequence.StandardKey.Redo):
            return Checking.redo
        plain = event.modifiers() in (Qt.KeyboardModifier.NoModifier, Qt.KeyboardModifier.KeypadModifier)
        return self._keys.get(event.key()) if plain else None

    def _button(self, text: str, action: _Action) -> QObject:
        return button(text, lambda: self._act(action))

    def _click(self, pixel: QPoint) -> None:
        def click(checking: Checking) -> None:
            point: QgsPointXY = self._tool.toLayerCoordinates(checking.trees, pixel)
            beside = self._tool.toLayerCoordinates(checking.trees, pixel + QPoint(_REACH_PX, 0))
            checking.click(point, point.distance(beside))

        self._act(click)

    def _act(self, action: _Action) -> None:
        if (checking := self.checking) is None:
            return
        position = checking.position
        try:
            action(checking)
            self._problem.setText("")
        except Failure as failure:
            self._problem.setText(str(failure))
        if checking.position != position:
            self._zoom(checking)
        self._describe(checking)
        self._canvas.setMapTool(self._tool)
        self._canvas.setFocus()

    def _describe(self, checking: Checking) -> None:
        self.setTitle(f"{checking.noun.capitalize()} {checking.position + 1} of {len(checking)}")
        ticked = "All are" if checking.ticked_count == len(checking) else f"{checking.ticked_count} of {len(checking)}"
        lines = [f"{ticked} checked", f"Trees here: {len(checking.trees_in_plot())}"]
        if "reason" in checking.plots.fields().names() and checking.plot["reason"]:
            lines.append(checking.plot["reason"])
        self._about.setText("\n".join(lines))
        self._ticked.setChecked(checking.is_ticked(checking.position))

    def _zoom(self, checking: Checking) -> None:
        shape = checking.plot.geometry()
        view = self._canvas.mapSettings().layerExtentToOutputExtent(checking.plots, shape.boundingBox())
        self._canvas.setExtent(view.scaled(_VIEW_SCALE))
        self._canvas.refresh()
        around = QgsGeometry.fromRect(shape.boundingBox().scaled(_SHADE_SCALE))
        if self._shade is not None:
            self._shade.setToGeometry(around.difference(shape), checking.plots)
            self._shade.setFillColor(_SHADE)
            self._shade.setStrokeColor(_OUTLINE)


class _ClickTool(QgsMapTool):
    """Tells of each click. A drag moves the map, and a double click counts once."""

    def __init__(self, canvas: QgsMapCanvas, clicked: Callable[[QPoint], None]) -> None:
        super().__init__(canvas)
        self._clicked = clicked
        self._pressed_at: QPoint | None = None
        self._dragging = False
        self.setCursor(Qt.CursorShape.CrossCursor)

    def canvasPressEvent(self, event: QgsMapMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self._pressed_at = event.pixelPoint()

    def canvasMoveEvent(self, event: QgsMapMouseEvent) -> None:
        if self._pressed_at is not None:
            moved_px = (event.pixelPoint() - self._pressed_at).manhattanLength()
            self._dragging |= moved_px > QApplication.startDragDistance()
        if self._dragging:
            self.canvas().panAction(event)

    def canvasReleaseEvent(self, event: QgsMapMouseEvent) -> None:
        pressed_at, self._pressed_at = self._pressed_at, None
        if self._dragging:
            self._dragging = False
            self.canvas().panActionEnd(event.pixelPoint())
        elif pressed_at is not None:
            self._clicked(pressed_at)
