//! A job's request, and the files that answer it.

use std::io::{self, BufWriter, Cursor, Write};

use axum::body::Bytes;
use jiff::Timestamp;
use serde_json::Value;
use zip::{ZipWriter, write::SimpleFileOptions};

#[derive(Default)]
pub(super) struct Query {
    after: Option<Timestamp>,
    through: Option<Timestamp>,
    objects: Option<Vec<String>>,
    projection: Value,
}

impl Query {
    pub fn parse(request: &Value) -> Option<Self> {
        let parameters = &request["requestParameters"];
        let fixed = [
            (&request["jobDefinitionName"], "AsyncDataExtraction"),
            (&request["serviceName"], "boss"),
            (&parameters["boss.module"], "oraHcmHrCoreEvents"),
            (&parameters["boss.resource.name"], "objectChangeExtracts"),
            (&parameters["boss.resource.version"], "v1"),
            (&parameters["boss.outputFormat"], "json"),
        ];
        fixed.iter().all(|(actual, expected)| *actual == *expected).then_some(())?;
        let projection: Value = serde_json::from_str(parameters["boss.advancedQuery"].as_str()?).ok()?;
        let mut query = Self::default();
        let quoted = |text: &str| Some(text.trim().strip_prefix('\'')?.strip_suffix('\'')?.to_owned());
        for clause in projection["collection"]["filter"].as_str()?.split(" and ") {
            match clause.splitn(3, ' ').collect::<Vec<_>>()[..] {
                ["timeCreated", ">", time] => query.after = Some(quoted(time)?.parse().ok()?),
                ["timeCreated", "<=", time] => query.through = Some(quoted(time)?.parse().ok()?),
                ["sourceObjectName", "in", list] => {
                    let names = list.strip_prefix('(')?.strip_suffix(')')?.split(',');
                    query.objects = Some(names.map(quoted).collect::<Option<_>>()?);
                }
                _ => return None,
            }
        }
        Some(Self { projection, ..query })
    }

    pub fn covers(&self, at: Timestamp, object: &str) -> bool {
        self.after.is_none_or(|after| at > after)
            && self.through.is_none_or(|through| at <= through)
            && self.objects.as_ref().is_none_or(|objects| objects.iter().any(|name| name == object))
    }

    /// Zips the rows as they come, with only the fields that were asked for.
    pub fn build_files(&self, rows: impl Iterator<Item = Value>, rows_per_file: usize) -> io::Result<Vec<Bytes>> {
        let (mut rows, mut files) = (rows.peekable(), Vec::new());
        while files.is_empty() || rows.peek().is_some() {
            let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
            zip.start_file("result.json", SimpleFileOptions::default().compression_level(Some(2)))?;
            let mut json = BufWriter::new(&mut zip);
            json.write_all(b"{\"items\":[")?;
            for (index, mut row) in rows.by_ref().take(rows_per_file).enumerate() {
                project(&mut row, &self.projection);
                json.write_all(if index == 0 { b"\n" } else { b",\n" })?;
                serde_json::to_writer(&mut json, &row)?;
            }
            json.write_all(b"]}")?;
            json.flush()?;
            drop(json);
            files.push(zip.finish()?.into_inner().into());
        }
        Ok(files)
    }
}

fn project(value: &mut Value, projection: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| project(item, projection)),
        Value::Object(members) => members.retain(|name, member| {
            let nested = if name == "items" { Some(projection) } else { projection["accessors"].get(name) };
            nested.map(|projection| project(member, projection)).is_some()
                || projection["fields"].as_array().is_some_and(|fields| fields.iter().any(|field| field == name))
        }),
        _ => {}
    }
}
