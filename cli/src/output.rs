//! Results go to stdout, as a table or as JSON. Progress and logs go to stderr.

use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// The output format.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `result` as JSON, or else the text that `format_text` makes.
    pub fn print(self, result: &impl Serialize, format_text: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(result)? } else { format_text() };
        Ok(BARS.suspend(|| writeln!(io::stdout(), "{}", text.trim_end()))?)
    }
}

/// Aligned columns, with numbers to the right. Control characters in cells become U+FFFD.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> = rows.into_iter().collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| cell.replace(char::is_control, "\u{fffd}"))));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if rows.iter().all(|row| row[index].chars().all(|c| c.is_ascii_digit() || c == ',')) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

/// Formats `number` with thousands separators.
pub fn count(number: impl TryInto<u64>) -> String {
    indicatif::HumanCount(number.try_into().unwrap_or(0)).to_string()
}

/// A count with its noun, such as "1 record" or "2,000 records".
pub fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Formats `seconds` in its two largest units, such as `3m 20s`.
pub fn format_duration(seconds: i64) -> String {
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let shown = parts.iter().skip_while(|(amount, _)| *amount <= 0).take(2).filter(|(amount, _)| *amount > 0);
    let shown: Vec<String> = shown.map(|(amount, unit)| format!("{amount}{unit}")).collect();
    if shown.is_empty() { "0s".into() } else { shown.join(" ") }
}

/// Formats `path` without `.` components.
pub fn format_directory(path: &Path) -> String {
    let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    if path.as_os_str().is_empty() { ".".into() } else { path.display().to_string() }
}

/// Formats `instant` in `zone`.
pub fn time(instant: Timestamp, zone: &TimeZone) -> String {
    instant.to_zoned_datetime(zone.clone()).strftime("%F %T %Z").to_string()
}

/// Creates a progress bar, drawn only on a terminal. Without `total`, it is a spinner with a count.
pub fn progress(what: &str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {human_pos}/{human_len} {elapsed}",
        None => "{spinner} {msg} {human_pos} records {elapsed}",
    };
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_message(what.to_owned());
    let bar = bar.with_style(ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar()));
    BARS.add(bar.with_finish(indicatif::ProgressFinish::AndClear))
}

/// Runs `work`, and moves the bar to `position` meanwhile.
pub async fn run_with_progress<T>(bar: ProgressBar, position: impl Fn() -> u64, work: impl Future<Output = T>) -> T {
    let follow = async {
        loop {
            tokio::time::sleep(Duration::from_millis(150)).await;
            bar.set_position(position());
        }
    };
    tokio::select! {
        result = work => result,
        never = follow => never,
    }
}

/// A stderr writer that suspends the progress bars.
#[derive(Default)]
pub struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(line))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
