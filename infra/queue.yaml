{# The resources of `queue`, which triggers `function`. They have no condition, so no parameter deletes a message. #}
{% from "alarm.yaml" import alarm %}
{% set queue_id = queue.name | logical_id %}
  {{ queue_id }}Queue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-{{ queue.name }}
      {# AWS's advice, which leaves time to retry a throttled invocation. A running worker's heartbeat shortens it. #}
      VisibilityTimeout: {{ 6 * function.size.timeout_seconds + queue.batching_window_seconds }}
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt {{ queue_id }}DeadLetters.Arn, maxReceiveCount: {{ max_receives }}}

  {{ queue_id }}DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub ${AWS::StackName}-{{ queue.name }}-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

{{ alarm(queue_id ~ "AgeAlarm", none, "The " ~ queue.name ~ " queue is behind. " ~ function.impact, "status",
         ["AWS/SQS", "ApproximateAgeOfOldestMessage"], {"QueueName": "!GetAtt " ~ queue_id ~ "Queue.QueueName"},
         period_count=2, threshold=queue.max_age_seconds or "!Ref WaitingAlarmSeconds") }}
{{ alarm(queue_id ~ "DeadLettersAlarm", none,
         "Messages in " ~ queue.name ~ " failed " ~ max_receives ~ " times. " ~ function.impact, "status",
         ["AWS/SQS", "ApproximateNumberOfMessagesVisible"], {"QueueName": "!GetAtt " ~ queue_id ~ "DeadLetters.QueueName"}) }}
