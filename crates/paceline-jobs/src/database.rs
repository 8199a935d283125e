//! A job's SQLite file: versioned, private to its owner, and used by one process at a time.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::path::{Path, PathBuf};

use paceline::private;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use sha2::{Digest, Sha256};

use crate::JobError;
use crate::error::{Result, in_file};

pub(crate) type Digest16 = [u8; 16];

/// The tables of one stored format.
pub struct Schema {
    /// The statements that make a new file.
    pub create: &'static str,
    /// For each earlier version from 1 on, what brings it to the next.
    pub migrations: &'static [fn(&Connection) -> rusqlite::Result<()>],
}

pub(crate) struct Database {
    pub(crate) connection: Connection,
    pub(crate) path: PathBuf,
    /// The system lets go of it when the process ends, however that happens.
    _lock: File,
}

impl Database {
    /// Opens `name` in `directory`, making it from `schema` if it is new.
    pub(crate) fn open(directory: &Path, name: &str, schema: &Schema) -> Result<Self> {
        let path = directory.join(format!("{name}.sqlite"));
        let lock = lock_beside(&path)?;
        Ok(Self { connection: open_database(&path, schema)?, path, _lock: lock })
    }

    pub(crate) fn fact(&self, name: &str) -> Result<Option<String>> {
        let query = "SELECT value FROM facts WHERE name = ?";
        Ok(self.connection.query_row(query, [name], |row| row.get(0)).optional()?)
    }

    pub(crate) fn set_fact(&self, name: &str, value: &str) -> Result<()> {
        self.connection
            .prepare_cached("REPLACE INTO facts VALUES (?, ?)")?
            .execute([name, value])?;
        Ok(())
    }
}

/// Takes the lock that goes with a database, until the file is dropped or the process ends.
pub fn lock_beside(database: &Path) -> Result<File, JobError> {
    let path = database.with_extension("lock");
    let lock = private_file(&path)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => Err(JobError::Busy),
        other => other.map(|()| lock).map_err(in_file(&path)),
    }
}

/// Opens a durable SQLite file, making it if it is new and migrating it if it is old.
pub fn open_database(path: &Path, schema: &Schema) -> Result<Connection, JobError> {
    let (create, version) = (schema.create, schema.migrations.len() as i32 + 1);
    // Closing any handle on a file drops the process's locks on it, SQLite's included.
    if !path.exists() {
        private_file(path)?;
    }
    let mut connection = Connection::open(path)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -24000",
    )?;
    let setup = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    match setup.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0))? {
        0 => setup.execute_batch(&format!(
            "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL); {create}; PRAGMA user_version = {version}"
        ))?,
        found if found == version => {}
        found if (1..version).contains(&found) => {
            schema.migrations[found as usize - 1..].iter().try_for_each(|migrate| migrate(&setup))?;
            setup.pragma_update(None, "user_version", version)?;
        }
        found => {
            let problem = format!("{} has format {found}, and this build reads {version}; upgrade Paceline", path.display());
            return Err(JobError::Journal(problem));
        }
    }
    setup.commit()?;
    Ok(connection)
}

/// Opens a file for writing, making it and its folder for their owner alone if they are new.
pub(crate) fn private_file(path: &Path) -> Result<File> {
    let folder = path.parent().map_or(Ok(()), private::make_folder);
    folder.and_then(|()| private::open_file(path)).map_err(in_file(path))
}

/// Hashes parts so that no two different lists of them run together.
pub(crate) fn digest(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> Digest16 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    std::array::from_fn({
        let whole = hash.finalize();
        move |index| whole[index]
    })
}

pub(crate) fn hex(digest: Digest16) -> String {
    format!("{:032x}", u128::from_be_bytes(digest))
}

/// A digest of a file's contents, to tell whether it is still as we wrote it.
pub(crate) fn fingerprint(path: &Path) -> Option<String> {
    let (mut file, mut running, mut chunk) =
        (File::open(path).ok()?, Digest16::default(), Vec::new());
    while (&mut file).take(1 << 20).read_to_end(&mut chunk).ok()? > 0 {
        running = digest([&running[..], &chunk]);
        chunk.clear();
    }
    Some(hex(running))
}

/// The path with its directory resolved, so that a job is the same from any working directory.
pub(crate) fn anchored(path: &Path) -> Result<PathBuf> {
    let directory =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let directory = directory
        .canonicalize()
        .map_err(|cause| JobError::Input(format!("{}: {cause}", directory.display())))?;
    Ok(directory.join(path.file_name().unwrap_or_default()))
}
