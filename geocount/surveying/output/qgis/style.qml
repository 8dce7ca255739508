<!DOCTYPE qgis>
<qgis version="3.22" styleCategories="Symbology|Labeling|Fields|Forms" labelsEnabled="{{ 1 if style.label else 0 }}">
{% include "qgis/style-elements.qml" %}
</qgis>
