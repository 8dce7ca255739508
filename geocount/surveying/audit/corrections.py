"""Taking in the points that a person corrected inside the audit plots."""

import logging
from dataclasses import replace

import numpy as np
import shapely

from geocount.arrays import Array, Mask
from geocount.errors import InputError
from geocount.points.matching import match
from geocount.raster.grid import reproject
from geocount.surveying.audit.plots import Audit, Plots
from geocount.surveying.change.ids import id_column, own_ids
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet, to_geometries, to_xy
from geocount.surveying.tree_layer import TreeLayer

logger = logging.getLogger(__name__)

# In tree spacings: a point that was nudged this far still marks the same tree.
_SAME_TREE = 0.3
# A plot with this many points is seldom truly empty. If over this share of those are, the layer is the wrong one.
_WELL_STOCKED, _MOST_EMPTIED = 8, 0.25
# Shares of the trees outside the plots. A layer of the plots' trees has no more than a few strays there, and a copy of
# the whole layer keeps most, whatever was corrected in it.
_PLOTS_ONLY, _WHOLE_COPY = 0.01, 0.9


def correct(
    layer: TreeLayer, checked: TreeLayer, audit: Audit, plane: Plane, *, whole: bool
) -> tuple[TreeLayer, Audit]:
    """`checked` is the whole layer with its corrections, or only the trees of the plots.

    It is known to be `whole` if it is the survey's own layer, edited in place.
    """
    before, after = layer.on(plane), checked.on(plane)
    counts = audit.plots.count(after)
    _check_counts(checked.name, counts, audit)
    spacing_m = PointSet(before).mean_spacing_m
    same = match(to_xy(after), to_xy(before), _SAME_TREE * spacing_m)
    alike = len(layer) == len(checked) == len(same)
    if name := id_column(checked):  # then a point with no id was added
        same = same[checked.attributes[name].notna().to_numpy()[same.found]]
        if id_column(layer) is None:  # the first survey numbered these trees
            layer = replace(layer, attributes=layer.attributes.assign(**{name: own_ids(layer)}))
    else:
        own = layer.attributes.iloc[same.label].set_axis(same.found).reindex(range(len(after)))
        checked = replace(checked, attributes=own.assign(**{str(k): v for k, v in checked.attributes.items()}))
    checked = replace(checked, points=reproject(checked.points, checked.crs, layer.crs), crs=layer.crs)

    # Whoever exports the plots' trees may catch those just outside too.
    far = ~_near_plots(before, audit.plots, spacing_m)
    kept_far = far[same.label].sum()
    if far.any() and kept_far <= _PLOTS_ONLY * far.sum() and not whole:
        # Such a layer may leave out the plots that were not checked.
        covered = audit.checked | (counts > audit.plots.found / 2)
        replaced = np.append(covered, False)[audit.plots.locate(before)]
        replaced[same.label] = True
        return layer[~replaced].joined(checked), replace(audit, counted=counts)
    if kept_far < _WHOLE_COPY * far.sum() and not whole:
        raise InputError(
            f"{checked.name} holds {kept_far:,} of the {far.sum():,} trees outside the audit plots, so the rest may "
            "have been deleted or only left out; give just the plots' trees, or give this layer as POINTS too."
        )
    if not alike:
        _check_as_surveyed(layer, checked, audit)
    return replace(checked, name=layer.name, record=layer.record), replace(audit, counted=counts)


def _check_counts(name: str, counts: Array, audit: Audit) -> None:
    if not audit.checked.any():
        if audit.plots.found.any() and not counts.any():
            raise InputError(f"{name} has no trees in any audit plot; give a layer that holds their corrected trees.")
        logger.warning(
            "No audit plot is ticked as checked, so the count gets no interval; tick `checked` in the audit layer, "
            "or pass --checked-plots."
        )
        return
    found, counts = audit.plots.found[audit.checked], counts[audit.checked]
    well_stocked = found >= _WELL_STOCKED
    emptied = (well_stocked & (counts == 0)).sum()
    if emptied > max(1, _MOST_EMPTIED * well_stocked.sum()) or (found.any() and not counts.any()):
        raise InputError(
            f"{name} has no trees in {(counts == 0).sum()} of the {len(counts)} checked plots; "
            "give a layer that holds the corrected trees of each."
        )
    if (counts == found).all():
        logger.warning("%s changes the count of no checked plot; if you did correct it, save the edits first.", name)


def _near_plots(places: Array, plots: Plots, within_m: float) -> Mask:
    near = np.zeros(len(places), bool)
    near[shapely.STRtree(to_geometries(places)).query(plots.shapes, "dwithin", within_m)[1]] = True
    return near


def _check_as_surveyed(layer: TreeLayer, checked: TreeLayer, audit: Audit) -> None:
    """A whole layer takes the place of the points, which would undo what was done to those since the first survey."""
    as_surveyed = len(layer) == audit.found or ("survey" in layer.record and len(layer) == layer.record["count"])
    if not as_surveyed:
        raise InputError(
            f"{layer.name} has changed since the audit plots were drawn, and {checked.name} would undo that; "
            "give --checked just the plots' trees, or give the checked layer as POINTS too."
        )
