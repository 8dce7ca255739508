<!DOCTYPE qgis>
<qgis version="3.22" styleCategories="Symbology|Labeling|Fields|Forms" labelsEnabled="1">
  <renderer-v2 type="RuleRenderer">
    <rules key="patches">
      <rule key="checked" filter="&quot;checked&quot;" label="Checked" symbol="0"/>
      <rule key="open" filter="ELSE" label="To check" symbol="1"/>
    </rules>
    <symbols>
      <symbol type="fill" name="0" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option type="QString" name="style" value="no"/>
            <Option type="QString" name="outline_color" value="0,220,255,255"/>
            <Option type="QString" name="outline_width" value="0.5"/>
          </Option>
        </layer>
      </symbol>
      <symbol type="fill" name="1" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option type="QString" name="style" value="no"/>
            <Option type="QString" name="outline_color" value="255,120,0,255"/>
            <Option type="QString" name="outline_width" value="0.8"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <labeling type="simple">
    <settings>
      <text-style fieldName="patch" fontSize="11" textColor="0,0,0,255">
        <text-buffer bufferDraw="1" bufferSize="1" bufferColor="255,255,255,255"/>
      </text-style>
      <placement placement="8" dist="1"/>
      <rendering drawLabels="1"/>
    </settings>
  </labeling>
  <fieldConfiguration>
    <field name="checked"><editWidget type="CheckBox"><config/></editWidget></field>
    <field name="weight"><editWidget type="Hidden"><config/></editWidget></field>
    <field name="resolution"><editWidget type="Hidden"><config/></editWidget></field>
    <field name="offered"><editWidget type="Hidden"><config/></editWidget></field>
  </fieldConfiguration>
  <editable>
    <field name="patch" editable="0"/>
    <field name="reason" editable="0"/>
    <field name="found" editable="0"/>
    <field name="round" editable="0"/>
  </editable>
</qgis>
