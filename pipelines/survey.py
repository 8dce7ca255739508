"""From points to a survey."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from geocount.errors import InputError
from geocount.files import claim, output_folder
from geocount.options import PathArg, Paths, named_files, parse_bands, parse_metres
from geocount.progress import Progress
from geocount.surveying.audit.corrections import correct
from geocount.surveying.audit.plots import PLOTS, Audit, check_plot_count, draw_plots
from geocount.surveying.blocks import read_blocks
from geocount.surveying.change.stored import is_survey_file, stored_plots, with_carried_trees
from geocount.surveying.findings import find, seen_ground
from geocount.surveying.flight import Flight, read_flight
from geocount.surveying.output.folder import FILES, LAYERS, REPORT, check_folder, check_name, write_survey
from geocount.surveying.output.report import make_report
from geocount.surveying.output.summary import Summary, make_record, summarise
from geocount.surveying.output.tables import Tables, make_tables
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet
from geocount.surveying.tree_layer import plane_for, read_trees
from geocount.surveying.verdict import overall_verdict
from geocount.vector.layers import LayerArg

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Survey(Tables):
    """The GeoDataFrames `trees`, `blocks`, `rows`, `gaps`, `changes` and `audit`, and the headline numbers."""

    summary: Summary

    def __repr__(self) -> str:
        return f"<Survey of {len(self.trees):,} trees in {len(self.blocks):,} blocks, with {len(self.gaps):,} gaps>"


def survey(
    points: LayerArg,
    output: PathArg | None = None,
    *,
    raster: Paths | None = None,
    blocks: LayerArg | None = None,
    block_name: str | None = None,
    previous: LayerArg | None = None,
    previous_raster: Paths | None = None,
    checked: LayerArg | None = None,
    audit_plots: int = PLOTS,
    seed: int = 0,
    bands: str | Sequence[int] | None = None,
    pixel_size: str | float | None = None,
    title: str | None = None,
    overwrite: bool = False,
    progress: Progress | bool = False,
) -> Survey:
    """Work out blocks, rows, gaps, crowns and change. The options are those of ``geocount survey``.

    Parameters
    ----------
    points, blocks, previous, checked
        Files or GeoDataFrames, in any CRS.
    output
        The folder for ``survey.gpkg``, the report and the rest. Without one nothing is written.
    raster, previous_raster
        The imagery of `points` and of `previous`: files, folders, zip archives or URLs.
    """
    started = time.monotonic()
    progress = Progress.of(progress)
    folder = None if output is None else Path(output).expanduser()
    band_numbers, pixel_size_m = parse_bands(bands), parse_metres(pixel_size, "--pixel-size")
    check_plot_count(audit_plots, seed)
    if previous_raster and previous is None:
        raise InputError("--previous-raster is the imagery of an earlier survey; pass its trees as --previous too.")
    if folder:
        check_name(folder)

    with ExitStack() as stack:
        files = named_files(points, blocks, previous, checked, raster, previous_raster)
        if folder:
            stack.enter_context(output_folder(folder))
            stack.enter_context(claim(*(folder / name for name in FILES)))
            check_folder(folder, files, overwrite=overwrite)
        block_layer = None if blocks is None else read_blocks(blocks, block_name)
        now = read_flight(points, raster, band_numbers, pixel_size_m)
        plane = plane_for(now.layer, now.grids, block_layer.crs if block_layer else None, pixel_size_m)
        if reason := overall_verdict(now.layer)[1]:
            logger.warning("%s: %s", now.layer.name, reason)
        then = None
        if previous is not None:
            then = read_flight(previous, previous_raster, band_numbers, pixel_size_m)
            if not len(then.layer) and not then.layer.record:
                raise InputError(f"{then.layer.name} holds no trees; give the earlier survey's trees as --previous.")
            then = replace(then, layer=with_carried_trees(then.layer, previous, plane))

        audit = None
        if checked is not None:
            stored = stored_plots([checked, points, folder and folder / LAYERS], plane)
            audit = stored or _drawn_again(now, plane, audit_plots, seed, progress)
            corrected, audit = correct(
                now.layer, read_trees(checked, now.mosaics), audit, plane, whole=is_survey_file(checked)
            )
            now = replace(now, layer=corrected)
            if stored is None:
                logger.warning(
                    "The plots that were checked are not at hand, so %d are drawn again from seed %d. The interval "
                    "is wrong unless the points, --raster, --audit-plots and --seed are those of the first survey.",
                    audit_plots,
                    seed,
                )

        found = find(plane, now, then, block_layer, progress=progress)
        audit = audit or Audit(draw_plots(found.ground, found.trees, audit_plots, seed), len(found.trees))
        tables = make_tables(found, audit)
        summary = summarise(found, tables, audit)
        inputs: dict[str, str | list[str] | None] = {
            "points": _file_name(points),
            "blocks": _file_name(blocks),
            "previous": _file_name(previous),
            "checked": _file_name(checked),
            "raster": now.raster_names,
            "previous_raster": then.raster_names if then else [],
        }
        record = make_record(found, summary, inputs)
        backup = None
        if folder:
            report = make_report(title or folder.resolve().name, found, tables, audit, record)
            backup = write_survey(folder, found, tables, record, report, files)

    tables.trees.attrs["record"] = record
    summary["seconds"] = round(time.monotonic() - started, 2)
    summary["output"] = str(folder) if folder else None
    summary["report"] = str(folder / REPORT) if folder else None
    summary["backup"] = str(backup) if backup else None
    return Survey(**vars(tables), summary=summary)


def _drawn_again(flight: Flight, plane: Plane, count: int, seed: int, progress: Progress) -> Audit:
    trees = PointSet(flight.layer.on(plane))
    ground = seen_ground(plane, flight, trees, progress=progress)
    return Audit(draw_plots(ground, trees, count, seed), len(trees))


def _file_name(layer: LayerArg | None) -> str | None:
    """Reports go to clients, so they name files but not their folders."""
    return None if layer is None else next((Path(name).name for name in named_files(layer)), "a table")
