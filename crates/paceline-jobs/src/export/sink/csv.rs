//! Writes JSON Lines as CSV, with a column for every field that any record has.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use paceline::RawJson;
use serde_json::value::RawValue;

use crate::sinks::spreadsheet;

/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;
/// Deeper objects stay JSON, in one cell.
const MAX_DEPTH: usize = 4;

/// `names` are the columns of records that are arrays.
pub(super) fn convert(lines: &Path, names: &[String], out: impl Write) -> io::Result<()> {
    let records = || {
        Ok::<_, io::Error>(
            BufReader::new(File::open(lines)?).lines().map(|line| cells(&line?, names)),
        )
    };
    let mut columns = IndexSet::new();
    for record in records()? {
        columns.extend(record?.into_keys());
        if columns.len() > MAX_COLUMNS {
            return Err(io::Error::other(
                "the records have over 16,384 different fields; export JSON Lines instead",
            ));
        }
    }
    let mut csv = spreadsheet::Writer::new(out, b',');
    if !columns.is_empty() {
        csv.write_row(&columns)?;
    }
    for record in records()? {
        let record = record?;
        csv.write_row(columns.iter().map(|name| record.get(name).map_or("", String::as_str)))?;
    }
    csv.finish()
}

fn cells(line: &str, names: &[String]) -> io::Result<IndexMap<String, String>> {
    let (record, mut cells): (&RawValue, _) = (serde_json::from_str(line)?, IndexMap::new());
    match record.items() {
        Some(items) => {
            for (index, item) in items.into_iter().enumerate() {
                let name = names.get(index).cloned().unwrap_or_else(|| (index + 1).to_string());
                flatten(name, item, 1, &mut cells);
            }
        }
        None => flatten(String::new(), record, 0, &mut cells),
    }
    Ok(cells)
}

fn flatten(mut name: String, value: &RawValue, depth: usize, cells: &mut IndexMap<String, String>) {
    if let Some(members) =
        value.members().filter(|members| depth < MAX_DEPTH && !members.is_empty())
    {
        for (inner, value) in members {
            flatten(
                if depth == 0 { inner.into() } else { format!("{name}.{inner}") },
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
        Some(text) => text.into_owned(),
        None if value.get() == "null" => String::new(),
        None => value.get().into(),
    };
    cells.insert(name, text);
}
