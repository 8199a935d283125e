//! Takes over a journal of format 1, which had another name and knew no account.

use paceline::Pacer;
use paceline_storage::sqlite::Schema;
use rusqlite::{Connection, OptionalExtension, params};
use serde::Deserialize;

use super::check::{BASIS, basis_of};
use super::mended;
use super::plan::Plan;
use super::stage::{Staged, digest_of, with_plain_line_ends};
use crate::JobError;
use crate::database::{Database, Facts, Lock, path_of};
use crate::digest::{Digest, digest};
use crate::engine::item::{ItemId, Receipt};
use crate::engine::journal::{Event, Journal};
use crate::engine::ledger::{self, Ledger, from_json};
use crate::error::{Result, damaged};
use crate::sinks::spreadsheet::escape;
use crate::sources::Cells;

const SCHEMA: Schema = Schema { version: 1, create: "", migrations: &[] };
/// The fact that says that a journal began as one of format 1.
const ADOPTED: &str = "adopted";

/// The rows that were stored and are not in the input.
const STRAYS: &str =
    "outcomes WHERE status = 'done' AND content NOT IN (SELECT content FROM input)";

#[derive(Deserialize)]
struct Member {
    content: [u8; 16],
    nth: i64,
    request: [u8; 16],
}

/// Returns the old journal, to be removed once the new one is on disk.
pub(super) fn adopt(
    plan: &Plan,
    staged: &Staged,
    (pacer, source): (&Pacer, &str),
    journal: &mut Journal,
) -> Result<Option<Database>> {
    let import = &plan.import;
    let url = crate::v1::masked_url(&import.url, pacer.secrets());
    let name = format!("import-{}", digest([source, import.method.as_str(), &url]));
    let was_adopted = journal.ledger.db.fact(ADOPTED)?.is_some();
    if !path_of(&import.state_dir, &name).exists()
        || !(journal.is_new() || was_adopted || import.restart)
    {
        return Ok(None);
    }
    let old = Database::open(Lock::take(&import.state_dir, &name)?, &SCHEMA)?;
    if was_adopted || import.restart {
        return Ok(Some(old));
    }
    if old.is_damaged {
        return Err(crate::error::unusable(&old.lock.path));
    }
    match_rows(plan, staged, &old.connection, &journal.ledger)?;
    copy(&old.connection, journal)?;
    if plan.is_update && import.key.is_empty() {
        journal.set_fact(BASIS, &basis_of(plan, staged))?;
        // Format 1 kept no URLs, so any row that has left the file may have overwritten an earlier one.
        let may_be_overwritten = format!(
            "UPDATE outcomes SET status = 'pending' WHERE status = 'done' AND rowid < (SELECT max(rowid) FROM {STRAYS})"
        );
        journal.revise(&may_be_overwritten, [])?;
    } else if journal.ledger.count("SELECT count(*) FROM outcomes WHERE status = 'rejected'")? > 0 {
        mended::note_unmarked(journal, &format!("SELECT content, nth FROM {STRAYS}"))?;
    }
    let strays = journal.ledger.count(&format!("SELECT count(*) FROM {STRAYS}"))?;
    if let Some(why) = staged.layout.earlier_reading.filter(|_| strays > 0) {
        return Err(JobError::Input(format!(
            "{strays} rows that an earlier release stored are not in the file as it is read now, perhaps because that {why}, or send every row with `restart`"
        )));
    }
    journal.set_fact(ADOPTED, "")?;
    Ok(Some(old))
}

/// Fills the table `renamed` with what format 1 knew each row by: always its cells, and in a table
/// with line ends rewritten and any apostrophe before a formula kept.
fn match_rows(plan: &Plan, staged: &Staged, old: &Connection, ledger: &Ledger) -> Result<()> {
    let is_table = !staged.layout.columns.is_empty();
    let spell = |text| if is_table { with_plain_line_ends(text) } else { text };
    ledger.db.execute_batch("CREATE TABLE former (seq INTEGER PRIMARY KEY, was BLOB)")?;
    let mut is_known = old.prepare("SELECT 1 FROM rows WHERE content = ?")?;
    ledger.for_each("SELECT rowid, text FROM input", |row| {
        let (cells, key): (Cells, _) = (from_json(row, 1)?, &plan.import.key);
        let plain = digest_of(key, &cells, spell).map_err(damaged)?;
        let escaped =
            digest_of(key, &cells, |text| escape(&spell(text)).into()).map_err(damaged)?;
        let was = if escaped != plain && is_known.exists([escaped])? { escaped } else { plain };
        let mut insert = ledger.db.prepare_cached("INSERT INTO former VALUES (?, ?)")?;
        Ok(insert.execute(params![row.get::<_, i64>(0)?, was]).map(drop)?)
    })?;
    Ok(ledger.db.execute_batch(
        "CREATE TABLE renamed AS
            SELECT was, row_number() OVER (PARTITION BY was ORDER BY seq) AS was_nth, content, nth
            FROM former JOIN input ON input.rowid = seq;
         CREATE INDEX renamed_by_former ON renamed (was, was_nth)",
    )?)
}

fn renamed(ledger: &Ledger, id: ItemId) -> Result<ItemId> {
    let mut query = ledger
        .db
        .prepare_cached("SELECT content, nth FROM renamed WHERE was = ? AND was_nth = ?")?;
    let found = query.query_row(params![id.content, id.nth], |row| row.try_into()).optional()?;
    Ok(found.map_or(id, |(content, nth)| ItemId { content, nth, ..id }))
}

fn copy(old: &Connection, journal: &mut Journal) -> Result<()> {
    let mut query = old.prepare("SELECT name, value FROM facts")?;
    for fact in query.query_map([], |row| <(String, String)>::try_from(row))? {
        let (name, value) = fact?;
        journal.set_fact(&name, &value.replacen("--key ", "the key ", 1))?;
    }
    let mut query = old.prepare(
        "SELECT content, nth, request, state, id, reason, nullif(shortfall, 0), NULL FROM rows ORDER BY rowid",
    )?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let item = (renamed(&journal.ledger, ledger::item_id(row)?)?, ledger::outcome(row)?);
        journal.record(vec![Event::Settled { key: None, items: vec![item] }])?;
    }
    let mut query =
        old.prepare("SELECT key, members, first_sent, location, receipt FROM requests")?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let (key, members): (String, Vec<Member>) = (row.get(0)?, from_json(row, 1)?);
        let id = |it: Member| ItemId {
            content: Digest(it.content),
            nth: it.nth,
            request: Digest(it.request),
        };
        let items = members
            .into_iter()
            .map(|it| renamed(&journal.ledger, id(it)))
            .collect::<Result<_>>()?;
        let mut events = vec![Event::Sent { key: key.clone(), at: row.get(2)?, items }];
        if let Some(body) = row.get(4)? {
            events.push(Event::Accepted {
                key,
                receipt: Receipt { status: 202, location: row.get(3)?, body },
            });
        }
        journal.record(events)?;
    }
    Ok(())
}
