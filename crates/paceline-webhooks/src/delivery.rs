//! Hands stored events on, at least once each.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use http_body_util::{BodyExt, Limited};
use paceline::{Connections, Profile};
use paceline_core::Signal;
use tokio::task::JoinSet;

use crate::print::Printer;
use crate::{Inbox, State, Stored};

/// How soon a retry, a replay or a catch-up by another process is noticed.
pub(crate) const POLL: Duration = Duration::from_millis(200);
const PRUNE_EVERY: Duration = Duration::from_secs(2);
const MAX_BACKOFF_S: f64 = 300.0;
const MAX_HINT: Duration = Duration::from_secs(3600);

/// Where events go.
#[non_exhaustive]
pub enum Destination {
    /// One JSON line for each, on standard output.
    Stdout,
    /// A POST of the raw bytes. Any 2xx is success.
    Url {
        /// The handler.
        uri: Uri,
        /// Headers to add, such as its credential.
        headers: HeaderMap,
        /// How to reach it.
        connections: Box<Connections>,
    },
}

/// Delivers an inbox's events. Only one process may do that at a time.
pub struct Delivery {
    /// The events.
    pub inbox: Inbox,
    /// Where they go.
    pub destination: Destination,
    /// The most first attempts at once. Retries have as many again, so that they hold up nothing new.
    pub concurrency: usize,
    /// The longest that one attempt may take.
    pub timeout: Duration,
    /// After failing for this long, an event waits for a replay.
    pub patience: Duration,
}

/// Why an attempt failed, and any wait that the handler asked for.
type Failure = (String, Option<Duration>);

impl Delivery {
    /// Runs until `stop`, and then lets the attempts in flight end. Fails if standard output closes.
    pub async fn run(self, stop: impl Future<Output = ()>) -> io::Result<()> {
        let (this, mut attempts) = (Arc::new(self), JoinSet::new());
        let _ = this.inbox.make_all_due().await;
        if matches!(this.destination, Destination::Stdout) {
            return tokio::select! {
                () = this.prune() => Ok(()),
                ended = Printer::new(&this).run(stop) => ended,
            };
        }
        let ended = tokio::select! {
            () = stop => Ok(()),
            () = this.prune() => Ok(()),
            failed = this.dispatch(&mut attempts) => failed,
        };
        while attempts.join_next().await.is_some() {}
        ended
    }

    async fn prune(&self) {
        loop {
            if !self.inbox.prune(SystemTime::now()).await.unwrap_or(false) {
                tokio::time::sleep(PRUNE_EVERY).await;
            }
        }
    }

    async fn dispatch(self: &Arc<Self>, attempts: &mut JoinSet<i64>) -> io::Result<()> {
        let mut taken: BTreeMap<i64, State> = BTreeMap::new();
        loop {
            for state in [State::Pending, State::Retrying] {
                let room = self
                    .concurrency
                    .saturating_sub(taken.values().filter(|it| **it == state).count());
                if room == 0 {
                    continue;
                }
                // A fault in the inbox is logged where an event is refused for it.
                let due = self
                    .inbox
                    .due(state, taken.keys().copied().collect(), room)
                    .await
                    .unwrap_or_default();
                taken.extend(due.iter().map(|event| (event.seq, state)));
                for event in due {
                    attempts.spawn(self.clone().forward(event));
                }
            }
            let mut ended = tokio::select! {
                Some(ended) = attempts.join_next() => Some(ended),
                _ = tokio::time::timeout(POLL, self.inbox.arrived.notified()) => None,
            };
            while let Some(seq) = ended.take().or_else(|| attempts.try_join_next()) {
                taken.remove(&seq?);
            }
        }
    }

    async fn forward(self: Arc<Self>, event: Stored) -> i64 {
        let late = |_| (format!("no answer within {:?}", self.timeout), None);
        let result =
            tokio::time::timeout(self.timeout, self.post(&event)).await.map_err(late).flatten();
        let (seqs, id) = (vec![event.seq], &event.id);
        match result {
            Ok(()) => self.mark(&seqs, State::Delivered, Duration::ZERO, None).await,
            Err((why, _)) if event.since.elapsed().is_ok_and(|time| time >= self.patience) => {
                tracing::warn!(id, "gave up on an event until it is replayed: {why}");
                self.mark(&seqs, State::Failed, Duration::ZERO, Some(why)).await;
            }
            Err((why, hint)) => {
                // Events that failed together come back apart.
                let spread = 1.0 + 0.3 * (event.seq.wrapping_mul(37) % 100) as f64 / 100.0;
                let backoff =
                    (2f64.powi(event.attempts.min(16) as i32) * spread).min(MAX_BACKOFF_S);
                let wait =
                    Duration::from_secs_f64(backoff).max(hint.unwrap_or_default().min(MAX_HINT));
                match event.attempts {
                    0 => tracing::warn!(
                        id,
                        "the handler failed, so the event will be retried: {why}"
                    ),
                    _ => tracing::info!(id, ?wait, "the handler failed again: {why}"),
                }
                self.mark(&seqs, State::Retrying, wait, Some(why)).await;
            }
        }
        event.seq
    }

    /// Keeps trying, so that a full disk does not have one event delivered over and over.
    pub(crate) async fn mark(
        &self,
        seqs: &[i64],
        state: State,
        wait: Duration,
        error: Option<String>,
    ) {
        while self
            .inbox
            .mark(seqs.to_vec(), state, SystemTime::now() + wait, error.clone())
            .await
            .is_err()
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn post(&self, event: &Stored) -> Result<(), Failure> {
        let Destination::Url { uri, headers, connections } = &self.destination else {
            unreachable!("printed events are not posted");
        };
        let mut request = Request::new(event.body.clone().into());
        (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, uri.clone());
        let attempt = (event.attempts + 1).to_string();
        let own = [
            ("paceline-event-id", Some(event.id.as_str())),
            ("idempotency-key", Some(event.id.as_str())),
            ("paceline-event-type", event.kind.as_deref()),
            ("paceline-source", Some(event.source)),
            ("paceline-attempt", Some(attempt.as_str())),
        ];
        let theirs =
            event.headers.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
        let checked = |(name, value): (&str, Option<&str>)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value?).ok()?))
        };
        request.headers_mut().extend(theirs.chain(own).filter_map(checked));
        request.headers_mut().extend(headers.clone());
        if let Some(host) = uri
            .authority()
            .filter(|_| uri.scheme_str() == Some("http"))
            .and_then(|it| it.as_str().parse().ok())
        {
            request.headers_mut().insert(http::header::HOST, host);
        }
        let response = connections.send(request).await.map_err(|error| {
            (format!("{}: {}", uri.authority().map_or("", |it| it.as_str()), cause(&*error)), None)
        })?;
        let (head, body) = response.into_parts();
        // It is read so that the connection can be used again, but the status has said it all.
        let _ = tokio::time::timeout(POLL, Limited::new(body, 64 * 1024).collect()).await;
        if head.status.is_success() {
            return Ok(());
        }
        let signal =
            Signal::read(head.status, &head.headers, b"", SystemTime::now(), &Profile::default());
        Err((format!("it answered {}", head.status), signal.hint()))
    }
}

fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
