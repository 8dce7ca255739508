<!DOCTYPE qgis>
<qgis version="3.22" styleCategories="Symbology|Labeling" labelsEnabled="{{ 1 if label else 0 }}">
  <renderer-v2 type="RuleRenderer">
    <rules key="rules">
      {%- for symbol in symbols %}
      <rule key="rule{{ loop.index0 }}" symbol="{{ loop.index0 }}" label="{{ symbol.label }}"
            {%- if symbol.where %} filter="{{ symbol.where }}"{% endif %}/>
      {%- endfor %}
    </rules>
    <symbols>
      {%- for symbol in symbols %}
      <symbol type="{{ kind | lower }}" name="{{ loop.index0 }}" alpha="1">
        <layer class="Simple{{ kind }}" enabled="1">
          <Option type="Map">
            {%- for name, value in symbol.options.items() %}
            <Option type="QString" name="{{ name }}" value="{{ value }}"/>
            {%- endfor %}
          </Option>
        </layer>
      </symbol>
      {%- endfor %}
    </symbols>
  </renderer-v2>
  {%- if label %}
  <labeling type="simple">
    <settings>
      <text-style fieldName="{{ label }}" fontSize="9" textColor="0,0,0,255" textOpacity="1">
        <text-buffer bufferDraw="1" bufferSize="0.8" bufferColor="255,255,255,255" bufferOpacity="1"/>
      </text-style>
    </settings>
  </labeling>
  {%- endif %}
</qgis>
