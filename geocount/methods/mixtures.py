"""From a map of probabilities and a count to points, as Ribera et al. (2019) do it."""

import warnings

import cv2
import numpy as np
from scipy.special import betaln, expit, logit, softmax
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.mixture import GaussianMixture

from geocount.arrays import Array, Mask

_MOST_ROUNDS = 1000
_MOST_PIXELS = 4000
_TINY = 1e-6


def _beta_shape(values: Array, weights: Array) -> Array:
    """The (a, b) with the mean and variance of the weighted values."""
    mean = np.average(values, weights=weights)
    variance = max(np.average((values - mean) ** 2, weights=weights), _TINY**2)
    shape: Array = np.array([mean, 1 - mean]) * max(mean * (1 - mean) / variance - 1, _TINY)
    return shape


def beta_cut(chances: Array) -> float:
    """The mean of the upper of two beta distributions fitted to the values; over 1 if all are alike and low."""
    # Rounded finely, a map has some hundreds of different values, which makes each round cheap.
    levels, counts = np.unique(logit(chances.astype(float).clip(_TINY, 1 - _TINY)).round(2), return_counts=True)
    values = expit(levels)
    if len(values) == 1:
        return 2 / 3 if values[0] >= 2 / 3 else np.inf
    # The two start from the lowest and the highest third: of 0 to 1 or, if either is empty, of the map's own range.
    low, high = (0, 1) if values[0] <= 1 / 3 and values[-1] >= 2 / 3 else values[[0, -1]]
    third = (high - low) / 3
    weights = counts * np.array([values <= low + third, values >= high - third])
    shapes = np.array([_beta_shape(values, own) for own in weights])
    shapes[[0, 1], [0, 1]] = shapes.diagonal().clip(max=0.8)
    logs = np.log([values, 1 - values])
    for _ in range(_MOST_ROUNDS):
        shares = weights.sum(axis=1) / weights.sum()
        weights = counts * softmax((shapes - 1) @ logs + (np.log(shares) - betaln(*shapes.T))[:, None], axis=0)
        if weights.sum(axis=1).min() < _TINY:
            break
        before = np.column_stack([shapes, shares])
        shapes = np.array([_beta_shape(values, own) for own in weights])
        if np.allclose(np.column_stack([shapes, weights.sum(axis=1) / counts.sum()]), before, rtol=1e-4, atol=0):
            break
    # Less the rounding, which must not put a map of equal values below its own mean.
    return float(expit(logit((shapes[:, 0] / shapes.sum(axis=1)).max()) - 0.01))


def kept_pixels(chances: Array, cut: str | float) -> Mask:
    """`cut` is "beta", "otsu" or the lowest value to keep."""
    if cut == "otsu":
        stretched = ((chances - chances.min()) / max(np.ptp(chances), _TINY) * 255).round().astype(np.uint8)
        return np.asarray(cv2.threshold(stretched, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1] > 0)
    return np.asarray(chances >= (beta_cut(chances) if cut == "beta" else float(cut)))


def locations(chances: Array, cut: str | float, count: int) -> Array:
    """Exactly `count` points, as the paper scores that count. Where the cut keeps fewer pixels, the highest serve."""
    kept = kept_pixels(chances, cut)
    if kept.sum() < count:
        kept.flat[np.argsort(-chances, axis=None, kind="stable")[:count]] = True
    return cluster_centres(kept, count)


def cluster_centres(kept: Mask, count: int) -> Array:
    """The (x, y) means of a Gaussian mixture over the kept pixels, with at most one component for each."""
    pixels = np.argwhere(kept)[:, ::-1] + 0.5
    if not 0 < count < len(pixels):
        return pixels[:count]

    # A hundred rounds place the means well enough. Not undone, as that is unsafe among the engine's threads.
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.mixture")
    pixels = np.random.default_rng(0).permutation(pixels)[: max(_MOST_PIXELS, 8 * count)]
    # A pixel has this variance of its own, which keeps a component of one pixel from collapsing.
    means: Array = GaussianMixture(count, reg_covar=1 / 12, random_state=0).fit(pixels).means_
    return means
