"""What the imagery adds to a survey."""

import cv2
import numpy as np
import pytest
from helpers import area, write_raster
from plantings import PIXEL_M, SCENE, STAND, as_layer, box, hits, on_map, places_of

import geocount
from geocount.surveying.point_set import to_places, to_xy
from geocount.synthetic.plantation import render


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


def test_the_imagery_rules_out_roads_roofs_water_and_standing_trees(tmp_path):
    choices = {**SCENE, "gaps": 0, "jitter": 0.04}
    places_px = render(768, 768, **choices).points_px
    inner = np.flatnonzero(np.abs(to_places(places_px) - (384 + 384j)) < 300)
    chosen = [inner[0]]
    for tree in np.random.default_rng(0).permutation(inner):
        if len(chosen) < 16 and np.linalg.norm(places_px[chosen] - places_px[tree], axis=1).min() > 90:
            chosen.append(tree)
    road, roof, pond, standing, *empty = chosen
    scene = render(768, 768, felled=[road, roof, pond, *empty], **choices)
    pixels, at = scene.pixels.copy(), places_px.astype(int)
    step = to_places(places_px[np.argsort(np.linalg.norm(places_px - places_px[road], axis=1))[1]] - places_px[road])
    # A stretch of road that crosses the rows at a slant.
    ends = [tuple(map(int, places_px[road] + to_xy(side * step * (2.5 + 1.25j)))) for side in (-1.2, 1.2)]
    cv2.line(pixels, *ends, (205, 200, 195), 14)
    cv2.rectangle(pixels, tuple(at[roof] - 11), tuple(at[roof] + 11), (170, 60, 50), -1)
    cv2.circle(pixels, tuple(at[pond]), 13, (50, 80, 130), -1)
    raster = write_raster(tmp_path / "o.tif", pixels, pixel_m=PIXEL_M)
    places = to_places(places_px).conj() * PIXEL_M
    points = as_layer(np.delete(places, chosen))
    assert hits(places_of(geocount.survey(points).gaps), places[chosen], 2) == len(chosen)

    gaps = geocount.survey(points, raster=raster).gaps
    confirmed = places_of(gaps[gaps["confirmed"]])
    assert hits(confirmed, places[empty], 2) >= len(empty) - 1
    assert hits(confirmed, places[[road, roof, pond, standing]], 2) == 0
    assert [hits(places_of(gaps), places[[site]], 2) for site in (road, standing)] == [0, 1]


def test_shadow_and_the_edge_flag_no_tree_but_a_brown_crown_does(orchard, tmp_path):
    places, pixels = on_map(orchard), orchard.pixels.astype(float)
    brown, shaded, edge = (
        np.abs(places - (40 - 64j)).argmin(),
        np.abs(places - (90 - 40j)).argmin(),
        places.real.argmax(),
    )
    for tree, tint in ((brown, (1.5, 0.95, 1)), (shaded, (0.4, 0.33, 0.55)), (edge, (1.5, 0.95, 1))):
        x, y = orchard.points_px[tree].astype(int)
        pixels[y - 14 : y + 14, x - 14 : x + 14] *= tint
    pixels[380:] *= (0.45, 0.42, 0.55)  # a cloud's shadow, lit by the blue sky
    raster = write_raster(tmp_path / "o.tif", pixels.clip(0, 255).astype(np.uint8), pixel_m=PIXEL_M)
    trees = geocount.survey(as_layer(places, crown_m=orchard.crowns_px * PIXEL_M), raster=raster).trees
    assert np.flatnonzero(trees["low_vigour"]).tolist() == [brown]


def test_the_detectors_crowns_are_used_as_they_are():
    crown_m = np.random.default_rng(0).normal(8, 0.4, len(STAND.trees)).round(2)
    small = np.abs(STAND.trees).argmin()
    crown_m[small] = 4
    result = geocount.survey(as_layer(STAND.trees, crown_m=crown_m))
    assert result.trees["crown_m"].tolist() == crown_m.tolist()
    assert "input_crown_m" not in result.trees
    assert np.flatnonzero(result.trees["small_crown"]).tolist() == [small]
    assert geocount.survey(result.trees).summary["crowns"] == result.summary["crowns"]
    classes = {"class": np.where(crown_m == 4, "other", "palm")}
    assert not geocount.survey(as_layer(STAND.trees, crown_m=crown_m, **classes)).trees["small_crown"].any()
