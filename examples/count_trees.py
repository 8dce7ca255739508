"""Count the trees of a raster, and save the least certain ones for a look in QGIS.

python examples/count_trees.py [RASTER]

Without a raster it renders one.
"""

import sys
from pathlib import Path

import geocount

raster = sys.argv[1] if len(sys.argv) > 1 else geocount.demo(overwrite=True).attrs["summary"]["raster"]

trees = geocount.detect(raster, progress=True)
summary = trees.attrs["summary"]
print(f"{len(trees):,} trees on {summary['hectares']} ha: {summary['trees_per_hectare']} trees per hectare")

doubtful = Path(raster).with_name("doubtful.gpkg")
trees.nsmallest(20, "score").to_file(doubtful)
print(f"The 20 lowest scores are in {doubtful}")
