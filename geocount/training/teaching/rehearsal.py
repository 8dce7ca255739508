"""Rendered trees of both shipped classes. Patches of one kind alone would make a model forget the other."""

import numpy as np

from geocount.arrays import Array
from geocount.methods.options import WINDOW_PX
from geocount.methods.truth import Truth
from geocount.model.card import Card
from geocount.raster.bands import RGB
from geocount.synthetic.plantation import render

_CROWNS = ("palm", "round", "palm", "lobed") * 2


def rehearsals(card: Card) -> list[tuple[Array, Truth]]:
    """Windows and their trees, if the model has such classes and reads such colours."""
    if "palm" not in card.classes or tuple(card.bands) != RGB:
        return []
    plots = (
        render(WINDOW_PX, WINDOW_PX, seed=seed, crown=crown, spacing_px=card.spacing_px)
        for seed, crown in enumerate(_CROWNS)
    )
    everywhere = np.ones((WINDOW_PX, WINDOW_PX), bool)
    return [(plot.pixels, Truth(plot.points_px, everywhere, card.spacing_px)) for plot in plots]
