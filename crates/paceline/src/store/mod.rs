//! Where shared quotas are kept. A store only reads a state, and replaces it if nobody else has.

mod directory;
#[cfg(feature = "redis")]
mod redis;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, io};

use paceline_core::sync::{Overview, SharedState};

use directory::Directory;

/// A store that takes longer over one step has failed.
const PATIENCE: Duration = Duration::from_secs(2);
/// So has one on which a change loses this many races in a row.
const MAX_LOSSES: u32 = 200;

/// A place in which processes keep the quotas that they share.
///
/// It is a directory, or with the `redis` feature a Valkey or Redis server.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path();
/// use paceline::{Pacer, Store};
///
/// let store = Store::directory(path)?;
/// let pacer = Pacer::builder().store(store.clone()).build()?;
/// assert!(store.quotas().await?.is_empty());
/// pacer.close().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    backend: Backend,
    is_failing: AtomicBool,
}

enum Backend {
    /// Nothing is shared. A pacer that is given this has no store.
    None,
    Directory(Arc<Directory>),
    #[cfg(feature = "redis")]
    Redis(Box<redis::Redis>),
}

/// A store could not be opened or used. It holds no password.
#[derive(Clone, Debug)]
pub struct StoreError {
    message: String,
    /// Waiting will not mend it.
    pub(crate) is_lasting: bool,
}

/// What a store holds for one quota.
struct Found {
    bytes: Vec<u8>,
    /// The store's own time.
    now: Duration,
}

/// A state to store, and how long to keep it.
pub(crate) type Write = (Vec<u8>, Duration);

/// Makes a result from a state and the store's time, with any state to store in its place.
pub(crate) trait Change {
    type Output;

    fn apply(&self, state: Option<SharedState>, now: Duration) -> (Self::Output, Option<Write>);
    /// The wait after a lost race.
    fn backoff(&self, losses: u32, took: Duration) -> Duration;
}

/// An operator's change, or with no function just a look.
struct Edit(Option<fn(&mut SharedState)>);

impl Store {
    /// The state directory, which the commands use too: `PACELINE_STATE_DIR`, or else the usual
    /// place for this user.
    pub fn state_dir() -> Option<PathBuf> {
        let chosen = std::env::var_os("PACELINE_STATE_DIR").filter(|path| !path.is_empty());
        let usual = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("paceline"));
        chosen.map(PathBuf::from).or_else(usual)
    }

    /// The store that `PACELINE_STORE` names, if it names one.
    pub fn name_in_env() -> Option<String> {
        std::env::var("PACELINE_STORE").ok().filter(|text| !text.is_empty())
    }

    /// Whether this is the store `none`, which shares nothing.
    pub fn is_none(&self) -> bool {
        matches!(self.0.backend, Backend::None)
    }

    /// The store that `PACELINE_STORE` names, or else the [state directory](Self::state_dir).
    pub fn from_env() -> Result<Self, StoreError> {
        match Self::name_in_env() {
            Some(text) => text.parse(),
            None => Self::directory(Self::state_dir().ok_or_else(|| {
                StoreError::lasting("there is no home directory; set PACELINE_STATE_DIR")
            })?),
        }
    }

    /// For processes on one machine. The directory is made if need be.
    pub fn directory(path: impl Into<PathBuf>) -> Result<Self, StoreError> {
        let path = path.into();
        let directory = Directory::open(&path).map_err(|cause| {
            StoreError::lasting(format!("cannot write to {}: {cause}", path.display()))
        })?;
        Ok(Self::of(Backend::Directory(Arc::new(directory))))
    }

    fn of(backend: Backend) -> Self {
        Self(Arc::new(Inner { backend, is_failing: AtomicBool::new(false) }))
    }

    /// Each quota in the store, by name, with its id.
    pub async fn quotas(&self) -> Result<Vec<(String, Overview)>, StoreError> {
        let ids = match &self.0.backend {
            Backend::None => Ok(Vec::new()),
            Backend::Directory(directory) => {
                let directory = directory.clone();
                blocking(move || Ok(directory.ids()?)).await
            }
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.ids().await,
        };
        let mut all = Vec::new();
        for id in ids.map_err(|error| self.named(error))? {
            if let Some(overview) = self.change(&id, &Edit(None)).await? {
                all.push((id, overview));
            }
        }
        all.sort_by(|a, b| (&a.1.name, &a.0).cmp(&(&b.1.name, &b.0)));
        Ok(all)
    }

    /// Ends a quota's pause for every process, and has its limits read afresh.
    pub async fn clear_pause(&self, id: &str) -> Result<(), StoreError> {
        self.change(id, &Edit(Some(SharedState::clear_pause))).await.map(drop)
    }

    /// The same, and drops what refusals have taught about the quota.
    pub async fn forget(&self, id: &str) -> Result<(), StoreError> {
        self.change(id, &Edit(Some(SharedState::forget))).await.map(drop)
    }

    /// Applies a change atomically. After an error it may or may not have been stored.
    pub(crate) async fn change<C: Change>(
        &self,
        id: &str,
        change: &C,
    ) -> Result<C::Output, StoreError> {
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(StoreError::lasting("that is not a quota's id"));
        }
        for losses in 0..MAX_LOSSES {
            let started = tokio::time::Instant::now();
            let attempt = within_patience(self.attempt(id, change)).await;
            if let Some(output) = attempt.map_err(|error| self.named(error))? {
                return Ok(output);
            }
            // A timer cannot wait for less than a millisecond.
            let wait = change.backoff(losses, started.elapsed());
            if wait >= Duration::from_micros(500) {
                tokio::time::sleep(wait).await;
            }
        }
        Err(self.named(StoreError::passing("too many processes are writing to it at once")))
    }

    /// `None` if another process wrote first.
    async fn attempt<C: Change>(
        &self,
        id: &str,
        change: &C,
    ) -> Result<Option<C::Output>, StoreError> {
        let decide = move |found: Found| -> Result<_, StoreError> {
            let state = SharedState::decode(&found.bytes).map_err(StoreError::passing)?;
            Ok(change.apply(state, found.now))
        };
        match &self.0.backend {
            Backend::None => Err(StoreError::lasting("it keeps no quotas")),
            Backend::Directory(directory) => {
                // Only the files are handled on another thread: on a busy machine, deciding there
                // took a core from the network for long enough to cost a tenth of the throughput.
                let (place, again) =
                    ((directory.clone(), id.to_owned()), (directory.clone(), id.to_owned()));
                let Some((head, found)) = blocking(move || Ok(place.0.load(&place.1)?)).await?
                else {
                    return Ok(None);
                };
                let (output, write) = decide(found)?;
                let is_stored = match write {
                    Some(write) => {
                        blocking(move || Ok(again.0.swap(&again.1, head, write)?)).await?
                    }
                    None => true,
                };
                Ok(is_stored.then_some(output))
            }
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.attempt(id, decide).await,
        }
    }

    /// Takes note of whether the store works, and says if that is news.
    pub(crate) fn turns(&self, is_failing: bool) -> bool {
        self.0.is_failing.swap(is_failing, Ordering::Relaxed) != is_failing
    }

    fn named(&self, error: StoreError) -> StoreError {
        StoreError { message: format!("the store at {self} failed: {error}"), ..error }
    }
}

impl FromStr for Store {
    type Err = StoreError;

    /// A `redis://` URL or one of its kin, `none`, or else the path of a directory.
    fn from_str(text: &str) -> Result<Self, StoreError> {
        match text.split_once("://") {
            None if text.eq_ignore_ascii_case("none") => Ok(Self::of(Backend::None)),
            // A server's address with the scheme left out must not become a directory.
            None if text
                .rsplit_once(':')
                .is_some_and(|(_, port)| port.starts_with(|c: char| c.is_ascii_digit()))
                || text.contains('@') =>
            {
                Err(StoreError::lasting("a server's address starts with redis:// or rediss://"))
            }
            None if !text.contains(std::path::is_separator)
                && !std::path::Path::new(text).is_dir() =>
            {
                Err(StoreError::lasting(
                    "a store is a redis:// URL or a directory; write a new one as ./NAME",
                ))
            }
            None => Self::directory(text),
            #[cfg(feature = "redis")]
            Some(_) => Ok(Self::of(Backend::Redis(Box::new(redis::Redis::new(text)?)))),
            #[cfg(not(feature = "redis"))]
            Some(_) => {
                Err(StoreError::lasting("a store on a server needs paceline's redis feature"))
            }
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.backend {
            Backend::None => f.write_str("none"),
            Backend::Directory(directory) => directory.fmt(f),
            #[cfg(feature = "redis")]
            Backend::Redis(redis) => redis.fmt(f),
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Store({self})")
    }
}

impl Change for Edit {
    type Output = Option<Overview>;

    fn apply(&self, state: Option<SharedState>, now: Duration) -> (Self::Output, Option<Write>) {
        let Some(mut state) = state else { return (None, None) };
        self.0.inspect(|edit| edit(&mut state));
        (Some(state.overview(now)), self.0.map(|_| (state.encode(), state.lifetime())))
    }

    fn backoff(&self, _: u32, took: Duration) -> Duration {
        took
    }
}

impl StoreError {
    fn passing(cause: impl fmt::Display) -> Self {
        Self { message: cause.to_string(), is_lasting: false }
    }

    fn lasting(cause: impl fmt::Display) -> Self {
        Self { message: cause.to_string(), is_lasting: true }
    }
}

impl From<io::Error> for StoreError {
    fn from(cause: io::Error) -> Self {
        Self::passing(cause)
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for StoreError {}

async fn within_patience<T>(
    step: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let late = |_| StoreError::passing(format!("no answer within {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, step).await.map_err(late)?
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::passing)?
}
