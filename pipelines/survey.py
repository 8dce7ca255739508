"""From points to a survey."""

import logging
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geocount.errors import InputError
from geocount.files import output_folder
from geocount.options import PathArg, Paths, named_files, parse_bands, parse_metres
from geocount.progress import Progress
from geocount.raster.mosaic import Mosaic
from geocount.surveying.audit.corrections import Audit, correct
from geocount.surveying.audit.plots import PLOTS, check_plot_count, draw_plots
from geocount.surveying.blocks import read_blocks
from geocount.surveying.change.stored import stored_plots, survey_record, with_carried_trees
from geocount.surveying.findings import Flight, find, seen_ground
from geocount.surveying.imagery.scan import open_rasters
from geocount.surveying.output.folder import LAYERS, REPORT, check_folder, check_name, write_survey
from geocount.surveying.output.report import make_report
from geocount.surveying.output.summary import make_record, summarise
from geocount.surveying.output.tables import Tables, make_tables
from geocount.surveying.point_set import PointSet
from geocount.surveying.tree_layer import plane_for, read_trees, recorded_pixel_size_m

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Survey(Tables):
    """The GeoDataFrames `trees`, `blocks`, `rows`, `gaps`, `changes` and `audit`, and the headline numbers."""

    summary: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Survey of {len(self.trees):,} trees in {len(self.blocks):,} blocks, with {len(self.gaps):,} gaps>"


def survey(
    points: Any,
    output: PathArg | None = None,
    *,
    raster: Paths | None = None,
    blocks: Any = None,
    block_name: str | None = None,
    previous: Any = None,
    previous_raster: Paths | None = None,
    checked: Any = None,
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
    numbers, pixel_size_m = parse_bands(bands), parse_metres(pixel_size, "--pixel-size")
    check_plot_count(audit_plots, seed)
    if previous_raster and previous is None:
        raise InputError("--previous-raster is the imagery of an earlier survey; pass its trees as --previous too.")
    if folder:
        check_name(folder)

    def flight(layer: Any, rasters: Paths | None) -> Flight:
        mosaics = open_rasters(rasters, numbers, pixel_size_m or recorded_pixel_size_m(layer)) if rasters else []
        survey_record(layer)
        name = mosaics[0].header.source.name if mosaics else ""
        return Flight(read_trees(layer, [mosaic.grid for mosaic in mosaics], name), mosaics)

    with output_folder(folder) if folder else nullcontext():
        files = named_files(points, blocks, previous, checked, raster, previous_raster)
        if folder:
            check_folder(folder, files, overwrite=overwrite)
        block_layer = None if blocks is None else read_blocks(blocks, block_name)
        now = flight(points, raster)
        grids = [mosaic.grid for mosaic in now.mosaics]
        plane = plane_for(now.points, grids, block_layer.crs if block_layer else None, pixel_size_m)
        then = None if previous is None else flight(previous, previous_raster)
        if now.points.record.get("reliable") is False:
            logger.warning(
                "%s is unreliable, as its model fitted the imagery poorly, and so is this survey; "
                "train a model on your own points, or audit the count with --checked.",
                now.points.name,
            )
        if then:
            if not len(then.points) and not then.points.record:
                raise InputError(f"{then.points.name} holds no trees; give the earlier survey's trees as --previous.")
            then = Flight(with_carried_trees(then.points, previous, plane), then.mosaics)

        audit = None
        if checked is not None:
            audit = stored_plots([checked, points, folder and folder / LAYERS], plane)
            redrawn = audit is None
            if audit is None:
                trees = PointSet(now.points.on(plane))
                ground = seen_ground(plane, now, trees, progress=progress)
                audit = Audit(draw_plots(ground, trees, audit_plots, seed), len(trees))
            corrected, audit = correct(now.points, read_trees(checked, grids, "the imagery"), audit, plane)
            now = Flight(corrected, now.mosaics)
            if redrawn:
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
        layers = {"points": points, "blocks": blocks, "previous": previous, "checked": checked}
        inputs: dict[str, Any] = {key: _file_name(layer) for key, layer in layers.items()}
        inputs |= {"raster": _raster_names(now.mosaics), "previous_raster": _raster_names(then.mosaics if then else [])}
        record = make_record(found, summary, inputs)
        backup = None
        if folder:
            report = make_report(title or folder.resolve().name, found, tables, audit, record)
            backup = write_survey(folder, found, tables, record, report, files)

    tables.trees.attrs["record"] = record
    paths = {"output": folder, "report": folder and folder / REPORT, "backup": backup}
    summary |= {"seconds": round(time.monotonic() - started, 2)} | {
        key: path and str(path) for key, path in paths.items()
    }
    return Survey(**vars(tables), summary=summary)


def _file_name(layer: Any) -> str | None:
    """Reports go to clients, so they name files but not their folders."""
    return None if layer is None else next((Path(name).name for name in named_files(layer)), "a table")


def _raster_names(mosaics: list[Mosaic]) -> list[str]:
    return [block.header.source.file_name for mosaic in mosaics for block in mosaic.blocks]
