<!DOCTYPE qgis>
<qgis version="3.22" styleCategories="Symbology|Forms">
  <renderer-v2 type="singleSymbol">
    <symbols>
      <symbol type="marker" name="0" alpha="1">
        <layer class="SimpleMarker" enabled="1">
          <Option type="Map">
            <Option type="QString" name="name" value="circle"/>
            <Option type="QString" name="color" value="255,230,0,255"/>
            <Option type="QString" name="outline_color" value="0,0,0,255"/>
            <Option type="QString" name="outline_width" value="0.25"/>
            <Option type="QString" name="size" value="2.4"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <featformsuppress>1</featformsuppress>
</qgis>
