//! A file as UTF-8 with plain line ends. No character is ever replaced silently.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::JobError;
use crate::error::{Result, at_line, in_file};

const CHUNK: u64 = 64 << 10;

pub(super) struct Source<'a> {
    pub(super) path: &'a Path,
    pub(super) encoding: &'static Encoding,
    pub(super) has_mark: bool,
}

impl<'a> Source<'a> {
    /// Settles the encoding, and checks the whole file against it.
    pub(super) fn open(path: &'a Path, label: Option<&str>) -> Result<Self> {
        let mut start = Vec::new();
        File::open(path)
            .and_then(|file| file.take(3).read_to_end(&mut start))
            .map_err(in_file(path))?;
        let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
        let unknown = || {
            JobError::Input(
                "--encoding takes a name such as utf-8, utf-16le or windows-1252".into(),
            )
        };
        let stated = label
            .map(|label| Encoding::for_label(label.as_bytes()).ok_or_else(unknown))
            .transpose()?;
        let mut source =
            Self { path, encoding: marked.or(stated).unwrap_or(UTF_8), has_mark: marked.is_some() };
        let mut damage = source.damage()?;
        // A file with as much sound UTF-8 as damage is a damaged UTF-8 file, not a legacy one.
        if damage.bad > damage.sound && marked.or(stated).is_none() {
            source.encoding = guess(path).map_err(in_file(path))?;
            damage = source.damage()?;
        }
        let name = source.encoding.name();
        let problem = |line| {
            at_line(
                line,
                format!(
                    "this is not valid {name} text; mend the line, or name the file's encoding with --encoding"
                ),
            )
        };
        damage.first_line.map_or(Ok(source), |line| Err(problem(line)))
    }

    pub(super) fn reader(&self) -> Result<impl BufRead + use<>> {
        let mut builder = DecodeReaderBytesBuilder::new();
        builder.encoding(Some(self.encoding).filter(|encoding| *encoding != UTF_8));
        let file = File::open(self.path).map_err(in_file(self.path))?;
        let decoded = builder.bom_override(true).utf8_passthru(true).strip_bom(true).build(file);
        Ok(BufReader::with_capacity(
            CHUNK as usize,
            PlainLineEnds { inner: decoded, after_return: false },
        ))
    }

    pub(super) fn start(&self, bytes: u64) -> Result<String> {
        let mut start = Vec::new();
        self.reader()?.take(bytes).read_to_end(&mut start).map_err(in_file(self.path))?;
        Ok(String::from_utf8_lossy(&start).into_owned())
    }

    fn damage(&self) -> Result<Damage> {
        let (mut reader, mut damage, mut line, mut bytes) =
            (self.reader()?, Damage::default(), 1, Vec::new());
        loop {
            bytes.clear();
            // Read on to the end of a character, so that none is cut in two.
            (&mut reader).take(CHUNK).read_until(b'\n', &mut bytes).map_err(in_file(self.path))?;
            while let Some(&byte @ 0x80..0xc0) =
                reader.fill_buf().map_err(in_file(self.path))?.first()
            {
                if bytes.len() < CHUNK as usize || bytes.len() > CHUNK as usize + 2 {
                    break;
                }
                bytes.push(byte);
                reader.consume(1);
            }
            if bytes.is_empty() {
                return Ok(damage);
            }
            let mut is_damaged = bytes.contains(&0);
            for chunk in bytes.utf8_chunks().filter(|_| !bytes.is_ascii()) {
                damage.sound += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
                damage.bad += usize::from(!chunk.invalid().is_empty());
                // The decoder writes this for bytes that mean nothing in the encoding.
                let is_replaced = self.encoding != UTF_8 && chunk.valid().contains('\u{fffd}');
                is_damaged |= is_replaced || !chunk.invalid().is_empty();
            }
            damage.first_line = damage.first_line.or(is_damaged.then_some(line));
            line += u64::from(bytes.ends_with(b"\n"));
        }
    }
}

#[derive(Default)]
struct Damage {
    /// Characters beyond ASCII that are valid UTF-8.
    sound: usize,
    bad: usize,
    first_line: Option<u64>,
}

fn guess(path: &Path) -> io::Result<&'static Encoding> {
    let (mut reader, mut detector) =
        (BufReader::new(File::open(path)?), EncodingDetector::new(Iso2022JpDetection::Deny));
    let (mut line, mut fed) = (Vec::new(), 0);
    // The detector is slow, and learns only from text beyond ASCII.
    while fed < 1 << 20 && (&mut reader).take(CHUNK).read_until(b'\n', &mut line)? > 0 {
        if !line.is_ascii() {
            detector.feed(&line, false);
            fed += line.len();
        }
        line.clear();
    }
    Ok(detector.guess(None, Utf8Detection::Deny))
}

/// Turns CRLF and a lone CR into LF.
struct PlainLineEnds<R> {
    inner: R,
    after_return: bool,
}

impl<R: Read> Read for PlainLineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.inner.read(buffer)?, 0);
            for index in 0..read {
                let byte = buffer[index];
                if !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
