//! Works out what is left to send: requests that an earlier run left open, then rows not yet done.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::time::Duration;

use rusqlite::{OptionalExtension, params};

use super::journal::{Entry, Fate, Receipt, RowId, commit};
use super::sender::{Unit, epoch_seconds};
use super::shape::fill_url;
use super::stage::Staged;
use super::{Import, Settle};
use crate::JobError;
use crate::database::{Database, Digest16};
use crate::error::{Result, damaged, in_file};
use crate::rows::Cells;

/// A batch is closed early once its rows come to this many bytes.
const LARGEST_BATCH: usize = 900_000;

/// Rows are known by their columns too, so under other columns every row would look new.
pub(super) fn check_columns(import: &Import, database: &Database, staged: &Staged) -> Result<()> {
    let mut columns: Vec<String> =
        staged.layout.columns.iter().map(|name| name.to_lowercase()).collect();
    columns.sort();
    let basis = if import.key.is_empty() {
        format!("the columns {columns:?}")
    } else {
        format!("--key {}", import.key.join(","))
    };
    if let Some(earlier) = database.fact("basis")?.filter(|earlier| *earlier != basis) {
        let strays = "SELECT EXISTS (SELECT 1 FROM requests) OR EXISTS (SELECT 1 FROM rows WHERE state IN ('done', 'unknown', 'unconfirmed', 'partial') AND content NOT IN (SELECT content FROM raw))";
        if database.connection.query_row(strays, [], |row| row.get(0))? {
            return Err(JobError::Input(format!(
                "rows already sent were known by {earlier}, and now by {basis}, so they would be sent again; \
                 change it back (--rename and --omit can reshape the request), or pass --restart to send every row"
            )));
        }
    }
    if import.dry_run { Ok(()) } else { database.set_fact("basis", &basis) }
}

/// The open requests that can safely be taken up again. The rest become unknown.
pub(super) fn recover(
    import: &Import,
    database: &Database,
    key_lifetime: Option<Duration>,
    is_idempotent: bool,
) -> Result<Vec<Unit>> {
    let connection = &database.connection;
    let mut query = connection.prepare(
        "SELECT key, members, body, first_sent, location, receipt, status FROM requests",
    )?;
    let mut open = query.query([])?;
    let (mut units, mut lost) = (Vec::new(), Vec::new());
    while let Some(request) = open.next()? {
        let members: Vec<RowId> =
            serde_json::from_str(&request.get::<_, String>(1)?).map_err(damaged)?;
        let (key, first_sent): (String, i64) = (request.get(0)?, request.get(3)?);
        let (location, status) =
            (request.get(4)?, request.get::<_, Option<u16>>(6)?.unwrap_or(202));
        let accepted =
            request.get::<_, Option<String>>(5)?.map(|body| Receipt { status, location, body });
        let is_unconfirmed = "SELECT EXISTS (SELECT 1 FROM rows WHERE content = ? AND nth = ? AND state = 'unconfirmed')";
        let is_settled = import.unknown.is_some()
            && connection.query_row(
                is_unconfirmed,
                params![members[0].content, members[0].nth],
                |row| row.get(0),
            )?;
        // A minute is kept in hand, and a clock that has gone back proves nothing.
        let age = epoch_seconds() - first_sent;
        let is_alive = key_lifetime.is_some_and(|life| {
            (0..life.as_secs() as i64 - (life.as_secs() as i64 / 10).min(60)).contains(&age)
        });
        let is_safe = !is_settled && (accepted.is_some() || is_alive || is_idempotent);
        match url_of(import, database, &members[0])?.filter(|_| is_safe) {
            Some(url) => units.push(Unit {
                key,
                url,
                body: request.get(2)?,
                first_sent: Some(first_sent),
                accepted,
                members,
                round: 0,
            }),
            None => {
                let fate = Fate::Unknown("it was in flight when the job ended".into());
                lost.push(Entry::Settled {
                    key,
                    fates: members.into_iter().map(|row| (row, fate.clone())).collect(),
                });
            }
        }
    }
    if !import.dry_run {
        commit(database, &lost)?;
        let state =
            import.unknown.map(|settle| if settle == Settle::Resend { "pending" } else { "done" });
        connection.execute(
            "UPDATE rows SET state = ?1, reason = NULL, shortfall = 0
             WHERE state = 'unknown' AND ?1 IS NOT NULL OR state = 'partial' AND ?1 = 'done'",
            [state],
        )?;
    }
    Ok(units)
}

fn url_of(import: &Import, database: &Database, row: &RowId) -> Result<Option<String>> {
    if !import.url.contains('{') {
        return Ok(Some(import.url.clone()));
    }
    database
        .connection
        .execute_batch("CREATE INDEX IF NOT EXISTS temp.raw_by_content ON raw (content)")?;
    let query = "SELECT cells FROM raw WHERE content = ? LIMIT 1";
    let cells: Option<String> =
        database.connection.query_row(query, [row.content], |row| row.get(0)).optional()?;
    Ok(cells.and_then(|cells| fill_url(&import.url, &serde_json::from_str(&cells).ok()?).ok()))
}

/// The rows of requests whose outcome is not yet known.
pub(super) fn open_rows(database: &Database) -> Result<HashSet<(Digest16, i64)>> {
    let (mut open, mut query) =
        (HashSet::new(), database.connection.prepare("SELECT members FROM requests")?);
    for members in query.query_map([], |row| row.get::<_, String>(0))? {
        let members: Vec<RowId> = serde_json::from_str(&members?).map_err(damaged)?;
        open.extend(members.iter().map(|row| (row.content, row.nth)));
    }
    Ok(open)
}

/// The rows that are still to be sent, in a nameless file, so that the journal is free for writing.
pub(super) struct Backlog {
    pub(super) rows: u64,
    lines: std::iter::Peekable<std::io::Lines<BufReader<std::fs::File>>>,
}

impl Backlog {
    pub(super) fn new(import: &Import, database: &Database) -> Result<Self> {
        let open = open_rows(database)?;
        let mut query = database.connection.prepare(
            "SELECT content, nth, input.request, cells FROM input LEFT JOIN rows USING (content, nth)
             WHERE state IS NULL OR state IN ('pending', 'failed') OR (state = 'rejected' AND (?1 OR rows.request != input.request))
             ORDER BY seq",
        )?;
        let failed = in_file(&import.state_dir);
        let mut file = BufWriter::new(tempfile::tempfile_in(&import.state_dir).map_err(&failed)?);
        let (mut found, mut rows) = (query.query(params![import.retries_rejects()])?, 0);
        while let Some(row) =
            found.next()?.filter(|_| import.first.is_none_or(|first| rows < first))
        {
            let (content, nth, request): ([u8; 16], i64, [u8; 16]) =
                (row.get(0)?, row.get(1)?, row.get(2)?);
            if !open.contains(&(content, nth)) {
                let (content, request) =
                    (u128::from_be_bytes(content), u128::from_be_bytes(request));
                writeln!(file, "{content:x} {nth:x} {request:x} {}", row.get::<_, String>(3)?)
                    .map_err(&failed)?;
                rows += 1;
            }
        }
        let mut file = file.into_inner().map_err(in_file(&import.state_dir))?;
        file.rewind().map_err(&failed)?;
        Ok(Self { rows, lines: BufReader::new(file).lines().peekable() })
    }

    /// The next request, with as many rows as a batch takes.
    pub(super) fn next(&mut self, import: &Import) -> Result<Option<Unit>> {
        let (mut rows, mut bytes, mut url) = (Vec::new(), 0, String::new());
        while rows.len() < import.batch.unwrap_or(1) {
            let fits = |line: &std::io::Result<String>| {
                bytes == 0 || bytes + line.as_ref().map_or(0, String::len) < LARGEST_BATCH
            };
            let Some(line) =
                self.lines.next_if(fits).transpose().map_err(in_file(&import.state_dir))?
            else {
                break;
            };
            let mut parts = line.splitn(4, ' ');
            let mut number =
                || u128::from_str_radix(parts.next().unwrap_or_default(), 16).map_err(damaged);
            let id = RowId {
                content: number()?.to_be_bytes(),
                nth: number()? as i64,
                request: number()?.to_be_bytes(),
            };
            let cells: Cells =
                serde_json::from_str(parts.next().unwrap_or_default()).map_err(damaged)?;
            let body = import.shape.body(&cells).map_err(damaged)?.0;
            (url, bytes) = (fill_url(&import.url, &cells).map_err(damaged)?, bytes + body.len());
            rows.push((id, body));
        }
        Ok((!rows.is_empty()).then(|| Unit::new(import, url, rows, 0)))
    }
}
