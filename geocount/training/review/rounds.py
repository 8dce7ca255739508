"""A new round of patches, added to a review."""

from dataclasses import replace

import geopandas
import numpy as np
import shapely

from geocount.arrays import Array
from geocount.detection.counting import Count
from geocount.errors import InputError
from geocount.labels.labels import CLASS
from geocount.training.review.candidates import Candidates, candidates_of
from geocount.training.review.choice import Chooser
from geocount.training.review.file import Review, signature

# Past this share of doubtful points, that is what a patch was chosen for.
_DOUBTFUL_SHARE = 0.2


def next_round(review: Review, counts: list[Count], names: list[str], patch_count: int | None) -> Review:
    """`review` without its untouched patches, and with new ones. `names` are those of the counts' rasters."""
    kept = review.worked_on()
    parts = [*candidates_of(count, number) for number, count in enumerate(counts)]
    if not any(map(len, parts)):
        raise InputError(f"{counts[0].name} shows no ground to review; give a raster with imagery in it.")
    candidates = Candidates.concatenate(parts)
    shapes = _shapes(candidates, counts, review.crs)

    rasters = np.array([names.index(name) if name in names else -1 for name in kept.patches["raster"]], int)
    plain = any(count.mosaic.grid.plain for count in counts)
    twins = _twins(kept, rasters if plain else None, candidates, shapes)
    chooser = Chooser(candidates, list(twins.values()))
    occupied = np.asarray(kept.patches.geometry)
    chosen = chooser.choose(shapes[chooser.options], occupied, rasters if plain else None, patch_count)
    if not len(chosen):
        raise InputError(f"{review.path} already covers all the ground; train on it, or review other rasters.")

    weights = chooser.weights().round(2)
    earlier = kept.patches.copy()
    earlier.loc[list(twins), "weight"] = weights[: len(twins)]
    new = _offered(review, candidates[chosen], shapes[chosen], counts, names)
    last_patch, last_round = review.patches["patch"].max(), kept.patches["round"].max()
    patches = new.patches.assign(
        patch=np.arange(len(chosen)) + 1 + (last_patch if review.patches["patch"].notna().any() else 0),
        round=1 + (last_round if kept.patches["round"].notna().any() else 0),
        weight=weights[len(twins) :],
    )
    return replace(kept, patches=earlier).plus(Review.of(review.path, patches, new.trees))


def _shapes(candidates: Candidates, counts: list[Count], crs: str | None) -> Array:
    shapes = np.asarray(shapely.box(*candidates.bounds.T))
    for number, count in enumerate(counts):
        own = candidates.raster == number
        corners = count.to_map(shapely.get_coordinates(shapes[own]), crs)
        shapes[own] = shapely.polygons(corners.reshape(-1, 5, 2))
    return shapes


def _twins(review: Review, rasters: Array | None, candidates: Candidates, shapes: Array) -> dict[int, int]:
    """For the row of each patch that lies on the counted ground, the candidate at its middle."""
    rows, found = shapely.STRtree(shapes).query(np.asarray(review.patches.representative_point()), "intersects")
    same_raster = np.ones(len(rows), bool) if rasters is None else rasters[rows] == candidates.raster[found]
    return dict(zip(rows[same_raster].tolist(), found[same_raster].tolist(), strict=True))


def _offered(review: Review, chosen: Candidates, shapes: Array, counts: list[Count], names: list[str]) -> Review:
    """The chosen patches, filled in with the trees that were found in them."""
    patches, trees, points = [], [], []
    for at, shape in enumerate(shapes):
        count, name = counts[chosen.raster[at]], names[chosen.raster[at]]
        xy = count.to_map(count.trees.xy, review.crs)
        inside = shapely.contains_xy(shape, xy)
        found = count.trees[inside]
        classes = [[*count.card.classes, ""][number] for number in found.class_index]
        points.append(xy[inside])
        trees += [
            {"score": round(score, 2), CLASS: own or None, "raster": name}
            for score, own in zip(found.score.tolist(), classes, strict=True)
        ]
        patches.append(
            {
                "checked": False,
                "reason": _reason(chosen, at, count),
                "found": len(found),
                "raster": name,
                "resolution": chosen.resolution[at],
                "offered": signature(xy[inside], classes),
            }
        )
    return Review(
        review.path,
        geopandas.GeoDataFrame(patches, geometry=shapes, crs=review.crs),
        geopandas.GeoDataFrame(trees, geometry=shapely.points(np.concatenate(points)), crs=review.crs),
    )


def _reason(chosen: Candidates, at: int, count: Count) -> str:
    if not chosen.found[at]:
        return "No trees were found here. Add any that you see."
    if doubt := count.regions[chosen.region[at]].evidence.doubt:
        return f"{doubt}.".capitalize()
    if chosen.doubt[at] > _DOUBTFUL_SHARE * chosen.expected[at]:
        return "The model is unsure of many points here."
    return "It shows a kind of ground or tree that the other patches do not."
