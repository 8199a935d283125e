//! The lines of a file or a stream, each as a request.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use super::request::{self, Defaults};
use crate::JobError;
use crate::engine::item::Request;
use crate::error::Result;
use crate::sources::text::{TextFile, decode_stream};

const MAX_LINE: usize = 16 << 20;

/// Where the requests come from.
#[non_exhaustive]
pub enum Input {
    /// A file. If it is a regular one, the job has a journal and can carry on after a crash.
    File(PathBuf),
    /// A stream, which is read once.
    Stream(Box<dyn Read + Send>),
}

/// A line that is not blank.
pub(super) struct Line {
    pub(super) number: u64,
    pub(super) text: String,
    pub(super) request: Result<Request, String>,
}

pub(super) type Reader = Box<dyn Iterator<Item = Result<Line>> + Send>;

impl Input {
    /// Its lines, and the file if it can be read again.
    pub(super) fn open(
        self,
        encoding: Option<&str>,
        defaults: Defaults,
    ) -> Result<(Reader, Option<TextFile>)> {
        let stream: Box<dyn Read + Send> = match self {
            Self::Stream(stream) => stream,
            Self::File(path) => {
                let unreadable =
                    |cause| JobError::Input(format!("cannot read {}: {cause}", path.display()));
                let file = File::open(&path).map_err(unreadable)?;
                if file.metadata().map_err(unreadable)?.is_file() {
                    let text = TextFile::open(&path, encoding)?;
                    return Ok((read(text.reader()?, defaults), Some(text)));
                }
                Box::new(file)
            }
        };
        Ok((
            read(BufReader::with_capacity(64 << 10, decode_stream(stream, encoding)?), defaults),
            None,
        ))
    }
}

pub(super) fn read(mut input: impl BufRead + Send + 'static, defaults: Defaults) -> Reader {
    let mut number = 0;
    let mut next = move || -> io::Result<Option<Line>> {
        loop {
            let mut bytes = Vec::new();
            if (&mut input).take(MAX_LINE as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            if bytes.len() > MAX_LINE && !bytes.ends_with(b"\n") {
                input.skip_until(b'\n')?;
            }
            number += 1;
            if !bytes.trim_ascii().is_empty() {
                return Ok(Some(parse(number, &bytes, &defaults)));
            }
        }
    };
    let unreadable = |cause| JobError::Input(format!("cannot read the input: {cause}"));
    Box::new(std::iter::from_fn(move || next().map_err(unreadable).transpose()))
}

fn parse(number: u64, bytes: &[u8], defaults: &Defaults) -> Line {
    let text = match str::from_utf8(bytes) {
        _ if bytes.len() > MAX_LINE => Err("the line is over 16 MiB"),
        // Files that were joined together keep a byte-order mark at each seam.
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim()),
        Err(_) => Err("the line is not UTF-8; name its encoding with `encoding`"),
    };
    let request = text.map_err(Into::into).and_then(|text| request::parse(text, defaults));
    Line { number, text: text.unwrap_or_default().into(), request }
}
