//! Requests that were read past, because many like them already wait for a spent limit.
//!
//! Their text is kept in a temporary file with no name, so that reading far ahead takes little memory.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use super::item::Batch;

/// Reading ahead stops at this many. Each keeps under a kilobyte in memory.
const MAX_PARKED: usize = 50_000;
/// A request with less text than this keeps it.
const SMALL: usize = 256;

#[derive(Default)]
pub(super) struct Parked {
    /// For each line of the pacer's, in the order of the input.
    lines: BTreeMap<u64, VecDeque<Entry>>,
    count: usize,
    file: Option<File>,
}

struct Entry {
    batch: Batch,
    /// Where its body and its line lie in the file, and their lengths.
    place: Option<(u64, [usize; 2])>,
}

impl Parked {
    pub(super) fn has_room(&self) -> bool {
        self.count < MAX_PARKED
    }

    pub(super) fn holds(&self, line: u64) -> bool {
        self.lines.contains_key(&line)
    }

    /// The first request in each line.
    pub(super) fn firsts(&self) -> impl Iterator<Item = (u64, &Batch)> {
        self.lines.iter().filter_map(|(line, entries)| Some((*line, &entries.front()?.batch)))
    }

    /// The line whose first request is earliest in the input.
    pub(super) fn oldest(&self) -> Option<u64> {
        self.firsts().min_by_key(|(_, batch)| batch.items[0].line).map(|(line, _)| line)
    }

    /// The first in a line stays whole, so that the pacer can be asked about it. So does any that
    /// cannot be written.
    pub(super) fn push(&mut self, line: u64, mut batch: Batch) {
        let is_worth_saving = self.holds(line) && batch.items[0].text.len() > SMALL;
        let place = is_worth_saving.then(|| self.save(&batch).ok()).flatten();
        if place.is_some() {
            (batch.request.body, batch.items[0].text) = Default::default();
        }
        self.lines.entry(line).or_default().push_back(Entry { batch, place });
        self.count += 1;
    }

    pub(super) fn pop(&mut self, line: u64) -> io::Result<Option<Batch>> {
        let Some(entries) = self.lines.get_mut(&line) else { return Ok(None) };
        if let (Some(next), Some(file)) = (entries.get_mut(1), &mut self.file) {
            next.load(file)?;
        }
        let first = entries.pop_front().map(|entry| entry.batch);
        if entries.is_empty() {
            self.lines.remove(&line);
        }
        self.count -= 1;
        self.file.take_if(|_| self.count == 0);
        Ok(first)
    }

    /// All that are left, in the order of the input, to be reported as not sent.
    pub(super) fn into_unsent(mut self) -> impl Iterator<Item = Batch> {
        let mut entries: Vec<_> = std::mem::take(&mut self.lines).into_values().flatten().collect();
        entries.sort_by_key(|entry| entry.batch.items[0].line);
        entries.into_iter().map(move |mut entry| {
            // One that cannot be read back is still reported, by its line number.
            let _ = self.file.as_mut().map(|file| entry.load(file));
            entry.batch
        })
    }

    fn save(&mut self, batch: &Batch) -> io::Result<(u64, [usize; 2])> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let parts = [&batch.request.body[..], batch.items[0].text.as_bytes()];
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(&parts.concat())?;
        Ok((start, parts.map(<[u8]>::len)))
    }
}

impl Entry {
    fn load(&mut self, file: &mut File) -> io::Result<()> {
        let Some((start, lengths)) = self.place else { return Ok(()) };
        let [mut body, mut text] = lengths.map(|length| vec![0; length]);
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut body)?;
        file.read_exact(&mut text)?;
        self.batch.items[0].text = String::from_utf8(text).map_err(io::Error::other)?;
        (self.batch.request.body, self.place) = (body.into(), None);
        Ok(())
    }
}
