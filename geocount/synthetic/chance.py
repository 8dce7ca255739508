"""Random numbers, colours and textures."""

import cv2
import numpy as np

from geocount.arrays import Array

Rng = np.random.Generator
Shape = tuple[int, int]


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def pick(rng: Rng, weights: dict[str, float]) -> str:
    return str(rng.choice(list(weights), p=np.divide(list(weights.values()), sum(weights.values()))))


def direction(angle: Array | float) -> Array:
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def colour(rng: Rng, *ranges: tuple[float, float]) -> Array:
    """RGB from ranges for the brightness, and for red and blue as shares of green."""
    green, red, blue = (rng.uniform(*span) for span in ranges)
    return np.array([green * red, green, green * blue], np.float32)


def noise(rng: Rng, shape: Shape, grain_px: float) -> Array:
    """A smooth field with a spread of about 1."""
    coarse = rng.standard_normal([int(size / max(grain_px, 1.3)) + 2 for size in shape], np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def fractal(rng: Rng, shape: Shape, grain_px: float, roughness: float) -> Array:
    """Noise with detail at every size below `grain_px`, each halving weighted by `roughness`."""
    field: Array = np.zeros((2, 2), np.float32)
    weight, power = 1.0, 0.0
    while grain_px > 1.4 or not power:
        cells = [int(size / max(grain_px, 1.4)) + 2 for size in shape]
        field = cv2.resize(field, cells[::-1], interpolation=cv2.INTER_CUBIC)
        field = field + weight * rng.standard_normal(cells, np.float32)
        power, weight, grain_px = power + weight**2, weight * roughness, grain_px / 2.3
    return cv2.resize(field / np.float32(0.85 * power**0.5), shape[::-1], interpolation=cv2.INTER_LINEAR)


def blend(image: Array, paint: Array, share: Array) -> None:
    """Move `image` towards the colour `paint` by each pixel's `share`, in place."""
    image += (paint - image) * cv2.merge([np.clip(share, 0, 1).astype(np.float32)] * 3)
