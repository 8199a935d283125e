//! Finds an export's checkpoint, and makes sure that the files there are this job's.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom};
use std::path::Path;

use paceline::Pacer;
use paceline_storage::private;

use super::file::{Lines, sidecar_of};
use super::{SCHEMA, Sink, of_another_url, source_of};
use crate::database::{Database, Facts, Lock, anchored};
use crate::digest::{authorship, digest};
use crate::engine::journal::sidecar::Sidecar;
use crate::error::{Result, bad_input, in_file};
use crate::export::Export;
use crate::export::checkpoint::Checkpoint;
use crate::export::index::Index;
use crate::files::partial_of;
use crate::lock_file::LockFile;
use crate::stored::format_1;

pub(super) fn open(
    export: &Export,
    pacer: &Pacer,
    source: String,
) -> Result<(Box<dyn Sink>, Checkpoint)> {
    let output = anchored(&export.output)?;
    let lock = LockFile::beside(&sidecar_of(&output))?;
    let (database, saved) = find_checkpoint(&export.state_dir, &output)?;
    let index = Index::create(&database.connection, "")?;
    let in_format_1 = || {
        let secrets = pacer.secrets_with(&export.url, &export.paging.headers);
        source_of(export, &format_1::masked_url(&export.url, &secrets))
    };
    let is_same_source = |saved: &Checkpoint| {
        saved.source == source || (saved.account.is_none() && saved.source == in_format_1())
    };

    // A CSV file is made from a copy of the records in the state directory.
    let (spool, partial) = (database.lock.path.with_extension("jsonl"), partial_of(&output));
    let was_csv = spool.exists();
    let is_replaced = |saved: &Checkpoint| {
        let is_under_way = saved.list.runs == 0 || partial.exists();
        is_under_way && saved.replaces.is_some() && saved.replaces == authorship(&output)
    };
    let is_replacing = saved.as_ref().is_some_and(|it| it.replaces.is_some() && it.list.runs == 0);
    let mut keeps_earlier = saved.as_ref().is_some_and(is_replaced);
    let own = [&output, &partial].into_iter().skip(keeps_earlier.into());
    let existing: Vec<_> = own.filter(|path| path.exists()).collect();
    let lines_path = if was_csv { &spool } else { existing.first().copied().unwrap_or(&partial) };
    let is_intact = saved.as_ref().is_some_and(|saved| saved.matches(lines_path));
    if let Some(path) = existing.first() {
        let is_ours = match was_csv {
            true => database.connection.fact(&authorship(path).unwrap_or_default())?.is_some(),
            // An unfinished replacement has its lines in the partial file, never in the output.
            false if is_replacing && **path == output => false,
            false => is_intact && existing.len() == 1,
        };
        if !is_ours {
            let problem = "exists, and is left alone; move it away, or choose another output. Paceline adds only to a file that this export wrote, that is unchanged since, and whose progress it still has";
            return Err(bad_input(format!("{} {problem}", path.display())));
        }
    }
    // A finished output that has been moved away means a fresh export.
    let saved = saved
        .filter(|it| is_intact && !export.restart && (!existing.is_empty() || it.list.runs == 0));
    if saved.as_ref().is_some_and(|saved| !is_same_source(saved) && saved.list.records > 0) {
        return Err(of_another_url(&output));
    }
    let (checkpoint, path) = match saved.filter(is_same_source) {
        Some(saved) => (Checkpoint { source, ..saved }, lines_path.clone()),
        None => {
            for stale in [&partial, &spool].into_iter().filter(|path| path.exists()) {
                std::fs::remove_file(stale).map_err(in_file(stale))?;
            }
            // Saved before the file is made, so that the file is known to be ours.
            let replaces = authorship(&output);
            keeps_earlier = replaces.is_some();
            let mut fresh = Checkpoint { replaces, ..Checkpoint::start(source) };
            database.connection.execute_batch("BEGIN")?;
            index.clear(&database.connection)?;
            fresh.save(&database, &sidecar_of(&output))?;
            (fresh, if export.csv { spool } else { partial })
        }
    };
    // Parents' lists that were saved with another checkpoint may claim records that this one lacks.
    if checkpoint.basis.is_none() {
        index.clear_lists(&database.connection)?;
    }
    let (is_csv, length) = (export.csv, checkpoint.length);
    let file = BufWriter::new(open_lines(&path, is_csv, length).map_err(in_file(&path))?);
    let lines =
        Lines { database, index, output, is_csv, keeps_earlier, path, file, length, _lock: lock };
    Ok((Box::new(lines), checkpoint))
}

/// The later of the checkpoint's two copies, and a database that is fit to go with it.
fn find_checkpoint(state_dir: &Path, output: &Path) -> Result<(Database, Option<Checkpoint>)> {
    let name = format!("export-{}", digest([output.as_os_str().as_encoded_bytes()]));
    let (lock, sidecar) = (Lock::take(state_dir, &name)?, Sidecar::open(&sidecar_of(output))?);
    sidecar
        .iter()
        .flat_map(|it| &it.database)
        .filter(|name| name.starts_with("export-"))
        .try_for_each(|name| lock.inherit(name))?;
    let mut database = Database::open(lock, &SCHEMA)?;
    let stored = Checkpoint::stored_in(&database);
    if database.is_damaged {
        database = database.renew(&SCHEMA)?;
    }
    // Records are looked up by hash, all over the file, so a larger cache pays.
    database.connection.execute_batch("PRAGMA cache_size = -24000")?;
    let is_later =
        |beside: &Checkpoint| stored.as_ref().is_none_or(|it| beside.revision > it.revision);
    // With no basis, the table of seen records is made again from the output.
    let beside = sidecar.and_then(Checkpoint::beside_output).filter(is_later);
    Ok((database, beside.map(|beside| Checkpoint { basis: None, ..beside }).or(stored)))
}

fn open_lines(path: &Path, is_spool: bool, length: u64) -> std::io::Result<File> {
    let mut lines = match is_spool {
        true => private::open_file(path)?,
        false => File::options().create(true).write(true).truncate(false).open(path)?,
    };
    if lines.metadata()?.len() > length {
        lines.set_len(length)?;
    }
    lines.seek(SeekFrom::End(0))?;
    paceline_storage::sync_name(path).map(|()| lines)
}
