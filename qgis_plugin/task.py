"""Running geocount in the background, for the panel."""

from __future__ import annotations

from collections.abc import Callable

from qgis.core import QgsApplication, QgsProcessingFeedback, QgsTask
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QProgressBar, QWidget

from . import command
from .command import Failure, Result
from .widgets import button, label, row


class _Feedback(QgsProcessingFeedback):
    stage_changed = pyqtSignal(str)

    def __init__(self) -> None:
        super().__init__(logFeedback=False)
        self.warnings: list[str] = []

    def setProgressText(self, text: str) -> None:
        self.stage_changed.emit(text)

    def pushWarning(self, warning: str) -> None:
        self.warnings.append(warning)


class _Task(QgsTask):
    def __init__(self, title: str, arguments: list[str]) -> None:
        # From QGIS 3.26 a task can end without a notice, which would cover the top of the map.
        super().__init__(
            f"geocount: {title}", QgsTask.Flag.CanCancel | getattr(QgsTask.Flag, "Silent", QgsTask.Flag.CanCancel)
        )
        self._arguments = arguments
        self.feedback = _Feedback()
        self.feedback.progressChanged.connect(self.setProgress)
        self.result: Result | None = None
        self.error = "Cancelled."

    def run(self) -> bool:
        try:
            self.result = command.run(self._arguments, self.feedback)
        except Exception as error:  # QGIS would swallow it
            self.error = str(error)
        return self.result is not None

    def cancel(self) -> None:
        self.feedback.cancel()
        super().cancel()


def _is_for_panel(warning: str, result: Result) -> bool:
    """The advice on an unreliable count is for a terminal, and a backup that geocount made is only of our own copy."""
    return warning != result.summary.get("advice") and not warning.startswith(
        f"{result.summary.get('output')} may hold"
    )


class Runner(QWidget):
    """A progress bar with its Cancel button, shown while a command runs."""

    changed = pyqtSignal()
    said = pyqtSignal(str)

    def __init__(self) -> None:
        super().__init__()
        self._task: _Task | None = None
        self._stage, self._bar = label("stage"), QProgressBar()
        self.setLayout(row(self._stage, self._bar, button("Cancel", self.cancel)))
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.hide()

    @property
    def busy(self) -> bool:
        return self._task is not None

    def start(self, title: str, arguments: list[str], then: Callable[[Result], None]) -> None:
        """`then` is called on the main thread, if the command succeeds."""
        self._task = task = _Task(title, arguments)
        self._then = then
        task.feedback.stage_changed.connect(self._show_stage)
        task.feedback.progressChanged.connect(self._show_progress)
        task.taskCompleted.connect(self._finish)
        task.taskTerminated.connect(self._finish)
        self._show_stage(title)
        self.show()
        QgsApplication.taskManager().addTask(task)
        self.changed.emit()

    def cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def abandon(self) -> None:
        """Cancel, and wait until the command has gone."""
        if (task := self._task) is not None:
            task.cancel()
            task.waitForFinished()

    def _show_stage(self, stage: str) -> None:
        self._stage.setText(stage)
        self._bar.setRange(0, 0)  # it only shows that something is going on, until there is progress to report

    def _show_progress(self, percent: float) -> None:
        self._bar.setRange(0, 100)
        self._bar.setValue(round(percent))

    def _finish(self) -> None:
        task, self._task = self._task, None
        self.hide()
        if task is None:
            return
        try:
            if task.result is None or task.feedback.isCanceled():
                raise Failure(task.error)
            self.said.emit("\n".join(each for each in task.feedback.warnings if _is_for_panel(each, task.result)))
            self._then(task.result)
        except Failure as failure:
            self.said.emit(str(failure))
        self.changed.emit()
