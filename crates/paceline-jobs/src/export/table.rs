//! Writes JSON Lines as CSV, with a column for every field that any record has.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use paceline::RawJson;
use serde_json::value::RawValue;

use crate::spreadsheet::escape;

/// As many as a spreadsheet has.
const MOST_COLUMNS: usize = 16_384;
/// Deeper objects stay JSON, in one cell.
const DEEPEST: usize = 4;

pub(super) fn convert(lines: &Path, out: impl Write) -> io::Result<()> {
    let records =
        || Ok::<_, io::Error>(BufReader::new(File::open(lines)?).lines().map(|line| cells(&line?)));
    let mut columns = IndexSet::new();
    for record in records()? {
        columns.extend(record?.into_keys());
        if columns.len() > MOST_COLUMNS {
            return Err(io::Error::other(
                "the records have over 16,384 different fields; export JSON Lines instead",
            ));
        }
    }
    let mut csv = csv::Writer::from_writer(out);
    if !columns.is_empty() {
        csv.write_record(columns.iter().map(|name| escape(name).into_owned()))?;
    }
    for record in records()? {
        let record = record?;
        csv.write_record(columns.iter().map(|name| record.get(name).map_or("", String::as_str)))?;
    }
    csv.flush()
}

fn cells(line: &str) -> io::Result<IndexMap<String, String>> {
    let mut cells = IndexMap::new();
    flatten(String::new(), serde_json::from_str(line)?, 0, &mut cells);
    Ok(cells)
}

fn flatten(mut name: String, value: &RawValue, depth: usize, cells: &mut IndexMap<String, String>) {
    if let Some(members) = value.members().filter(|members| depth < DEEPEST && !members.is_empty())
    {
        for (inner, value) in members {
            flatten(
                if depth == 0 { inner } else { format!("{name}.{inner}") },
                value,
                depth + 1,
                cells,
            );
        }
        return;
    }
    if depth == 0 {
        name = "value".into();
    }
    // `a.b` may be a member's own name as well as a path.
    while cells.contains_key(&name) {
        name.push('_');
    }
    let text = match value.text() {
        Some(text) => escape(&text).into_owned(),
        None if value.get() == "null" => String::new(),
        None => value.get().into(),
    };
    cells.insert(name, text);
}
