//! Reads one list until the output has every record that it has now.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::StatusCode;
use paceline::{ErrorKind, Page, PageError, Pager, Pagers, Paging, Position, Style};
use parking_lot::Mutex;

use super::changes::Stamps;
use super::checkpoint::{List, Scan};
use super::completion::{Caveat, Completion, Evidence};
use super::intake::{Intake, Origin};
use super::order::Order;
use super::rescan::{NextStep, RescanCause, Rescans, ScanEnd, ScanFacts, after_scan};
use super::store::Store;
use crate::Control;
use crate::engine::joined;
use crate::error::{Result, bad_input};

/// A checkpoint is made this often, and whenever a page keeps us waiting this long.
pub(super) const COMMIT_EVERY: Duration = Duration::from_millis(250);
/// How many pages are searched for known records, after the credential has changed.
const MAX_PAGES_COMPARED: usize = 20;

/// What the lists of one run share.
pub(super) struct Run<'a> {
    pub(super) pagers: Pagers,
    pub(super) store: Arc<Mutex<Store>>,
    pub(super) control: &'a Control,
    /// Some list has shown how it is paged.
    pub(super) has_plan: AtomicBool,
    /// The API has been seen to ignore `since_param`.
    pub(super) ignores_since: AtomicBool,
}

/// One list: the export's own, or a parent's.
pub(super) struct ListRun<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) origin: Origin,
    pub(super) paging: Paging,
}

impl ListRun<'_> {
    fn with_list<T>(&self, change: impl FnOnce(&mut List) -> T) -> T {
        change(self.run.store.lock().list(self.origin.parent.as_ref()))
    }

    /// The parents' lists are committed together, on a timer.
    fn commit(&self) -> Result<()> {
        if self.origin.parent.is_none() { self.run.store.lock().commit() } else { Ok(()) }
    }

    fn pager(&self) -> Result<Pager> {
        let pager = self.run.pagers.open(self.origin.url.as_str(), self.paging.clone());
        pager.map_err(|error| bad_input(error.to_string()))
    }

    /// Whether the list holds the records that were written, if its pages show that either way.
    pub(super) async fn is_recognized(&self) -> Result<Result<Option<bool>, paceline::Error>> {
        let mut pager = self.pager()?;
        pager.seek(self.with_list(|list| list.start()));
        for _ in 0..MAX_PAGES_COMPARED {
            let page = match pager.next_page().await {
                Ok(Some(page)) => page,
                Err(PageError::Request(error)) => return Ok(Err(error)),
                _ => break,
            };
            let is_known = self.run.store.lock().recognizes(&page, self.origin.parent.as_ref())?;
            if is_known.is_some() {
                return Ok(Ok(is_known));
            }
        }
        Ok(Ok(None))
    }

    /// Whether the API gives the list's first page now.
    pub(super) async fn is_readable(&self) -> Result<bool> {
        Ok(self.pager()?.next_page().await.is_ok())
    }

    /// Returns the evidence that the list has ended, or why it could not be read to its end.
    pub(super) async fn catch_up(&self) -> Result<Result<Completion, PageError>> {
        if self.with_list(|list| list.position.is_none()) {
            self.begin_scan(true)?;
        }
        let mut is_resumed = self.with_list(|list| list.scan.met > 0);
        let (mut tries, mut doubted) = (Rescans::default(), None);
        loop {
            let had = self.with_list(|list| list.records);
            let result = self.scan().await?;
            let list = self.with_list(|list| list.clone());
            let stamps = &list.scan.stamps;
            let step = after_scan(&self.facts_of(&list, had), end_of(&result), &mut tries);
            let is_param_wrong = stamps.too_old > 0
                || doubted.as_ref().is_some_and(|since| stamps.has_reached(since));
            if is_param_wrong && !self.run.ignores_since.swap(true, Ordering::Relaxed) {
                self.run.control.note("The API does not take `since_param` as it is given, so every run reads the whole list.");
            }
            let (cause, error) = match (step, result) {
                (NextStep::Rescan(cause), result) => (cause, result.err()),
                (NextStep::ContinueFromLastChange, _) => {
                    self.rescan(stamps.continued())?;
                    continue;
                }
                (NextStep::Finish, Ok(Some(evidence))) if is_resumed && list.count_unread() > 0 => {
                    // What was added while the export was stopped is read as a later run would.
                    let _ = self.finish_run(evidence)?;
                    self.begin_scan(true)?;
                    (is_resumed, tries) = (false, Rescans::default());
                    continue;
                }
                (NextStep::Finish, Ok(Some(evidence))) => return self.finish_run(evidence),
                (NextStep::Pause, Err(error)) => return Ok(Err(error)),
                (_, Err(error)) => return self.give_up(error),
                (_, Ok(_)) => {
                    let (read, total) = list.shortfall().unwrap_or_default();
                    return self.give_up(PageError::Short { read, total });
                }
            };
            if self.origin.parent.is_none() {
                let why = match error {
                    Some(PageError::Expired(error)) => {
                        format!("the cursor was not accepted ({error})")
                    }
                    Some(error) => format!("{cause} ({error})"),
                    None => cause.to_string(),
                };
                let note = format!("Reading the list again and dropping repeats: {why}.");
                self.run.control.note(note);
            }
            if cause == RescanCause::MissedOverlap {
                doubted.clone_from(&stamps.since);
            }
            self.rescan(match cause {
                RescanCause::LateChanges => stamps.widened(),
                RescanCause::LostPlace => Some(stamps.repeated()),
                // What has changed is worth reading again by itself.
                RescanCause::ListChanged if list.scan.has_missed => Some(stamps.repeated()),
                _ => None,
            })?;
        }
    }

    fn facts_of(&self, list: &List, records_before: u64) -> ScanFacts {
        let (scan, stamps) = (&list.scan, &list.scan.stamps);
        let changes = self.run.store.lock().changes.clone();
        let can_ask = changes.as_ref().is_some_and(|it| it.since_param.is_some());
        // A count of seconds has no zone to be misread.
        let asked =
            changes.as_ref().zip(stamps.since.as_ref()).and_then(|(it, at)| it.ask_from(at));
        let has_zone = asked.is_some_and(|(_, _, is_number)| !is_number);
        let short = list.shortfall().filter(|(read, total)| read < total);
        ScanFacts {
            has_added: list.records > records_before,
            is_partial: scan.is_partial,
            has_since: stamps.since.is_some(),
            has_missed_the_overlap: stamps.has_missed_the_overlap(),
            starts_late: has_zone
                && list.watermark.as_ref().is_some_and(|mark| stamps.start_after(mark)),
            is_short: short.is_some(),
            is_total_covered: list.runs == 0 && short.is_some_and(|it| list.records >= it.1),
            may_have_skipped: (scan.has_shrunk && scan.can_skip) || scan.has_missed,
            can_go_on_by_time: can_ask && stamps.continued().is_some(),
        }
    }

    /// Starts a scan: of the part where news appears if that is known and wanted, or of all.
    pub(super) fn begin_scan(&self, may_be_partial: bool) -> Result<()> {
        let (number, changes) = {
            let mut store = self.run.store.lock();
            (store.next_scan(self.origin.parent.as_ref()), store.changes.clone())
        };
        self.with_list(|list| {
            let start = list.start();
            let has_ids =
                list.place().and_then(Position::plan).is_some_and(|plan| plan.id.is_some());
            let by_order = may_be_partial && has_ids && changes.is_none();
            let order = if by_order { list.order() } else { Order::Unknown };
            // On a newest-first list a saved cursor would walk into the past, so that starts at the head.
            let from = list
                .last_page
                .clone()
                .filter(|_| order == Order::OldestFirst && start.plan().is_some());
            list.position = Some(from.unwrap_or(start));
            let mark = list.watermark.as_ref().filter(|_| may_be_partial).zip(changes.as_ref());
            let stamps = Stamps::begin(mark.and_then(|(mark, changes)| mark.since(changes)));
            list.scan =
                Scan { number, is_partial: order != Order::Unknown, stamps, ..Scan::default() };
        });
        self.commit()
    }

    /// Starts a scan from the list's start: of the changes that `stamps` asks for, or of all.
    fn rescan(&self, stamps: Option<Stamps>) -> Result<()> {
        self.begin_scan(false)?;
        if let Some(stamps) = stamps {
            self.with_list(|list| list.scan.stamps = stamps);
        }
        Ok(())
    }

    /// A pager that asks for what the scan under way covers.
    fn pager_for(&self, scan: &Scan) -> Result<Pager> {
        let (mut pager, changes) = (self.pager()?, self.run.store.lock().changes.clone());
        let since = changes.as_ref().zip(scan.stamps.since.as_ref());
        if let Some((name, value, is_number)) =
            since.and_then(|(changes, since)| changes.ask_from(since))
        {
            pager.set_parameter(name, &value, is_number);
        }
        Ok(pager)
    }

    /// Whether carrying on from a saved page number would skip nothing. The page before must still
    /// end in a record that was read: if it does not, unread ones have moved up onto it.
    async fn is_place_sound(&self, list: &List) -> Result<Result<bool, PageError>> {
        let is_numbered = list.position.as_ref().is_some_and(Position::can_skip);
        let Some(before) = list.scan.last_pages.back().filter(|_| is_numbered) else {
            return Ok(Ok(true));
        };
        let mut pager = self.pager_for(&list.scan)?;
        pager.seek(before.clone());
        match pager.next_page().await {
            Ok(Some(page)) => self.run.store.lock().has_met_end_of(&self.origin, &page).map(Ok),
            Err(error @ PageError::Request(_)) => Ok(Err(error)),
            _ => Ok(Ok(false)),
        }
    }

    /// Reads to the end of the scan, and says why that was the end. `None` means that the place
    /// where it began cannot be trusted. Each page is stored while the next is fetched.
    async fn scan(&self) -> Result<Result<Option<Evidence>, PageError>> {
        let list = self.with_list(|list| list.clone());
        match self.is_place_sound(&list).await? {
            Ok(true) => {}
            other => return Ok(other.map(|_| None)),
        }
        let mut pager = self.pager_for(&list.scan)?;
        let order = if list.scan.is_partial { list.order() } else { Order::Unknown };
        let mut position = list.position.clone().unwrap_or_default();
        let mut must_overlap = order == Order::OldestFirst && list.scan.met == 0;
        pager.seek(position.clone());
        let (mut committed, mut fetched) = (Instant::now(), pager.next_page().await);
        let result = loop {
            let page = match fetched {
                Ok(Some(page)) => page,
                Ok(None) => break Ok(position.end().map(Evidence::End)),
                Err(error) => break Err(error),
            };
            position = page.next.clone();
            self.announce(&page, &list);
            let is_due = committed.elapsed() >= COMMIT_EVERY && self.origin.parent.is_none();
            committed = if is_due { Instant::now() } else { committed };
            let storing = self.store_page(page, is_due);
            let intake;
            (intake, fetched) = match order {
                Order::Unknown => self.overlap(storing, pager.next_page()).await?,
                _ => {
                    let intake = storing.await?;
                    if std::mem::take(&mut must_overlap) && !intake.starts_known {
                        break Ok(None);
                    }
                    if order == Order::NewestFirst && intake.ends_overlap {
                        break Ok(Some(Evidence::KnownRecords));
                    }
                    self.overlap(async { Ok(intake) }, pager.next_page()).await?
                }
            };
            if self.origin.parent.is_none() {
                self.run.control.add_done(intake.new);
            }
        };
        self.commit().map(|()| result)
    }

    fn announce(&self, page: &Page, list: &List) {
        let is_own = self.origin.parent.is_none();
        if let Some(plan) = page.next.plan()
            && (is_own || !page.records.is_empty())
            && !self.run.has_plan.swap(true, Ordering::Relaxed)
        {
            let whose = if is_own { "" } else { " Other parents' lists may be longer." };
            let whose = if plan.style == Style::Single && !plan.is_one_record { whose } else { "" };
            self.run.control.note(format!("Found {plan}.{whose}"));
        }
        if is_own {
            let total = page.total.filter(|_| list.runs == 0);
            self.run.control.set_total(total.map(|total| total.saturating_sub(list.records)));
        }
    }

    fn store_page(&self, page: Page, commit: bool) -> impl Future<Output = Result<Intake>> + use<> {
        let (store, origin) = (self.run.store.clone(), self.origin.clone());
        let is_small = origin.parent.is_some();
        let work = move || {
            let mut store = store.lock();
            let intake = store.add(&origin, &page)?;
            commit.then(|| store.commit()).transpose().map(|_| intake)
        };
        // A parent's page is stored at once, so that none is left to a thread when the job stops.
        let task = if is_small { Err(work()) } else { Ok(tokio::task::spawn_blocking(work)) };
        async {
            match task {
                Ok(task) => joined(task.await),
                Err(stored) => stored,
            }
        }
    }

    /// Stores one page while the next is fetched, and makes a checkpoint if the fetch drags on.
    async fn overlap<T>(
        &self,
        storing: impl Future<Output = Result<Intake>>,
        fetching: impl Future<Output = T>,
    ) -> Result<(Intake, T)> {
        let mut fetching = Box::pin(fetching);
        let (intake, early) =
            tokio::join!(storing, tokio::time::timeout(COMMIT_EVERY, &mut fetching));
        let intake = intake?;
        if let Ok(fetched) = early {
            return Ok((intake, fetched));
        }
        self.commit()?;
        Ok((intake, fetching.await))
    }

    fn finish_run(&self, evidence: Evidence) -> Result<Result<Completion, PageError>> {
        let (changes, has_versions) = {
            let store = self.run.store.lock();
            (store.changes.clone(), store.changes.is_some() && !store.sink.replaces())
        };
        let completion = self.with_list(|list| {
            let left = if has_versions { 0 } else { list.count_left() };
            let unread = list.count_unread();
            let scan = std::mem::take(&mut list.scan);
            let mut completion = Completion { left, ..Completion::of_scan(evidence, &scan) };
            let can_ask = changes.as_ref().is_some_and(|it| it.since_param.is_some());
            if can_ask && scan.stamps.unstamped > 0 {
                completion.caveats.insert(Caveat::SomeHaveNoStamp);
            }
            list.scan.number = scan.number;
            list.trend = if scan.is_partial { list.trend.clone() } else { scan.trend };
            list.last_page = scan.last_pages.front().cloned().or(list.last_page.take());
            list.settled = Some((scan.last_total.map(|total| total - unread), list.records));
            if let Some(changes) = &changes {
                // A place among the changes is no place in the whole list.
                list.last_page = list.last_page.as_ref().map(Position::rewound);
                list.watermark = scan.stamps.conclude(changes, list.watermark.take());
            }
            (list.position, list.runs) = (None, list.runs + 1);
            completion
        });
        self.commit().map(|()| Ok(completion))
    }

    /// The next run reads the whole list again, perhaps with other flags.
    fn give_up(&self, error: PageError) -> Result<Result<Completion, PageError>> {
        self.begin_scan(false)?;
        self.with_list(|list| list.position = Some(Position::default()));
        self.commit().map(|()| Err(error))
    }
}

fn end_of(result: &Result<Option<Evidence>, PageError>) -> ScanEnd {
    match result {
        Ok(Some(_)) => ScanEnd::Whole,
        Ok(None) => ScanEnd::LostPlace,
        Err(PageError::Expired(_) | PageError::Shifted) => ScanEnd::Broken,
        Err(PageError::Request(error)) if is_rejection(error) => ScanEnd::Rejected,
        Err(PageError::Request(_)) => ScanEnd::RequestFailed,
        Err(PageError::DeadEnd(_)) => ScanEnd::DeadEnd,
        Err(_) => ScanEnd::Unreadable,
    }
}

/// Whether the request's own parameters may be at fault. Some plans forbid looking far back.
fn is_rejection(error: &paceline::Error) -> bool {
    error.kind() == ErrorKind::Validation || is_forbidden(error)
}

pub(super) fn is_forbidden(error: &paceline::Error) -> bool {
    error.kind() == ErrorKind::Auth && error.effective_status() == Some(StatusCode::FORBIDDEN)
}
