"""The survey as QGIS and QField show it."""
