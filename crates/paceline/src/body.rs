//! A request body that can be sent again, byte for byte, in bounded memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::BoxError;

/// A body up to this size is kept in memory, and a larger one in a temporary file.
const IN_MEMORY: usize = 256 * 1024;
/// Once kept bodies come to this much, all but the smallest go to files too.
const MEMORY_BUDGET: usize = 64 << 20;
const SMALL: usize = 2048;

static KEPT: AtomicUsize = AtomicUsize::new(0);

/// A body that counts against the budget for as long as it lives.
struct Kept(BytesMut);

impl AsRef<[u8]> for Kept {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT.fetch_sub(self.0.capacity(), Ordering::Relaxed);
    }
}
/// The most that is written to a temporary file.
const MAX_SPOOL: u64 = 4 << 30;
const CHUNK: u64 = 128 * 1024;
/// JSON in a file is read for its model and cost up to this size, which no model API takes more than.
const MAX_JSON: u64 = 64 << 20;

/// So that little memory goes to reading them, however many wait.
static JSON_READERS: Semaphore = Semaphore::const_new(2);

/// A file's JSON, while it is read for its model and cost.
pub(crate) struct FileJson {
    bytes: Vec<u8>,
    _reader: SemaphorePermit<'static>,
}

impl std::ops::Deref for FileJson {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A request body. Bytes and files are replayed on a retry; a stream is sent once.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// use paceline::Body;
///
/// let text = Body::from("hello");
/// let upload = Body::file("Cargo.toml")?;
/// # Ok(()) }
/// ```
#[derive(Default)]
pub struct Body(Kind);

enum Kind {
    Bytes(Bytes),
    File(Reader),
    /// The lock only makes the stream `Sync`, which HTTP clients ask of a body.
    Once(Option<Mutex<UnsyncBoxBody<Bytes, BoxError>>>, Arc<AtomicU64>),
}

struct Reader {
    source: Arc<Source>,
    offset: u64,
    reading: Option<JoinHandle<io::Result<Bytes>>>,
}

struct Source {
    file: Mutex<File>,
    length: u64,
    modified: Option<SystemTime>,
    chunks_read: AtomicU64,
    /// Known for a stream that was written to it.
    digest: Option<[u8; 32]>,
}

impl Default for Kind {
    fn default() -> Self {
        Self::Bytes(Bytes::new())
    }
}

impl Body {
    /// A file's contents, read afresh for each attempt. If the file changes, the call fails.
    pub fn file(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::of_file(File::open(path)?, None)
    }

    /// A stream that is sent as it comes, so its request is never retried.
    pub fn once<B>(stream: B) -> Self
    where
        B: http_body::Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let to_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
        let stream = stream.map_frame(move |frame| frame.map_data(to_bytes)).map_err(Into::into);
        Self(Kind::Once(Some(Mutex::new(stream.boxed_unsync())), Arc::default()))
    }

    /// Reads a stream to its end so that it can be replayed: into memory up to 256 KiB, then into
    /// a temporary file with no name, up to 4 GiB.
    pub async fn spool<B>(stream: B) -> Result<Self, BoxError>
    where
        B: http_body::Body,
        B::Error: Into<BoxError>,
    {
        let too_large = || "the body is over 4 GiB, too large to keep for a retry".into();
        if stream.size_hint().lower() > MAX_SPOOL {
            return Err(too_large());
        }
        let mut stream = pin!(stream);
        let (mut buffer, mut file, mut written) = (BytesMut::new(), None, 0);
        loop {
            match stream.frame().await {
                Some(frame) => {
                    frame.map_err(Into::into)?.into_data().map_or((), |data| buffer.put(data))
                }
                None => break,
            }
            if buffer.len() > IN_MEMORY {
                written += buffer.len() as u64;
                if written > MAX_SPOOL {
                    return Err(too_large());
                }
                file = Some(append(file, buffer.split().freeze()).await.map_err(SpoolError)?);
            }
        }
        match file {
            None if buffer.len() <= SMALL => Ok(buffer.freeze().into()),
            None if KEPT.load(Ordering::Relaxed) < MEMORY_BUDGET => {
                KEPT.fetch_add(buffer.capacity(), Ordering::Relaxed);
                Ok(Bytes::from_owner(Kept(buffer)).into())
            }
            file => {
                let spool = append(file, buffer.freeze()).await.map_err(SpoolError)?;
                Ok(Self::of_file(spool.file, Some(spool.digest.finalize().into()))?)
            }
        }
    }

    fn of_file(file: File, digest: Option<[u8; 32]>) -> io::Result<Self> {
        let facts = file.metadata()?;
        if !facts.is_file() {
            return Err(io::Error::other("a body must be a regular file to be replayed"));
        }
        Ok(Self::reading(Arc::new(Source {
            file: Mutex::new(file),
            length: facts.len(),
            modified: facts.modified().ok(),
            chunks_read: AtomicU64::new(0),
            digest,
        })))
    }

    fn reading(source: Arc<Source>) -> Self {
        Self(Kind::File(Reader { source, offset: 0, reading: None }))
    }

    /// The body for the next attempt. A stream is handed over, so it is there only the first time.
    pub(crate) fn next_attempt(&mut self) -> Self {
        match &mut self.0 {
            Kind::Bytes(bytes) => bytes.clone().into(),
            Kind::File(reader) => Self::reading(reader.source.clone()),
            Kind::Once(stream, frames) => Self(Kind::Once(stream.take(), frames.clone())),
        }
    }

    /// Why the body cannot be sent any more, if it cannot.
    pub(crate) fn spent(&self) -> Option<&'static str> {
        match &self.0 {
            Kind::Once(None, _) => Some("its body is a stream that can be sent only once"),
            Kind::File(reader) if reader.source.has_changed() => Some("its file has changed"),
            _ => None,
        }
    }

    /// Its bytes, if they are at hand.
    pub(crate) fn whole(&self) -> Option<&[u8]> {
        if let Kind::Bytes(bytes) = &self.0 { Some(bytes) } else { None }
    }

    /// Bytes that no other body has: its own, or a digest of them.
    pub(crate) fn identity(&self) -> Option<&[u8]> {
        match &self.0 {
            Kind::Bytes(bytes) => Some(bytes),
            Kind::File(reader) => Some(reader.source.digest.as_ref()?),
            Kind::Once(..) => None,
        }
    }

    pub(crate) fn is_file(&self) -> bool {
        matches!(self.0, Kind::File(_))
    }

    /// Its bytes, if they are a JSON object in a file. A file that cannot be read fails later, as
    /// it is sent.
    pub(crate) async fn read_json(&self) -> Option<FileJson> {
        let Kind::File(Reader { source, .. }) = &self.0 else { return None };
        let source = Some(source.clone()).filter(|source| source.length <= MAX_JSON)?;
        let _reader = JSON_READERS.acquire().await.ok()?;
        let read = move || {
            let mut bytes = Vec::from(source.read(0).ok()?);
            bytes.trim_ascii_start().first().filter(|first| **first == b'{')?;
            while (bytes.len() as u64) < source.length {
                bytes.extend_from_slice(&source.read(bytes.len() as u64).ok()?);
            }
            Some(bytes)
        };
        Some(FileJson { bytes: spawn_blocking(read).await.ok()??, _reader })
    }

    /// What tells it from another body: its length, and its bytes if they are at hand.
    pub(crate) fn fingerprint(&self) -> (u64, &[u8]) {
        (http_body::Body::size_hint(self).lower(), self.whole().unwrap_or_default())
    }

    /// A number that grows while an attempt is uploading.
    pub(crate) fn progress(&self) -> u64 {
        match &self.0 {
            Kind::Bytes(_) => 0,
            Kind::File(reader) => reader.source.chunks_read.load(Ordering::Relaxed),
            Kind::Once(_, frames) => frames.load(Ordering::Relaxed),
        }
    }

    #[cfg(feature = "middleware")]
    pub(crate) fn into_reqwest(self) -> Option<reqwest::Body> {
        match self.0 {
            Kind::Bytes(bytes) => (!bytes.is_empty()).then(|| bytes.into()),
            _ => Some(reqwest::Body::wrap(self)),
        }
    }
}

/// The temporary file failed, which is no fault of the body.
#[derive(Debug, thiserror::Error)]
#[error("the body could not be kept in a temporary file: {0}")]
pub(crate) struct SpoolError(io::Error);

/// A temporary file, while a stream is written to it.
struct Spool {
    file: File,
    digest: Sha256,
}

async fn append(spool: Option<Box<Spool>>, bytes: Bytes) -> io::Result<Box<Spool>> {
    let write = move || {
        let mut spool = match spool {
            Some(spool) => spool,
            None => Box::new(Spool { file: tempfile::tempfile()?, digest: Sha256::new() }),
        };
        spool.digest.update(&bytes);
        spool.file.write_all(&bytes)?;
        Ok(spool)
    };
    spawn_blocking(write).await?
}

impl Source {
    fn has_changed(&self) -> bool {
        let facts = self.file.lock().metadata();
        !facts
            .is_ok_and(|facts| facts.len() == self.length && facts.modified().ok() == self.modified)
    }

    fn read(&self, offset: u64) -> io::Result<Bytes> {
        let mut chunk = vec![0; CHUNK.min(self.length - offset) as usize];
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut chunk)?;
        drop(file);
        self.chunks_read.fetch_add(1, Ordering::Relaxed);
        match self.has_changed() {
            true => Err(io::Error::other("the file changed while it was being sent")),
            false => Ok(chunk.into()),
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let bytes = match &mut self.0 {
            Kind::Bytes(bytes) => std::mem::take(bytes),
            Kind::File(Reader { source, offset, reading }) => {
                let start = || {
                    let (source, offset) = (source.clone(), *offset);
                    spawn_blocking(move || source.read(offset))
                };
                let read = ready!(Pin::new(reading.get_or_insert_with(start)).poll(cx));
                *reading = None;
                let chunk = read??;
                *offset += chunk.len() as u64;
                chunk
            }
            Kind::Once(None, _) => return Poll::Ready(None),
            Kind::Once(Some(stream), frames) => {
                let frame = ready!(Pin::new(stream.get_mut()).poll_frame(cx));
                frames.fetch_add(1, Ordering::Relaxed);
                return Poll::Ready(frame);
            }
        };
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Bytes(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::File(reader) => SizeHint::with_exact(reader.source.length - reader.offset),
            Kind::Once(stream, _) => {
                stream.as_ref().map_or(SizeHint::with_exact(0), |s| s.lock().size_hint())
            }
        }
    }
}

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self(Kind::Bytes(bytes))
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl From<&'static str> for Body {
    fn from(text: &'static str) -> Self {
        Bytes::from(text).into()
    }
}
