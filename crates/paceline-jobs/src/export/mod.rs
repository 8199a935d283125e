//! Writes every record of a paginated list, or of one list for each record of a file, once.

mod admit;
pub(crate) mod changes;
mod checkpoint;
mod children;
mod completion;
mod index;
mod intake;
mod list;
mod order;
mod parents;
mod record;
mod rescan;
mod sink;
mod store;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use http::Method;
use paceline::{Client, PageError, Pagers, Paging};
use parking_lot::Mutex;
use url::Url;

use crate::account::{Account, Change};
use crate::engine::{StopPolicy, joined};
use crate::error::{Result, bad_input};
use crate::{Control, Halt, JobError, JobStatus};
pub use changes::Changes;
use children::Children;
use completion::Completion;
use intake::Origin;
use list::{ListRun, Run};
pub use parents::ForEach;
use parents::Parents;
use store::Store;

/// Following slows from the first of these to the second while nothing arrives.
const POLL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// How often a pipe is looked at, until its reader has taken everything.
const DRAIN_POLL: Duration = Duration::from_millis(5);

/// An export. The same output file is the same job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Export {
    /// The list. With `for_each`, `{column}` is filled in from each parent.
    pub url: String,
    /// The file to write. Until the first run is complete, its name ends in `.partial`.
    /// `-` is standard output.
    pub output: PathBuf,
    /// Writes CSV rather than JSON Lines.
    pub csv: bool,
    /// The output is a SQLite file, and this table in it has one row for each id.
    pub table: Option<String>,
    /// The parents, if there is a list for each.
    pub for_each: Option<ForEach>,
    /// How to find records that have changed, if changes are wanted.
    pub changes: Option<Changes>,
    /// What is known about the list.
    pub paging: Paging,
    /// An export to a pipe leaves out what earlier runs wrote, as any other export always does.
    pub incremental: bool,
    /// Keeps adding what is new until it is stopped.
    pub follow: bool,
    /// Replaces an earlier export, once this one is complete.
    pub restart: bool,
    /// Carries on although the credential or a header has changed.
    pub same_account: bool,
    /// Names an export to a pipe, in place of the folder that it runs in.
    pub job: Option<String>,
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
    /// Rows of a table that this run changed.
    pub updated: u64,
    /// What became of the parents in this run.
    pub parents: Option<ParentTally>,
    /// Those of the added ones in which a credential was masked.
    pub masked: u64,
    /// Where they are.
    pub path: PathBuf,
    /// The output is still an earlier export's, since the one that replaces it is not complete.
    pub keeps_earlier: bool,
    /// Why it ended.
    pub ending: Ending,
}

/// Counts of an export's parents. Any others were read by an earlier run, or are still to be.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ParentTally {
    /// Different parents in the file.
    pub total: u64,
    /// Their lists were read to the end.
    pub read: u64,
    /// The API no longer has them.
    pub gone: u64,
    /// The credential may not read their lists.
    pub off_limits: u64,
    /// Their lists could not be read to the end.
    pub failed: u64,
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

impl Summary {
    /// How the job ended.
    pub fn status(&self) -> JobStatus {
        match &self.ending {
            Ending::Complete(_) => JobStatus::Complete,
            Ending::Incomplete(_) => JobStatus::Incomplete,
            Ending::Halted(halt) => halt.into(),
        }
    }
}

impl Run<'_> {
    fn complete(&self, completion: &Completion) -> Ending {
        if let Some(advice) = completion.advice() {
            self.control.note(advice);
        }
        Ending::Complete(completion.to_string())
    }
}

/// What a run reads.
enum Source<'a> {
    List(Box<ListRun<'a>>),
    Children(Children<'a>),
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
            table: None,
            for_each: None,
            changes: None,
            paging: Paging::default(),
            incremental: false,
            follow: false,
            restart: false,
            same_account: false,
            job: None,
        }
    }

    /// Starts the export or carries it on.
    pub async fn run(self, client: &Client, control: &Control) -> Result<Summary, JobError> {
        let (pacer, url) = (client.pacer(), self.check()?);
        let export = self.clone();
        let read =
            move || export.for_each.as_ref().map(|it| Parents::read(&export, it)).transpose();
        let parents = joined(tokio::task::spawn_blocking(read).await)?;
        let secrets = pacer.secrets_with(&self.url, &self.paging.headers);
        let mut store = Store::new(sink::open(&self, pacer, &url)?, secrets, self.changes.clone());
        store.use_paging(&self.paging)?;
        let (before, lost) = (store.checkpoint.list.records, store.sink.count_lost());
        if lost > 0 {
            let rows = paceline_json::counted(lost, "row");
            control.note(format!("The table has lost {rows}, so everything is read again."));
        }
        if let Some(note) = parents.as_ref().and_then(Parents::describe_keyless) {
            control.note(note);
        }

        let mut pagers = Pagers::new(client);
        pagers = if self.follow { pagers.conditional() } else { pagers };
        pagers = if parents.is_some() { pagers.of_one_kind() } else { pagers };
        let run = &Run {
            pagers,
            store: Arc::new(Mutex::new(store)),
            control,
            has_plan: AtomicBool::new(false),
            ignores_since: AtomicBool::new(false),
        };
        let account = Account::of(pacer, &url, &self.paging.headers);
        let source = match &parents {
            Some(parents) => Source::Children(Children { run, export: &self, parents, pacer }),
            None => Source::List(Box::new(ListRun {
                run,
                origin: Origin { parent: None, url },
                paging: self.paging.clone(),
            })),
        };
        let mut tally = ParentTally {
            total: parents.as_ref().map_or(0, |it| it.count),
            ..ParentTally::default()
        };
        let ending = match control.unless_stopped(self.check_account(&source, run, account)).await {
            Some(Ok(None)) => self.keep_up(&source, run, &mut tally).await?,
            halt => Ending::Halted(halt.transpose()?.flatten().unwrap_or(Halt::Interrupted)),
        };
        let store = run.store.lock();
        let is_complete = matches!(ending, Ending::Complete(_));
        let path = if is_complete { None } else { store.show_partial()? };
        let records = store.checkpoint.list.records;
        Ok(Summary {
            records,
            added: records - before,
            updated: store.updated,
            parents: parents.is_some().then_some(tally),
            masked: store.masked,
            path: path.unwrap_or(self.output.clone()),
            keeps_earlier: store.sink.keeps_earlier(),
            ending,
        })
    }

    fn is_piped(&self) -> bool {
        self.output.as_os_str() == "-"
    }

    fn check(&self) -> Result<Url> {
        let url = Url::parse(self.url.trim())
            .map_err(|cause| bad_input(format!("the URL is not valid: {cause}")))?;
        if let Some(changes) = &self.changes {
            changes.check(&url, self.paging.body.as_deref()).map_err(bad_input)?;
        }
        let is_place =
            |part: &str| part.starts_with('{') && part.ends_with('}') && !part.contains(['"', ':']);
        let problem =
            if self.for_each.is_none() && self.url.split(['/', '?', '&', '=']).any(is_place) {
                "the URL has a place in braces, which needs `for_each`; write a real brace as %7B"
            } else if !matches!(url.scheme(), "http" | "https") {
                "the URL must start with http:// or https://"
            } else if self.is_piped() && (self.csv || self.table.is_some()) {
                "a pipe takes only JSON Lines"
            } else if self.csv && self.table.is_some() {
                "`table` is for SQLite, and not CSV"
            } else if self.job.is_some() && !self.is_piped() {
                "`job` is for a pipe; any other export is known by its output"
            } else {
                return Ok(url);
            };
        Err(bad_input(problem))
    }

    /// Carries on under another credential only if it finds the records that were written.
    async fn check_account(
        &self,
        source: &Source<'_>,
        run: &Run<'_>,
        account: Account,
    ) -> Result<Option<Halt>> {
        let checkpoint = run.store.lock().checkpoint.clone();
        let earlier =
            checkpoint.account.filter(|_| checkpoint.list.records > 0 && !self.same_account);
        let mut change = earlier.and_then(|earlier| account.change_since(&earlier));
        if change == Some(Change::Credential) {
            let verdict = match source {
                Source::List(list) => list.is_recognized().await?,
                Source::Children(children) => children.is_recognized().await?,
            };
            match verdict {
                Ok(is_known) => change = change.filter(|_| is_known != Some(true)),
                Err(error) => return Ok(Some(halt_for(&error).0)),
            }
        }
        if let Some(change) = change {
            return Err(change.refusal("choose another output, or replace this one with `restart`"));
        }
        let mut store = run.store.lock();
        store.checkpoint.account = Some(account);
        store.commit().map(|()| None)
    }

    /// Catches up once, or with `follow` until it is stopped.
    async fn keep_up(
        &self,
        source: &Source<'_>,
        run: &Run<'_>,
        tally: &mut ParentTally,
    ) -> Result<Ending> {
        let (mut wait, mut is_first) = (POLL.0, true);
        loop {
            let news = || Some(run.store.lock()).map(|it| it.checkpoint.list.records + it.updated);
            let had = news();
            let ending = match run.control.unless_stopped(source.catch_up(run, tally)).await {
                Some(ending) => ending?,
                None => run.store.lock().commit().map(|()| Ending::Halted(Halt::Interrupted))?,
            };
            if !matches!(ending, Ending::Complete(_)) {
                return Ok(ending);
            }
            while !run.store.lock().sink.is_drained()? {
                if !run.control.sleep(DRAIN_POLL).await {
                    return Ok(Ending::Halted(Halt::Interrupted));
                }
            }
            let has_news = news() > had;
            run.store.lock().publish(std::mem::take(&mut is_first) || has_news)?;
            wait = if has_news { POLL.0 } else { (2 * wait).min(POLL.1) };
            if !self.follow || !run.control.sleep(wait).await {
                return Ok(ending);
            }
        }
    }
}

impl Source<'_> {
    /// Reads until the output has every record that there is now.
    async fn catch_up(&self, run: &Run<'_>, tally: &mut ParentTally) -> Result<Ending> {
        let (ending, needs_credential) = match self {
            Self::Children(children) => children.catch_up(tally).await?,
            Self::List(list) => match list.catch_up().await? {
                Ok(completion) => (run.complete(&completion), false),
                Err(PageError::Request(error)) => {
                    let (halt, needs_credential) = halt_for(&error);
                    (Ending::Halted(halt), needs_credential)
                }
                Err(error) => (Ending::Incomplete(error), false),
            },
        };
        if needs_credential {
            let mut store = run.store.lock();
            store.checkpoint.account.iter_mut().for_each(|account| account.needs_credential = true);
            store.commit()?;
        }
        Ok(ending)
    }
}

/// Why a failed request stops the job, and whether it asks for another credential.
fn halt_for(error: &paceline::Error) -> (Halt, bool) {
    let mut policy = StopPolicy::new(true);
    let is_pending = policy.observe(&Method::GET, error).is_pending;
    policy.blame_spent_credential();
    let otherwise = if is_pending { Halt::Interrupted } else { Halt::Failed(error.to_string()) };
    let needs_credential = policy.needs_credential();
    (policy.into_halt().unwrap_or(otherwise), needs_credential)
}
