"""The five Processing algorithms. Each docstring is the help that QGIS shows."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessing,
    QgsProcessingOutputFile,
    QgsProcessingOutputHtml,
    QgsProcessingOutputNumber,
    QgsProcessingOutputString,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterEnum,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorDestination,
)

from .algorithm import Algorithm, Call
from .command import MODEL_FILES, MODELS
from .inputs import layer_in

_POINTS, _LINES = QgsProcessing.SourceType.TypeVectorPoint, QgsProcessing.SourceType.TypeVectorLine
_POLYGONS = QgsProcessing.SourceType.TypeVectorPolygon
# Crown outlines and boxes stand for their centres.
_TREES = [_POINTS, _POLYGONS]
_WHOLE, _DECIMAL = QgsProcessingParameterNumber.Type.Integer, QgsProcessingParameterNumber.Type.Double
_IMAGERY = ("BANDS", "PIXEL_SIZE")


def _layer(name: str, label: str, kinds: list[int]) -> QgsProcessingParameterFeatureSource:
    return QgsProcessingParameterFeatureSource(name, label, kinds, optional=True)


def _raster(name: str, label: str) -> QgsProcessingParameterRasterLayer:
    return QgsProcessingParameterRasterLayer(name, label, optional=True)


def _text(name: str, label: str) -> QgsProcessingParameterString:
    return QgsProcessingParameterString(name, label, optional=True)


def _number(name: str, label: str, kind: int, least: float, most: float) -> QgsProcessingParameterNumber:
    return QgsProcessingParameterNumber(name, label, kind, optional=True, minValue=least, maxValue=most)


def _column(name: str, label: str, layer: str) -> QgsProcessingParameterField:
    return QgsProcessingParameterField(name, label, parentLayerParameterName=layer, optional=True)


def _add_model(algorithm: Algorithm, label: str) -> None:
    algorithm.add(QgsProcessingParameterEnum("MODEL", label, MODELS, defaultValue="auto", usesStaticStrings=True))
    algorithm.add(QgsProcessingParameterFile("MODEL_FILE", "Or a taught model", optional=True, fileFilter=MODEL_FILES))


def _add_imagery(algorithm: Algorithm) -> None:
    algorithm.add(_text("BANDS", "Red, green and blue bands, such as 3,2,1"), advanced=True)
    algorithm.add(_text("PIXEL_SIZE", "Pixel size of a picture with no CRS, such as 10cm"), advanced=True)


class Detect(Algorithm):
    """Finds one point for each tree in an orthomosaic, and says whether the count is reliable.

    The model "bundled" is fastest and works offline, "large" is surest, and "auto" uses each where it pays.
    An extent, polygons, or both limit the search.
    """

    title = "Count trees"

    def initAlgorithm(self, config: object = None) -> None:
        self.add(QgsProcessingParameterRasterLayer("INPUT", "Orthomosaic"))
        self.add(QgsProcessingParameterExtent("EXTENT", "Only in this extent", optional=True))
        self.add(_layer("AREA", "Only in these polygons", [_POLYGONS]))
        _add_model(self, "Model")
        self.add(_text("CLASS", "Only this class, such as palm"), advanced=True)
        self.add(_number("THRESHOLD", "Lowest score to keep", _DECIMAL, 0, 1), advanced=True)
        self.add(_text("RESOLUTION", "Working pixel size, such as 25cm"), advanced=True)
        _add_imagery(self)
        self.add(QgsProcessingParameterVectorDestination("OUTPUT", "Trees", _POINTS))
        self.addOutput(QgsProcessingOutputNumber("COUNT", "Trees counted"))
        self.addOutput(QgsProcessingOutputString("VERDICT", "Verdict"))

    def run_with(self, call: Call) -> dict[str, Any]:
        options = call.options("CLASS", "THRESHOLD", "RESOLUTION", *_IMAGERY)
        summary = call.run("INPUT", model=call.model(), area=call.area(), overwrite=True, **options)
        if call.style_output() and summary["doubtful_places"] and call.output.lower().endswith(".gpkg"):
            call.load(layer_in(call.output, "doubtful"), "Doubtful places", "DOUBTFUL")
        return {"OUTPUT": call.output, "COUNT": summary["count"], "VERDICT": summary["verdict"]}


class Review(Algorithm):
    """Picks the few patches that would teach the model most, and fills them in with its trees.

    Correct the trees in a patch and tick it as checked; the geocount panel steps through them. Then give the trees
    to "Teach a model". A review file that exists gets new patches, and keeps those that were checked.
    """

    title = "Pick patches to review"

    def initAlgorithm(self, config: object = None) -> None:
        self.add(QgsProcessingParameterRasterLayer("INPUT", "Orthomosaic"))
        _add_model(self, "Model")
        self.add(_number("PATCH_COUNT", "How many patches", _WHOLE, 1, 200), advanced=True)
        _add_imagery(self)
        self.add(QgsProcessingParameterFileDestination("OUTPUT", "Review file", "GeoPackage (*.gpkg)"))
        self.addOutput(QgsProcessingOutputVectorLayer("PATCHES", "Patches", _POLYGONS))
        self.addOutput(QgsProcessingOutputVectorLayer("TREES", "Trees in the patches", _POINTS))

    def run_with(self, call: Call) -> dict[str, Any]:
        call.run("INPUT", model=call.model(), patches=call.value("PATCH_COUNT"), **call.options(*_IMAGERY))
        return {
            "OUTPUT": call.output,
            "PATCHES": call.load(layer_in(call.output, "patches"), "Review patches", "PATCHES"),
            "TREES": call.load(layer_in(call.output, "trees"), "Review trees", "TREES"),
        }


class Train(Algorithm):
    """Teaches a model your trees, from the trees of a review file or from points of your own.

    Of a review file, only the checked patches are used. With your own points, mark every tree on the ground that you
    label. Give the model to "Count trees" afterwards.
    """

    title = "Teach a model"

    def initAlgorithm(self, config: object = None) -> None:
        self.add(QgsProcessingParameterRasterLayer("INPUT", "Orthomosaic"))
        self.add(QgsProcessingParameterFeatureSource("LABELS", "Corrected trees", _TREES))
        self.add(_column("CLASS_FIELD", "Column with their classes", "LABELS"))
        _add_model(self, "Model to start from")
        self.add(_layer("AREA", "Ground on which every tree is marked", [_POLYGONS]), advanced=True)
        self.add(_number("STEPS", "Training steps", _WHOLE, 1, 10**6), advanced=True)
        _add_imagery(self)
        self.add(QgsProcessingParameterFolderDestination("OUTPUT", "Folder for the model"))
        self.addOutput(QgsProcessingOutputFile("TAUGHT_MODEL", "Taught model"))
        self.addOutput(QgsProcessingOutputNumber("F1", "F1 on held-out ground"))
        self.addOutput(QgsProcessingOutputHtml("REPORT", "Training report"))

    def run_with(self, call: Call) -> dict[str, Any]:
        options = call.options("LABELS", "CLASS_FIELD", "AREA", "STEPS", *_IMAGERY)
        metrics = call.run("INPUT", init=call.model(), overwrite=True, **options)
        return {
            "OUTPUT": call.output,
            "TAUGHT_MODEL": metrics["model"],
            "F1": metrics["scores"]["f1"],
            "REPORT": str(Path(call.output, "report.html")),
        }


class Evaluate(Algorithm):
    """Scores trees that were found against trees that you trust.

    The result shows each hit, miss and false alarm. F1 runs from 0 to 1, where 1 means no miss and no false alarm.
    """

    title = "Score a count"

    def initAlgorithm(self, config: object = None) -> None:
        self.add(QgsProcessingParameterFeatureSource("INPUT", "Trees that were found", _TREES))
        self.add(QgsProcessingParameterFeatureSource("LABELS", "True trees", _TREES))
        self.add(_layer("AREA", "Only in these polygons", [_POLYGONS]))
        self.add(_text("WITHIN", "Match distance, such as 2m"))
        self.add(_text("CLASS", "Only this class, such as palm"), advanced=True)
        self.add(_column("CLASS_FIELD", "Column with the true classes", "LABELS"), advanced=True)
        self.add(QgsProcessingParameterVectorDestination("OUTPUT", "Hits and misses", _POINTS))
        for name in ("F1", "Precision", "Recall"):
            self.addOutput(QgsProcessingOutputNumber(name.upper(), name))

    def run_with(self, call: Call) -> dict[str, Any]:
        scores = call.run("INPUT", "LABELS", overwrite=True, **call.options("AREA", "WITHIN", "CLASS", "CLASS_FIELD"))
        call.style_output()
        return {"OUTPUT": call.output, "F1": scores["f1"], "PRECISION": scores["precision"], "RECALL": scores["recall"]}


class Survey(Algorithm):
    """Turns trees into blocks, rows and gaps to replant, with reports and files for the field.

    The orthomosaic confirms the gaps. An earlier survey's trees show which were lost and which are new. For a count
    with an error bar, check the audit plots, then run it again with the survey's own trees as the corrected ones.
    """

    title = "Survey the planting"

    def initAlgorithm(self, config: object = None) -> None:
        self.add(QgsProcessingParameterFeatureSource("INPUT", "Trees", _TREES))
        self.add(_raster("RASTER", "Orthomosaic"))
        self.add(_layer("BLOCKS", "Blocks", [_POLYGONS]))
        self.add(_column("BLOCK_NAME", "Column that names the blocks", "BLOCKS"))
        self.add(_layer("EXCLUDE", "Roads and buildings, where no gap is marked", [_LINES, _POLYGONS]))
        self.add(_layer("PREVIOUS", "An earlier survey's trees", _TREES))
        self.add(_raster("PREVIOUS_RASTER", "Its orthomosaic"))
        for parameter in (
            _text("CLASS", "Only this class, such as palm"),
            _text("SPACING", "Distance between trees in a row, such as 9m"),
            _number("ROW_DIRECTION", "Bearing of the rows, in degrees from north", _DECIMAL, 0, 360),
            _raster("HEIGHTS", "Surface or canopy height model"),
            _raster("TERRAIN", "Terrain model"),
            _layer("CHECKED", "Trees as corrected in the audit plots", [_POINTS]),
            _number("AUDIT_PLOTS", "How many audit plots", _WHOLE, 1, 10**4),
            _text("TITLE", "Title of the reports"),
            _text("CLIENT", "Client"),
            _text("SURVEYOR", "Surveyor"),
            _text("FLIGHT_DATE", "Flight date, such as 2026-05-31"),
            QgsProcessingParameterFile("LOGO", "Logo", optional=True, fileFilter="Pictures (*.png *.jpg *.jpeg)"),
        ):
            self.add(parameter, advanced=True)
        _add_imagery(self)
        self.add(QgsProcessingParameterFolderDestination("OUTPUT", "Folder for the survey"))
        for name, kind in (("Blocks", _POLYGONS), ("Rows", _LINES), ("Gaps", _POINTS), ("Trees", _POINTS)):
            self.addOutput(QgsProcessingOutputVectorLayer(f"{name.upper()}_LAYER", name, kind))
        self.addOutput(QgsProcessingOutputNumber("COUNT", "Trees counted"))
        self.addOutput(QgsProcessingOutputNumber("GAP_COUNT", "Gaps"))
        self.addOutput(QgsProcessingOutputHtml("REPORT", "Survey report"))

    def run_with(self, call: Call) -> dict[str, Any]:
        names = [each.name() for each in self.parameterDefinitions() if each.name() not in ("INPUT", "OUTPUT")]
        summary = call.run("INPUT", overwrite=True, **call.options(*names))
        results = {"OUTPUT": call.output, "COUNT": summary["count"], "GAP_COUNT": summary["gaps"]}
        results["REPORT"] = summary["report"]
        for name in ("blocks", "rows", "gaps", "trees"):
            key = f"{name.upper()}_LAYER"
            results[key] = call.load(layer_in(Path(call.output, "survey.gpkg"), name), name.capitalize(), key)
        if summary["change"]:
            call.load(layer_in(Path(call.output, "survey.gpkg"), "changes"), "Changes", "CHANGES")
        return results


ALGORITHMS = (Detect, Review, Train, Evaluate, Survey)
