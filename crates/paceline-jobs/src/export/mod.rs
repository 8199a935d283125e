//! Writes every record of a paginated list to a file, once.

mod checkpoint;
mod open;
mod order;
mod seen;
mod store;
mod table;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use paceline::{Client, Page, PageError, Pager, Paging, Position};
use parking_lot::Mutex;

use crate::engine::{StopPolicy, joined};
use crate::error::Result;
use crate::identity::{Account, Change};
use crate::{Control, Halt, JobError};
use checkpoint::{OVERLAP, Scan};
use order::Order;
use store::{Intake, Store};

/// A checkpoint is made this often, and whenever a page keeps us waiting this long.
const COMMIT_EVERY: Duration = Duration::from_millis(250);
/// How often a list is read again from its start with nothing gained, before giving up.
const FRUITLESS_RESCANS: u32 = 2;
/// Following slows from the first of these to the second while nothing arrives.
const POLL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// How many pages are searched for known records, after the credential has changed.
const MAX_PAGES_COMPARED: usize = 20;

/// An export. The same output file is the same job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Export {
    /// The list.
    pub url: String,
    /// The file to write. Until the first run is complete, its name ends in `.partial`.
    pub output: PathBuf,
    /// Writes CSV rather than JSON Lines.
    pub csv: bool,
    /// What is known about the list.
    pub paging: Paging,
    /// Adds what is new to a finished export.
    pub incremental: bool,
    /// Keeps doing so until it is stopped.
    pub follow: bool,
    /// Replaces an earlier export.
    pub restart: bool,
    /// Carries on although the credential or a header has changed.
    pub same_account: bool,
    /// Where the checkpoint is kept.
    pub state_dir: PathBuf,
}

/// How an export ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Records in the output.
    pub records: u64,
    /// Those of them that this run added.
    pub added: u64,
    /// Those of the added ones in which a credential was masked.
    pub masked: u64,
    /// Where they are.
    pub path: PathBuf,
    /// Why it ended.
    pub ending: Ending,
}

/// Why an export ended.
#[derive(Debug)]
#[non_exhaustive]
pub enum Ending {
    /// It has every record, for this reason.
    Complete(String),
    /// It has not, and the list gives no way to the rest.
    Incomplete(PageError),
    /// It stopped, and can carry on.
    Halted(Halt),
}

struct Run<'a> {
    pager: Pager,
    store: Arc<Mutex<Store>>,
    control: &'a Control,
    has_told_plan: bool,
    account: Account,
}

impl Export {
    /// An export to JSON Lines, with the paging worked out.
    pub fn new(
        url: impl Into<String>,
        output: impl Into<PathBuf>,
        state_dir: impl Into<PathBuf>,
    ) -> Self {
        Self {
            url: url.into(),
            output: output.into(),
            state_dir: state_dir.into(),
            csv: false,
            paging: Paging::default(),
            incremental: false,
            follow: false,
            restart: false,
            same_account: false,
        }
    }

    /// Starts the export or carries it on.
    pub async fn run(self, client: &Client, control: &Control) -> Result<Summary, JobError> {
        let invalid = |error: &dyn std::fmt::Display| JobError::Input(error.to_string());
        let pager =
            Pager::new(client, &self.url, self.paging.clone()).map_err(|it| invalid(&it))?;
        let url = self.url.trim().parse().map_err(|it| invalid(&it))?;
        let store = open::open(&self, client.pacer(), &url)?;
        let (before, is_finished) = (store.checkpoint.records, store.checkpoint.position.is_none());
        let account = Account::of(client.pacer(), &url, &self.paging.headers);
        let mut run = Run {
            pager,
            store: Arc::new(Mutex::new(store)),
            control,
            has_told_plan: false,
            account,
        };
        let checked = control.unless_stopped(run.check_account(self.same_account)).await;
        let mut early_halt = checked.transpose()?.unwrap_or(Some(Halt::Interrupted));
        let (mut wait, mut has_changed) = (POLL.0, true);
        let ending = loop {
            if let Some(halt) = early_halt.take() {
                break Ending::Halted(halt);
            }
            let had = run.store.lock().checkpoint.records;
            let ending = match is_finished && !(self.incremental || self.follow) {
                true => Ending::Complete("it was complete already; `incremental` adds what is new, and `restart` starts again".into()),
                false => match control.unless_stopped(run.catch_up()).await {
                    Some(ending) => ending?,
                    None => run.store.lock().commit().map(|()| Ending::Halted(Halt::Interrupted))?,
                },
            };
            if !matches!(ending, Ending::Complete(_)) {
                break ending;
            }
            let has_grown = run.store.lock().checkpoint.records > had;
            run.store.lock().publish(std::mem::take(&mut has_changed) || has_grown)?;
            wait = if has_grown { POLL.0 } else { (2 * wait).min(POLL.1) };
            if !self.follow || !control.sleep(wait).await {
                break ending;
            }
        };
        let store = run.store.lock();
        let path = if matches!(ending, Ending::Complete(_)) {
            self.output
        } else {
            store.show_partial()?
        };
        let records = store.checkpoint.records;
        Ok(Summary { records, added: records - before, masked: store.masked, path, ending })
    }
}

impl Run<'_> {
    /// Carries on under another credential only if it finds the records that were written.
    async fn check_account(&mut self, is_vouched: bool) -> Result<Option<Halt>> {
        let checkpoint = self.store.lock().checkpoint.clone();
        let earlier = checkpoint.account.as_ref().filter(|_| checkpoint.records > 0 && !is_vouched);
        let mut change = earlier.and_then(|earlier| self.account.change_since(earlier));
        if change == Some(Change::Credential) {
            let place = checkpoint.position.as_ref().or(checkpoint.last_page.as_ref());
            self.pager.seek(place.map(Position::rewound).unwrap_or_default());
            for _ in 0..MAX_PAGES_COMPARED {
                let page = match self.pager.next_page().await {
                    Ok(Some(page)) => page,
                    Err(PageError::Request(error)) => return Ok(Some(halt_for(&error).0)),
                    _ => break,
                };
                if let Some(is_known) = self.store.lock().recognizes(&page)? {
                    change = change.filter(|_| !is_known);
                    break;
                }
            }
        }
        if let Some(change) = change {
            return Err(change.refusal("choose another output, or replace this one with `restart`"));
        }
        self.save_account().map(|()| None)
    }

    fn save_account(&self) -> Result<()> {
        let mut store = self.store.lock();
        store.checkpoint.account = Some(self.account.clone());
        store.commit()
    }

    /// Reads until the output has every record that the list has now.
    async fn catch_up(&mut self) -> Result<Ending> {
        if self.store.lock().checkpoint.position.is_none() {
            self.begin_scan(true)?;
        }
        let (mut fruitless, mut has_rechecked) = (0, false);
        loop {
            let had = self.store.lock().checkpoint.records;
            let result = self.scan().await?;
            let checkpoint = self.store.lock().checkpoint.clone();
            let (scan, gained) = (&checkpoint.scan, checkpoint.records > had);
            fruitless = if gained { 0 } else { fruitless + 1 };
            let why = match result {
                Ok(None) => "the list has shifted since the last run".into(),
                Ok(Some(reason)) => {
                    let shortfall = match (scan.is_partial, checkpoint.settled) {
                        (true, Some((Some(total), records))) => scan
                            .last_total
                            .map(|now| (checkpoint.records - records, now.saturating_sub(total))),
                        (true, _) => None,
                        (false, _) => scan.least_total.map(|total| (scan.met, total)),
                    };
                    let short = shortfall.filter(|(read, total)| read < total);
                    let may_have_skipped =
                        (scan.has_shrunk && scan.can_skip || scan.has_missed) && !has_rechecked;
                    match short {
                        None if !may_have_skipped => return self.finish_run(reason),
                        // Two scans of a list that is changing may have everything between them.
                        Some((_, total))
                            if has_rechecked
                                && checkpoint.runs == 0
                                && checkpoint.records >= total =>
                        {
                            return self.finish_run(reason);
                        }
                        Some((read, total)) if has_rechecked => {
                            return self.give_up(PageError::Short { read, total });
                        }
                        _ => has_rechecked = !scan.is_partial,
                    }
                    "the list's total does not match what was read".into()
                }
                Err(PageError::Expired(error)) if fruitless < FRUITLESS_RESCANS => {
                    format!("the cursor was not accepted ({error})")
                }
                Err(error @ PageError::Shifted) if fruitless < FRUITLESS_RESCANS => {
                    error.to_string()
                }
                Err(PageError::Request(error)) => {
                    let halt;
                    (halt, self.account.needs_credential) = halt_for(&error);
                    return self.save_account().map(|()| Ending::Halted(halt));
                }
                Err(error) => return self.give_up(error),
            };
            self.control.note(format!("Reading the list again and dropping repeats: {why}."));
            self.begin_scan(false)?;
        }
    }

    /// Starts a scan: of the part where new records appear if that is known and wanted, or of all.
    fn begin_scan(&mut self, may_be_partial: bool) -> Result<()> {
        let mut store = self.store.lock();
        let checkpoint = &mut store.checkpoint;
        let place = checkpoint.position.as_ref().or(checkpoint.last_page.as_ref());
        let has_ids = place.and_then(Position::plan).is_some_and(|plan| plan.id.is_some());
        let order =
            if may_be_partial && has_ids { checkpoint.trend.order() } else { Order::Unknown };
        let start = place.map(Position::rewound).unwrap_or_default();
        // On a newest-first list a saved cursor would walk into the past, so that starts at the head.
        let from = checkpoint
            .last_page
            .clone()
            .filter(|_| order == Order::OldestFirst && start.plan().is_some());
        checkpoint.position = Some(from.unwrap_or(start));
        checkpoint.scan = Scan {
            number: checkpoint.scan.number + 1,
            is_partial: order != Order::Unknown,
            ..Scan::default()
        };
        store.commit()
    }

    /// Reads to the end of the scan, and says why that was the end. `None` means that a partial
    /// scan cannot be trusted. Each page is stored while the next is fetched.
    async fn scan(&mut self) -> Result<Result<Option<String>, PageError>> {
        let checkpoint = self.store.lock().checkpoint.clone();
        let order =
            if checkpoint.scan.is_partial { checkpoint.trend.order() } else { Order::Unknown };
        let mut position = checkpoint.position.unwrap_or_default();
        let mut must_overlap = order == Order::OldestFirst && checkpoint.scan.met == 0;
        self.pager.seek(position.clone());
        let (mut committed, mut fetched) = (Instant::now(), self.pager.next_page().await);
        let result = loop {
            let page = match fetched {
                Ok(Some(page)) => page,
                Ok(None) => break Ok(position.end().map(|end| end.to_string())),
                Err(error) => break Err(error),
            };
            position = page.next.clone();
            if let Some(plan) =
                position.plan().filter(|_| !std::mem::replace(&mut self.has_told_plan, true))
            {
                self.control.note(format!("Found {plan}."));
            }
            self.control.set_total(
                page.total
                    .filter(|_| checkpoint.runs == 0)
                    .map(|total| total.saturating_sub(checkpoint.records)),
            );
            let is_due = committed.elapsed() >= COMMIT_EVERY;
            committed = if is_due { Instant::now() } else { committed };
            let storing = self.store_page(page, is_due);
            let next = async || self.pager.next_page().await;
            let intake;
            (intake, fetched) = match order {
                Order::Unknown => overlap(storing, next, &self.store).await?,
                _ => {
                    let intake = storing.await?;
                    if std::mem::take(&mut must_overlap) && !intake.starts_known {
                        break Ok(None);
                    }
                    if order == Order::NewestFirst && intake.ends_overlap {
                        self.control.add_done(intake.new);
                        break Ok(Some("records from the last run were reached".into()));
                    }
                    overlap(async { Ok(intake) }, next, &self.store).await?
                }
            };
            self.control.add_done(intake.new);
        };
        self.store.lock().commit()?;
        Ok(result)
    }

    fn store_page(&self, page: Page, commit: bool) -> impl Future<Output = Result<Intake>> + use<> {
        let store = self.store.clone();
        let task = tokio::task::spawn_blocking(move || {
            let mut store = store.lock();
            let intake = store.add(&page)?;
            commit.then(|| store.commit()).transpose().map(|_| intake)
        });
        async { joined(task.await) }
    }

    fn finish_run(&mut self, reason: String) -> Result<Ending> {
        let mut store = self.store.lock();
        let checkpoint = &mut store.checkpoint;
        let scan = std::mem::take(&mut checkpoint.scan);
        let reason = reason + &caveats(&scan);
        checkpoint.scan.number = scan.number;
        checkpoint.trend = if scan.is_partial { checkpoint.trend.clone() } else { scan.trend };
        checkpoint.last_page = scan.last_pages.front().cloned().or(checkpoint.last_page.take());
        checkpoint.settled = Some((scan.last_total, checkpoint.records));
        (checkpoint.position, checkpoint.runs) = (None, checkpoint.runs + 1);
        store.commit().map(|()| Ending::Complete(reason))
    }

    /// The next run reads the whole list again, perhaps with other flags.
    fn give_up(&mut self, error: PageError) -> Result<Ending> {
        self.begin_scan(false)?;
        let mut store = self.store.lock();
        store.checkpoint.position = Some(Position::default());
        store.commit().map(|()| Ending::Incomplete(error))
    }
}

/// Why a failed request stops the job, and whether it asks for another credential.
fn halt_for(error: &paceline::Error) -> (Halt, bool) {
    let mut policy = StopPolicy::new(true);
    let is_pending = policy.observe(&Method::GET, error).is_pending;
    let otherwise = if is_pending { Halt::Interrupted } else { Halt::Failed(error.to_string()) };
    let needs_credential = policy.needs_credential();
    (policy.into_halt().unwrap_or(otherwise), needs_credential)
}

/// What a finished scan cannot vouch for, to follow the evidence of its end.
fn caveats(scan: &Scan) -> String {
    let mut text = String::new();
    if scan.can_skip && scan.last_total.is_none() {
        text += ". The list is paged by position and gives no total, so a deletion during the export could have hidden a record";
    }
    if scan.is_partial && scan.last_total.is_none() {
        text += &format!(
            ". A record that was committed late is missed if it lies more than {OVERLAP} places back"
        );
    }
    if !scan.is_partial && matches!(scan.met, 1000 | 10_000) {
        text += &format!(
            ". Many searches stop at {} results, so check that this one does not",
            scan.met
        );
    }
    if scan.changed > 0 {
        text += &format!(
            ". {} records have changed since they were written, and were not written again",
            scan.changed
        );
    }
    text
}

/// Stores one page while the next is fetched, and makes a checkpoint if the fetch drags on.
async fn overlap<T>(
    storing: impl Future<Output = Result<Intake>>,
    fetch: impl AsyncFnOnce() -> T,
    store: &Mutex<Store>,
) -> Result<(Intake, T)> {
    let mut fetching = std::pin::pin!(fetch());
    let (intake, early) = tokio::join!(storing, tokio::time::timeout(COMMIT_EVERY, &mut fetching));
    let intake = intake?;
    if let Ok(fetched) = early {
        return Ok((intake, fetched));
    }
    store.lock().commit()?;
    Ok((intake, fetching.await))
}
