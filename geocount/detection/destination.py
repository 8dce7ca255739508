"""Where a detection run puts its results: one layer, a folder of layers, or nowhere; and a preview."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy import geopandas

from geocount.detection.schedule.journal import Journal
from geocount.errors import InputError, OutputError
from geocount.files import check_writable, claim, digest, output_folder, write_bytes, write_output
from geocount.options import PathArg
from geocount.raster.batch import output_stems
from geocount.raster.grid import on_earth
from geocount.raster.mosaic import Mosaic
from geocount.raster.sources import RasterError, Source, is_raster_name
from geocount.vector.names import DOUBTFUL, FAILED_ENDING
from geocount.vector.record import read_record
from geocount.vector.writing import StyledLayer, check_crs, check_output, named_style, write_layer


@dataclass(frozen=True)
class Destination:
    """`layer` takes all the trees; `layers` holds each raster's own file. At most one of them is set."""

    layer: Path | None
    layers: dict[Source, Path]
    preview: Path | None
    journal: Journal

    def path_for(self, mosaic: Mosaic) -> Path | None:
        return self.layers.get(mosaic.header.source, self.layer)

    def check_fits(self, mosaics: list[Mosaic]) -> None:
        if self.preview and len(mosaics) > 1:
            raise InputError(f"{self.preview} can show only one raster or mosaic; run each on its own.")
        if self.layer:
            first, *others = mosaics
            check_crs(self.layer, first.grid.crs)
            for other in others:
                if first.grid.plain or other.grid.plain or on_earth(first.grid.crs) != on_earth(other.grid.crs):
                    raise InputError(
                        f"{first.header.source.name} and {other.header.source.name} share no map, "
                        "so one layer cannot hold both; end -o with /."
                    )

    def write_trees(
        self,
        frame: geopandas.GeoDataFrame,
        record: Mapping[str, object],
        path: Path,
        doubtful: geopandas.GeoDataFrame | None = None,
    ) -> None:
        """`doubtful` holds the places to check, each with its ``reason``. Only a GeoPackage has room for them."""
        extra = {} if doubtful is None else {DOUBTFUL: StyledLayer(doubtful, "MultiPolygon", named_style(DOUBTFUL))}
        write_layer(frame, path, style="trees", record=record, extra=extra)
        self.journal.note_written(path)
        if self.layers:
            path.with_suffix(FAILED_ENDING).unlink(missing_ok=True)

    def note_failures(self, failures: list[RasterError]) -> None:
        """A folder of layers has no record of the whole run, and would otherwise look complete."""
        for failure in failures:
            if path := self.layers.get(failure.source):
                write_bytes(path.with_suffix(FAILED_ENDING), f"{failure}\n".encode())

    def write_preview(self, png: bytes) -> None:
        if self.preview:
            write_output(self.preview, png)
            self.journal.note_written(self.preview)


@contextmanager
def open_destination(
    output: PathArg | None, preview: PathArg | None, sources: list[Source], inputs: list[str], *, overwrite: bool
) -> Iterator[Destination]:
    """Checks every path first. The journal outlives only a run that is worth resuming."""
    layer = None if output is None else Path(output).expanduser()
    picture = None if preview is None else Path(preview).expanduser()
    layers = {}
    with ExitStack() as stack:
        if layer is None:
            journal = Journal(Path(stack.enter_context(tempfile.TemporaryDirectory()), "trees"))
        elif str(output).endswith(("/", os.sep)) or layer.is_dir():
            stack.enter_context(output_folder(layer))
            # Named after its rasters, since other runs may be writing into the same folder.
            journal = Journal(layer / digest([source.name for source in sources]))
            layers = {source: layer / f"{stem}.gpkg" for source, stem in output_stems(sources).items()}
            layer = None
        else:
            journal = Journal(layer)
        stack.enter_context(claim(*filter(None, (layer, picture, *layers.values()))))
        # Comparing each of a folder's outputs with every image would be quadratic; the record check covers images.
        rivals = inputs if layer else [name for name in inputs if not is_raster_name(name)]
        for path in [layer] if layer else layers.values():
            check_output(path, overwrite=overwrite or journal.has_written(path), inputs=rivals)
        for path in layers.values():  # labels are kept under this very name, and the user did not type it
            if path.exists() and read_record(path) is None:
                raise OutputError(f"{path} was not written by geocount and may hold labels; choose another folder.")
        if picture is not None:
            if picture.suffix.lower() != ".png":
                raise InputError(f"{picture} cannot be the preview; end its name with .png.")
            check_writable(picture, overwrite=overwrite or journal.has_written(picture), inputs=inputs)
        resuming = journal.exists()
        try:
            yield Destination(layer, layers, picture, journal)
        except InputError:
            if not resuming:  # a mistyped option must not cost an earlier run its finished chunks
                journal.discard()
            raise
        journal.discard()
