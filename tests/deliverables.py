"""A small estate with everything that a deliverable shows, for the tests of each."""

import datetime
from functools import cache

import numpy as np
from helpers import area, write_raster
from PIL import Image
from plantings import PIXEL_M, SCENE, as_layer, box, on_map

import geocount
from geocount.surveying.point_set import to_places
from geocount.synthetic.plantation import render

MARKUP = "</script><img src=x onerror=\"document.title='run'\"> & {{ 7 * 7 }}"
FORMULA = '=HYPERLINK("x")'
NAMES = [MARKUP, FORMULA, "Sliver", "Ladang Sungai Merah Utara, Bahagian Tiga"]
COVER = {"title": "Fazenda São João", "client": "Nguyễn & Сын", "surveyor": "Ann", "flight_date": "2026-05-31"}
FLOWN = datetime.date(2026, 5, 31)


@cache
def scenes():
    """200 m by 160 m of trees 8 m apart, before and after some were felled."""
    choices = {**SCENE, "gaps": 0, "jitter": 0.04}
    before = render(800, 640, **choices)
    places = on_map(before)
    inner = np.flatnonzero((np.abs(places.real - 100) < 80) & (np.abs(places.imag + 80) < 60))
    felled = np.random.default_rng(0).permutation(inner)[:14]
    return before, render(800, 640, felled=felled, **choices), places[felled]


def true_places(frame):
    """In metres east and north of the origin. The maps have true north at the top, which the layers' CRS has not."""
    lon, lat = as_layer(np.zeros(1, complex)).to_crs(4326).get_coordinates().iloc[0]
    return to_places(frame.to_crs(f"+proj=aeqd +lon_0={lon} +lat_0={lat} +datum=WGS84").get_coordinates().to_numpy())


def survey_estate(folder):
    before, after, felled = scenes()
    raster = write_raster(folder / "ortho.tif", after.pixels, pixel_m=PIXEL_M)
    Image.new("RGB", (90, 40), "blue").save(folder / "logo.jpg")
    # A few trees around one gap: the worst stocking of all, and of no account.
    x, y = felled[0].real, felled[0].imag
    sliver = box(x - 10, y - 10, x + 10, y + 10)
    thirds = [box(left, -160, right, 0).difference(sliver) for left, right in ((0, 70), (70, 140), (140, 200))]
    blocks = area(*thirds[:2], sliver, thirds[2]).assign(block=NAMES, planted=FLOWN, owner="<r>&</r>")
    earlier = as_layer(on_map(before), id=np.arange(len(before.points_px)) + 5001)
    as_layer(on_map(after)).to_file(folder / "trees.gpkg")
    options = {"raster": raster, "blocks": blocks, "previous": earlier, "logo": folder / "logo.jpg", **COVER}
    return geocount.survey(folder / "trees.gpkg", folder / "out", **options)
