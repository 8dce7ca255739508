"""Run by QGIS's own Python: opens a project, ticks a gap and a plot in their forms, and draws the first view."""

import json
import os
import sys

os.environ["QT_QPA_PLATFORM"] = "offscreen"

from qgis.core import QgsApplication, QgsMapRendererSequentialJob, QgsProject
from qgis.gui import QgsAttributeEditorContext, QgsAttributeForm, QgsGui, QgsLayerTreeMapCanvasBridge, QgsMapCanvas
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtWidgets import QCheckBox, QLabel

application = QgsApplication([], True)
application.initQgis()
QgsGui.editorWidgetRegistry().initEditors()
project, canvas = QgsProject.instance(), QgsMapCanvas()
canvas.setObjectName("theMapCanvas")
canvas.freeze()
bridge = QgsLayerTreeMapCanvasBridge(project.layerTreeRoot(), canvas)
bridge.setAutoSetupOnFirstLayer(False)
assert project.read(sys.argv[1])
bridge.setCanvasLayers()
canvas.setDestinationCrs(project.crs())  # as QGIS's main window does


def tick(name, column):
    """Returns the form's labels."""
    (layer,) = project.mapLayersByName(name)
    layer.startEditing()
    form = QgsAttributeForm(layer, next(layer.getFeatures()))
    form.setMode(QgsAttributeEditorContext.Mode.SingleEditMode)
    form.findChild(QCheckBox, column).click()
    assert form.save() and layer.commitChanges()
    return [label.text() for label in form.findChildren(QLabel) if label.text()]


seen = {
    "title": project.title(),
    "crs": project.crs().authid(),
    "valid": {layer.name(): layer.isValid() for layer in project.mapLayers().values()},
    "forms": {name: tick(name, column) for name, column in (("gaps", "replanted"), ("audit", "checked"))},
}
settings = canvas.mapSettings()
settings.setOutputSize(QSize(900, 900))
settings.setOutputDpi(96)
seen["view"] = settings.visibleExtent().toRectF().getCoords()
job = QgsMapRendererSequentialJob(settings)
job.start()
job.waitForFinished()
job.renderedImage().save(sys.argv[2])
seen["labels"] = [label.labelText for label in job.takeLabelingResults().labelsWithinRect(settings.visibleExtent())]
print(json.dumps(seen), flush=True)
os._exit(0)  # QGIS can crash while Python tears it down
