<View className="hjd">
{% include "item.xml" %}
  {%- for control in controls %}
  <View className="hjd-question hjd-{{ control.direction }}"><Header value="{{ control.question }}"/></View>
  <View className="hjd-choices hjd-{{ control.direction }} {{ control.classes }}">
    <Choices name="{{ control.name }}" toName="field_1" choice="{{ 'multiple' if control.is_multilabel else 'single-radio' }}" required="true"
             {%- if not control.choices %} value="$options"{% endif %}
             requiredMessage="{{ control.required_message }}">
      {%- include "choices.xml" %}
    </Choices>
    {%- if control.is_multilabel %}
    <View className="hjd-conflict-warning"><Header value="Untick either “None of these” or the others, or this answer will not count."/></View>
    {%- endif %}
  </View>
  {%- if loop.length == 1 %}
  <View>
    <View className="hjd-caption"><Header value="Why? (optional)"/></View>
    <TextArea name="{{ control.explanation_name }}" toName="field_1" rows="2" maxSubmissions="1" editable="true"
              placeholder="What in the text decided it for you? One sentence is enough."/>
  </View>
  {%- else %}
  <View className="hjd-explanation">
    <TextArea name="{{ control.explanation_name }}" toName="field_1" rows="2" maxSubmissions="1" editable="true"
              placeholder="Why? (optional)"/>
  </View>
  {%- endif %}
  {%- endfor %}
</View>
