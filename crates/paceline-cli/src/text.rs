//! Bytes into text: UTF-8, or whatever a byte-order mark says.

use std::io::{self, Read};
use std::path::Path;

/// All of the input, unless it is longer than `most` bytes.
pub(crate) fn read_all(input: impl Read, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    paceline_jobs::decode_stream(input, None)
        .map_err(io::Error::other)?
        .take(most as u64 + 1)
        .read_to_end(&mut bytes)?;
    match bytes.len() > most {
        true => Err(io::Error::other(format!("it is over {} MiB", most >> 20))),
        false => Ok(bytes),
    }
}

pub(crate) fn read_file(path: &Path, most: usize) -> io::Result<String> {
    let bytes = read_all(std::fs::File::open(path)?, most)?;
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))
}
