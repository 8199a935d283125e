//! Replacing and searching the files that a job leaves beside its input.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Result, in_file};

/// A file that will take the place of `path` once it is whole.
pub(crate) fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = paceline_storage::folder_of(path);
    tempfile::Builder::new().prefix(".paceline-").tempfile_in(folder).map_err(in_file(path))
}

/// Returns once the file would survive a power cut under its new name.
pub(crate) fn put_in_place(draft: NamedTempFile, path: &Path) -> Result<()> {
    draft.as_file().sync_data().map_err(in_file(path))?;
    draft.persist(path).map_err(in_file(path))?;
    paceline_storage::sync_name(path).map_err(in_file(path))
}

pub(crate) fn has_line(path: &Path, test: impl Fn(&str) -> bool) -> bool {
    let Some(file) = path.is_file().then(|| File::open(path).ok()).flatten() else {
        return false;
    };
    BufReader::new(file).lines().map_while(Result::ok).any(|line| test(&line))
}
