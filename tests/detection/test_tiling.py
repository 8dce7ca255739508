import numpy as np
import pytest
from helpers import f1, write_raster, xy
from hypothesis import given, settings
from hypothesis import strategies as st

import geocount
from geocount.detection.calibrate.scale import SAMPLE_PX
from geocount.detection.calibrate.views import OTHER_VIEWS
from geocount.engines.compiled import CompiledEngine
from geocount.options import Length
from geocount.raster.grid import Box
from geocount.raster.header import read_header
from geocount.raster.mosaic import open_mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import Source
from geocount.raster.tiling import Tiling
from geocount.synthetic.plantation import render

TILINGS = [(512, 384), (512, 256), (1024, 896), (256, 96)]


@given(st.integers(1, 6000), st.integers(1, 3000), st.sampled_from(TILINGS), st.booleans())
def test_cores_cover_every_pixel_once_with_a_margin(width, height, sizes, striped):
    extent, margin = Box(0, 0, width, height), (sizes[0] - sizes[1]) // 2
    covered = np.zeros((height, width), np.uint8)
    for chunk in Tiling(*sizes).chunks(extent, striped=striped):
        assert max(max(tile.box.width, tile.box.height) for tile in chunk.tiles) <= sizes[0]
        for box, core in chunk.tiles:
            covered[core.within(extent)] += 1
            assert not core.empty
            assert not any(edge % 16 for edge in box)
            assert box.clip(core.grow(margin).clip(extent)) == core.grow(margin).clip(extent)
    assert (covered == 1).all()


@pytest.fixture(scope="module")
def plantation():
    return render(1100, 700, seed=5).pixels


@settings(max_examples=10)
@given(st.integers(1, 1100), st.integers(1, 700), st.sampled_from(TILINGS[:2]))
def test_any_tiling_of_any_size_gives_the_points_of_one_pass(plantation, tmp_path_factory, width, height, sizes):
    path = write_raster(tmp_path_factory.mktemp("size") / "a.tif", plantation[:height, :width], pixel_m=0.25)
    whole, tiled = (xy(geocount.detect(path, tile=tile, stride=stride)) for tile, stride in ((2048, 1920), sizes))
    assert len(whole) == len(tiled)
    assert not len(whole) or f1(tiled, whole, within=0.1) == 1


@given(
    st.sampled_from([0.04, 0.1, 0.125, 0.17, 0.25, 0.6, 1.0]),
    st.tuples(*[st.integers(-40, 120)] * 2),
    st.integers(1, 90),
)
def test_a_window_holds_the_pixels_of_the_whole(ortho, resolution_m, corner, side):
    image = Resampled.at(open_mosaic([read_header(Source(str(ortho)))]), Length(resolution_m, "m"))
    assert image.grid.resolution_m == pytest.approx(resolution_m, rel=0.035)
    whole, box = Box(-64, -64, 256, 256), Box(*corner, corner[0] + side, corner[1] + side)
    expected, patch = image.read(whole), image.read(box)
    assert (patch.valid == expected.valid[box.within(whole)]).all()
    assert np.abs(patch.pixels.astype(int) - expected.pixels[box.within(whole)]).max() <= 1


def test_empty_ground_never_reaches_the_network(scene, tmp_path, monkeypatch):
    pixels, mask = np.full((400, 4000, 3), 90, "uint8"), np.zeros((400, 4000), bool)
    pixels[:, :300], mask[:, :300] = scene.pixels[:400, :300], True
    seen, find = [], CompiledEngine.find
    monkeypatch.setattr(CompiledEngine, "find", lambda *given: seen.extend(given[1]) or find(*given))
    geocount.detect(write_raster(tmp_path / "a.tif", pixels, mask=mask, pixel_m=0.25), resolution="25cm", device="cpu")
    assert sum(max(tile.shape) > SAMPLE_PX for tile in seen) <= 1 + len(OTHER_VIEWS)  # of eleven tiles in each view
