//! The closing counts, and the results, rejects and answers files.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use paceline::RawJson;
use serde_json::value::to_raw_value;
use tempfile::NamedTempFile;

use super::plan::Plan;
use super::stage::Staged;
use super::{Import, Summary, mended};
use crate::JobError;
use crate::database::Facts;
use crate::digest::authorship;
use crate::engine::answer;
use crate::engine::item::{ItemStatus, Outcome};
use crate::engine::journal::Journal;
use crate::engine::ledger::{self, ID_AND_OUTCOME, from_json};
use crate::error::{Result, in_file};
use crate::files::{draft_beside, put_in_place};
use crate::sinks::spreadsheet::escape;
use crate::sources::{Cells, Layout, REASON};

const MAX_EXAMPLES: usize = 5;
const CHANGED: &str =
    "it has changed since it was stored, and sending it again would make a second record";

pub(super) fn results_path(import: &Import) -> PathBuf {
    import.results.clone().unwrap_or_else(|| import.file.with_extension("results.csv"))
}

/// Makes sure, before anything is sent, that the reports can be written.
pub(super) fn check_places(import: &Import) -> Result<()> {
    let input = import.file.canonicalize().ok();
    if import.answers.as_ref().is_some_and(|path| path.canonicalize().ok() == input) {
        return Err(JobError::Input("`answers` names the input; choose another file".into()));
    }
    let reports = [&import.results, &import.rejects].map(|it| it.as_ref().unwrap_or(&import.file));
    for path in reports.into_iter().chain(&import.answers) {
        let advise = |cause| {
            JobError::Input(format!("{cause}; name other places with `results` and `rejects`"))
        };
        draft_beside(path).map_err(advise)?;
    }
    Ok(())
}

pub(super) fn write(plan: &Plan, journal: &mut Journal, staged: &Staged) -> Result<Summary> {
    let (import, layout) = (&plan.import, &staged.layout);
    let extension = match layout.delimiter {
        _ if layout.columns.is_empty() => "rejects.jsonl",
        b'\t' => "rejects.tsv",
        _ => "rejects.csv",
    };
    let results_path = results_path(import);
    let rejects_path =
        import.rejects.clone().unwrap_or_else(|| import.file.with_extension(extension));
    let (results_draft, rejects_draft) =
        (draft_beside(&results_path)?, draft_beside(&rejects_path)?);
    let mut results = csv::Writer::from_writer(results_draft.as_file());
    let mut rejects = BufWriter::new(rejects_draft.as_file());
    results.write_record(["line", "outcome", "id", "reason"]).map_err(in_file(&results_path))?;
    start_rejects(&mut rejects, layout).map_err(in_file(&rejects_path))?;

    journal.match_open_requests()?;
    let (mut summary, mut short) = (Summary { rows: staged.rows, ..Summary::default() }, 0.0);
    let query = format!(
        "SELECT {ID_AND_OUTCOME}, line, open IS NOT NULL, is_edited, text FROM items ORDER BY seq"
    );
    journal.ledger.for_each(&query, |row| {
        let (mut outcome, line): (_, i64) = (ledger::outcome(row)?, row.get(8)?);
        let (is_open, is_edited): (bool, bool) = (row.get(9)?, row.get(10)?);
        if (is_open && outcome.status != ItemStatus::Unconfirmed) || (is_edited && plan.is_update) {
            outcome = ItemStatus::Pending.into();
        }
        let is_changed = outcome.status == ItemStatus::Done && is_edited && !import.key.is_empty();
        let (name, reason) = match is_changed {
            true => ("changed", CHANGED),
            false => (outcome.status.name(), outcome.reason.as_deref().unwrap_or_default()),
        };
        summary.count(&outcome, is_changed);
        summary.add_example(line, reason);
        short += outcome.shortfall.unwrap_or(0.0);
        let id = escape(outcome.id.as_deref().unwrap_or_default());
        results
            .write_record([&line.to_string(), name, &id, &escape(reason)])
            .map_err(in_file(&results_path))?;
        if outcome.status == ItemStatus::Rejected {
            let reason = format!("{reason} {}", mended::mark(&ledger::item_id(row)?));
            add_reject(&mut rejects, layout, from_json(row, 11)?, &reason)
                .map_err(in_file(&rejects_path))?;
        }
        Ok(())
    })?;
    summary.short = (short.round() as u64).min(summary.done);
    summary.done -= summary.short;
    results.flush().map_err(in_file(&results_path))?;
    rejects.flush().map_err(in_file(&rejects_path))?;
    drop((results, rejects));
    summary.results = Some(publish(journal, results_draft, &results_path)?);
    if summary.rejected > 0 {
        summary.rejects = Some(publish(journal, rejects_draft, &rejects_path)?);
    } else if is_ours(journal, &rejects_path)? {
        std::fs::remove_file(&rejects_path).map_err(in_file(&rejects_path))?;
    }
    import.answers.iter().try_for_each(|path| write_answers(import, journal, path))?;
    Ok(summary)
}

impl Summary {
    fn count(&mut self, outcome: &Outcome, is_changed: bool) {
        *match outcome.status {
            _ if is_changed => &mut self.changed,
            ItemStatus::Done | ItemStatus::Partial => &mut self.done,
            ItemStatus::Rejected => &mut self.rejected,
            ItemStatus::Failed => &mut self.failed,
            ItemStatus::Unknown => &mut self.unknown,
            ItemStatus::Unconfirmed => &mut self.unconfirmed,
            ItemStatus::Pending => &mut self.pending,
        } += 1;
    }

    fn add_example(&mut self, line: i64, reason: &str) {
        if reason.is_empty() || self.examples.len() == MAX_EXAMPLES {
            return;
        }
        let reason = reason.replace(char::is_control, " ");
        if !self.examples.iter().any(|example| example.ends_with(&reason)) {
            self.examples.push(format!("line {line}: {reason}"));
        }
    }
}

/// One line for each request, under the line of its first row.
fn write_answers(import: &Import, journal: &Journal, path: &Path) -> Result<()> {
    journal.load_answers()?;
    let draft = draft_beside(path)?;
    let (mut out, mut last) = (BufWriter::new(draft.as_file()), (None, 0));
    let query =
        format!("SELECT {ID_AND_OUTCOME}, line FROM items WHERE answer IS NOT NULL ORDER BY seq");
    journal.ledger.for_each(&query, |row| {
        let outcome = ledger::outcome(row)?;
        if last.0 == outcome.answer && last.1 < import.batch.unwrap_or(1) {
            last.1 += 1;
            return Ok(());
        }
        last = (outcome.answer, 1);
        let text = answer::numbered(
            row.get::<_, i64>(8)? as u64,
            &answer::saved(&journal.ledger, "", &outcome)?,
        );
        out.write_all(text.as_bytes()).map_err(in_file(path))
    })?;
    out.flush().map_err(in_file(path))?;
    drop(out);
    put_in_place(draft, path)
}

fn start_rejects(out: &mut impl Write, layout: &Layout) -> std::io::Result<()> {
    if layout.columns.is_empty() {
        return Ok(());
    }
    out.write_all(if layout.wants_mark { "\u{feff}".as_bytes() } else { b"" })?;
    write_row(out, layout, layout.columns.iter().map(String::as_str).chain([REASON]))
}

fn add_reject(
    out: &mut impl Write,
    layout: &Layout,
    mut cells: Cells,
    reason: &str,
) -> std::io::Result<()> {
    if layout.columns.is_empty() {
        cells.insert(REASON.into(), to_raw_value(reason)?);
        return writeln!(out, "{}", serde_json::to_string(&cells)?);
    }
    let texts: Vec<_> = layout
        .columns
        .iter()
        .map(|name| cells.get(name).and_then(|cell| cell.text()).unwrap_or_default())
        .collect();
    write_row(out, layout, texts.iter().map(AsRef::as_ref).chain([reason]))
}

fn write_row<'a>(
    out: &mut impl Write,
    layout: &Layout,
    cells: impl Iterator<Item = &'a str>,
) -> std::io::Result<()> {
    let mut line = csv::WriterBuilder::new()
        .delimiter(layout.delimiter)
        .buffer_capacity(256)
        .from_writer(Vec::new());
    line.write_record(cells.map(|cell| escape(cell).into_owned()))?;
    out.write_all(&line.into_inner().map_err(|error| error.into_error())?)
}

fn is_ours(journal: &Journal, path: &Path) -> Result<bool> {
    authorship(path).map_or(Ok(false), |fact| Ok(journal.ledger.db.fact(&fact)?.is_some()))
}

/// Puts a report in place. A file that someone has edited is left alone, and a number is added.
fn publish(journal: &mut Journal, draft: NamedTempFile, wanted: &Path) -> Result<PathBuf> {
    let extension = wanted.extension().unwrap_or_default().to_string_lossy();
    let mut path = wanted.to_owned();
    for number in 2.. {
        if !path.exists() || is_ours(journal, &path)? {
            break;
        }
        path = wanted.with_extension(format!("{number}.{extension}"));
    }
    journal.set_fact(&authorship(draft.path()).unwrap_or_default(), "")?;
    put_in_place(draft, &path).map(|()| path)
}
