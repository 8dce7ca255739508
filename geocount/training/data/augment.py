"""Random changes of viewpoint, light and camera."""

import cv2
import numpy as np

from geocount.arrays import FILL, Array


def random_view(rng: np.random.Generator, strength: float) -> Array:
    """A 2 x 2 matrix from scene to crop: any turn, a mirror, and a change of size."""
    angle = rng.uniform(0, 2 * np.pi)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    size = np.exp(strength * (rng.uniform(-0.2, 0.2) + rng.uniform(-0.05, 0.05, 2)))
    view: Array = turn * size * (rng.choice((-1, 1)), 1)
    return view


def random_flips(rng: np.random.Generator) -> Array:
    return np.diag(rng.choice((-1.0, 1.0), 2))


def random_edge(rng: np.random.Generator, size_px: int) -> Array:
    """Each pixel's distance past a straight edge that cuts off one side of a square crop."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else rng.integers(4) * np.pi / 2
    steps = np.arange(size_px, dtype=np.float32) - size_px / 2
    past_px: Array = steps * np.cos(angle) + steps[:, None] * np.sin(angle) - rng.uniform(0.15, 0.4) * size_px
    return past_px


def random_look(rng: np.random.Generator, pixels: Array, strength: float) -> Array:
    """Change the exposure, contrast, colour and sharpness of a uint8 image with any number of bands."""
    bands = pixels.shape[2]

    def factor(spread: float, count: int = 1) -> Array:
        return np.exp(strength * rng.uniform(-spread, spread, count)).astype(np.float32)

    image: Array = pixels.astype(np.float32)
    if rng.random() < 0.2 * strength:
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 0.7 + 0.3 * strength)).reshape(image.shape)
        image = blurred if rng.random() < 0.6 else 2 * image - blurred
    mix = np.eye(bands, dtype=np.float32)
    saturation = factor(0.25)
    mix[:3, :3] = saturation * mix[:3, :3] + (1 - saturation) / min(bands, 3)
    gain, contrast = factor(0.2) * factor(0.06, bands), factor(0.2)
    level = min(float(image[::8, ::8].mean()), FILL)
    matrix = np.column_stack([mix * (gain * contrast)[:, None], gain * (1 - contrast) * level])
    changed: Array = cv2.transform(image, matrix).reshape(image.shape).clip(0, 255).astype(np.uint8)
    return changed


def random_jitter(rng: np.random.Generator, pixels: Array, strength: float) -> Array:
    """The published colour jitter, half of the time. Saturation and hue change in the first three bands."""
    if rng.random() < 0.5 or not strength:
        return pixels
    brightness, contrast, saturation, hue = (1 + strength * rng.uniform(-0.2, 0.2, 4)).astype(np.float32)
    image = (pixels * brightness).clip(0, 255)
    image = (contrast * image + (1 - contrast) * image.mean()).clip(0, 255)
    if image.shape[2] >= 3:
        grey = cv2.cvtColor(image[..., :3], cv2.COLOR_RGB2GRAY)[..., None]
        turned = cv2.cvtColor((saturation * image[..., :3] + (1 - saturation) * grey).clip(0, 255), cv2.COLOR_RGB2HSV)
        turned[..., 0] = (turned[..., 0] + 360 * hue) % 360
        image[..., :3] = cv2.cvtColor(turned, cv2.COLOR_HSV2RGB)
    changed: Array = image.round().clip(0, 255).astype(np.uint8)
    return changed
