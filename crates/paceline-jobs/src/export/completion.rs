//! Why a list is known to be whole, and what that cannot vouch for.

use std::collections::BTreeSet;
use std::fmt;

use paceline::End;

use super::checkpoint::{OVERLAP, Scan};

pub(super) struct Completion {
    pub(super) evidence: Evidence,
    pub(super) caveats: BTreeSet<Caveat>,
    /// Records that differ from what was written, and were not written again.
    pub(super) changed: u64,
    /// Records of the output that the list no longer has.
    pub(super) left: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Evidence {
    End(End),
    KnownRecords,
    EveryParent,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Caveat {
    DeletionMayHideRecord,
    LateCommitMayBeMissed,
    SomeHaveNoStamp,
    MayBeCapped(u64),
    InnerListIsCut(String),
}

impl Completion {
    pub(super) fn new(evidence: Evidence) -> Self {
        Self { evidence, caveats: BTreeSet::new(), changed: 0, left: 0 }
    }

    pub(super) fn of_scan(evidence: Evidence, scan: &Scan) -> Self {
        let mut caveats = BTreeSet::new();
        if scan.can_skip && scan.last_total.is_none() {
            caveats.insert(Caveat::DeletionMayHideRecord);
        }
        if scan.is_partial && scan.last_total.is_none() {
            caveats.insert(Caveat::LateCommitMayBeMissed);
        }
        if !scan.is_partial && matches!(scan.met, 1000 | 10_000) {
            caveats.insert(Caveat::MayBeCapped(scan.met));
        }
        caveats.extend(scan.cut_lists.iter().cloned().map(Caveat::InnerListIsCut));
        Self { evidence, caveats, changed: scan.changed, left: 0 }
    }

    /// Adds what one parent's list cannot vouch for.
    pub(super) fn include(&mut self, other: Self) {
        self.caveats.extend(other.caveats);
        self.changed += other.changed;
        self.left += other.left;
    }

    /// What the user may want to do about it.
    pub(super) fn advice(&self) -> Option<&'static str> {
        if self.changed > 0 {
            Some("`changed_field` picks up the records that change.")
        } else if self.left > 0 {
            Some("`restart` makes a copy without the records that have left the list.")
        } else {
            None
        }
    }
}

impl fmt::Display for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.evidence {
            Evidence::End(end) => end.fmt(f)?,
            Evidence::KnownRecords => f.write_str("records from the last run were reached")?,
            Evidence::EveryParent => f.write_str("each parent's list was read to its end")?,
        }
        let whose = if matches!(self.evidence, Evidence::EveryParent) { "For some: " } else { "" };
        for caveat in &self.caveats {
            write!(f, ". {whose}{caveat}")?;
        }
        match self.left {
            0 => {}
            1 => f.write_str(". 1 record has left the list, and is still in the output")?,
            count => {
                write!(f, ". {count} records have left the list, and are still in the output")?
            }
        }
        match self.changed {
            0 => Ok(()),
            1 => f.write_str(
                ". 1 record has changed since it was written, and was not written again",
            ),
            count => write!(
                f,
                ". {count} records have changed since they were written, and were not written again"
            ),
        }
    }
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DeletionMayHideRecord => f.write_str(
                "The list is paged by position and gives no total, so a deletion during the export could have hidden a record",
            ),
            Self::LateCommitMayBeMissed => {
                write!(f, "A record that was committed late is missed if it lies more than {OVERLAP} places back")
            }
            Self::SomeHaveNoStamp => f.write_str(
                "Some records have no time of change, so the next run reads the whole list",
            ),
            Self::InnerListIsCut(path) => {
                write!(f, "Some records hold only part of their list at {path:?}, so export that from its own URL for each record")
            }
            Self::MayBeCapped(count) => {
                write!(f, "Many searches stop at {count} results, so check that this one does not")
            }
        }
    }
}
