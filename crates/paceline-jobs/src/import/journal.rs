//! Each row's state, made durable before the row is sent.
//!
//! One thread writes. Whatever is queued while it waits for the disk goes into its next commit.

use std::path::Path;
use std::sync::mpsc;

use rusqlite::params;
use tokio::sync::oneshot;

use crate::JobError;
use crate::database::{Database, Digest16};
use crate::error::{Result, damaged};

/// `requests` holds what is needed to send a request again, from before it leaves until its outcome
/// is known. `rows` holds the outcomes.
const SCHEMA: &str = "
    CREATE TABLE rows (
        content BLOB NOT NULL, nth INTEGER NOT NULL, request BLOB NOT NULL,
        state TEXT NOT NULL, id TEXT, reason TEXT, shortfall REAL NOT NULL DEFAULT 0
    );
    CREATE UNIQUE INDEX rows_by_content ON rows (content, nth);
    CREATE TABLE requests (
        key TEXT PRIMARY KEY, members TEXT NOT NULL, body TEXT NOT NULL,
        first_sent INTEGER NOT NULL, location TEXT, receipt TEXT, status INTEGER
    )";

pub(super) fn open(directory: &Path, name: &str) -> Result<Database> {
    let migrations: &[fn(&rusqlite::Connection) -> _] =
        &[|it| it.execute_batch("ALTER TABLE requests ADD status INTEGER DEFAULT 202")];
    Database::open(directory, name, &crate::Schema { create: SCHEMA, migrations })
}

/// A row, as the journal knows it.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct RowId {
    pub(super) content: Digest16,
    pub(super) nth: i64,
    /// A digest of its JSON, so that a rejected row is tried again once that changes.
    pub(super) request: Digest16,
}

/// What became of a row.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fate {
    /// With the id that the API gave it.
    Done(Option<String>),
    Rejected(String),
    Failed(String),
    Unknown(String),
    /// This share of its batch was not stored, and the API did not say which rows.
    Partial(f64, String),
    /// The API took it, and how that ended is not known. Its request stays open.
    Unconfirmed(String),
    /// It was not carried out, and is still to be sent.
    Pending,
}

pub(super) enum Entry {
    Departing {
        key: String,
        members: Vec<RowId>,
        body: String,
        at: i64,
    },
    /// The API took the request with a 202.
    Accepted {
        key: String,
        receipt: Receipt,
    },
    Settled {
        key: String,
        fates: Vec<(RowId, Fate)>,
    },
}

/// An answer that does not yet show how the work ended.
#[derive(Clone, Debug)]
pub(super) struct Receipt {
    pub(super) status: u16,
    pub(super) location: Option<String>,
    pub(super) body: String,
}

type Ack = oneshot::Sender<Result<(), String>>;

/// Queues entries for the writing thread, in order.
#[derive(Clone, Debug)]
pub(super) struct Journal(mpsc::Sender<(Entry, Option<Ack>)>);

impl Journal {
    /// The writer ends, and gives the database back, once every clone of the journal is dropped.
    pub(super) fn start(
        database: Database,
    ) -> (Self, tokio::task::JoinHandle<(Database, Result<()>)>) {
        let (sender, entries) = mpsc::channel();
        let writer = move || {
            let mut result = Ok(());
            while let Ok(first) = entries.recv() {
                let (batch, receipts): (Vec<Entry>, Vec<Option<Ack>>) =
                    [first].into_iter().chain(entries.try_iter()).unzip();
                let written = commit(&database, &batch);
                // After a failure nothing more leaves, but outcomes are still recorded if they can be.
                result = result.and(written);
                let answer = result.as_ref().copied().map_err(JobError::to_string);
                receipts
                    .into_iter()
                    .flatten()
                    .for_each(|receipt| drop(receipt.send(answer.clone())));
            }
            (database, result)
        };
        (Self(sender), tokio::task::spawn_blocking(writer))
    }

    /// Returns once the entry, and every one before it, would survive a power cut.
    pub(super) async fn record(&self, entry: Entry) -> Result<(), String> {
        let (receipt, written) = oneshot::channel();
        let _ = self.0.send((entry, Some(receipt)));
        written.await.unwrap_or(Err("the journal has closed".into()))
    }

    pub(super) fn queue(&self, entry: Entry) {
        let _ = self.0.send((entry, None));
    }
}

pub(super) fn commit(database: &Database, entries: &[Entry]) -> Result<()> {
    let transaction = database.connection.unchecked_transaction()?;
    for entry in entries {
        match entry {
            Entry::Departing { key, members, body, at } => {
                let members = serde_json::to_string(members).map_err(damaged)?;
                let insert = "INSERT OR IGNORE INTO requests VALUES (?, ?, ?, ?, NULL, NULL, NULL)";
                transaction.prepare_cached(insert)?.execute(params![key, members, body, at])?;
            }
            Entry::Accepted { key, receipt } => {
                let update =
                    "UPDATE requests SET location = ?, receipt = ?, status = ? WHERE key = ?";
                transaction.prepare_cached(update)?.execute(params![
                    receipt.location,
                    receipt.body,
                    receipt.status,
                    key
                ])?;
            }
            Entry::Settled { key, fates } => {
                if !matches!(fates.first(), Some((_, Fate::Unconfirmed(_)))) {
                    transaction
                        .prepare_cached("DELETE FROM requests WHERE key = ?")?
                        .execute([key])?;
                }
                for (row, fate) in fates {
                    let (state, id, reason, shortfall) = match fate {
                        Fate::Done(id) => ("done", id.as_ref(), None, 0.0),
                        Fate::Rejected(why) => ("rejected", None, Some(why), 0.0),
                        Fate::Failed(why) => ("failed", None, Some(why), 0.0),
                        Fate::Unknown(why) => ("unknown", None, Some(why), 0.0),
                        Fate::Partial(share, why) => ("partial", None, Some(why), *share),
                        Fate::Unconfirmed(why) => ("unconfirmed", None, Some(why), 0.0),
                        Fate::Pending => ("pending", None, None, 0.0),
                    };
                    let mut replace = transaction
                        .prepare_cached("REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)")?;
                    replace.execute(params![
                        row.content,
                        row.nth,
                        row.request,
                        state,
                        id,
                        reason,
                        shortfall
                    ])?;
                }
            }
        }
    }
    Ok(transaction.commit()?)
}
