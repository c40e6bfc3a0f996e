//! Imports OIC's lookup exports into `lookups/`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tieline_shared::formats::table::{Table, is_same_name};
use tieline_shared::formats::text;
use tieline_shared::runtime::settings::{
    ExpectedLookups, SettingsReader, is_lookup_named, lookup_pairs, lookup_table, match_columns,
};

use crate::FUNCTIONS;
use crate::output::{Output, counted};
use crate::site::{Access, Site};

const PROPERTIES: &str = "ConfigProps";

#[derive(clap::Args)]
pub struct Arguments {
    /// The exports
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The column that holds the keys, if its name does not show it
    #[arg(long, value_name = "NAME", requires = "value_column")]
    key_column: Option<String>,
    /// The column that holds the values
    #[arg(long, value_name = "NAME", requires = "key_column")]
    value_column: Option<String>,
    /// Replace a value, such as the priority 1 with H
    #[arg(long = "map", value_name = "OLD=NEW", value_parser = parse_replacement)]
    replacements: Vec<(String, String)>,
}

fn parse_replacement(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(old, new)| (old.into(), new.into())).ok_or("expected OLD=NEW")
}

#[derive(Deserialize)]
struct JsonLookup {
    name: String,
    columns: Vec<String>,
    #[serde(default)]
    rows: Vec<JsonRow>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonRow {
    row_data: Vec<Option<String>>,
}

#[derive(Default, Serialize)]
struct Imported {
    placed: Vec<String>,
    unplaced: Vec<String>,
    mistakes: Vec<String>,
}

/// Rows replace those with the same key, and others in the directory's lookup stay.
pub fn import(directory: &Path, arguments: &Arguments, out: Output) -> Result<bool> {
    let mut imported = Imported::default();
    for file in &arguments.files {
        if let Err(error) = import_file(directory, file, arguments, &mut imported) {
            imported.unplaced.push(format!("{}: {error:#}", file.display()));
        }
    }
    imported.mistakes = Site::open(directory, Access::Look)?.mistakes.iter().map(ToString::to_string).collect();
    out.print(&imported, || {
        let parts =
            [("Placed", &imported.placed), ("Not placed", &imported.unplaced), ("To correct", &imported.mistakes)];
        let has_bad_value =
            imported.mistakes.iter().any(|error| error.starts_with("lookups/") && error.contains("; expected "));
        parts
            .iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(|(title, lines)| format!("{title}:\n  {}\n", lines.join("\n  ")))
            .chain(has_bad_value.then(|| "To replace a value in every row, import again with --map OLD=NEW.".into()))
            .collect()
    })?;
    Ok(imported.unplaced.is_empty() && imported.mistakes.is_empty())
}

fn import_file(directory: &Path, file: &Path, arguments: &Arguments, imported: &mut Imported) -> Result<()> {
    let config = crate::site::read_config(directory)?;
    let settings_reader = SettingsReader::new(&config);
    drop(tieline_shared::runtime::settings::GlobalSettings::read(&settings_reader));
    FUNCTIONS.iter().for_each(|spec| drop((spec.build)(&settings_reader)));
    let ExpectedLookups { lookups, properties } = settings_reader.get_expected_lookups();

    let (name, csv) = read_lookup_export(file)?;
    let Some((known, columns)) = lookups.iter().find(|(known, _)| is_lookup_named(known, &name)) else {
        bail!("no flow reads the lookup {name}");
    };
    let columns = columns.each_ref().map(String::as_str);
    let existing = config
        .files
        .iter()
        .find(|(path, _)| path.strip_prefix("lookups/").is_some_and(|file| is_lookup_named(known, file)));
    let mut rows = existing.map_or(Ok(Vec::new()), |(_, text)| lookup_pairs(text, columns))?;
    let mut placed = 0;
    let [key_column, value_column] = select_columns(&csv, columns, arguments)?;
    for (key, value) in lookup_pairs(&csv, [&key_column, &value_column])? {
        let value = arguments.replacements.iter().find(|(old, _)| *old == value).map_or(value, |(_, new)| new.clone());
        if known == PROPERTIES && !properties.contains(&key.to_lowercase()) {
            imported.unplaced.push(format!("{}: no flow reads the property {key}", file.display()));
            continue;
        }
        rows.retain(|(old, _)| !old.eq_ignore_ascii_case(&key));
        rows.push((key, value));
        placed += 1;
    }
    let path = existing.map_or(format!("lookups/{known}.csv"), |(path, _)| path.clone());
    let text = to_csv(
        [columns.map(Into::into).to_vec()].into_iter().chain(rows.into_iter().map(|(key, value)| vec![key, value])),
    )?;
    std::fs::create_dir_all(directory.join("lookups"))
        .and_then(|()| std::fs::write(directory.join(&path), text))
        .with_context(|| format!("cannot write {path}"))?;
    imported.placed.push(format!(
        "{} in {path}, with keys from `{key_column}` and values from `{value_column}`",
        counted(placed, "row")
    ));
    Ok(())
}

/// Returns the names in `csv` of the key and value columns. Their order alone is never taken as evidence.
fn select_columns(csv: &str, expected: [&str; 2], arguments: &Arguments) -> Result<[String; 2]> {
    let has_expected_names = |names: &[&str]| expected.iter().all(|it| names.iter().any(|name| is_same_name(name, it)));
    let Some(table) = Table::open(csv.as_bytes(), "", has_expected_names).or_else(|_| lookup_table(csv))? else {
        return Ok(expected.map(Into::into));
    };
    let columns = match (&arguments.key_column, &arguments.value_column) {
        (Some(key), Some(value)) => {
            let [key, value] = table.find_columns([key, value])?;
            key.zip(value).filter(|(key, value)| key != value).map(Into::into)
        }
        _ => match_columns(table.header(), expected),
    };
    let ([key, value], header) = (expected, table.header().join(", "));
    let columns = columns.with_context(|| {
        format!("cannot tell which of the columns {header} hold {key} and {value}; name them with --key-column and --value-column")
    })?;
    Ok(columns.map(|column| table.header()[column].clone()))
}

/// The lookup's name is in the JSON, on the `DVM` line, or else in the file's name.
fn read_lookup_export(file: &Path) -> Result<(String, String)> {
    ensure!(std::fs::metadata(file)?.len() <= 16 << 20, "the file is larger than 16 MiB");
    let content = std::fs::read(file)?;
    let text = text::decode(&content)?;
    if text.trim_start().starts_with('{') {
        let JsonLookup { name, columns, rows } =
            serde_json::from_str(&text).context("it is not a lookup in OIC's JSON")?;
        let rows = rows.into_iter().map(|row| row.row_data.into_iter().map(Option::unwrap_or_default).collect());
        return Ok((name, to_csv([columns].into_iter().chain(rows))?));
    }
    let mut first_line = text
        .trim_start()
        .lines()
        .next()
        .unwrap_or_default()
        .split([',', ';', '\t'])
        .map(|cell| cell.trim_matches(['"', ' ']));
    let name = match (first_line.next(), first_line.next()) {
        (Some(mark), Some(name)) if mark.eq_ignore_ascii_case("DVM") => name.to_owned(),
        _ => file.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    };
    Ok((name, text.into_owned()))
}

fn to_csv(rows: impl Iterator<Item = Vec<String>>) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
