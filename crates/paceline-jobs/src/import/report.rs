//! The closing counts, and the results and rejects files.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use paceline::RawJson;
use serde_json::value::to_raw_value;
use tempfile::NamedTempFile;

use super::stage::Staged;
use super::{Import, Summary};
use crate::database::{Database, fingerprint};
use crate::error::{Result, damaged, in_file};
use crate::rows::{Cells, Layout, REASON};
use crate::spreadsheet::escape;

/// Where a report goes: beside the input, unless the user says.
pub(super) fn path_of(
    import: &Import,
    chosen: Option<&Path>,
    kind: &str,
    extension: &str,
) -> PathBuf {
    chosen.map_or_else(|| import.file.with_extension(format!("{kind}.{extension}")), Into::into)
}

pub(super) fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    let directory =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    tempfile::Builder::new().prefix(".paceline-").tempfile_in(directory).map_err(in_file(path))
}

pub(super) fn write(import: &Import, database: &Database, staged: &Staged) -> Result<Summary> {
    let layout = &staged.layout;
    let extension = if layout.columns.is_empty() {
        "jsonl"
    } else if layout.delimiter == b'\t' {
        "tsv"
    } else {
        "csv"
    };
    let results_path = path_of(import, import.results.as_deref(), "results", "csv");
    let rejects_path = path_of(import, import.rejects.as_deref(), "rejects", extension);
    let (results_draft, rejects_draft) =
        (draft_beside(&results_path)?, draft_beside(&rejects_path)?);
    let mut results = csv::Writer::from_writer(results_draft.as_file());
    let mut rejects = BufWriter::new(rejects_draft.as_file());
    results.write_record(["line", "outcome", "id", "reason"]).map_err(in_file(&results_path))?;
    start_rejects(&mut rejects, layout).map_err(in_file(&rejects_path))?;

    let open = super::plan::open_rows(database)?;
    let mut query = database.connection.prepare(
        "SELECT line, coalesce(state, 'pending'), coalesce(id, ''), coalesce(reason, ''), shortfall, cells, content, nth
         FROM input LEFT JOIN rows USING (content, nth) ORDER BY seq",
    )?;
    let (mut rows, mut summary, mut short) =
        (query.query([])?, Summary { rows: staged.rows, ..Summary::default() }, 0.0);
    while let Some(row) = rows.next()? {
        let (line, id, reason): (i64, String, String) = (row.get(0)?, row.get(2)?, row.get(3)?);
        let mut state: String = row.get(1)?;
        if state != "unconfirmed" && open.contains(&(row.get(6)?, row.get(7)?)) {
            state = "pending".into();
        }
        *match state.as_str() {
            "done" | "partial" => &mut summary.done,
            "rejected" => &mut summary.rejected,
            "failed" => &mut summary.failed,
            "unknown" => &mut summary.unknown,
            "unconfirmed" => &mut summary.unconfirmed,
            _ => &mut summary.pending,
        } += 1;
        short += row.get::<_, Option<f64>>(4)?.unwrap_or(0.0);
        results
            .write_record([&line.to_string(), &state, &*escape(&id), &*escape(&reason)])
            .map_err(in_file(&results_path))?;
        if !reason.is_empty()
            && summary.examples.len() < 5
            && !summary.examples.iter().any(|it| it.ends_with(&reason))
        {
            summary
                .examples
                .push(format!("line {line}: {}", reason.replace(char::is_control, " ")));
        }
        if state == "rejected" {
            let cells = serde_json::from_str(&row.get::<_, String>(5)?).map_err(damaged)?;
            add_reject(&mut rejects, layout, cells, &reason).map_err(in_file(&rejects_path))?;
        }
    }
    summary.short = (short.round() as u64).min(summary.done);
    summary.done -= summary.short;
    results.flush().map_err(in_file(&results_path))?;
    rejects.flush().map_err(in_file(&rejects_path))?;
    drop((results, rejects));
    summary.results = Some(publish(database, results_draft, &results_path)?);
    if summary.rejected > 0 {
        summary.rejects = Some(publish(database, rejects_draft, &rejects_path)?);
    } else if is_ours(database, &rejects_path)? {
        std::fs::remove_file(&rejects_path).map_err(in_file(&rejects_path))?;
    }
    Ok(summary)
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

fn is_ours(database: &Database, path: &Path) -> Result<bool> {
    fingerprint(path)
        .map_or(Ok(false), |print| Ok(database.fact(&format!("wrote {print}"))?.is_some()))
}

/// Puts a report in place. A file that someone has edited is left alone, and a number is added.
fn publish(database: &Database, draft: NamedTempFile, wanted: &Path) -> Result<PathBuf> {
    let extension = wanted.extension().unwrap_or_default().to_string_lossy();
    let mut path = wanted.to_owned();
    for number in 2.. {
        if !path.exists() || is_ours(database, &path)? {
            break;
        }
        path = wanted.with_extension(format!("{number}.{extension}"));
    }
    database.set_fact(&format!("wrote {}", fingerprint(draft.path()).unwrap_or_default()), "")?;
    draft.persist(&path).map_err(in_file(&path))?;
    Ok(path)
}
