{# The hand-written part of template.yaml, in MiniJinja. `functions` holds a value for each deployment of each spec. #}
{% from "alarm.yaml" import alarm, gauge_alarm %}
# Generated from infra/base.yaml and the functions' specs. Do not edit it. To regenerate it, run:
#
#   cargo run --bin generate-template

AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: tieline, utility and HR integrations on Lambda

Parameters:
  CustomerFlows:
    Type: String
    Default: notices-and-results
    AllowedValues: [notices-and-results, results, none]
    Description: Notices cannot run without results, which record each send in CCB. Queues and tables exist for every value.
  CustomerSftp:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether the SFTP bridge fetches files for the customer flows.
  HcmFlows:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether HCM's Atom feeds and Object Change extracts are followed.
  DirectoryFlows:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether an LDAP directory is kept in step with HR.
  ClairviaFlows:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether PeopleSoft's messages are published to Clairvia.
  HrSftp:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether the SFTP bridge moves files for the HR flows.
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
    Description: Must be what was built. For arm64, build with TIELINE_ARCHITECTURE=arm64.
  AlarmEmail:
    Type: String
    Default: ""
    Description: An address to subscribe to the alarms.
  SecretPrefix:
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9/_+=.@-]*"
    Description: What the names of this stack's secrets begin with, such as prod/.
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Private subnets of an existing VPC, with a route to AWS's services. Leave empty for no VPC.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: The functions' security groups in that VPC.
  HttpsProxy:
    Type: String
    Default: ""
    AllowedPattern: "(http://[^@]+)?"
    Description: A proxy for every HTTPS request, including those to AWS, such as http://proxy.example.com:3128.
  NoProxy:
    Type: String
    Default: ""
    Description: The comma-separated domains that are reached without HttpsProxy, such as those of VPC endpoints.
  JwtIssuer:
    Type: String
    Default: ""
    AllowedPattern: "(https://.+)?"
    Description: With an issuer, HTTP callers need its token instead of Basic credentials.
  JwtAudience:
    Type: String
    Default: tieline
    MinLength: 1
    Description: The audience that such a token must name.
  JwtScopePrefix:
    Type: String
    Default: tieline/
    AllowedPattern: "[!-~]{0,40}"
    Description: A route requires the scope made of this prefix and its function's name, such as tieline/nms-upload.
  NmsSchedule:
    Type: String
    Default: rate(1 minute)
    Description: When the NMS table is read.
  InboxSchedule:
    Type: String
    Default: rate(5 minutes)
    Description: When unfinished files are retried. A new file triggers its function at once.
  SftpSchedule:
    Type: String
    Default: rate(1 minute)
    Description: When SFTP directories are polled.
  HcmSchedule:
    Type: String
    Default: rate(5 minutes)
    Description: When HCM is asked for changes.
  HrSchedule:
    Type: String
    Default: rate(5 minutes)
    Description: When the HR database is asked for changes.
  SilenceMinutes:
    Type: Number
    Default: 20
    MinValue: 5
    MaxValue: 1440
    Description: How long a scheduled function may go without success. Keep it 15 above the longest schedule interval.
  WaitingAlarmSeconds:
    Type: Number
    Default: 1800
    MinValue: 60
    Description: How long deferred work, a file or a bulk message may wait.
  ApiClientErrorLimit:
    Type: Number
    Default: 0
    MinValue: 0
    Description: How many 4xx responses in five minutes raise no alarm.
  WarmThroughput:
    Type: Number
    Default: 0
    MinValue: 0
    Description: >-
      Write units a second for which to pre-warm the customer table: above 4000, or 0 for DynamoDB's default. AWS
      charges once for an increase, and allows no decrease.
  FileSpaceMegabytes:
    Type: Number
    Default: 6144
    MinValue: 512
    MaxValue: 10240
    Description: Temporary disk for the functions that download files.
  ArchiveDays:
    Type: Number
    Default: 90
    MinValue: 1
    Description: How long finished files are kept.
  LogDays:
    Type: Number
    Default: 90
    AllowedValues: [7, 14, 30, 60, 90, 180, 365, 731, 1827, 3653]
    Description: How long logs are kept.
  RestoredCustomerTable:
    Type: String
    Default: ""
    Description: After a restore, the table to use in place of the stack's own.
  RestoredHrTable:
    Type: String
    Default: ""
    Description: The same for the HR flows.

Conditions:
  HasCustomer: !Not [!Equals [!Ref CustomerFlows, none]]
  HasNotices: !Equals [!Ref CustomerFlows, notices-and-results]
  HasCustomerSftp: !And [!Condition HasCustomer, !Equals [!Ref CustomerSftp, "true"]]
  HasHcm: !Equals [!Ref HcmFlows, "true"]
  HasClairvia: !Equals [!Ref ClairviaFlows, "true"]
  HasDirectory: !Equals [!Ref DirectoryFlows, "true"]
  HasHr: !Or [!Condition HasHcm, !Condition HasDirectory, !Condition HasClairvia]
  HasApi: !Or
    {% for condition in functions | selectattr("has_http_trigger") | map(attribute="condition") | unique %}
    - !Condition {{ condition }}
    {% endfor %}
  HasHrSftp: !And [!Condition HasHr, !Equals [!Ref HrSftp, "true"]]
  HasJwt: !And [!Condition HasApi, !Not [!Equals [!Ref JwtIssuer, ""]]]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasWarmThroughput: !Not [!Equals [!Ref WarmThroughput, 0]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  IsCustomerRestored: !Not [!Equals [!Ref RestoredCustomerTable, ""]]
  IsHrRestored: !Not [!Equals [!Ref RestoredHrTable, ""]]

Globals:
  Function:
    CodeUri: sam
    Handler: bootstrap
    Runtime: provided.al2023
    Architectures: [!Ref Architecture]
    VpcConfig: !If [InVpc, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}, !Ref AWS::NoValue]
    Environment:
      Variables:
        HTTPS_PROXY: !Ref HttpsProxy
        NO_PROXY: !Ref NoProxy
        TIELINE_STACK: !Ref AWS::StackName
        TIELINE_BUCKET: !Ref Bucket
        TIELINE_QUEUE_URL_PREFIX: !Sub https://sqs.${AWS::Region}.${AWS::URLSuffix}/${AWS::AccountId}/${AWS::StackName}-
    # A schedule or a bucket event carries no data, so the next one does the same work.
    EventInvokeConfig:
      MaximumRetryAttempts: 1
      MaximumEventAgeInSeconds: 3600
      DestinationConfig:
        OnFailure: {Type: SQS, Destination: !GetAtt FailedEvents.Arn}

Resources:
  # ---- Shared -------------------------------------------------------------------------------------------------------

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}]
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      OwnershipControls: {Rules: [{ObjectOwnership: BucketOwnerEnforced}]}
      VersioningConfiguration: {Status: Enabled}
      NotificationConfiguration: {EventBridgeConfiguration: {EventBridgeEnabled: true}}
      LifecycleConfiguration:
        Rules:
          - {Id: archive, Status: Enabled, Prefix: archive/, ExpirationInDays: !Ref ArchiveDays}
          # As far back as a table can be restored.
          - Id: old-versions
            Status: Enabled
            NoncurrentVersionExpiration: {NoncurrentDays: 35}
            ExpiredObjectDeleteMarker: true
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 2}

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition: {Bool: {aws:SecureTransport: "false"}}

  FailedEvents:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-failed-events
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  CommonPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What every function may do
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/config/current.json"}
          # Only a role that may list a key can tell that it is missing.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn
            Condition: {StringLike: {s3:prefix: [config/current.json]}}
          - {Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt FailedEvents.Arn}
          # The sender is a setting, so its identity is not known here.
          - {Effect: Allow, Action: [ses:SendEmail, ses:SendRawEmail], Resource: "*"}
          # Lambda needs these to join a VPC. The condition withholds them from the function's own code.
          - !If
            - InVpc
            - Effect: Allow
              Action:
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:AssignPrivateIpAddresses
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"
              Condition: {"Null": {lambda:SourceFunctionArn: "true"}}
            - !Ref AWS::NoValue

  AlarmTopic:
    Type: AWS::SNS::Topic

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties: {TopicArn: !Ref AlarmTopic, Protocol: email, Endpoint: !Ref AlarmEmail}

{{ alarm("FailedEventsAlarm", none,
         "A scheduled or file function crashed or could not start. Its work is late until a run succeeds.",
         "check --connect", ["AWS/SQS", "ApproximateNumberOfMessagesVisible"],
         {"QueueName": "!GetAtt FailedEvents.QueueName"}) }}
  # AWS's metrics are listed by name, since a search for the stack `tieline` would also match `tieline-prod`.
  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {% for title, metric, statistic in [
            ["Records done", "Done", "Sum"],
            ["Records skipped", "Skipped", "Sum"],
            ["Records deferred", "Deferred", "Sum"],
            ["Oldest waiting work, seconds", "OldestWaitingSeconds", "Maximum"],
            ["Parked records", "ParkedRecords", "Maximum"],
            ["Unknown sends", "UnknownRecords", "Maximum"],
            ["Failed runs", "Failed", "Sum"],
          ] %}
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "{{ title }}", "region": "${AWS::Region}", "metrics": [[{"id": "found", "expression":
            "SEARCH('{tieline,Function,Stack} Stack=\"${AWS::StackName}\" MetricName=\"{{ metric }}\"', '{{ statistic }}', 60)"}]]}},
          {% endfor %}
          {% set function_names = functions | map(attribute="name") | list %}
          {% for title, namespace, metric, statistic, dimension, names in [
            ["Crashes", "Lambda", "Errors", "Sum", "FunctionName", function_names],
            ["Throttled invocations", "Lambda", "Throttles", "Sum", "FunctionName", function_names],
            ["Queued messages and dead letters", "SQS", "ApproximateNumberOfMessagesVisible", "Maximum", "QueueName",
             queue_names + dead_letter_queue_names],
            ["Oldest queued message, seconds", "SQS", "ApproximateAgeOfOldestMessage", "Maximum", "QueueName", queue_names],
            ["Throttled table writes", "DynamoDB", "WriteThrottleEvents", "Sum", "TableName", ["customer", "hr"]],
          ] %}
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "{{ title }}", "region": "${AWS::Region}", "stat": "{{ statistic }}", "period": 60, "metrics": [
              {% for name in names %}
              ["AWS/{{ namespace }}", "{{ metric }}", "{{ dimension }}", "${AWS::StackName}-{{ name }}"]{{ "," if not loop.last }}
              {% endfor %}
            ]}}{{ "," if not loop.last }}
          {% endfor %}
        ]}

  Api:
    Type: AWS::ApiGatewayV2::Api
    Condition: HasApi
    Properties: {Name: !Ref AWS::StackName, ProtocolType: HTTP}

  ApiStage:
    Type: AWS::ApiGatewayV2::Stage
    Condition: HasApi
    Properties:
      ApiId: !Ref Api
      StageName: $default
      AutoDeploy: true
      # The address is public, and a flood must not take the concurrency that the senders need.
      DefaultRouteSettings: {ThrottlingRateLimit: 500, ThrottlingBurstLimit: 500}
      AccessLogSettings:
        DestinationArn: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${ApiLogs}
        Format: >-
          {"time": "$context.requestTime", "id": "$context.requestId", "source": "$context.identity.sourceIp",
          "route": "$context.routeKey", "status": "$context.status", "milliseconds": "$context.responseLatency",
          "error": "$context.error.message", "authorizer_error": "$context.authorizer.error",
          "integration_error": "$context.integrationErrorMessage"}

  ApiLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasApi
    Properties:
      LogGroupName: !Sub /tieline/${AWS::StackName}/api
      RetentionInDays: !Ref LogDays

  ApiAuthorizer:
    Type: AWS::ApiGatewayV2::Authorizer
    Condition: HasJwt
    Properties:
      ApiId: !Ref Api
      Name: jwt
      AuthorizerType: JWT
      IdentitySource: [$request.header.Authorization]
      JwtConfiguration: {Issuer: !Ref JwtIssuer, Audience: [!Ref JwtAudience]}

{{ alarm("ApiAlarm", "HasApi",
         "Posts get 5xx responses. Those notices or HR changes arrive only if the caller sends them again.",
         "check --connect", ["AWS/ApiGateway", "5xx"], {"ApiId": "!Ref Api"}, statistic="Sum", period_count=3) }}
{{ alarm("ApiClientErrorsAlarm", "HasApi",
         "Posts get 4xx responses, so their notices or HR changes do not arrive.\n"
         ~ "The log group ${ApiLogs} has each one's source, route and status.",
         "status", ["AWS/ApiGateway", "4xx"], {"ApiId": "!Ref Api"}, statistic="Sum", period=300,
         threshold="!Ref ApiClientErrorLimit") }}
{% for family in ["customer", "hr"] %}
{% set family_id = family | logical_id %}
  # ---- The {{ family }} family {{ "-" * (99 - family | length) }}

  # It has no condition, so a family can be switched off and on. With a fixed name, a new stack that finds a retained
  # table fails instead of starting an empty ledger beside it.
  {{ family_id }}Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Sub ${AWS::StackName}-{{ family }}
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: pk, AttributeType: S}, {AttributeName: sk, AttributeType: S}]
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      SSESpecification: {SSEEnabled: true}
      {% if family == "customer" %}
      WarmThroughput: !If [HasWarmThroughput, {WriteUnitsPerSecond: !Ref WarmThroughput}, !Ref AWS::NoValue]
      {% endif %}

  {{ family_id }}Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /tieline/${AWS::StackName}/{{ family }}
      RetentionInDays: !Ref LogDays

  {{ family_id }}Policy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Has{{ family_id }}
    Properties:
      Description: The {{ family }} family's table and logs
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:BatchWriteItem,
                     dynamodb:PartiQLInsert, dynamodb:PartiQLUpdate]
            Resource: !If
              - Is{{ family_id }}Restored
              - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Restored{{ family_id }}Table}
              - !GetAtt {{ family_id }}Table.Arn
          - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt {{ family_id }}Logs.Arn}

{% for operation in ["Read", "Write"] %}
{{ alarm(family_id ~ "Table" ~ operation ~ "ThrottlesAlarm", "Has" ~ family_id,
         "DynamoDB is throttling " ~ operation | lower ~ "s of the " ~ family ~ " table, so its flows are slow.", "status",
         ["AWS/DynamoDB", operation ~ "ThrottleEvents"],
         {"TableName": "!If [Is" ~ family_id ~ "Restored, !Ref Restored" ~ family_id ~ "Table, !Ref " ~ family_id ~ "Table]"},
         statistic="Sum", period_count=3) }}
{% endfor %}
{% endfor %}
  # ---- The contact key, and the alarms on gauges ---------------------------------------------------------------------

  ContactKeyPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasCustomer
    Properties:
      Description: The key under which contact points are hashed, which the first function to need it creates
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: [s3:GetObject, s3:PutObject], Resource: !Sub "${Bucket.Arn}/keys/contact-points"}
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn
            Condition: {StringLike: {s3:prefix: [keys/contact-points]}}

{{ gauge_alarm("CustomerWaitingAlarm", "HasCustomer", "watchdog", "OldestWaitingSeconds", "status",
     "Work has waited too long behind an outage or in an inbox. Customers hear late, and outage notices may expire.",
     threshold="!Ref WaitingAlarmSeconds") }}
{{ gauge_alarm("CustomerParkedAlarm", "HasCustomer", "watchdog", "ParkedRecords", "parked list",
     "Records are parked. Until they are replayed, those customers miss a notice, a contact or an opt-out.") }}
{{ gauge_alarm("CustomerUnknownAlarm", "HasNotices", "watchdog", "UnknownRecords", "parked list --unknown",
     "Responsys did not answer some sends, so those customers may have had no message.") }}
{{ gauge_alarm("HrWaitingAlarm", "HasHr", "watchdog-hr", "OldestWaitingSeconds", "status",
     "An HR file has waited too long in its inbox, so hires, changes or leavers are late.",
     threshold="!Ref WaitingAlarmSeconds") }}
{{ gauge_alarm("HrParkedAlarm", "HasHr", "watchdog-hr", "ParkedRecords", "parked list",
     "HR records are parked. Until they are replayed, other systems have old data on those people.") }}
{{ gauge_alarm("HrExtractLagAlarm", "HasDirectory", "hr-extract", "CursorLagSeconds", "parked list",
     "The directory is over an hour behind HR, so leavers' accounts stay open.", threshold=3600) }}
{% for function in functions %}
{% include "function.yaml" %}
{% endfor %}
Outputs:
  Bucket: {Value: !Ref Bucket}
  QueueUrlPrefix:
    Value: !Sub https://sqs.${AWS::Region}.${AWS::URLSuffix}/${AWS::AccountId}/${AWS::StackName}-
  AlarmTopic: {Value: !Ref AlarmTopic}
  CustomerTable:
    Condition: HasCustomer
    Value: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]
  HrTable:
    Condition: HasHr
    Value: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]
  ApiId: {Condition: HasApi, Value: !Ref Api}
  ApiUrl: {Condition: HasApi, Value: !GetAtt Api.ApiEndpoint}
  {% for function in functions %}
  {{ function.name | logical_id }}Function: {Condition: {{ function.condition }}, Value: !Ref {{ function.name | logical_id }}}
  {% endfor %}
