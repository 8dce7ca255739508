"""Part of speed.py: the pace of other networks on the same ground."""

import os
import sys
import timeit
from collections.abc import Callable
from contextlib import closing

import rasterio
from inputs import estate
from measure import WORK, geocount, header, row, timed
from rasterio.windows import Window

# DeepForest's own resolution, on 2.56 ha of the estate.
_SIDE_PX, _PIXEL_M = 1600, 0.1
_DEEPFOREST = """
import os, sys, time, torchvision
os.chdir(os.path.dirname(sys.argv[1]))  # it writes its logs where it runs
# The weights are left untrained, which does not change the time.
retinanet = torchvision.models.detection.retinanet_resnet50_fpn
torchvision.models.detection.retinanet_resnet50_fpn = lambda **_: retinanet(weights=None, weights_backbone=None)
from deepforest import main
model = main.deepforest(config_args={"model": {"name": None}, "num_classes": 1, "label_dict": {"Tree": 0}})
started = time.perf_counter()
model.predict_tile(path=sys.argv[1])
print(time.perf_counter() - started)
"""


def _pixels(side_px: int, reduction: int):
    with rasterio.open(estate()) as file:
        window = Window(9000, 9000, side_px * reduction, side_px * reduction)
        return file.read(window=window, out_shape=(side_px, side_px), resampling=rasterio.enums.Resampling.average)


def _pace(work: Callable[[], object], tiles: int) -> float:
    return tiles / min(timeit.repeat(work, number=1, repeat=3))


def engine_pace(device: str, count: int, name: str = "bundled") -> float:
    """Tiles a second: of 512 px, or for the large model of 160."""
    from geocount.engines.loading import open_engine
    from geocount.model.file import load_model

    model = load_model(name).ready()
    tiles = [_pixels(model.card.tile_px or 512, 7).transpose(1, 2, 0)] * count
    with closing(open_engine(model, device, compiled=True)) as engine:
        return _pace(lambda: engine.find(tiles, 0.4), count)


def _cedirnet_pace() -> float:
    """ResNet-101 and the learned localizer in eager fp32. Untrained weights take the same time."""
    import torch

    from geocount.methods import get_method

    network, tile = get_method("cedirnet").network("resnet101", 3, pretrained=False).eval(), torch.randn(1, 3, 512, 512)
    with torch.inference_mode():
        return _pace(lambda: network(tile), 1)


def _deepforest_s_per_hectare() -> float:
    if not (python := os.environ.get("GEOCOUNT_DEEPFOREST")):
        sys.exit("Set GEOCOUNT_DEEPFOREST to a Python that has DeepForest 2.1, which does not install on 3.15.")
    place = ("EPSG:32647", rasterio.Affine.scale(_PIXEL_M, -_PIXEL_M))
    with rasterio.open(WORK / "ten.tif", "w", "GTiff", _SIDE_PX, _SIDE_PX, 3, *place, "uint8") as file:
        file.write(_pixels(_SIDE_PX, 2))
    seconds = float(timed(python, "-c", _DEEPFOREST, WORK / "ten.tif").stdout.split()[-1])
    return seconds / ((_SIDE_PX * _PIXEL_M) ** 2 / 10_000)


def rivals() -> None:
    swift, cedirnet = engine_pace("cpu", 100), _cedirnet_pace()
    header("Network", "512 px tiles a second", "Times CeDiRNet")
    row("CeDiRNet as published", f"{cedirnet:.2f}", 1)
    row("The bundled model", f"{swift:.0f}", f"{swift / cedirnet:.0f}")
    ours = geocount("detect", estate(), "-o", WORK / "trees.gpkg", repeats=3)
    bundled = geocount("detect", estate(), "-o", WORK / "trees.gpkg", "--model", "bundled", repeats=3)
    theirs_s = _deepforest_s_per_hectare() * ours.result["hectares"]
    header("The estate", "Seconds", "Times geocount")
    row("`geocount detect`, with `auto`", f"{ours.seconds:.1f}", 1)
    row("With `--model bundled`", f"{bundled.seconds:.1f}", f"{bundled.seconds / ours.seconds:.1f}")
    row("DeepForest, from its time for 2.56 ha", f"{theirs_s:.0f}", f"{theirs_s / ours.seconds:.0f}")
