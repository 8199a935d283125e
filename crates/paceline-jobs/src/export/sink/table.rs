//! A table in the user's SQLite file, with one row for each id. The index and the checkpoint are
//! in the same file, so one transaction commits them with the rows.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use paceline::RawJson;
use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params, params_from_iter};
use serde_json::value::RawValue;

use super::staging::Staging;
use super::{Entry, Sink, of_another_url};
use crate::database::{Lock, anchored};
use crate::digest::digest;
use crate::error::bad_input;
use crate::error::{Result, damaged, in_file};
use crate::export::Export;
use crate::export::checkpoint::Checkpoint;
use crate::export::index::Index;
use crate::lock_file::LockFile;
use crate::message::message;

/// Format 1 is the same, but never has a replacement under way.
const FORMAT: i64 = 2;
/// One row for each table that an export keeps. `columns` maps each field to its column.
const EXPORTS: &str = "CREATE TABLE IF NOT EXISTS _paceline_exports (
    name TEXT PRIMARY KEY COLLATE NOCASE, format INTEGER NOT NULL, checkpoint TEXT, columns TEXT
)";
const KEY: &str = "_paceline_id";
/// SQLite allows 2,000, and one is the key.
const MAX_COLUMNS: usize = 1999;
/// How long another writer to the same file is waited for.
const PATIENCE: Duration = Duration::from_secs(300);

struct Table {
    connection: Connection,
    index: Index,
    path: PathBuf,
    name: String,
    /// Each field, and its column.
    columns: IndexMap<String, String>,
    upsert: String,
    exists: String,
    staging: Option<Staging>,
    lost: u64,
    _lock: Lock,
    _lock_beside: Option<LockFile>,
}

pub(super) fn open(
    export: &Export,
    name: &str,
    source: String,
) -> Result<(Box<dyn Sink>, Checkpoint)> {
    let lower = name.to_ascii_lowercase();
    if name.is_empty()
        || name.contains('\0')
        || ["sqlite_", "_paceline"].iter().any(|it| lower.starts_with(it))
    {
        return Err(bad_input("`table` must not be empty, or start with sqlite_ or _paceline"));
    }
    let path = anchored(&export.output)?;
    let job = digest([path.as_os_str().as_encoded_bytes(), lower.as_bytes()]);
    let lock = Lock::take(&export.state_dir, &format!("export-{job}"))?;
    let beside = path.with_added_extension(format!("{:.8}.paceline", digest([&lower]).to_string()));
    let lock_beside = LockFile::beside(&beside)?;
    let connection = connect(&path)
        .map_err(|cause| bad_input(format!("{} cannot be used: {cause}", path.display())))?;
    let saved = find_saved(&connection, &path, name)?;
    let is_other = |saved: &Checkpoint| saved.source != source;
    if !export.restart && saved.as_ref().is_some_and(|(it, _)| is_other(it) && it.list.records > 0)
    {
        return Err(of_another_url(Path::new(&format!("the table {name}"))));
    }
    let prefix = format!("_paceline_{:.8}_", digest([lower]).to_string());
    let index = Index::create(&connection, &prefix)?;
    let (mut checkpoint, columns, staging) = match saved {
        Some((saved, columns)) if !export.restart && !is_other(&saved) => {
            (saved, columns, Staging::find(&connection, &prefix)?)
        }
        Some((_, columns)) => {
            index.clear(&connection)?;
            (Checkpoint::start(source), columns, Some(Staging::create(&connection, &prefix)?))
        }
        None => {
            index.clear(&connection)?;
            Staging::find(&connection, &prefix)?.map(|it| it.remove(&connection)).transpose()?;
            let create = format!("CREATE TABLE {} ({KEY} TEXT PRIMARY KEY)", quoted(name));
            connection.execute_batch(&create)?;
            (Checkpoint::start(source), IndexMap::new(), None)
        }
    };
    let (upsert, exists) =
        (String::new(), format!("SELECT 1 FROM {} WHERE {KEY} = ?", quoted(name)));
    let mut table = Table {
        connection,
        index,
        path,
        name: name.into(),
        columns,
        upsert,
        exists,
        staging,
        lost: 0,
        _lock: lock,
        _lock_beside: lock_beside,
    };
    let present = table.column_names()?;
    table.columns.retain(|_, column| present.contains(&column.to_ascii_lowercase()));
    table.prepare_upsert();
    table.notice_lost_rows(&mut checkpoint)?;
    table.commit(&mut checkpoint)?;
    Ok((Box::new(table), checkpoint))
}

/// Opens the file, and begins a transaction.
fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(PATIENCE)?;
    // In a new file, readers and the export should not hold each other up. Another keeps its mode.
    if connection.pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0))? == 0 {
        connection.execute_batch("PRAGMA journal_mode = WAL")?;
    }
    // With foreign keys on, removing a row could cascade into the user's own tables.
    connection.pragma_update(None, "foreign_keys", false)?;
    connection.execute_batch(&format!(
        "PRAGMA synchronous = FULL; PRAGMA cache_size = -24000; BEGIN IMMEDIATE; {EXPORTS}"
    ))?;
    Ok(connection)
}

type Saved = (Checkpoint, IndexMap<String, String>);

/// What an earlier run left, unless its table has been dropped.
fn find_saved(connection: &Connection, path: &Path, name: &str) -> Result<Option<Saved>> {
    let exists = "SELECT 1 FROM sqlite_schema WHERE name = ? COLLATE NOCASE";
    if !connection.prepare(exists)?.exists([name])? {
        return Ok(None);
    }
    let query = "SELECT format, checkpoint, columns FROM _paceline_exports WHERE name = ?";
    let row = connection.query_row(query, [name], |row| <(i64, String, String)>::try_from(row));
    match row.optional()? {
        Some((1..=FORMAT, checkpoint, columns)) => Ok(Some((
            serde_json::from_str(&checkpoint).map_err(damaged)?,
            serde_json::from_str(&columns).map_err(damaged)?,
        ))),
        Some((format, ..)) => Err(damaged(format!("it has format {format}; upgrade Paceline"))),
        None => Err(bad_input(message![
            format!("{} has a table {name}", path.display()),
            " that no export made; name another with `table`",
        ])),
    }
}

impl Table {
    /// In lower case, since SQLite takes no notice of case.
    fn column_names(&self) -> Result<HashSet<String>> {
        let mut query = self.connection.prepare("SELECT lower(name) FROM pragma_table_info(?)")?;
        Ok(query.query_map([&self.name], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Has everything read again if rows have been deleted since the last run.
    fn notice_lost_rows(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        let count = format!("SELECT count(*) FROM {}", quoted(&self.name));
        let rows = self.connection.query_row(&count, [], |row| row.get::<_, i64>(0))? as u64;
        if self.staging.is_none() && rows < checkpoint.list.records {
            self.lost = checkpoint.list.records - rows;
            checkpoint.list.lose_records(rows);
            self.index.clear_lists(&self.connection)?;
        }
        Ok(())
    }

    /// Makes the rows equal to the staged ones. The table itself stays, with the user's indexes,
    /// triggers and columns.
    fn replace_rows(&mut self, staging: Staging) -> Result<()> {
        let (table, keys) = (quoted(&self.name), staging.keys());
        self.connection.execute(&format!("DELETE FROM {table} WHERE {KEY} NOT IN ({keys})"), [])?;
        let (mut number, mut unused) = (0, self.columns.clone());
        while let Some((next, key, record)) = staging.after(&self.connection, number)? {
            self.write_row(&Entry { record: &record, key: &key })?;
            if !unused.is_empty() {
                for (field, _) in record.members().unwrap_or_default() {
                    unused.swap_remove(&*field);
                }
            }
            number = next;
        }
        for (field, column) in unused.iter().filter(|_| number > 0) {
            // SQLite refuses if an index or a view of the user's needs it. It then stays, empty.
            let drop = format!("ALTER TABLE {table} DROP COLUMN {}", quoted(column));
            if self.connection.execute(&drop, []).is_ok() {
                self.columns.shift_remove(field);
            }
        }
        self.prepare_upsert();
        staging.remove(&self.connection)
    }

    fn write_row(&mut self, entry: &Entry) -> Result<bool> {
        let members = entry.record.members().unwrap_or_default();
        for (field, _) in &members {
            if !self.columns.contains_key(&**field) {
                self.add_column(field)?;
            }
        }
        let mut values = vec![Value::Null; 1 + self.columns.len()];
        values[0] = Value::Text(entry.key.into());
        for (field, json) in &members {
            let place = self.columns.get_index_of(&**field).expect("it was just added");
            values[1 + place] = value_of(json);
        }
        let is_known = self.connection.prepare_cached(&self.exists)?.exists([entry.key])?;
        match self.connection.prepare_cached(&self.upsert)?.execute(params_from_iter(values)) {
            Err(cause) if cause.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                let problem = "an index or a trigger that was added to the table refuses a record; drop it for this run";
                Err(bad_input(message![problem, format!(": {cause}")]))
            }
            written => Ok(written.map(|_| !is_known)?),
        }
    }

    fn add_column(&mut self, field: &str) -> Result<()> {
        let mut taken = self.column_names()?;
        if taken.len() > MAX_COLUMNS {
            let problem = "the records have over 1,999 different fields; export JSON Lines instead";
            return Err(in_file(&self.path)(std::io::Error::other(problem)));
        }
        // SQLite adds no column under one of its own names for a row's number.
        taken.extend(["rowid", "oid", "_rowid_"].map(String::from));
        let mut column = field.replace('\0', "");
        while column.is_empty() || taken.contains(&column.to_ascii_lowercase()) {
            column.push('_');
        }
        // With no declared type, SQLite changes no value: "007" stays text, and 7 a number.
        let (table, quoted) = (quoted(&self.name), quoted(&column));
        self.connection.execute(&format!("ALTER TABLE {table} ADD COLUMN {quoted}"), [])?;
        self.columns.insert(field.into(), column);
        self.prepare_upsert();
        Ok(())
    }

    /// An update, unlike a replacement, leaves alone any column that the user has added.
    fn prepare_upsert(&mut self) {
        let columns = self.columns.values().map(|column| quoted(column));
        let columns: Vec<String> = [KEY.to_owned()].into_iter().chain(columns).collect();
        let updates: Vec<_> = columns.iter().map(|it| format!("{it} = excluded.{it}")).collect();
        // Without an alias, a table named `excluded` would be updated from itself.
        self.upsert = format!(
            "INSERT INTO {} AS target ({}) VALUES ({}) ON CONFLICT ({KEY}) DO UPDATE SET {}",
            quoted(&self.name),
            columns.join(", "),
            vec!["?"; columns.len()].join(", "),
            updates.join(", ")
        );
    }
}

impl Sink for Table {
    fn index(&self) -> (&Connection, &Index) {
        (&self.connection, &self.index)
    }

    fn replaces(&self) -> bool {
        true
    }

    fn write(&mut self, entry: Entry) -> Result<bool> {
        match &self.staging {
            Some(staging) => staging.write(&self.connection, &entry),
            None => self.write_row(&entry),
        }
    }

    fn count_lost(&self) -> u64 {
        self.lost
    }

    fn keeps_earlier(&self) -> bool {
        self.staging.is_some()
    }

    fn publish(&mut self, checkpoint: &Checkpoint, _: bool) -> Result<()> {
        let Some(staging) = self.staging.take() else { return Ok(()) };
        self.connection.execute_batch("BEGIN IMMEDIATE")?;
        self.replace_rows(staging)?;
        self.commit(&mut checkpoint.clone())
    }

    fn commit(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        let checkpoint = serde_json::to_string(checkpoint).map_err(damaged)?;
        let columns = serde_json::to_string(&self.columns).map_err(damaged)?;
        let mut save =
            self.connection.prepare_cached("REPLACE INTO _paceline_exports VALUES (?, ?, ?, ?)")?;
        save.execute(params![self.name, FORMAT, checkpoint, columns])?;
        crate::database::commit(&self.connection)
    }
}

/// A name as SQL, whatever it holds.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A number that SQLite would round stays text, as do objects and lists.
fn value_of(json: &RawValue) -> Value {
    let text = json.get();
    let digits = |text: &str| -> String {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').into()
    };
    let real = || {
        let real: f64 = text.parse().ok().filter(|_| text.contains(['.', 'e', 'E']))?;
        (digits(&format!("{real:e}")) == digits(text)).then_some(Value::Real(real))
    };
    match text {
        "null" => Value::Null,
        "true" | "false" => Value::Integer((text == "true").into()),
        _ => (text.parse().ok().map(Value::Integer).or_else(real))
            .unwrap_or_else(|| Value::Text(json.text().map_or_else(|| text.into(), Into::into))),
    }
}
