//! Sends each record of a file to an API, once.

mod journal;
mod plan;
mod report;
mod sender;
mod shape;
mod stage;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::{HeaderMap, Method};
use paceline::Client;
use paceline::judge::Judge;
use parking_lot::Mutex;
use tokio::task::{JoinSet, spawn_blocking};
use url::Url;

use crate::database::{Database, anchored, digest, hex};
use crate::error::{Result, damaged};
use crate::{Confirmer, Control, Expectation, Halt, JobError, Reading, Watch};
use journal::{Entry, Fate, Journal};
use plan::Backlog;
use sender::{Sender, Unit};
pub use shape::{Shape, Type};
use stage::Staged;

/// An import. The same file, method and URL are the same job.
#[derive(Clone, Debug, Default)]
pub struct Import {
    /// The records.
    pub file: PathBuf,
    /// Where they go. `{column}` is filled in from each row.
    pub url: String,
    /// The method.
    pub method: Method,
    /// Headers for every request.
    pub headers: HeaderMap,
    /// How to read the file.
    pub reading: Reading,
    /// How to turn its rows into JSON.
    pub shape: Shape,
    /// The columns that a row is known by. With none, it is known by all of its content.
    pub key: Vec<String>,
    /// Sends up to this many rows in each request, as an array.
    pub batch: Option<usize>,
    /// Puts the row or the array under this dotted path.
    pub wrap: Option<String>,
    /// A rejected batch stores nothing, so it can be split to find the bad rows.
    pub all_or_nothing: bool,
    /// What a success looks like, and where to ask about a task.
    pub expectation: Expectation,
    /// Sends no more than this many rows in this run.
    pub first: Option<u64>,
    /// Only says what would be sent.
    pub dry_run: bool,
    /// What to do with rows whose outcome is unknown.
    pub unknown: Option<Settle>,
    /// Sends rejected rows again although they have not changed.
    pub retry_rejected: bool,
    /// Forgets earlier runs.
    pub restart: bool,
    /// Names the job, in place of its file.
    pub job: Option<String>,
    /// Where rejected rows go.
    pub rejects: Option<PathBuf>,
    /// Where each row's outcome goes.
    pub results: Option<PathBuf>,
    /// The most requests under way.
    pub concurrency: usize,
    /// Where the journal is kept.
    pub state_dir: PathBuf,
}

/// The user's word on rows whose outcome is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settle {
    /// They were not stored.
    Resend,
    /// They were.
    Done,
}

/// Where a job stands. The seven counts add up to `rows`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// Rows in the file.
    pub rows: u64,
    /// Stored, in this run or an earlier one.
    pub done: u64,
    /// Turned down by the API.
    pub rejected: u64,
    /// Not stored, because the server kept failing. The next run tries them again.
    pub failed: u64,
    /// Perhaps stored.
    pub unknown: u64,
    /// Taken by the API as a task whose end is not known.
    pub unconfirmed: u64,
    /// Missing from the API's counts for their batches, which do not say which rows they are.
    pub short: u64,
    /// Still to be sent.
    pub pending: u64,
    /// The first few distinct problems.
    pub examples: Vec<String>,
    /// The results file.
    pub results: Option<PathBuf>,
    /// The rejects file, if any row was rejected.
    pub rejects: Option<PathBuf>,
    /// Why the run stopped early.
    pub halt: Option<Halt>,
}

/// An import whose whole input has been checked.
pub struct Checked {
    import: Import,
    client: Client,
    url: Url,
    database: Database,
    staged: Staged,
    open: Vec<Unit>,
    backlog: Backlog,
}

impl Import {
    /// Reads the whole file and the journal. It blocks, and sends nothing.
    pub fn check(self, client: &Client) -> Result<Checked> {
        let url = self.base_url()?;
        let path = anchored(&self.file)?;
        let source =
            self.job.clone().unwrap_or_else(|| original_of(&path).to_string_lossy().into());
        let id = hex(digest([
            source.as_str(),
            self.method.as_str(),
            &crate::v1::masked_url(&self.url, client.pacer().secrets()),
        ]));
        let database = journal::open(&self.state_dir, &format!("import-{id}"))?;
        let staged = stage::stage(&self, &database.connection)?;
        if self.restart && self.dry_run {
            // Never committed.
            database.connection.execute_batch("BEGIN")?;
        }
        if self.restart {
            database.connection.execute_batch("DELETE FROM rows; DELETE FROM requests")?;
        }
        if !self.dry_run {
            for chosen in [&self.results, &self.rejects] {
                let writable = report::draft_beside(chosen.as_ref().unwrap_or(&self.file));
                writable.map_err(|cause| {
                    JobError::Input(format!(
                        "{cause}; name other places with --results and --rejects"
                    ))
                })?;
            }
        }
        plan::check_columns(&self, &database, &staged)?;
        let lifetime =
            client.pacer().key_lifetime(url.host_str().unwrap_or_default(), &self.method);
        let open = plan::recover(
            &self,
            &database,
            lifetime,
            client.pacer().profile(url.host_str().unwrap_or_default()).is_idempotent(&self.method),
        )?;
        let backlog = Backlog::new(&self, &database)?;
        Ok(Checked { import: self, client: client.clone(), url, database, staged, open, backlog })
    }

    fn base_url(&self) -> Result<Url> {
        let invalid = |why: &str| JobError::Input(why.into());
        let url = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("the URL must start with http:// or https://"))?;
        match () {
            () if url.authority().contains(['{', '}']) => {
                Err(invalid("a row cannot choose the URL's host"))
            }
            () if self.batch.is_some() && self.url.contains('{') => {
                Err(invalid("with --batch, the URL cannot depend on a row"))
            }
            () => Ok(url),
        }
    }

    fn is_rejects_file(&self) -> bool {
        self.file.file_name().is_some_and(|name| name.to_string_lossy().contains(".rejects."))
    }

    fn retries_rejects(&self) -> bool {
        self.retry_rejected || self.is_rejects_file()
    }

    fn has_body(&self) -> bool {
        self.batch.is_some() || !matches!(self.method, Method::GET | Method::HEAD | Method::DELETE)
    }
}

impl Checked {
    /// How the file was read, and how much of it is left.
    pub fn describe(&self) -> String {
        let Staged { layout, rows, nulls } = &self.staged;
        let mut text = format!("Read {rows} rows as {}.", layout.description);
        text.extend(
            (!layout.columns.is_empty()).then(|| format!("\nColumns: {:?}", layout.columns)),
        );
        text.extend(
            (*nulls > 0).then(|| format!("\n{nulls} fields are null, and would be cleared.")),
        );
        let edited = "SELECT count(*) FROM input JOIN rows USING (content, nth) WHERE state = 'done' AND rows.request != input.request";
        let edited = (!self.import.key.is_empty()).then(|| {
            self.database.connection.query_row(edited, [], |row| row.get::<_, i64>(0)).ok()
        });
        text.extend(edited.flatten().filter(|rows| *rows > 0).map(|rows| {
            format!("\n{rows} rows have changed since they were stored, and are not sent again.")
        }));
        let left = self.rows_to_send();
        text.extend(
            (left < *rows).then(|| format!("\n{left} of them are to be sent in this run.")),
        );
        text
    }

    fn rows_to_send(&self) -> u64 {
        self.backlog.rows + self.open.iter().map(|unit| unit.members.len() as u64).sum::<u64>()
    }

    /// The first request in words, and the number of requests.
    pub fn preview(mut self) -> Result<(Option<String>, u64)> {
        let show = |unit: &Unit| {
            let body: String =
                unit.body.chars().take(if self.import.has_body() { 4000 } else { 0 }).collect();
            format!("{} {}\n{body}", self.import.method, unit.url)
        };
        let (mut first, mut requests) = (self.open.first().map(show), self.open.len() as u64);
        while let Some(unit) = self.backlog.next(&self.import)? {
            first.get_or_insert_with(|| show(&unit));
            requests += 1;
        }
        Ok((first, requests))
    }

    /// Sends what is left.
    pub async fn run(self, control: &Control) -> Result<Summary> {
        control.set_total(Some(self.rows_to_send()));
        let Self { import, client, url, database, staged, mut open, mut backlog } = self;
        let (journal, writer) = Journal::start(database);
        let (pacer, host) = (client.pacer(), url.host_str().unwrap_or_default());
        let secrets = pacer.secrets_with(&import.url, &import.headers);
        let judge = match import.batch {
            Some(_) => Judge::new().batches(import.wrap.as_deref().unwrap_or_default()),
            None => Judge::new(),
        };
        let confirmer = Confirmer::new(
            &client,
            judge.all_or_nothing(import.all_or_nothing),
            &import.expectation,
            control,
        )?;
        let sender = Arc::new(Sender {
            profile: pacer.profile(host),
            key_lifetime: pacer.key_lifetime(host, &import.method),
            import: import.clone(),
            client: client.clone(),
            journal,
            control: control.clone(),
            secrets,
            watch: Mutex::new(Watch::new(true)),
            suspects: Mutex::default(),
            confirmer,
        });
        // An outcome is queued before its place is given to the next request, so a crash leaves no
        // more than `concurrency` requests open.
        let (mut tasks, mut reading) = (JoinSet::new(), Ok(()));
        let mut goes_alone = import.batch.is_some();
        while !control.is_stopped() {
            match open.pop().map_or_else(|| backlog.next(&import), |unit| Ok(Some(unit))) {
                Ok(Some(unit)) => {
                    let sender = sender.clone();
                    tasks.spawn(async move { sender.see_through(unit).await });
                }
                other => {
                    reading = other.map(drop);
                    break;
                }
            }
            // The first batch goes alone, in case its answer cannot be understood.
            if std::mem::take(&mut goes_alone) || tasks.len() >= import.concurrency {
                tasks.join_next().await;
            }
        }
        tasks.join_all().await;
        let mut watch = std::mem::replace(&mut *sender.watch.lock(), Watch::new(true));
        if !import.url.contains('{') && !import.retries_rejects() {
            watch.blame_missing_url();
        }
        if watch.blames_the_run() {
            let fates = sender.suspects.lock().iter().map(|row| (*row, Fate::Pending)).collect();
            sender.journal.queue(Entry::Settled { key: String::new(), fates });
        }
        drop(sender);
        let (database, written) = writer.await.map_err(damaged)?;
        written.and(reading)?;
        let summary = spawn_blocking(move || report::write(&import, &database, &staged))
            .await
            .map_err(damaged)??;
        let halt = watch.into_halt().or(control.is_stopped().then_some(Halt::Interrupted));
        Ok(Summary {
            halt: halt.filter(|halt| {
                summary.pending > 0 || matches!(halt, Halt::Failed(_) | Halt::Inconclusive(_))
            }),
            ..summary
        })
    }
}

/// The file that a rejects file came from, so that the two are one job. Any other is its own.
fn original_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some((stem, _)) = name.split_once(".rejects.") else {
        return path.into();
    };
    let own = path.extension().unwrap_or_default().to_string_lossy();
    let extensions = [&*own, "xlsx", "json", "ndjson", "txt", "csv", "tsv"];
    let originals = extensions.map(|extension| path.with_file_name(format!("{stem}.{extension}")));
    originals.into_iter().find(|original| original.exists()).unwrap_or(path.into())
}
