"""Every method learns a rendered scene from random weights, and then finds the trees of another."""

import pytest
from helpers import PIXEL_M, layer, to_map, write_raster

import geocount
from geocount.methods import METHODS
from geocount.synthetic.plantation import render

SMALL = "tu-mobilenetv3_small_050"
QUICK = {"checks": 1, "crop": 64, "decay": "linear", "hard_share": 0, "augmentation": "flips"}
# The encoder, the steps and the settings.
TRAININGS = {
    "swift": (SMALL, 120, {"rate": 1e-2, "batch": 6}),
    "cedirnet": (SMALL, 90, {"rate": 2e-3, "batch": 2, "cutoff": 14, "localizer": "handcrafted"}),
    "centernet": ("tu-resnet10t", 220, {"rate": 2e-3, "batch": 3, "crop": 128, "augmentation": "varied"}),
    "whd": (None, 150, {"rate": 1e-2, "batch": 2, "tile": 128, "width": 4, "alpha": -9, "variant": "small"}),
}


@pytest.fixture(scope="module")
def plots(tmp_path_factory):
    """Three parts of one plantation: to learn from, to validate on and to test on."""
    folder, whole = tmp_path_factory.mktemp("plots"), render(768, 256, spacing_px=20, crown="round", seed=1)
    for number, name in enumerate(("training", "validation", "test")):
        points_px = whole.points_px - (256 * number, 0)
        inside = (points_px[:, 0] >= 0) & (points_px[:, 0] < 256)
        path = write_raster(folder / f"{name}.tif", whole.pixels[:, 256 * number : 256 * (number + 1)])
        layer(to_map(points_px[inside])).to_file(path.with_suffix(".gpkg"))
    return folder


@pytest.mark.parametrize("method", METHODS)
def test_a_method_learns(method, plots, tmp_path):
    encoder, steps, changes = TRAININGS[method]
    # CenterNet sees only features of stride 32, so it needs the trees at least that far apart.
    resolution = PIXEL_M / 2 if method == "centernet" else "native"
    options = {"method": method, "encoder": encoder, "init": "scratch", "steps": steps, "set": QUICK | changes}
    geocount.train(
        plots / "training.tif", tmp_path, val=plots / "validation.tif", area="all", resolution=resolution, **options
    )
    found = geocount.detect(plots / "test.tif", model=tmp_path, device="cpu")
    assert "OpenVINO" in found.attrs["summary"]["device"]
    # Points strewn at random would score under 0.2.
    assert geocount.evaluate(found, plots / "test.gpkg", within="5px")["f1"] > (0.7 if method == "whd" else 0.85)
