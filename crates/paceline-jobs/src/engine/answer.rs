//! The JSON line that reports one request. It is saved without its line number, which may change.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use paceline::{Error, Response, Secrets};
use serde_json::value::RawValue;

use crate::engine::item::{ItemStatus, Outcome};
use crate::engine::ledger::Ledger;
use crate::error::{Result, in_file};

/// Ends an answer in which a credential was masked.
pub(crate) const MASKED: &str = r#","masked":true}"#;

/// What came back for a request.
pub(crate) enum Reply {
    None,
    Response(Box<Response>),
    Error(Error),
}

/// `label` is the line's own members, such as its id.
pub(crate) fn render(label: &str, outcome: &Outcome, reply: &Reply, secrets: &Secrets) -> String {
    let (status, attempts, body) = match reply {
        Reply::None => (None, 0, &[][..]),
        Reply::Response(it) => (Some(it.status()), it.attempts(), &it.bytes()[..]),
        Reply::Error(it) => {
            (it.status(), it.attempts().len(), it.response().map_or(&[][..], |it| it.body()))
        }
    };
    let name = match outcome.status {
        ItemStatus::Done => "ok",
        ItemStatus::Pending => "unsent",
        other => other.name(),
    };
    let status = status.as_ref().map_or("null", |status| status.as_str());
    let mut text = String::with_capacity(body.len() + 128);
    text +=
        &format!(r#"{label}"outcome":"{name}","status":{status},"attempts":{attempts},"body":"#);
    let is_masked = push_body(&mut text, body, secrets);
    text.extend([r#","error":"#, &quoted(&outcome.reason), if is_masked { MASKED } else { "}" }]);
    text
}

/// JSON is kept as it came, with its digits. Returns whether anything was masked.
fn push_body(text: &mut String, bytes: &[u8], secrets: &Secrets) -> bool {
    let Ok(plain) = str::from_utf8(bytes) else {
        let masked = secrets.mask_bytes(bytes);
        *text += &format!(r#""{}","body_encoding":"base64""#, BASE64_STANDARD.encode(&masked));
        return masked != bytes;
    };
    let masked = secrets.mask_data(plain);
    match serde_json::from_str::<&RawValue>(&masked) {
        // In valid JSON a line break can only be spacing.
        Ok(json) => text.extend(json.get().split(['\n', '\r'])),
        Err(_) => *text += &quoted(&Some(&masked).filter(|it| !it.is_empty())),
    }
    masked != plain
}

fn quoted(text: &impl serde::Serialize) -> String {
    serde_json::to_string(text).expect("it is text")
}

/// The answer of an item that has no response to show.
pub(crate) fn bare(label: &str, outcome: &Outcome) -> String {
    render(label, outcome, &Reply::None, &Secrets::default())
}

/// The answer that an earlier run saved, or as much of it as the journal's other copy knows.
pub(crate) fn saved(ledger: &Ledger, label: &str, outcome: &Outcome) -> Result<String> {
    let lost = outcome.answer.map(|_| "its answer was lost with the state directory".into());
    let known = || Outcome { reason: outcome.reason.clone().or(lost), ..outcome.clone() };
    Ok(ledger.answer(outcome.answer)?.unwrap_or_else(|| bare(label, &known())))
}

pub(crate) fn numbered(line: u64, answer: &str) -> String {
    format!("{{\"line\":{line},{answer}\n")
}

/// Takes back the answers that the state directory has lost, from the file that they were written to.
pub(crate) fn recover(ledger: &Ledger, path: &Path) -> Result<()> {
    let is_any_lost = "SELECT EXISTS (SELECT 1 FROM outcomes
        WHERE answer IS NOT NULL AND answer NOT IN (SELECT digest FROM answers))";
    if !path.is_file() || ledger.count(is_any_lost)? == 0 {
        return Ok(());
    }
    for line in BufReader::new(File::open(path).map_err(in_file(path))?).split(b'\n') {
        let line = line.map_err(in_file(path))?;
        if let Some((_, answer)) = String::from_utf8_lossy(&line).split_once(',') {
            ledger.add_answer(answer)?;
        }
    }
    Ok(())
}
