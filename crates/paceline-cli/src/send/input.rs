//! Reads the input on a thread of its own, a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use paceline_jobs::text::{TextFile, decode_stream};
use tokio::sync::mpsc;

use super::lines::Lines;
use super::request::Request;
use crate::exit::usage;

const LONGEST_LINE: usize = 16 << 20;

/// A line that is not blank.
pub(super) struct Line {
    pub(super) number: u64,
    pub(super) text: String,
    pub(super) request: Result<Request, String>,
}

pub(super) struct Input {
    pub(super) lines: mpsc::Receiver<io::Result<Line>>,
    /// How many lines are to be sent, once a file has been counted.
    pub(super) total: Arc<OnceLock<u64>>,
    /// It is a file that can be read again.
    pub(super) is_file: bool,
}

impl Input {
    pub(super) fn open(
        path: Option<&Path>,
        encoding: Option<&str>,
        chosen: &Lines,
    ) -> Result<Self> {
        let total = Arc::new(OnceLock::new());
        let mut is_file = false;
        let source: Box<dyn Read + Send> = match path {
            None => Box::new(decode_stream(io::stdin(), encoding).map_err(usage)?),
            Some(path) if path.to_str().is_some_and(|text| text.contains("://")) => {
                return Err(usage(
                    "send takes a file of requests, not a URL; try: echo URL | paceline send",
                ));
            }
            Some(path) => {
                let unreadable =
                    |cause: io::Error| usage(format!("cannot read {}: {cause}", path.display()));
                let file = File::open(path).map_err(unreadable)?;
                is_file = file.metadata()?.is_file() && !path.starts_with("/dev");
                if is_file {
                    let text = TextFile::open(path, encoding).map_err(usage)?;
                    if !text.encoding().starts_with("UTF") {
                        crate::progress::say(&format!(
                            "Reading {} as {}.",
                            path.display(),
                            text.encoding()
                        ));
                    }
                    let (again, total, chosen) = (text.reader()?, total.clone(), chosen.clone());
                    std::thread::spawn(move || total.set(count(again, &chosen)));
                    Box::new(text.reader()?)
                } else {
                    Box::new(decode_stream(file, encoding).map_err(usage)?)
                }
            }
        };
        let (sender, lines) = mpsc::channel(4);
        std::thread::spawn(move || {
            let mut lines = raw_lines(source).map(|line| line.map(parse));
            lines.try_for_each(|line| sender.blocking_send(line).ok())
        });
        Ok(Self { lines, total, is_file })
    }
}

fn count(file: impl Read, chosen: &Lines) -> u64 {
    let lines = raw_lines(file).map_while(Result::ok);
    lines.filter(|(number, _)| chosen.contains(*number)).count() as u64
}

fn raw_lines(source: impl Read) -> impl Iterator<Item = io::Result<(u64, Vec<u8>)>> {
    let mut reader = BufReader::with_capacity(64 << 10, source);
    let mut read_line = move || {
        let mut bytes = Vec::new();
        (&mut reader).take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut bytes)?;
        if bytes.len() > LONGEST_LINE && !bytes.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    };
    let lines = std::iter::from_fn(move || read_line().transpose());
    let numbered = (1..).zip(lines).map(|(number, line): (u64, io::Result<_>)| Ok((number, line?)));
    numbered.filter(|line| !line.as_ref().is_ok_and(|(_, bytes)| bytes.trim_ascii().is_empty()))
}

fn parse((number, bytes): (u64, Vec<u8>)) -> Line {
    let text = match bytes.len() > LONGEST_LINE {
        true => Err("the line is over 16 MiB"),
        false => String::from_utf8(bytes)
            .map_err(|_| "the line is not UTF-8; name its encoding with --encoding"),
    };
    // Files that were joined together keep a byte-order mark at each seam.
    let text = text.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned());
    let request = text.as_deref().map_err(|why| (*why).into()).and_then(Request::parse);
    Line { number, text: text.unwrap_or_default(), request }
}
