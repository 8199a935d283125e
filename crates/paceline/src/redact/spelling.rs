//! Finds a secret in text, however an encoder has spelled each of its characters.

use std::ops::Range;

/// Each place where the secret stands, in order and without overlap.
pub(super) fn occurrences<'a>(
    text: &'a [u8],
    secret: &'a str,
) -> impl Iterator<Item = Range<usize>> + 'a {
    let first = secret.as_bytes().first().copied();
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let may_start = |byte: &u8| Some(*byte) == first || matches!(byte, b'\\' | b'%' | b'&');
            let start = at + text.get(at..)?.iter().position(may_start)?;
            match length_at(&text[start..], secret) {
                Some(length) => {
                    at = start + length;
                    return Some(start..at);
                }
                None => at = start + 1,
            }
        }
    })
}

/// How many bytes at the start of `text` spell the secret.
fn length_at(text: &[u8], secret: &str) -> Option<usize> {
    if text.starts_with(secret.as_bytes()) {
        return Some(secret.len());
    }
    let mut rest = text;
    for wanted in secret.chars() {
        let plain = || rest.strip_prefix(wanted.encode_utf8(&mut [0; 4]).as_bytes());
        rest = after_escape(rest, wanted).or_else(plain)?;
    }
    Some(text.len() - rest.len())
}

/// The text after an escape that stands for `wanted`, if it starts with one.
fn after_escape(text: &[u8], wanted: char) -> Option<&[u8]> {
    match text.first()? {
        b'\\' => after_json_escape(text, wanted),
        b'%' => wanted.encode_utf8(&mut [0; 4]).bytes().try_fold(text, after_percent_escape),
        b'&' => after_entity(text, wanted),
        b'+' if wanted == ' ' => Some(&text[1..]),
        _ => None,
    }
}

/// JSON inside a JSON string has its backslashes doubled, so up to four are accepted.
fn after_json_escape(text: &[u8], wanted: char) -> Option<&[u8]> {
    fn after_backslashes(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take(4).take_while(|byte| **byte == b'\\').count();
        (count > 0).then(|| &text[count..])
    }
    let rest = after_backslashes(text)?;
    match wanted {
        '\\' if !rest.starts_with(b"u005") => Some(rest),
        '/' | '"' if rest.first() == Some(&(wanted as u8)) => Some(&rest[1..]),
        _ => wanted.encode_utf16(&mut [0; 2]).iter().try_fold(text, |text, unit| {
            let (digits, rest) =
                after_backslashes(text)?.strip_prefix(b"u")?.split_at_checked(4)?;
            (number(digits, 16)? == u32::from(*unit)).then_some(rest)
        }),
    }
}

/// A URL inside a URL has its percent signs escaped again.
fn after_percent_escape(text: &[u8], wanted: u8) -> Option<&[u8]> {
    let once = text.strip_prefix(b"%")?;
    [Some(once), once.strip_prefix(b"25")].into_iter().flatten().find_map(|text| {
        let (digits, rest) = text.split_at_checked(2)?;
        (number(digits, 16)? == u32::from(wanted)).then_some(rest)
    })
}

fn after_entity(text: &[u8], wanted: char) -> Option<&[u8]> {
    let end = text.iter().take(10).position(|byte| *byte == b';')?;
    let code = match &text[1..end] {
        [b'#', b'x' | b'X', digits @ ..] => number(digits, 16)?,
        [b'#', digits @ ..] => number(digits, 10)?,
        b"amp" => '&'.into(),
        b"lt" => '<'.into(),
        b"gt" => '>'.into(),
        b"quot" => '"'.into(),
        b"apos" => '\''.into(),
        _ => return None,
    };
    (code == u32::from(wanted)).then(|| &text[end + 1..])
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}
