//! Prints a file's records as the flows read them.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use hcm_object_changes::row::RowOutcome;
use hr_extract::agent::Agent;
use jiff::Timestamp;
use nms_upload::message::MessageParser;
use serde::Serialize;
use serde_json::{Value, json};
use tieline_shared::customer::{ced, pending};
use tieline_shared::formats::table::Row;
use tieline_shared::formats::text;
use tieline_shared::hr::directory::{Mapping, dat};
use tieline_shared::hr::peoplesoft;
use tieline_shared::io::inbox::{Reader, Sink};
use tieline_shared::runtime::settings::{Config, GlobalSettings, SettingsReader, lookup_table};

/// The size limit for files that are read into memory.
const MAX_TEXT_FILE_BYTES: u64 = 16 << 20;

/// The kind of file, and the file.
#[derive(clap::Parser)]
pub struct Arguments {
    /// What the file holds
    kind: Kind,
    /// The file
    file: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// An NMS notice, as XML or source JSON
    Nms,
    /// A CCB outbound message, as JSON or XML
    Ccb,
    /// A CED export, zipped or not
    Ced,
    /// A PENDING file
    Pending,
    /// An unsubscribe export, zipped or not
    Unsubscribe,
    /// An HCM Object Change extract, zipped or not
    ObjectChanges,
    /// A lookup's CSV
    Lookup,
    /// A page of an HCM Atom feed
    Atom,
    /// A PeopleSoft rowset message, or an enrolment file
    Peoplesoft,
    /// A tagged HR file
    Dat,
    /// A DIP mapping file
    Map,
    /// The HR agent's configuration
    Cfg,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct DatSettings {
    charset: text::Charset,
}

/// Prints one record a line.
struct Lines<'a>(BufWriter<&'a mut dyn Write>);

/// Prints a reader's records until that fails.
struct Printer<'a, 'b>(&'a mut Lines<'b>, Result<()>);

impl<T: Serialize> Sink<T> for Printer<'_, '_> {
    fn push(&mut self, _: u64, record: &mut dyn FnMut() -> T) -> bool {
        self.1 = self.0.print(&record());
        self.1.is_ok()
    }
}

impl Lines<'_> {
    fn print(&mut self, record: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.0, record).map_err(std::io::Error::from)?;
        Ok(self.0.write_all(b"\n")?)
    }

    fn print_file<T: Serialize>(&mut self, file: &Path, read: Reader<T>) -> Result<()> {
        let mut printer = Printer(self, Ok(()));
        read(File::open(file)?, &mut printer)?;
        printer.1
    }

    /// Prints a notice in tieline's normalized format, without `created` and `order`.
    fn print_notice(&mut self, notice: &impl Serialize) -> Result<()> {
        let Value::Object(mut notice) = json!(notice) else { return Ok(()) };
        notice.remove("created");
        notice.remove("order");
        notice.entry("notificationTemplate").or_insert("".into());
        for pair in notice.get_mut("data").and_then(Value::as_array_mut).into_iter().flatten() {
            *pair = json!({ "key": pair[0], "value": pair[1] });
        }
        self.print(&notice)
    }
}

/// Settings are not needed, but any that there are apply.
pub fn inspect(config: &Config, arguments: &Arguments, output: &mut dyn Write) -> Result<bool> {
    let mut lines = Lines(BufWriter::new(output));
    let printed = print(arguments, &SettingsReader::new(config), &mut lines)
        .with_context(|| arguments.file.display().to_string());
    lines.0.flush()?;
    printed.map(|()| true)
}

fn print(Arguments { kind, file }: &Arguments, settings_reader: &SettingsReader, lines: &mut Lines) -> Result<()> {
    let name = file.to_string_lossy();
    match kind {
        Kind::Nms => {
            let text = read_text_file(file)?;
            // The XML has no id of its own.
            let violation_id = tieline_shared::formats::document::is_xml(&text).then_some("0");
            let notices =
                MessageParser::read(settings_reader, None).message(&text, violation_id, Timestamp::now()).whole()?;
            notices.iter().try_for_each(|notice| lines.print_notice(notice))
        }
        Kind::Ccb => {
            lines.print_notice(&ccb_upload::message::Message::parse(&read_text_file(file)?, Timestamp::now())?)
        }
        Kind::Ced => lines.print_file(file, ced::reader(&name, &ced::CedSettings::read(settings_reader))),
        Kind::Pending => lines.print_file(file, pending::reader::<pending::PendingRow>()),
        Kind::Unsubscribe => {
            let settings: unsubscribe::Settings = settings_reader.section("unsubscribe").unwrap_or_default();
            lines.print_file(file, unsubscribe::export::reader(&name, settings.charset))
        }
        Kind::ObjectChanges => print_object_changes(file, settings_reader, lines),
        Kind::Atom => {
            let today = GlobalSettings::read(settings_reader).day_at(Timestamp::now());
            for (entry, number) in hcm_atom::page::read_page(read_text_file(file)?.as_bytes())?.iter().zip(1..) {
                lines.print(&entry.change("file", today).with_context(|| format!("entry {number}"))?)?;
            }
            Ok(())
        }
        Kind::Peoplesoft => {
            let rules = settings_reader.section::<peoplesoft::Rules>("clairvia").unwrap_or_default().into();
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let mut reader = peoplesoft::read::Reader::open(&name, File::open(file)?, rules)?;
            while let Some(record) = reader.read()? {
                lines.print(&record)?;
            }
            Ok(())
        }
        Kind::Dat => {
            let settings: DatSettings = settings_reader.section("directory").unwrap_or_default();
            lines.print_file(file, dat::reader(&name, settings.charset))
        }
        Kind::Map => {
            let joined =
                |errors: Vec<_>| anyhow!(errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "));
            Mapping::parse(&read_text_file(file)?)
                .map_err(joined)?
                .describe()
                .iter()
                .try_for_each(|rule| lines.print(rule))
        }
        Kind::Cfg => match Agent::parse(&read_text_file(file)?)? {
            Agent::Attributes(listed) => listed.iter().try_for_each(|attribute| lines.print(attribute)),
            Agent::Select(sql) => lines.print(&json!({ "select": sql })),
        },
        Kind::Lookup => {
            let text = read_text_file(file)?;
            let (Some(mut table), mut row) = (lookup_table(&text)?, Row::default()) else { return Ok(()) };
            while table.read(&mut row)? {
                table.misfit(&row).map_or(Ok(()), Err)?;
                let named = table.header().iter().enumerate().filter(|(_, name)| !name.is_empty());
                lines.print(&named.map(|(column, name)| (name, row.get(column))).collect::<Value>())?;
            }
            Ok(())
        }
    }
}

/// Prints the changes in the file's own order, and fails at the end if any row would be parked.
fn print_object_changes(file: &Path, settings_reader: &SettingsReader, lines: &mut Lines) -> Result<()> {
    let selection = hcm_object_changes::Selection::for_inspection(settings_reader);
    if let Some(error) = settings_reader.get_errors().first() {
        anyhow::bail!("the settings are wrong: {error}");
    }
    let today = GlobalSettings::read(settings_reader).day_at(Timestamp::now());
    let (mut rows, mut unreadable, mut printed) = (0, 0, Ok(()));
    hcm_object_changes::extract::read(File::open(file)?, &mut |raw| {
        rows += 1;
        match hcm_object_changes::row::Row::read(raw, &selection, today).1.row_outcome {
            RowOutcome::Change(change, _) => printed = lines.print(&change),
            RowOutcome::Skip(reason) => eprintln!("row {rows} is skipped: {reason}"),
            RowOutcome::Park { detail, .. } => {
                unreadable += 1;
                eprintln!("row {rows} would be parked: {detail}");
            }
        }
        printed.is_ok()
    })?;
    ensure!(unreadable == 0, "{unreadable} of {rows} rows cannot be understood");
    printed
}

fn read_text_file(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_TEXT_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_TEXT_FILE_BYTES, "the file is larger than {} MiB", MAX_TEXT_FILE_BYTES >> 20);
    Ok(text::decode(&bytes)?.into_owned())
}
