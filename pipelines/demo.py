"""A first run that needs no data."""

from pathlib import Path

lazy import geopandas

from geocount.files import check_writable, output_folder
from geocount.options import PathArg
from geocount.pipelines.detect import detect
from geocount.progress import Progress
from geocount.synthetic.files import save_plantation
from geocount.synthetic.plantation import render

_PIXEL_M = 0.2
_SPACING_M = 8.5


def demo(
    folder: PathArg = "geocount-demo", *, overwrite: bool = False, progress: Progress | bool = False
) -> geopandas.GeoDataFrame:
    """Render a plantation into `folder`, with its true trees, then detect them and draw a preview, all offline.

    Returns the GeoDataFrame of `detect`, whose summary also has ``planted``, ``raster`` and ``preview``.
    """
    folder = Path(folder).expanduser()
    raster, trees, preview = (folder / name for name in ("plantation.tif", "trees.gpkg", "preview.png"))
    with output_folder(folder):
        for path in (trees, raster, raster.with_suffix(".gpkg"), preview):
            check_writable(path, overwrite=overwrite)
        scene = render(1400, 1000, spacing_px=_SPACING_M / _PIXEL_M, seed=0)
        save_plantation(scene, raster, _PIXEL_M)
        found = detect(raster, trees, model="bundled", preview=preview, overwrite=overwrite, progress=progress)
    found.attrs["summary"] |= {"planted": len(scene.points_px), "raster": str(raster), "preview": str(preview)}
    return found
