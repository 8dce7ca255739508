"""Changes of colour and sharpness so strong that no source can be told by its look."""

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.training.data.augment import random_look

_GREY_AXIS = np.ones(3) / np.sqrt(3)


def disguise(rng: np.random.Generator, pixels: Array) -> Array:
    size = len(pixels)
    if rng.random() < 0.2:  # a coarser camera
        small = round(size * rng.uniform(0.4, 0.85))
        pixels = cv2.resize(pixels, (small, small), interpolation=cv2.INTER_AREA)
        pixels = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.6:  # a turn of the hue; now and then a whole one, as in false colour
        turn = rng.uniform(0, 2 * np.pi) if rng.random() < 0.1 else rng.normal(0, 0.25)
        pixels = cv2.transform(pixels, cv2.Rodrigues(turn * _GREY_AXIS)[0])
    if rng.random() < 0.5:
        curve = 255 * np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.55, 0.4))
        pixels = cv2.LUT(pixels, curve.astype(np.uint8))
    if rng.random() < 0.08:  # a multispectral camera with no blue band, for which green stands in
        pixels = pixels[..., [0, 1, 1]].copy()
    return random_look(rng, pixels, rng.uniform(0.5, 2.2))


def with_grain_of(rng: np.random.Generator, pixels: Array, photograph: Array) -> Array:
    """Lay a real picture's finest detail over a rendered one. By that alone a network would tell them apart."""
    size = len(pixels)
    top, left = rng.integers(np.subtract(photograph.shape[:2], size))
    patch = photograph[top : top + size, left : left + size].astype(np.float32) + 20
    grain = patch / cv2.GaussianBlur(patch, (0, 0), rng.uniform(0.7, 1.6)) - 1
    grain *= rng.uniform(0.03, 0.13) / max(float(grain.std()), 0.04)
    return cv2.multiply(pixels, 1 + grain, dtype=cv2.CV_8U)
