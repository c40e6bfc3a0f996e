//! `MYC_CSS_PARAM_VIO_TEXT`, in each dialect.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tieline_shared::formats::text::parse_integer;
use tieline_shared::io::database::Source;
use tieline_shared::io::sql::{Database, Dialect, Param, Rows, count_bytes};
use tieline_shared::runtime::{Result, Run};

use crate::UploadError;

const PAGE_ROWS: usize = 2000;
const PAGE_BYTES: usize = 8 << 20;

/// Oracle's limit on an `IN` list.
const MAX_LISTED: usize = 1000;

/// A table's name, perhaps with its schema. It goes into SQL, so it can hold nothing else.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct TableName(String);

impl Default for TableName {
    fn default() -> Self {
        Self("MYC_CSS_PARAM_VIO_TEXT".into())
    }
}

impl TryFrom<String> for TableName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.$#".contains(c));
        is_name.then_some(Self(name)).ok_or("a table's name has only letters, digits and _ . $ #")
    }
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    #[serde(rename = "violationId")]
    pub id: i64,
    pub text: String,
    pub inserted: Timestamp,
}

/// `CSS_NOTIFIED`. Of rows that share an id, the greatest flag goes to all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flag {
    Done,
    Error,
    New,
}

pub struct Table<'a> {
    source: &'a Source,
    database: Box<dyn Database>,
    name: &'a str,
    /// A row's age in seconds. The database works it out, since `INSERT_TIME` is in its zone and not ours.
    age: &'static str,
}

impl<'a> Table<'a> {
    pub async fn open(run: &Run, source: &'a Source, name: &'a TableName) -> Result<Self> {
        let mut table = Self { source, database: source.connect(run).await?, name: &name.0, age: "0" };
        let columns = table.query(&format!("SELECT * FROM {} WHERE 1 = 0", name.0), &[]).await?.columns;
        if columns.iter().any(|column| column.eq_ignore_ascii_case("INSERT_TIME")) {
            table.age = match table.database.dialect() {
                Dialect::Oracle => "ROUND((SYSDATE - CAST(INSERT_TIME AS DATE)) * 86400)",
                // A column that holds only the day says nothing of the hour, so it counts from that day's end.
                Dialect::Postgres => {
                    "ROUND(EXTRACT(EPOCH FROM LOCALTIMESTAMP - CAST(INSERT_TIME AS timestamp))) \
                     - CASE WHEN pg_typeof(INSERT_TIME) = CAST('date' AS regtype) THEN 86400 ELSE 0 END"
                }
                Dialect::Sqlite => "unixepoch() - unixepoch(INSERT_TIME, 'auto')",
            };
        }
        Ok(table)
    }

    /// The next new rows, by id. Rows that share an id are never split between pages.
    pub async fn page(&self, run: &Run, after: Option<i64>) -> Result<Vec<Row>> {
        self.page_flagged(run, 'N', after).await
    }

    pub async fn page_flagged(&self, run: &Run, flag: char, after: Option<i64>) -> Result<Vec<Row>> {
        let limit = self.database.dialect().limit(PAGE_ROWS);
        let condition = format!("> :1 ORDER BY PARAM_VIO_ID {limit}");
        let (mut rows, is_full) = self.read_rows(run, flag, &condition, after.unwrap_or(i64::MIN), PAGE_BYTES).await?;
        if let Some(last) = rows.last().map(|row| row.id).filter(|_| is_full) {
            rows.retain(|row| row.id != last);
            rows.extend(self.read_rows(run, flag, "= :1", last, usize::MAX).await?.0);
        }
        Ok(rows)
    }

    /// Returns the rows, and whether they reach `PAGE_ROWS` or `max_bytes`.
    async fn read_rows(
        &self,
        run: &Run,
        flag: char,
        condition: &str,
        id: i64,
        max_bytes: usize,
    ) -> Result<(Vec<Row>, bool)> {
        let Self { name, age, .. } = self;
        let sql = format!(
            "SELECT PARAM_VIO_ID, VIO_TEXT, {age} FROM {name} WHERE CSS_NOTIFIED = '{flag}' AND PARAM_VIO_ID {condition}"
        );
        let page = self.database.query_page(&sql, &[Param::Int(id)], max_bytes).await;
        let (rows, now) = (page.map_err(|error| self.source.error(error))?.rows, run.now());
        let is_full = rows.len() >= PAGE_ROWS || count_bytes(&rows) >= max_bytes;
        let row = |values: Vec<Option<String>>| {
            let [id, text, age] = <[_; 3]>::try_from(values).unwrap_or_default().map(Option::unwrap_or_default);
            let id = parse_integer(&id).ok_or_else(|| UploadError::InvalidViolationId { table: name.to_string() })?;
            let age = parse_integer(&age).unwrap_or(0).clamp(0, i32::MAX.into());
            Ok(Row { id, text, inserted: now - Duration::from_secs(age.unsigned_abs()) })
        };
        Ok((rows.into_iter().map(row).collect::<Result<_>>()?, is_full))
    }

    /// Flags rows that were read, and says how many changed.
    pub async fn flag(&self, run: &Run, rows: Vec<(i64, Flag)>) -> Result<usize> {
        let mut by_id: BTreeMap<i64, (Flag, usize)> = BTreeMap::new();
        for (id, flag) in rows {
            let (greatest, count) = by_id.entry(id).or_insert((flag, 0));
            (*greatest, *count) = (flag.max(*greatest), *count + 1);
        }
        let mut changed = 0;
        for (flag, letter) in [(Flag::Done, 'Y'), (Flag::Error, 'E')] {
            let ids: Vec<(i64, usize)> =
                by_id.iter().filter(|(_, (f, _))| *f == flag).map(|(&id, &(_, count))| (id, count)).collect();
            for ids in ids.chunks(MAX_LISTED) {
                let read: usize = ids.iter().map(|(_, count)| count).sum();

                // Nothing says that the id is unique. Should an unread row have joined these, all are read again.
                let (name, these) =
                    (self.name, format!("CSS_NOTIFIED = 'N' AND {}", among(ids.iter().map(|(id, _)| *id))));
                let unchanged = format!("(SELECT COUNT(*) FROM {name} WHERE {these}) <= {read}");
                changed += self
                    .update_flags(
                        run,
                        letter,
                        read,
                        &format!("UPDATE {name} SET CSS_NOTIFIED = '{letter}' WHERE {these} AND {unchanged}"),
                    )
                    .await?;
            }
        }
        Ok(changed)
    }

    /// Flags rows `N` again, and returns those that NMS no longer has.
    pub async fn requeue(&self, run: &Run, mut rows: Vec<Row>) -> Result<Vec<Row>> {
        let (name, mut present) = (self.name, HashSet::new());
        for rows in rows.chunks(MAX_LISTED) {
            let these = among(rows.iter().map(|row| row.id));
            self.update_flags(run, 'N', rows.len(), &format!("UPDATE {name} SET CSS_NOTIFIED = 'N' WHERE {these}"))
                .await?;
            let found = self.query(&format!("SELECT PARAM_VIO_ID FROM {name} WHERE {these}"), &[]).await?;
            present.extend(found.rows.iter().flatten().flatten().filter_map(|id| parse_integer(id)));
        }
        rows.retain(|row| !present.contains(&row.id));
        Ok(rows)
    }

    async fn query(&self, sql: &str, params: &[Param]) -> Result<Rows> {
        self.database.query(sql, params).await.map_err(|error| self.source.error(error))
    }

    async fn update_flags(&self, run: &Run, flag: char, row_count: usize, sql: &str) -> Result<usize> {
        let describe_effect = || json!({ "would": "flag", "flag": flag, "rows": row_count });
        let result = run.perform_effect(describe_effect, self.database.execute(sql, &[])).await.unwrap_or(Ok(0));
        result.map(|rows| rows as usize).map_err(|error| self.source.error(error))
    }
}

fn among(ids: impl Iterator<Item = i64>) -> String {
    format!("PARAM_VIO_ID IN ({})", ids.map(|id| id.to_string()).collect::<Vec<_>>().join(","))
}
