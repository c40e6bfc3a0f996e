//! Queries HR for changed people. Every time here is on the database's own clock.

use jiff::ToSpan;
use jiff::civil::DateTime;
use serde::Deserialize;
use tieline_shared::formats::text::parse_integer;
use tieline_shared::formats::time;
use tieline_shared::hr::directory::TaggedRecord;
use tieline_shared::io::sql::{Database, Dialect, Param, Rows};
use tieline_shared::runtime::{Result, Run, RunError};

use crate::agent::{Agent, Attribute, is_identifier};
use crate::{ExtractError, HrExtract};

const PAGE_ROWS: usize = 5000;

/// The prefix of HR's table names: empty, or a schema and a dot.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
pub struct SchemaPrefix(String);

impl TryFrom<String> for SchemaPrefix {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        is_identifier(&name).then(|| Self(name + ".")).ok_or("a schema's name has only letters, digits and _ $ #")
    }
}

/// One row of a query.
pub struct HrRow {
    pub record: TaggedRecord,
    /// The latest `last_update_date` of its tables, as `YYYY-MM-DD HH:MM:SS`. A hand-written query has none.
    pub update_time: Option<String>,
}

pub struct Hr<'a> {
    flow: &'a HrExtract,
    database: Box<dyn Database>,
}

impl<'a> Hr<'a> {
    pub async fn open(flow: &'a HrExtract, run: &Run) -> Result<Self> {
        Ok(Self { flow, database: flow.source.connect(run).await? })
    }

    /// Reads the database's clock, since assuming the wrong time zone would skip hours of changes.
    pub async fn read_clock(&self, run: &Run) -> Result<DateTime> {
        let sql = match self.database.dialect() {
            Dialect::Oracle => "SELECT SYSDATE FROM DUAL",
            Dialect::Postgres => "SELECT LOCALTIMESTAMP(0)",
            Dialect::Sqlite => return Ok(run.global_settings().time_zone.to_datetime(run.now())),
        };
        let text = self.query(sql, &[]).await?.rows.into_iter().flatten().flatten().next().unwrap_or_default();
        time::date_time(&text).map_err(|cause| RunError::unavailable(crate::SYSTEM, format!("its clock {cause}")))
    }

    /// Calls `visit` for everybody who changed, or whose change took effect, from `since` to `now`.
    pub async fn read_changes(
        &self,
        (since, now): (DateTime, DateTime),
        mut visit: impl FnMut(HrRow) -> Result<()>,
    ) -> Result<()> {
        match &self.flow.agent {
            Agent::Select(sql) => {
                let Rows { columns, rows } = self.query(sql, &[format_time_param(since, "%Y%m%d%H%M%S")]).await?;
                let tags: Vec<_> = columns.iter().map(|column| self.flow.find_used_tag(column)).collect();
                if let Some(reason) = self.flow.describe_missing_tag(columns.iter().map(String::as_str)) {
                    return Err(ExtractError::MissingTag { reason }.into());
                }
                rows.into_iter()
                    .try_for_each(|row| visit(HrRow { record: build_record(&tags, row), update_time: None }))
            }
            Agent::Attributes(listed) => {
                let used: Vec<_> =
                    listed.iter().filter(|listed| self.flow.find_used_tag(&listed.tag).is_some()).collect();
                let tags: Vec<_> = used.iter().map(|used| Some(used.tag.as_str())).collect();
                let sql = build_statement(&used, &self.flow.schema, self.database.dialect());
                let times =
                    [since, since.saturating_sub(1.day()), now.start_of_day()].map(|at| format_time_param(at, "%F %T"));
                let mut after = Param::Int(i64::MIN);
                loop {
                    let rows = self.query(&sql, &[&times[..], &[after]].concat()).await?.rows;
                    let last = rows.get(PAGE_ROWS - 1).and_then(|row| row.last().cloned().flatten());
                    for mut row in rows {
                        row.pop();
                        let update_time = row.drain(tags.len()..).flatten().max();
                        visit(HrRow { record: build_record(&tags, row), update_time })?;
                    }
                    let Some(last) = last else { return Ok(()) };
                    after = Param::Int(parse_integer(&last).ok_or(ExtractError::InvalidPersonId)?);
                }
            }
        }
    }

    async fn query(&self, sql: &str, params: &[Param]) -> Result<Rows> {
        self.database.query(sql, params).await.map_err(|error| self.flow.source.error(error))
    }
}

fn format_time_param(at: DateTime, format: &str) -> Param {
    Param::Text(at.strftime(format).to_string())
}

/// NULL becomes an empty value, which clears the attribute.
fn build_record(tags: &[Option<&str>], row: Vec<Option<String>>) -> TaggedRecord {
    tags.iter().zip(row).filter_map(|(tag, value)| Some(((*tag)?, value.unwrap_or_default()))).collect()
}

/// Builds the query for a page of employees as of today: `attributes`, then each table's update time, then the page
/// key. A dated row is not updated on the day that it starts or after the day that it ends, so those days count as
/// changes too.
fn build_statement(attributes: &[&Attribute], SchemaPrefix(schema): &SchemaPrefix, dialect: Dialect) -> String {
    let [since, previous_day, today] = [1, 2, 3].map(|number| match dialect {
        Dialect::Oracle => format!("TO_DATE(:{number}, 'YYYY-MM-DD HH24:MI:SS')"),
        Dialect::Postgres => format!("CAST(:{number} AS timestamp)"),
        Dialect::Sqlite => format!(":{number}"),
    });
    let update_time = |table: &str| match dialect {
        // Converts a `timestamptz` to the database's clock. On a `timestamp` it does nothing, so an index still applies.
        Dialect::Postgres => format!("CAST({table}.last_update_date AS timestamp)"),
        Dialect::Oracle | Dialect::Sqlite => format!("{table}.last_update_date"),
    };
    let mut columns: Vec<_> = attributes.iter().map(|used| format!("{}.{}", used.table, used.column)).collect();
    columns.push(update_time("PER"));
    let mut joins = String::new();
    let mut changed = format!("{} >= {since} OR PER.effective_start_date >= {since}", update_time("PER"));
    let uses = |table| attributes.iter().any(|attribute| attribute.table == table);
    if uses("PPT") {
        joins += &format!(" LEFT JOIN {schema}per_person_types PPT ON PPT.person_type_id = PER.person_type_id");
    }
    if uses("PA") {
        columns.push(update_time("PA"));
        joins += &format!(
            " LEFT JOIN {schema}per_addresses PA ON PA.person_id = PER.person_id AND PA.primary_flag = 'Y' \
             AND PA.date_from <= {today} AND (PA.date_to IS NULL OR PA.date_to >= {today})"
        );
        changed += &format!(
            " OR EXISTS (SELECT 1 FROM {schema}per_addresses A WHERE A.person_id = PER.person_id \
             AND ({} >= {since} OR A.date_from BETWEEN {since} AND {today} \
             OR A.date_to >= {previous_day} AND A.date_to < {today}))",
            update_time("A")
        );
    }
    if uses("PPS") {
        columns.push(update_time("PPS"));
        joins += &format!(
            " LEFT JOIN {schema}per_periods_of_service PPS ON PPS.person_id = PER.person_id \
             AND PPS.date_start <= {today} \
             AND NOT EXISTS (SELECT 1 FROM {schema}per_periods_of_service S WHERE S.person_id = PPS.person_id \
             AND S.date_start > PPS.date_start AND S.date_start <= {today})"
        );
        changed += &format!(" OR {} >= {since} OR PPS.date_start >= {since}", update_time("PPS"));
    }
    // Under `FETCH FIRST`, Oracle refuses two columns of one name (ORA-00918).
    let columns: String = columns.iter().enumerate().map(|(index, column)| format!("{column} AS c{index}, ")).collect();
    format!(
        "SELECT {columns}PER.person_id AS page_key FROM {schema}per_people_f PER{joins} \
         WHERE PER.employee_number IS NOT NULL AND {today} BETWEEN PER.effective_start_date AND PER.effective_end_date \
         AND ({changed}) AND PER.person_id > :4 ORDER BY PER.person_id {}",
        dialect.limit(PAGE_ROWS)
    )
}
