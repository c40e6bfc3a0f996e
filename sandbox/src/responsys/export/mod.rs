//! The files that Responsys exports: contact event data (CED) and unsubscribes.

mod ced;
mod unsubscribe;

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use csv::{QuoteStyle, Terminator, WriterBuilder};
use jiff::Timestamp;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

pub use self::{
    ced::{CedExport, CedFiles, Event, EventType},
    unsubscribe::{UnsubscribeExport, UnsubscribeRow},
};

const BUFFER_BYTES: usize = 64 * 1024;

/// The options of an export job. The default is commas, double quotes and LF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// Comma, semicolon, tab or pipe.
    pub separator: u8,
    /// What encloses every field. With `None`, a value that holds the separator corrupts its row.
    pub quote: Option<u8>,
    /// Whether lines end in CRLF.
    pub crlf: bool,
}

impl Default for Format {
    fn default() -> Self {
        Self { separator: b',', quote: Some(b'"'), crlf: false }
    }
}

impl Format {
    fn build_writer<W: Write>(self, out: W) -> csv::Writer<W> {
        WriterBuilder::new()
            .delimiter(self.separator)
            .quote(self.quote.unwrap_or(b'"'))
            .quote_style(if self.quote.is_some() { QuoteStyle::Always } else { QuoteStyle::Never })
            .terminator(if self.crlf { Terminator::CRLF } else { Terminator::Any(b'\n') })
            .buffer_capacity(BUFFER_BYTES)
            .from_writer(out)
    }
}

/// A time as the files give it, in UTC.
fn format_date_time(time: Timestamp) -> String {
    time.strftime("%d-%b-%Y %H:%M:%S").to_string()
}

fn write_to_string(write: impl FnOnce(&mut dyn Write) -> io::Result<u64>) -> io::Result<String> {
    let mut bytes = Vec::new();
    write(&mut bytes)?;
    String::from_utf8(bytes).map_err(io::Error::other)
}

/// Streams one entry into a new zip. The entry has the zip's name, ending in `.txt`.
fn write_to_zip(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<u64>) -> io::Result<u64> {
    let entry = format!("{}.txt", path.file_stem().unwrap_or_default().display());
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Deflated).compression_level(Some(1));
    let mut zip = ZipWriter::new(File::create(path)?);
    zip.start_file(entry, options)?;
    let rows = write(&mut zip)?;
    zip.finish()?;
    Ok(rows)
}
