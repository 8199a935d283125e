//! Keeps text from being run as a formula when a CSV file is opened in a spreadsheet.

use std::borrow::Cow;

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
