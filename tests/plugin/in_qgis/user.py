"""What a user does in QGIS's window, and what they see there."""

import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

from qgis import utils
from qgis.core import (
    QgsFeature,
    QgsGeometry,
    QgsProject,
    QgsProjUtils,
    QgsRasterLayer,
    QgsSettings,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QPoint, Qt, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QAbstractButton, QApplication, QDockWidget, QLabel, QProgressBar

iface, project = utils.iface, QgsProject.instance()
canvas = iface.mapCanvas()
LEFT, NO_KEY = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
WAIT_S = 200


def start_afresh():
    """An empty project, the panel open, and the environment as QGIS's launcher leaves it on Windows."""
    if dock().findChild(QProgressBar).isVisible():
        press("Cancel")
        finish()
    for layer in project.mapLayers().values():
        if layer.isEditable():
            layer.rollBack()
    project.clear()
    QgsSettings().remove("geocount")
    window = iface.mainWindow()
    window.setGeometry(0, 0, 1280, 800)
    window.activateWindow()
    window.findChild(QDockWidget, "Browser").hide()
    if not dock().isVisible():
        next(action for action in iface.rasterMenu().actions() if action.text() == "geocount").trigger()
    proj = next(folder for folder in QgsProjUtils.searchPaths() if Path(folder, "proj.db").exists())
    os.environ.update(
        OSGEO4W_ROOT=sys.prefix,
        PATH=os.pathsep.join([f"{sys.prefix}/bin", "/bin"]),
        PYTHONHOME=sys.prefix,
        PYTHONPATH=os.pathsep.join(sys.path),
        PYTHONEXECUTABLE=f"{sys.prefix}/bin/python3",
        PROJ_LIB=proj,
        PROJ_DATA=proj,
        GDAL_DATA=f"{sys.prefix}/share/gdal",
        GDAL_DRIVER_PATH=f"{sys.prefix}/lib/gdalplugins",
        SSL_CERT_FILE=f"{sys.prefix}/bin/curl-ca-bundle.crt",
    )
    QTest.qWait(20)


def dock():
    return utils.plugins["geocount"].dock


def add_raster(path):
    raster = project.addMapLayer(QgsRasterLayer(str(path), Path(path).stem))
    QTest.qWait(50)  # QGIS takes the first layer's CRS for the project
    canvas.setExtent(raster.extent())
    return raster


def add_layer(source, name="layer", provider="ogr"):
    layer = project.addMapLayer(QgsVectorLayer(str(source), name, provider))
    assert layer, source
    return layer


def feature(layer, geometry):
    made = QgsFeature(layer.fields())
    made.setGeometry(geometry if isinstance(geometry, QgsGeometry) else QgsGeometry.fromPointXY(geometry))
    return made


def shown(name):
    """The one layer of this name that is drawn on the map."""
    (layer,) = [
        layer for layer in project.mapLayersByName(name) if project.layerTreeRoot().findLayer(layer).isVisible()
    ]
    return layer


def button(text):
    (found,) = [each for each in dock().findChildren(QAbstractButton) if each.text() == text]
    return found


def press(text):
    QApplication.processEvents()
    assert button(text).isVisible(), text
    assert button(text).isEnabled(), text
    QTest.mouseClick(button(text), LEFT, NO_KEY, QPoint(8, button(text).height() // 2))


def text(name):
    label = dock().findChild(QLabel, name)
    return label.text() if label.isVisible() else ""


def wait_until(condition):
    deadline = time.monotonic() + WAIT_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        QTest.qWait(10)


def finish():
    """Wait for the panel's command. Returns the longest time for which the window did not answer."""
    beats, timer = [time.monotonic()], QTimer()
    timer.timeout.connect(lambda: beats.append(time.monotonic()))
    timer.start(10)
    wait_until(lambda: not dock().findChild(QProgressBar).isVisible())
    timer.stop()
    beats.append(time.monotonic())
    return max(later - earlier for earlier, later in zip(beats, beats[1:]))


def pixel_of(point, layer):
    pixel = canvas.getCoordinateTransform().transform(canvas.mapSettings().layerToMapCoordinates(layer, point))
    return QPoint(round(pixel.x()), round(pixel.y()))


def click(point, layer):
    QTest.mouseClick(canvas.viewport(), LEFT, NO_KEY, pixel_of(point, layer))


def key(name, modifier=NO_KEY):
    """Goes to whichever widget has the keyboard."""
    QTest.keyClick(QApplication.focusWidget(), getattr(Qt.Key, f"Key_{name}"), modifier)


def on_disk(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchone()[0]


def screenshot(name, window=None):
    """Kept in the folder that GEOCOUNT_SCREENSHOTS names, if it is set."""
    if folder := os.environ.get("GEOCOUNT_SCREENSHOTS"):
        iface.messageBar().clearWidgets()
        QTest.qWait(500)
        canvas.waitWhileRendering()
        QTest.qWait(100)
        (window or iface.mainWindow()).grab().save(str(Path(folder, f"{name}.png")))


def stand_in(folder, body):
    """Point the plugin at a shell script that gives geocount's version, and otherwise runs `body`."""
    version = utils.pluginMetadata("geocount", "version")
    script = Path(folder, "geocount")
    script.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "geocount, version {version}" && exit\n{body}\n')
    script.chmod(0o755)
    QgsSettings().setValue("geocount/program", str(script))


def bare_ground():
    """The place in the current patch or plot that is farthest from its trees and its edge."""
    checking = dock().stepper.checking
    ground = checking.plot.geometry()
    for tree in checking.trees_in_plot():
        ground = ground.difference(tree.geometry().buffer(0.1, 2))
    return ground.poleOfInaccessibility(0.1)[0].asPoint()
