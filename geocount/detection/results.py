"""Counts as layers on the map, with their totals and their record."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import shapely
lazy import geopandas
lazy import pandas

from geocount import __version__
from geocount.detection.calibrate.verdict import Evidence
from geocount.detection.counting import Count
from geocount.detection.detector import Detector
from geocount.detection.regions import Region
from geocount.detection.schedule.search import tiling_for
from geocount.model.file import Model
from geocount.raster.pictures import draw_points, to_png
from geocount.vector.areas import polygons
lazy from geocount.vector.record import RECORD_VERSION
lazy from geocount.vector.writing import point_frame

# Among hundreds of regions or small rasters a few are always doubtful, which says little of their total.
_DOUBTFUL_SHARE = 0.1


class Totals(TypedDict):
    """docs/outputs.md explains each."""

    count: int
    classes: dict[str, int]
    hectares: float | None
    trees_per_hectare: float | None
    resolution_m: float | None
    reduction: float
    threshold: float
    fit: float | None
    reliable: bool | None
    verdict: str
    reason: str | None
    doubtful_places: int


def totals(counts: Sequence[Count]) -> Totals:
    tree_count = sum(len(count.trees) for count in counts)
    scaled = all(count.scaled for count in counts)
    hectares = sum(count.hectares or 0 for count in counts) if scaled else None
    thresholds = [region.threshold for count in counts for region in count.regions]
    reliable, reason = _verdict(counts)
    verdict = {True: "reliable" if tree_count else "no trees", False: "unreliable", None: "too few trees to judge"}
    return {
        "count": tree_count,
        "classes": dict(Counter(name for count in counts for name in _class_names(count) if name).most_common()),
        "hectares": hectares and round(hectares, 4),
        "trees_per_hectare": round(tree_count / hectares, 2) if hectares else None,
        "resolution_m": round(float(np.median([count.resolution for count in counts])), 4) if scaled else None,
        "reduction": float(np.median([count.reduction for count in counts])),
        "threshold": round(float(np.median(thresholds or [1])), 4),
        "fit": Evidence.pooled([count.evidence for count in counts]).fit,
        "reliable": reliable,
        "verdict": verdict[reliable],
        "reason": reason,
        "doubtful_places": sum(len(_doubtful_regions(count)) for count in counts),
    }


def _verdict(counts: Sequence[Count]) -> tuple[bool | None, str | None]:
    """Whether the total is reliable and, if it is not, why not."""
    if all(count.evidence.treeless for count in counts):
        return True, None
    judged = [count.evidence for count in counts if count.evidence.fit is not None]
    if not judged:
        return None, None
    doubtful = [evidence for count in counts for evidence in _doubts(count)]
    if sum(each.weight for each in doubtful) <= _DOUBTFUL_SHARE * sum(each.weight for each in judged):
        return True, None
    return False, max(doubtful, key=lambda evidence: evidence.weight).doubt


def _doubts(count: Count) -> list[Evidence]:
    """The whole raster's or else its regions', so that clear ground does not vouch for the unclear ground beside it."""
    return [count.evidence] if count.evidence.doubt else [region.evidence for region in _doubtful_regions(count)]


def _class_names(count: Count) -> list[str | None]:
    names = [*count.card.classes, None]
    return [names[index] for index in count.trees.class_index]


def _doubtful_regions(count: Count) -> list[Region]:
    return [region for region in count.regions if region.evidence.doubt]


def counted_by(counts: Sequence[Count]) -> dict[str, int]:
    """For each model that counted some ground, the percentage of the searched regions that it counted."""
    areas: dict[str, float] = defaultdict(float)
    for region in [*count.regions for count in counts]:
        areas[Path(region.model.name).name] += region.shape.area
    return {name: round(100 * area / sum(areas.values())) for name, area in areas.items()}


def tree_frame(counts: Sequence[Count]) -> geopandas.GeoDataFrame:
    """One layer in the first raster's CRS, numbered from 1. It has the columns that the model can fill."""
    crs = counts[0].mosaic.grid.crs
    points = np.concatenate([count.to_map(count.trees.xy, crs) for count in counts])
    columns: dict[str, Any] = {
        "id": np.arange(1, len(points) + 1, dtype=np.int32),
        "score": np.concatenate([count.trees.score for count in counts]).round(4),
    }
    if counts[0].card.measures_crowns:
        # A picture with no scale has no metres.
        columns["crown_m"] = np.concatenate(
            [count.trees.crown * (1 if count.scaled else np.nan) for count in counts]
        ).round(2)
        if not any(count.scaled for count in counts):
            columns["crown_px"] = np.concatenate([count.trees.crown for count in counts]).round(1)
    if counts[0].card.classes:
        columns["class"] = pandas.array([*_class_names(count) for count in counts], "str")
    return point_frame(points, crs, **columns)


def _doubtful_places(counts: Sequence[Count]) -> list[tuple[Region, shapely.MultiPolygon]]:
    """Each with its imaged ground, in the first raster's CRS."""
    crs = counts[0].mosaic.grid.crs
    return [
        (region, polygons(count.shape_to_map(region.shape.intersection(count.searched), crs)))
        for count in counts
        for region in _doubtful_regions(count)
    ]


def doubtful_frame(counts: Sequence[Count]) -> geopandas.GeoDataFrame:
    """The places to check, each with its reason."""
    places = _doubtful_places(counts)
    columns = {
        "reason": pandas.array([f"{region.evidence.doubt}.".capitalize() for region, _ in places], "str"),
        "trees": np.array([region.evidence.count for region, _ in places], np.int32),
    }
    return geopandas.GeoDataFrame(columns, geometry=[shape for _, shape in places], crs=counts[0].mosaic.grid.crs)


def preview_png(count: Count) -> bytes:
    assert count.preview
    picture, pixel_size = count.preview
    draw_points(picture, count.trees.xy / pixel_size, count.card.spacing_px * count.resolution / float(pixel_size[0]))
    return to_png(picture)


def record(counts: Sequence[Count], detector: Detector, failed: Sequence[str] = ()) -> dict[str, Any]:
    """How the layer of `counts` was made, as JSON."""
    crs, models, overall = counts[0].mosaic.grid.crs, detector.models, totals(counts)
    tiling = tiling_for(models.counter.card, detector.tile_px, detector.stride_px)
    settings = {"resolution": detector.resolution, **vars(tiling), "area": detector.area is not None}
    settings |= {"threshold": overall["threshold"], "class": detector.class_name}
    if detector.merge_radius:
        settings["merge_radius"] = str(detector.merge_radius)
    regions = [region for count in counts for region in count.regions]
    main_model = max(models.all, key=lambda model: sum(each.shape.area for each in regions if each.model is model))
    searched = [count.shape_to_map(count.searched, crs) for count in counts]
    return {
        "format_version": RECORD_VERSION,
        "geocount": __version__,
        **overall,
        "model": _describe_model(main_model) | {"name": Path(models.name).name},
        "models": [_describe_model(model) for model in models.all],
        "cross_checked": models.checker is not None,
        "settings": settings,
        "failed": list(failed),
        "rasters": [_describe_raster(count, crs) for count in counts],
        "doubtful": [
            {"reason": region.evidence.doubt, "ground_wkt": shapely.to_wkt(shape, rounding_precision=8)}
            for region, shape in _doubtful_places(counts)
        ],
        "searched_wkt": shapely.to_wkt(polygons(searched), rounding_precision=8),
    }


def _describe_model(model: Model) -> dict[str, str]:
    return {
        "name": Path(model.name).name,
        "sha256": model.sha256,
        "method": model.card.method,
        "encoder": model.card.encoder,
    }


def _describe_raster(count: Count, crs: str | None) -> dict[str, Any]:
    mosaic = count.mosaic
    alike = defaultdict(list)
    for region in count.regions:
        alike[Path(region.model.name).name, region.resolution].append(region)
    return {
        "files": [block.header.source.file_name for block in mosaic.blocks],
        "grid": mosaic.grid.to_json(),
        "bands": dict(zip(mosaic.band_names, mosaic.blocks[0].bands, strict=True)),
        "value_ranges": [list(span) for span in mosaic.ranges],
        **totals([count]),
        "regions": [
            {
                "model": name,
                "resolution_m" if count.scaled else "reduction": round(resolution, 4),
                "thresholds": [extreme(region.threshold for region in regions) for extreme in (min, max)],
                "count": sum(region.evidence.count for region in regions),
                "ground_wkt": shapely.to_wkt(
                    count.shape_to_map(shapely.union_all([region.shape for region in regions]), crs),
                    rounding_precision=8,
                ),
            }
            for (name, resolution), regions in alike.items()
        ],
    }
