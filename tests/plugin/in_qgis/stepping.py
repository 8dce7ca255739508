"""Correcting the patches of a review file that was made elsewhere."""

from qgis.core import QgsCoordinateReferenceSystem
from qgis.PyQt.QtCore import QEvent, QPoint, QPointF, Qt
from qgis.PyQt.QtGui import QMouseEvent
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication
from user import (
    LEFT,
    NO_KEY,
    add_layer,
    add_raster,
    bare_ground,
    button,
    canvas,
    click,
    dock,
    iface,
    key,
    on_disk,
    pixel_of,
    press,
    project,
    screenshot,
    shown,
    text,
)

CONTROL = Qt.KeyboardModifier.ControlModifier


def clicks_and_keys(raster, review):
    """Ends with one tree removed, two added and one patch ticked."""
    add_raster(raster)
    project.setCrs(QgsCoordinateReferenceSystem("EPSG:3857"))
    patches = add_layer(f"{review}|layername=patches")
    iface.setActiveLayer(patches)
    press("Check the selected layer")
    stepper, trees = dock().stepper, shown("Trees")
    assert stepper.title() == "Patch 1 of 3"
    screenshot("stepping")
    start = trees.featureCount()

    def added():
        return on_disk(review, "SELECT count(*) FROM trees") - start

    tree = stepper.checking.trees_in_plot()[0]
    QTest.mouseClick(canvas.viewport(), LEFT, NO_KEY, pixel_of(tree.geometry().asPoint(), trees) + QPoint(3, -3))
    assert added() == -1
    key("Z", CONTROL)
    assert trees.getFeature(tree.id()).attributes() == tree.attributes()
    press("Redo")
    assert not trees.getFeature(tree.id()).isValid()

    # Adding a point and removing it are both undone, in order.
    spot = bare_ground()
    click(spot, trees)
    nearest = min(each.geometry().asPoint().distance(spot) for each in trees.getFeatures())
    assert nearest < canvas.mapUnitsPerPixel()
    counts = [added()]
    for act in (lambda: click(spot, trees), lambda: key("Z", CONTROL), lambda: key("Z", CONTROL)):
        act()
        counts.append(added())
    assert counts == [0, -1, 0, -1]

    # A double click is one click, and neither a drag nor a click outside the patch is any.
    QTest.mouseClick(canvas.viewport(), LEFT, NO_KEY, pixel_of(spot, trees))
    QTest.mouseDClick(canvas.viewport(), LEFT, NO_KEY, pixel_of(spot, trees))
    QTest.mouseRelease(canvas.viewport(), LEFT, NO_KEY, pixel_of(spot, trees))
    assert added() == 0
    QTest.mouseClick(canvas.viewport(), LEFT, NO_KEY, QPoint(5, 5))
    assert "outside the patch" in text("stepping problem")
    centre, grip = canvas.center(), canvas.viewport().rect().center()
    drag(grip, grip + QPoint(40, 0))
    assert canvas.center().x() < centre.x()
    assert added() == 0

    key("Return")
    assert (stepper.title(), button("Checked").isChecked()) == ("Patch 2 of 3", False)
    assert "1 of 3 checked" in text("plot")
    key("N")
    key("Enter")
    assert stepper.title() == "Patch 2 of 3"
    key("Z", CONTROL)
    assert (stepper.title(), on_disk(review, "SELECT sum(checked) FROM patches")) == ("Patch 3 of 3", 1)
    key("P")

    # Removing a layer ends the stepping, which starts again at the first patch that is not checked.
    project.removeMapLayer(trees)
    assert not stepper.isVisible()
    iface.setActiveLayer(patches)
    press("Check the selected layer")
    assert stepper.title() == "Patch 2 of 3"
    click(bare_ground(), patches)
    assert added() == 1


def drag(start, end):
    QTest.mousePress(canvas.viewport(), LEFT, NO_KEY, start)
    # QTest's own move would carry no button.
    move = QMouseEvent(QEvent.Type.MouseMove, QPointF(end), Qt.MouseButton.NoButton, LEFT, NO_KEY)
    QApplication.sendEvent(canvas.viewport(), move)
    QTest.mouseRelease(canvas.viewport(), LEFT, NO_KEY, end)
