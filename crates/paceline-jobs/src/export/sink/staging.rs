//! Holds the records that will replace a table's rows, until all of them have been read.

use rusqlite::Connection;
use serde_json::value::RawValue;

use super::Entry;
use crate::error::{Result, damaged};

/// A table beside the export's own. It exists only while a replacement is under way.
pub(super) struct Staging {
    name: String,
}

impl Staging {
    /// Makes an empty one. Its name starts with `prefix`.
    pub(super) fn create(connection: &Connection, prefix: &str) -> Result<Self> {
        let name = format!("{prefix}staged");
        connection.execute_batch(&format!(
            "DROP TABLE IF EXISTS {name}; CREATE TABLE {name} (key TEXT UNIQUE, record TEXT)"
        ))?;
        Ok(Self { name })
    }

    /// The one that an earlier run left, if it did.
    pub(super) fn find(connection: &Connection, prefix: &str) -> Result<Option<Self>> {
        let name = format!("{prefix}staged");
        Ok(connection.table_exists(None, name.as_str())?.then_some(Self { name }))
    }

    /// Returns whether the key is new.
    pub(super) fn write(&self, connection: &Connection, entry: &Entry) -> Result<bool> {
        let (name, values) = (&self.name, [entry.key, entry.record.get()]);
        let update = format!("UPDATE {name} SET record = ?2 WHERE key = ?1");
        let is_new = connection.prepare_cached(&update)?.execute(values)? == 0;
        if is_new {
            let insert = format!("INSERT INTO {name} VALUES (?1, ?2)");
            connection.prepare_cached(&insert)?.execute(values)?;
        }
        Ok(is_new)
    }

    /// The number, key and record that come after this number. The first comes after 0.
    pub(super) fn after(
        &self,
        connection: &Connection,
        number: i64,
    ) -> Result<Option<(i64, String, Box<RawValue>)>> {
        let name = &self.name;
        let query =
            format!("SELECT rowid, key, record FROM {name} WHERE rowid > ? ORDER BY rowid LIMIT 1");
        let mut query = connection.prepare_cached(&query)?;
        let mut rows = query.query([number])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let record = RawValue::from_string(row.get(2)?).map_err(damaged)?;
        Ok(Some((row.get(0)?, row.get(1)?, record)))
    }

    /// A query for the keys.
    pub(super) fn keys(&self) -> String {
        format!("SELECT key FROM {}", self.name)
    }

    pub(super) fn remove(self, connection: &Connection) -> Result<()> {
        Ok(connection.execute_batch(&format!("DROP TABLE {}", self.name))?)
    }
}
