"""What the Processing algorithms share: parameters become a command line, and its outputs become styled layers."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    QgsGeometry,
    QgsMapLayer,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsProcessingParameterDefinition,
    QgsProcessingUtils,
    QgsProperty,
)
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QVariant

from . import command, inputs, legend
from .command import Failure


class Algorithm(QgsProcessingAlgorithm):
    """Runs the geocount command of the same name."""

    title = ""

    def name(self) -> str:
        return type(self).__name__.lower()

    def displayName(self) -> str:
        return self.title

    def shortHelpString(self) -> str:
        return "\n".join(" ".join(paragraph.split()) for paragraph in (self.__doc__ or "").split("\n\n"))

    def tags(self) -> list[str]:
        return ["geocount", "trees", self.name()]

    def createInstance(self) -> Algorithm:
        return type(self)()

    def add(self, parameter: QgsProcessingParameterDefinition, *, advanced: bool = False) -> None:
        if advanced:
            parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
        self.addParameter(parameter)

    def run_with(self, call: Call) -> dict[str, Any]:
        raise NotImplementedError

    # QGIS calls these three in turn. The first and last run on the main thread, and so may touch the project.

    def prepareAlgorithm(
        self, parameters: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        output = Path(self.parameterAsFileOutput(parameters, "OUTPUT", context))
        self._replaced = inputs.layers_from(output / "survey.gpkg" if output.is_dir() else output, context.project())
        for layer in self._replaced:
            if layer.isEditable():
                raise Failure(f"{layer.name()} is being edited; end the editing, or choose another output.")
            layer.reload()  # QGIS then lets go of a GeoPackage that it has edited
        return True

    def processAlgorithm(
        self, parameters: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        self._results = self.run_with(Call(self, parameters, context, feedback))
        return self._results

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> dict[str, Any]:
        for layer in self._replaced:
            if not sip.isdeleted(layer):  # the user may have removed it since
                layer.reload()
                layer.triggerRepaint()
        return self._results


class Call:
    """One run of an algorithm."""

    def __init__(
        self,
        algorithm: Algorithm,
        parameters: dict[str, Any],
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ) -> None:
        self._algorithm, self._parameters, self._feedback = algorithm, parameters, feedback
        self._context = context
        is_layer = algorithm.parameterDefinition("OUTPUT").type() == "vectorDestination"
        read = algorithm.parameterAsOutputLayer if is_layer else algorithm.parameterAsFileOutput
        self.output: str = read(parameters, "OUTPUT", context)

    def run(self, *names: str, **options: str | bool | None) -> dict[str, Any]:
        """Run the command on the parameters `names`, with `options` as its flags, and return its summary."""
        arguments = [self._algorithm.name(), *command.flags(output=self.output or None, **options)]
        return command.run([*arguments, *(self.value(name) or "" for name in names)], self._feedback).summary

    def value(self, name: str) -> str | None:
        """A parameter as the command takes it, or None if it was left empty."""
        definition = self._algorithm.parameterDefinition(name)
        if not self._is_given(name):
            return None
        if definition.type() == "raster":
            if (raster := self._algorithm.parameterAsRasterLayer(self._parameters, name, self._context)) is None:
                raise Failure(self._algorithm.invalidRasterError(self._parameters, name))
            return inputs.raster_argument(raster)
        if definition.type() == "source":
            return self._features(name)
        if definition.type() == "number":
            return f"{self._algorithm.parameterAsDouble(self._parameters, name, self._context):.10g}"
        return self._algorithm.parameterAsString(self._parameters, name, self._context) or None

    def options(self, *names: str) -> dict[str, str | None]:
        """The flags that are named like these parameters."""
        return {name.lower(): self.value(name) for name in names}

    def model(self) -> str | None:
        named = self.value("MODEL")
        return self.value("MODEL_FILE") or (None if named == "auto" else named)

    def area(self) -> str | None:
        """The polygons of AREA, cut to EXTENT."""
        if not self._is_given("EXTENT"):
            return self.value("AREA")
        polygons = self._source("AREA") if self._is_given("AREA") else None
        raster = self._algorithm.parameterAsRasterLayer(self._parameters, "INPUT", self._context)
        extent_crs = self._algorithm.parameterAsExtentCrs(self._parameters, "EXTENT", self._context)
        if not extent_crs.isValid() and raster is not None:
            extent_crs = raster.crs()
        extent = QgsGeometry.fromRect(self._algorithm.parameterAsExtent(self._parameters, "EXTENT", self._context))
        if polygons is None:
            return inputs.area_argument([extent], extent_crs)
        extent = inputs.in_crs(extent, extent_crs, polygons.sourceCrs(), self._context.transformContext())
        parts = [each.geometry().makeValid().intersection(extent) for each in inputs.features_of(polygons)]
        if not (parts := [part for part in parts if part.area() > 0]):
            raise Failure(f"{polygons.sourceName()} has no polygon in the extent; change one of the two.")
        return inputs.area_argument(parts, polygons.sourceCrs())

    def load(self, source: str, name: str, output_name: str) -> str:
        """Have QGIS add this layer to the project, if it adds results."""
        details = QgsProcessingContext.LayerDetails(
            name, self._context.project(), output_name, QgsProcessingUtils.LayerHint.Vector
        )
        details.forceName = True
        details.setPostProcessor(_Styler())
        self._context.addLayerToLoadOnCompletion(source, details)
        return source

    def style_output(self) -> bool:
        """Returns whether QGIS will add the layer OUTPUT to the project."""
        if not self._context.willLoadLayerOnCompletion(self.output):
            return False
        self._context.layerToLoadOnCompletionDetails(self.output).setPostProcessor(_Styler())
        return True

    def _is_given(self, name: str) -> bool:
        value = self._parameters.get(name)
        if isinstance(value, QgsProperty):  # an expression, in a model
            value, _ = value.value(self._context.expressionContext())
        # Qt 5 gives NULL for what Qt 6 calls None.
        return not (value is None or isinstance(value, QVariant) or (isinstance(value, str) and not value))

    def _source(self, name: str) -> Any:
        if (source := self._algorithm.parameterAsSource(self._parameters, name, self._context)) is None:
            raise Failure(self._algorithm.invalidSourceError(self._parameters, name))
        return source

    def _features(self, name: str) -> str:
        source = self._source(name)
        layer = self._algorithm.parameterAsVectorLayer(self._parameters, name, self._context)
        given = self._parameters.get(name)
        if isinstance(given, QgsProcessingFeatureSourceDefinition):
            if given.selectedFeaturesOnly or given.featureLimit >= 0 or getattr(given, "filterExpression", ""):
                return inputs.export(source, source.sourceName())
            layer = self._algorithm.parameterAsVectorLayer({name: given.source}, name, self._context)
        return inputs.layer_argument(layer, self._context.project())


class _Styler(QgsProcessingLayerPostProcessorInterface):
    """Processing passes over the style that comes with an output."""

    # QGIS holds only the C++ half of each, and the method below would go with the Python half.
    _alive: ClassVar[list[_Styler]] = []

    def __init__(self) -> None:
        super().__init__()
        self._alive.append(self)

    def postProcessLayer(self, layer: QgsMapLayer, context: QgsProcessingContext, feedback: object) -> None:
        layer.loadDefaultStyle()
        legend.forget_undefined_crs(layer)
