"""Things that are not trees: roads, roofs, water, rocks, bales and logs."""

import cv2
import numpy as np

from geocount.arrays import Array, Mask
from geocount.synthetic.chance import Rng, colour, direction, log_uniform, noise, pick
from geocount.synthetic.ground import soil_colour
from geocount.synthetic.surface import Surface

_BOX = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


class _Builder:
    """Draws onto a surface, and notes the ground on which no tree can stand. Sizes follow `unit_px`."""

    def __init__(self, rng: Rng, surface: Surface, unit_px: float) -> None:
        self.rng, self.surface, self.unit_px = rng, surface, unit_px
        self.taken = np.zeros(surface.shape, np.uint8)

    def fill(self, outline_px: Array, paint: Array, height_px: float = 0) -> None:
        corners = [outline_px.round().astype(np.int32)]
        cv2.fillPoly(self.surface.colour, corners, paint.tolist())
        cv2.fillPoly(self.surface.top_px, corners, [height_px])
        cv2.fillPoly(self.taken, corners, [1])

    def blob(self, centre_px: Array, radius_px: float, lumps: float, corners: int) -> Array:
        radii_px = radius_px * np.exp(np.convolve(self.rng.normal(0, lumps, corners + 2), (0.3, 0.4, 0.3), "valid"))
        outline_px: Array = centre_px + direction(np.arange(corners) * 2 * np.pi / corners) * radii_px[:, None]
        return outline_px

    def road(self, centre_px: Array, axes: Array) -> None:
        rng, paved = self.rng, self.rng.random() < 0.35
        along = np.linspace(-8, 8, 30) * self.unit_px
        middle = rng.normal(0, 0.015) * along**2 / self.unit_px
        half_px = rng.uniform(0.15, 0.7) * self.unit_px

        def band(start_px: float, end_px: float, paint: Array) -> None:
            sides = [np.column_stack([along, middle + offset]) for offset in (start_px, end_px)]
            self.fill(centre_px + np.vstack([sides[0], sides[1][::-1]]) @ axes, paint)

        band(
            -half_px, half_px, colour(rng, (70, 210), (0.97, 1.05), (0.95, 1.08)) if paved else soil_colour(rng) * 1.15
        )
        if rng.random() < 0.5:
            band(-0.06 * half_px, 0.06 * half_px, np.full(3, 225) if paved else soil_colour(rng) * 0.8)

    def roof(self, centre_px: Array, axes: Array) -> None:
        rng = self.rng
        for _ in range(rng.integers(1, 5)):
            half_px = np.array([1, rng.uniform(0.35, 0.9)]) * log_uniform(rng, 0.2, 1.6) * self.unit_px
            paint = colour(rng, (50, 220), (0.9, 1.1), (0.9, 1.1)) * np.exp(rng.normal(0, 0.3 * rng.integers(2), 3))
            for side, light in ((-1, 1.0), (1, rng.uniform(0.65, 1))):
                slope = (_BOX * (1, 0.5) + (0, side / 2)) * half_px
                self.fill(centre_px + slope @ axes, paint * light, min(half_px[1], 0.5 * self.unit_px))
            centre_px = centre_px + rng.normal(0, 1.1, 2) * self.unit_px

    def water(self, centre_px: Array, axes: Array) -> None:
        rng, radius_px = self.rng, log_uniform(self.rng, 0.4, 3) * self.unit_px
        paint = colour(rng, (40, 170), (0.35, 1), (0.7, 1.3))
        pool = centre_px + (_BOX * (1, 0.5) * min(radius_px, self.unit_px)) @ axes
        outline_px = pool if rng.random() < 0.4 else self.blob(centre_px, radius_px, 0.3, 24)
        self.fill(centre_px + 1.15 * (outline_px - centre_px), soil_colour(rng))
        self.fill(outline_px, paint)

    def rocks(self, centre_px: Array, axes: Array) -> None:
        rng, paint = self.rng, colour(self.rng, (100, 220), (0.98, 1.15), (0.85, 1.02))
        for _ in range(rng.integers(3, 25)):
            radius_px = log_uniform(rng, 0.04, 0.3) * self.unit_px
            outline_px = self.blob(centre_px + rng.normal(0, 1.2, 2) * self.unit_px, radius_px, 0.5, 7)
            self.fill(outline_px, paint * rng.normal(1, 0.1), radius_px * rng.uniform(0.2, 0.9))

    def bales(self, centre_px: Array, axes: Array) -> None:
        rng, half_px = self.rng, self.rng.uniform(0.08, 0.25) * self.unit_px
        paint = colour(rng, (140, 210), (1.05, 1.2), (0.55, 0.8)) if rng.random() < 0.7 else np.full(3, 230)
        rolled = rng.random() < 0.5
        for _ in range(rng.integers(3, 14)):
            at_px = centre_px + rng.normal(0, 1.5, 2) * self.unit_px
            outline_px = self.blob(at_px, half_px, 0, 16) if rolled else at_px + (_BOX * (1.2, 0.7) * half_px) @ axes
            self.fill(outline_px, paint, 1.5 * half_px)

    def logs(self, centre_px: Array, axes: Array) -> None:
        rng, paint = self.rng, colour(self.rng, (120, 230), (1, 1.1), (0.85, 1))
        for _ in range(rng.integers(2, 16)):
            start_px = centre_px + rng.normal(0, 2, 2) * self.unit_px
            end_px = start_px + rng.normal(0, 1.2, 2) * self.unit_px
            start, end = (point.astype(int).tolist() for point in (start_px, end_px))
            cv2.line(self.surface.colour, start, end, paint.tolist(), int(1 + rng.uniform(0, 0.07) * self.unit_px))


def add_clutter(rng: Rng, surface: Surface, count: int, unit_px: float) -> Mask:
    """Draw `count` groups of things, and return the ground that they keep clear of trees."""
    builder = _Builder(rng, surface, unit_px)
    for _ in range(count):
        x, y = direction(rng.uniform(0, 7))
        draw = getattr(builder, pick(rng, {"road": 3, "roof": 2, "water": 1, "rocks": 2, "bales": 1, "logs": 2}))
        draw(rng.random(2) * surface.shape[::-1], np.array([(x, y), (-y, x)]))
    if count:
        wear = 0.04 * noise(rng, surface.shape, unit_px / 3) + 0.03 * noise(rng, surface.shape, 2)
        surface.colour[:] *= cv2.merge([1 + builder.taken * wear] * 3)
    clear: Mask = cv2.dilate(builder.taken, np.ones((int(0.35 * unit_px) + 1,) * 2, np.uint8)) > 0
    return clear
