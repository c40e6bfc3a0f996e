//! DynamoDB, for the few expressions that tieline sends.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Bill, list, text};

type Key = (String, String);

#[derive(Default)]
pub struct Table {
    /// Each item as JSON, and the size that DynamoDB would give it.
    items: BTreeMap<Key, (String, u64)>,
    writes: HashMap<Key, u64>,
}

fn get_key(item: &Value) -> Key {
    (text(&item["pk"]["S"]).into(), text(&item["sk"]["S"]).into())
}

/// Names count too, and a number takes a byte for every two digits, and one more.
fn get_item_size(item: &Value) -> u64 {
    let size = |value: &Value| value["S"].as_str().map_or(text(&value["N"]).len().div_ceil(2) + 1, str::len);
    item.as_object().into_iter().flatten().map(|(name, value)| (name.len() + size(value)) as u64).sum()
}

fn read_units(bytes: u64) -> u64 {
    bytes.div_ceil(4096).max(1)
}

impl Table {
    pub fn call(&mut self, operation: &str, request: Value, bill: &mut Bill) -> Result<(StatusCode, Value)> {
        let reply = match operation {
            "PutItem" | "DeleteItem" => return self.write(&request, bill),
            "BatchWriteItem" => {
                for write in list(&request["RequestItems"]["table"]) {
                    self.write(write.get("PutRequest").unwrap_or(&write["DeleteRequest"]), bill)?;
                }
                json!({})
            }
            "BatchExecuteStatement" => {
                let execute = |statement| self.execute_statement(statement, bill);
                json!({ "Responses": list(&request["Statements"]).iter().map(execute).collect::<Result<Value>>()? })
            }
            "BatchGetItem" => {
                let mut items = Vec::<Value>::new();
                for key in list(&request["RequestItems"]["table"]["Keys"]) {
                    let found = self.items.get(&get_key(key));
                    bill.read_units += read_units(found.map_or(0, |(_, size)| *size));
                    items.extend(found.map(|(item, _)| serde_json::from_str::<Value>(item)).transpose()?);
                }
                json!({ "Responses": { "table": items } })
            }
            "Query" => self.query(&request, bill)?,
            _ => bail!("DynamoDB's {operation} is not implemented"),
        };
        Ok((StatusCode::OK, reply))
    }

    pub fn take_busiest(&mut self) -> Option<(u64, String)> {
        self.writes.drain().map(|((partition, _), writes)| (writes, partition)).max()
    }

    /// A write is billed by the larger of the old and the new item, even if its condition fails.
    fn write(&mut self, request: &Value, bill: &mut Bill) -> Result<(StatusCode, Value)> {
        let new = request.get("Item");
        let (key, size) = (get_key(new.unwrap_or(&request["Key"])), new.map_or(0, get_item_size));
        let old = self.items.get(&key);
        bill.write_units += size.max(old.map_or(0, |(_, size)| *size)).div_ceil(1024).max(1);
        *self.writes.entry(key.clone()).or_default() += 1;
        let old: Value = old.map_or(Ok(Value::Null), |(item, _)| serde_json::from_str(item))?;
        let holds = match text(&request["ConditionExpression"]) {
            "" => true,
            "attribute_not_exists(pk)" => old.is_null(),
            "ver = :old" => old["ver"] == request["ExpressionAttributeValues"][":old"],
            other => bail!("the condition `{other}` is not implemented"),
        };
        if !holds {
            return Ok((StatusCode::BAD_REQUEST, json!({ "__type": "ConditionalCheckFailedException", "Item": old })));
        }
        match new {
            Some(item) => self.items.insert(key, (item.to_string(), size)),
            None => self.items.remove(&key),
        };
        Ok((StatusCode::OK, json!({})))
    }

    /// Executes an `INSERT` or an `UPDATE` as the conditional put that it stands for.
    fn execute_statement(&mut self, statement: &Value, bill: &mut Bill) -> Result<Value> {
        let (is_insert, parameters) = (text(&statement["Statement"]).starts_with("INSERT"), &statement["Parameters"]);
        let has_ttl = parameters[2].get("N").is_some();
        let mut parameters = list(parameters).iter().cloned();
        let names = ["v", "ver", "ttl", "pk", "sk"].into_iter().filter(|&name| has_ttl || name != "ttl");
        let mut request = Value::default();
        request["Item"] = names.zip(&mut parameters).collect();
        request["ConditionExpression"] = if is_insert { "attribute_not_exists(pk)" } else { "ver = :old" }.into();
        request["ExpressionAttributeValues"][":old"] = parameters.next().into();
        Ok(match self.write(&request, bill)?.0 {
            StatusCode::OK => json!({}),
            _ => json!({ "Error": { "Code": if is_insert { "DuplicateItem" } else { "ConditionalCheckFailed" } } }),
        })
    }

    fn query(&self, request: &Value, bill: &mut Bill) -> Result<Value> {
        let values = &request["ExpressionAttributeValues"];
        let (partition, prefix) = (text(&values[":pk"]["S"]), text(&values[":prefix"]["S"]));
        let (_, after) = get_key(&request["ExclusiveStartKey"]);
        let found: Vec<_> = (self.items.range((partition.to_owned(), prefix.max(&after).to_owned())..))
            .take_while(|((pk, sk), _)| pk == partition && sk.starts_with(prefix))
            .filter(|((_, sk), _)| *sk != after)
            .take(request["Limit"].as_u64().map_or(usize::MAX, |limit| limit as usize))
            .collect();
        bill.read_units += read_units(found.iter().map(|(_, (_, size))| size).sum());
        let items = found.iter().map(|(_, (item, _))| serde_json::from_str(item)).collect::<Result<Vec<Value>, _>>()?;
        Ok(json!({ "Items": items }))
    }
}
