"""What QGIS calls to start and stop the plugin."""

from __future__ import annotations

from qgis.core import QgsApplication, QgsProcessingProvider
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QIcon

from .algorithms import ALGORITHMS
from .command import FOLDER
from .dock import Dock

_ICON = str(FOLDER / "icon.svg")


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "geocount"

    def name(self) -> str:
        return "geocount"

    def icon(self) -> QIcon:
        return QIcon(_ICON)

    def loadAlgorithms(self) -> None:
        for algorithm in ALGORITHMS:
            self.addAlgorithm(algorithm())

    def supportsNonFileBasedOutput(self) -> bool:
        return False

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg", "shp", "geojson", "fgb"]


class Plugin:
    def __init__(self, iface: QgisInterface) -> None:
        self._iface = iface
        self._provider: Provider | None = None
        self.dock: Dock | None = None

    def initProcessing(self) -> None:
        """qgis_process calls only this."""
        if self._provider is None:
            self._provider = Provider()
            QgsApplication.processingRegistry().addProvider(self._provider)

    def initGui(self) -> None:
        self.initProcessing()
        self.dock = Dock(self._iface)
        self._iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.dock)
        self.dock.hide()
        action = self.dock.toggleViewAction()
        action.setIcon(QIcon(_ICON))
        self._iface.rasterMenu().addAction(action)
        self._iface.addToolBarIcon(action)

    def unload(self) -> None:
        if self.dock is not None:
            self.dock.shut_down()
            self._iface.rasterMenu().removeAction(self.dock.toggleViewAction())
            self._iface.removeToolBarIcon(self.dock.toggleViewAction())
            self._iface.removeDockWidget(self.dock)
            self.dock.deleteLater()
        QgsApplication.processingRegistry().removeProvider(self._provider)
