//! The quotas that a program's requests share.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use http::HeaderMap;
use paceline_core::{Classifier, Limit, PermitRequest, RequestParts};
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use crate::caller_retry::Memory;
use crate::config::Config;
use crate::queue::QuotaQueue;
use crate::target::Target;
use crate::{Profile, QuotaStatus, Secrets, account};

/// When there are this many quotas, the idler half is dropped.
const MAX_QUOTAS: usize = 4096;

/// Paces requests. Clones share their quotas: one for each origin and credential.
///
/// ```
/// let pacer = paceline::Pacer::new();
/// let layer = pacer.layer();
/// assert!(pacer.status().is_empty());
/// ```
#[derive(Clone)]
pub struct Pacer(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) config: Config,
    queues: RwLock<Queues>,
    pub(crate) hasher: RandomState,
    pub(crate) retries: Memory,
    stopped: AtomicBool,
    repeated_model_calls: AtomicU64,
    room: Arc<Semaphore>,
    /// The user's limits that no request has fallen under yet.
    unused_limits: RwLock<Vec<Limit>>,
}

#[derive(Default)]
struct Queues {
    by_key: HashMap<u64, Arc<QuotaQueue>>,
    sweep_at: usize,
    /// Refusals on quotas that have been dropped.
    past_refusals: u64,
}

impl Pacer {
    /// A pacer with the default settings.
    pub fn new() -> Self {
        Self::with_config(Config::default())
    }

    pub(crate) fn with_config(config: Config) -> Self {
        Self(Arc::new(Shared {
            room: Arc::new(Semaphore::new(
                config.max_queue.unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS),
            )),
            unused_limits: RwLock::new(config.settings.limits.clone()),
            config,
            queues: RwLock::default(),
            hasher: RandomState::new(),
            retries: Memory::default(),
            stopped: AtomicBool::new(false),
            repeated_model_calls: AtomicU64::new(0),
        }))
    }

    /// Each quota that has been used.
    pub fn status(&self) -> Vec<QuotaStatus> {
        let mut all: Vec<_> = self.queues().iter().map(|queue| queue.status()).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// How many responses have been refusals, over all quotas.
    pub fn refusals(&self) -> u64 {
        let queues = self.0.queues.read();
        queues.past_refusals
            + queues.by_key.values().map(|queue| queue.status().refusals).sum::<u64>()
    }

    /// How often a call to a model was made again after an attempt that may have been paid for.
    pub fn repeated_model_calls(&self) -> u64 {
        self.0.repeated_model_calls.load(Ordering::Relaxed)
    }

    #[doc(hidden)]
    pub fn count_repeated_model_call(&self) {
        self.0.repeated_model_calls.fetch_add(1, Ordering::Relaxed);
    }

    /// The stated limits whose `for` or `per` has fitted no request so far, as when one is misspelt.
    pub fn unused_limits(&self) -> Vec<Limit> {
        self.0.unused_limits.read().clone()
    }

    pub(crate) fn note_limits_used(&self, request: RequestParts) {
        if !self.0.unused_limits.read().is_empty() {
            self.0.unused_limits.write().retain(|limit| !Classifier::applies(limit, request));
        }
    }

    /// The most requests that may be in flight on any one quota just now.
    pub fn concurrency(&self) -> usize {
        let queues = self.0.queues.read();
        queues
            .by_key
            .values()
            .map(|queue| queue.concurrency())
            .max()
            .unwrap_or(self.0.config.concurrency().0)
    }

    /// Whether some requests wait for a limit, while others could go if they were made.
    pub fn is_held_by_limit(&self) -> bool {
        self.0.queues.read().by_key.values().any(|queue| queue.is_held_by_limit())
    }

    /// A number that is the same for requests that wait in one line, and how many are in this
    /// request's line now. With it a job can read ahead, past the requests of a spent scope.
    pub fn line_for(
        &self,
        method: &http::Method,
        url: &url::Url,
        headers: &HeaderMap,
        body: &[u8],
    ) -> (u64, usize) {
        let target = Target::of_url(url);
        let queue = self.queue(&target, headers);
        let class = queue.classifier.classify(RequestParts {
            method,
            path: target.path,
            query: target.query,
            headers,
            body,
            length: body.len() as u64,
        });
        let priority = self.0.config.settings.priority.unwrap_or_default();
        let (lane, waiting) =
            queue.lane_for(&PermitRequest { scope: class.scope, priority, ..Default::default() });
        (self.0.hasher.hash_one(lane), waiting)
    }

    /// Ends every pause and finds the limits out afresh, as when a plan has been raised.
    pub fn clear_pause(&self) {
        self.queues().iter().for_each(|queue| queue.clear_pause());
    }

    /// Lets attempts in flight finish, and fails every other call with
    /// [`Stopped`](crate::ErrorKind::Stopped), now and from now on.
    pub fn stop(&self) {
        self.0.stopped.store(true, Ordering::SeqCst);
        self.queues().iter().for_each(|queue| queue.stop());
    }

    /// Tells the [store](crate::Builder::store), if there is one, all that has happened, and gives back
    /// what was borrowed. Call it once the last request has ended. Without it, other processes may
    /// wait up to 3 s after this one ends. It also writes out the [record](crate::Builder::record).
    pub async fn close(&self) {
        self.0.retries.finish().await;
        for bound in &self.0.config.auths {
            bound.auth.finish().await;
        }
        let queues = self.queues();
        let closings: Vec<_> = queues.iter().map(|queue| queue.close()).collect();
        for closing in closings {
            closing.await;
        }
        if let Some(recorder) = self.0.config.recorder.clone() {
            let _ = tokio::task::spawn_blocking(move || recorder.flush()).await;
        }
    }

    /// The secrets that this pacer was given, for masking text of your own.
    pub fn secrets(&self) -> &Secrets {
        &self.0.config.secrets
    }

    /// Those, and the secrets in one request's URL and headers.
    pub fn secrets_with(&self, url: &str, headers: &HeaderMap) -> Secrets {
        let (mut secrets, profile) =
            (self.secrets().clone(), self.0.config.settings.profile.as_ref());
        secrets.add_url_under(url, profile);
        secrets.add_headers_under(headers, &profile.cloned().unwrap_or_default());
        secrets
    }

    /// The longest stop that a call sits through.
    pub fn max_wait(&self) -> Duration {
        self.0.config.max_wait()
    }

    /// How long the server may stay silent, if that was stated.
    #[doc(hidden)]
    pub fn timeout(&self) -> Option<Duration> {
        self.0.config.settings.timeout
    }

    /// The profile that applies to a host.
    pub fn profile(&self, host: &str) -> Profile {
        self.0.config.settings.profile.clone().unwrap_or_else(|| Profile::for_host(host))
    }

    /// How long a host honours an idempotency key on this method, if it is known to.
    pub fn key_lifetime(&self, host: &str, method: &http::Method) -> Option<Duration> {
        Some(self.0.config.key_promise(&self.profile(host), method, false)?.lifetime)
    }

    fn queues(&self) -> Vec<Arc<QuotaQueue>> {
        self.0.queues.read().by_key.values().cloned().collect()
    }

    /// The quota that a request spends.
    pub(crate) fn queue(&self, target: &Target, headers: &HeaderMap) -> Arc<QuotaQueue> {
        let config = &self.0.config;
        let own = account::identity(headers, target.query);
        let key = match config.settings.quota {
            Some(_) => 0,
            None => self.0.hasher.hash_one((target.scheme, target.host, target.port, &own)),
        };
        if let Some(queue) = self.0.queues.read().by_key.get(&key) {
            return queue.clone();
        }
        let mut queues = self.0.queues.write();
        queues.drop_idle();
        let queue = queues.by_key.entry(key).or_insert_with(|| self.open_queue(target, &own));
        if self.0.stopped.load(Ordering::SeqCst) {
            queue.stop();
        }
        queue.clone()
    }

    fn open_queue(&self, target: &Target, own: &[u8]) -> Arc<QuotaQueue> {
        let config = &self.0.config;
        let name = config.settings.quota.clone().unwrap_or_else(|| target.to_string());
        let mut digest = Sha256::new().chain_update(&name).chain_update([0]);
        if config.settings.quota.is_none() {
            let bound = config.credentials.iter().filter(|it| target.is_at(&it.origin));
            bound.for_each(|it| digest.update(account::of_authorization(it.value.as_bytes())));
            // With no token yet, nothing shows whose it is, so it shares with nobody.
            let bound = config.auths.iter().filter(|it| target.is_at(&it.origin));
            bound.for_each(|it| {
                digest.update(it.account.get_or_init(|| uuid::Uuid::new_v4().into()))
            });
            digest.update(own);
        }
        let id = hex::encode(&digest.finalize()[..16]);
        let profile = self.profile(target.host);
        QuotaQueue::new(
            (id, config.secrets.mask(&name).into_owned()),
            profile,
            config,
            self.0.room.clone(),
        )
    }
}

impl Queues {
    fn drop_idle(&mut self) {
        if self.by_key.len() < self.sweep_at.max(MAX_QUOTAS) {
            return;
        }
        let unused = self.by_key.iter().filter(|(_, queue)| Arc::strong_count(queue) == 1);
        let mut idle: Vec<_> = unused.map(|(key, queue)| (queue.worth_keeping(), *key)).collect();
        idle.sort_unstable();
        for (_, key) in idle.into_iter().take(self.by_key.len() - MAX_QUOTAS / 2) {
            self.past_refusals +=
                self.by_key.remove(&key).map_or(0, |queue| queue.status().refusals);
        }
        self.sweep_at = 2 * self.by_key.len();
    }
}

impl Default for Pacer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Pacer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pacer").finish_non_exhaustive()
    }
}
