//! Ties each row of a rejects file to the row that it came from, so that storing it finishes that
//! one too. The tie is a mark at the end of the row's reason.

use rusqlite::{OptionalExtension, params};

use super::plan::Plan;
use crate::engine::item::ItemId;
use crate::engine::journal::{Event, Journal};
use crate::engine::ledger::{Ledger, from_json, item_id};
use crate::error::Result;

/// How much of a row's digest a mark has. Among a million rows, one mark in 10^13 fits a second.
const MARK_BYTES: usize = 8;
/// A mended row may be rejected and mended again, but not for ever.
const MAX_LINKS: usize = 20;

pub(super) fn mark(id: &ItemId) -> String {
    format!("[row {}-{}]", hex::encode(&id.content.0[..MARK_BYTES]), id.nth)
}

pub(super) fn prepare(ledger: &Ledger) -> Result<()> {
    Ok(ledger
        .db
        .execute_batch("CREATE TABLE marks (seq INTEGER PRIMARY KEY, start BLOB, nth INTEGER)")?)
}

/// Takes the mark from the reason of the row that was added last.
pub(super) fn note_origin(ledger: &Ledger, reason: &str) -> Result<()> {
    let parse = || {
        let (start, nth) = reason.rsplit_once("[row ")?.1.split_once(']')?.0.split_once('-')?;
        hex::decode(start).ok().filter(|it| it.len() == MARK_BYTES).zip(nth.parse::<i64>().ok())
    };
    if let Some((start, nth)) = parse() {
        let insert = "INSERT INTO marks VALUES (last_insert_rowid(), ?, ?)";
        ledger.db.prepare_cached(insert)?.execute(params![start, nth])?;
    }
    Ok(())
}

pub(super) fn link(plan: &Plan, journal: &mut Journal) -> Result<()> {
    let is_unique = plan.is_update || !plan.import.key.is_empty();
    let events = name_mended_rows(&journal.ledger, is_unique)?;
    journal.record(events)?;
    follow_links(&journal.ledger, is_unique)
}

/// Gives each marked row an identity. One whose fix makes it equal to another row is still a row
/// of its own, as two equal rows in one file are.
fn name_mended_rows(ledger: &Ledger, is_unique: bool) -> Result<Vec<Event>> {
    // If a row was copied with its mark, only the first is the mended one.
    let marked = "SELECT input.content, input.nth, input.request, seq, outcomes.content, outcomes.nth, outcomes.request
        FROM (SELECT min(seq) AS seq, start, nth FROM marks GROUP BY start, nth) AS marks JOIN input ON input.rowid = seq
        JOIN outcomes ON outcomes.content BETWEEN start AND CAST(start || x'ffffffffffffffff' AS BLOB) AND outcomes.nth = marks.nth";
    let mut rows = Vec::new();
    ledger.for_each(marked, |row| {
        let from = ItemId { content: row.get(4)?, nth: row.get(5)?, request: row.get(6)? };
        rows.push((row.get::<_, i64>(3)?, item_id(row)?, from));
        Ok(())
    })?;
    let mut renumber = ledger.db.prepare("UPDATE input SET nth = ? WHERE rowid = ?")?;
    for (seq, own, from) in &mut rows {
        own.nth = match link_of(ledger, from)? {
            _ if own.content == from.content => from.nth,
            Some((_, to)) if to.content == own.content => to.nth,
            _ if is_unique => own.nth,
            _ => 0,
        };
        renumber.execute([own.nth, *seq])?;
    }
    let mut events = Vec::new();
    for (seq, mut to, mut from) in rows {
        if to.nth == 0 {
            let next = "SELECT 1 + max(nth) FROM (
                SELECT nth FROM outcomes WHERE content = ?1 UNION ALL SELECT nth FROM input WHERE content = ?1)";
            to.nth = ledger.db.query_row(next, [to.content], |row| row.get(0))?;
            renumber.execute([to.nth, seq])?;
        }
        let known = link_of(ledger, &from)?;
        // Under one key, the mended row's outcome has taken the place of the rejected one's.
        if let Some((first, _)) = known.filter(|(_, earlier)| *earlier == from) {
            from = first;
        }
        if from != to && known != Some((from, to)) {
            events.push(Event::Mended { from, to });
        }
    }
    Ok(events)
}

/// Lets each rejected row that is still in the input stand for what it became, once that was sent.
fn follow_links(ledger: &Ledger, is_unique: bool) -> Result<()> {
    let mut links = Vec::new();
    let rejected = "SELECT content, nth, request, input.rowid FROM mended CROSS JOIN input USING (content, nth, request)";
    ledger.for_each(rejected, |row| {
        let mut id = item_id(row)?;
        for _ in 0..MAX_LINKS {
            match link_of(ledger, &id)? {
                _ if was_sent(ledger, &id)? => break,
                Some((from, to)) if from == id => id = to,
                _ => break,
            }
        }
        if was_sent(ledger, &id)? && id != item_id(row)? {
            links.push((row.get::<_, i64>(3)?, id));
        }
        Ok(())
    })?;
    links.sort_by_key(|(_, to)| to.nth);
    for (seq, ItemId { content, nth, request }) in links {
        if !is_unique {
            let make_room = "UPDATE input SET nth = nth + 1 WHERE content = ? AND nth >= ?";
            ledger.db.execute(make_room, params![content, nth])?;
        }
        let update = "UPDATE input SET content = ?, nth = ?, request = ? WHERE rowid = ?";
        ledger.db.execute(update, params![content, nth, request, seq])?;
    }
    Ok(())
}

fn link_of(ledger: &Ledger, id: &ItemId) -> Result<Option<(ItemId, ItemId)>> {
    let query = "SELECT content, nth, request, became FROM mended WHERE content = ? AND nth = ?";
    let mut query = ledger.db.prepare_cached(query)?;
    let mut links = query.query_and_then(params![id.content, id.nth], |row| {
        Ok((item_id(row)?, from_json(row, 3)?))
    })?;
    links.next().transpose()
}

fn was_sent(ledger: &Ledger, id: &ItemId) -> Result<bool> {
    let query = "SELECT 1 FROM outcomes WHERE content = ? AND nth = ? AND request = ?
        AND status NOT IN ('pending', 'failed', 'rejected')";
    let found = ledger
        .db
        .prepare_cached(query)?
        .query_row(params![id.content, id.nth, id.request], |_| Ok(()));
    Ok(found.optional()?.is_some())
}
