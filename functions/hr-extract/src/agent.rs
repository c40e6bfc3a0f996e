//! The HR agent's `.cfg` file: a list of attributes, or a hand-written query.

use serde::Serialize;
use tieline_shared::formats::{Malformed, text};
use tieline_shared::hr::directory::dat;

const BIND: &str = ":BINDVAR";

/// What a `.cfg` file asks for.
#[derive(Debug, PartialEq, Eq)]
pub enum Agent {
    /// These columns of HR's own tables.
    Attributes(Vec<Attribute>),
    /// A query whose `:1` takes the last successful time.
    Select(String),
}

/// One line of the list.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Attribute {
    /// Its name in the `.dat` file.
    pub tag: String,
    /// `PER`, `PA`, `PPS` or `PPT`.
    pub table: &'static str,
    /// A plain name, and so safe in SQL.
    pub column: String,
}

impl Agent {
    /// Reads the text of a `.cfg` file.
    pub fn parse(text: &str) -> Result<Self, Malformed> {
        let mut lines = (1..).zip(text::lines(text).map(str::trim)).filter(|(_, line)| !line.starts_with('#'));
        let mut attributes: Vec<Attribute> = Vec::new();
        while let Some((number, line)) = lines.next() {
            if line.eq_ignore_ascii_case("[SELECT]") {
                let query = lines.map(|(_, line)| line).take_while(|line| !line.eq_ignore_ascii_case("[END SELECT]"));
                return parse_select(&query.collect::<Vec<_>>().join("\n"))
                    .map_err(|cause| Malformed::at(number, cause));
            }
            let Some(found) = parse_attribute(line).map_err(|cause| Malformed::at(number, cause))? else { continue };
            match attributes.iter().find(|earlier| earlier.tag.eq_ignore_ascii_case(&found.tag)) {
                None => attributes.push(found),
                Some(earlier) if (earlier.table, &earlier.column) == (found.table, &found.column) => {}
                Some(_) => return Err(Malformed::at(number, format!("{} already names another column", found.tag))),
            }
        }
        if attributes.is_empty() {
            return Err(Malformed::new("there is neither an attribute marked Y nor a [SELECT]"));
        }
        Ok(Self::Attributes(attributes))
    }
}

/// Whether `name` is an unquoted SQL identifier, and so is safe in a statement.
pub(crate) fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_$#".contains(c))
}

/// `None` for a line that asks for nothing.
fn parse_attribute(line: &str) -> Result<Option<Attribute>, String> {
    let fields: Vec<_> = line.trim_end_matches(':').split(':').map(str::trim).collect();
    let (tag, column, table, map_flag) = match fields[..] {
        [""] => return Ok(None),
        [heading, ..] if heading.eq_ignore_ascii_case("ATTRNAME") => return Ok(None),
        [tag, column, table, _format, map_flag] => (tag, column, table, map_flag),
        _ => return Err("expected ATTRNAME:COLUMN_NAME:TABLE_NAME:FORMAT:MAP".into()),
    };
    match map_flag {
        "Y" | "y" => {}
        "N" | "n" => return Ok(None),
        _ => return Err("the last field must be Y or N".into()),
    }
    let table = match table.to_ascii_uppercase().as_str() {
        "PER" | "PER_PEOPLE_F" => "PER",
        "PA" | "PER_ADDRESSES" => "PA",
        "PPS" | "PER_PERIODS_OF_SERVICE" => "PPS",
        "PPT" | "PER_PERSON_TYPES" => "PPT",
        _ => return Err(format!("the table {table} is not PER, PA, PPS or PPT; others need a [SELECT]")),
    };
    if !is_identifier(column) {
        return Err("a column's name has only letters, digits and _ $ #".into());
    }
    if !dat::is_tag(tag) {
        return Err(format!("`{tag}` cannot be a tag"));
    }
    Ok(Some(Attribute { tag: tag.into(), table, column: column.to_ascii_lowercase() }))
}

fn parse_select(query: &str) -> Result<Agent, &'static str> {
    let mut sql = query.trim().trim_end_matches(';').to_owned();
    let offsets: Vec<_> = sql.to_ascii_uppercase().rmatch_indices(BIND).map(|(offset, _)| offset).collect();
    if offsets.is_empty() {
        return Err("the query must contain :BINDVAR, which takes the last successful time");
    }
    offsets.into_iter().for_each(|offset| sql.replace_range(offset..offset + BIND.len(), ":1"));
    Ok(Agent::Select(sql))
}
