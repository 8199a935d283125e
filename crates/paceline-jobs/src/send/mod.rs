//! Sends one request for each line of input, and writes one JSON line for each.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), paceline::BoxError> {
//! # use paceline_sandbox::{Api, Config, Sandbox};
//! # let sandbox = Sandbox::start("127.0.0.1:0".parse()?, Config::new(Api::Norbelys)).await?;
//! # let api = sandbox.url();
//! use paceline::{Client, Pacer};
//! use paceline_jobs::Control;
//! use paceline_jobs::send::{Input, Settings};
//!
//! let client = Client::with_pacer(Pacer::builder().bearer(&api, "ak_test").build()?)?;
//! let mut settings = Settings::default();
//! settings.base_url = Some(api);
//! let input = Input::Stream(Box::new(&b"/v1/people?limit=1\n/v1/people?limit=2\n"[..]));
//! let job = settings.open(input)?.check(&client)?;
//! assert_eq!(job.run(std::io::stdout(), &Control::default()).await?.ok, 2);
//! # Ok(()) }
//! ```

mod input;
mod lines;
mod request;
mod results;
mod run;
mod source;
mod unsent;

use std::path::{Path, PathBuf};

use http::HeaderMap;
use paceline::Client;

use crate::database::{Facts, anchored};
use crate::digest::digest;
use crate::engine::answer;
use crate::engine::journal::{Journal, Place};
use crate::error::Result;
use crate::files::has_line;
use crate::identity::{Account, destination};
use crate::sources::text::TextFile;
use crate::{Expectation, JobError};
pub use input::Input;
use input::{Line, Reader};
pub use lines::Lines;
use request::Defaults;
pub use results::Summary;
use source::Source;

/// Input that starts with this many lines that are not requests is something else.
const MAX_BAD_LINES_FIRST: usize = 10_000;

/// How to send. Each has a default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Sends only these lines.
    pub lines: Option<Lines>,
    /// The input's encoding, such as `windows-1252`.
    pub encoding: Option<String>,
    /// What a URL that is only a path is relative to.
    pub base_url: Option<String>,
    /// Headers for every request. A line's own replace them.
    pub headers: HeaderMap,
    /// What a success looks like, and where to ask about a task.
    pub expectation: Expectation,
    /// Writes the results to this file, and syncs it before the job ends.
    pub output: Option<PathBuf>,
    /// Forgets an unfinished run.
    pub restart: bool,
    /// Carries on although the credential or a header has changed.
    pub same_account: bool,
    /// The most requests that the pacer has in flight. Some 500 more wait in its queue.
    pub concurrency: usize,
    /// Where the journal is kept. With none, the job cannot carry on after a crash.
    pub state_dir: Option<PathBuf>,
}

/// Input that has been read as far as its first request.
pub struct Opened {
    settings: Settings,
    defaults: Defaults,
    file: Option<TextFile>,
    /// The lines up to the first request.
    start: Vec<Line>,
    rest: Reader,
}

/// A job that is ready to run.
pub struct Checked {
    settings: Settings,
    client: Client,
    source: Source,
    is_file: bool,
    total: Option<u64>,
    journal: Option<(Journal, Account)>,
    notes: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lines: None,
            encoding: None,
            base_url: None,
            headers: HeaderMap::new(),
            expectation: Expectation::default(),
            output: None,
            restart: false,
            same_account: false,
            concurrency: 32,
            state_dir: None,
        }
    }
}

impl Settings {
    /// Reads up to the first request. It blocks, and sends nothing.
    pub fn open(self, input: Input) -> Result<Opened, JobError> {
        let base = self.base_url.as_deref().map(request::parse_url).transpose();
        let base = base.map_err(|_| {
            JobError::Input("`base_url` must start with http:// or https://".into())
        })?;
        let defaults = Defaults { base, headers: self.headers.clone() };
        let (mut rest, file) = input.open(self.encoding.as_deref(), defaults.clone())?;
        let mut start: Vec<Line> = Vec::new();
        for line in rest.by_ref().take(MAX_BAD_LINES_FIRST) {
            let mut line = line?;
            if line.request.is_ok() {
                start.push(line);
                return Ok(Opened { settings: self, defaults, file, start, rest });
            }
            line.text = String::new();
            start.push(line);
        }
        match start.first() {
            Some(Line { number, request: Err(why), .. }) => Err(JobError::Input(format!(
                "line {number}: {why}\nNo line holds a valid request, so nothing was sent."
            ))),
            _ => Ok(Opened { settings: self, defaults, file, start, rest }),
        }
    }
}

impl Opened {
    /// The first request's URL, whose origin is the one to give any credentials to.
    pub fn first_url(&self) -> Option<&str> {
        Some(self.start.last()?.request.as_ref().ok()?.url.as_str())
    }

    /// Reads the whole of a file, and its journal. It blocks, and sends nothing.
    pub fn check(self, client: &Client) -> Result<Checked, JobError> {
        let Self { settings, defaults, file, start, rest } = self;
        let pacer = client.pacer();
        let first = start.last().and_then(|line| line.request.clone().ok());
        let source = Source::new(&settings, pacer, first.as_ref(), start, rest);
        let (mut notes, mut total, mut journal) = (Vec::new(), None, None);
        if let Some((file, first)) = file.as_ref().zip(first) {
            let resolved = |path: &Path| path.canonicalize().ok();
            if settings.output.as_deref().and_then(resolved) == resolved(&file.path) {
                return Err(JobError::Input(
                    "`output` names the input; choose another file".into(),
                ));
            }
            if !file.encoding().starts_with("UTF") {
                notes.push(format!("Reading {} as {}.", file.path.display(), file.encoding()));
            }
            let base_name =
                defaults.base.as_ref().map(|base| destination(pacer, base)).unwrap_or_default();
            let opened = open_journal(&settings, &file.path, &base_name);
            let ledger = opened.as_ref().ok().and_then(|it| Some(&it.as_ref()?.ledger));
            let survey = source.survey(pacer, input::read(file.reader()?, defaults), ledger)?;
            total = Some(survey.chosen);
            // Reading twice at once does no harm, so a second copy runs, without the journal.
            let opened = match opened {
                Err(JobError::Busy) if !survey.has_writes => None,
                other => other?,
            };
            if let Some(mut opened) = opened {
                let account = Account::of(pacer, &first.url, &first.headers);
                if opened.is_new() && !settings.restart && settings.lines.is_none() {
                    settings.output.as_deref().map_or(Ok(()), refuse_if_unfinished)?;
                }
                if !settings.same_account {
                    opened.check_account(&account, "send every line again with `restart`")?;
                }
                opened.set_account(&account)?;
                opened.match_open_requests()?;
                settings
                    .output
                    .iter()
                    .try_for_each(|path| answer::recover(&opened.ledger, path))?;
                notes.extend((!opened.is_new() && !settings.restart).then(|| {
                    "Carrying on. The output repeats the results of the lines that are finished.".into()
                }));
                journal = Some((opened, account));
            }
        }
        Ok(Checked {
            settings,
            client: client.clone(),
            source,
            is_file: file.is_some(),
            total,
            journal,
            notes,
        })
    }
}

/// Each choice of lines is a job of its own, so that several processes can share out one file.
/// The lines that a stopped job named as its rest are still that job.
fn open_journal(settings: &Settings, file: &Path, base: &str) -> Result<Option<Journal>> {
    let Some(state_dir) = &settings.state_dir else {
        return Ok(None);
    };
    let file = anchored(file)?;
    let place = |lines: &str| {
        let destination = digest([base, lines]);
        Place {
            state_dir: state_dir.clone(),
            name: Place::name_of("send", file.as_os_str().as_encoded_bytes(), destination),
            destination,
            sidecar: Place::sidecar_beside(&file, destination),
        }
    };
    let lines = settings.lines.as_ref().map(Lines::to_string).unwrap_or_default();
    if !lines.is_empty()
        && place("").has_files()
        && let Ok(whole) = Journal::open(place(""), false)
        && whole.ledger.db.fact(&rest_fact(&lines))?.is_some()
        && !settings.restart
    {
        return Ok(Some(whole));
    }
    Journal::open(place(&lines), settings.restart).map(Some)
}

/// Results that are part done and part unsent, with no journal, show a run whose journal is lost.
fn refuse_if_unfinished(output: &Path) -> Result<()> {
    let has = |outcome: &str| {
        has_line(output, |line| line.contains(&format!(r#""outcome":"{outcome}","status":"#)))
    };
    if has("unsent") && has("ok") {
        return Err(JobError::Input(format!(
            "{} is from a run that stopped early, and this file has no journal of it. Restore the .paceline file and the input's name, or send every line with `restart`",
            output.display()
        )));
    }
    Ok(())
}

fn rest_fact(lines: &str) -> String {
    format!("rest {}", digest([lines]))
}
