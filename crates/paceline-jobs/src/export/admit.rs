//! What becomes of one record, given what the index knows of it.

use super::index::{Meeting, MetId};

/// What a known id with other content means in a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ListKind {
    /// Each id stands for one record.
    Records,
    /// The same, but the id is only a guess.
    GuessedIds,
    /// Records carry a time of change, or the list is a feed, so an id may come again.
    Versions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WriteMode {
    Append,
    /// The output has one row for each id.
    Replace,
}

/// What is known of a record when a scan comes to it.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub(super) meeting: Meeting,
    pub(super) id: MetId,
    /// Another record on its page has its id.
    pub(super) is_doubled: bool,
    /// An earlier scan of this run also found its id on two different records.
    pub(super) has_clashed_before: bool,
    /// A feed shows it in a state that it had before, after another.
    pub(super) has_reverted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    /// The output lacks it, or this version of it.
    Add,
    /// Its row is written again, since a field may differ that the index takes no notice of.
    Refresh,
    Skip,
}

/// Two different records have one id, so one would overwrite the other.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct SharedId;

pub(super) fn admit(
    list: ListKind,
    write: WriteMode,
    seen: &Sighting,
) -> Result<Admission, SharedId> {
    if seen.meeting == Meeting::Twice {
        return Ok(Admission::Skip);
    }
    // One clash across pages may be an edit that moved a record. The same clash again is not.
    let is_shared = match list {
        ListKind::Records => seen.is_doubled || seen.has_clashed_before,
        ListKind::GuessedIds => seen.is_doubled || seen.id.is_repeat,
        ListKind::Versions => false,
    };
    if write == WriteMode::Replace && (is_shared || seen.id.is_of_two_types) {
        return Err(SharedId);
    }
    Ok(match write {
        _ if seen.id.is_stale => Admission::Skip,
        _ if seen.meeting.is_new() || seen.has_reverted => Admission::Add,
        WriteMode::Replace => Admission::Refresh,
        WriteMode::Append => Admission::Skip,
    })
}

#[cfg(test)]
mod tests {
    use super::Admission::{Add, Refresh, Skip};
    use super::ListKind::{GuessedIds, Records, Versions};
    use super::WriteMode::{Append, Replace};
    use super::*;

    fn met(meeting: Meeting) -> Sighting {
        let id = MetId::default();
        Sighting { meeting, id, is_doubled: false, has_clashed_before: false, has_reverted: false }
    }

    #[test]
    fn each_sighting_is_added_refreshed_skipped_or_refused() {
        let other = met(Meeting::NewWithSharedId);
        let repeat = Sighting { id: MetId { is_repeat: true, ..other.id }, ..other };
        let doubled = Sighting { is_doubled: true, ..repeat };
        let clashing = Sighting { has_clashed_before: true, ..repeat };
        let two_types = Sighting { id: MetId { is_of_two_types: true, ..repeat.id }, ..repeat };
        let stale = Sighting { id: MetId { is_stale: true, ..repeat.id }, ..repeat };
        let reverted = Sighting { has_reverted: true, ..met(Meeting::Written) };
        let cases = [
            (Records, Append, met(Meeting::New), Ok(Add)),
            (Records, Append, met(Meeting::Written), Ok(Skip)),
            (Records, Append, met(Meeting::Changed), Ok(Skip)),
            (Records, Append, doubled, Ok(Add)),
            (Records, Replace, met(Meeting::Twice), Ok(Skip)),
            (Records, Replace, met(Meeting::Written), Ok(Refresh)),
            (Records, Replace, met(Meeting::Changed), Ok(Refresh)),
            (Records, Replace, repeat, Ok(Add)),
            (Records, Replace, doubled, Err(SharedId)),
            (Records, Replace, clashing, Err(SharedId)),
            (GuessedIds, Replace, repeat, Err(SharedId)),
            (Versions, Replace, doubled, Ok(Add)),
            (Versions, Replace, two_types, Err(SharedId)),
            (Versions, Replace, stale, Ok(Skip)),
            (Versions, Append, stale, Ok(Skip)),
            (Versions, Append, reverted, Ok(Add)),
        ];
        for (number, (list, write, seen, expected)) in cases.into_iter().enumerate() {
            assert_eq!(admit(list, write, &seen), expected, "case {number}");
        }
    }
}
