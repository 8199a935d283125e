//! A store in a directory, with no locks, so that a frozen process holds nobody up.
//!
//! Each quota has a folder, with the state in a file named by a random token and an empty file
//! named `head.TOKEN.EXPIRY`. A writer saves its state under a new token and then renames the head
//! that it read. Only one rename of that name can succeed.

use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};
use std::{fmt, fs, thread};

use super::{Found, Write};
use paceline_storage::private::{make_folder, open_file};

/// Version 0.1.0 keeps another format in `quotas`, and the two may run side by side.
const FOLDER: &str = "quotas-2";
const SWEEP_EVERY_S: u64 = 60;
/// A file this old that no head names was left by a writer that died.
const ORPHAN_AGE: Duration = Duration::from_secs(10);

pub(super) struct Directory {
    root: PathBuf,
    swept_at: AtomicU64,
}

pub(super) struct Head {
    token: String,
    expires: u64,
}

impl Directory {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let root = std::path::absolute(path)?.join(FOLDER);
        make_folder(&root)?;
        tempfile::tempfile_in(&root)?;
        Ok(Self { root, swept_at: AtomicU64::new(0) })
    }

    pub(super) fn ids(&self) -> io::Result<Vec<String>> {
        Ok(names(&self.root)?.into_iter().filter(|name| !name.contains('.')).collect())
    }

    /// `None` if a writer got in between.
    pub(super) fn load(&self, id: &str) -> io::Result<Option<(Option<Head>, Found)>> {
        let folder = self.root.join(id);
        let head = Head::find(&folder)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let live = head.as_ref().filter(|head| head.expires > now.as_secs());
        let bytes = match live.map(|head| (head, fs::read(folder.join(&head.token)))) {
            Some((head, Err(error))) if error.kind() == ErrorKind::NotFound => {
                // A head that is still there has lost its state, as after a power cut.
                match folder.join(head.name()).exists() {
                    true => Vec::new(),
                    false => return Ok(None),
                }
            }
            Some((_, bytes)) => bytes?,
            None => Vec::new(),
        };
        Ok(Some((head, Found { bytes, now })))
    }

    /// Stores a state, and says whether the `head` that was loaded still stood.
    pub(super) fn swap(
        self: &Arc<Self>,
        id: &str,
        head: Option<Head>,
        (bytes, lifetime): Write,
    ) -> io::Result<bool> {
        let (folder, now) =
            (self.root.join(id), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        self.sweep_if_due(now.as_secs());
        let token = uuid::Uuid::new_v4().simple().to_string();
        let next = Head { token, expires: (now + lifetime).as_secs() + 1 };
        match head {
            Some(head) => replace(&folder, &head, &next, &bytes),
            None => self.create(&folder, &next, &bytes),
        }
    }

    /// A whole folder is renamed into place, which fails if one with files in it is there.
    fn create(&self, folder: &Path, head: &Head, bytes: &[u8]) -> io::Result<bool> {
        let draft = self.root.join(format!("draft.{}", head.token));
        make_folder(&draft)?;
        let saved = save(&draft.join(&head.token), bytes)
            .and_then(|()| save(&draft.join(head.name()), &[]));
        let Err(error) = saved.and_then(|()| fs::rename(&draft, folder)) else {
            return Ok(true);
        };
        let _ = fs::remove_dir_all(&draft);
        if !folder.is_dir() {
            return Err(error);
        }
        tidy(folder, 0)?;
        Ok(false)
    }

    fn sweep_if_due(self: &Arc<Self>, now: u64) {
        let is_due = |last: u64| (now.abs_diff(last) >= SWEEP_EVERY_S).then_some(now);
        if self.swept_at.fetch_update(Ordering::Relaxed, Ordering::Relaxed, is_due).is_ok() {
            let this = self.clone();
            // Whatever a sweep misses, the next one finds.
            let _ = thread::Builder::new().spawn(move || this.sweep(now));
        }
    }

    fn sweep(&self, now: u64) {
        for name in names(&self.root).unwrap_or_default() {
            let folder = self.root.join(&name);
            if !name.starts_with("draft.") {
                let _ = tidy(&folder, now);
            } else if is_old(&folder) {
                let _ = fs::remove_dir_all(folder);
            }
        }
    }
}

/// Returns whether `head` was still the head.
fn replace(folder: &Path, head: &Head, next: &Head, bytes: &[u8]) -> io::Result<bool> {
    let file = folder.join(&next.token);
    let result = save(&file, bytes)
        .and_then(|()| fs::rename(folder.join(head.name()), folder.join(next.name())));
    let _ = fs::remove_file(if result.is_ok() { folder.join(&head.token) } else { file });
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        other => other.map(|()| true),
    }
}

/// Removes a state that expired before `now`, what dead writers left, and then the folder if empty.
fn tidy(folder: &Path, now: u64) -> io::Result<()> {
    let head = Head::find(folder)?;
    if let Some(head) = head.as_ref().filter(|head| head.expires < now) {
        fs::remove_file(folder.join(head.name()))?;
        fs::remove_file(folder.join(&head.token))?;
    }
    for name in names(folder)? {
        let is_named = head.as_ref().is_some_and(|head| head.token == name);
        if Head::parse(&name).is_none() && !is_named && is_old(&folder.join(&name)) {
            let _ = fs::remove_file(folder.join(name));
        }
    }
    let _ = fs::remove_dir(folder);
    Ok(())
}

impl Head {
    fn find(folder: &Path) -> io::Result<Option<Self>> {
        Ok(names(folder)?.iter().find_map(|name| Self::parse(name)))
    }

    fn parse(name: &str) -> Option<Self> {
        let (token, expires) = name.strip_prefix("head.")?.split_once('.')?;
        Some(Self { token: token.into(), expires: expires.parse().ok()? })
    }

    fn name(&self) -> String {
        format!("head.{}.{}", self.token, self.expires)
    }
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => Ok(entries?.filter_map(|it| it.ok()?.file_name().into_string().ok()).collect()),
    }
}

fn is_old(path: &Path) -> bool {
    let modified = fs::metadata(path).and_then(|it| it.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ORPHAN_AGE))
}

fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    open_file(path)?.write_all(bytes)
}

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_one(directory: &Arc<Directory>, lifetime: Duration) -> u32 {
        let increment = |_| {
            let (head, found) = directory.load("ab").unwrap()?;
            let count = found.bytes.try_into().map_or(0, u32::from_le_bytes) + 1;
            directory
                .swap("ab", head, (count.to_le_bytes().to_vec(), lifetime))
                .unwrap()
                .then_some(count)
        };
        (0..100_000).find_map(increment).unwrap()
    }

    #[test]
    fn no_write_is_lost_in_a_race() {
        let path = tempfile::tempdir().unwrap();
        let directory = Arc::new(Directory::open(path.path()).unwrap());
        let hour = Duration::from_secs(3600);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..200).for_each(|_| _ = add_one(&directory, hour)));
            }
        });
        assert_eq!(add_one(&directory, hour), 1601);
        assert_eq!(names(&directory.root.join("ab")).unwrap().len(), 2);
    }

    #[test]
    fn an_expired_quota_is_swept_away_and_a_lost_state_starts_afresh() {
        let path = tempfile::tempdir().unwrap();
        let directory = Arc::new(Directory::open(path.path()).unwrap());
        let (minute, folder) = (Duration::from_secs(60), directory.root.join("ab"));
        add_one(&directory, minute);
        let head = Head::find(&folder).unwrap().unwrap();
        fs::remove_file(folder.join(&head.token)).unwrap();
        assert_eq!(add_one(&directory, minute), 1);
        directory.sweep(head.expires - 1);
        assert_eq!(directory.ids().unwrap(), ["ab"]);
        directory.sweep(head.expires + 60);
        assert!(directory.ids().unwrap().is_empty());
    }
}
