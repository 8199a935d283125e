//! What the targets share. An input is text in parts, so that seeds are easy to write and read.

#[path = "../../crates/paceline-cli/src/curl_output.rs"]
mod curl_output;

use std::io::Write;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};

/// A fixed time, near the dates in the seeds.
pub fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_768_478_400)
}

/// The parts of an input, which form feeds divide.
pub fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|byte| *byte == b'\x0c')
}

/// A part that is an HTTP response.
pub fn response(part: &[u8]) -> Option<(StatusCode, HeaderMap, &[u8])> {
    curl_output::last_response(part).ok()
}

/// Reads these bytes as `import` reads a file.
pub fn read_as_file(bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(bytes).expect("room for it");
    paceline_jobs::fuzzing::file(file.path());
}
