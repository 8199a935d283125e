//! Turns a page into JSON, whether it came as that, as JSON Lines or as CSV, packed or not.

use encoding_rs::{Encoding, UTF_8};
use http::{StatusCode, header};
use serde_json::value::{RawValue, to_raw_value};

use crate::{BoxError, Response};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_ROWS: usize = 100;
/// Each row repeats the names, so a small page with long ones could fill the memory.
const MAX_JSON: usize = 512 << 20;

/// The page, or what is wrong with it.
pub(super) fn to_json(response: &Response) -> Result<Box<RawValue>, String> {
    let stated = response.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let stated = stated.unwrap_or_default().to_ascii_lowercase();
    let (kind, parameters) = stated.split_once(';').unwrap_or((&stated, ""));
    let unpacked = crate::coding::unpack_file(response.bytes(), MAX_JSON)
        .map_err(|cause| format!("the file is compressed with gzip, and {cause}"))?;
    let bytes = unpacked.as_deref().unwrap_or(response.bytes());
    // Files are often served as plain text or bytes, and only their names say what they are.
    let is_file =
        unpacked.is_some() || matches!(kind, "" | "text/plain" | "application/octet-stream");
    let name = response.url().path().trim_end_matches(".gz");
    let extension = name.rsplit('.').next().filter(|_| is_file);
    let is = |names: &[&str]| names.iter().any(|it| kind.contains(it) || extension == Some(it));
    let (format, json) = if response.status() == StatusCode::NO_CONTENT {
        ("JSON", array(&[]))
    } else if is(&["csv", "tsv", "tab-separated"]) {
        let charset = parameters.split_once("charset=").map(|(_, it)| it.trim_matches(['"', ' ']));
        let encoding = charset.and_then(|name| Encoding::for_label(name.as_bytes()));
        ("CSV", from_csv(bytes, encoding.unwrap_or(UTF_8)))
    } else if is(&["ndjson", "jsonl", "json-lines"]) {
        ("JSON Lines", from_lines(bytes))
    } else {
        let whole = paceline_json::parse(bytes).map(ToOwned::to_owned);
        let lines = || from_lines(bytes).ok().filter(|it| it.get().starts_with("[{"));
        ("JSON", whole.or_else(|cause| lines().ok_or(cause.into())))
    };
    json.map_err(|cause| {
        format!("HTTP {} did not bring {format}: {cause}", response.status().as_u16())
    })
}

fn array(records: &[&RawValue]) -> Result<Box<RawValue>, BoxError> {
    Ok(to_raw_value(records)?)
}

fn from_lines(bytes: &[u8]) -> Result<Box<RawValue>, BoxError> {
    let lines = bytes.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    array(&lines.map(paceline_json::parse).collect::<Result<Vec<_>, _>>()?)
}

/// Each row becomes an object of strings, under the names in the first.
fn from_csv(bytes: &[u8], encoding: &'static Encoding) -> Result<Box<RawValue>, BoxError> {
    let (text, encoding, is_garbled) = encoding.decode(bytes);
    if is_garbled {
        return Err(format!("it is not {} text", encoding.name()).into());
    }
    let reader =
        |delimiter| csv::ReaderBuilder::new().delimiter(delimiter).from_reader(text.as_bytes());
    let width = |delimiter: &u8| reader(*delimiter).headers().map_or(0, csv::StringRecord::len);
    let delimiter = DELIMITERS.into_iter().rev().max_by_key(width).unwrap_or(b',');
    let filled = |row: &csv::StringRecord| row.iter().filter(|it| !it.trim().is_empty()).count();
    // Empty columns pad a real header too, so it is measured against the rows below it.
    let below = reader(delimiter).into_records().take(SAMPLE_ROWS).flatten();
    let columns = below.map(|row| filled(&row)).max().unwrap_or(0);
    let mut reader = reader(delimiter);
    let header = reader.headers()?;
    let named = filled(header);
    if named * 2 < columns {
        let fault =
            format!("its first row names {named} of {columns} columns, so it may be a title");
        return Err(fault.into());
    }
    let (mut names, mut taken) = (Vec::new(), std::collections::HashSet::new());
    for (index, name) in header.iter().enumerate() {
        let name = if taken.insert(name) { name.into() } else { format!("{name}_{}", index + 1) };
        names.push(serde_json::to_string(&name)?);
    }
    let mut json = Vec::from(b"[");
    for (index, row) in reader.records().enumerate() {
        json.extend(if index == 0 { "{" } else { ",{" }.as_bytes());
        for (column, (name, cell)) in names.iter().zip(&row?).enumerate() {
            json.extend([if column == 0 { "" } else { "," }, name, ":"].concat().as_bytes());
            serde_json::to_writer(&mut json, cell)?;
        }
        json.push(b'}');
        if json.len() > MAX_JSON {
            return Err("its rows come to over 512 MiB".into());
        }
    }
    json.push(b']');
    Ok(RawValue::from_string(String::from_utf8(json)?)?)
}
