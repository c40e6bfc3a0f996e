//! An extract's output file, row by row: JSON with an `items` list, bare or in a zip.

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use tieline_shared::formats::Malformed;
use tieline_shared::formats::archive::{self, Opened};

const MAX_ROW_BYTES: usize = 2 << 20;

/// Gives `visit` each row until it returns false.
pub fn read(file: File, visit: &mut dyn FnMut(&RawValue) -> bool) -> Result<(), Malformed> {
    let mut zip = match archive::open(file, "")? {
        Opened::Bare(file) => return read_document(file, visit).map(drop),
        Opened::Zip(zip) => zip,
    };
    let documents = zip.members.iter().filter(|(_, name)| name.to_lowercase().contains(".json"));
    let documents: Vec<usize> = documents.map(|(index, _)| *index).collect();
    if documents.is_empty() && !zip.members.is_empty() {
        return Err(Malformed::new("the zip holds no JSON file"));
    }
    for index in documents {
        if !zip.with_member(index, |content| read_document(content, visit))? {
            break;
        }
    }
    Ok(())
}

/// Says whether it was read to its end.
fn read_document(input: impl Read, visit: &mut dyn FnMut(&RawValue) -> bool) -> Result<bool, Malformed> {
    let (row_byte_count, mut should_continue) = (Cell::new(0), true);
    let mut input = BufReader::new(SizeLimitedReader(input, &row_byte_count));
    if input.fill_buf().map_err(|error| Malformed::new(error.to_string()))?.starts_with("\u{feff}".as_bytes()) {
        input.consume(3);
    }
    let mut json = serde_json::Deserializer::from_reader(input);
    let mut each = |row: &RawValue| {
        row_byte_count.set(0);
        should_continue = visit(row);
        should_continue
    };
    match json.deserialize_map(Document(&mut each)).and_then(|()| json.end()) {
        Ok(()) => Ok(true),
        Err(_) if !should_continue => Ok(false),
        // The parser would quote what it found.
        Err(error) if error.is_data() => Err(Malformed::new("it is not a JSON object with a whole `items` list")),
        Err(error) => Err(Malformed::new(format!("bad JSON: {error}"))),
    }
}

struct SizeLimitedReader<'a, R>(R, &'a Cell<usize>);

impl<R: Read> Read for SizeLimitedReader<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.1.get() > MAX_ROW_BYTES {
            return Err(io::Error::other(format!("a row is larger than {} MiB", MAX_ROW_BYTES >> 20)));
        }
        self.0.read(into).inspect(|bytes| self.1.set(self.1.get() + bytes))
    }
}

struct Document<'a>(&'a mut dyn FnMut(&RawValue) -> bool);
struct Rows<'a>(&'a mut dyn FnMut(&RawValue) -> bool);

impl<'de> Visitor<'de> for Document<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut has_items = false;
        while let Some(name) = members.next_key::<String>()? {
            if name == "items" {
                has_items = true;
                members.next_value_seed(Rows(self.0))?;
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        if has_items { Ok(()) } else { Err(de::Error::missing_field("items")) }
    }
}

impl<'de> DeserializeSeed<'de> for Rows<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Rows<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        while let Some(row) = rows.next_element::<Box<RawValue>>()? {
            if !self.0(&row) {
                return Err(de::Error::custom("no more rows are wanted"));
            }
        }
        Ok(())
    }
}
