//! CSV and its kin, JSON files, and the lines that `send` reads.
#![no_main]

use paceline_jobs::send::{Input, Settings};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    paceline_fuzz::read_as_file(input);
    let lines = Input::Stream(Box::new(std::io::Cursor::new(input.to_vec())));
    drop(Settings::default().open(lines));
});
