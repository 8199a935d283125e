//! An export's output, its index and its checkpoint, which always agree.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use paceline::{Page, Plan, Secrets};
use rusqlite::Connection;

use super::Changes;
use super::checkpoint::{Checkpoint, List};
use super::record::Parent;
use super::sink::Sink;
use crate::digest::Digest;
use crate::error::{Result, damaged};

pub(super) struct Store {
    pub(super) sink: Box<dyn Sink>,
    pub(super) checkpoint: Checkpoint,
    pub(super) secrets: Secrets,
    pub(super) changes: Option<Changes>,
    /// Records of this run in which a credential was masked.
    pub(super) masked: u64,
    /// Rows that this run has changed.
    pub(super) updated: u64,
    /// The parents' lists that are being read, and those that have moved since they were saved.
    children: HashMap<Digest, List>,
    unsaved: HashSet<Digest>,
    /// A page was left half stored, so nothing more may be committed.
    pub(super) is_torn: bool,
}

impl Store {
    pub(super) fn new(
        (sink, checkpoint): (Box<dyn Sink>, Checkpoint),
        secrets: Secrets,
        changes: Option<Changes>,
    ) -> Self {
        let (children, unsaved) = Default::default();
        Self {
            sink,
            checkpoint,
            secrets,
            changes,
            masked: 0,
            updated: 0,
            children,
            unsaved,
            is_torn: false,
        }
    }

    /// The database, within a transaction.
    pub(super) fn begin(&self) -> Result<&Connection> {
        let connection = self.sink.index().0;
        if connection.is_autocommit() {
            connection.execute_batch("BEGIN IMMEDIATE")?;
        }
        Ok(connection)
    }

    /// The state of a parent's list, which must be open, or with no parent of the export's own.
    pub(super) fn list(&mut self, parent: Option<&Parent>) -> &mut List {
        let Some(parent) = parent else { return &mut self.checkpoint.list };
        self.unsaved.insert(parent.key);
        self.children.entry(parent.key).or_default()
    }

    pub(super) fn saved_list(&self, parent: &Parent) -> Result<Option<List>> {
        let (connection, index) = self.sink.index();
        index.list(connection, parent.key)
    }

    pub(super) fn open_list(&mut self, parent: &Parent, list: List) {
        self.children.insert(parent.key, list);
    }

    pub(super) fn close_list(&mut self, parent: &Parent) -> Result<()> {
        self.save_list(parent.key)?;
        self.unsaved.remove(&parent.key);
        self.children.remove(&parent.key);
        Ok(())
    }

    fn save_list(&self, key: Digest) -> Result<()> {
        let list = self.children[&key].without(&self.secrets);
        self.sink.index().1.save_list(self.begin()?, key, &list)
    }

    /// A number that no scan of this list has had, even if its state has been lost since.
    pub(super) fn next_scan(&mut self, parent: Option<&Parent>) -> i64 {
        // One is left out, for a scan that is begun again when it is saved.
        self.checkpoint.scans = self.list(parent).scan.number.max(self.checkpoint.scans) + 2;
        self.checkpoint.scans
    }

    /// Forgets how lists are paged if the user now says something else about that.
    pub(super) fn use_paging(&mut self, paging: &paceline::Paging) -> Result<()> {
        if self.checkpoint.use_paging(paging, self.changes.as_ref()) {
            self.sink.index().1.clear_lists(self.begin()?)?;
        }
        Ok(())
    }

    pub(super) fn has_uncommitted(&self) -> bool {
        !self.sink.index().0.is_autocommit()
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        if self.is_torn {
            return Err(damaged("a page could not be stored whole"));
        }
        self.begin()?;
        std::mem::take(&mut self.unsaved).into_iter().try_for_each(|key| self.save_list(key))?;
        let list = self.checkpoint.list.without(&self.secrets);
        let mut saved = Checkpoint { list, ..self.checkpoint.clone() };
        self.sink.commit(&mut saved)?;
        self.checkpoint.revision = saved.revision;
        Ok(())
    }

    pub(super) fn publish(&mut self, has_changed: bool) -> Result<()> {
        self.sink.publish(&self.checkpoint, has_changed)
    }

    pub(super) fn show_partial(&self) -> Result<Option<PathBuf>> {
        self.sink.show_partial(&self.checkpoint)
    }
}

pub(super) fn plan_of(page: &Page) -> Result<&Plan> {
    page.next.plan().ok_or_else(|| damaged("a page has no plan"))
}
