"""The algorithms in the toolbox, in batch mode and in a model."""

from contextlib import suppress
from pathlib import Path

import processing
from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog
from processing.tools.dataobjects import createContext
from qgis.core import (
    QgsApplication,
    QgsField,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsProcessingOutputLayerDefinition,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QVariant
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QTextEdit
from user import LEFT, add_layer, add_raster, feature, iface, on_disk, project, screenshot, shown, stand_in, wait_until


def run_dialog(algorithm, **parameters):
    """Returns its log."""
    if algorithm == "detect":  # this ticks "Open output file after running algorithm"
        parameters["OUTPUT"] = QgsProcessingOutputLayerDefinition(parameters["OUTPUT"], project)
    window = processing.createAlgorithmDialog(f"geocount:{algorithm}", parameters)
    window.show()
    screenshot(algorithm, window)
    QTest.mouseClick(window.runButton(), LEFT)
    wait_until(window.runButton().isEnabled)
    log = window.findChild(QTextEdit, "txtLog").toPlainText()
    window.close()
    return log


def dialog(raster, trees, review, folder):
    # QGIS holds on to a GeoPackage that it has edited, and geocount would refuse to replace it.
    layer = add_layer(trees)
    count = layer.featureCount()
    layer.startEditing()
    layer.deleteFeature(1)
    assert "is being edited" in run_dialog("detect", INPUT=raster, OUTPUT=trees)
    assert layer.commitChanges()
    log = run_dialog("detect", INPUT=add_raster(raster), OUTPUT=trees)
    assert "The count is reliable" in log and "kept as árvores.backup-1.gpkg" in log, log
    assert layer.featureCount() == count
    assert layer.renderer().symbol().color().name() == "#ffe600"

    # A file of several layers has its styles inside.
    stand_in(folder, f"/bin/cp '{review}' '{folder}/offered.gpkg'\necho {{}}")
    run_dialog("review", INPUT=raster, OUTPUT=f"{folder}/offered.gpkg")
    styled = QgsVectorLayer(f"{review}|layername=patches")
    assert shown("Review patches").renderer().dump() == styled.renderer().dump()

    stand_in(folder, """echo '{"event": "error", "message": "It is cut short; copy it again."}' >&2\nexit 1""")
    log = run_dialog("detect", INPUT=raster, OUTPUT=f"{folder}/other.gpkg")
    assert "\nIt is cut short; copy it again.\n" in log and "Traceback" not in log, log


def batch_and_model(raster, trees, folder):
    """What QGIS does with the algorithms is the point here, so a script stands in for geocount."""
    summary = '{"count": 7, "verdict": "reliable", "doubtful_places": 0, "f1": 1, "precision": 1, "recall": 1}'
    stand_in(folder, f"""echo "$@" >> '{folder}/calls'\n/bin/cp '{trees}' "${{2#--output=}}"\necho '{summary}'""")
    detect = QgsApplication.processingRegistry().createAlgorithmById("geocount:detect")
    window = BatchAlgorithmDialog(detect, iface.mainWindow())
    window.show()
    panel = window.mainWidget()
    panel.addRow()
    for row, wrappers in enumerate(panel.wrappers):
        by_name = {wrapper.parameterDefinition().name(): wrapper for wrapper in wrappers if wrapper}
        by_name["INPUT"].setParameterValue(raster, createContext())
        panel.tblParameters.cellWidget(row + 1, panel.parameter_to_column["OUTPUT"]).setValue(f"{folder}/row{row}.gpkg")
    QTest.mouseClick(window.runButton(), LEFT)
    wait_until(lambda: "Batch execution completed" in window.findChild(QTextEdit, "txtLog").toPlainText())
    window.close()
    calls = Path(folder, "calls")
    rows = [f"detect --output={folder}/row{row}.gpkg --overwrite {raster} --json --progress=json" for row in (0, 1)]
    assert calls.read_text().splitlines() == rows
    calls.unlink()

    source = QgsProcessingModelChildParameterSource
    model = QgsProcessingModelAlgorithm("count and score")
    for name, parameters in {
        "detect": {"INPUT": source.fromStaticValue(raster), "THRESHOLD": source.fromExpression("1 / 4")},
        "evaluate": {"INPUT": source.fromChildOutput("detect", "OUTPUT"), "LABELS": source.fromStaticValue(trees)},
    }.items():
        step = QgsProcessingModelChildAlgorithm(f"geocount:{name}")
        step.setChildId(name)
        for key, value in parameters.items():
            step.addParameterSources(key, [value])
        model.addChildAlgorithm(step)
    steps = processing.run(model, {})["CHILD_RESULTS"]
    counted, scored = calls.read_text().splitlines()
    assert "--threshold=0.25" in counted
    assert f"{steps['detect']['OUTPUT']} {trees} --json" in scored
    assert steps["evaluate"]["F1"] == 1


def inputs(raster, trees, review, folder):
    def score(found, labels):
        scores = processing.run("geocount:evaluate", {"INPUT": found, "LABELS": labels, "OUTPUT": "TEMPORARY_OUTPUT"})
        result = QgsVectorLayer(scores["OUTPUT"])
        statuses = [each["status"] for each in result.getFeatures()]
        return [statuses.count(status) for status in ("hit", "miss", "false_alarm")]

    selected, filtered = add_layer(trees), add_layer(trees)
    selected.selectByExpression("id <= 30")
    filtered.setSubsetString("id > 10 AND id <= 60")
    assert score(QgsProcessingFeatureSourceDefinition(selected.id(), True), filtered) == [20, 30, 10]

    memory = add_layer(f"Point?crs={selected.crs().authid()}", "rascunho: 1/2", "memory")
    points = [each.geometry() for each in selected.getFeatures()]
    memory.dataProvider().addFeatures([feature(memory, point) for point in points[:20]])
    selected.startEditing()
    selected.deleteFeatures([1, 2, 3])
    selected.addFeature(feature(selected, points[0]))
    selected.changeGeometry(30, points[1])
    assert score(memory, selected) == [19, len(points) - 21, 1]
    assert selected.isModified()

    # Unsaved ticks and classes of a review file reach `train`, whichever of its layers they are in.
    stand_in(folder, f"""labels=${{4#--labels=}}\n/bin/cp "${{labels%|*}}" '{folder}/given.gpkg'\nexit 1""")
    patches, offered = add_layer(f"{review}|layername=patches"), add_layer(f"{review}|layername=trees")
    patches.startEditing()
    patches.changeAttributeValue(2, patches.fields().indexOf("checked"), True)
    offered.startEditing()
    offered.addAttribute(QgsField("espécie", QVariant.String))
    offered.changeAttributeValue(1, offered.fields().indexOf("espécie"), "dendê")
    with suppress(QgsProcessingException):
        processing.run("geocount:train", {"INPUT": raster, "LABELS": offered, "OUTPUT": "TEMPORARY_OUTPUT"})
    assert on_disk(f"{folder}/given.gpkg", "SELECT group_concat(patch) FROM patches WHERE checked") == "2"
    assert on_disk(f"{folder}/given.gpkg", "SELECT group_concat(espécie) FROM trees") == "dendê"
    assert on_disk(f"{folder}/given.gpkg", "SELECT count(*) FROM trees") == offered.featureCount()
    assert on_disk(review, "SELECT sum(checked) FROM patches") == 0
