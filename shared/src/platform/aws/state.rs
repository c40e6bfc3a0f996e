use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::{RetryPartition, TokenBucket};
use aws_sdk_dynamodb::error::BuildError;
use aws_sdk_dynamodb::operation::delete_item::DeleteItemError;
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use aws_sdk_dynamodb::types::ReturnValuesOnConditionCheckFailure::AllOld;
use aws_sdk_dynamodb::types::{AttributeValue, DeleteRequest, KeysAndAttributes, PutRequest, WriteRequest};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::Lazy;
use super::failure::failed;
use super::statements::{StatementResult, build_statement, classify_responses};
use super::throttling::{ThrottleBackoff, retry_throttled};
use crate::platform::{Change, Condition, Error, Item, Key, Range, Result, State, Version, Write, WriteResult, limits};

const READ: &str = "read the state table";
const WRITE: &str = "write to the state table";

/// BatchGetItem's limit.
const KEYS_PER_GET: usize = 100;
const PARALLEL_GETS: usize = 20;
/// The limit across all batches: each write uses a socket, and Lambda allows 1,024 open files.
const PARALLEL_WRITES: usize = 128;
/// The limit for one caller's batches.
const PARALLEL_BATCHES: usize = 32;
/// The limit of BatchWriteItem and of BatchExecuteStatement.
const WRITES_PER_CALL: usize = 25;
/// The largest value in a batched write. Keeps a call under DynamoDB's 16 MB even if every character is escaped.
const MAX_BATCHED_VALUE_BYTES: usize = 64 * 1024;

type Attributes = HashMap<String, AttributeValue>;

#[derive(Clone)]
pub struct Table {
    client: Arc<Lazy<Client>>,
    name: String,
    sockets: Arc<Semaphore>,
}

/// Builds a client without the SDK's retry quota, which one burst of failed writes would exhaust for all the others.
/// `PARALLEL_WRITES` and the backoff bound the load instead.
pub fn build_client(config: &SdkConfig) -> Client {
    let partition = RetryPartition::custom("state").token_bucket(TokenBucket::unlimited()).build();
    Client::from_conf(aws_sdk_dynamodb::config::Builder::from(config).retry_partition(partition).build())
}

#[async_trait]
impl State for Table {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Option<Item>>> {
        keys.iter().try_for_each(limits::check_key)?;
        // DynamoDB rejects a batch with duplicate keys.
        let distinct = Vec::from_iter(keys.iter().collect::<HashSet<_>>());
        let calls: Vec<_> = distinct.chunks(KEYS_PER_GET).map(|keys| self.get_batch(keys)).collect();
        let items = stream::iter(calls).buffer_unordered(PARALLEL_GETS).try_concat().await?;
        let by_key: HashMap<_, _> = items.iter().map(|item| (&item.key, item)).collect();
        Ok(keys.iter().map(|key| by_key.get(key).copied().cloned()).collect())
    }

    async fn write(&self, writes: Vec<Write>) -> Result<Vec<WriteResult>> {
        limits::check_writes(&writes)?;
        // Spawn a task: a caller that stopped polling would hold sockets that its next write needs, and deadlock.
        let table = self.clone();
        tokio::spawn(async move { table.write_all(writes).await })
            .await
            .map_err(|stopped| Error::failed(WRITE, stopped))?
    }

    async fn range(&self, range: Range) -> Result<Vec<Item>> {
        limits::check_range(&range)?;
        // DynamoDB rejects a start key outside the prefix.
        if !range.start().starts_with(&range.prefix) {
            return Ok(Vec::new());
        }
        let after = range.after.filter(|after| !after.is_empty() && after.starts_with(&range.prefix));
        let mut start_key = after.map(|after| build_key_attributes(&Key::new(&range.partition, after)));
        let query = self.client.query().table_name(&self.name).consistent_read(true);
        let query = query.expression_attribute_values(":pk", AttributeValue::S(range.partition));
        let query = if range.prefix.is_empty() {
            query.key_condition_expression("pk = :pk")
        } else {
            query
                .key_condition_expression("pk = :pk AND begins_with(sk, :prefix)")
                .expression_attribute_values(":prefix", AttributeValue::S(range.prefix))
        };
        let mut items = Vec::new();
        while items.len() < range.limit {
            let page = query.clone().set_limit((range.limit - items.len()).try_into().ok());
            let page = page.set_exclusive_start_key(start_key);
            let page = retry_throttled(|| page.clone().send()).await.map_err(|error| failed(READ, &error))?;
            for attributes in page.items.unwrap_or_default() {
                items.push(parse_item(attributes)?);
            }
            start_key = page.last_evaluated_key.filter(|key| !key.is_empty());
            if start_key.is_none() {
                break;
            }
        }
        Ok(items)
    }
}

impl Table {
    pub fn new(client: Lazy<Client>, name: String) -> Self {
        Self { client: client.into(), name, sockets: Semaphore::new(PARALLEL_WRITES).into() }
    }

    async fn write_all(&self, writes: Vec<Write>) -> Result<Vec<WriteResult>> {
        let mut results = vec![WriteResult::Applied; writes.len()];
        let (mut unconditional, mut conditional, mut individual) = (Vec::new(), Vec::new(), Vec::new());
        for (write, result) in writes.iter().zip(&mut results) {
            match (&write.change, write.condition) {
                (Change::Put { value, .. }, _) if value.len() > MAX_BATCHED_VALUE_BYTES => {
                    individual.push((write, result))
                }
                (_, Condition::Always) => unconditional.push(write),
                (Change::Put { .. }, _) if writes.len() > 1 => conditional.push((write, result)),
                _ => individual.push((write, result)),
            }
        }
        let unconditional = unconditional.chunks(WRITES_PER_CALL).map(|writes| self.write_batch(writes).boxed());
        let conditional = conditional.chunks_mut(WRITES_PER_CALL).map(|writes| self.execute_statements(writes).boxed());
        let calls: Vec<_> = unconditional.chain(conditional).collect();
        let calls = stream::iter(calls).buffer_unordered(PARALLEL_BATCHES).try_collect::<()>();
        futures::future::try_join(calls, self.write_individually(individual)).await?;
        Ok(results)
    }

    async fn write_individually(&self, writes: Vec<(&Write, &mut WriteResult)>) -> Result<()> {
        let calls = stream::iter(writes).map(Ok).try_for_each_concurrent(PARALLEL_WRITES, |(write, result)| {
            Box::pin(async move { self.write_one(write).await.map(|outcome| *result = outcome) })
        });
        calls.boxed().await
    }

    /// Executes conditional puts in one request. A put that it leaves undecided, for whatever reason, is repeated
    /// alone, which recognises an earlier attempt by its version, and retries or reports the error.
    async fn execute_statements(&self, writes: &mut [(&Write, &mut WriteResult)]) -> Result<()> {
        let statements = writes.iter().map(|(write, _)| build_statement(&self.name, write)).collect();
        let socket = self.sockets.acquire().await;
        let reply = self.client.batch_execute_statement().set_statements(statements).send().await;
        drop(socket);
        let responses = reply.ok().and_then(|reply| reply.responses).unwrap_or_default();
        let (mut conflicts, mut undecided) = (Vec::new(), Vec::new());
        for (statement_result, (write, result)) in classify_responses(&responses, writes.len()).into_iter().zip(writes)
        {
            match statement_result {
                StatementResult::Applied => {}
                StatementResult::ConditionFailed => conflicts.push((*write, &mut **result)),
                StatementResult::Undecided => undecided.push((*write, &mut **result)),
            }
        }
        let keys: Vec<Key> = conflicts.iter().map(|(write, _)| write.key.clone()).collect();
        for (item, (write, result)) in self.get(&keys).await?.into_iter().zip(conflicts) {
            *result = WriteResult::after_failed_condition(&write.change, item);
        }
        self.write_individually(undecided).await
    }

    async fn write_batch(&self, writes: &[&Write]) -> Result<()> {
        let request = |Write { key, change, .. }: &&Write| {
            let (request, attributes) = (WriteRequest::builder(), Some(build_write_attributes(key, change)));
            Ok(match change {
                Change::Put { .. } => request.put_request(PutRequest::builder().set_item(attributes).build()?),
                Change::Delete => request.delete_request(DeleteRequest::builder().set_key(attributes).build()?),
            }
            .build())
        };
        let requests: std::result::Result<Vec<_>, BuildError> = writes.iter().map(request).collect();
        let mut pending = requests.map_err(|error| Error::failed(WRITE, error))?;
        let _socket = self.sockets.acquire().await;
        let mut backoff = ThrottleBackoff::new();
        loop {
            let requested_count = pending.len();
            let request = self.client.batch_write_item().request_items(&self.name, pending);
            let reply = retry_throttled(|| request.clone().send()).await;
            let unprocessed = reply.map_err(|error| failed(WRITE, &error))?.unprocessed_items;
            pending = unprocessed.into_iter().flat_map(HashMap::into_values).flatten().collect();
            if pending.is_empty() {
                return Ok(());
            }
            if !backoff.wait_for_retry(pending.len() < requested_count).await {
                return Err(Error::failed(WRITE, "BatchWriteItem repeatedly returned all items as unprocessed"));
            }
        }
    }

    async fn get_batch(&self, keys: &[&Key]) -> Result<Vec<Item>> {
        let mut pending: Vec<_> = keys.iter().map(|key| build_key_attributes(key)).collect();
        let mut items = Vec::new();
        let mut backoff = ThrottleBackoff::new();
        loop {
            let requested_count = pending.len();
            let request = KeysAndAttributes::builder().set_keys(Some(pending)).consistent_read(true).build();
            let request = request.map_err(|error| Error::failed(READ, error))?;
            let request = self.client.batch_get_item().request_items(&self.name, request);
            let reply = retry_throttled(|| request.clone().send()).await;
            let reply = reply.map_err(|error| failed(READ, &error))?;
            for attributes in reply.responses.into_iter().flat_map(HashMap::into_values).flatten() {
                items.push(parse_item(attributes)?);
            }
            pending = reply
                .unprocessed_keys
                .into_iter()
                .flat_map(HashMap::into_values)
                .flat_map(|unprocessed| unprocessed.keys)
                .collect();
            if pending.is_empty() {
                return Ok(items);
            }
            if !backoff.wait_for_retry(pending.len() < requested_count).await {
                return Err(Error::failed(READ, "BatchGetItem repeatedly returned all keys as unprocessed"));
            }
        }
    }

    async fn write_one(&self, Write { key, condition, change }: &Write) -> Result<WriteResult> {
        let _socket = self.sockets.acquire().await;
        let (expression, values) = match *condition {
            Condition::Always => (None, None),
            Condition::Absent => (Some("attribute_not_exists(pk)".into()), None),
            Condition::Is(Version(old)) => (Some("ver = :old".into()), Some([(":old".into(), to_number(old))].into())),
        };
        let attributes = build_write_attributes(key, change);
        let found = match change {
            Change::Put { .. } => {
                let put = self.client.put_item().table_name(&self.name).set_item(Some(attributes));
                let put = put.set_condition_expression(expression).set_expression_attribute_values(values);
                let put = put.return_values_on_condition_check_failure(AllOld);
                let Err(error) = retry_throttled(|| put.clone().send()).await else {
                    return Ok(WriteResult::Applied);
                };
                match error.as_service_error() {
                    Some(PutItemError::ConditionalCheckFailedException(exception)) => exception.item.clone(),
                    _ => return Err(failed(WRITE, &error)),
                }
            }
            Change::Delete => {
                let delete = self.client.delete_item().table_name(&self.name).set_key(Some(attributes));
                let delete = delete.set_condition_expression(expression).set_expression_attribute_values(values);
                let delete = delete.return_values_on_condition_check_failure(AllOld);
                let Err(error) = retry_throttled(|| delete.clone().send()).await else {
                    return Ok(WriteResult::Applied);
                };
                match error.as_service_error() {
                    Some(DeleteItemError::ConditionalCheckFailedException(exception)) => exception.item.clone(),
                    _ => return Err(failed(WRITE, &error)),
                }
            }
        };
        let found = found.filter(|attributes| !attributes.is_empty()).map(parse_item).transpose()?;
        Ok(WriteResult::after_failed_condition(change, found))
    }
}

/// Returns the full item for a put, or only its key for a delete.
fn build_write_attributes(key: &Key, change: &Change) -> Attributes {
    let mut attributes = build_key_attributes(key);
    if let Change::Put { value, version, expires } = change {
        attributes.extend([("v".into(), AttributeValue::S(value.clone())), ("ver".into(), to_number(version.0))]);
        attributes.extend(expires.map(|instant| ("ttl".into(), to_number(instant.as_second()))));
    }
    attributes
}

pub(super) fn to_number(value: i64) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

fn build_key_attributes(key: &Key) -> Attributes {
    [("pk".into(), AttributeValue::S(key.partition.clone())), ("sk".into(), AttributeValue::S(key.sort.clone()))].into()
}

fn parse_item(mut attributes: Attributes) -> Result<Item> {
    let build_error =
        |name: &str| Error::failed(READ, format!("an item's attribute {name} is missing or of the wrong type"));
    let mut take_attribute = |name: &str| match attributes.remove(name) {
        Some(AttributeValue::S(text) | AttributeValue::N(text)) => Ok(text),
        _ => Err(build_error(name)),
    };
    Ok(Item {
        key: Key::new(take_attribute("pk")?, take_attribute("sk")?),
        value: take_attribute("v")?,
        version: Version(take_attribute("ver")?.parse().map_err(|_| build_error("ver"))?),
    })
}
