//! Settles the rows whose outcome is unknown, by looking for each at the API.

use futures_util::{StreamExt, TryStreamExt, stream};
use paceline::{Client, PageError};
use paceline_core::words::counted;
use rusqlite::params;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::lookup::{Finder, Found, values_of};
use super::plan::Plan;
use crate::digest::digest;
use crate::engine::item::{ItemId, ItemStatus, Outcome};
use crate::engine::journal::{Event, Journal};
use crate::engine::ledger::{self, Ledger, from_json};
use crate::error::Result;
use crate::sources::Cells;
use crate::template::Template;
use crate::{Control, JobError};

/// How many lookups are under way at once.
const WINDOW: usize = 16;
/// This many of the rows that were stored last are looked for, in case one has been deleted.
const WITNESSES: usize = 3;
/// If none of them shows after the wait, it is made again, up to this many times in all.
const MAX_WAITS: u32 = 3;
const FINDS_EVERYTHING: &str = "`lookup` finds records for a value that no row has, so the API ignores it; check the parameter's name";

pub(super) struct Settler<'a> {
    finder: Finder,
    url: &'a Template,
    plan: &'a Plan,
    control: &'a Control,
}

/// A row to look for.
struct Sought {
    id: ItemId,
    seq: i64,
    values: Vec<String>,
    /// Its JSON, unless it is meant to update an older record.
    json: Option<Box<RawValue>>,
    /// The id that the API gave it.
    stored_as: Option<String>,
    /// How many rows with the same values are stored, and how many are unknown.
    done: usize,
    unknown: usize,
}

enum Verdict {
    Stored(Option<String>),
    Absent,
    Unclear(&'static str),
}

/// Makes the table of the rows' lookups, which shows those that one lookup cannot tell apart.
pub(super) fn prepare(ledger: &Ledger) -> Result<()> {
    let tables = "CREATE TABLE lookups (seq INTEGER PRIMARY KEY, key BLOB); CREATE TABLE again (seq INTEGER PRIMARY KEY)";
    Ok(ledger.db.execute_batch(tables)?)
}

/// Notes the lookup of the row that the ledger was last given.
pub(super) fn note_row(ledger: &Ledger, url: &Template, cells: &Cells) -> Result<()> {
    let mut insert = ledger
        .db
        .prepare_cached("INSERT INTO lookups VALUES ((SELECT max(rowid) FROM input), ?)")?;
    insert.execute([digest(values_of(url, cells).iter().map(|it| it.trim().to_lowercase()))])?;
    Ok(())
}

impl<'a> Settler<'a> {
    /// `None` if the import has no lookup.
    pub(super) fn new(plan: &'a Plan, client: &Client, control: &'a Control) -> Option<Self> {
        let url = plan.lookup.as_ref()?;
        Some(Self {
            finder: Finder::new(client, url.clone(), plan.import.headers.clone()),
            url,
            plan,
            control,
        })
    }

    /// Refuses a lookup that is plainly wrong. Any other fault is left for the run to meet.
    pub(super) async fn check(&self, journal: &mut Journal) -> Result<()> {
        let Some(row) = self.rows(&journal.ledger, "LIMIT 1")?.pop() else { return Ok(()) };
        match self.control.unless_stopped(self.finder.finds_everything(&row.values)).await {
            Some(Ok(true)) => Err(JobError::Input(FINDS_EVERYTHING.into())),
            Some(Err(error @ (PageError::Unreadable(_) | PageError::Faulty(_)))) => {
                Err(JobError::Input(format!("the answer to `lookup` cannot be read: {error}")))
            }
            _ => Ok(()),
        }
    }

    /// Marks each unknown row as done or as still to be sent, if that can be shown, and lists the
    /// latter in the table `again`. No such row has been sent since `quiet_since`.
    pub(super) async fn settle(&self, journal: &mut Journal, quiet_since: Instant) -> Result<()> {
        journal.ledger.db.execute_batch(
            "DELETE FROM again; CREATE INDEX IF NOT EXISTS lookups_by_key ON lookups (key)",
        )?;
        if let Some(Err(why)) =
            self.control.unless_stopped(self.look(journal, quiet_since)).await.transpose()?
        {
            self.control.note(format!("The unknown rows are left as they are: {why}."));
        }
        Ok(())
    }

    async fn look(
        &self,
        journal: &mut Journal,
        quiet_since: Instant,
    ) -> Result<Result<(), String>> {
        let failed = |error: PageError| Ok(Err(format!("`lookup` failed: {error}")));
        let unknown = "WHERE status = 'unknown' AND open IS NULL";
        let rows = self.rows(&journal.ledger, unknown)?;
        let Some(example) = rows.first() else { return Ok(Ok(())) };
        self.control
            .note(format!("Looking for {} at the API.", counted(rows.len() as u64, "unknown row")));
        match self.finder.finds_everything(&example.values).await {
            Ok(true) => return Ok(Err(FINDS_EVERYTHING.into())),
            Ok(false) => {}
            Err(error) => return failed(error),
        }
        // A row that is there needs no wait.
        let found = match self.find_all(&rows).await {
            Ok(found) => found,
            Err(error) => return failed(error),
        };
        let verdicts = rows.iter().zip(found).map(|(row, found)| (row, row.verdict(found, true)));
        self.record(
            journal,
            verdicts.filter(|(_, verdict)| matches!(verdict, Verdict::Stored(_))),
        )?;
        let rows = self.rows(&journal.ledger, unknown)?;
        if rows.is_empty() {
            return Ok(Ok(()));
        }
        let latest = "JOIN (SELECT content, nth, rowid AS turn FROM outcomes WHERE status = 'done') USING (content, nth) ORDER BY turn DESC";
        let witnesses = self.rows(&journal.ledger, &format!("{latest} LIMIT {WITNESSES}"))?;
        let must_echo = match self.prove(&witnesses, quiet_since).await {
            Ok(Ok(must_echo)) => must_echo,
            Ok(Err(why)) => return Ok(Err(why.into())),
            Err(error) => return failed(error),
        };
        match self.find_all(&rows).await {
            Ok(found) => self
                .record(
                    journal,
                    rows.iter().zip(found).map(|(row, it)| (row, row.verdict(it, must_echo))),
                )
                .map(Ok),
            Err(error) => failed(error),
        }
    }

    /// Waits until the lookup finds a row that was stored about as late as the unknown ones. Says
    /// whether a record must show a row's values to be that row's.
    async fn prove(
        &self,
        witnesses: &[Sought],
        quiet_since: Instant,
    ) -> Result<Result<bool, &'static str>, PageError> {
        let wait = self.plan.import.lookup.as_ref().map(|it| it.wait).unwrap_or_default();
        if witnesses.is_empty() {
            tokio::time::sleep(wait.saturating_sub(quiet_since.elapsed())).await;
            return Ok(Err("no row is known to be stored, so nothing shows that `lookup` works"));
        }
        for waits in 1..=MAX_WAITS {
            let left = wait.saturating_mul(waits).saturating_sub(quiet_since.elapsed());
            if left.as_secs() > 0 {
                self.control.note(format!(
                    "Waiting {} s for the API's search to catch up.",
                    left.as_secs()
                ));
            }
            tokio::time::sleep(left).await;
            for (row, found) in witnesses.iter().zip(self.find_all(witnesses).await?) {
                let is_own = |id: &Option<String>| row.stored_as.is_none() || *id == row.stored_as;
                if !found.matches.is_empty() || matches!(&found.others[..], [id] if is_own(id)) {
                    let must_echo =
                        !found.matches.is_empty() || self.finder.finds_parts(&row.values).await?;
                    return Ok(Ok(must_echo));
                }
            }
        }
        Ok(Err(
            "`lookup` does not find the rows that were stored last; check it, or raise `lookup_wait`",
        ))
    }

    async fn find_all(&self, rows: &[Sought]) -> Result<Vec<Found>, PageError> {
        let lookups: Vec<_> = rows
            .iter()
            .map(|row| Box::pin(self.finder.find(&row.values, row.json.as_deref())))
            .collect();
        stream::iter(lookups).buffered(WINDOW).try_collect().await
    }

    fn rows(&self, ledger: &Ledger, filter: &str) -> Result<Vec<Sought>> {
        let alike = "SELECT coalesce(sum(status = 'done'), 0), coalesce(sum(status = 'unknown'), 0)
            FROM lookups CROSS JOIN items USING (seq) WHERE key = (SELECT key FROM lookups WHERE seq = ?)";
        let mut rows = Vec::new();
        ledger.for_each(
            &format!("SELECT content, nth, request, seq, text, id FROM items {filter}"),
            |row| {
                let seq = row.get(3)?;
                let (done, unknown): (u32, u32) =
                    ledger.db.prepare_cached(alike)?.query_row([seq], |it| it.try_into())?;
                let cells = from_json(row, 4)?;
                let body = self.plan.body(&cells).ok().filter(|_| self.plan.on_conflict.is_none());
                rows.push(Sought {
                    json: body.and_then(|(json, _)| RawValue::from_string(json).ok()),
                    id: ledger::item_id(row)?,
                    seq,
                    values: values_of(self.url, &cells),
                    stored_as: row.get(5)?,
                    done: done as usize,
                    unknown: unknown as usize,
                });
                Ok(())
            },
        )?;
        Ok(rows)
    }

    fn record<'r>(
        &self,
        journal: &mut Journal,
        verdicts: impl Iterator<Item = (&'r Sought, Verdict)>,
    ) -> Result<()> {
        let mut items = Vec::new();
        for (row, verdict) in verdicts {
            let outcome = match verdict {
                // The record may be an older one, which the row is meant to update.
                Verdict::Stored(id) if self.plan.on_conflict.is_none() => {
                    Outcome { id, ..ItemStatus::Done.into() }
                }
                Verdict::Stored(_) | Verdict::Absent => {
                    journal.ledger.db.execute("REPLACE INTO again VALUES (?)", params![row.seq])?;
                    ItemStatus::Pending.into()
                }
                Verdict::Unclear(why) => ItemStatus::Unknown.because(why),
            };
            items.push((row.id, outcome));
        }
        journal.record(vec![Event::Settled { key: None, items }])
    }
}

impl Sought {
    fn verdict(&self, mut found: Found, must_echo: bool) -> Verdict {
        if !must_echo && found.count() == 1 {
            found.matches.append(&mut found.others);
        }
        let count = found.matches.len();
        if count >= self.done + self.unknown {
            Verdict::Stored(found.matches.pop().flatten().filter(|_| count == 1))
        } else if !found.others.is_empty() {
            Verdict::Unclear("the lookup brings records that do not hold the row's values")
        } else if count == self.done && !(found.is_single && count > 0) {
            Verdict::Absent
        } else {
            Verdict::Unclear("other rows have the same lookup, so it cannot tell which were stored")
        }
    }
}
