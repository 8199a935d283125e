//! Finds an import's journal, and makes sure that it is this job's before anything is sent.

use std::path::{Path, PathBuf};

use paceline::{Client, Pacer};
use url::Url;

use super::plan::Plan;
use super::stage::{self, Staged};
use super::{Checked, Import, adopt, mended, report};
use crate::JobError;
use crate::database::{Facts, anchored};
use crate::digest::{authorship, digest};
use crate::engine::answer;
use crate::engine::journal::{Journal, Place, sidecar};
use crate::error::Result;
use crate::files::has_line;
use crate::identity::{Account, destination};
use crate::sources;
use crate::template::Template;

/// What the files of an import from standard input are named after.
const PIPED: &str = "stdin";
/// The fact that says what rows are known by.
pub(super) const BASIS: &str = "basis";

impl Import {
    /// Reads the whole file and the journal. It blocks, and neither sends nor saves anything.
    pub fn check(mut self, client: &Client) -> Result<Checked, JobError> {
        let (pacer, url) = (client.pacer(), self.parse_url()?);
        self.check_settings().map_err(|why| JobError::Input(why.into()))?;
        let spool = sources::spool_if_piped(&self.file)?;
        if spool.is_some() {
            self.file = PIPED.into();
        }
        let original = original_of(&anchored(&self.file)?);
        let source = match (&self.job, &spool) {
            (Some(name), _) => name.clone(),
            (None, Some(_)) => "-".into(),
            (None, None) => original.to_string_lossy().into(),
        };
        let mut journal = Journal::open(self.place(pacer, &url, &source, &original), self.restart)?;
        let mut plan = Plan::new(self, pacer, &url)?;
        let file = spool.as_ref().map_or(&*plan.import.file, |spool| spool.path());
        let staged = stage::stage(&plan, file, &journal.ledger)?;
        drop(spool);
        let import = &plan.import;

        let adopted = adopt::adopt(&plan, &staged, (pacer, &source), &mut journal)?;
        if journal.is_new() && adopted.is_none() && !import.restart {
            refuse_if_lost(&report::results_path(import), &original)?;
        }
        let account = Account::of(pacer, &url, &import.headers);
        if !import.same_account {
            let otherwise = "give this run a name of its own with `job`, or forget the earlier one with `restart`";
            journal.check_account(&account, otherwise)?;
        }
        journal.set_account(&account)?;
        check_basis(&plan, &staged, &mut journal)?;
        import.answers.iter().try_for_each(|path| answer::recover(&journal.ledger, path))?;
        mended::link(&plan, &mut journal)?;
        plan.decide(pacer, &mut journal)?;
        Ok(Checked { plan, client: client.clone(), journal, account, staged, adopted })
    }

    fn parse_url(&self) -> Result<Url> {
        Template::of_url(&self.url).map_err(JobError::Input)?;
        match self.batch.is_some() && self.url.contains('{') {
            true => Err(JobError::Input("with `batch`, the URL cannot depend on a row".into())),
            false => Url::parse(&self.url).map_err(|cause| JobError::Input(cause.to_string())),
        }
    }

    fn check_settings(&self) -> Result<(), &'static str> {
        let has_place = |url: &str| url.contains('{');
        Err(match &self.lookup {
            Some(_) if self.method != http::Method::POST => {
                "`lookup` shows whether a record exists, so it can settle only a POST"
            }
            Some(lookup) if !has_place(&lookup.url) => {
                "`lookup` needs a column in braces, such as {email}"
            }
            _ if self.on_conflict.is_some() && self.batch.is_some() => {
                "`on_conflict` is for one row at a time, and not `batch`"
            }
            _ if self.on_conflict.as_ref().is_some_and(|(method, _)| method.is_safe()) => {
                "`on_conflict` needs a method that writes, such as PUT or PATCH"
            }
            _ if self.form && self.batch.is_some() && self.wrap.is_none() => {
                "in a form, a batch needs a name; give one with `wrap`"
            }
            _ if self.form
                && self.wrap.is_none()
                && self.template.as_ref().is_some_and(|it| !it.trim_start().starts_with('{')) =>
            {
                "for a form, `template` must be a JSON object"
            }
            _ => return Ok(()),
        })
    }

    fn place(&self, pacer: &Pacer, url: &Url, source: &str, original: &Path) -> Place {
        let job = self.job.as_deref().unwrap_or_default();
        let destination = digest([self.method.as_str(), &destination(pacer, url), job]);
        // A named job may have another file each day, and needs only one sidecar.
        let name = if self.job.is_some() {
            "job".as_ref()
        } else {
            original.file_name().unwrap_or_default()
        };
        let beside = |file: &Path| Place::sidecar_beside(&file.with_file_name(name), destination);
        Place {
            state_dir: self.state_dir.clone(),
            name: Place::name_of("import", source.as_bytes(), destination),
            destination,
            sidecar: beside(original).or_else(|| beside(self.results.as_ref()?)),
        }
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

/// Results with no journal show that an earlier run sent rows. They are harmless only if the
/// sidecar of a job with another destination says that it wrote them.
fn refuse_if_lost(results: &Path, input: &Path) -> Result<()> {
    let shows_a_send = |line: &str| {
        matches!(
            line.split(',').nth(1),
            Some("done" | "changed" | "partial" | "unknown" | "unconfirmed")
        )
    };
    let Some(fact) = has_line(results, shows_a_send).then(|| authorship(results)).flatten() else {
        return Ok(());
    };
    let folders = [input, results].map(paceline_storage::folder_of);
    let files = folders.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|it| it.path());
    let mut sidecars =
        files.filter(|path| path.extension().is_some_and(|it| it == sidecar::EXTENSION));
    if sidecars.any(|path| has_line(&path, |line| line.contains(&fact))) {
        return Ok(());
    }
    Err(JobError::Input(format!(
        "{} shows that rows were sent, but there is no journal of them, so they might be sent twice. Restore the state directory or the .paceline file beside the input, or move the folder back if it has moved; or send every row with `restart`",
        results.display()
    )))
}

/// What rows are known by, in words.
pub(super) fn basis_of(plan: &Plan, staged: &Staged) -> String {
    let mut columns: Vec<_> =
        staged.layout.columns.iter().map(|name| name.to_lowercase()).collect();
    columns.sort();
    match &plan.import.key[..] {
        [] if plan.is_update => "their URLs".into(),
        [] => format!("the columns {columns:?}"),
        key => format!("the key {}", key.join(",")),
    }
}

/// Under other columns or another key, every row would look new.
fn check_basis(plan: &Plan, staged: &Staged, journal: &mut Journal) -> Result<()> {
    let basis = basis_of(plan, staged);
    let has_strays = "SELECT EXISTS (SELECT 1 FROM requests) OR EXISTS (SELECT 1 FROM outcomes
        WHERE status NOT IN ('pending', 'failed', 'rejected') AND content NOT IN (SELECT content FROM input))";
    if let Some(earlier) = journal.ledger.db.fact(BASIS)?.filter(|earlier| *earlier != basis)
        && journal.ledger.count(has_strays)? > 0
    {
        return Err(JobError::Input(format!(
            "rows already sent were known by {earlier}, and now by {basis}, so they would be sent again; \
             change it back (`rename` and `omit` can reshape the request), or send every row with `restart`"
        )));
    }
    journal.set_fact(BASIS, &basis)
}
