//! CSV, TSV and their kin.

use std::cell::Cell;
use std::io::{self, BufRead, Read};

use super::table::{self, Row, SAMPLE_ROWS, commonest, is_blank};
use super::text::Source;
use super::{LARGEST_RECORD, Layout, Reading, Sink};
use crate::JobError;
use crate::error::{Result, at_line, in_file};

/// Added after the file. If it does not come out as a row of its own, a quote was left open.
const END_MARK: &str = "\n\0\n";

pub(super) fn read(source: &Source, reading: &Reading, is_tsv: bool, sink: Sink) -> Result<Layout> {
    let start = source.start(256 << 10)?;
    let first_line = start.lines().next().unwrap_or_default().trim_matches('"').to_lowercase();
    let declared = first_line.strip_prefix("sep=").and_then(|rest| rest.bytes().next());
    let delimiter = match reading.delimiter.or(declared) {
        Some(delimiter) => delimiter,
        None => sniff(&start, is_tsv)?,
    };
    let mut input = source.reader()?;
    if declared.is_some() {
        input.skip_until(b'\n').map_err(in_file(source.path))?;
    }
    let allowance = Cell::new(0);
    let rows = rows(
        Rationed(input.chain(END_MARK.as_bytes()), &allowance),
        delimiter,
        u64::from(declared.is_some()),
    );
    let (columns, header) = table::read(rows, reading, sink)?;
    let description = format!(
        "{} text separated by {:?}, {header}",
        source.encoding.name(),
        char::from(delimiter)
    );
    let wants_mark = source.has_mark || source.encoding != encoding_rs::UTF_8;
    Ok(Layout { description, columns, delimiter, wants_mark })
}

fn parser<R: Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(input)
}

fn rows<R: Read>(
    input: Rationed<R>,
    delimiter: u8,
    skipped: u64,
) -> impl Iterator<Item = Result<Row>> {
    let (allowance, mut parser, mut record) =
        (input.1, parser(input, delimiter), csv::StringRecord::new());
    let mut last_line = 0;
    std::iter::from_fn(move || {
        loop {
            allowance.set(LARGEST_RECORD);
            let from = parser.position().line() + skipped;
            match parser.read_record(&mut record) {
                Ok(true) if record.as_slice() == "\0" => return None,
                Ok(true) if record.as_slice().contains('\0') => {
                    let problem = "a quote opens here and is never closed";
                    return Some(Err(at_line(from.max(last_line + 1), problem)));
                }
                Ok(true) if record.iter().all(is_blank) => {}
                Ok(true) => {
                    last_line = parser.position().line() + skipped - 1;
                    let line = last_line - record.as_slice().matches('\n').count() as u64;
                    return Some(Ok((line, record.iter().map(String::from).collect())));
                }
                Ok(false) => return None,
                Err(cause) => return Some(Err(at_line(from, cause))),
            }
        }
    })
}

/// The delimiter that splits the most rows into the same number of cells.
fn sniff(start: &str, is_tsv: bool) -> Result<u8> {
    let score = |delimiter: u8| {
        let records =
            parser(start.as_bytes(), delimiter).into_records().map_while(|record| record.ok());
        let lengths: Vec<usize> = records
            .filter(|it| !it.iter().all(is_blank))
            .take(SAMPLE_ROWS)
            .map(|it| it.len())
            .collect();
        let (length, rows) = commonest(lengths.iter().copied());
        (if length > 1 { rows } else { usize::from(lengths.first() > Some(&1)) }, delimiter)
    };
    let mut scores = [b'|', b';', b'\t', b','].map(score);
    scores.sort_by_key(|(rows, _)| *rows);
    match scores {
        [.., (0, _)] => Ok(if is_tsv { b'\t' } else { b',' }),
        [.., (tied, other), (rows, best)]
            if tied == rows && is_tsv && [other, best].contains(&b'\t') =>
        {
            Ok(b'\t')
        }
        [.., (tied, other), (rows, best)] if tied == rows => {
            let (other, best) = (char::from(other), char::from(best));
            Err(JobError::Input(format!(
                "line 1: the cells could be separated by {best:?} or by {other:?}; say which with --delimiter"
            )))
        }
        [.., (_, best)] => Ok(best),
    }
}

/// Fails once its allowance of bytes is used, so that one row cannot fill the memory.
struct Rationed<'a, R>(R, &'a Cell<usize>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.get() == 0 {
            return Err(io::Error::other("the row is over 1 MiB; is a quote left open?"));
        }
        let read = self.0.read(buffer)?;
        self.1.set(self.1.get().saturating_sub(read));
        Ok(read)
    }
}
