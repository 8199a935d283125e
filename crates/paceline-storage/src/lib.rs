//! Private files and durable databases for Paceline's other crates. It has no stable API.

pub mod private;
#[cfg(feature = "sqlite")]
pub mod sqlite;

use std::io;
use std::path::Path;
use std::sync::mpsc::Receiver;

/// A larger group would keep its first writer waiting for little gain.
const MAX_GROUP: usize = 1024;

/// Each write together with all that queued up behind it, so that one sync serves them all.
pub fn commit_groups<T>(writes: &Receiver<T>) -> impl Iterator<Item = Vec<T>> {
    writes
        .iter()
        .map(|first| [first].into_iter().chain(writes.try_iter().take(MAX_GROUP)).collect())
}

/// The folder that a file lies in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a file's name survive a power cut, after the file was made or renamed.
pub fn sync_name(path: &Path) -> io::Result<()> {
    // Windows cannot open a folder, and logs its renames itself.
    if cfg!(windows) {
        return Ok(());
    }
    match std::fs::File::open(folder_of(path))?.sync_all() {
        // Some network file systems do not sync folders.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        result => result,
    }
}
