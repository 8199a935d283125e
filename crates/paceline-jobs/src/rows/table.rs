//! Turns a grid of text into records: finds the header under any title, and names each cell.

use serde_json::value::to_raw_value;

use super::{Cells, REASON, Reading, Sink};
use crate::JobError;
use crate::error::{Result, at_line};
use crate::spreadsheet::unescape;

/// The header is looked for among this many rows.
pub(super) const SAMPLE_ROWS: usize = 200;

/// A row that is not empty, and its line.
pub(super) type Row = (u64, Vec<String>);

struct Header {
    /// Empty where a column has no name.
    names: Vec<String>,
    is_rejects_file: bool,
    /// The file has a space after each delimiter.
    is_spaced: bool,
}

pub(super) fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

/// The commonest of some numbers, and how often it occurs. A tie goes to the larger.
pub(super) fn commonest(numbers: impl Iterator<Item = usize> + Clone) -> (usize, usize) {
    let count = |number| numbers.clone().filter(|other| *other == number).count();
    numbers
        .clone()
        .map(|number| (count(number), number))
        .max()
        .map_or((0, 0), |(count, number)| (number, count))
}

/// Returns the columns, and words for where the header was.
pub(super) fn read(
    mut rows: impl Iterator<Item = Result<Row>>,
    reading: &Reading,
    sink: Sink,
) -> Result<(Vec<String>, String)> {
    let is_above =
        |row: &Result<Row>| row.as_ref().is_ok_and(|(line, _)| Some(*line) < reading.header_line);
    let mut sample: Vec<Row> =
        rows.by_ref().skip_while(is_above).take(SAMPLE_ROWS).collect::<Result<_>>()?;
    let (header, place) = match () {
        () if !reading.columns.is_empty() => {
            (Header::new(0, &reading.columns)?, "no header".into())
        }
        () if sample.is_empty() => {
            return Err(JobError::Input("the file has no header and no rows".into()));
        }
        () => {
            let index = if reading.header_line.is_some() { 0 } else { find_header(&sample)? };
            let (line, names) = sample.drain(..=index).next_back().unwrap_or_default();
            let title = if index > 0 { ", under a title that is left out" } else { "" };
            (Header::new(line, &names)?, format!("header on line {line}{title}"))
        }
    };
    let mut rows = sample.into_iter().map(Ok).chain(rows).peekable();
    while let Some(row) = rows.next() {
        let (line, cells) = row?;
        if rows.peek().is_none() && is_total(&cells) {
            return Err(at_line(
                line,
                "this looks like a row of totals, not a record; remove it, or if it is a record move it up",
            ));
        }
        // Files that were joined together repeat their header.
        let is_header =
            cells.iter().map(|cell| clean_name(cell)).eq(header.names.iter().map(String::as_str));
        if !is_header || header.names.len() < 2 {
            sink(line, header.name(line, cells)?)?;
        }
    }
    let is_data = |name: &String| !name.is_empty() && name != REASON;
    Ok((header.names.into_iter().filter(is_data).collect(), place))
}

fn find_header(sample: &[Row]) -> Result<usize> {
    let filled = |cells: &[String]| cells.iter().filter(|cell| !is_blank(cell)).count();
    let (length, _) = commonest(sample.iter().map(|(_, cells)| cells.len()));
    let is_used = |column: &usize| {
        sample.iter().any(|(_, cells)| cells.get(*column).is_some_and(|cell| !is_blank(cell)))
    };
    let width = (0..length).filter(is_used).count();
    let index = sample.iter().position(|(_, cells)| 2 * filled(cells) > width).unwrap_or(0);
    let (line, names) = &sample[index];
    let is_value =
        |cell: &&String| cell.trim().parse::<f64>().is_ok() && !cell.contains(char::is_alphabetic);
    let is_address = |cell: &String| {
        cell.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
    };
    if names.iter().any(is_address) || 2 * names.iter().filter(is_value).count() > filled(names) {
        return Err(at_line(
            *line,
            "this looks like data, not a header; name the columns with --columns, or confirm it with --header-line",
        ));
    }
    let above = index
        .checked_sub(1)
        .map(|index| &sample[index])
        .filter(|(at, cells)| at + 1 == *line && cells.len() == 1);
    if let Some((line, _)) = above.filter(|(_, cells)| {
        width == 2 && !cells[0].trim().contains(' ') && names[1].starts_with(' ')
    }) {
        return Err(at_line(
            *line,
            "this may be a title, or the header of a single column; say which with --header-line and --delimiter",
        ));
    }
    let is_set_apart = sample.get(1).is_some_and(|(next, _)| *next > line + 1)
        && sample.get(2).is_some_and(|(third, _)| *third == sample[1].0 + 1);
    if width == 1 && (is_set_apart || names.iter().any(|name| name.split_whitespace().count() > 3))
    {
        return Err(at_line(
            *line,
            "this may be a title or the header; give the header's line with --header-line",
        ));
    }
    Ok(index)
}

fn is_total(cells: &[String]) -> bool {
    let mut filled = cells.iter().filter(|cell| !is_blank(cell));
    let label = filled
        .next()
        .map(|cell| cell.trim().trim_end_matches(':').to_lowercase())
        .unwrap_or_default();
    ["total", "totals", "grand total", "sum"].contains(&label.as_str())
        && filled.all(|cell| !cell.contains(char::is_alphabetic))
}

fn clean_name(name: &str) -> &str {
    name.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

impl Header {
    fn new(line: u64, cells: &[String]) -> Result<Self> {
        let is_rejects_file = cells.iter().any(|cell| clean_name(cell) == REASON);
        let name = |cell: &String| {
            if is_rejects_file { unescape(clean_name(cell)) } else { clean_name(cell) }.to_owned()
        };
        let names: Vec<String> = cells.iter().map(name).collect();
        let mut known = std::collections::HashSet::new();
        if let Some(name) = names.iter().find(|name| !name.is_empty() && !known.insert(*name)) {
            return Err(at_line(
                line,
                format!(
                    "two columns are named {name:?}; rename one, or give the header's line with --header-line"
                ),
            ));
        }
        let is_spaced = cells.len() > 1
            && cells[1..].iter().all(|cell| cell.starts_with(' ') && !cell.ends_with(' '));
        Ok(Self { names, is_rejects_file, is_spaced })
    }

    fn name(&self, line: u64, row: Vec<String>) -> Result<Cells> {
        if row.len() == 1 && self.names.iter().filter(|name| !name.is_empty()).count() > 1 {
            return Err(at_line(
                line,
                "it has one cell, where the header has several; remove it if it is a note, or else give --delimiter",
            ));
        }
        let mut cells = Cells::with_capacity(row.len());
        for (index, cell) in row.iter().enumerate().filter(|(_, cell)| !is_blank(cell)) {
            let Some(name) = self.names.get(index).filter(|name| !name.is_empty()) else {
                let column = index + 1;
                return Err(at_line(
                    line,
                    format!(
                        "column {column} has a value but no name; quote a value that holds the delimiter, name the column, or give --header-line"
                    ),
                ));
            };
            let text = if self.is_spaced { cell.strip_prefix(' ').unwrap_or(cell) } else { cell };
            let text = if self.is_rejects_file { unescape(text) } else { text };
            if name != REASON {
                cells.insert(
                    name.clone(),
                    to_raw_value(text).map_err(|cause| at_line(line, cause))?,
                );
            }
        }
        Ok(cells)
    }
}
