"""Draw how CeDiRNet sees a rendered plantation: python examples/draw_directions.py [RUN]

RUN is a model from geocount train --method cedirnet. Without one, the bundled localizer reads the scene's true
directions, 40% of them blanked.
"""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure

from geocount.methods.directions import nearest
from geocount.methods.localizer import Hourglass, bundled_weights, centres_of
from geocount.model.file import load_model
from geocount.model.network import forward, load_network
from geocount.points.matching import match
from geocount.synthetic.fields import blot
from geocount.synthetic.plantation import render

SIDE_PX = 320

model = load_model(sys.argv[1]) if len(sys.argv) > 1 else None
if model and (model.card.method, len(model.card.bands)) != ("cedirnet", 3):
    sys.exit(f"{model.name} is not a cedirnet model of three bands; train one with --method cedirnet.")
spacing_px = model.card.spacing_px if model else 36
scene = render(SIDE_PX, SIDE_PX, spacing_px=spacing_px, seed=3)

with torch.inference_mode():
    if model:
        outputs = forward(load_network(model).eval(), torch.tensor(scene.pixels)[None], model.card, torch.float32)
        field, maps, kind, threshold = (
            outputs[0, :2].numpy(),
            outputs[:, 2],
            model.card.options["localizer"],
            model.card.threshold,
        )
    else:
        field = blot(np.random.default_rng(0), nearest(scene.points_px, (SIDE_PX, SIDE_PX)).directions, 0.4)
        localizer, kind, threshold = Hourglass().eval(), "l1", 0.4
        localizer.read(bundled_weights(kind))
        maps = localizer(torch.from_numpy(field)[None])
    found_px = centres_of(maps, kind, threshold).xy.numpy()

figure = Figure((16, 4.3), layout="constrained")
panels = (
    ("Direction across, u", field[0], {"cmap": "RdBu_r", "vmin": -1, "vmax": 1}),
    ("Direction down, v", field[1], {"cmap": "RdBu_r", "vmin": -1, "vmax": 1}),
    ("Score", (maps.sigmoid() if kind == "focal" else maps)[0].numpy(), {"cmap": "magma", "vmin": 0, "vmax": 1}),
    ("Planted (rings) and found (dots)", scene.pixels, {}),
)
for axes, (title, picture, colours) in zip(figure.subplots(1, 4), panels, strict=True):
    axes.imshow(picture, extent=(0, SIDE_PX, SIDE_PX, 0), **colours)
    axes.set(title=title, xticks=[], yticks=[], autoscale_on=False)
axes.scatter(*scene.points_px.T, s=110, facecolors="none", edgecolors="white")
axes.scatter(*found_px.T, s=14, c="red")
figure.savefig("directions.png", dpi=100)

hits = len(match(found_px, scene.points_px, spacing_px / 4))
print(f"F1 {2 * hits / (len(found_px) + len(scene.points_px)):.3f} on {len(scene.points_px)} trees; see directions.png")
