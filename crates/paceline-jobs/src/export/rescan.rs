//! What follows a scan: the end of the run, or another scan.

use std::fmt;

/// How often a list is read again from its start with nothing gained, before giving up.
const FRUITLESS_RESCANS: u32 = 2;

/// How a scan ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ScanEnd {
    /// With evidence that nothing more is to be read.
    Whole,
    /// The place that it began from no longer joins on to what was read.
    LostPlace,
    /// A cursor was rejected, or the list moved too far between two pages.
    Broken,
    /// The API turned a request down as it was written.
    Rejected,
    /// A request failed, and may not the next time.
    RequestFailed,
    /// There seems to be more, and no way to it.
    DeadEnd,
    Unreadable,
}

/// What a scan has shown.
#[derive(Clone, Copy, Default)]
pub(super) struct ScanFacts {
    pub(super) has_added: bool,
    /// It covered only the part of the list where new records appear.
    pub(super) is_partial: bool,
    /// It asked only for changes.
    pub(super) has_since: bool,
    /// The changes hold nothing from the time that was asked for, or after it.
    pub(super) has_missed_the_overlap: bool,
    /// They begin after the last change that is known.
    pub(super) starts_late: bool,
    /// It met fewer records than the server's total.
    pub(super) is_short: bool,
    /// The scans of a first run have as many as that between them.
    pub(super) is_total_covered: bool,
    pub(super) may_have_skipped: bool,
    /// The list is in order of change, so it can be asked for from its last record on.
    pub(super) can_go_on_by_time: bool,
}

/// What this run has tried already.
#[derive(Default)]
pub(super) struct Rescans {
    fruitless: u32,
    has_rechecked: bool,
    has_widened: bool,
    has_dropped_since: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NextStep {
    Finish,
    Rescan(RescanCause),
    ContinueFromLastChange,
    /// The place is kept, for the next run.
    Pause,
    GiveUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RescanCause {
    LostPlace,
    Broken,
    SinceRejected,
    MissedOverlap,
    /// The API may read the time in another zone.
    LateChanges,
    ListChanged,
}

pub(super) fn after_scan(scan: &ScanFacts, end: ScanEnd, tries: &mut Rescans) -> NextStep {
    tries.fruitless = if scan.has_added { 0 } else { tries.fruitless + 1 };
    match end {
        ScanEnd::Whole => after_whole_scan(scan, tries),
        ScanEnd::LostPlace => NextStep::Rescan(RescanCause::LostPlace),
        ScanEnd::Broken if tries.fruitless < FRUITLESS_RESCANS => {
            NextStep::Rescan(RescanCause::Broken)
        }
        ScanEnd::Rejected if scan.has_since && !tries.has_dropped_since => {
            tries.has_dropped_since = true;
            NextStep::Rescan(RescanCause::SinceRejected)
        }
        ScanEnd::Rejected | ScanEnd::RequestFailed => NextStep::Pause,
        ScanEnd::DeadEnd if scan.can_go_on_by_time => NextStep::ContinueFromLastChange,
        ScanEnd::Broken | ScanEnd::DeadEnd | ScanEnd::Unreadable => NextStep::GiveUp,
    }
}

fn after_whole_scan(scan: &ScanFacts, tries: &mut Rescans) -> NextStep {
    if scan.has_missed_the_overlap {
        return NextStep::Rescan(RescanCause::MissedOverlap);
    }
    if scan.starts_late && !tries.has_widened {
        tries.has_widened = true;
        return NextStep::Rescan(RescanCause::LateChanges);
    }
    if !tries.has_rechecked && (scan.is_short || scan.may_have_skipped) {
        tries.has_rechecked = !scan.is_partial;
        return NextStep::Rescan(RescanCause::ListChanged);
    }
    if !scan.is_short || scan.is_total_covered {
        NextStep::Finish
    } else if scan.can_go_on_by_time {
        NextStep::ContinueFromLastChange
    } else {
        NextStep::GiveUp
    }
}

impl fmt::Display for RescanCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LostPlace => "the list has shifted since the last run",
            Self::Broken => "the place in the list was lost",
            Self::SinceRejected => "the request for changes was turned down",
            Self::MissedOverlap => "asking for changes did not bring the last one that is known",
            Self::LateChanges => {
                "the changes begin after the last one that is known, so they are asked for from a day earlier"
            }
            Self::ListChanged => "the list changed while it was read, or its total does not match",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::NextStep::{ContinueFromLastChange, Finish, GiveUp, Pause, Rescan};
    use super::RescanCause::{Broken, LateChanges, ListChanged, MissedOverlap, SinceRejected};
    use super::*;

    /// Each case gives the same scan again and again, and lists the steps that follow.
    #[test]
    fn each_kind_of_scan_leads_to_its_steps() {
        let plain = ScanFacts::default();
        let short = ScanFacts { is_short: true, ..plain };
        let since = ScanFacts { has_since: true, ..plain };
        let changed = Rescan(ListChanged);
        let cases: &[(ScanFacts, ScanEnd, &[NextStep])] = &[
            (plain, ScanEnd::Whole, &[Finish]),
            (ScanFacts { may_have_skipped: true, ..plain }, ScanEnd::Whole, &[changed, Finish]),
            (short, ScanEnd::Whole, &[changed, GiveUp]),
            (ScanFacts { is_partial: true, ..short }, ScanEnd::Whole, &[changed, changed]),
            (ScanFacts { is_total_covered: true, ..short }, ScanEnd::Whole, &[changed, Finish]),
            (
                ScanFacts { can_go_on_by_time: true, ..short },
                ScanEnd::Whole,
                &[changed, ContinueFromLastChange],
            ),
            (
                ScanFacts { has_missed_the_overlap: true, ..since },
                ScanEnd::Whole,
                &[Rescan(MissedOverlap)],
            ),
            (
                ScanFacts { starts_late: true, ..since },
                ScanEnd::Whole,
                &[Rescan(LateChanges), Finish],
            ),
            (since, ScanEnd::Rejected, &[Rescan(SinceRejected), Pause]),
            (plain, ScanEnd::Rejected, &[Pause]),
            (since, ScanEnd::RequestFailed, &[Pause]),
            (plain, ScanEnd::Broken, &[Rescan(Broken), GiveUp]),
            (ScanFacts { has_added: true, ..plain }, ScanEnd::Broken, &[Rescan(Broken); 3]),
            (plain, ScanEnd::LostPlace, &[Rescan(RescanCause::LostPlace)]),
            (plain, ScanEnd::DeadEnd, &[GiveUp]),
            (
                ScanFacts { can_go_on_by_time: true, ..plain },
                ScanEnd::DeadEnd,
                &[ContinueFromLastChange],
            ),
            (plain, ScanEnd::Unreadable, &[GiveUp]),
        ];
        for (number, (scan, end, expected)) in cases.iter().enumerate() {
            let mut tries = Rescans::default();
            let steps: Vec<_> =
                expected.iter().map(|_| after_scan(scan, *end, &mut tries)).collect();
            assert_eq!(steps, *expected, "case {number}");
        }
    }
}
