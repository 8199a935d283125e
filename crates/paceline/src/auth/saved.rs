//! The file that keeps a rotated refresh token.
//!
//! It holds a byte for the format, a nonce, and JSON under ChaCha20-Poly1305. The key is a hash of
//! the refresh token that the user gives, so the file alone is of no use.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use paceline_storage::private;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Token;
use crate::BoxError;

const FORMAT: u8 = 1;
/// An access token with less life left than this is not worth taking over.
const MIN_LIFE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    pub(super) refresh_token: String,
    access_token: String,
    expires: Option<SystemTime>,
}

/// The right to read and replace one such file.
pub(super) struct SavedFile {
    path: PathBuf,
    key: LessSafeKey,
    _lock: File,
}

impl Saved {
    pub(super) fn new(refresh_token: &str, token: &Token) -> Self {
        Self {
            refresh_token: refresh_token.into(),
            access_token: token.value.expose_secret().into(),
            expires: token.lifetime.and_then(|life| SystemTime::now().checked_add(life)),
        }
    }

    /// The access token, unless it has run out.
    pub(super) fn token(&self) -> Option<Token> {
        let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
        let life = self.expires.map(left);
        life.is_none_or(|life| life >= MIN_LIFE).then(|| Token::new(&*self.access_token, life))
    }
}

impl SavedFile {
    /// Waits for any other process that has the file. It fails if the folder cannot be written,
    /// which is known before a refresh token is spent.
    pub(super) async fn lock(folder: &Path, first_token: &str) -> Result<Self, BoxError> {
        let hash =
            |purpose| Sha256::new().chain_update(purpose).chain_update(first_token).finalize();
        let path = folder.join(format!("oauth-{}.token", hex::encode(&hash("name")[..16])));
        let key = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &hash("key"))?);
        let locking = tokio::task::spawn_blocking(move || {
            let folder = paceline_storage::folder_of(&path);
            let lock = private::make_folder(folder)
                .and_then(|()| tempfile::tempfile_in(folder))
                .and_then(|_| private::open_file(&path.with_extension("lock")))
                .and_then(|lock| lock.lock().map(|()| lock));
            let lock = lock.map_err(|cause| cannot_save(&path, &cause))?;
            Ok(Self { path, key, _lock: lock })
        });
        locking.await?
    }

    pub(super) fn read(&self) -> Result<Option<Saved>, BoxError> {
        let mut bytes = match std::fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let mut open = || {
            let ([FORMAT, nonce @ ..], sealed) =
                bytes.split_first_chunk_mut::<{ 1 + NONCE_LEN }>()?
            else {
                return None;
            };
            let nonce = Nonce::assume_unique_for_key(*nonce);
            serde_json::from_slice(self.key.open_in_place(nonce, Aad::empty(), sealed).ok()?).ok()
        };
        let problem =
            "is damaged, or a later release wrote it; upgrade, or give a new refresh token";
        open().map(Some).ok_or_else(|| format!("{} {problem}", self.path.display()).into())
    }

    /// Returns once the file would survive a power cut.
    pub(super) fn write(&self, saved: &Saved) -> Result<(), BoxError> {
        let (mut nonce, mut sealed) = ([0; NONCE_LEN], serde_json::to_vec(saved)?);
        aws_lc_rs::rand::fill(&mut nonce)?;
        let unique = Nonce::assume_unique_for_key(nonce);
        self.key.seal_in_place_append_tag(unique, Aad::empty(), &mut sealed)?;
        let replace = || {
            let mut draft =
                tempfile::NamedTempFile::new_in(paceline_storage::folder_of(&self.path))?;
            draft.write_all(&[&[FORMAT][..], &nonce, &sealed].concat())?;
            draft.as_file().sync_data()?;
            draft.persist(&self.path)?;
            paceline_storage::sync_name(&self.path)
        };
        replace().map_err(|cause| cannot_save(&self.path, &cause))
    }
}

fn cannot_save(path: &Path, cause: &io::Error) -> BoxError {
    format!("a new refresh token cannot be saved in {}: {cause}", path.display()).into()
}
