"""Export the shipped models' graphs again: python examples/export_graphs.py

Run it after any change to what `swift` or the frozen encoder computes. A test fails while the graphs are out of date.
"""

import os
import shutil
import tempfile
from pathlib import Path

from geocount.engines.graphs import SHIPPED_GRAPHS, encoder_graph, network_graph, points_graph
from geocount.model.file import SHIPPED, load_model

shutil.rmtree(SHIPPED_GRAPHS, ignore_errors=True)
with tempfile.TemporaryDirectory() as cache:
    os.environ["GEOCOUNT_CACHE"] = cache
    encoder_graph()
    for name in SHIPPED:
        card = load_model(name).card
        network_graph(card)
        points_graph(card)
    (exported,) = Path(cache).iterdir()
    exported.copy(SHIPPED_GRAPHS)
