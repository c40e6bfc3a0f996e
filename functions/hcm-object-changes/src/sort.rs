//! Sorts more lines than memory holds, through a temporary file that has no name and dies with the process.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Lines, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

const RUN_BYTES: usize = 2 << 20;

pub struct Sorter {
    file: Arc<File>,
    runs: Vec<Range<u64>>,
    /// One buffer and ranges into it, so that the same memory serves every run.
    text: String,
    lines: Vec<Range<usize>>,
}

impl Sorter {
    pub fn new() -> io::Result<Self> {
        let text = String::with_capacity(RUN_BYTES);
        Ok(Self { file: Arc::new(tempfile::tempfile()?), runs: Vec::new(), text, lines: Vec::new() })
    }

    pub fn push(&mut self, line: &str) -> io::Result<()> {
        if self.text.len() + line.len() > RUN_BYTES {
            self.spill()?;
        }
        self.lines.push(self.text.len()..self.text.len() + line.len());
        self.text.push_str(line);
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        self.lines.sort_unstable_by_key(|line| &self.text[line.clone()]);
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + (self.text.len() + self.lines.len()) as u64);
        let mut writer = BufWriter::new(&*self.file);
        self.lines.drain(..).try_for_each(|line| writeln!(writer, "{}", &self.text[line]))?;
        self.text.clear();
        writer.flush()
    }

    pub fn finish(mut self) -> io::Result<Sorted> {
        self.spill()?;
        let runs = self.runs.into_iter().map(|range| BufReader::new(Part(self.file.clone(), range)).lines());
        let mut sorted = Sorted { runs: runs.collect(), heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.refill(run))?;
        Ok(sorted)
    }
}

pub struct Sorted {
    runs: Vec<Lines<BufReader<Part>>>,
    heads: BinaryHeap<Reverse<(String, usize)>>,
}

impl Sorted {
    pub fn next_line(&mut self) -> io::Result<Option<String>> {
        let Some(Reverse((line, run))) = self.heads.pop() else { return Ok(None) };
        self.refill(run).map(|()| Some(line))
    }

    fn refill(&mut self, run: usize) -> io::Result<()> {
        self.heads.extend(self.runs[run].next().transpose()?.map(|line| Reverse((line, run))));
        Ok(())
    }
}

struct Part(Arc<File>, Range<u64>);

impl Read for Part {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let most = (self.1.end - self.1.start).min(into.len() as u64) as usize;
        self.0.read_at(&mut into[..most], self.1.start).inspect(|bytes| self.1.start += *bytes as u64)
    }
}
