//! Decides which of a page's records belong in the output, and writes them.

use std::collections::HashSet;

use paceline::{Page, Plan, RawJson};
use paceline_json::stored;
use serde_json::value::RawValue;

use super::admit::{Admission, ListKind, SharedId, Sighting, WriteMode, admit};
use super::changes::Stamp;
use super::checkpoint::{List, OVERLAP};
use super::index::{Meeting, Seen};
use super::record::{self, PARENT, Parent};
use super::sink::Entry;
use super::store::{Store, plan_of};
use crate::JobError;
use crate::error::{Result, bad_input, damaged};
use crate::message::message;

/// What a page brought.
#[derive(Clone, Copy, Default)]
pub(super) struct Intake {
    pub(super) new: usize,
    /// Whether its first record was there before this run.
    pub(super) starts_known: bool,
    /// Whether it ends an overlap's worth of such records.
    pub(super) ends_overlap: bool,
}

/// The list that a page is of.
#[derive(Clone)]
pub(super) struct Origin {
    pub(super) parent: Option<Parent>,
    pub(super) url: url::Url,
}

/// A record as it would be written.
struct Candidate {
    record: Box<RawValue>,
    stamp: Option<Stamp>,
    is_masked: bool,
}

impl Store {
    /// Writes the records that are not in the output yet. [`commit`](Self::commit) makes it last.
    pub(super) fn add(&mut self, origin: &Origin, page: &Page) -> Result<Intake> {
        let parent = origin.parent.as_ref();
        let plan = self.index_for(page, parent)?;
        let candidates = self.candidates(page, parent)?;
        let was_torn = std::mem::replace(&mut self.is_torn, true);
        let mut list = std::mem::take(self.list(parent));
        list.is_feed |= record::is_feed(&origin.url, plan_of(page)?);
        let before = list.records;
        let intake = self.take_in(&candidates, &plan, parent, &mut list)?;
        self.sink.flush()?;
        list.scan.take_note(page);
        list.position = Some(page.next.clone());
        if parent.is_some() {
            self.checkpoint.list.records += list.records - before;
        } else {
            self.checkpoint.columns.clone_from(&plan.columns);
        }
        (*self.list(parent), self.is_torn) = (list, was_torn);
        Ok(intake)
    }

    fn take_in(
        &mut self,
        candidates: &[Candidate],
        plan: &Plan,
        parent: Option<&Parent>,
        list: &mut List,
    ) -> Result<Intake> {
        let (mut intake, mut on_page) = (Intake::default(), HashSet::new());
        let (replaces, has_versions) =
            (self.sink.replaces(), list.is_feed || self.changes.is_some());
        let kind = match (has_versions, plan.is_id_guessed) {
            (true, _) => ListKind::Versions,
            (false, true) => ListKind::GuessedIds,
            (false, false) => ListKind::Records,
        };
        let mode = if replaces { WriteMode::Replace } else { WriteMode::Append };
        let place = (list.runs, list.scan.number);
        let is_volatile = list.scan.number > 0 && !list.is_feed && {
            let (known, changed) = self.compare(candidates, plan, parent, place)?;
            changed > 1 && 2 * changed > known
        };
        for (index, Candidate { record, stamp, is_masked }) in candidates.iter().enumerate() {
            let (seen, scan) = (self.seen(plan, parent, place), &mut list.scan);
            let trusts_content = (list.has_shared_ids || has_versions || replaces) && !is_volatile;
            let met =
                seen.meet(record, stamp.as_ref(), trusts_content || record::is_tombstone(record))?;
            intake.starts_known |= index == 0 && met.is_from_earlier_run;
            scan.known_in_a_row = if met.is_from_earlier_run { scan.known_in_a_row + 1 } else { 0 };
            if met.meeting == Meeting::Twice {
                continue;
            }
            let key = seen.row_key(record, met.nth);
            let id = match replaces || self.changes.is_some() {
                true => seen.meet_id(record, stamp.as_ref(), replaces, list.is_feed)?,
                false => Default::default(),
            };
            // Another scan shows whether the record was edited, or two records share the id.
            let clashes = replaces && id.is_repeat && kind == ListKind::Records;
            scan.has_missed |= clashes;
            let mut sighting = Sighting {
                meeting: met.meeting,
                id,
                is_doubled: !on_page.insert(key.clone()),
                has_clashed_before: clashes && seen.meet_clash(&key)?,
                has_reverted: false,
            };
            scan.met += u64::from(!id.is_repeat || list.is_feed);
            scan.trend.watch(record);
            scan.changed += u64::from(met.meeting == Meeting::Changed && !is_volatile && !replaces);
            if self.changes.is_some() {
                scan.stamps.watch(stamp.as_ref());
                scan.stamps.unstamped +=
                    u64::from(stamp.is_none() && !record::is_tombstone(record));
                // An edit has moved a record within the list, and so perhaps another out of sight.
                scan.has_missed |= id.is_repeat && scan.can_skip;
            } else if !replaces && !list.is_feed && !record::is_tombstone(record) {
                scan.has_missed |= met.meeting == Meeting::WrittenAfterAll && !list.has_shared_ids;
                list.has_shared_ids |=
                    matches!(met.meeting, Meeting::NewWithSharedId | Meeting::WrittenAfterAll);
            }
            if list.is_feed && !replaces && !scan.is_partial {
                // A feed that lists each id once shows its present state, which may be an earlier one again.
                let (has_changed, is_repeat) = seen.meet_latest(record)?;
                list.has_recurring_ids |= is_repeat;
                sighting.has_reverted = has_changed && !list.has_recurring_ids;
            }
            let admission = admit(kind, mode, &sighting).map_err(|SharedId| shared_id(plan))?;
            if admission != Admission::Skip {
                let is_added = self.sink.write(Entry { record, key: &key })?;
                let is_news = is_added || admission == Admission::Add;
                list.records += u64::from(is_added);
                intake.new += usize::from(is_news);
                self.updated += u64::from(is_news && !is_added);
                self.masked += u64::from(is_news && *is_masked);
            }
        }
        list.scan.stamps.end_page();
        intake.ends_overlap = intake.new == 0 && list.scan.known_in_a_row >= OVERLAP;
        Ok(intake)
    }

    fn candidates(&self, page: &Page, parent: Option<&Parent>) -> Result<Vec<Candidate>> {
        let columns = &plan_of(page)?.columns;
        let candidate = |record: &RawValue| {
            let line = match parent.is_some() || self.sink.replaces() {
                true => record::as_object(record, columns, parent),
                false => record.compact(),
            };
            let masked = self.secrets.mask_data(&line);
            let is_masked = masked != line;
            let record = RawValue::from_string(masked.into_owned()).map_err(damaged)?;
            Ok(Candidate { stamp: self.stamp_of(&record)?, record, is_masked })
        };
        let all: Vec<_> = page.records.iter().map(|it| candidate(it)).collect::<Result<_>>()?;
        let lacks = |field: &&String| all.iter().all(|it| it.record.at(field).is_none());
        let is_first = self.checkpoint.basis.is_none() || !self.checkpoint.has_met_stamps;
        let field = self.changes.as_ref().map(|it| &it.field).filter(|_| is_first);
        match all.first().zip(field.filter(lacks)) {
            Some((first, field)) => {
                let names = field_names(&first.record);
                let (what, others) = (format!("the records have no {field}"), format!("{names:?}"));
                Err(bad_input(message![what, ", which `changed_field` names; they have ", others]))
            }
            None => Ok(all),
        }
    }

    fn stamp_of(&self, record: &RawValue) -> Result<Option<Stamp>> {
        let stamp = self.changes.as_ref().map_or(Ok(None), |changes| changes.stamp_of(record));
        stamp.map_err(|text| {
            bad_input(message!["`changed_field` must hold a time or a number, and holds ", text])
        })
    }

    fn seen<'a>(
        &'a self,
        plan: &'a Plan,
        parent: Option<&'a Parent>,
        (run, scan): (i64, i64),
    ) -> Seen<'a> {
        let (connection, index) = self.sink.index();
        Seen { connection, index, plan, parent, run, scan }
    }

    /// How many of these records an earlier scan met by id, and how many of those now differ.
    fn compare(
        &self,
        candidates: &[Candidate],
        plan: &Plan,
        parent: Option<&Parent>,
        place: (i64, i64),
    ) -> Result<(usize, usize)> {
        let seen = self.seen(plan, parent, place);
        let found = candidates.iter().map(|it| seen.has_changed(&it.record, it.stamp.as_ref()));
        let found = found.collect::<Result<Vec<_>>>()?;
        Ok((found.iter().flatten().count(), found.iter().filter(|it| **it == Some(true)).count()))
    }

    /// Whether a page is mostly records from the output, unchanged. `None` if it is mostly others.
    pub(super) fn recognizes(
        &mut self,
        page: &Page,
        parent: Option<&Parent>,
    ) -> Result<Option<bool>> {
        let plan = self.index_for(page, parent)?;
        let (known, changed) =
            self.compare(&self.candidates(page, parent)?, &plan, parent, (0, -2))?;
        let expected = self.checkpoint.list.records.min(page.records.len() as u64);
        // A few may have been edited since.
        Ok((known > 0 && 2 * known as u64 >= expected).then_some(10 * changed <= known))
    }

    /// Whether the scan under way has met a page's last record.
    pub(super) fn has_met_end_of(&mut self, origin: &Origin, page: &Page) -> Result<bool> {
        let parent = origin.parent.as_ref();
        let plan = self.index_for(page, parent)?;
        let Some(last) = self.candidates(page, parent)?.pop() else { return Ok(false) };
        let list = self.list(parent);
        let place = (list.runs, list.scan.number);
        self.seen(&plan, parent, place).has_met(&last.record, last.stamp.as_ref())
    }

    /// Begins a transaction, and returns what the page's records are told apart by, once the index
    /// suits that.
    fn index_for(&mut self, page: &Page, parent: Option<&Parent>) -> Result<Plan> {
        self.begin()?;
        let mut plan = plan_of(page)?.clone();
        if parent.is_some() || self.sink.replaces() {
            plan = record::plan_for_objects(&plan);
        }
        if page.records.is_empty() {
            return Ok(plan);
        }
        // Each parent's list, and each run's few changes, might suggest another id.
        if parent.is_some() || self.sink.replaces() || self.changes.is_some() {
            if plan.is_id_guessed && parent.is_some() {
                plan.id = None;
            }
            // Under the identity of a parent's one record, all of a list's records would be the same.
            self.checkpoint.identity.take_if(|it| it.is_one_record && !plan.is_one_record);
            plan = self.checkpoint.identity.get_or_insert(plan).clone();
        }
        let field = self.changes.as_ref().map(|it| format!(" {}", stored::quoted(&it.field)));
        let basis = plan.basis() + &field.unwrap_or_default();
        if self.checkpoint.basis.as_ref() != Some(&basis) {
            self.check_basis(&plan, page)?;
            self.reindex(&plan, parent.is_some())?;
            (self.checkpoint.basis, self.checkpoint.has_met_stamps) = (Some(basis), false);
        }
        let has_field =
            |it: &super::Changes| page.records.iter().any(|record| record.at(&it.field).is_some());
        self.checkpoint.has_met_stamps |= self.changes.as_ref().is_some_and(has_field);
        Ok(plan)
    }

    /// A table's rows cannot be given other keys.
    fn check_basis(&self, plan: &Plan, page: &Page) -> Result<()> {
        // A basis is a stored key, which begins with the id.
        let own_start = stored::optional(plan.id.as_deref()) + " ";
        let is_other = self.checkpoint.basis.as_ref().is_some_and(|it| !it.starts_with(&own_start));
        let has_rows = self.checkpoint.list.records > 0;
        let problem = match &plan.id {
            _ if !self.sink.replaces() => return Ok(()),
            _ if has_rows && is_other => {
                "the table's rows are known by another id; change `id` back, or start again with `restart`".into()
            }
            None if self.changes.is_some() && !plan.is_one_record => {
                let names = page.records.first().map(|it| field_names(it)).unwrap_or_default();
                message!["the records have no id, so a change cannot replace its row; say where it is with `id`. They have ", format!("{names:?}")]
            }
            _ => return Ok(()),
        };
        Err(JobError::Input(problem))
    }

    /// Makes the index again from the output, since records are now told apart by something else.
    fn reindex(&mut self, plan: &Plan, has_parents: bool) -> Result<()> {
        let (connection, index) = self.sink.index();
        index.clear_records(connection)?;
        // Only the very first scan can have written them in this pass over the list.
        let list = &self.checkpoint.list;
        let place =
            ((list.runs - 1).max(0), if list.scan.number == 0 && !has_parents { 0 } else { -1 });
        let mut has_shared_ids = false;
        self.sink.replay(&mut |line| {
            // Format 1 could leave a line that masking had broken.
            let Ok(record) = serde_json::from_str::<&RawValue>(line) else { return Ok(()) };
            let parent = record.at(PARENT).filter(|_| has_parents).map(Parent::new);
            let (seen, stamp) = (self.seen(plan, parent.as_ref(), place), self.stamp_of(record)?);
            let meeting = seen.meet(record, stamp.as_ref(), true)?.meeting;
            has_shared_ids |= meeting == Meeting::NewWithSharedId && !record::is_tombstone(record);
            Ok(())
        })?;
        self.checkpoint.list.has_shared_ids = has_shared_ids;
        Ok(())
    }
}

fn shared_id(plan: &Plan) -> JobError {
    let id = plan.id.as_deref().unwrap_or_default();
    bad_input(message![
        format!("different records have the same {id}"),
        ", and the table has one row for each. Say what tells them apart with `id`, as in type,id, and start again with `restart`",
    ])
}

/// The first few, for a message.
fn field_names(record: &RawValue) -> Vec<std::borrow::Cow<'_, str>> {
    record.members().unwrap_or_default().into_iter().map(|it| it.0).take(30).collect()
}
