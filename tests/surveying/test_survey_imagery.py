"""What the imagery adds to a survey."""

import numpy as np
import pytest
from helpers import area, write_raster
from plantings import PIXEL_M, as_layer, box, on_map

import geocount


def test_crowns_vigour_and_the_imaged_share(orchard, tmp_path):
    places, pixels = on_map(orchard), np.dstack([orchard.pixels, np.full((512, 512), 200, np.uint8)])
    sick = np.abs(places - (40 - 64j)).argmin()
    x, y = orchard.points_px[sick].astype(int)
    pixels[..., 3] -= np.random.default_rng(0).integers(0, 9, (512, 512), np.uint8)
    pixels[y - 12 : y + 12, x - 12 : x + 12, 3] = 60
    seen = np.tile(np.arange(512) < 384, (512, 1))
    raster = write_raster(tmp_path / "o.tif", pixels, pixel_m=PIXEL_M, mask=seen, descriptions=["R", "G", "B", "NIR"])
    shown = places.real < 96
    result = geocount.survey(as_layer(places[shown]), raster=raster, blocks=area(box(0, -128, 128, 0)))
    assert np.median(np.abs(result.trees["crown_m"] / (orchard.crowns_px[shown] * PIXEL_M) - 1)) < 0.2
    assert result.summary["crowns"]["vigour_index"] == "NDVI"
    assert result.trees["low_vigour"][shown[:sick].sum()]
    assert result.trees["low_vigour"].mean() < 0.05
    assert result.blocks["imaged_pct"][0] == pytest.approx(75, abs=0.5)
    assert result.blocks["per_ha"][0] == pytest.approx(shown.sum() / (96 * 128 / 1e4), rel=0.01)


def test_no_gap_lies_on_nodata(orchard, tmp_path):
    places, seen = on_map(orchard), np.ones((512, 512), bool)
    seen[200:290, 200:290] = False
    points = as_layer(places[seen[tuple(orchard.points_px.astype(int).T[::-1])]])
    raster = write_raster(tmp_path / "o.tif", orchard.pixels, pixel_m=PIXEL_M, mask=seen)
    in_hole = [geocount.survey(points, raster=own).gaps.within(box(50, -72, 72, -50)).sum() for own in (None, raster)]
    assert in_hole[0] > 3
    assert in_hole[1] == 0
