{# An alarm on `metric`, a namespace and a name. By default it is raised when one period's statistic exceeds zero. #}
{% macro alarm(id, condition, description, command, metric, dimensions, statistic="Maximum", period=60, period_count=1,
               threshold=0, comparison="GreaterThanThreshold", missing_data="notBreaching") %}
  {{ id }}:
    Type: AWS::CloudWatch::Alarm
    {% if condition %}
    Condition: {{ condition }}
    {% endif %}
    Properties:
      AlarmDescription: !Sub >-
        {{ description | indent(8) }}
        First run `tieline --stack ${AWS::StackName} {{ command }}`.
      Namespace: {{ metric[0] }}
      MetricName: {{ metric[1] }}
      Dimensions:
        {% for name, value in dimensions | dictsort %}
        - {Name: {{ name }}, Value: {{ value }}}
        {% endfor %}
      Statistic: {{ statistic }}
      Period: {{ period }}
      EvaluationPeriods: {{ period_count }}
      ComparisonOperator: {{ comparison }}
      Threshold: {{ threshold }}
      TreatMissingData: {{ missing_data }}
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]
{% endmacro %}

{# An alarm on a gauge that `function` reports with `Run::set_gauge`. #}
{% macro gauge_alarm(id, condition, function, gauge, command, description, threshold=0) %}
{{ alarm(id, condition, description, command, ["tieline", gauge], {"Stack": "!Ref AWS::StackName", "Function": function},
         period=300, threshold=threshold, missing_data="ignore") -}}
{% endmacro %}
