  <Style>
{% include "page.css" %}
  </Style>
  {%- if guidelines %}
  <HyperText name="guidelines" value="{{ guidelines }}" inline="true" clickableLinks="true" selectionEnabled="false"/>
  {%- endif %}
  {%- for data_key, heading in fields %}
  {%- if side_by_side and loop.revindex == 2 %}
  <View className="hjd-pair">
  {%- endif %}
  <View className="hjd-field">
    <View className="hjd-caption"><Header value="{{ heading }}"/></View>
    <Text name="field_{{ loop.index }}" value="${{ data_key }}"/>
  </View>
  {%- endfor %}
  {%- if side_by_side %}
  </View>
  {%- endif %}
