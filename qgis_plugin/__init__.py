"""The QGIS plugin. `geocount qgis` installs a copy of this folder under the name `geocount`.

It runs on QGIS's own Python, so it keeps to Python 3.9 and imports only QGIS and the standard library.
All the work is done by the geocount command, in another process.
"""

from typing import Any


def classFactory(iface: Any) -> Any:
    from .plugin import Plugin

    return Plugin(iface)
