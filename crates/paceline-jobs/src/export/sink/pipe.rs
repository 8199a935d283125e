//! JSON Lines on standard output.
//!
//! What a reader has kept cannot be known, so only a run that has ended, and whose lines the reader
//! has taken, is committed. Any other is made again from where it began.

use std::io::{BufWriter, Stdout, Write};
use std::path::Path;

use rusqlite::Connection;

use super::{Entry, SCHEMA, Sink};
use crate::database::{Database, Facts, Lock};
use crate::digest::digest;
use crate::error::{Result, damaged, in_file};
use crate::export::Export;
use crate::export::checkpoint::Checkpoint;
use crate::export::index::Index;

const NAME: &str = "standard output";

struct Pipe {
    connection: Connection,
    index: Index,
    out: BufWriter<Stdout>,
    /// The checkpoint as it would be saved now.
    checkpoint: String,
    /// Held by a job that later runs carry on.
    lock: Option<Lock>,
}

pub(super) fn open(export: &Export, source: String) -> Result<(Box<dyn Sink>, Checkpoint)> {
    let (connection, lock, saved) = if export.incremental || export.follow {
        // Two readers of one list must each get every record, and only the folder tells them apart.
        let folder = std::env::current_dir().map_err(in_file(Path::new(".")))?;
        let reader = export.job.as_ref().map_or(folder.into_os_string(), Into::into);
        let job = digest([source.as_bytes(), reader.as_encoded_bytes()]);
        let lock = Lock::take(&export.state_dir, &format!("export-pipe-{job}"))?;
        // Checkpoints used to be known by the list alone.
        lock.inherit(&format!("export-pipe-{source}"))?;
        let mut database = Database::open(lock, &SCHEMA)?;
        if database.is_damaged && !export.restart {
            return Err(crate::error::unusable(&database.lock.path));
        } else if export.restart {
            database = database.renew(&SCHEMA)?;
        }
        let saved = Checkpoint::stored_in(&database);
        (database.connection, Some(database.lock), saved)
    } else {
        // An empty path is SQLite's name for a temporary file.
        (Connection::open("")?, None, None)
    };
    let (index, out) = (Index::create(&connection, "")?, BufWriter::new(std::io::stdout()));
    let pipe = Pipe { connection, index, out, checkpoint: String::new(), lock };
    Ok((Box::new(pipe), saved.unwrap_or_else(|| Checkpoint::start(source))))
}

impl Sink for Pipe {
    fn index(&self) -> (&Connection, &Index) {
        (&self.connection, &self.index)
    }

    fn write(&mut self, entry: Entry) -> Result<bool> {
        writeln!(self.out, "{}", entry.record).map(|()| true).map_err(in_file(Path::new(NAME)))
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(in_file(Path::new(NAME)))
    }

    fn commit(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        self.checkpoint = serde_json::to_string(checkpoint).map_err(damaged)?;
        Ok(())
    }

    /// Lines that wait in a pipe are lost if its reader goes. Only Linux says how many wait.
    #[cfg(target_os = "linux")]
    fn is_drained(&self) -> Result<bool> {
        if self.lock.is_none() {
            return Ok(true);
        }
        is_drained(self.out.get_ref()).map_err(in_file(Path::new(NAME)))
    }

    fn publish(&mut self, _: &Checkpoint, _: bool) -> Result<()> {
        if self.lock.is_some() {
            self.connection.set_fact("checkpoint", &self.checkpoint)?;
        }
        crate::database::commit(&self.connection)
    }
}

#[cfg(target_os = "linux")]
fn is_drained(out: &Stdout) -> std::io::Result<bool> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::fs::{FileType, fstat};

    if FileType::from_raw_mode(fstat(out)?.st_mode) != FileType::Fifo {
        return Ok(true);
    }
    // Asked first, since a reader may take everything and go between the two questions.
    let mut watched = [PollFd::new(out, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default()))?;
    let has_reader = !watched[0].revents().contains(PollFlags::ERR);
    match rustix::io::ioctl_fionread(out)? {
        0 => Ok(true),
        _ if has_reader => Ok(false),
        _ => Err(std::io::ErrorKind::BrokenPipe.into()),
    }
}
