"""A Python function that starts as ours do: it builds its clients, reads its settings and looks for pauses."""

import os

import boto3
from aws_lambda_powertools import Logger
from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType
from aws_lambda_powertools.utilities.typing import LambdaContext
from awslambdaric.__main__ import main

logger = Logger(service="peer")
processor = BatchProcessor(EventType.SQS)
s3, dynamodb, sqs = boto3.client("s3"), boto3.client("dynamodb"), boto3.client("sqs")


def handler(event: dict[str, list[dict[str, object]]], _context: LambdaContext) -> object:
    s3.get_object(Bucket=os.environ["TIELINE_BUCKET"], Key="config/current.json")["Body"].read()
    pauses = {":pk": {"S": "pause"}}
    dynamodb.query(
        TableName=os.environ["TIELINE_TABLE"], KeyConditionExpression="pk = :pk", ExpressionAttributeValues=pauses
    )
    with processor(event["Records"], lambda record: logger.info("record", id=record.message_id)):
        processor.process()
    return processor.response()


if __name__ == "__main__":
    main(["awslambdaric", "__main__.handler"])
