//! Appends to this process's file, and keeps the whole record within its bounds.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use paceline_storage::private;

use crate::format::{Header, Second, unix_seconds};

const MAX_FILE: usize = 1 << 20;
const MAX_BYTES: u64 = 32 << 20;
const MAX_FILES: usize = 2000;
const MAX_KEPT: Duration = Duration::from_secs(7 * 86_400);

pub(crate) struct Files {
    directory: PathBuf,
    header: Header,
    pub(crate) prefix: String,
    /// The open file, its path, and how much is in it.
    open: Option<(File, PathBuf, usize)>,
    number: u32,
    has_warned: bool,
}

impl Files {
    pub(crate) fn new(directory: PathBuf, header: Header) -> Self {
        let prefix = format!("{}-{:08x}-", header.since, RandomState::new().hash_one(0) as u32);
        Self { directory, header, prefix, open: None, number: 0, has_warned: false }
    }

    /// A record that cannot be written is no reason to stop the work.
    pub(crate) fn append(&mut self, seconds: impl Iterator<Item = Second>) {
        let lines: Vec<u8> = seconds.flat_map(|second| line(&second)).collect();
        if lines.is_empty() {
            return;
        }
        let Err(cause) = self.write(&lines) else {
            self.header.lost = None;
            return;
        };
        let now = unix_seconds();
        self.header.lost = Some((self.header.lost.map_or(now - 1, |(from, _)| from), now));
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("traffic cannot be recorded in {}: {cause}", self.directory.display());
        }
    }

    /// After a failure the file is left, so that a broken line can only be its last.
    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        let usable = self.open.take().filter(|(_, path, size)| *size < MAX_FILE && path.exists());
        let (mut file, path, size) = usable.map_or_else(|| self.start_file(), Ok)?;
        file.write_all(lines)?;
        self.open = Some((file, path, size + lines.len()));
        Ok(())
    }

    fn start_file(&mut self) -> io::Result<(File, PathBuf, usize)> {
        private::make_folder(&self.directory)?;
        self.prune()?;
        if self.number > 0 {
            // Earlier files may be dropped, so each speaks only for its own time.
            self.header.since = unix_seconds();
        }
        self.number += 1;
        let path = self.directory.join(format!("{}{}.jsonl", self.prefix, self.number));
        let mut file = private::open_file(&path)?;
        file.write_all(&line(&self.header))?;
        Ok((file, path, 0))
    }

    fn prune(&self) -> io::Result<()> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let (path, facts) = entry.and_then(|it| Ok((it.path(), it.metadata()?))).ok()?;
            Some((facts.modified().ok()?, facts.len(), path))
        };
        let mut files: Vec<(SystemTime, _, _)> =
            fs::read_dir(&self.directory)?.filter_map(describe).collect();
        files.sort_unstable_by(|a, b| b.cmp(a));
        let mut total = MAX_FILE as u64;
        for (index, (modified, size, path)) in files.into_iter().enumerate() {
            total += size;
            if total > MAX_BYTES
                || index >= MAX_FILES
                || modified.elapsed().is_ok_and(|age| age > MAX_KEPT)
            {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn line(value: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("counts and text are JSON");
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_files_go_once_the_record_is_full() {
        let directory = tempfile::tempdir().unwrap();
        let header = Header { format: 1, since: 0, role: Default::default(), lost: None };
        let mut files = Files::new(directory.path().into(), header);
        let large = Second { name: "x".repeat(MAX_FILE), ..Second::default() };
        (0..36).for_each(|_| files.append([large.clone()].into_iter()));
        let sizes =
            fs::read_dir(directory.path()).unwrap().map(|it| it.unwrap().metadata().unwrap().len());
        assert!((MAX_BYTES - (3 << 20)..=MAX_BYTES).contains(&sizes.sum()));
        assert!(files.open.unwrap().1.exists());
    }
}
