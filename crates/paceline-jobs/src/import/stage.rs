//! Checks the whole input and keeps a private copy of it, so that the job is not disturbed if the
//! file changes, and memory stays flat however long it is.

use std::collections::BTreeSet;

use paceline::RawJson;
use rusqlite::{Connection, params};

use super::Import;
use super::shape::{cell, fill_url, same_name};
use crate::JobError;
use crate::database::{Digest16, digest};
use crate::error::{Result, at_line};
use crate::rows::{self, Cells, Layout};

/// What the check found.
pub(super) struct Staged {
    pub(super) layout: Layout,
    pub(super) rows: u64,
    /// Members that will be sent as null.
    pub(super) nulls: u64,
}

/// Fills the temporary table `input`: each row's place, identity, line and cells.
pub(super) fn stage(import: &Import, connection: &Connection) -> Result<Staged> {
    connection.execute_batch(
        "PRAGMA temp.journal_mode = OFF;
         CREATE TEMP TABLE raw (seq INTEGER PRIMARY KEY, content BLOB, request BLOB, line INTEGER, cells TEXT);
         BEGIN",
    )?;
    let mut insert = connection.prepare("INSERT INTO raw VALUES (NULL, ?, ?, ?, ?)")?;
    let (mut rows, mut nulls) = (0, 0);
    let url = crate::template::Template::parse(&import.url).map_err(JobError::Input)?;
    let named =
        import.shape.columns().chain(url.names()).chain(import.key.iter().map(String::as_str));
    let mut unseen: BTreeSet<&str> = named.collect();
    let mut first_problem = None;
    let layout = rows::read(&import.file, &import.reading, &mut |line, cells| {
        unseen.retain(|column| cell(&cells, column).is_none());
        let checked = import.shape.body(&cells).and_then(|(body, cleared)| {
            nulls += cleared;
            Ok((
                identity(import, &cells)?,
                digest([fill_url(&import.url, &cells).map(|_| "")?, &body]),
            ))
        });
        match checked {
            _ if cells.is_empty() => {}
            Ok((content, request)) => {
                let cells = serde_json::to_string(&cells).map_err(|cause| at_line(line, cause))?;
                insert.execute(params![content, request, line as i64, cells])?;
                rows += 1;
            }
            // A column that is missing altogether gets the better message, below.
            Err(why) if !unseen.is_empty() => drop(first_problem.get_or_insert(at_line(line, why))),
            Err(why) => return Err(first_problem.take().unwrap_or(at_line(line, why))),
        }
        Ok(())
    })?;
    let is_missing = |column: &&&str| !layout.columns.iter().any(|name| same_name(name, column));
    if let Some(column) = unseen.iter().find(is_missing) {
        let known = if layout.columns.is_empty() {
            String::new()
        } else {
            format!("; it has {:?}", layout.columns)
        };
        return Err(JobError::Input(format!("the file has no column {column:?}{known}")));
    }
    first_problem.map_or(Ok(()), Err)?;
    // Rows that are alike are told apart by how many came before them.
    connection.execute_batch(
        "CREATE TEMP TABLE ids (seq INTEGER PRIMARY KEY, nth INTEGER);
         INSERT INTO ids SELECT * FROM (SELECT seq, row_number() OVER (PARTITION BY content ORDER BY seq) AS nth FROM raw) WHERE nth > 1;
         CREATE TEMP VIEW input AS SELECT raw.*, coalesce(nth, 1) AS nth FROM raw LEFT JOIN ids USING (seq);
         COMMIT",
    )?;
    let repeat = "SELECT line FROM ids JOIN raw USING (seq) LIMIT 1";
    match connection.query_row(repeat, [], |row| row.get::<_, i64>(0)) {
        Ok(line) if !import.key.is_empty() => {
            Err(at_line(line as u64, "an earlier row has the same --key"))
        }
        _ => Ok(Staged { layout, rows, nulls }),
    }
}

/// What a row is known by, whatever its place and the order or case of its columns.
fn identity(import: &Import, cells: &Cells) -> Result<Digest16, String> {
    let text =
        |value: &serde_json::value::RawValue| value.text().map_or(value.get().into(), String::from);
    if !import.key.is_empty() {
        let part = |column: &String| {
            cell(cells, column).map(text).ok_or(format!("{column} is blank, and --key needs it"))
        };
        return Ok(digest(import.key.iter().map(part).collect::<Result<Vec<_>, _>>()?));
    }
    let mut pairs: Vec<[String; 2]> =
        cells.iter().map(|(name, value)| [name.to_lowercase(), text(value)]).collect();
    pairs.sort();
    Ok(digest(pairs.iter().flatten()))
}
