//! SQLite files that are versioned, durable and private to their owner.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};

use crate::{folder_of, private};

/// The tables of one stored format.
pub struct Schema {
    /// The format's version.
    pub version: i32,
    /// The statements that make a new file.
    pub create: &'static str,
    /// The steps that lead up to this version, oldest first.
    pub migrations: &'static [fn(&Connection) -> rusqlite::Result<()>],
}

/// Why a database cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Another process holds its lock.
    #[error("it is in use")]
    Busy,
    /// A later release wrote it.
    #[error("it has format {0}, which this build does not read; upgrade Paceline")]
    Format(i32),
    /// The file system failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// SQLite failed.
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

/// Takes the lock that goes with a database, until the file is dropped or the process ends.
pub fn lock(database: &Path) -> Result<File, OpenError> {
    private::make_folder(folder_of(database))?;
    let lock = private::open_file(&database.with_extension("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(OpenError::Busy),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Opens a database, making it if it is new and migrating it if it is old. Each has a table of
/// named `facts` beside the schema's own.
pub fn open(path: &Path, schema: &Schema) -> Result<Connection, OpenError> {
    // Closing any handle on a file drops the process's locks on it, SQLite's included.
    if !path.exists() {
        private::make_folder(folder_of(path))?;
        private::open_file(path)?;
    }
    let mut connection = Connection::open(path)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON",
    )?;
    let setup = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found: i32 = setup.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let oldest = schema.version - schema.migrations.len() as i32;
    if found == 0 {
        setup.execute_batch("CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)")?;
        setup.execute_batch(schema.create)?;
    } else if (oldest..=schema.version).contains(&found) {
        for migrate in &schema.migrations[(found - oldest) as usize..] {
            migrate(&setup)?;
        }
    } else {
        return Err(OpenError::Format(found));
    }
    if found != schema.version {
        setup.pragma_update(None, "user_version", schema.version)?;
    }
    setup.commit()?;
    Ok(connection)
}
