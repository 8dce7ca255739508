"""Taking in the points that a person corrected inside the audit plots."""

import logging
from dataclasses import dataclass, replace

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.points.matching import match
from geocount.raster.grid import reproject
from geocount.surveying.audit.plots import Plots, corrected_total
from geocount.surveying.change.ids import id_column
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet, to_xy
from geocount.surveying.tree_layer import TreeLayer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Audit:
    """`found` is the whole site's count before any correction; `checked`, each plot's after it."""

    plots: Plots
    found: int
    checked: Array | None = None

    def summary(self) -> dict[str, int | None]:
        total = (
            (None,) * 3 if self.checked is None else map(round, corrected_total(self.found, self.plots, self.checked))
        )
        return {
            "plots": len(self.plots.shapes),
            "found": self.found,
            "found_in_plots": int(self.plots.found.sum()),
            "checked_in_plots": None if self.checked is None else int(self.checked.sum()),
            **dict(zip(("estimate", "low", "high"), total, strict=True)),
        }


def correct(trees: TreeLayer, checked: TreeLayer, audit: Audit, plane: Plane) -> tuple[TreeLayer, Audit]:
    """`checked` is the whole layer with its corrections, or only the trees of the plots."""
    plots, before, after = audit.plots, trees.on(plane), checked.on(plane)
    counts = plots.count(after)
    well_stocked = plots.found >= 8
    emptied = (well_stocked & (counts == 0)).sum()
    if emptied > max(1, 0.25 * well_stocked.sum()) or (plots.found.any() and not counts.any()):
        raise InputError(
            f"{checked.name} has no trees in {(counts == 0).sum()} of the {len(counts)} audit plots; "
            "give a layer that holds the corrected trees of every plot."
        )
    if (counts == plots.found).all():
        logger.warning(
            "%s changes the count of no audit plot; if you did correct it, save the edits first.", checked.name
        )

    if id_column(checked) is None and len(before) and len(after):
        pairs = match(to_xy(after), to_xy(before), 0.3 * PointSet(before).mean_spacing_m)
        own = trees.attributes.iloc[pairs.label].set_axis(pairs.found).reindex(range(len(after)))
        checked = replace(checked, attributes=own.assign(**dict(checked.attributes.items())))
    checked = replace(
        checked, points=reproject(checked.points, checked.crs, trees.crs), crs=trees.crs, record=trees.record
    )
    kept, in_plots = plots.locate(before) < 0, plots.locate(after) >= 0
    if (~in_plots).sum() <= kept.sum() / 2:
        checked = trees[kept].joined(checked[in_plots])
    return checked, replace(audit, checked=counts)
