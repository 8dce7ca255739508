"""What air, lens, sensor and stitching do to a picture."""

import cv2
import numpy as np

from geocount.arrays import Array, Mask
from geocount.synthetic.chance import Rng, Shape, direction, log_uniform, noise


def photograph(rng: Rng, light: Array, harshness: float) -> Array:
    """uint8 pixels from float RGB on a scale of about 0 to 255."""

    def happens(chance: float) -> bool:
        return bool(rng.random() < chance * harshness)

    shape = light.shape[:2]
    image: Array = light / np.float32(255)
    if happens(0.3):  # stitching smears and bends whatever is tall
        x, y = np.meshgrid(*(np.arange(size, dtype=np.float32) for size in shape[::-1]))
        xs, ys = (axis + rng.uniform(0.2, 0.9) * noise(rng, shape, rng.uniform(3, 9)) for axis in (x, y))
        image = cv2.remap(image, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    image *= np.exp(harshness * (rng.normal(0, 0.05, 3) + rng.uniform(-0.3, 0.3))).astype(np.float32)
    image *= 1 + 0.05 * noise(rng, shape, 300)[..., None]
    if happens(0.25):  # exposed for the shadows, so that all that is sunlit is pale
        image = np.tanh(image * np.float32(rng.uniform(0.6, 1) / max(image.mean(), 0.05)))
    if happens(0.35):  # haze
        image += np.float32(rng.uniform(0.03, 0.3)) * (
            np.array([0.7, 0.75, rng.uniform(0.7, 0.95)], np.float32) - image
        )
    image = cv2.GaussianBlur(image, (0, 0), log_uniform(rng, 0.5, 1.5) if happens(0.35) else 0.35)
    image = image + rng.standard_normal((*shape, 1), np.float32) * np.float32(rng.uniform(0.002, 0.012))
    if happens(0.3):
        image += np.float32(rng.uniform(0.3, 1.2)) * (image - cv2.GaussianBlur(image, (0, 0), 1))
    pixels: Array = (255 * image).clip(3, 252).astype(np.uint8)
    if happens(0.3):
        packed = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 95))])[1]
        pixels = np.ascontiguousarray(np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR))[..., ::-1])
    return pixels


def ragged_side(rng: Rng, shape: Shape, grain_px: float) -> Mask:
    """One side of a picture, up to a crooked line."""
    x, y = direction(rng.uniform(0, 7))
    past_px = (np.arange(shape[1]) - shape[1] / 2) * x + (np.arange(shape[0])[:, None] - shape[0] / 2) * y
    side: Mask = past_px + 0.1 * grain_px * noise(rng, shape, grain_px) > rng.uniform(-0.1, 0.35) * min(shape)
    return side
