//! What a job has done, as a log of events that is on disk before each write leaves.

pub(super) mod event;
mod log;
pub(crate) mod sidecar;
mod writer;

use super::ledger::Ledger;
use crate::database::Facts;
use crate::error::Result;
use crate::identity::Account;
pub(crate) use event::Event;
pub(crate) use log::{Log, Place};
pub(crate) use writer::Writer;

const ACCOUNT: &str = "account";

pub(crate) struct Journal {
    pub(crate) log: Log,
    pub(crate) ledger: Ledger,
    /// Nothing is written until [`Journal::begin`], so a dry run or a refusal leaves no trace.
    pub(crate) has_begun: bool,
}

impl Journal {
    /// Reads what earlier runs did, or with `restart` forgets it.
    pub(crate) fn open(place: Place, restart: bool) -> Result<Self> {
        let ledger = Ledger::new()?;
        Ok(Self { log: Log::open(place, restart, &ledger)?, ledger, has_begun: false })
    }

    /// Whether no earlier run has left anything.
    pub(crate) fn is_new(&self) -> bool {
        self.log.is_empty()
    }

    /// Applies events to the ledger. They are on disk once this and [`Journal::begin`] are done.
    pub(crate) fn record(&mut self, events: Vec<Event>) -> Result<()> {
        if self.has_begun {
            self.log.append(&events, &[])?;
            return self.catch_up();
        }
        self.log.is_stale |= !events.is_empty();
        self.ledger.apply_all([Ok(events)])
    }

    /// Changes the ledger directly, before the run begins. Returns how many rows changed.
    pub(crate) fn revise(&mut self, sql: &str, values: impl rusqlite::Params) -> Result<usize> {
        let changed = self.ledger.db.execute(sql, values)?;
        self.log.is_stale |= changed > 0;
        Ok(changed)
    }

    pub(crate) fn set_fact(&mut self, name: &str, value: &str) -> Result<()> {
        match self.ledger.db.fact(name)? {
            Some(known) if known == value => Ok(()),
            _ => self.record(vec![Event::Fact { name: name.into(), value: value.into() }]),
        }
    }

    /// Refuses to carry on for what may be another account. `otherwise` is the advice for that case.
    pub(crate) fn check_account(&self, account: &Account, otherwise: &str) -> Result<()> {
        let earlier = self.ledger.db.fact(ACCOUNT)?.and_then(|it| serde_json::from_str(&it).ok());
        match earlier.and_then(|earlier| account.change_since(&earlier)) {
            Some(change) if self.ledger.has_sent_anything()? => Err(change.refusal(otherwise)),
            _ => Ok(()),
        }
    }

    pub(crate) fn set_account(&mut self, account: &Account) -> Result<()> {
        self.set_fact(ACCOUNT, &serde_json::to_string(account).expect("an account is plain data"))
    }

    /// Writes out whatever has been recorded, ready for a run.
    pub(crate) fn begin(self) -> Result<Self> {
        Ok(Self { log: self.log.begin(&self.ledger)?, ledger: self.ledger, has_begun: true })
    }

    /// Gives the ledger what a run has written to the log.
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        self.log.catch_up(&self.ledger)
    }

    pub(crate) fn load_answers(&self) -> Result<()> {
        self.log.load_answers(&self.ledger)
    }
}
