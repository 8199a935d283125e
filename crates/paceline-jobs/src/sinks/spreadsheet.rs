//! Keeps text from being run as a formula when a CSV file is opened in a spreadsheet.

use std::borrow::Cow;
use std::io::{self, Write};

fn is_formula(text: &str) -> bool {
    let is_number = text.strip_prefix(['+', '-']).is_some_and(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit()) && rest.parse::<f64>().is_ok()
    });
    let start = text.trim_start_matches(['\'', ' ']);
    start.starts_with(['=', '+', '-', '@', '\t', '\r']) && !is_number
}

/// Puts an apostrophe before anything that would be a formula.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    if is_formula(text) { format!("'{text}").into() } else { text.into() }
}

pub(crate) fn unescape(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(text)
}

/// Writes CSV whose text stays text in a spreadsheet.
///
/// An escaped cell is always quoted, whether or not it needs to be. That is how a reader tells
/// this apostrophe from one that a person typed.
pub(crate) struct Writer<W: Write> {
    csv: csv::Writer<W>,
    delimiter: char,
}

impl<W: Write> Writer<W> {
    pub(crate) fn new(out: W, delimiter: u8) -> Self {
        let mut builder = csv::WriterBuilder::new();
        let csv = builder.delimiter(delimiter).quote_style(csv::QuoteStyle::Never).from_writer(out);
        Self { csv, delimiter: delimiter.into() }
    }

    pub(crate) fn write_row(
        &mut self,
        cells: impl IntoIterator<Item: AsRef<str>>,
    ) -> io::Result<()> {
        for cell in cells {
            let text = escape(cell.as_ref());
            if matches!(text, Cow::Owned(_)) || text.contains([self.delimiter, '"', '\r', '\n']) {
                self.csv.write_field(format!("\"{}\"", text.replace('"', "\"\"")))?;
            } else {
                self.csv.write_field(&*text)?;
            }
        }
        Ok(self.csv.write_record(None::<&[u8]>)?)
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.csv.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_escaped_and_everything_comes_back() {
        for (text, is_escaped) in [
            ("=1+1", true),
            ("@a", true),
            ("-1+1", true),
            ("'=x", true),
            ("-5", false),
            ("+4400123", false),
            ("'tis", false),
            ("'-5", true),
        ] {
            assert_eq!(escape(text) != text, is_escaped, "{text}");
            assert_eq!(unescape(&escape(text)), text);
        }
    }
}
