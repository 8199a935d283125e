//! Keeps a window of lines on their way, and accounts for each.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use http::HeaderMap;
use paceline::judge::RowOutcome;
use paceline::{Client, Error, Response};
use paceline_jobs::{Conclusion, Confirmer, Control, Halt, Sent, Watch};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};

use super::input::{Input, Line};
use super::lines::Lines;
use super::record::{Outcome, Record};
use super::remainder::Remainder;
use crate::exit::Exit;
use crate::progress::{Count, Progress, TICK, say, span};
use crate::signals::Interrupts;

/// Lines are read this far ahead, so that those on a spent quota do not hold up the others.
const LOOKAHEAD_LINES: usize = 512;
const LOOKAHEAD_BYTES: usize = 32 << 20;
/// After a stop, a pipe is read for this long to find its end.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);
/// Problems beyond this many appear only in the output.
const MOST_PROBLEMS_SHOWN: u64 = 20;

type Ending = Result<(Conclusion, Response), Error>;

pub(super) struct Setup {
    pub(super) client: Client,
    pub(super) confirmer: Confirmer,
    pub(super) control: Control,
    pub(super) headers: HeaderMap,
    /// The origin that the credentials belong to.
    pub(super) bound: Option<url::Origin>,
    pub(super) concurrency: usize,
    pub(super) chosen: Lines,
    /// Lines that were rejected before the first request.
    pub(super) malformed: u64,
}

pub(super) struct Job {
    setup: Setup,
    input: Input,
    output: mpsc::Sender<Record>,
    tasks: JoinSet<(u64, Ending)>,
    /// Each line on its way, and the last line before it that was not blank.
    open: BTreeMap<u64, (Line, u64)>,
    open_bytes: usize,
    last_read: u64,
    is_reading: bool,
    /// When the job was told to send no more.
    stopped: Option<Instant>,
    watch: Watch,
    /// The lines of the current run of failures that are known not to have been carried out.
    suspects: Vec<(Line, u64)>,
    remainder: Remainder,
    counts: [u64; 6],
    masked: u64,
    started: Instant,
}

pub(super) fn report_problem(line: u64, why: &str, problems: u64) {
    match problems {
        ..=MOST_PROBLEMS_SHOWN => say(&format!("line {line}: {why}")),
        _ if problems == MOST_PROBLEMS_SHOWN + 1 => say("Further problems are in the output only."),
        _ => {}
    }
}

impl Job {
    pub(super) fn new(setup: Setup, input: Input, output: mpsc::Sender<Record>) -> Self {
        Self {
            remainder: Remainder::new(input.is_file, setup.client.pacer().secrets().clone()),
            counts: [0, setup.malformed, 0, 0, 0, 0],
            masked: 0,
            watch: Watch::new(setup.bound.is_some()),
            setup,
            input,
            output,
            tasks: JoinSet::new(),
            open: BTreeMap::new(),
            open_bytes: 0,
            last_read: 0,
            is_reading: true,
            stopped: None,
            suspects: Vec::new(),
            started: Instant::now(),
        }
    }

    pub(super) async fn run(&mut self, first: Line) -> Result<()> {
        let mut interrupts = Interrupts::listen()?;
        let mut progress = Progress::new(self.setup.client.pacer(), "lines");
        let mut ticks = tokio::time::interval(TICK);
        let mut was_interrupted = false;
        self.last_read = first.number - 1;
        self.admit(first).await;
        while self.is_reading || !self.open.is_empty() {
            let has_room = self.open.len() < self.setup.concurrency + LOOKAHEAD_LINES
                && self.open_bytes < LOOKAHEAD_BYTES;
            tokio::select! {
                biased;
                () = interrupts.next() => match std::mem::replace(&mut was_interrupted, true) {
                    false => {
                        say("Finishing what is in flight. Press Ctrl-C again to abandon it.");
                        self.halt(Halt::Interrupted);
                    }
                    true => self.abandon().await,
                },
                _ = ticks.tick() => {
                    let total = self.input.total.get().copied();
                    progress.show(Count { done: self.counts[..5].iter().sum(), total, requests_each: 1.0 });
                    let is_overdue = self.stopped.is_some_and(|since| since.elapsed() > DRAIN_PATIENCE);
                    if is_overdue && !self.input.is_file {
                        self.stop_reading();
                    }
                }
                Some(done) = self.tasks.join_next() => {
                    let (number, result) = done?;
                    self.settle(number, result).await;
                }
                line = self.input.lines.recv(), if self.is_reading && has_room => match line {
                    Some(Ok(line)) => self.admit(line).await,
                    Some(Err(cause)) => {
                        self.halt(Halt::Failed(format!("cannot read the input: {cause}")));
                        self.stop_reading();
                    }
                    None => self.is_reading = false,
                },
            }
        }
        Ok(())
    }

    async fn admit(&mut self, line: Line) {
        let (number, previous) = (line.number, std::mem::replace(&mut self.last_read, line.number));
        if !self.setup.chosen.contains(number) {
            return;
        }
        let is_foreign =
            |url: &url::Url| self.setup.bound.as_ref().is_some_and(|bound| *bound != url.origin());
        let request = match &line.request {
            Err(why) => {
                return self.emit(number, Record::bare(number, Outcome::Rejected, why)).await;
            }
            Ok(request) if is_foreign(&request.url) => {
                let why = "its origin is not the first line's, to which the credential is bound; send it in a run of its own";
                return self.emit(number, Record::bare(number, Outcome::Rejected, why)).await;
            }
            Ok(_) if self.stopped.is_some() => {
                self.remainder.add(&line, previous);
                return self
                    .emit(number, Record::bare(number, Outcome::Unsent, "the job had stopped"))
                    .await;
            }
            Ok(request) => request.clone(),
        };
        let (confirmer, mut headers) = (self.setup.confirmer.clone(), self.setup.headers.clone());
        let sending = request.on(&self.setup.client, &headers).judge(confirmer.judge()).send();
        let concluding = async move {
            let response = sending.await?;
            headers.extend(request.headers.clone());
            let sent = Sent {
                method: &request.method,
                url: &request.url,
                headers: &headers,
                body: &request.body,
            };
            let judgement = response.judgement().cloned().expect("the request had a judge");
            let (conclusion, last) = confirmer.conclude(sent, judgement, response.bytes()).await;
            Ok((conclusion, last.unwrap_or(response)))
        };
        // Polled once here, so that lines join the queue in their own order.
        let mut call = Box::pin(futures_util::future::maybe_done(concluding));
        let _ = (&mut call).now_or_never();
        self.tasks.spawn(async move {
            (&mut call).await;
            (number, call.as_mut().take_output().expect("the call has ended"))
        });
        self.open_bytes += line.text.len();
        self.open.insert(number, (line, previous));
    }

    async fn settle(&mut self, number: u64, result: Result<(Conclusion, Response), Error>) {
        let Some(entry) = self.open.remove(&number) else {
            return;
        };
        let (line, previous) = &entry;
        self.open_bytes -= line.text.len();
        let Ok(request) = &line.request else {
            return;
        };
        let secrets =
            self.setup.client.pacer().secrets_with(request.url.as_str(), &request.headers);
        let verdict = match &result {
            Ok((Conclusion::Unknown(why), _)) => {
                self.watch.observe_unknown(&request.method, &secrets.mask(why))
            }
            other => self.watch.observe(&request.method, other.as_ref().err()),
        };
        let record = match &result {
            Ok((conclusion, response)) => {
                let outcome = match conclusion {
                    Conclusion::Done(_) => (Outcome::Ok, None),
                    Conclusion::Partial(why) => {
                        (Outcome::Rejected, Some(format!("done only in part: {why}")))
                    }
                    Conclusion::Rows(rows) => match rows.first() {
                        Some(RowOutcome::Rejected(why)) => (Outcome::Rejected, Some(why.clone())),
                        _ => (Outcome::Unknown, None),
                    },
                    Conclusion::Unknown(why) | Conclusion::Unreconciled(why) => {
                        (Outcome::Unknown, Some(why.clone()))
                    }
                    Conclusion::Unconfirmed(why) => (Outcome::Unconfirmed, Some(why.clone())),
                    Conclusion::Failed(error) => {
                        (Outcome::Unconfirmed, Some(format!("its status cannot be read: {error}")))
                    }
                    Conclusion::Halted(_) => (
                        Outcome::Unconfirmed,
                        Some("it was still running when the job stopped".into()),
                    ),
                };
                Record::of_response(number, outcome, response, &secrets)
            }
            Err(error) if verdict.is_pending => Record::of_error(number, Outcome::Unsent, error),
            Err(error) => Record::of_error(number, Outcome::of(error), error),
        };
        match record.outcome {
            Outcome::Unsent => self.remainder.add(line, *previous),
            Outcome::Unknown => {}
            _ if verdict.is_suspect => self.suspects.push(entry),
            _ if self.stopped.is_none() => self.suspects.clear(),
            _ => {}
        }
        if verdict.must_stop {
            self.stop();
        }
        self.emit(number, record).await;
    }

    async fn emit(&mut self, number: u64, record: Record) {
        self.counts[record.outcome as usize] += 1;
        self.masked += u64::from(record.is_masked);
        let undecided = self
            .suspects
            .iter()
            .map(|entry| entry.0.number)
            .chain(self.open.keys().next().copied());
        self.remainder.write_below(undecided.min().unwrap_or(u64::MAX).min(self.last_read));
        if let Some(why) = record.error.as_ref().filter(|_| record.outcome != Outcome::Unsent) {
            report_problem(number, why, self.counts[1..5].iter().sum());
        }
        if self.output.send(record).await.is_err() && self.stopped.is_none() {
            self.halt(Halt::Failed("standard output cannot be written".into()));
        }
    }

    fn halt(&mut self, halt: Halt) {
        self.watch.halt(halt);
        self.stop();
    }

    fn stop(&mut self) {
        self.stopped.get_or_insert_with(Instant::now);
        self.setup.control.stop();
        self.setup.client.pacer().stop();
    }

    fn stop_reading(&mut self) {
        if std::mem::take(&mut self.is_reading) {
            self.remainder.add_unread(&self.setup.chosen, self.last_read);
        }
    }

    /// Gives up on the requests in flight. Nobody can say whether a write among them was done.
    async fn abandon(&mut self) {
        self.stop_reading();
        self.tasks.abort_all();
        while let Some(done) = self.tasks.join_next().await {
            if let Ok((number, result)) = done {
                self.settle(number, result).await;
            }
        }
        for (number, entry) in std::mem::take(&mut self.open) {
            let is_harmless = entry.0.request.as_ref().is_ok_and(|it| it.method.is_idempotent());
            if is_harmless {
                self.remainder.add(&entry.0, entry.1);
            }
            let outcome = if is_harmless { Outcome::Unsent } else { Outcome::Unknown };
            self.emit(number, Record::bare(number, outcome, "abandoned in flight")).await;
        }
    }

    /// Prints the summary and how to carry on.
    pub(super) async fn finish(
        mut self,
        path: Option<&Path>,
        writer: JoinHandle<io::Result<()>>,
    ) -> Exit {
        drop(self.output);
        if let Ok(Err(cause)) = writer.await {
            self.watch.halt(Halt::Failed(format!("standard output cannot be written: {cause}")));
        }
        let pacer = self.setup.client.pacer();
        let [ok, rejected, failed, unknown, unconfirmed, unsent] = self.counts;
        let (lines, time) = (self.counts.iter().sum::<u64>(), span(self.started.elapsed()));
        say(&format!(
            "Lines: {lines} in {time}; {ok} ok, {rejected} rejected, {failed} failed, {unknown} unknown, {unsent} unsent."
        ));
        crate::pacing::wrap_up(pacer).await;
        if self.masked > 0 {
            say(&format!(
                "{} answers held a credential, which was written as [secret].",
                self.masked
            ));
        }
        if unconfirmed > 0 {
            say(&format!(
                "{unconfirmed} more were taken as tasks whose end is not known. Do not send them again; --poll URL says where to ask."
            ));
        }
        if unknown > 0 {
            say("Check the unknown lines at the API before sending them again.");
        }
        if self.watch.blames_the_run() {
            self.suspects.iter().for_each(|entry| self.remainder.add(&entry.0, entry.1));
        }
        let is_done = self.remainder.lines.is_empty();
        let halt =
            self.watch.into_halt().filter(|halt| !is_done || matches!(halt, Halt::Failed(_)));
        let flawed = if rejected + failed + unknown > 0 { Exit::Flawed } else { Exit::Complete };
        let flawed = if unconfirmed > 0 { Exit::Incomplete } else { flawed };
        let exit = halt.map_or(flawed, |halt| Exit::announce(&halt));
        if !is_done {
            say(&self.remainder.advice(path, self.input.is_file, self.last_read));
        }
        exit
    }
}
