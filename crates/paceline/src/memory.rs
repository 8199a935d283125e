//! Keeps what refusals taught from one run to the next. It is only a hint, so a file that is
//! missing, old or damaged is passed over.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use paceline_core::Learned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    saved: SystemTime,
    learned: Learned,
}

fn path(directory: &Path, id: &str) -> PathBuf {
    directory.join(format!("{id}.learned.json"))
}

pub(crate) fn load(directory: &Path, id: &str) -> Option<Learned> {
    let stored: Stored = serde_json::from_slice(&std::fs::read(path(directory, id)).ok()?).ok()?;
    let is_fresh = stored.saved.elapsed().is_ok_and(|age| age < LIFETIME);
    (stored.format == FORMAT && is_fresh).then_some(stored.learned)
}

pub(crate) fn save(directory: &Path, id: &str, learned: Learned) -> io::Result<()> {
    std::fs::create_dir_all(directory)?;
    let file = tempfile::NamedTempFile::new_in(directory)?;
    let saved = SystemTime::now();
    serde_json::to_writer(&file, &Stored { format: FORMAT, saved, learned })?;
    file.persist(path(directory, id))?;
    Ok(())
}
