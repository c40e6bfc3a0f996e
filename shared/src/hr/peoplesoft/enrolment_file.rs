//! Reads enrolment files.

use std::io::Read;

use serde::Serialize;

use super::MAX_EMPLID_BYTES;
use crate::formats::table::{self, Table};
use crate::formats::{Malformed, text};

/// A job record is enrolled in or withdrawn from Clairvia.
#[derive(Serialize)]
pub struct Enrolment {
    /// The person.
    pub emplid: String,
    /// The job record.
    pub empl_rcd: u32,
    /// `true` to enrol, `false` to withdraw.
    pub enrolled: bool,
}

/// Returns whether a file called `name` lists enrolments.
pub fn is_enrolment(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    (name.starts_with("enrolment") || name.starts_with("enrollment")) && name.ends_with(".csv")
}

/// Returns `emplid` as a spreadsheet saves it: without leading zeros if it has only digits.
pub fn strip_leading_zeros(emplid: &str) -> &str {
    let is_number = !emplid.is_empty() && emplid.bytes().all(|byte| byte.is_ascii_digit());
    if is_number { &emplid[emplid.find(|digit| digit != '0').unwrap_or(emplid.len() - 1)..] } else { emplid }
}

pub(super) struct EnrolmentReader<R> {
    table: Table<R>,
    /// The indexes of `EMPLID`, `EMPL_RCD` and `ENROLLED`.
    columns: [Option<usize>; 3],
}

impl<R: Read> EnrolmentReader<R> {
    /// Returns `None` if `input` is blank.
    pub fn open(input: R) -> Result<Option<Self>, Malformed> {
        let is_header = |cells: &[&str]| {
            ["EMPLID", "EMPL_RCD"].iter().all(|name| cells.iter().any(|cell| table::is_same_name(cell, name)))
        };
        let Some(table) = Table::open(input, "EMPLID and EMPL_RCD", is_header)? else { return Ok(None) };
        let columns = table.find_columns(["EMPLID", "EMPL_RCD", "ENROLLED"])?;
        Ok(Some(Self { table, columns }))
    }

    pub fn read(&mut self) -> Result<Option<Enrolment>, Malformed> {
        let mut row = table::Row::default();
        if !self.table.read(&mut row)? {
            return Ok(None);
        }
        self.table.misfit(&row).map_or(Ok(()), Err)?;
        let ([emplid, empl_rcd, enrolled], build_error) =
            (self.columns.map(|column| row.get(column)), |cause| Malformed::at(row.line, cause));
        let emplid = text::restore_id(emplid, 0)
            .ok_or_else(|| build_error("a spreadsheet has rounded EMPLID; format the column as text"))?;
        if !(1..=MAX_EMPLID_BYTES).contains(&emplid.len()) {
            return Err(build_error("EMPLID is empty or too long"));
        }
        Ok(Some(Enrolment {
            emplid: emplid.to_uppercase(),
            empl_rcd: super::read::parse_counter(empl_rcd).ok_or_else(|| build_error("EMPL_RCD is not a number"))?,
            enrolled: self.columns[2].is_none()
                || text::parse_boolean(enrolled).ok_or_else(|| build_error("ENROLLED is neither Y nor N"))?,
        }))
    }
}
