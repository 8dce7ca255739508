"""Correcting the trees in review patches or audit plots, one after another.

Each change goes straight to the GeoPackage, past QGIS's edit buffer, so a crash loses none.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from qgis.core import QgsFeature, QgsFeatureRequest, QgsGeometry, QgsPointXY, QgsVectorLayer

from .command import Failure

TICK = "checked"


class _Change(NamedTuple):
    position: int
    do: Callable[[], None]
    undo: Callable[[], None]


class Checking:
    """`plots` are the patches or the audit plots. Points are in the CRS that both layers share."""

    def __init__(self, plots: QgsVectorLayer, trees: QgsVectorLayer) -> None:
        self.plots, self.trees = plots, trees
        self.noun = "plot" if "plot" in plots.fields().names() else "patch"
        in_order = QgsFeatureRequest().addOrderBy(f'"{self.noun}"')
        self._plots = [plot for plot in plots.dataProvider().getFeatures(in_order) if plot.hasGeometry()]
        if not self._plots:
            raise Failure(f"{plots.name()} is empty, so there is nothing to check.")
        self._done: list[_Change] = []
        self._undone: list[_Change] = []
        self.position = next((position for position in range(len(self)) if not self.is_ticked(position)), 0)

    def __len__(self) -> int:
        return len(self._plots)

    @property
    def plot(self) -> QgsFeature:
        return self._plots[self.position]

    @property
    def ticked_count(self) -> int:
        return sum(map(self.is_ticked, range(len(self))))

    def is_ticked(self, position: int) -> bool:
        return bool(self._plots[position][TICK])

    def trees_in_plot(self) -> list[QgsFeature]:
        shape = self.plot.geometry()
        nearby = self.trees.dataProvider().getFeatures(QgsFeatureRequest(shape.boundingBox()))
        return [tree for tree in nearby if shape.intersects(tree.geometry())]

    def step(self, by: int) -> None:
        self.position = (self.position + by) % len(self)

    def click(self, point: QgsPointXY, reach: float) -> None:
        """Remove the plot's nearest tree within `reach`, or else add one."""
        if self.trees.isModified():  # the map would show other trees than the file holds
            raise Failure(f"{self.trees.name()} has unsaved edits; save or discard them first.")
        place = QgsGeometry.fromPointXY(point)
        tree = min(self.trees_in_plot(), key=lambda tree: place.distance(tree.geometry()), default=None)
        if tree is not None and place.distance(tree.geometry()) <= reach:
            self._make(lambda: self._remove(tree), lambda: self._add(tree))
        elif self.plot.geometry().intersects(place):
            added = QgsFeature(self.trees.dataProvider().fields())
            added.setGeometry(place)
            self._make(lambda: self._add(added), lambda: self._remove(added))
        else:
            raise Failure(f"That is outside the {self.noun}. A tree belongs where its centre is.")

    def set_tick(self, ticked: bool) -> None:
        plot = self.plot
        if ticked != self.is_ticked(self.position):
            self._make(lambda: self._write_tick(plot, ticked), lambda: self._write_tick(plot, not ticked))

    def tick_and_go_on(self) -> None:
        self.set_tick(True)
        later = [(self.position + by) % len(self) for by in range(1, len(self))]
        self.position = next((position for position in later if not self.is_ticked(position)), self.position)

    def undo(self) -> None:
        if self._done:
            self._done[-1].undo()
            self.position = self._done[-1].position
            self._undone.append(self._done.pop())

    def redo(self) -> None:
        if self._undone:
            self._undone[-1].do()
            self.position = self._undone[-1].position
            self._done.append(self._undone.pop())

    def _make(self, do: Callable[[], None], undo: Callable[[], None]) -> None:
        do()
        self._done.append(_Change(self.position, do, undo))
        self._undone.clear()

    def _add(self, tree: QgsFeature) -> None:
        """A tree that comes back keeps its key, by which the earlier changes know it."""
        provider = self.trees.dataProvider()
        saved, stored = provider.addFeatures([tree])
        _check(saved, self.trees)
        tree.setId(stored[0].id())
        tree.setAttribute(provider.pkAttributeIndexes()[0], tree.id())

    def _remove(self, tree: QgsFeature) -> None:
        _check(self.trees.dataProvider().deleteFeatures([tree.id()]), self.trees)

    def _write_tick(self, plot: QgsFeature, ticked: bool) -> None:
        provider = self.plots.dataProvider()
        _check(provider.changeAttributeValues({plot.id(): {provider.fieldNameIndex(TICK): ticked}}), self.plots)
        plot[TICK] = ticked


def _check(saved: bool, layer: QgsVectorLayer) -> None:
    if not saved:
        raise Failure(f"That was not saved, as {layer.name()} cannot be written; check its permissions and free space.")
    layer.updateExtents()
    layer.triggerRepaint()
