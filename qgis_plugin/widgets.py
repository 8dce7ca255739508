"""Short ways to lay out a panel."""

from __future__ import annotations

from collections.abc import Callable

from qgis.PyQt.QtCore import QObject, Qt
from qgis.PyQt.QtWidgets import QBoxLayout, QGroupBox, QHBoxLayout, QLabel, QLayout, QPushButton, QVBoxLayout, QWidget


class _Label(QLabel):
    """Takes no room while it is empty."""

    def setText(self, text: str) -> None:
        super().setText(text)
        self.setHidden(not text)


def label(name: str = "", text: str = "") -> QLabel:
    widget = _Label()
    widget.setObjectName(name)
    widget.setTextFormat(Qt.TextFormat.PlainText)  # it may hold the user's file names
    widget.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    widget.setWordWrap(True)
    widget.setText(text)
    return widget


def notice(name: str) -> QLabel:
    widget = label(name)
    widget.setStyleSheet("color: black; background: #fff3c4; padding: 6px")
    return widget


def button(text: str, action: Callable[[], object], tip: str = "") -> QPushButton:
    widget = QPushButton(text)
    widget.setToolTip(tip)
    widget.clicked.connect(lambda: action())
    return widget


def row(*items: QObject) -> QHBoxLayout:
    return _filled(QHBoxLayout(), items)


def column(*items: QObject) -> QVBoxLayout:
    return _filled(QVBoxLayout(), items)


def bare(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    return widget


def group(title: str, *items: QObject) -> QGroupBox:
    box = QGroupBox(title)
    box.setLayout(column(*items))
    return box


def _filled(layout: QBoxLayout, items: tuple[QObject, ...]) -> QBoxLayout:
    for item in items:
        (layout.addLayout if isinstance(item, QLayout) else layout.addWidget)(item)
    return layout
