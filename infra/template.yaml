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
    - !Condition HasNotices
    - !Condition HasClairvia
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

  FailedEventsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        A scheduled or file function crashed or could not start. Its work is late until a run succeeds.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt FailedEvents.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # AWS's metrics are listed by name, since a search for the stack `tieline` would also match `tieline-prod`.
  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Records done", "region": "${AWS::Region}", "metrics": [[{"id": "found", "expression":
            "SEARCH('{tieline,Function,Stack} Stack=\"${AWS::StackName}\" MetricName=\"Done\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Records skipped", "region": "${AWS::Region}", "metrics": [[{"id": "found", "expression":
            "SEARCH('{tieline,Function,Stack} Stack=\"${AWS::StackName}\" MetricName=\"Skipped\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Records deferred", "region": "${AWS::Region}", "metrics": [[{"id": "found", "expression":
            "SEARCH('{tieline,Function,Stack} Stack=\"${AWS::StackName}\" MetricName=\"Deferred\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Oldest waiting work, seconds", "region": "${AWS::Region}", "metrics": [[{"id": "found", "expression":
            "SEARCH('{tieline,Function,Stack} Stack=\"${AWS::StackName}\" MetricName=\"OldestWaitingSeconds\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Parked records", "region": "${AWS::Region}", "metrics": [[{"id": "found", "expression":
            "SEARCH('{tieline,Function,Stack} Stack=\"${AWS::StackName}\" MetricName=\"ParkedRecords\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Unknown sends", "region": "${AWS::Region}", "metrics": [[{"id": "found", "expression":
            "SEARCH('{tieline,Function,Stack} Stack=\"${AWS::StackName}\" MetricName=\"UnknownRecords\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Failed runs", "region": "${AWS::Region}", "metrics": [[{"id": "found", "expression":
            "SEARCH('{tieline,Function,Stack} Stack=\"${AWS::StackName}\" MetricName=\"Failed\"', 'Sum', 60)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Crashes", "region": "${AWS::Region}", "stat": "Sum", "period": 60, "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-nms-upload"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-ccb-upload"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-link-channels"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-responsys-send"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-pending-file"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-ced-dispatch"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-customer-contact"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-unsubscribe"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-hcm-object-changes"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-hcm-atom"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-hr-extract"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-directory-import"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-clairvia-sync"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-clairvia-release"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-sftp-bridge"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-sftp-bridge-hr"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-watchdog"],
              ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-watchdog-hr"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Throttled invocations", "region": "${AWS::Region}", "stat": "Sum", "period": 60, "metrics": [
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-nms-upload"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-ccb-upload"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-link-channels"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-responsys-send"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-pending-file"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-ced-dispatch"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-customer-contact"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-unsubscribe"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-hcm-object-changes"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-hcm-atom"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-hr-extract"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-directory-import"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-clairvia-sync"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-clairvia-release"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-sftp-bridge"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-sftp-bridge-hr"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-watchdog"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${AWS::StackName}-watchdog-hr"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Queued messages and dead letters", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AWS::StackName}-link"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AWS::StackName}-send-urgent"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AWS::StackName}-send-bulk"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AWS::StackName}-contact"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AWS::StackName}-contact-jobs"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AWS::StackName}-link-dead"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AWS::StackName}-send-urgent-dead"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AWS::StackName}-send-bulk-dead"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AWS::StackName}-contact-dead"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${AWS::StackName}-contact-jobs-dead"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Oldest queued message, seconds", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${AWS::StackName}-link"],
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${AWS::StackName}-send-urgent"],
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${AWS::StackName}-send-bulk"],
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${AWS::StackName}-contact"],
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${AWS::StackName}-contact-jobs"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Throttled table writes", "region": "${AWS::Region}", "stat": "Sum", "period": 60, "metrics": [
              ["AWS/DynamoDB", "WriteThrottleEvents", "TableName", "${AWS::StackName}-customer"],
              ["AWS/DynamoDB", "WriteThrottleEvents", "TableName", "${AWS::StackName}-hr"]
            ]}}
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

  ApiAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasApi
    Properties:
      AlarmDescription: !Sub >-
        Posts get 5xx responses. Those notices or HR changes arrive only if the caller sends them again.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/ApiGateway
      MetricName: 5xx
      Dimensions:
        - {Name: ApiId, Value: !Ref Api}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ApiClientErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasApi
    Properties:
      AlarmDescription: !Sub >-
        Posts get 4xx responses, so their notices or HR changes do not arrive.
        The log group ${ApiLogs} has each one's source, route and status.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/ApiGateway
      MetricName: 4xx
      Dimensions:
        - {Name: ApiId, Value: !Ref Api}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref ApiClientErrorLimit
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- The customer family -------------------------------------------------------------------------------------------

  # It has no condition, so a family can be switched off and on. With a fixed name, a new stack that finds a retained
  # table fails instead of starting an empty ledger beside it.
  CustomerTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Sub ${AWS::StackName}-customer
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: pk, AttributeType: S}, {AttributeName: sk, AttributeType: S}]
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      SSESpecification: {SSEEnabled: true}
      WarmThroughput: !If [HasWarmThroughput, {WriteUnitsPerSecond: !Ref WarmThroughput}, !Ref AWS::NoValue]

  CustomerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /tieline/${AWS::StackName}/customer
      RetentionInDays: !Ref LogDays

  CustomerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasCustomer
    Properties:
      Description: The customer family's table and logs
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:BatchWriteItem,
                     dynamodb:PartiQLInsert, dynamodb:PartiQLUpdate]
            Resource: !If
              - IsCustomerRestored
              - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${RestoredCustomerTable}
              - !GetAtt CustomerTable.Arn
          - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt CustomerLogs.Arn}

  CustomerTableReadThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        DynamoDB is throttling reads of the customer table, so its flows are slow.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/DynamoDB
      MetricName: ReadThrottleEvents
      Dimensions:
        - {Name: TableName, Value: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  CustomerTableWriteThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        DynamoDB is throttling writes of the customer table, so its flows are slow.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/DynamoDB
      MetricName: WriteThrottleEvents
      Dimensions:
        - {Name: TableName, Value: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- The hr family -------------------------------------------------------------------------------------------------

  # It has no condition, so a family can be switched off and on. With a fixed name, a new stack that finds a retained
  # table fails instead of starting an empty ledger beside it.
  HrTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Sub ${AWS::StackName}-hr
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: pk, AttributeType: S}, {AttributeName: sk, AttributeType: S}]
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      SSESpecification: {SSEEnabled: true}

  HrLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /tieline/${AWS::StackName}/hr
      RetentionInDays: !Ref LogDays

  HrPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasHr
    Properties:
      Description: The hr family's table and logs
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:BatchWriteItem,
                     dynamodb:PartiQLInsert, dynamodb:PartiQLUpdate]
            Resource: !If
              - IsHrRestored
              - !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${RestoredHrTable}
              - !GetAtt HrTable.Arn
          - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt HrLogs.Arn}

  HrTableReadThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHr
    Properties:
      AlarmDescription: !Sub >-
        DynamoDB is throttling reads of the hr table, so its flows are slow.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/DynamoDB
      MetricName: ReadThrottleEvents
      Dimensions:
        - {Name: TableName, Value: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HrTableWriteThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHr
    Properties:
      AlarmDescription: !Sub >-
        DynamoDB is throttling writes of the hr table, so its flows are slow.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/DynamoDB
      MetricName: WriteThrottleEvents
      Dimensions:
        - {Name: TableName, Value: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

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

  CustomerWaitingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        Work has waited too long behind an outage or in an inbox. Customers hear late, and outage notices may expire.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: tieline
      MetricName: OldestWaitingSeconds
      Dimensions:
        - {Name: Function, Value: watchdog}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref WaitingAlarmSeconds
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  CustomerParkedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        Records are parked. Until they are replayed, those customers miss a notice, a contact or an opt-out.
        First run `tieline --stack ${AWS::StackName} parked list`.
      Namespace: tieline
      MetricName: ParkedRecords
      Dimensions:
        - {Name: Function, Value: watchdog}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  CustomerUnknownAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        Responsys did not answer some sends, so those customers may have had no message.
        First run `tieline --stack ${AWS::StackName} parked list --unknown`.
      Namespace: tieline
      MetricName: UnknownRecords
      Dimensions:
        - {Name: Function, Value: watchdog}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HrWaitingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHr
    Properties:
      AlarmDescription: !Sub >-
        An HR file has waited too long in its inbox, so hires, changes or leavers are late.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: tieline
      MetricName: OldestWaitingSeconds
      Dimensions:
        - {Name: Function, Value: watchdog-hr}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref WaitingAlarmSeconds
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HrParkedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHr
    Properties:
      AlarmDescription: !Sub >-
        HR records are parked. Until they are replayed, other systems have old data on those people.
        First run `tieline --stack ${AWS::StackName} parked list`.
      Namespace: tieline
      MetricName: ParkedRecords
      Dimensions:
        - {Name: Function, Value: watchdog-hr}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HrExtractLagAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDirectory
    Properties:
      AlarmDescription: !Sub >-
        The directory is over an hour behind HR, so leavers' accounts stay open.
        First run `tieline --stack ${AWS::StackName} parked list`.
      Namespace: tieline
      MetricName: CursorLagSeconds
      Dimensions:
        - {Name: Function, Value: hr-extract}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 3600
      TreatMissingData: ignore
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- nms-upload ----------------------------------------------------------------------------------------------------

  NmsUpload:
    Type: AWS::Serverless::Function
    Condition: HasNotices
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-nms-upload
      Description: "NMS rows and posts to the link queue"
      Role: !GetAtt NmsUploadRole.Arn
      Timeout: 900
      MemorySize: 1769
      LoggingConfig: {LogGroup: !Ref CustomerLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: customer
          TIELINE_TABLE: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-nms-upload
            ScheduleExpression: !Ref NmsSchedule
            Input: "{}"

  NmsUploadRole:
    Type: AWS::IAM::Role
    Condition: HasNotices
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref CustomerPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/logins*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/parked/nms-upload/*
                  - !Sub ${Bucket.Arn}/staged/nms-upload/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/deferred/nms-upload/*
                  - !Sub ${Bucket.Arn}/parked/link-channels/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/customer/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - deferred/nms-upload/*
                      - keys/logins*
                      - parked/link-channels/*
                      - parked/nms-upload/*
                      - staged/nms-upload/*
                      - staged/outcomes/customer/*
              - Effect: Allow
                Action: [sqs:SendMessage*]
                Resource:
                  - !GetAtt LinkQueue.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}http-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}http/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}nms-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}nms/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  NmsUploadIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: HasNotices
    Properties:
      ApiId: !Ref Api
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt NmsUpload.Arn
      PayloadFormatVersion: "2.0"

  NmsUploadRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: HasNotices
    Properties:
      ApiId: !Ref Api
      RouteKey: POST /nms-upload
      Target: !Sub integrations/${NmsUploadIntegration}
      AuthorizationType: !If [HasJwt, JWT, NONE]
      AuthorizerId: !If [HasJwt, !Ref ApiAuthorizer, !Ref AWS::NoValue]
      AuthorizationScopes: !If [HasJwt, [!Sub "${JwtScopePrefix}nms-upload"], !Ref AWS::NoValue]

  NmsUploadApiPermission:
    Type: AWS::Lambda::Permission
    Condition: HasNotices
    Properties:
      FunctionName: !Ref NmsUpload
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*/POST/nms-upload

  NmsUploadSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        nms-upload has had no successful run for ${SilenceMinutes} minutes.
        Customers are not told of outages.
        First run `tieline --stack ${AWS::StackName} run nms-upload`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: nms-upload}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  NmsUploadErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        nms-upload crashed, timed out or could not start; its log has the cause.
        Customers are not told of outages.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref NmsUpload}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  NmsUploadThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling nms-upload.
        Customers are not told of outages.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref NmsUpload}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- ccb-upload ----------------------------------------------------------------------------------------------------

  CcbUpload:
    Type: AWS::Serverless::Function
    Condition: HasNotices
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-ccb-upload
      Description: "CCB's outbound messages to the send queues"
      Role: !GetAtt CcbUploadRole.Arn
      Timeout: 29
      MemorySize: 512
      LoggingConfig: {LogGroup: !Ref CustomerLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: customer
          TIELINE_TABLE: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]

  CcbUploadRole:
    Type: AWS::IAM::Role
    Condition: HasNotices
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref CustomerPolicy, !Ref ContactKeyPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/parked/ccb-upload/*
                  - !Sub ${Bucket.Arn}/staged/ccb-upload/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/deferred/ccb-upload/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/customer/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - deferred/ccb-upload/*
                      - parked/ccb-upload/*
                      - staged/ccb-upload/*
                      - staged/outcomes/customer/*
              - Effect: Allow
                Action: [sqs:SendMessage*]
                Resource:
                  - !GetAtt SendBulkQueue.Arn
                  - !GetAtt SendUrgentQueue.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}http-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}http/*

  CcbUploadIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: HasNotices
    Properties:
      ApiId: !Ref Api
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt CcbUpload.Arn
      PayloadFormatVersion: "2.0"

  CcbUploadRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: HasNotices
    Properties:
      ApiId: !Ref Api
      RouteKey: POST /ccb-upload
      Target: !Sub integrations/${CcbUploadIntegration}
      AuthorizationType: !If [HasJwt, JWT, NONE]
      AuthorizerId: !If [HasJwt, !Ref ApiAuthorizer, !Ref AWS::NoValue]
      AuthorizationScopes: !If [HasJwt, [!Sub "${JwtScopePrefix}ccb-upload"], !Ref AWS::NoValue]

  CcbUploadApiPermission:
    Type: AWS::Lambda::Permission
    Condition: HasNotices
    Properties:
      FunctionName: !Ref CcbUpload
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*/POST/ccb-upload

  CcbUploadErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        ccb-upload crashed, timed out or could not start; its log has the cause.
        Bills and reminders depend on CCB sending them again.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref CcbUpload}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  CcbUploadThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling ccb-upload.
        Bills and reminders depend on CCB sending them again.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref CcbUpload}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- link-channels -------------------------------------------------------------------------------------------------

  LinkChannels:
    Type: AWS::Serverless::Function
    Condition: HasNotices
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-link-channels
      Description: "Notices to deliveries, by CCB's preferences"
      Role: !GetAtt LinkChannelsRole.Arn
      Timeout: 120
      MemorySize: 1024
      LoggingConfig: {LogGroup: !Ref CustomerLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: customer
          TIELINE_TABLE: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]
      Events:
        Link:
          Type: SQS
          Properties:
            Queue: !GetAtt LinkQueue.Arn
            BatchSize: 10
            ScalingConfig: {MaximumConcurrency: 4}
            FunctionResponseTypes: [ReportBatchItemFailures]

  LinkChannelsRole:
    Type: AWS::IAM::Role
    Condition: HasNotices
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref CustomerPolicy, !Ref ContactKeyPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/logins*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/parked/link-channels/*
                  - !Sub ${Bucket.Arn}/staged/link-channels/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/deferred/link-channels/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/customer/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - deferred/link-channels/*
                      - keys/logins*
                      - parked/link-channels/*
                      - staged/link-channels/*
                      - staged/outcomes/customer/*
              - Effect: Allow
                Action: [sqs:SendMessage*]
                Resource:
                  - !GetAtt LinkQueue.Arn
                  - !GetAtt SendBulkQueue.Arn
                  - !GetAtt SendUrgentQueue.Arn
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage*, sqs:ChangeMessageVisibility*, sqs:GetQueueAttributes]
                Resource:
                  - !GetAtt LinkQueue.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}ccb-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}ccb/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  LinkChannelsErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        link-channels crashed, timed out or could not start; its log has the cause.
        Customers hear of outages late or not at all.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref LinkChannels}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  LinkChannelsThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling link-channels.
        Customers hear of outages late or not at all.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref LinkChannels}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  LinkQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-link
      VisibilityTimeout: 720
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt LinkDeadLetters.Arn, maxReceiveCount: 10}

  LinkDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-link-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  LinkAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        The link queue is behind. Customers hear of outages late or not at all.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - {Name: QueueName, Value: !GetAtt LinkQueue.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 600
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  LinkDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        Messages in link failed 10 times. Customers hear of outages late or not at all.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt LinkDeadLetters.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]
  # ---- responsys-send ------------------------------------------------------------------------------------------------

  ResponsysSend:
    Type: AWS::Serverless::Function
    Condition: HasNotices
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-responsys-send
      Description: "Deliveries to Responsys"
      Role: !GetAtt ResponsysSendRole.Arn
      Timeout: 120
      MemorySize: 1024
      LoggingConfig: {LogGroup: !Ref CustomerLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: customer
          TIELINE_TABLE: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]
      Events:
        SendUrgent:
          Type: SQS
          Properties:
            Queue: !GetAtt SendUrgentQueue.Arn
            BatchSize: 10
            ScalingConfig: {MaximumConcurrency: 4}
            FunctionResponseTypes: [ReportBatchItemFailures]
        SendBulk:
          Type: SQS
          Properties:
            Queue: !GetAtt SendBulkQueue.Arn
            BatchSize: 10
            ScalingConfig: {MaximumConcurrency: 2}
            FunctionResponseTypes: [ReportBatchItemFailures]

  ResponsysSendRole:
    Type: AWS::IAM::Role
    Condition: HasNotices
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref CustomerPolicy, !Ref ContactKeyPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/logins*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/deferred/circuit=*
                  - !Sub ${Bucket.Arn}/keys/responsys/*
                  - !Sub ${Bucket.Arn}/parked/responsys-send/*
                  - !Sub ${Bucket.Arn}/staged/responsys-send/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/deferred/instance=*
                  - !Sub ${Bucket.Arn}/deferred/responsys-send/*
                  - !Sub ${Bucket.Arn}/deferred/type=*
                  - !Sub ${Bucket.Arn}/staged/outcomes/customer/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - deferred/circuit=*
                      - deferred/instance=*
                      - deferred/responsys-send/*
                      - deferred/type=*
                      - keys/logins*
                      - keys/responsys/*
                      - parked/responsys-send/*
                      - staged/outcomes/customer/*
                      - staged/responsys-send/*
              - Effect: Allow
                Action: [sqs:SendMessage*]
                Resource:
                  - !GetAtt ContactQueue.Arn
                  - !GetAtt SendBulkQueue.Arn
                  - !GetAtt SendUrgentQueue.Arn
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage*, sqs:ChangeMessageVisibility*, sqs:GetQueueAttributes]
                Resource:
                  - !GetAtt SendBulkQueue.Arn
                  - !GetAtt SendUrgentQueue.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}responsys-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}responsys/*

  ResponsysSendErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        responsys-send crashed, timed out or could not start; its log has the cause.
        Notices reach customers late or not at all.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref ResponsysSend}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ResponsysSendThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling responsys-send.
        Notices reach customers late or not at all.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref ResponsysSend}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  SendUrgentQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-send-urgent
      VisibilityTimeout: 720
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt SendUrgentDeadLetters.Arn, maxReceiveCount: 10}

  SendUrgentDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-send-urgent-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  SendUrgentAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        The send-urgent queue is behind. Notices reach customers late or not at all.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - {Name: QueueName, Value: !GetAtt SendUrgentQueue.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 600
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  SendUrgentDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        Messages in send-urgent failed 10 times. Notices reach customers late or not at all.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt SendUrgentDeadLetters.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]
  SendBulkQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-send-bulk
      VisibilityTimeout: 720
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt SendBulkDeadLetters.Arn, maxReceiveCount: 10}

  SendBulkDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-send-bulk-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  SendBulkAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        The send-bulk queue is behind. Notices reach customers late or not at all.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - {Name: QueueName, Value: !GetAtt SendBulkQueue.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref WaitingAlarmSeconds
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  SendBulkDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        Messages in send-bulk failed 10 times. Notices reach customers late or not at all.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt SendBulkDeadLetters.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]
  # ---- pending-file --------------------------------------------------------------------------------------------------

  PendingFile:
    Type: AWS::Serverless::Function
    Condition: HasNotices
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-pending-file
      Description: "Accepted deliveries to pending files"
      Role: !GetAtt PendingFileRole.Arn
      Timeout: 120
      MemorySize: 512
      LoggingConfig: {LogGroup: !Ref CustomerLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: customer
          TIELINE_TABLE: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]
      Events:
        Contact:
          Type: SQS
          Properties:
            Queue: !GetAtt ContactQueue.Arn
            BatchSize: 20
            MaximumBatchingWindowInSeconds: 20
            ScalingConfig: {MaximumConcurrency: 2}
            FunctionResponseTypes: [ReportBatchItemFailures]

  PendingFileRole:
    Type: AWS::IAM::Role
    Condition: HasNotices
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref CustomerPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/parked/pending-file/*
                  - !Sub ${Bucket.Arn}/staged/pending-file/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/deferred/pending-file/*
                  - !Sub ${Bucket.Arn}/inbox/pending/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/customer/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - deferred/pending-file/*
                      - inbox/pending/*
                      - parked/pending-file/*
                      - staged/outcomes/customer/*
                      - staged/pending-file/*
              - Effect: Allow
                Action: [sqs:SendMessage*]
                Resource:
                  - !GetAtt ContactQueue.Arn
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage*, sqs:ChangeMessageVisibility*, sqs:GetQueueAttributes]
                Resource:
                  - !GetAtt ContactQueue.Arn

  PendingFileErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        pending-file crashed, timed out or could not start; its log has the cause.
        CCB does not learn what customers were sent.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref PendingFile}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  PendingFileThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotices
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling pending-file.
        CCB does not learn what customers were sent.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref PendingFile}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ContactQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-contact
      VisibilityTimeout: 740
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt ContactDeadLetters.Arn, maxReceiveCount: 10}

  ContactDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-contact-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  ContactAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        The contact queue is behind. CCB does not learn what customers were sent.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - {Name: QueueName, Value: !GetAtt ContactQueue.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref WaitingAlarmSeconds
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ContactDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        Messages in contact failed 10 times. CCB does not learn what customers were sent.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt ContactDeadLetters.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]
  # ---- ced-dispatch --------------------------------------------------------------------------------------------------

  CedDispatch:
    Type: AWS::Serverless::Function
    Condition: HasCustomer
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-ced-dispatch
      Description: "Complete exports and pending files to jobs"
      Role: !GetAtt CedDispatchRole.Arn
      Timeout: 300
      MemorySize: 512
      EphemeralStorage: {Size: !Ref FileSpaceMegabytes}
      LoggingConfig: {LogGroup: !Ref CustomerLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: customer
          TIELINE_TABLE: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-ced-dispatch
            ScheduleExpression: !Ref InboxSchedule
            Input: "{}"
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
                    - prefix: inbox/ced/
                    - prefix: inbox/pending/

  CedDispatchRole:
    Type: AWS::IAM::Role
    Condition: HasCustomer
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref CustomerPolicy, !Ref ContactKeyPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/inbox/ced/*
                  - !Sub ${Bucket.Arn}/inbox/pending/*
                  - !Sub ${Bucket.Arn}/parked/ced-dispatch/*
                  - !Sub ${Bucket.Arn}/staged/ced-dispatch/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/archive/ced-dispatch/*
                  - !Sub ${Bucket.Arn}/deferred/ced-dispatch/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/customer/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - archive/ced-dispatch/*
                      - deferred/ced-dispatch/*
                      - inbox/ced/*
                      - inbox/pending/*
                      - parked/ced-dispatch/*
                      - staged/ced-dispatch/*
                      - staged/outcomes/customer/*
              - Effect: Allow
                Action: [sqs:SendMessage*]
                Resource:
                  - !GetAtt ContactJobsQueue.Arn

  CedDispatchSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        ced-dispatch has had no successful run for ${SilenceMinutes} minutes.
        Customers who opted out may still get messages, and CCB does not learn what was sent.
        First run `tieline --stack ${AWS::StackName} run ced-dispatch`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: ced-dispatch}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  CedDispatchErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        ced-dispatch crashed, timed out or could not start; its log has the cause.
        Customers who opted out may still get messages, and CCB does not learn what was sent.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref CedDispatch}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  CedDispatchThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling ced-dispatch.
        Customers who opted out may still get messages, and CCB does not learn what was sent.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref CedDispatch}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- customer-contact ----------------------------------------------------------------------------------------------

  CustomerContact:
    Type: AWS::Serverless::Function
    Condition: HasCustomer
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-customer-contact
      Description: "A file's rows to CCB's customer contacts"
      Role: !GetAtt CustomerContactRole.Arn
      Timeout: 900
      MemorySize: 1024
      EphemeralStorage: {Size: !Ref FileSpaceMegabytes}
      LoggingConfig: {LogGroup: !Ref CustomerLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: customer
          TIELINE_TABLE: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]
      Events:
        ContactJobs:
          Type: SQS
          Properties:
            Queue: !GetAtt ContactJobsQueue.Arn
            BatchSize: 1
            ScalingConfig: {MaximumConcurrency: 2}
            FunctionResponseTypes: [ReportBatchItemFailures]

  CustomerContactRole:
    Type: AWS::IAM::Role
    Condition: HasCustomer
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref CustomerPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/parked/responsys-send/*
              - Effect: Allow
                Action: [s3:GetObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/contact-points*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/logins*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/inbox/ced/*
                  - !Sub ${Bucket.Arn}/inbox/pending/*
                  - !Sub ${Bucket.Arn}/parked/customer-contact/*
                  - !Sub ${Bucket.Arn}/staged/customer-contact/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/archive/customer-contact/*
                  - !Sub ${Bucket.Arn}/deferred/customer-contact/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/customer/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - archive/customer-contact/*
                      - deferred/customer-contact/*
                      - inbox/ced/*
                      - inbox/pending/*
                      - keys/contact-points*
                      - keys/logins*
                      - parked/customer-contact/*
                      - parked/responsys-send/*
                      - staged/customer-contact/*
                      - staged/outcomes/customer/*
              - Effect: Allow
                Action: [sqs:SendMessage*]
                Resource:
                  - !GetAtt ContactJobsQueue.Arn
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage*, sqs:ChangeMessageVisibility*, sqs:GetQueueAttributes]
                Resource:
                  - !GetAtt ContactJobsQueue.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}ccb-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}ccb/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  CustomerContactErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        customer-contact crashed, timed out or could not start; its log has the cause.
        CCB's customer contacts are behind.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref CustomerContact}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  CustomerContactThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling customer-contact.
        CCB's customer contacts are behind.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref CustomerContact}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ContactJobsQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-contact-jobs
      VisibilityTimeout: 5400
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt ContactJobsDeadLetters.Arn, maxReceiveCount: 10}

  ContactJobsDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-contact-jobs-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  ContactJobsAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        The contact-jobs queue is behind. CCB's customer contacts are behind.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions:
        - {Name: QueueName, Value: !GetAtt ContactJobsQueue.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref WaitingAlarmSeconds
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ContactJobsDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub >-
        Messages in contact-jobs failed 10 times. CCB's customer contacts are behind.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt ContactJobsDeadLetters.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]
  # ---- unsubscribe ---------------------------------------------------------------------------------------------------

  Unsubscribe:
    Type: AWS::Serverless::Function
    Condition: HasCustomer
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-unsubscribe
      Description: "Unsubscribe exports to CCB"
      Role: !GetAtt UnsubscribeRole.Arn
      Timeout: 900
      MemorySize: 512
      EphemeralStorage: {Size: !Ref FileSpaceMegabytes}
      LoggingConfig: {LogGroup: !Ref CustomerLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: customer
          TIELINE_TABLE: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-unsubscribe
            ScheduleExpression: !Ref InboxSchedule
            Input: "{}"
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
                    - prefix: inbox/unsubscribe/

  UnsubscribeRole:
    Type: AWS::IAM::Role
    Condition: HasCustomer
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref CustomerPolicy, !Ref ContactKeyPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/logins*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/inbox/unsubscribe/*
                  - !Sub ${Bucket.Arn}/parked/unsubscribe/*
                  - !Sub ${Bucket.Arn}/staged/unsubscribe/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/archive/unsubscribe/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/customer/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - archive/unsubscribe/*
                      - inbox/unsubscribe/*
                      - keys/logins*
                      - parked/unsubscribe/*
                      - staged/outcomes/customer/*
                      - staged/unsubscribe/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}ccb-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}ccb/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  UnsubscribeSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        unsubscribe has had no successful run for ${SilenceMinutes} minutes.
        Customers who opted out may still get messages.
        First run `tieline --stack ${AWS::StackName} run unsubscribe`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: unsubscribe}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  UnsubscribeErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        unsubscribe crashed, timed out or could not start; its log has the cause.
        Customers who opted out may still get messages.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref Unsubscribe}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  UnsubscribeThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling unsubscribe.
        Customers who opted out may still get messages.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref Unsubscribe}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- hcm-object-changes --------------------------------------------------------------------------------------------

  HcmObjectChanges:
    Type: AWS::Serverless::Function
    Condition: HasHcm
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-hcm-object-changes
      Description: "HCM's Object Change extracts to change records"
      Role: !GetAtt HcmObjectChangesRole.Arn
      Timeout: 900
      MemorySize: 512
      EphemeralStorage: {Size: !Ref FileSpaceMegabytes}
      LoggingConfig: {LogGroup: !Ref HrLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: hr
          TIELINE_TABLE: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-hcm-object-changes
            ScheduleExpression: !Ref HcmSchedule
            Input: "{}"

  HcmObjectChangesRole:
    Type: AWS::IAM::Role
    Condition: HasHcm
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref HrPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/logins*
                  - !Sub ${Bucket.Arn}/outbox/hcm/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/parked/hcm-object-changes/*
                  - !Sub ${Bucket.Arn}/staged/hcm-object-changes/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/staged/outcomes/hr/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - keys/logins*
                      - outbox/hcm/*
                      - parked/hcm-object-changes/*
                      - staged/hcm-object-changes/*
                      - staged/outcomes/hr/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}hcm-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}hcm/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  HcmObjectChangesSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHcm
    Properties:
      AlarmDescription: !Sub >-
        hcm-object-changes has had no successful run for ${SilenceMinutes} minutes.
        HR changes do not reach other systems, and HCM purges old ones.
        First run `tieline --stack ${AWS::StackName} run hcm-object-changes`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: hcm-object-changes}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HcmObjectChangesErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHcm
    Properties:
      AlarmDescription: !Sub >-
        hcm-object-changes crashed, timed out or could not start; its log has the cause.
        HR changes do not reach other systems, and HCM purges old ones.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref HcmObjectChanges}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HcmObjectChangesThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHcm
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling hcm-object-changes.
        HR changes do not reach other systems, and HCM purges old ones.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref HcmObjectChanges}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- hcm-atom ------------------------------------------------------------------------------------------------------

  HcmAtom:
    Type: AWS::Serverless::Function
    Condition: HasHcm
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-hcm-atom
      Description: "HCM's Atom feeds to change records"
      Role: !GetAtt HcmAtomRole.Arn
      Timeout: 900
      MemorySize: 512
      LoggingConfig: {LogGroup: !Ref HrLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: hr
          TIELINE_TABLE: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-hcm-atom
            ScheduleExpression: !Ref HcmSchedule
            Input: "{}"

  HcmAtomRole:
    Type: AWS::IAM::Role
    Condition: HasHcm
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref HrPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/logins*
                  - !Sub ${Bucket.Arn}/outbox/hcm/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/parked/hcm-atom/*
                  - !Sub ${Bucket.Arn}/staged/hcm-atom/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/staged/outcomes/hr/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - keys/logins*
                      - outbox/hcm/*
                      - parked/hcm-atom/*
                      - staged/hcm-atom/*
                      - staged/outcomes/hr/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}hcm-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}hcm/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  HcmAtomSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHcm
    Properties:
      AlarmDescription: !Sub >-
        hcm-atom has had no successful run for ${SilenceMinutes} minutes.
        HR changes do not reach other systems, and HCM purges old ones.
        First run `tieline --stack ${AWS::StackName} run hcm-atom`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: hcm-atom}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HcmAtomErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHcm
    Properties:
      AlarmDescription: !Sub >-
        hcm-atom crashed, timed out or could not start; its log has the cause.
        HR changes do not reach other systems, and HCM purges old ones.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref HcmAtom}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HcmAtomThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHcm
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling hcm-atom.
        HR changes do not reach other systems, and HCM purges old ones.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref HcmAtom}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- hr-extract ----------------------------------------------------------------------------------------------------

  HrExtract:
    Type: AWS::Serverless::Function
    Condition: HasDirectory
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-hr-extract
      Description: "HR's changed people to tagged files"
      Role: !GetAtt HrExtractRole.Arn
      Timeout: 900
      MemorySize: 512
      LoggingConfig: {LogGroup: !Ref HrLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: hr
          TIELINE_TABLE: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-hr-extract
            ScheduleExpression: !Ref HrSchedule
            Input: "{}"

  HrExtractRole:
    Type: AWS::IAM::Role
    Condition: HasDirectory
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref HrPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/inbox/hr/*
                  - !Sub ${Bucket.Arn}/keys/logins*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/parked/hr-extract/*
                  - !Sub ${Bucket.Arn}/staged/hr-extract/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/staged/outcomes/hr/*
                  - !Sub ${Bucket.Arn}/staged/reconcile/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - inbox/hr/*
                      - keys/logins*
                      - parked/hr-extract/*
                      - staged/hr-extract/*
                      - staged/outcomes/hr/*
                      - staged/reconcile/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}hr-database-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}hr-database/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  HrExtractSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDirectory
    Properties:
      AlarmDescription: !Sub >-
        hr-extract has had no successful run for ${SilenceMinutes} minutes.
        Leavers' accounts stay open.
        First run `tieline --stack ${AWS::StackName} run hr-extract`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: hr-extract}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HrExtractErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDirectory
    Properties:
      AlarmDescription: !Sub >-
        hr-extract crashed, timed out or could not start; its log has the cause.
        Leavers' accounts stay open.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref HrExtract}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  HrExtractThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDirectory
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling hr-extract.
        Leavers' accounts stay open.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref HrExtract}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- directory-import ----------------------------------------------------------------------------------------------

  DirectoryImport:
    Type: AWS::Serverless::Function
    Condition: HasDirectory
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-directory-import
      Description: "Tagged files to the LDAP directory"
      Role: !GetAtt DirectoryImportRole.Arn
      Timeout: 900
      MemorySize: 512
      LoggingConfig: {LogGroup: !Ref HrLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: hr
          TIELINE_TABLE: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-directory-import
            ScheduleExpression: !Ref InboxSchedule
            Input: "{}"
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
                    - prefix: inbox/hr/

  DirectoryImportRole:
    Type: AWS::IAM::Role
    Condition: HasDirectory
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref HrPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/logins*
                  - !Sub ${Bucket.Arn}/outbox/ldif/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/inbox/hr/*
                  - !Sub ${Bucket.Arn}/parked/directory-import/*
                  - !Sub ${Bucket.Arn}/staged/directory-import/*
                  - !Sub ${Bucket.Arn}/staged/reconcile/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/archive/directory-import/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/hr/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - archive/directory-import/*
                      - inbox/hr/*
                      - keys/logins*
                      - outbox/ldif/*
                      - parked/directory-import/*
                      - staged/directory-import/*
                      - staged/outcomes/hr/*
                      - staged/reconcile/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}ldap-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}ldap/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  DirectoryImportSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDirectory
    Properties:
      AlarmDescription: !Sub >-
        directory-import has had no successful run for ${SilenceMinutes} minutes.
        Leavers' accounts stay open.
        First run `tieline --stack ${AWS::StackName} run directory-import`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: directory-import}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  DirectoryImportErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDirectory
    Properties:
      AlarmDescription: !Sub >-
        directory-import crashed, timed out or could not start; its log has the cause.
        Leavers' accounts stay open.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref DirectoryImport}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  DirectoryImportThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDirectory
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling directory-import.
        Leavers' accounts stay open.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref DirectoryImport}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- clairvia-sync -------------------------------------------------------------------------------------------------

  ClairviaSync:
    Type: AWS::Serverless::Function
    Condition: HasClairvia
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-clairvia-sync
      Description: "PeopleSoft's people, jobs and profiles to Clairvia"
      Role: !GetAtt ClairviaSyncRole.Arn
      Timeout: 900
      MemorySize: 512
      EphemeralStorage: {Size: !Ref FileSpaceMegabytes}
      LoggingConfig: {LogGroup: !Ref HrLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: hr
          TIELINE_TABLE: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-clairvia-sync
            ScheduleExpression: !Ref InboxSchedule
            Input: "{}"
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
                    - prefix: inbox/peoplesoft/

  ClairviaSyncRole:
    Type: AWS::IAM::Role
    Condition: HasClairvia
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref HrPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:DeleteObjectVersion]
                Resource:
                  - !Sub ${Bucket.Arn}/inbox/peoplesoft/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/logins*
                  - !Sub ${Bucket.Arn}/outbox/clairvia/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/inbox/peoplesoft/*
                  - !Sub ${Bucket.Arn}/parked/clairvia-sync/*
                  - !Sub ${Bucket.Arn}/staged/clairvia-release/*
                  - !Sub ${Bucket.Arn}/staged/clairvia-sync/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/archive/clairvia-sync/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/hr/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - archive/clairvia-sync/*
                      - inbox/peoplesoft/*
                      - keys/logins*
                      - outbox/clairvia/*
                      - parked/clairvia-sync/*
                      - staged/clairvia-release/*
                      - staged/clairvia-sync/*
                      - staged/outcomes/hr/*
              - Effect: Allow
                Action: s3:ListBucketVersions
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix: inbox/peoplesoft/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}clairvia-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}clairvia/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}http-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}http/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  ClairviaSyncIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: HasClairvia
    Properties:
      ApiId: !Ref Api
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt ClairviaSync.Arn
      PayloadFormatVersion: "2.0"

  ClairviaSyncRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: HasClairvia
    Properties:
      ApiId: !Ref Api
      RouteKey: POST /clairvia-sync
      Target: !Sub integrations/${ClairviaSyncIntegration}
      AuthorizationType: !If [HasJwt, JWT, NONE]
      AuthorizerId: !If [HasJwt, !Ref ApiAuthorizer, !Ref AWS::NoValue]
      AuthorizationScopes: !If [HasJwt, [!Sub "${JwtScopePrefix}clairvia-sync"], !Ref AWS::NoValue]

  ClairviaSyncApiPermission:
    Type: AWS::Lambda::Permission
    Condition: HasClairvia
    Properties:
      FunctionName: !Ref ClairviaSync
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*/POST/clairvia-sync

  ClairviaSyncPingRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: HasClairvia
    Properties:
      ApiId: !Ref Api
      RouteKey: GET /clairvia-sync
      Target: !Sub integrations/${ClairviaSyncIntegration}
      AuthorizationType: NONE

  ClairviaSyncPingPermission:
    Type: AWS::Lambda::Permission
    Condition: HasClairvia
    Properties:
      FunctionName: !Ref ClairviaSync
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*/GET/clairvia-sync

  ClairviaSyncSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasClairvia
    Properties:
      AlarmDescription: !Sub >-
        clairvia-sync has had no successful run for ${SilenceMinutes} minutes.
        Clairvia schedules staff from old data.
        First run `tieline --stack ${AWS::StackName} run clairvia-sync`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: clairvia-sync}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ClairviaSyncErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasClairvia
    Properties:
      AlarmDescription: !Sub >-
        clairvia-sync crashed, timed out or could not start; its log has the cause.
        Clairvia schedules staff from old data.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref ClairviaSync}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ClairviaSyncThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasClairvia
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling clairvia-sync.
        Clairvia schedules staff from old data.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref ClairviaSync}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- clairvia-release ----------------------------------------------------------------------------------------------

  ClairviaRelease:
    Type: AWS::Serverless::Function
    Condition: HasClairvia
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-clairvia-release
      Description: "Future-dated rows to Clairvia on their day"
      Role: !GetAtt ClairviaReleaseRole.Arn
      Timeout: 900
      MemorySize: 512
      LoggingConfig: {LogGroup: !Ref HrLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: hr
          TIELINE_TABLE: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-clairvia-release
            ScheduleExpression: !Ref InboxSchedule
            Input: "{}"

  ClairviaReleaseRole:
    Type: AWS::IAM::Role
    Condition: HasClairvia
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref HrPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/keys/logins*
                  - !Sub ${Bucket.Arn}/outbox/clairvia/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/parked/clairvia-release/*
                  - !Sub ${Bucket.Arn}/staged/clairvia-release/*
                  - !Sub ${Bucket.Arn}/staged/clairvia-sync/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/staged/outcomes/hr/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - keys/logins*
                      - outbox/clairvia/*
                      - parked/clairvia-release/*
                      - staged/clairvia-release/*
                      - staged/clairvia-sync/*
                      - staged/outcomes/hr/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}clairvia-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}clairvia/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  ClairviaReleaseSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasClairvia
    Properties:
      AlarmDescription: !Sub >-
        clairvia-release has had no successful run for ${SilenceMinutes} minutes.
        Future-dated changes do not reach Clairvia on their day.
        First run `tieline --stack ${AWS::StackName} run clairvia-release`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: clairvia-release}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ClairviaReleaseErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasClairvia
    Properties:
      AlarmDescription: !Sub >-
        clairvia-release crashed, timed out or could not start; its log has the cause.
        Future-dated changes do not reach Clairvia on their day.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref ClairviaRelease}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  ClairviaReleaseThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasClairvia
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling clairvia-release.
        Future-dated changes do not reach Clairvia on their day.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref ClairviaRelease}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- sftp-bridge ---------------------------------------------------------------------------------------------------

  SftpBridge:
    Type: AWS::Serverless::Function
    Condition: HasCustomerSftp
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-sftp-bridge
      Description: "SFTP directories to the inboxes, and outboxes to SFTP directories"
      Role: !GetAtt SftpBridgeRole.Arn
      Timeout: 900
      MemorySize: 512
      EphemeralStorage: {Size: !Ref FileSpaceMegabytes}
      LoggingConfig: {LogGroup: !Ref CustomerLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: customer
          TIELINE_TABLE: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-sftp-bridge
            ScheduleExpression: !Ref SftpSchedule
            Input: "{}"

  SftpBridgeRole:
    Type: AWS::IAM::Role
    Condition: HasCustomerSftp
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref CustomerPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/inbox/pending/*
                  - !Sub ${Bucket.Arn}/keys/logins*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/inbox/ced/*
                  - !Sub ${Bucket.Arn}/inbox/unsubscribe/*
                  - !Sub ${Bucket.Arn}/parked/sftp-bridge/*
                  - !Sub ${Bucket.Arn}/staged/sftp-bridge/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/staged/outcomes/customer/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - inbox/ced/*
                      - inbox/pending/*
                      - inbox/unsubscribe/*
                      - keys/logins*
                      - parked/sftp-bridge/*
                      - staged/outcomes/customer/*
                      - staged/sftp-bridge/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}pgp-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}pgp/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}sftp-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}sftp/*

  SftpBridgeSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomerSftp
    Properties:
      AlarmDescription: !Sub >-
        sftp-bridge has had no successful run for ${SilenceMinutes} minutes.
        Results and opt-outs stay on the SFTP server.
        First run `tieline --stack ${AWS::StackName} run sftp-bridge`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: sftp-bridge}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  SftpBridgeErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomerSftp
    Properties:
      AlarmDescription: !Sub >-
        sftp-bridge crashed, timed out or could not start; its log has the cause.
        Results and opt-outs stay on the SFTP server.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref SftpBridge}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  SftpBridgeThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomerSftp
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling sftp-bridge.
        Results and opt-outs stay on the SFTP server.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref SftpBridge}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- sftp-bridge-hr ------------------------------------------------------------------------------------------------

  SftpBridgeHr:
    Type: AWS::Serverless::Function
    Condition: HasHrSftp
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-sftp-bridge-hr
      Description: "SFTP directories to the inboxes, and outboxes to SFTP directories"
      Role: !GetAtt SftpBridgeHrRole.Arn
      Timeout: 900
      MemorySize: 512
      EphemeralStorage: {Size: !Ref FileSpaceMegabytes}
      LoggingConfig: {LogGroup: !Ref HrLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: hr
          TIELINE_TABLE: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-sftp-bridge-hr
            ScheduleExpression: !Ref SftpSchedule
            Input: "{}"

  SftpBridgeHrRole:
    Type: AWS::IAM::Role
    Condition: HasHrSftp
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref HrPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/archive/sftp-bridge/*
                  - !Sub ${Bucket.Arn}/inbox/hr/*
                  - !Sub ${Bucket.Arn}/inbox/peoplesoft/*
                  - !Sub ${Bucket.Arn}/keys/logins*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/outbox/*
                  - !Sub ${Bucket.Arn}/parked/sftp-bridge-hr/*
                  - !Sub ${Bucket.Arn}/parked/sftp-bridge/*
                  - !Sub ${Bucket.Arn}/staged/sftp-bridge/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/staged/outcomes/hr/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - archive/sftp-bridge/*
                      - inbox/hr/*
                      - inbox/peoplesoft/*
                      - keys/logins*
                      - outbox/*
                      - parked/sftp-bridge-hr/*
                      - parked/sftp-bridge/*
                      - staged/outcomes/hr/*
                      - staged/sftp-bridge/*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}hr-sftp-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}hr-sftp/*
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy-??????
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${SecretPrefix}proxy/*

  SftpBridgeHrSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHrSftp
    Properties:
      AlarmDescription: !Sub >-
        sftp-bridge-hr has had no successful run for ${SilenceMinutes} minutes.
        HR files neither arrive nor leave.
        First run `tieline --stack ${AWS::StackName} run sftp-bridge --hr`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: sftp-bridge-hr}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  SftpBridgeHrErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHrSftp
    Properties:
      AlarmDescription: !Sub >-
        sftp-bridge-hr crashed, timed out or could not start; its log has the cause.
        HR files neither arrive nor leave.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref SftpBridgeHr}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  SftpBridgeHrThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHrSftp
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling sftp-bridge-hr.
        HR files neither arrive nor leave.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref SftpBridgeHr}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- watchdog ------------------------------------------------------------------------------------------------------

  Watchdog:
    Type: AWS::Serverless::Function
    Condition: HasCustomer
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-watchdog
      Description: "Requeues deferred work, folds counts, and measures what waits"
      Role: !GetAtt WatchdogRole.Arn
      Timeout: 120
      MemorySize: 512
      LoggingConfig: {LogGroup: !Ref CustomerLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: customer
          TIELINE_TABLE: !If [IsCustomerRestored, !Ref RestoredCustomerTable, !Ref CustomerTable]
          TIELINE_TOPOLOGY: >-
            {"queues":[["link","link-channels"],["send-urgent","responsys-send"],["send-bulk","responsys-send"],["contact","pending-file"],["contact-jobs","customer-contact"]],"inboxes":["inbox/ced/","inbox/pending/","inbox/unsubscribe/"]}
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-watchdog
            ScheduleExpression: rate(1 minute)
            Input: "{}"

  WatchdogRole:
    Type: AWS::IAM::Role
    Condition: HasCustomer
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref CustomerPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/deferred/*
                  - !Sub ${Bucket.Arn}/outcomes/customer/*
                  - !Sub ${Bucket.Arn}/parked/watchdog/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/customer/*
                  - !Sub ${Bucket.Arn}/staged/watchdog/*
              - Effect: Allow
                Action: [s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/parked/customer-contact/*
                  - !Sub ${Bucket.Arn}/parked/link-channels/*
                  - !Sub ${Bucket.Arn}/parked/pending-file/*
                  - !Sub ${Bucket.Arn}/parked/responsys-send/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - deferred/*
                      - inbox/ced/*
                      - inbox/pending/*
                      - inbox/unsubscribe/*
                      - outcomes/customer/*
                      - parked/customer-contact/*
                      - parked/link-channels/*
                      - parked/pending-file/*
                      - parked/responsys-send/*
                      - parked/watchdog/*
                      - staged/outcomes/customer/*
                      - staged/watchdog/*
              - Effect: Allow
                Action: [sqs:SendMessage*]
                Resource:
                  - !GetAtt ContactQueue.Arn
                  - !GetAtt ContactJobsQueue.Arn
                  - !GetAtt LinkQueue.Arn
                  - !GetAtt SendBulkQueue.Arn
                  - !GetAtt SendUrgentQueue.Arn
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage*, sqs:ChangeMessageVisibility*, sqs:GetQueueAttributes]
                Resource:
                  - !GetAtt ContactDeadLetters.Arn
                  - !GetAtt ContactJobsDeadLetters.Arn
                  - !GetAtt LinkDeadLetters.Arn
                  - !GetAtt SendBulkDeadLetters.Arn
                  - !GetAtt SendUrgentDeadLetters.Arn

  WatchdogSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        watchdog has had no successful run for ${SilenceMinutes} minutes.
        Deferred notices are not sent, and the alarms on waiting and parked work get no data.
        First run `tieline --stack ${AWS::StackName} run watchdog`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: watchdog}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  WatchdogErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        watchdog crashed, timed out or could not start; its log has the cause.
        Deferred notices are not sent, and the alarms on waiting and parked work get no data.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref Watchdog}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  WatchdogThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasCustomer
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling watchdog.
        Deferred notices are not sent, and the alarms on waiting and parked work get no data.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref Watchdog}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  # ---- watchdog-hr ---------------------------------------------------------------------------------------------------

  WatchdogHr:
    Type: AWS::Serverless::Function
    Condition: HasHr
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-watchdog-hr
      Description: "Requeues deferred work, folds counts, and measures what waits"
      Role: !GetAtt WatchdogHrRole.Arn
      Timeout: 120
      MemorySize: 512
      LoggingConfig: {LogGroup: !Ref HrLogs}
      Environment:
        Variables:
          TIELINE_FAMILY: hr
          TIELINE_TABLE: !If [IsHrRestored, !Ref RestoredHrTable, !Ref HrTable]
          TIELINE_TOPOLOGY: >-
            {"queues":[],"inboxes":["inbox/hr/","inbox/peoplesoft/"]}
      Events:
        Schedule:
          Type: ScheduleV2
          Properties:
            Name: !Sub ${AWS::StackName}-watchdog-hr
            ScheduleExpression: rate(1 minute)
            Input: "{}"

  WatchdogHrRole:
    Type: AWS::IAM::Role
    Condition: HasHr
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref CommonPolicy, !Ref HrPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub ${Bucket.Arn}/outcomes/hr/*
                  - !Sub ${Bucket.Arn}/parked/watchdog/*
                  - !Sub ${Bucket.Arn}/staged/outcomes/hr/*
                  - !Sub ${Bucket.Arn}/staged/watchdog/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition:
                  StringLike:
                    s3:prefix:
                      - inbox/hr/*
                      - inbox/peoplesoft/*
                      - outcomes/hr/*
                      - parked/watchdog/*
                      - staged/outcomes/hr/*
                      - staged/watchdog/*

  WatchdogHrSilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHr
    Properties:
      AlarmDescription: !Sub >-
        watchdog-hr has had no successful run for ${SilenceMinutes} minutes.
        The alarms on waiting and parked HR work get no data.
        First run `tieline --stack ${AWS::StackName} run watchdog --hr`.
      Namespace: tieline
      MetricName: Succeeded
      Dimensions:
        - {Name: Function, Value: watchdog-hr}
        - {Name: Stack, Value: !Ref AWS::StackName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: !Ref SilenceMinutes
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  WatchdogHrErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHr
    Properties:
      AlarmDescription: !Sub >-
        watchdog-hr crashed, timed out or could not start; its log has the cause.
        The alarms on waiting and parked HR work get no data.
        First run `tieline --stack ${AWS::StackName} status`.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref WatchdogHr}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

  WatchdogHrThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHr
    Properties:
      AlarmDescription: !Sub >-
        Lambda is throttling watchdog-hr.
        The alarms on waiting and parked HR work get no data.
        First run `tieline --stack ${AWS::StackName} check --connect`.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions:
        - {Name: FunctionName, Value: !Ref WatchdogHr}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]
      OKActions: [!Ref AlarmTopic]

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
  NmsUploadFunction: {Condition: HasNotices, Value: !Ref NmsUpload}
  CcbUploadFunction: {Condition: HasNotices, Value: !Ref CcbUpload}
  LinkChannelsFunction: {Condition: HasNotices, Value: !Ref LinkChannels}
  ResponsysSendFunction: {Condition: HasNotices, Value: !Ref ResponsysSend}
  PendingFileFunction: {Condition: HasNotices, Value: !Ref PendingFile}
  CedDispatchFunction: {Condition: HasCustomer, Value: !Ref CedDispatch}
  CustomerContactFunction: {Condition: HasCustomer, Value: !Ref CustomerContact}
  UnsubscribeFunction: {Condition: HasCustomer, Value: !Ref Unsubscribe}
  HcmObjectChangesFunction: {Condition: HasHcm, Value: !Ref HcmObjectChanges}
  HcmAtomFunction: {Condition: HasHcm, Value: !Ref HcmAtom}
  HrExtractFunction: {Condition: HasDirectory, Value: !Ref HrExtract}
  DirectoryImportFunction: {Condition: HasDirectory, Value: !Ref DirectoryImport}
  ClairviaSyncFunction: {Condition: HasClairvia, Value: !Ref ClairviaSync}
  ClairviaReleaseFunction: {Condition: HasClairvia, Value: !Ref ClairviaRelease}
  SftpBridgeFunction: {Condition: HasCustomerSftp, Value: !Ref SftpBridge}
  SftpBridgeHrFunction: {Condition: HasHrSftp, Value: !Ref SftpBridgeHr}
  WatchdogFunction: {Condition: HasCustomer, Value: !Ref Watchdog}
  WatchdogHrFunction: {Condition: HasHr, Value: !Ref WatchdogHr}
