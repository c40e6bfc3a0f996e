{# The resources of `function`, whose fields come from `describe_function` in src/main.rs. #}
{% from "alarm.yaml" import alarm %}
{% set id, family_id = function.name | logical_id, function.family | logical_id %}
{% macro queue_statement(actions, queues) %}
              - Effect: Allow
                Action: [{{ actions }}]
                Resource:
                  {% for queue in queues %}
                  - !GetAtt {{ queue | logical_id }}{{ "Letters" if queue[-5:] == "-dead" else "Queue" }}.Arn
                  {% endfor %}
{% endmacro %}
  # ---- {{ function.name }} {{ "-" * (110 - function.name | length) }}

  {{ id }}:
    Type: AWS::Serverless::Function
    Condition: {{ function.condition }}
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-{{ function.name }}
      Description: {{ function.description | quote }}
      Role: !GetAtt {{ id }}Role.Arn
      Timeout: {{ function.size.timeout_seconds }}
      MemorySize: {{ function.size.memory_megabytes }}
      {% if function.size.downloads_files %}
      EphemeralStorage: {Size: !Ref FileSpaceMegabytes}
      {% endif %}
      LoggingConfig: {LogGroup: !Ref {{ family_id }}Logs}
      Environment:
        Variables:
          TIELINE_FAMILY: {{ function.family }}
          TIELINE_TABLE: !If [Is{{ family_id }}Restored, !Ref Restored{{ family_id }}Table, !Ref {{ family_id }}Table]
          {% if function.topology %}
          TIELINE_TOPOLOGY: >-
            {{ function.topology }}
          {% endif %}
      {% if function.schedule or function.inboxes or function.queues %}
      Events:
      {% endif %}
        {% if function.schedule %}
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-{{ function.name }}
            ScheduleExpression: {{ "!Ref " ~ function.schedule.parameter if function.schedule.parameter else "rate(1 minute)" }}
            Input: "{}"
        {% endif %}
        {% if function.inboxes %}
        Arrival:
          Type: EventBridgeRule
          Properties:
            Input: "{}"
            Pattern:
              source: [aws.s3]
              detail-type: [Object Created]
              detail:
                bucket: {name: [!Ref Bucket]}
                object:
                  key:
                    {% for inbox in function.inboxes %}
                    - prefix: {{ inbox }}
                    {% endfor %}
        {% endif %}
        {% for queue in function.queues %}
        {{ queue.name | logical_id }}:
          Type: SQS
          Properties:
            Queue: !GetAtt {{ queue.name | logical_id }}Queue.Arn
            BatchSize: {{ queue.batch_size }}
            {% if queue.batching_window_seconds %}
            MaximumBatchingWindowInSeconds: {{ queue.batching_window_seconds }}
            {% endif %}
            ScalingConfig: {MaximumConcurrency: {{ queue.max_concurrency }}}
            FunctionResponseTypes: [ReportBatchItemFailures]
        {% endfor %}

  {{ id }}Role:
    Type: AWS::IAM::Role
    Condition: {{ function.condition }}
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref {{ family_id }}Policy{{ ", !Ref ContactKeyPolicy" if function.creates_contact_key }}]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              {% for actions, prefixes in function.prefixes_by_actions | dictsort %}
              - Effect: Allow
                Action: [{{ actions }}]
                Resource:
                  {% for prefix in prefixes %}
                  - !Sub ${Bucket.Arn}/{{ prefix }}*
                  {% endfor %}
              {% endfor %}
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      {% for prefix in function.prefixes %}
                      - {{ prefix }}*
                      {% endfor %}
              {% for prefix in function.version_prefixes %}
              - Effect: Allow
                Action: s3:ListBucketVersions
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix: {{ prefix }}*
              {% endfor %}
              {% if function.send_queues %}
{{ queue_statement("sqs:SendMessage*", function.send_queues) }}{% endif %}
              {% if function.consume_queues %}
{{ queue_statement("sqs:ReceiveMessage, sqs:DeleteMessage*, sqs:ChangeMessageVisibility*, sqs:GetQueueAttributes",
                   function.consume_queues) }}{% endif %}
              {% if function.secrets %}
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  {# Secrets Manager appends six random characters to a name. #}
                  {% for secret in function.secrets %}{% for suffix in ["-??????", "/*"] %}
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}{{ secret ~ suffix }}
                  {% endfor %}{% endfor %}
              {% endif %}

{% if function.has_http_trigger %}
  {{ id }}Integration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: {{ function.condition }}
    Properties:
      ApiId: !Ref Api
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt {{ id }}.Arn
      PayloadFormatVersion: "2.0"

  {{ id }}Route:
    Type: AWS::ApiGatewayV2::Route
    Condition: {{ function.condition }}
    Properties:
      ApiId: !Ref Api
      RouteKey: POST /{{ function.name }}
      Target: !Sub integrations/{{ "${" ~ id }}Integration}
      AuthorizationType: !If [HasJwt, JWT, NONE]
      AuthorizerId: !If [HasJwt, !Ref ApiAuthorizer, !Ref AWS::NoValue]
      AuthorizationScopes: !If [HasJwt, [!Sub "${JwtScopePrefix}{{ function.name }}"], !Ref AWS::NoValue]

  {{ id }}ApiPermission:
    Type: AWS::Lambda::Permission
    Condition: {{ function.condition }}
    Properties:
      FunctionName: !Ref {{ id }}
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*/POST/{{ function.name }}

{% endif %}
{% if function.answers_pings %}
  {{ id }}PingRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: {{ function.condition }}
    Properties:
      ApiId: !Ref Api
      RouteKey: GET /{{ function.name }}
      Target: !Sub integrations/{{ "${" ~ id }}Integration}
      AuthorizationType: NONE

  {{ id }}PingPermission:
    Type: AWS::Lambda::Permission
    Condition: {{ function.condition }}
    Properties:
      FunctionName: !Ref {{ id }}
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*/GET/{{ function.name }}

{% endif %}
{% if function.schedule %}
{{ alarm(id ~ "SilenceAlarm", function.condition,
         function.name ~ " has had no successful run for ${SilenceMinutes} minutes.\n" ~ function.impact,
         "run " ~ function.crate ~ (" --hr" if function.name != function.crate else ""),
         ["tieline", "Succeeded"], {"Stack": "!Ref AWS::StackName", "Function": function.name}, statistic="Sum",
         period_count="!Ref SilenceMinutes", comparison="LessThanThreshold", threshold=1, missing_data="breaching") }}
{% endif %}
{{ alarm(id ~ "ErrorsAlarm", function.condition,
         function.name ~ " crashed, timed out or could not start; its log has the cause.\n" ~ function.impact, "status",
         ["AWS/Lambda", "Errors"], {"FunctionName": "!Ref " ~ id}, statistic="Sum", period=300) }}
{{ alarm(id ~ "ThrottlesAlarm", function.condition,
         "Lambda is throttling " ~ function.name ~ ".\n" ~ function.impact, "check --connect",
         ["AWS/Lambda", "Throttles"], {"FunctionName": "!Ref " ~ id}, statistic="Sum", period=300) }}
{% for queue in function.queues %}
{% include "queue.yaml" %}
{% endfor %}
