//! Reads the files that recorders write.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::{FORMAT, Header, OTHERS, Recorder, Role, Second};

/// Several times what a recorder puts in one file.
const MAX_FILE: u64 = 8 << 20;

/// What some processes have recorded.
#[derive(Debug, Default)]
pub struct Record {
    entries: Vec<Entry>,
    /// The first and last second of each time that could not be written.
    lost: Vec<(u64, u64)>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) second: Second,
    pub(crate) role: Role,
    /// Its process has recorded everything since then.
    since: u64,
}

impl Record {
    /// Reads the files in a state directory whose names start with `prefix`, apart from those that
    /// were last written before the Unix second `since`. Seconds that are still to come are left out.
    pub fn read(state_dir: &Path, prefix: &str, since: u64) -> io::Result<Self> {
        let files = match fs::read_dir(Recorder::directory(state_dir)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            files => files?,
        };
        // A file's time is coarser than the clock.
        let since = SystemTime::UNIX_EPOCH + Duration::from_secs(since.saturating_sub(2));
        let mut record = Self::default();
        for file in files {
            let file = file?;
            let name = file.file_name().to_string_lossy().into_owned();
            let is_recent =
                file.metadata().and_then(|it| it.modified()).is_ok_and(|at| at >= since);
            if name.starts_with(prefix) && name.ends_with(".jsonl") && is_recent {
                match File::open(file.path()).and_then(|file| record.add(file)) {
                    // It has just been dropped to make room.
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    other => other.map_err(|cause| io::Error::other(format!("{name}: {cause}")))?,
                }
            }
        }
        // What a clock that ran ahead recorded would otherwise pass for the latest traffic.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        record.entries.retain(|entry| entry.second.at <= now + 1);
        Ok(record)
    }

    /// Adds one file. Only its last line may be broken, since that may be half written.
    pub fn add(&mut self, file: impl Read) -> io::Result<()> {
        let mut lines = BufReader::new(file.take(MAX_FILE)).split(b'\n').enumerate().peekable();
        let mut header: Option<Header> = None;
        while let Some((index, line)) = lines.next() {
            let line = line?;
            let read = match &header {
                None => serde_json::from_slice(&line).map(|it| header = Some(it)),
                Some(Header { since, role, .. }) => serde_json::from_slice(&line)
                    .map(|second| self.entries.push(Entry { second, role: *role, since: *since })),
            };
            if let Some(format) = header.as_ref().map(|it| it.format).filter(|it| *it != FORMAT) {
                let problem = format!(
                    "it has format {format}, and this build reads {FORMAT}; upgrade Paceline"
                );
                return Err(io::Error::other(problem));
            }
            if read.is_err() && lines.peek().is_some() {
                return Err(io::Error::other(format!(
                    "line {} is damaged; delete the file",
                    index + 1
                )));
            }
        }
        self.lost.extend(header.and_then(|header| header.lost));
        Ok(())
    }

    /// The names of its quotas.
    pub fn names(&self) -> BTreeSet<String> {
        self.entries.iter().map(|entry| entry.second.name.clone()).collect()
    }

    /// Keeps only the quotas with this id, or with this in their name.
    pub fn narrow(&mut self, wanted: &str) {
        let is_exact = |entry: &Entry| {
            entry.second.name == wanted
                || wanted.len() >= 8 && entry.second.quota.starts_with(wanted)
        };
        let names: BTreeSet<_> = self
            .entries
            .iter()
            .filter(|it| is_exact(it))
            .map(|it| it.second.name.clone())
            .collect();
        // Some of its requests may be among those that were counted together.
        let may_be = |it: &Entry| it.second.quota == OTHERS && names.contains(&it.second.name);
        self.entries.retain(|it| {
            is_exact(it) || may_be(it) || names.is_empty() && it.second.name.contains(wanted)
        });
    }

    pub(crate) fn has_gap_in(&self, span: &Range<u64>) -> bool {
        self.lost.iter().any(|(from, to)| *from < span.end && *to >= span.start)
    }

    pub(crate) fn last_second(&self) -> Option<u64> {
        self.entries.iter().map(|entry| entry.second.at.min(u32::MAX.into())).max()
    }

    pub(crate) fn within(&self, span: &Range<u64>) -> Vec<&Entry> {
        let mut within: Vec<_> =
            self.entries.iter().filter(|it| span.contains(&it.second.at)).collect();
        within.sort_by_key(|entry| entry.second.at);
        within
    }

    /// Whether the time range was recorded from its start. Traffic from long before does not show that.
    pub(crate) fn reaches_back_to(&self, span: &Range<u64>) -> bool {
        let earliest = span.start.saturating_sub(span.end - span.start);
        self.entries.iter().any(|entry| {
            entry.second.at >= earliest && entry.since.min(entry.second.at) <= span.start
        })
    }
}
