"""The panel's layers in QGIS's list of layers: one group each for the count, the review and the survey."""

from __future__ import annotations

from collections.abc import Container
from pathlib import Path

from qgis import utils
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsLayerTreeGroup,
    QgsMarkerSymbol,
    QgsProject,
    QgsSingleSymbolRenderer,
    QgsVectorLayer,
)

from .command import Failure
from .inputs import file_of, layer_in, layers_from

_GROUP_KEY, _FOLDER_KEY = "geocount/group", "geocount/folder"
# A ring around each point of the new count, so that a bare ring or a bare point is a change.
_RING = {"name": "circle", "color": "0,0,0,0", "outline_color": "0,220,255", "outline_width": "0.35", "size": "3.4"}


def show(folder: Path, title: str, sources: dict[str, str], hidden: Container[str] = ()) -> dict[str, QgsVectorLayer]:
    """Make the group `title` hold these named layers, top first, and hide our other groups for `folder`."""
    project = QgsProject.instance()
    group = _group(folder, title)
    wanted = set(sources.values())
    for node in group.findLayers():
        layer = node.layer()
        # The user's own layers stay, and so do ours while they hold unsaved edits.
        if layer and layer.customProperty(_GROUP_KEY) and layer.source() not in wanted and not layer.isModified():
            project.removeMapLayer(layer)
    present = {node.layer().source(): node.layer() for node in group.findLayers() if node.layer()}
    layers = {}
    for position, (name, source) in enumerate(sources.items()):
        if source not in present:
            present[source] = _open(source, name)
            project.addMapLayer(present[source], addToLegend=False)
            group.insertLayer(position, present[source]).setExpanded(False)
        layers[name] = present[source]
        layers[name].setName(name)
        group.findLayer(layers[name]).setItemVisibilityChecked(name not in hidden)
    group.setExpanded(False)  # the list shows a new group folded, whatever the group itself says
    group.setExpanded(True)
    for other in _groups(folder):
        other.setItemVisibilityChecked(other is group)
    return layers


def own_layers() -> list[QgsVectorLayer]:
    return [layer for layer in QgsProject.instance().mapLayers().values() if layer.customProperty(_GROUP_KEY)]


def draw_as_rings(layer: QgsVectorLayer) -> None:
    layer.setRenderer(QgsSingleSymbolRenderer(QgsMarkerSymbol.createSimple(_RING)))
    layer.triggerRepaint()


def forget_undefined_crs(layer: QgsVectorLayer) -> None:
    """A GeoPackage from a plain picture has a CRS called "Undefined", from which QGIS would try to convert."""
    if layer.crs().description().startswith("Undefined"):
        layer.setCrs(QgsCoordinateReferenceSystem())


def zoom_to(layer: QgsVectorLayer) -> None:
    canvas = utils.iface.mapCanvas()
    if layer.featureCount() > 1:
        canvas.zoomToFeatureExtent(canvas.mapSettings().layerExtentToOutputExtent(layer, layer.extent()))


def make_visible(layer: QgsVectorLayer) -> None:
    if node := QgsProject.instance().layerTreeRoot().findLayer(layer):
        node.setItemVisibilityCheckedParentRecursive(True)


def sibling(layer: QgsVectorLayer, name: str) -> QgsVectorLayer:
    """The layer `name` of the same GeoPackage, which is added to the project if it is not there."""
    path, project = file_of(layer), QgsProject.instance()
    if path is None:
        raise Failure(f"{layer.name()} is not in a file; choose a layer of a review file or of a survey.")
    loaded = (other for other in layers_from(path, project) if other.source().endswith(layer_in("", name)))
    return next(loaded, None) or project.addMapLayer(_open(layer_in(path, name), name.capitalize()))


def _open(source: str, name: str) -> QgsVectorLayer:
    layer = QgsVectorLayer(source, name)
    if not layer.isValid():
        raise Failure(f"QGIS cannot open {source}; run the step that makes it again.")
    layer.setCustomProperty(_GROUP_KEY, True)
    forget_undefined_crs(layer)
    return layer


def _groups(folder: Path) -> list[QgsLayerTreeGroup]:
    groups = QgsProject.instance().layerTreeRoot().findGroups(recursive=True)
    return [group for group in groups if group.customProperty(_FOLDER_KEY) == str(folder)]


def _group(folder: Path, title: str) -> QgsLayerTreeGroup:
    for group in _groups(folder):
        if group.customProperty(_GROUP_KEY) == title:
            return group
    group = QgsProject.instance().layerTreeRoot().insertGroup(0, f"{title}: {folder.name.removesuffix('-geocount')}")
    group.setCustomProperty(_FOLDER_KEY, str(folder))
    group.setCustomProperty(_GROUP_KEY, title)
    return group
