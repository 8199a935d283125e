//! Decides what to do with the requests that an earlier run left open.

use std::time::Duration;

use http::Method;
use paceline::Pacer;
use rusqlite::{OptionalExtension, params};

use super::item::{Batch, EarlierAttempt, ItemId, ItemStatus, Outcome, epoch_seconds};
use super::journal::{Event, Journal};
use super::ledger::{Ledger, from_json};
use crate::error::Result;

pub(super) const IN_FLIGHT: &str = "it was in flight when the job ended";

impl Journal {
    /// Marks the input of each open request, for the run to take up. If some of that input has
    /// changed, the request cannot be made again, and its items become unknown.
    pub(crate) fn match_open_requests(&mut self) -> Result<()> {
        let (db, mut events) = (&self.ledger.db, Vec::new());
        db.execute_batch("UPDATE input SET open = NULL WHERE open IS NOT NULL")?;
        self.ledger.for_each("SELECT key, items FROM requests", |row| {
            let (key, items): (String, Vec<ItemId>) = (row.get(0)?, from_json(row, 1)?);
            let mut find = db.prepare_cached(
                "SELECT rowid, request = ? FROM input WHERE content = ? AND nth = ?",
            )?;
            let mut found: Vec<(i64, bool)> = Vec::new();
            for ItemId { content, nth, request } in &items {
                found.extend(
                    find.query_row(params![request, content, nth], |it| {
                        <(i64, bool)>::try_from(it)
                    })
                    .optional()?,
                );
            }
            if found.len() == items.len() && found.iter().all(|(_, is_same)| *is_same) {
                let mut mark = db.prepare_cached("UPDATE input SET open = ? WHERE rowid = ?")?;
                found.iter().try_for_each(|(seq, _)| mark.execute(params![key, seq]).map(drop))?;
            } else if !found.is_empty() {
                events.push(given_up(key, items));
            }
            Ok(())
        })?;
        self.record(events)
    }

    /// Gives up the open requests that fail a test, which sees each one's earlier attempt and the
    /// status of its first item.
    pub(crate) fn keep_open_requests(
        &mut self,
        keeps: impl Fn(&EarlierAttempt, bool) -> bool,
    ) -> Result<()> {
        let mut events = Vec::new();
        let query = "SELECT key, items, status = 'unconfirmed' FROM requests JOIN (
            SELECT open AS key, status FROM items WHERE open IS NOT NULL GROUP BY open) USING (key)";
        if self.ledger.count("SELECT count(*) FROM requests")? == 0 {
            return Ok(());
        }
        self.ledger.for_each(query, |row| {
            let key: String = row.get(0)?;
            if !keeps(&self.ledger.open_request(&key)?.0, row.get(2)?) {
                events.push(given_up(key, from_json(row, 1)?));
            }
            Ok(())
        })?;
        self.record(events)?;
        let unmark = "UPDATE input SET open = NULL WHERE open IS NOT NULL AND open NOT IN (SELECT key FROM requests)";
        Ok(self.ledger.db.execute_batch(unmark)?)
    }
}

impl Ledger {
    pub(crate) fn open_request(&self, key: &str) -> Result<(EarlierAttempt, Vec<ItemId>)> {
        let query = "SELECT sent_at, coalesce(receipt, 'null'), items FROM requests WHERE key = ?";
        let mut query = self.db.prepare_cached(query)?;
        let mut rows = query.query([key])?;
        let row = rows.next()?.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
        Ok((
            EarlierAttempt { sent_at: row.get(0)?, receipt: from_json(row, 1)? },
            from_json(row, 2)?,
        ))
    }
}

impl Batch {
    /// The same request as an earlier run left it.
    pub(crate) fn resuming(self, key: String, earlier: EarlierAttempt) -> Self {
        Self { key, earlier: Some(earlier), ..self }
    }
}

impl EarlierAttempt {
    /// Whether the request can be taken up again without being carried out twice.
    pub(crate) fn is_safe_to_resume(&self, pacer: &Pacer, host: &str, method: &Method) -> bool {
        // A minute is kept in hand, and a clock that has gone back proves nothing.
        let is_alive = |life: Duration| {
            let usable = life - (life / 10).min(Duration::from_secs(60));
            (0..usable.as_secs() as i64).contains(&(epoch_seconds() - self.sent_at))
        };
        self.receipt.is_some()
            || pacer.profile(host).is_idempotent(method)
            || pacer.key_lifetime(host, method).is_some_and(is_alive)
    }
}

fn given_up(key: String, items: Vec<ItemId>) -> Event {
    let unknown = |id| -> (ItemId, Outcome) { (id, ItemStatus::Unknown.because(IN_FLIGHT)) };
    Event::Settled { key: Some(key), items: items.into_iter().map(unknown).collect() }
}
