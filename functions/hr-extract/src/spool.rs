//! Drops the records that an earlier extract already had, so that rereading a time range repeats nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use serde::{Deserialize, Serialize};
use tieline_shared::hr::directory::{TaggedRecord, dat};
use tieline_shared::ledger::{id, stored};
use tieline_shared::platform::create_temporary_file;
use tieline_shared::runtime::{Result, Run};

/// The digest of each person's last extracted records, by the digest of their number.
#[derive(Default, Serialize, Deserialize)]
pub struct RecordDigests(BTreeMap<u64, u64>);

impl RecordDigests {
    /// Reads the staged file `key`. Without one, every record counts as new.
    pub async fn read(run: &Run, key: Option<&str>) -> Result<Self> {
        let Some(key) = key else { return Ok(Self::default()) };
        let Some(content) = run.platform().files.read(key).await? else { return Ok(Self::default()) };
        Ok(stored::decode_file(key, &content)?)
    }
}

fn compute_digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> u64 {
    u64::from_str_radix(&id::digest(16, parts), 16).unwrap_or_default()
}

/// The records of one query, on disk. A hand-written query can return several for one person, in any position.
pub struct Spool {
    file: BufWriter<File>,
    /// The person and the byte count of each record in `file`.
    index: Vec<(u64, usize)>,
    digests: RecordDigests,
    buffer: Vec<u8>,
}

impl Spool {
    pub fn create() -> io::Result<Self> {
        let file = BufWriter::new(create_temporary_file()?.into_file());
        Ok(Self { file, index: Vec::new(), digests: RecordDigests::default(), buffer: Vec::new() })
    }

    /// Appends `record`. `update_time` is part of its digest, so a row that HR saves unchanged is extracted again.
    pub fn push(&mut self, number: &str, record: &TaggedRecord, update_time: &str) -> io::Result<()> {
        self.buffer.clear();
        dat::write(&mut self.buffer, record)?;
        let person = compute_digest([number]);
        let digest = self.digests.0.entry(person).or_default();
        *digest = compute_digest([&digest.to_be_bytes()[..], &self.buffer[..], update_time.as_bytes()]);
        self.index.push((person, self.buffer.len()));
        self.file.write_all(&self.buffer)
    }

    /// Copies to `output` the records of people whose digest is not in `extracted`, and updates `extracted`. Returns
    /// the number of records copied.
    pub fn copy_new_records(mut self, extracted: &mut RecordDigests, output: &mut impl Write) -> io::Result<i64> {
        self.digests.0.retain(|person, digest| extracted.0.insert(*person, *digest) != Some(*digest));
        let (mut input, mut record_count) = (BufReader::new(self.file.into_inner()?), 0);
        input.rewind()?;
        for (person, byte_count) in self.index {
            self.buffer.resize(byte_count, 0);
            input.read_exact(&mut self.buffer)?;
            if self.digests.0.contains_key(&person) {
                output.write_all(&self.buffer)?;
                record_count += 1;
            }
        }
        Ok(record_count)
    }
}
