<!DOCTYPE qgis>
<qgis version="3.22" styleCategories="Symbology|Labeling" labelsEnabled="1">
  <renderer-v2 type="singleSymbol">
    <symbols>
      <symbol type="fill" name="0" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option type="QString" name="color" value="255,120,0,40"/>
            <Option type="QString" name="outline_color" value="255,120,0,255"/>
            <Option type="QString" name="outline_width" value="0.7"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <labeling type="simple">
    <settings>
      <text-style fieldName="reason" fontSize="9" textColor="0,0,0,255">
        <text-buffer bufferDraw="1" bufferSize="1" bufferColor="255,255,255,255"/>
      </text-style>
      <text-format autoWrapLength="32" useMaxLineLengthForAutoWrap="1"/>
      <placement placement="4"/>
      <rendering drawLabels="1"/>
    </settings>
  </labeling>
</qgis>
