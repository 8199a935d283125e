//! Reads the lists of many parents side by side.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::Ordering;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::Method;
use paceline::{ErrorKind, Pacer, PageError, Position};

use super::checkpoint::List;
use super::completion::{Completion, Evidence};
use super::intake::Origin;
use super::list::{COMMIT_EVERY, ListRun, Run, is_forbidden};
use super::parents::{Parents, Row};
use super::{Ending, Export, ParentTally};
use crate::Halt;
use crate::engine::StopPolicy;
use crate::error::Result;

/// This many of the parents that have gone, and of those that failed, are named.
const MAX_NAMED: u64 = 20;
/// If this many parents are turned down before any is found, the URL or the credential is wrong.
const MAX_MISSING: usize = 1000;
/// After this many failures in a row, a parent that worked is asked for again. That tells bad
/// parents from a bad API, before the stop policy blames the API.
const FAILURES_BEFORE_PROBE: u32 = 8;
/// This many lists are kept under way beyond what the pacer sends at once, so that it never idles.
const SPARE_LISTS: usize = 8;
/// How many parents are tried for known records, after the credential has changed.
const MAX_COMPARED: usize = 20;

pub(super) struct Children<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) export: &'a Export,
    pub(super) parents: &'a Parents,
    pub(super) pacer: &'a Pacer,
}

/// What has come of one pass over the parents.
struct Pass {
    tally: ParentTally,
    policy: StopPolicy,
    first_error: Option<PageError>,
    /// Parents whose one page may not be all. Longer lists that came whole may yet settle that.
    doubted: Vec<i64>,
    /// Parents that were not found or were forbidden. An outage can answer the same, so they are
    /// asked for again at the end, between two requests for a parent that works.
    turned_down: BTreeSet<i64>,
    /// Those of them that were not found the second time either.
    gone: Vec<i64>,
    last_refusal: String,
    last_read: Option<Row>,
    failed_in_a_row: u32,
    completion: Completion,
}

impl<'a> Children<'a> {
    fn list_run(&self, row: &Row) -> Result<ListRun<'a>> {
        let (url, paging) = self.parents.request_for(&row.parent, &self.export.paging)?;
        Ok(ListRun {
            run: self.run,
            origin: Origin { parent: Some(row.parent.clone()), url },
            paging,
        })
    }

    /// Whether the first parents' lists hold the records that were written.
    pub(super) async fn is_recognized(&self) -> Result<Result<Option<bool>, paceline::Error>> {
        let (mut number, mut compared) = (0, 0);
        while let Some(row) = self.parents.after(number)?.filter(|_| compared < MAX_COMPARED) {
            number = row.number;
            let saved = self.run.store.lock().saved_list(&row.parent)?;
            let Some(list) = saved.filter(|list| list.records > 0) else { continue };
            self.run.store.lock().open_list(&row.parent, list);
            let verdict = self.list_run(&row)?.is_recognized().await?;
            self.run.store.lock().close_list(&row.parent)?;
            compared += 1;
            if !matches!(&verdict, Ok(None)) && !verdict.as_ref().is_err_and(is_gone) {
                return Ok(verdict);
            }
        }
        Ok(Ok(None))
    }

    /// Reads every parent's list that is due. Also says whether it stopped on a 401.
    pub(super) async fn catch_up(&self, tally: &mut ParentTally) -> Result<(Ending, bool)> {
        {
            let mut store = self.run.store.lock();
            store.checkpoint.list.position = Some(Position::default());
            store.commit()?;
        }
        self.run.control.start_again(self.parents.count);
        let mut pass = Pass {
            tally: ParentTally { total: self.parents.count, ..ParentTally::default() },
            policy: StopPolicy::new(true),
            first_error: None,
            doubted: Vec::new(),
            turned_down: BTreeSet::new(),
            gone: Vec::new(),
            last_refusal: String::new(),
            last_read: None,
            failed_in_a_row: 0,
            completion: Completion::new(Evidence::EveryParent),
        };
        let mut number = 0;
        let in_turn = || Ok(self.parents.after(number)?.inspect(|row| number = row.number));
        self.read_all(in_turn, &mut pass, true).await?;
        let mut doubted = std::mem::take(&mut pass.doubted).into_iter();
        let again = || doubted.next().map_or(Ok(None), |number| self.parents.after(number - 1));
        self.read_all(again, &mut pass, false).await?;
        self.confirm_turned_down(&mut pass).await?;
        *tally = pass.tally;
        self.conclude(pass)
    }

    /// Passes over the parents that are turned down again while another one works.
    async fn confirm_turned_down(&self, pass: &mut Pass) -> Result<()> {
        if !self.is_api_up(pass).await? {
            return Ok(());
        }
        let mut numbers = std::mem::take(&mut pass.turned_down).into_iter();
        let again = || numbers.next().map_or(Ok(None), |number| self.parents.after(number - 1));
        self.read_all(again, pass, false).await?;
        if !self.is_api_up(pass).await? {
            return Ok(());
        }
        let ParentTally { off_limits, total, .. } = pass.tally;
        if 2 * off_limits > total && self.run.store.lock().sink.keeps_earlier() {
            pass.policy.halt(Halt::Failed(format!(
                "{off_limits} of {total} parents are off limits, so the earlier output is not replaced. Check the credential, or choose another output"
            )));
        }
        // One that is off limits stays due, since access may be granted with no change to its record.
        for number in &pass.gone {
            let Some(row) = self.parents.after(number - 1)? else { continue };
            let mut store = self.run.store.lock();
            let list = store.saved_list(&row.parent)?.unwrap_or_default();
            let finished = Some((store.checkpoint.pass, row.content.to_string()));
            store.open_list(&row.parent, List { finished, position: None, ..list });
            store.close_list(&row.parent)?;
        }
        Ok(())
    }

    /// Whether parents were turned down, and the API is not to blame. If it is, the pass halts.
    async fn is_api_up(&self, pass: &mut Pass) -> Result<bool> {
        if pass.turned_down.is_empty() || pass.policy.has_halted() {
            return Ok(false);
        }
        let count = pass.turned_down.len();
        let has_records = self.run.store.lock().checkpoint.list.records > 0;
        let why = match self.probe(pass).await? {
            Some(true) => return Ok(true),
            None if count == 1 && has_records => return Ok(true),
            None => none_found(count, &pass.last_refusal),
            Some(false) => format!(
                "{} turned down, but so is one that worked before, so the API or the credential is the likely cause. The last answer: {}",
                if count == 1 { "a parent was".into() } else { format!("{count} parents were") },
                pass.last_refusal
            ),
        };
        pass.policy.halt(Halt::Failed(why));
        Ok(false)
    }

    /// Whether a parent whose list was read before can be read now, if there is such a parent.
    async fn probe(&self, pass: &Pass) -> Result<Option<bool>> {
        let (mut working, mut number) = (pass.last_read.clone(), 0);
        while working.is_none() {
            let Some(row) = self.parents.after(number)? else { return Ok(None) };
            number = row.number;
            let saved = self.run.store.lock().saved_list(&row.parent)?;
            let was_read = saved.is_some_and(|list| list.runs > 0);
            working = Some(row).filter(|_| was_read && !pass.turned_down.contains(&number));
        }
        match working {
            Some(row) => self.list_run(&row)?.is_readable().await.map(Some),
            None => Ok(None),
        }
    }

    async fn read_all(
        &self,
        mut next: impl FnMut() -> Result<Option<Row>>,
        pass: &mut Pass,
        may_put_off: bool,
    ) -> Result<()> {
        let (mut running, mut has_more) = (FuturesUnordered::new(), true);
        let mut timer = tokio::time::interval(COMMIT_EVERY);
        timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut ended = VecDeque::new();
        while !pass.policy.has_halted() {
            if pass.failed_in_a_row >= FAILURES_BEFORE_PROBE {
                // The lists under way hold permits, so they must run on beside the probe.
                let (works, rest) =
                    tokio::join!(self.probe(pass), running.by_ref().collect::<Vec<_>>());
                ended.extend(rest);
                pass.failed_in_a_row = 0;
                if works? == Some(true) {
                    pass.policy.observe_success();
                }
            }
            if let Some(next) = ended.pop_front() {
                let (row, result) = next?;
                self.on_end(&row, result, pass, may_put_off)?;
                continue;
            }
            // The first goes alone, since what it learns of paging spares the others their guesses.
            let has_ended_one = pass.tally.read + pass.tally.failed > 0
                || !(may_put_off && pass.doubted.is_empty() && pass.turned_down.is_empty());
            let is_known = has_ended_one || self.run.has_plan.load(Ordering::Relaxed);
            let window = if is_known { self.pacer.concurrency() + SPARE_LISTS } else { 1 };
            while has_more && running.len() < window {
                match next()? {
                    Some(row) if self.open_if_due(&row)? => running.push(self.read(row)),
                    Some(_) => self.run.control.add_done(1),
                    None => has_more = false,
                }
            }
            tokio::select! {
                ended = running.next() => match ended.transpose()? {
                    Some((row, result)) => self.on_end(&row, result, pass, may_put_off)?,
                    None => break,
                },
                _ = timer.tick() => {
                    let mut store = self.run.store.lock();
                    store.has_uncommitted().then(|| store.commit()).transpose()?;
                }
            }
        }
        Ok(())
    }

    fn open_if_due(&self, row: &Row) -> Result<bool> {
        let mut store = self.run.store.lock();
        let mut list = store.saved_list(&row.parent)?.unwrap_or_default();
        let changed_only = self.export.for_each.as_ref().is_some_and(|it| it.changed_only);
        let is_stale = |(pass, content): &(i64, String)| match changed_only {
            true => *content != row.content.to_string(),
            false => *pass < store.checkpoint.pass,
        };
        let is_again =
            self.export.incremental || self.export.follow || store.checkpoint.list.runs > 0;
        if list.position.is_none()
            && list.finished.as_ref().is_some_and(|it| !is_again || !is_stale(it))
        {
            return Ok(false);
        }
        // A scan that begins at the start takes its way of paging from the other lists.
        if list.position.as_ref().is_some_and(|it| it.plan().is_none() || it.passed() == 0) {
            list = List { position: None, last_page: None, ..list };
        }
        store.open_list(&row.parent, list);
        Ok(true)
    }

    async fn read(&self, row: Row) -> Result<(Row, Result<Completion, PageError>)> {
        let result = self.list_run(&row)?.catch_up().await?;
        Ok((row, result))
    }

    fn on_end(
        &self,
        row: &Row,
        result: Result<Completion, PageError>,
        pass: &mut Pass,
        may_put_off: bool,
    ) -> Result<()> {
        let mut store = self.run.store.lock();
        let (number, has_records) = (store.checkpoint.pass, store.checkpoint.list.records > 0);
        let list = store.list(Some(&row.parent));
        let is_missing = matches!(&result, Err(PageError::Request(error)) if is_gone(error));
        let is_at_start = list.position.as_ref().is_none_or(|it| it.passed() == 0);
        let is_off_limits =
            is_at_start && matches!(&result, Err(PageError::Request(error)) if is_forbidden(error));
        if result.is_ok() {
            (list.finished, list.position) = (Some((number, row.content.to_string())), None);
        }
        store.close_list(&row.parent)?;
        drop(store);
        let name = format!("The parent {} on line {}", row.parent.json, row.line);
        match result {
            Ok(completion) => {
                pass.tally.read += 1;
                (pass.last_read, pass.failed_in_a_row) = (Some(row.clone()), 0);
                pass.policy.observe_success();
                pass.completion.include(completion);
            }
            Err(PageError::DeadEnd(_)) if may_put_off => {
                pass.doubted.push(row.number);
                return Ok(());
            }
            Err(error) if is_missing || is_off_limits => {
                pass.turned_down.insert(row.number);
                pass.last_refusal = error.to_string();
                let count = pass.turned_down.len();
                if count >= MAX_MISSING && pass.tally.read == 0 && !has_records {
                    pass.policy.halt(Halt::Failed(none_found(count, &pass.last_refusal)));
                }
                if may_put_off {
                    return Ok(());
                }
                pass.gone.extend(is_missing.then_some(row.number));
                let (tally, what) = match is_missing {
                    true => (&mut pass.tally.gone, "has gone"),
                    false => (&mut pass.tally.off_limits, "is off limits"),
                };
                *tally += 1;
                if *tally <= MAX_NAMED {
                    self.run.control.note(format!("{name} {what}: {error}"));
                }
            }
            Err(error) => {
                let finding = match &error {
                    PageError::Request(error) => pass.policy.observe(&Method::GET, error),
                    PageError::DeadEnd(_) | PageError::Short { .. } => Default::default(),
                    other => pass.policy.observe_unknown(&Method::GET, &other.to_string()),
                };
                if finding.is_pending {
                    pass.policy.halt(Halt::Interrupted);
                    return Ok(());
                }
                pass.tally.failed += 1;
                pass.failed_in_a_row += 1;
                if pass.tally.failed <= MAX_NAMED {
                    self.run.control.note(format!("{name} was not read to its end: {error}"));
                }
                pass.first_error.get_or_insert(error);
            }
        }
        self.run.control.add_done(1);
        Ok(())
    }

    fn conclude(&self, mut pass: Pass) -> Result<(Ending, bool)> {
        let mut store = self.run.store.lock();
        let checkpoint = &mut store.checkpoint;
        pass.policy.blame_spent_credential();
        let needs_credential = pass.policy.needs_credential();
        let ending = match (pass.policy.into_halt(), pass.first_error) {
            (Some(halt), _) => Ending::Halted(halt),
            (None, Some(error)) => {
                checkpoint.pass += 1;
                Ending::Incomplete(error)
            }
            (None, None) => {
                checkpoint.pass += 1;
                (checkpoint.list.position, checkpoint.list.runs) = (None, checkpoint.list.runs + 1);
                self.run.complete(&pass.completion)
            }
        };
        store.commit().map(|()| (ending, needs_credential))
    }
}

fn is_gone(error: &paceline::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

fn none_found(count: usize, last: &str) -> String {
    format!(
        "none of {count} parents was found, so the URL seems to be wrong, or the credential may not read them. The last answer: {last}"
    )
}
