//! The file that a job keeps beside its input or output, so that it can carry on without the
//! state directory. The first line gives its format and the name of the job's database.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::JobError;
use crate::error::{Result, in_file};

pub(crate) const EXTENSION: &str = "paceline";
const FORMAT: u32 = 2;

pub(crate) struct Sidecar {
    /// The name of the database that it was written from. A damaged file may have none.
    pub(crate) database: Option<String>,
    reader: BufReader<File>,
}

impl Sidecar {
    pub(crate) fn open(path: &Path) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let mut reader = BufReader::new(File::open(path).map_err(in_file(path))?);
        let mut first = Vec::new();
        (&mut reader).take(200).read_until(b'\n', &mut first).map_err(in_file(path))?;
        let first = String::from_utf8_lossy(&first);
        let database = match first.split_whitespace().collect::<Vec<_>>()[..] {
            ["paceline", format, name] if format.parse() == Ok(FORMAT) => Some(name.into()),
            ["paceline", format, ..] if format.parse().is_ok_and(|it: u32| it > FORMAT) => {
                let path = path.display();
                return Err(JobError::Journal(format!(
                    "{path} has format {format}; upgrade Paceline"
                )));
            }
            _ => None,
        };
        Ok(Some(Self { database, reader }))
    }

    /// The lines after the first, each with its line end.
    pub(crate) fn lines(mut self) -> impl Iterator<Item = io::Result<String>> {
        std::iter::from_fn(move || {
            let mut line = Vec::new();
            let read = self.reader.read_until(b'\n', &mut line);
            // Git or an editor may have changed the line ends.
            let text = String::from_utf8_lossy(&line).replace("\r\n", "\n");
            read.map(|length| (length > 0).then_some(text)).transpose()
        })
    }

    /// A new file with its first line, to be put in place once it is whole.
    pub(crate) fn draft(path: &Path, database: &str) -> Result<NamedTempFile> {
        let mut draft = crate::files::draft_beside(path)?;
        writeln!(draft, "paceline {FORMAT} {database}").map_err(in_file(path))?;
        Ok(draft)
    }
}
