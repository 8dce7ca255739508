"""Run by QGIS's own Python: draws a layer over a raster, pixel for pixel, as a user would see them."""

import json
import os
import sys

os.environ["QT_QPA_PLATFORM"] = "offscreen"

from qgis.core import QgsApplication, QgsMapRendererSequentialJob, QgsMapSettings, QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtCore import QSize

application = QgsApplication([], False)
application.initQgis()
raster, trees = QgsRasterLayer(sys.argv[1]), QgsVectorLayer(sys.argv[2])
settings = QgsMapSettings()
settings.setLayers([trees, raster])
settings.setDestinationCrs(raster.crs())
settings.setOutputSize(QSize(raster.width(), raster.height()))
settings.setOutputDpi(120)
settings.setExtent(raster.extent())
job = QgsMapRendererSequentialJob(settings)
job.start()
job.waitForFinished()
job.renderedImage().save(sys.argv[3])
print(json.dumps({"crs": trees.crs().authid(), "count": trees.featureCount()}), flush=True)
os._exit(0)  # QGIS can crash while Python tears it down
