//! SQS, over the local queues. A receive from an empty queue returns at once.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tieline_shared::platform::Handle;

use super::{Services, list, text};

pub async fn call(services: &Services, operation: &str, request: &Value) -> Result<Value> {
    let (queues, entries) = (&services.platform.queues, list(&request["Entries"]));
    let queue = text(&request["QueueUrl"]).rsplit('/').next().unwrap_or_default();
    let handles: Vec<Handle> = entries.iter().map(|entry| Handle(text(&entry["ReceiptHandle"]).into())).collect();
    let hold = |holder: &Value| Duration::from_secs(holder["VisibilityTimeout"].as_u64().unwrap_or(0));
    let done: Value = entries.iter().map(|entry| json!({ "Id": entry["Id"] })).collect();
    let (mut reply, mut bytes) = (json!({ "Successful": done, "Failed": [] }), 0);
    match operation {
        "SendMessageBatch" => {
            let bodies: Vec<String> = entries.iter().map(|entry| text(&entry["MessageBody"]).into()).collect();
            bytes = bodies.iter().map(String::len).sum();
            queues
                .send(queue, bodies, Duration::from_secs(request["Entries"][0]["DelaySeconds"].as_u64().unwrap_or(0)))
                .await
                .into_iter()
                .collect::<Result<(), _>>()?;
        }
        "ReceiveMessage" => {
            let max_count = request["MaxNumberOfMessages"].as_u64().unwrap_or(1) as usize;
            let messages = queues.receive(queue, max_count, hold(request)).await?;
            bytes = messages.iter().map(|message| message.body.len()).sum();
            let messages = messages.into_iter().map(
                |message| json!({ "MessageId": message.id, "ReceiptHandle": message.handle.0, "Body": message.body }),
            );
            reply = json!({ "Messages": messages.collect::<Value>() });
        }
        "ChangeMessageVisibilityBatch" => queues.hold(queue, &handles, hold(&request["Entries"][0])).await?,
        "DeleteMessageBatch" => queues.delete(queue, &handles).await?,
        "GetQueueAttributes" => {
            let depth = queues.depth(queue).await?;
            reply = json!({ "Attributes": {
                "ApproximateNumberOfMessages": depth.visible.to_string(),
                "ApproximateNumberOfMessagesNotVisible": depth.held.to_string(),
                "ApproximateNumberOfMessagesDelayed": depth.delayed.to_string(),
            }});
        }
        _ => bail!("SQS's {operation} is not implemented"),
    }
    services.bill.lock().add_queue_request(bytes);
    Ok(reply)
}
