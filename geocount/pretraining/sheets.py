"""Labelled pictures held in memory, from which the shipped models' crops are cut."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.synthetic.chance import Rng, log_uniform
from geocount.synthetic.plantation import render
from geocount.synthetic.plot import Plot

NO_IMAGE, UNLABELLED, LABELLED = range(3)
_PLOT_PX = 208
# The demo and the tests use low seeds, and must not be scored on pictures that a model has learnt.
_FIRST_SEED = 2_000_000
# A few plots are far too large or too small to count well, so that the network can say which they are.
_SIZE_RANGES_PX, _SIZE_SHARES = ((12, 32), (32, 80), (6.5, 12)), (0.83, 0.11, 0.06)
# Trees on real ground keep a network from learning that real ground never has any.
_BACKDROP_SHARE = 0.25


@dataclass(frozen=True)
class Sheet:
    """RGB pixels, each one's `state`, and the trees. A crown that is not known is NaN.

    `zoom` enlarges its crops, which spares the memory of an enlarged sheet.
    """

    pixels: Array
    state: Array
    points_px: Array
    crowns_px: Array
    palm_chance: Array
    zoom: float = 1
    rendered: bool = False

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Sheet:
        with np.load(path) as saved:
            return cls(**{name: values[()] for name, values in saved.items()})

    def at_zoom(self, zoom: float) -> Sheet:
        if zoom >= 1:
            return Sheet(self.pixels, self.state, self.points_px, self.crowns_px, self.palm_chance, zoom)
        pixels = cv2.resize(self.pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        state = cv2.resize(self.state, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return Sheet(pixels, state, self.points_px * zoom, self.crowns_px * zoom, self.palm_chance)


def rendered_sheet(number: int, choose: Callable[[Rng, float], Plot], backdrops: Sequence[Array]) -> Sheet:
    rng = np.random.default_rng([_FIRST_SEED, number])
    low_px, high_px = _SIZE_RANGES_PX[rng.choice(len(_SIZE_SHARES), p=_SIZE_SHARES)]
    plot = choose(rng, log_uniform(rng, low_px, high_px))
    backdrop = backdrops[int(rng.integers(len(backdrops)))] if rng.random() < _BACKDROP_SHARE else None
    scene = render(_PLOT_PX, _PLOT_PX, seed=_FIRST_SEED + number, backdrop=backdrop, **vars(plot))
    state = np.full(scene.pixels.shape[:2], LABELLED, np.uint8)
    return Sheet(scene.pixels, state, scene.points_px, scene.crowns_px, scene.is_palm.astype(float), rendered=True)
