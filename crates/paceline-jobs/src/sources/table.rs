//! Turns a grid of text into records: names each cell, and refuses a row that does not fit.

use serde_json::value::to_raw_value;

use super::kinds::{Fit, Kinds};
use super::{Cells, InputOptions, REASON, RowSink, header};
use crate::JobError;
use crate::error::{Result, at_line};
use crate::sinks::spreadsheet::unescape;

/// The header is looked for among this many rows.
pub(super) const SAMPLE_ROWS: usize = 200;

/// A row that is not empty.
#[derive(Default)]
pub(super) struct Row {
    pub(super) line: u64,
    pub(super) cells: Vec<String>,
    /// The cells that were quoted, in a file that does not quote them all.
    pub(super) quoted: Vec<usize>,
}

impl Row {
    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !is_blank(cell)).count()
    }
}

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

/// Returns the columns, and words for how the table was read. `is_delimited` says that a row with
/// too many or too few cells has had them shifted.
pub(super) fn read(
    mut rows: impl Iterator<Item = Result<Row>>,
    options: &InputOptions,
    is_delimited: bool,
    sink: RowSink,
) -> Result<(Vec<String>, String)> {
    let is_above =
        |row: &Result<Row>| row.as_ref().is_ok_and(|row| Some(row.line) < options.header_line);
    let mut sample: Vec<Row> =
        rows.by_ref().skip_while(is_above).take(SAMPLE_ROWS).collect::<Result<_>>()?;
    let (header, mut words) = take_header(&mut sample, options)?;
    let kinds = Kinds::of(sample.get(1..).unwrap_or_default());
    if options.data_line.is_none()
        && options.columns.is_empty()
        && let Some(first) = sample.first()
    {
        let fit = kinds.fit(first);
        if kinds.is_units(first) {
            words += &format!(", and units on line {} that are left out", sample.remove(0).line);
        } else if fit.alike == 0
            && sample.len() > 2
            && (fit.labels > 1 || fit.labels == 1 && first.filled() < header.names.len())
        {
            return Err(at_line(
                first.line,
                "this has words where the rows below have figures, so it may be units or a second header; give the first record's line with `data_line`",
            ));
        }
    }
    let lengths =
        (is_delimited && !options.ragged).then(|| Lengths::of(&sample, header.names.len()));
    let is_record = |row: &Result<Row>| {
        !row.as_ref()
            .is_ok_and(|row| Some(row.line) < options.data_line || header.is_repeated_by(row))
    };
    let mut rows = sample.into_iter().map(Ok).chain(rows).filter(is_record).peekable();
    let (mut last_line, mut follows_title, mut apostrophes) = (u64::MAX - 1, false, 0);
    while let Some(row) = rows.next() {
        let row = row?;
        if is_total(&row.cells, rows.peek().is_none()) {
            return Err(at_line(
                row.line,
                "this looks like a row of totals, not a record; remove it, or if it is a record give it another place or label",
            ));
        }
        let is_after_gap = row.line > last_line + 1;
        if (is_after_gap || follows_title)
            && matches!(kinds.fit(&row), Fit { alike: 0, labels: 2.. })
        {
            return Err(at_line(
                row.line,
                "this looks like the header of another table; save each table in a file of its own",
            ));
        }
        follows_title = is_after_gap && row.filled() == 1;
        last_line =
            row.line + row.cells.iter().map(|cell| cell.matches('\n').count() as u64).sum::<u64>();
        let cells = header.name(&row, &mut apostrophes)?;
        lengths.iter().try_for_each(|lengths| lengths.check(&row, &kinds))?;
        sink(row.line, cells)?;
    }
    if apostrophes > 0 {
        words += &format!(
            ". {apostrophes} cells have an apostrophe before =, +, - or @, and are sent with it"
        );
    }
    let is_data = |name: &String| !name.is_empty() && name != REASON;
    Ok((header.names.into_iter().filter(is_data).collect(), words))
}

/// Takes the header and any title off the first rows, and says where it was.
fn take_header(sample: &mut Vec<Row>, options: &InputOptions) -> Result<(Header, String)> {
    if !options.columns.is_empty() {
        return Ok((
            Header::new(&Row { cells: options.columns.clone(), ..Row::default() })?,
            "no header".into(),
        ));
    }
    if sample.is_empty() {
        return Err(JobError::Input("the file has no header and no rows".into()));
    }
    let index = if options.header_line.is_some() { 0 } else { header::find(sample)? };
    let row = sample.drain(..=index).next_back().unwrap_or_default();
    let title = if index > 0 { ", under a title that is left out" } else { "" };
    Ok((Header::new(&row)?, format!("header on line {}{title}", row.line)))
}

/// How many cells a file's rows have.
struct Lengths {
    header: usize,
    usual: usize,
    /// Rows keep their blank cells at the end, so a short one has lost a cell somewhere.
    are_padded: bool,
}

impl Lengths {
    fn of(sample: &[Row], header: usize) -> Self {
        let (usual, count) = commonest(sample.iter().map(|row| row.cells.len()));
        let ends_blank = |row: &Row| {
            row.cells.len() == usual && row.cells.last().is_some_and(|cell| is_blank(cell))
        };
        let are_padded = sample.iter().any(ends_blank) && 10 * count >= 8 * sample.len();
        Self { header, usual: if 2 * count > sample.len() { usual } else { header }, are_padded }
    }

    fn check(&self, row: &Row, kinds: &Kinds) -> Result<()> {
        let length = row.cells.len();
        let is_long = length > self.header.max(self.usual);
        let is_short =
            length < self.header.min(self.usual) && (self.are_padded || kinds.fit(row).labels > 0);
        if !is_long && !is_short {
            return Ok(());
        }
        let (header, advice) = (
            self.header,
            "quote any value that holds the delimiter, or pass `ragged` if the cells are in their columns",
        );
        Err(at_line(
            row.line,
            format!(
                "it has {length} cells and the header has {header}, so some may be shifted; {advice}"
            ),
        ))
    }
}

fn is_total(cells: &[String], is_last: bool) -> bool {
    let mut filled = cells.iter().filter(|cell| !is_blank(cell));
    let label = filled
        .next()
        .map(|cell| cell.trim().trim_end_matches(':').to_lowercase())
        .unwrap_or_default();
    (label == "subtotal" || is_last && ["total", "totals", "grand total", "sum"].contains(&&*label))
        && filled.all(|cell| !cell.contains(char::is_alphabetic))
}

fn clean_name(name: &str) -> &str {
    name.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

impl Header {
    fn new(row: &Row) -> Result<Self> {
        let (line, cells) = (row.line, &row.cells);
        let is_rejects_file = cells.iter().any(|cell| clean_name(cell) == REASON);
        let name = |(index, cell): (usize, &String)| {
            if is_rejects_file || row.quoted.contains(&index) {
                unescape(clean_name(cell))
            } else {
                clean_name(cell)
            }
            .to_owned()
        };
        let names: Vec<String> = cells.iter().enumerate().map(name).collect();
        let mut known = std::collections::HashSet::new();
        if let Some(name) = names.iter().find(|name| !name.is_empty() && !known.insert(*name)) {
            return Err(at_line(
                line,
                format!(
                    "two columns are named {name:?}; rename one, or give the header's line with `header_line`"
                ),
            ));
        }
        let is_spaced = cells.len() > 1
            && cells[1..].iter().all(|cell| cell.starts_with(' ') && !cell.ends_with(' '));
        Ok(Self { names, is_rejects_file, is_spaced })
    }

    /// Files that were joined together repeat their header.
    fn is_repeated_by(&self, row: &Row) -> bool {
        self.names.len() > 1
            && row
                .cells
                .iter()
                .map(|cell| clean_name(cell))
                .eq(self.names.iter().map(String::as_str))
    }

    /// `apostrophes` counts the cells that look escaped and are not known to be.
    fn name(&self, row: &Row, apostrophes: &mut u64) -> Result<Cells> {
        let Row { line, cells: row, quoted } = row;
        let line = *line;
        if row.len() == 1 && self.names.iter().filter(|name| !name.is_empty()).count() > 1 {
            return Err(at_line(
                line,
                "it has one cell, where the header has several; remove it if it is a note, or else give `delimiter`",
            ));
        }
        let mut cells = Cells::with_capacity(row.len());
        for (index, cell) in row.iter().enumerate().filter(|(_, cell)| !is_blank(cell)) {
            let Some(name) = self.names.get(index).filter(|name| !name.is_empty()) else {
                let column = index + 1;
                return Err(at_line(
                    line,
                    format!(
                        "column {column} has a value but no name; quote a value that holds the delimiter, name the column, or give `header_line`"
                    ),
                ));
            };
            let text = if self.is_spaced { cell.strip_prefix(' ').unwrap_or(cell) } else { cell };
            let is_ours = self.is_rejects_file || quoted.contains(&index);
            *apostrophes += u64::from(!is_ours && unescape(text) != text);
            let text = if is_ours { unescape(text) } else { text };
            cells.insert(name.clone(), to_raw_value(text).map_err(|cause| at_line(line, cause))?);
        }
        Ok(cells)
    }
}
