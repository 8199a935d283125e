//! A workbook's XML, within a zip file that is valid.
#![no_main]

use std::io::{Cursor, Write};

const NAMES: [&str; 6] = [
    "xl/worksheets/sheet1.xml",
    "xl/sharedStrings.xml",
    "xl/styles.xml",
    "xl/workbook.xml",
    "xl/_rels/workbook.xml.rels",
    "_rels/.rels",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, part) in NAMES.into_iter().zip(paceline_fuzz::parts(input)) {
        archive.start_file(name, stored).unwrap();
        archive.write_all(part).unwrap();
    }
    paceline_fuzz::read_as_file(archive.finish().unwrap().get_ref());
});
