//! The JSON line that is printed for each line read.

use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use paceline::{Error, ErrorKind, Response, Secrets};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Ok,
    Rejected,
    Failed,
    Unknown,
    Unconfirmed,
    Unsent,
}

#[derive(Serialize)]
pub(super) struct Record {
    line: u64,
    pub(super) outcome: Outcome,
    status: Option<u16>,
    attempts: usize,
    body: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_encoding: Option<&'static str>,
    pub(super) error: Option<String>,
    #[serde(skip)]
    pub(super) is_masked: bool,
}

impl Record {
    /// For a line that drew no response.
    pub(super) fn bare(line: u64, outcome: Outcome, error: impl Into<String>) -> Self {
        Self {
            line,
            outcome,
            status: None,
            attempts: 0,
            body: None,
            body_encoding: None,
            error: Some(error.into()),
            is_masked: false,
        }
    }

    pub(super) fn of_response(
        line: u64,
        (outcome, error): (Outcome, Option<String>),
        response: &Response,
        secrets: &Secrets,
    ) -> Self {
        let record = Self {
            status: Some(response.status().as_u16()),
            attempts: response.attempts(),
            error: error.map(|why| secrets.mask(&why).into()),
            ..Self::bare(line, outcome, "")
        };
        record.with_body(response.bytes(), secrets)
    }

    pub(super) fn of_error(line: u64, outcome: Outcome, error: &Error) -> Self {
        let record = Self {
            status: error.status().map(|status| status.as_u16()),
            attempts: error.attempts().len(),
            ..Self::bare(line, outcome, error.to_string())
        };
        let masked = error.response().map(|response| response.body().as_ref());
        record.with_body(masked.unwrap_or_default(), &Secrets::default())
    }

    /// JSON is kept as it came, with its digits. Other text becomes a string.
    fn with_body(mut self, bytes: &[u8], secrets: &Secrets) -> Self {
        self.is_masked = secrets.mask_bytes(bytes) != bytes;
        self.body = match str::from_utf8(bytes) {
            Ok("") => None,
            Ok(text) => {
                let text = secrets.mask_data(text);
                let json = serde_json::from_str::<&RawValue>(&text).ok();
                // In valid JSON a line break can only be spacing.
                let one_line =
                    json.map(|json| RawValue::from_string(json.get().replace(['\n', '\r'], "")));
                one_line.unwrap_or_else(|| to_raw_value(&text)).ok()
            }
            Err(_) => {
                self.body_encoding = Some("base64");
                to_raw_value(&BASE64_STANDARD.encode(secrets.mask_bytes(bytes))).ok()
            }
        };
        self
    }
}

impl Outcome {
    pub(super) fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::UnknownOutcome => Self::Unknown,

            ErrorKind::Server | ErrorKind::Transport | ErrorKind::Deadline => Self::Failed,
            _ if error.is_transient() => Self::Failed,
            _ => Self::Rejected,
        }
    }
}

/// Writes records on a thread of its own, so that a slow reader does not stall requests in flight.
pub(super) fn start_writer() -> (mpsc::Sender<Record>, JoinHandle<io::Result<()>>) {
    let (sender, mut records) = mpsc::channel::<Record>(64);
    let write = move || {
        let mut output = BufWriter::new(io::stdout().lock());
        while let Some(record) = records.blocking_recv() {
            serde_json::to_writer(&mut output, &record)?;
            output.write_all(b"\n")?;
            if records.is_empty() {
                output.flush()?;
            }
        }
        output.flush()
    };
    (sender, tokio::task::spawn_blocking(write))
}
