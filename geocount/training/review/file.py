"""The review file: a GeoPackage of patches, and of the trees in them that a user mends."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import geopandas
import numpy as np
import pandas
import shapely

from geocount import __version__
from geocount.arrays import Array, Mask
from geocount.errors import InputError
from geocount.files import digest
from geocount.labels.labels import CLASS, Labels
from geocount.raster.batch import output_stems
from geocount.raster.grid import reproject
from geocount.raster.sources import Source
from geocount.vector import geopackage
from geocount.vector.areas import polygons
from geocount.vector.layers import read_layer
from geocount.vector.names import split_layer_name
from geocount.vector.writing import StyledLayer, write_layers

FORMAT_VERSION = 1
PATCHES, TREES = "patches", "trees"
# docs/train.md explains each column.
_PATCH_COLUMNS = {
    "patch": "Int32",
    "checked": "bool",
    "reason": "str",
    "found": "Int32",
    "round": "Int32",
    "raster": "str",
    "weight": "float",
    "resolution": "float",
    "offered": "str",
}
_TREE_COLUMNS = {"score": "float", CLASS: "str", "raster": "str"}
# What a tick becomes in the hands of other programs.
_TICKS = ("true", "t", "1", "1.0", "yes", "y", "x")


def review_path(location: object) -> Path | None:
    """The review file that `location` names, whole or by one of its layers, if it does."""
    if not isinstance(location, str | os.PathLike):
        return None
    path, layer = split_layer_name(location)
    names_it = path.suffix.lower() == ".gpkg" and path.is_file() and (layer or TREES).lower() in (PATCHES, TREES)
    return path if names_it and {PATCHES, TREES} <= geopackage.layer_names(path) else None


def raster_names(sources: list[Source]) -> dict[Source, str]:
    """What the file calls each raster: its file name, led by its folders where several share one."""
    return {source: stem + Path(source.file_name).suffix for source, stem in output_stems(sources).items()}


def signature(xy: Array, classes: list[str]) -> str:
    """Changes when a patch's trees are edited."""
    return digest(sorted(zip(xy.tolist(), classes, strict=True)))


@dataclass(frozen=True)
class Review:
    """Both layers are in the same CRS, and have all our columns as well as the user's."""

    path: Path
    patches: geopandas.GeoDataFrame
    trees: geopandas.GeoDataFrame

    @classmethod
    def of(cls, path: Path, patches: geopandas.GeoDataFrame, trees: geopandas.GeoDataFrame) -> Review:
        if "checked" in patches:
            patches = patches.assign(checked=patches["checked"].astype("string").str.strip().str.lower().isin(_TICKS))
        return cls(path, _with_columns(patches, _PATCH_COLUMNS), _with_columns(trees, _TREE_COLUMNS))

    @classmethod
    def empty(cls, path: Path, crs: str | None) -> Review:
        nothing = geopandas.GeoDataFrame({"checked": []}, geometry=[], crs=crs)
        return cls.of(path, nothing, nothing.drop(columns="checked"))

    @classmethod
    def read(cls, path: Path) -> Review:
        layer = read_layer(f"{path}|layername={PATCHES}", "Polygon", attributes=True)
        if "checked" not in layer.attributes:
            raise InputError(f"{path} has no column 'checked' in its layer '{PATCHES}'; write it with geocount review.")
        # Outlines drawn by hand often cross themselves.
        shapes = [polygons(shape) for shape in shapely.make_valid(layer.geometries, method="structure")]
        patches = geopandas.GeoDataFrame(layer.attributes, geometry=shapes, crs=layer.crs)
        patches = patches[~patches.is_empty].explode(ignore_index=True)
        labels = Labels.of(read_layer(f"{path}|layername={TREES}", "Point", attributes=True))
        points = shapely.points(reproject(labels.points, labels.crs, layer.crs))
        return cls.of(path, patches, geopandas.GeoDataFrame(labels.attributes, geometry=points, crs=layer.crs))

    @property
    def crs(self) -> str | None:
        return self.patches.crs.to_wkt() if self.patches.crs else None

    @property
    def checked(self) -> Mask:
        return self.patches["checked"].to_numpy(bool)

    @property
    def tree_xy(self) -> Array:
        return self.trees.get_coordinates().to_numpy()

    @cached_property
    def patch_of_tree(self) -> Array:
        """The row of the patch that holds each tree, or -1.

        Plain pictures all lie in one place, so their patches may overlap. There a tree goes by its `raster`, and
        one without was added in the latest round.
        """
        tree_rows, patch_rows = self.patches.sindex.query(self.trees.geometry, "intersects")
        pairs = pandas.DataFrame(
            {
                "tree": tree_rows,
                "patch": patch_rows,
                "named": self.trees["raster"].fillna("").to_numpy()[tree_rows],
                "raster": self.patches["raster"].fillna("").to_numpy()[patch_rows],
                "round": self.patches["round"].fillna(0).to_numpy(int)[patch_rows],
                "checked": self.checked[patch_rows],
            }
        )
        if self.crs is None:
            pairs = pairs[(pairs["named"] == pairs["raster"]) | (pairs["named"] == "") | (pairs["raster"] == "")]
        for column in ("checked",) if self.crs else ("round", "checked"):
            pairs = pairs[pairs[column] == pairs.groupby("tree")[column].transform("max")]
        rivals = pairs[pairs["checked"] & (pairs["raster"] != "")].groupby("tree")["raster"].nunique()
        if self.crs is None and (unclear := int((rivals > 1).sum())):
            raise InputError(
                f"{self.path} has {unclear} tree(s) where the patches of different pictures overlap; "
                "give each its picture's name in the column 'raster'."
            )
        rows = np.full(len(self.trees), -1)
        rows[pairs["tree"]] = pairs["patch"]
        return rows

    def worked_on(self) -> Review:
        """Without the patches that are neither checked nor edited, and without their trees."""
        xy, classes = self.tree_xy, self.trees[CLASS].fillna("").to_numpy()
        trees_of = [self.patch_of_tree == row for row in range(len(self.patches))]
        now = [signature(xy[own], classes[own].tolist()) for own in trees_of]
        kept = self.checked | (self.patches["offered"].fillna("").to_numpy() != np.array(now, object))
        # Each tree is given its raster's name, which tells it apart once later patches overlap its own.
        rasters = self.patches["raster"].reindex(self.patch_of_tree).set_axis(self.trees.index)
        trees = self.trees.assign(raster=rasters.fillna(self.trees["raster"]))
        trees = trees[~np.isin(self.patch_of_tree, np.flatnonzero(~kept))]
        return Review(self.path, self.patches[kept].reset_index(drop=True), trees.reset_index(drop=True))

    def plus(self, other: Review) -> Review:
        patches, trees = (
            geopandas.GeoDataFrame(pandas.concat(frames, ignore_index=True))
            for frames in ([self.patches, other.patches], [self.trees, other.trees])
        )
        return Review(self.path, patches, trees)

    def write(self) -> None:
        layers = {
            name: StyledLayer(frame, kind, Path(__file__).with_name(f"{name}.qml").read_text("utf-8"))
            for name, frame, kind in ((PATCHES, self.patches, "Polygon"), (TREES, self.trees, "Point"))
        }
        write_layers(layers, self.path, {"geocount": __version__, "review_format_version": FORMAT_VERSION})


def _with_columns(frame: geopandas.GeoDataFrame, columns: Mapping[str, str]) -> geopandas.GeoDataFrame:
    """The `columns` first, each of its type. One that a user has deleted comes back empty."""
    frame = frame.rename(columns={name: name.lower() for name in frame.columns if name.lower() in columns})
    frame = frame.reindex(columns=[*columns, *frame.columns.difference(list(columns), sort=False)])
    for name, kind in columns.items():
        values = frame[name] if kind in ("str", "bool") else pandas.to_numeric(frame[name], errors="coerce")
        frame[name] = values.astype(pandas.api.types.pandas_dtype(kind))
    return frame
