"""From points to a survey."""

import datetime
import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from geocount.errors import InputError
from geocount.files import claim, output_folder
from geocount.options import PathArg, Paths, named_files, parse_bands, parse_metres, path_list
from geocount.progress import Progress
from geocount.surveying.audit.corrections import correct
from geocount.surveying.audit.plots import PLOTS, Audit, check_plot_count
from geocount.surveying.blocks import read_blocks
from geocount.surveying.change.stored import is_survey_file, stored_plots, with_carried_trees
from geocount.surveying.design import StatedPlanting
from geocount.surveying.exclusions import layer_list, read_exclusions
from geocount.surveying.findings import Site, find, seen_ground
from geocount.surveying.flight import Flight, read_flight
from geocount.surveying.imagery.heights import open_elevation
from geocount.surveying.output.cover import make_cover
from geocount.surveying.output.folder import FILES, LAYERS, REPORT, check_folder, check_name, write_folder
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
    class_: str | None = None,
    exclude: LayerArg | Sequence[LayerArg] | None = None,
    spacing: str | float | None = None,
    row_direction: str | float | None = None,
    heights: Paths | None = None,
    terrain: Paths | None = None,
    previous: LayerArg | None = None,
    previous_raster: Paths | None = None,
    checked: LayerArg | None = None,
    checked_plots: str | Iterable[int] | None = None,
    audit_plots: int = PLOTS,
    seed: int = 0,
    bands: str | Sequence[int] | None = None,
    pixel_size: str | float | None = None,
    title: str | None = None,
    client: str | None = None,
    surveyor: str | None = None,
    flight_date: str | datetime.date | None = None,
    logo: PathArg | None = None,
    overwrite: bool = False,
    progress: Progress | bool = False,
) -> Survey:
    """Work out blocks, rows, gaps, crowns and change. The options are those of ``geocount survey``.

    Parameters
    ----------
    points, blocks, exclude, previous, checked
        Files or GeoDataFrames, in any CRS. `points` and `previous` may be a folder that `detect` wrote.
    output
        The folder for ``survey.gpkg``, the report and the rest. Without one nothing is written.
    raster, previous_raster
        The imagery of `points` and of `previous`: files, folders, zip archives or URLs.
    spacing, pixel_size
        A size such as "9m", or a number of metres.
    checked_plots
        "all", or the numbers of the audit plots that were checked, besides those ticked in the survey.
    """
    started = time.monotonic()
    progress = Progress.of(progress)
    folder = None if output is None else Path(output).expanduser()
    band_numbers, pixel_size_m = parse_bands(bands), parse_metres(pixel_size, "--pixel-size")
    check_plot_count(audit_plots, seed)
    if previous_raster and previous is None:
        raise InputError("--previous-raster is the imagery of an earlier survey; pass its trees as --previous too.")
    if checked_plots is not None and checked is None:
        raise InputError("--checked-plots names the plots of an audit; pass its corrected trees as --checked too.")
    planting = StatedPlanting.parse(spacing, row_direction)
    title = title or (folder.resolve().name if folder else "Survey")
    cover = make_cover(title, client=client, surveyor=surveyor, flight_date=flight_date, logo=logo)
    rasters = [path for each in (raster, previous_raster, heights, terrain) for path in path_list(each or [])]
    files = named_files(points, blocks, previous, checked, logo, *layer_list(exclude), *rasters)

    with ExitStack() as stack:
        if folder:
            check_name(folder)
            stack.enter_context(output_folder(folder))
            stack.enter_context(claim(*(folder / name for name in FILES)))
            check_folder(folder, files, overwrite=overwrite)
        block_layer = None if blocks is None else read_blocks(blocks, block_name)
        elevation = open_elevation(heights, terrain, pixel_size_m)
        now = read_flight(points, raster, band_numbers, pixel_size_m)
        site = Site(block_layer or now.parcels, planting, read_exclusions(exclude), elevation)
        plane = plane_for(now.layer, now.grids, block_layer.crs if block_layer else None, pixel_size_m)
        if class_:
            now = now.of_class(class_)
        if reason := overall_verdict(now.layer)[1]:
            logger.warning("%s: %s", now.layer.name, reason)
        then = None
        if previous is not None:
            then = _earlier(read_flight(previous, previous_raster, band_numbers, pixel_size_m), previous, plane, class_)

        audit = None
        if checked is not None:
            stored = stored_plots([checked, points, folder and folder / LAYERS], plane)
            audit = stored or _drawn_again(now, plane, audit_plots, seed, progress)
            audit = audit if checked_plots is None else audit.ticked(checked_plots)
            now, audit = _corrected(now, checked, audit, plane, class_)
            if stored is None and audit.checked.any():
                logger.warning(
                    "The plots that were checked are not at hand, so %d are drawn again from seed %d. The interval "
                    "is wrong unless the points, --raster, --audit-plots and --seed are those of the first survey.",
                    audit_plots,
                    seed,
                )

        found = find(plane, now, then, site, progress)
        audit = audit or Audit.draw(found.ground, found.trees, audit_plots, seed)
        tables = make_tables(found, audit)
        summary = summarise(found, tables, audit, class_)
        inputs: dict[str, str | list[str] | None] = {
            "points": _file_name(points),
            "blocks": _file_name(points if blocks is None and now.parcels else blocks),
            "exclude": [name for layer in layer_list(exclude) if (name := _file_name(layer))],
            "previous": _file_name(previous),
            "checked": _file_name(checked),
            "raster": now.raster_names,
            "previous_raster": then.raster_names if then else [],
            "heights": [header.source.file_name for header in elevation.surface] if elevation else [],
            "terrain": [header.source.file_name for header in elevation.terrain] if elevation else [],
        }
        record = make_record(found, summary, inputs)
        backup = write_folder(folder, found, tables, record, cover, inputs=files, progress=progress) if folder else None

    tables.trees.attrs["record"] = record
    summary["seconds"] = round(time.monotonic() - started, 2)
    summary["output"] = str(folder) if folder else None
    summary["report"] = str(folder / REPORT) if folder else None
    summary["backup"] = str(backup) if backup else None
    return Survey(**vars(tables), summary=summary)


def _earlier(flight: Flight, location: LayerArg, plane: Plane, class_name: str | None) -> Flight:
    if not len(flight.layer) and not flight.layer.record:
        raise InputError(f"{flight.layer.name} holds no trees; give the earlier survey's trees as --previous.")
    if class_name and flight.layer.class_column:
        flight = flight.of_class(class_name)
    return replace(flight, layer=with_carried_trees(flight.layer, location, plane))


def _drawn_again(flight: Flight, plane: Plane, count: int, seed: int, progress: Progress) -> Audit:
    trees = PointSet(flight.layer.on(plane))
    return Audit.draw(seen_ground(plane, flight, trees, progress), trees, count, seed)


def _corrected(
    flight: Flight, checked: LayerArg, audit: Audit, plane: Plane, class_name: str | None
) -> tuple[Flight, Audit]:
    layer = read_trees(checked, flight.mosaics)
    if class_name:  # a tree that was added during the audit is of the class that is audited
        layer = layer.with_class_where_blank(class_name)
        layer = layer[layer.is_of_class(class_name)]
    layer, audit = correct(flight.layer, layer, audit, plane, whole=is_survey_file(checked))
    return replace(flight, layer=layer), audit


def _file_name(layer: LayerArg | None) -> str | None:
    """Reports go to clients, so they name files but not their folders."""
    return None if layer is None else next((Path(name).name for name in named_files(layer)), "a table")
