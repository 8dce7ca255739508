{#- What a layer's style holds, in a .qml file and in a project alike. #}
  <renderer-v2 type="RuleRenderer">
    <rules key="rules">
      {%- for symbol in style.symbols %}
      <rule key="rule{{ loop.index0 }}" symbol="{{ loop.index0 }}" label="{{ symbol.label }}"
            {%- if symbol.where %} filter="{{ symbol.where }}"{% endif %}/>
      {%- endfor %}
    </rules>
    <symbols>
      {%- for symbol in style.symbols %}
      <symbol type="{{ style.kind | lower }}" name="{{ loop.index0 }}" alpha="1">
        <layer class="Simple{{ style.kind }}" enabled="1">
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
  {%- if style.label %}
  <previewExpression>{{ style.label }}</previewExpression>
  <labeling type="simple">
    <settings>
      <text-style fieldName="{{ style.label }}" isExpression="1" fontSize="9" fontWeight="75" textColor="0,0,0,255" textOpacity="1">
        <text-buffer bufferDraw="1" bufferSize="0.8" bufferColor="255,255,255,255" bufferOpacity="1"/>
      </text-style>
      <placement placement="0" priority="5" dist="{{ 2 if style.kind == 'Marker' else 0 }}" distUnits="MM" centroidInside="1" fitInPolygonOnly="0"/>
      {#- As obstacles, the blocks would keep every label off the gaps inside them. #}
      <rendering drawLabels="1" obstacle="0" scaleVisibility="{{ 1 if style.label_scale else 0 }}" scaleMin="0" scaleMax="{{ style.label_scale }}"/>
    </settings>
  </labeling>
  {%- endif %}
  {%- if style.form %}
  <fieldConfiguration>
    {%- for field in style.form %}
    <field name="{{ field.name }}"><editWidget type="{{ field.widget }}"><config><Option/></config></editWidget></field>
    {%- endfor %}
  </fieldConfiguration>
  <aliases>
    {%- for field in style.form %}
    <alias field="{{ field.name }}" name="{{ field.alias }}"/>
    {%- endfor %}
  </aliases>
  <defaults>
    {%- for field in style.form if field.on_update %}
    <default field="{{ field.name }}" expression="{{ field.on_update }}" applyOnUpdate="1"/>
    {%- endfor %}
  </defaults>
  <editable>
    {%- for field in style.form %}
    <field name="{{ field.name }}" editable="{{ field.editable | int }}"/>
    {%- endfor %}
  </editable>
  <editorlayout>tablayout</editorlayout>
  <attributeEditorForm>
    {%- for field in style.form %}
    <attributeEditorField name="{{ field.name }}" showLabel="1"/>
    {%- endfor %}
  </attributeEditorForm>
  {%- endif %}
