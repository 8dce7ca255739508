"""Counted rasters, cut into the patches that might be offered, and what is known of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from geocount.arrays import Array
from geocount.detection.calibrate.cells import Cells
from geocount.detection.counting import Count
from geocount.points.detections import Detections

# Four or five trees across, in working pixels. Many small patches teach more than a few large ones.
_PATCH_PX = 100
_LEAST_IMAGED_SHARE = 0.7
# What a patch stands to gain, in trees: a share of its sure ones, which may still be wrong, and a little for any
# ground at all, as trees that were missed outright leave no trace.
_SURE_STAKE, _GROUND_STAKE = 0.1, 0.4


@dataclass(frozen=True)
class Candidates:
    """One entry for each patch.

    Attributes
    ----------
    raster
        The number of its count.
    bounds
        (left, top, right, bottom), in that count's unit, as is `resolution`.
    region
        The number of its region in that count.
    expected
        How many trees it probably holds, of which `found` reached their threshold.
    doubt
        How many of its points may be wrong, by their scores and by the second opinion.
    traits
        (patches, traits) numbers that tell kinds of ground and of tree apart.
    """

    raster: Array
    bounds: Array
    resolution: Array
    region: Array
    found: Array
    expected: Array
    doubt: Array
    traits: Array

    @classmethod
    def concatenate(cls, parts: Sequence[Candidates]) -> Candidates:
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def __len__(self) -> int:
        return len(self.raster)

    def __getitem__(self, which: Array) -> Candidates:
        return Candidates(**{name: values[which] for name, values in vars(self).items()})

    @property
    def stake(self) -> Array:
        stake: Array = self.doubt + _SURE_STAKE * self.found + _GROUND_STAKE
        return stake


def candidates_of(count: Count, number: int) -> list[Candidates]:
    """For each resolution that the raster was counted at, a lattice of patches over that ground."""
    resolutions = sorted({region.resolution for region in count.regions})
    return [_lattice(count, number, resolution) for resolution in resolutions]


def _lattice(count: Count, number: int, resolution: float) -> Candidates:
    bounds = np.array(count.searched.bounds)
    columns, rows = np.ceil((bounds[2:] - bounds[:2]) / (_PATCH_PX * resolution)).astype(int).tolist()
    cells = Cells(bounds, (rows, columns), count.searched)
    centres = cells.centres(*np.indices(cells.shape).reshape(2, -1))
    region = np.full(len(centres), -1)
    in_region, of_region = shapely.STRtree([each.shape for each in count.regions]).query(shapely.points(centres))
    inside = shapely.intersects_xy(np.array([each.shape for each in count.regions])[of_region], centres[in_region])
    region[in_region[inside]] = of_region[inside]

    def total(points: Detections, values: Array | float = 1) -> Array:
        return cells.total(points.xy, values).ravel()

    points = Detections.concatenate([count.trees, count.faint])
    found, expected = total(count.trees), total(points, points.score)
    disputed_share = np.array([1 - (each.evidence.fit or 1) for each in count.regions])[region]
    doubt = total(points, np.minimum(points.score, 1 - points.score)) + disputed_share * found

    def mean(values: Array) -> Array:
        """Over a patch's points, and near the raster's own mean where it has few."""
        usual = np.average(values, weights=points.score) if len(points) else 0
        return np.asarray((total(points, points.score * values) + usual) / (expected + 1))

    crowns = np.nan_to_num(points.crown, nan=resolution * count.card.spacing_px)
    first_class = points.class_chances[:, 0] if points.class_chances.size else np.zeros(len(points))
    traits = [np.sqrt(expected), doubt / (expected + 1), mean(np.log(crowns)), mean(first_class), *_looks(count, cells)]

    imaged_share = cells.imaged_area.ravel() / cells.size.prod()
    own_resolution = np.array([each.resolution == resolution for each in count.regions])[region]
    usable = (region >= 0) & own_resolution & (imaged_share >= _LEAST_IMAGED_SHARE * imaged_share.max())
    return Candidates(
        np.full(len(centres), number),
        np.column_stack([centres - cells.size / 2, centres + cells.size / 2]),
        np.full(len(centres), resolution),
        region,
        found,
        expected,
        doubt,
        np.column_stack(traits),
    )[usable]


def _looks(count: Count, cells: Cells) -> list[Array]:
    """Each cell's brightness, its two colour differences and its contrast."""
    assert count.preview
    pixels, pixel_size = count.preview
    left, top = np.floor(cells.bounds[:2] / pixel_size).astype(int)
    right, bottom = np.ceil(cells.bounds[2:] / pixel_size).astype(int)
    colours = cv2.cvtColor(pixels[top:bottom, left:right], cv2.COLOR_RGB2LAB)

    def mean(plane: Array) -> Array:
        return np.ravel(cv2.resize(plane, cells.shape[::-1], interpolation=cv2.INTER_AREA))

    light, green_red, blue_yellow = (colours[..., band].astype(np.float32) for band in range(3))
    contrast = np.sqrt(np.maximum(mean(light**2) - mean(light) ** 2, 0))
    return [mean(light), mean(green_red), mean(blue_yellow), contrast]
