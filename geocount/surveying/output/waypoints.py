"""The gaps for a crew's devices: gaps.gpx for a handheld GPS, and gaps.kmz for a phone."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Mapping

from geopandas import GeoDataFrame
lazy from PIL import Image, ImageDraw

from geocount.surveying.output.content import Content
from geocount.surveying.output.marks import GAPS, LOOK_FIRST, Mark
from geocount.surveying.output.text import render
from geocount.surveying.output.wording import block_title, gap_names

_ICON_PX = 32


def waypoints(content: Content) -> GeoDataFrame:
    """A handheld GPS shows few characters of a name, so the block goes in the description."""
    gaps = content.tables.gaps
    descriptions = [
        block_title(block) + "; look first" * look_first
        for block, look_first in zip(gaps["block"], LOOK_FIRST.selects(gaps).tolist(), strict=True)
    ]
    return GeoDataFrame({"name": gap_names(content), "desc": descriptions}, geometry=gaps.geometry, crs=gaps.crs)


def make_kmz(content: Content) -> bytes:
    """With a folder for each block, and its icons inside, as there may be no signal in the field."""
    gaps = content.tables.gaps
    lon, lat = content.gap_lon_lat.T
    table = waypoints(content).assign(lon=lon, lat=lat, look_first=LOOK_FIRST.selects(gaps))
    folders = defaultdict(list)
    for block, gap in zip(gaps["block"], table.drop(columns="geometry").to_dict("records"), strict=True):
        folders[block_title(block)].append(gap)
    kml = render("gaps.kml", title=content.cover.title, folders=folders)
    return zipped({"doc.kml": kml, "gap.png": _icon(GAPS), "look.png": _icon(LOOK_FIRST)})


def _icon(mark: Mark) -> bytes:
    image, png = Image.new("RGBA", (_ICON_PX, _ICON_PX)), io.BytesIO()
    square, pen = (4, 4, _ICON_PX - 5, _ICON_PX - 5), ImageDraw.Draw(image)
    if mark.hollow:
        pen.rectangle(square, outline=mark.colour, width=5)
    else:
        pen.rectangle(square, fill=mark.colour, outline="black", width=2)
    image.save(png, "PNG")
    return png.getvalue()


def zipped(members: Mapping[str, str | bytes]) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return file.getvalue()
