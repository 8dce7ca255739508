"""QGIS's layers as files that geocount can read, holding just what QGIS shows."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsCoordinateTransformContext,
    QgsFeature,
    QgsFeatureRequest,
    QgsFeatureSink,
    QgsFeatureSource,
    QgsFields,
    QgsGeometry,
    QgsMapLayer,
    QgsProcessingFeatureSource,
    QgsProcessingUtils,
    QgsProject,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsVectorFileWriter,
    QgsVectorLayer,
    QgsWkbTypes,
)

from .command import Failure

# Other formats, such as CSV and KML, are exported, since QGIS may read them in ways of its own.
_READ_AS_THEY_ARE = (".gpkg", ".shp", ".geojson", ".fgb", ".parquet")
# A straight edge in one CRS is a curve in another.
_POINTS_PER_EDGE = 20
_SAFE_NAME = re.compile(r"[\w .()-]{1,80}")


def raster_argument(layer: QgsRasterLayer) -> str:
    if layer.providerType() != "gdal":
        raise Failure(f"{layer.name()} is a web map, not a file; choose the orthomosaic's GeoTIFF.")
    if layer.crs() != layer.dataProvider().crs():
        raise Failure(
            f"{layer.name()} has another CRS in QGIS than in its file, so the trees would land beside it; "
            "save it with Export > Save As, and choose the copy."
        )
    return layer.source()


def layer_argument(layer: QgsVectorLayer, project: QgsProject | None) -> str:
    """A file with the features that `layer` has now, under its filter and with its unsaved edits."""
    path, name = file_of(layer), _parts(layer).get("layerName")
    if path is None or not _is_as_stored(layer):
        return export(layer, layer.sourceName())
    if path.suffix.lower() != ".gpkg":
        return export(layer, path.stem) if layer.isModified() else str(path)
    path = with_unsaved_edits(path, project)
    return layer_in(path, name) if name else str(path)


def with_unsaved_edits(path: Path, project: QgsProject | None) -> Path:
    """A GeoPackage, or else an edited copy. That keeps the record of the count, and the trees' patches or plots."""
    if not any(layer.isModified() for layer in layers_from(path, project)):
        return path
    copy = temporary_geopackage(path.stem)
    copy_geopackage(path, copy, project)
    return copy


def area_argument(shapes: Iterable[QgsGeometry], crs: QgsCoordinateReferenceSystem) -> str:
    features = []
    for shape in shapes:
        features.append(QgsFeature())
        features[-1].setGeometry(shape)
    return _write(features, QgsFields(), QgsWkbTypes.Type.Unknown, crs, "extent")


def in_crs(
    shape: QgsGeometry,
    crs: QgsCoordinateReferenceSystem,
    target: QgsCoordinateReferenceSystem,
    context: QgsCoordinateTransformContext,
) -> QgsGeometry:
    shape = shape.densifyByCount(_POINTS_PER_EDGE)
    shape.transform(QgsCoordinateTransform(crs, target, context))
    return shape


def features_of(source: QgsFeatureSource) -> Iterable[QgsFeature]:
    """With any that are invalid, as outlines drawn by hand often are; geocount mends those."""
    if isinstance(source, QgsProcessingFeatureSource):
        source.setInvalidGeometryCheck(QgsFeatureRequest.InvalidGeometryCheck.GeometryNoCheck)
    return source.getFeatures()


def export(source: QgsFeatureSource, name: str) -> str:
    return _write(features_of(source), source.fields(), source.wkbType(), source.sourceCrs(), name)


def file_of(layer: QgsMapLayer) -> Path | None:
    path = _parts(layer).get("path") if layer.providerType() in ("ogr", "gdal") else None
    return Path(path) if path and Path(path).is_file() else None


def layer_in(path: Path | str, name: str) -> str:
    return f"{path}|layername={name}"


def layers_from(path: Path, project: QgsProject | None) -> list[QgsVectorLayer]:
    layers = project.mapLayers().values() if project and path.exists() else []
    vectors = [layer for layer in layers if isinstance(layer, QgsVectorLayer)]
    return [layer for layer in vectors if (file := file_of(layer)) and file.samefile(path)]


def copy_geopackage(path: Path, copy: Path, project: QgsProject | None) -> None:
    """As it would be if the project's edits to it were saved."""
    try:
        # The latest changes may still lie in a -wal file beside it, which SQLite's own copy takes in.
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
            target.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        raise Failure(f"{path} cannot be copied to {copy} ({error}); check the permissions and free space.") from error
    for layer in layers_from(path, project):
        if layer.isModified():
            _repeat_edits(layer, copy)


def _repeat_edits(layer: QgsVectorLayer, copy: Path) -> None:
    name, edits = _parts(layer).get("layerName"), layer.editBuffer()
    target = QgsVectorLayer(layer_in(copy, name) if name else str(copy))
    provider = target.dataProvider()
    done = provider.addAttributes(
        [field for field in edits.addedAttributes() if provider.fieldNameIndex(field.name()) < 0]
    )
    changed = {*edits.changedAttributeValues(), *edits.changedGeometries()}
    done &= provider.deleteFeatures([*changed, *edits.deletedFeatureIds()])
    features = []
    for edited in layer.getFeatures([*changed, *edits.addedFeatures()]):
        feature = QgsFeature(provider.fields())
        feature.setGeometry(edited.geometry())
        for field in set(provider.fields().names()) & set(layer.fields().names()):
            feature[field] = edited[field]
        if edited.id() < 0:  # it is new, and gets its key from the file
            feature.setAttribute(provider.pkAttributeIndexes()[0], None)
        features.append(feature)
    if not (done and provider.addFeatures(features)[0]):
        raise Failure(f"The unsaved edits of {layer.name()} cannot be passed on; save them first.")


def _parts(layer: QgsMapLayer) -> dict[str, str]:
    return QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())


def _is_as_stored(layer: QgsVectorLayer) -> bool:
    """Whether the file alone gives this layer: no filter, joined or computed column, or CRS set in QGIS."""
    path, _, options = layer.source().partition("|")
    origins = {layer.fields().fieldOrigin(index) for index in layer.attributeList()}
    return (
        path.lower().endswith(_READ_AS_THEY_ARE)
        and re.fullmatch(r"(layername=[^|]*)?", options) is not None
        and not origins & {QgsFields.FieldOrigin.OriginJoin, QgsFields.FieldOrigin.OriginExpression}
        and (layer.crs() == layer.dataProvider().crs() or not layer.crs().isValid())
    )


def temporary_geopackage(name: str) -> Path:
    """Named after the layer, since geocount's messages and reports name the file."""
    return Path(QgsProcessingUtils.generateTempFilename(f"{name if _SAFE_NAME.fullmatch(name) else 'layer'}.gpkg"))


def _write(
    features: Iterable[QgsFeature], fields: QgsFields, kind: int, crs: QgsCoordinateReferenceSystem, name: str
) -> str:
    path = temporary_geopackage(name)
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.layerName = "GPKG", "layer"
    # The layer's own `fid` need not be unique, so the key gets another name.
    options.layerOptions = ["FID=geocount_fid", "SPATIAL_INDEX=NO"]
    writer = QgsVectorFileWriter.create(str(path), fields, kind, crs, QgsCoordinateTransformContext(), options)
    if writer.hasError() or not all(writer.addFeature(each, QgsFeatureSink.Flag.FastInsert) for each in features):
        raise Failure(f"{name} cannot be exported ({writer.errorMessage()}); save it as a GeoPackage, and choose that.")
    del writer  # closes the file
    return str(path)
