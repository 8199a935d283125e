//! What a caller may say about one request.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName};

use crate::caller_retry::Tracker;
use crate::{AttemptHook, ClientTraits, Priority};

/// What a caller says about one request. With the layer or the middleware, add it to the
/// request's extensions.
///
/// ```
/// use std::time::Duration;
/// use paceline::{Options, Priority};
///
/// let options = Options::new().cost(2000.0).priority(Priority::Low).deadline(Duration::from_secs(20));
/// let request = http::Request::get("https://api.example.com/").extension(options).body(())?;
/// # Ok::<(), http::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) cost: Option<f64>,
    pub(crate) scope: Option<Arc<str>>,
    pub(crate) priority: Option<Priority>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) leave_within: Option<Duration>,
    /// The longest stop to sit through, in place of the pacer's.
    pub(crate) patience: Option<Duration>,
    pub(crate) backlog: Option<usize>,
    pub(crate) idempotent: bool,
    pub(crate) once: bool,
    /// The request only reads, whatever its method, as a search by POST does.
    pub(crate) is_read: bool,
    /// The request is a guess, so a failure is no sign of an outage and is hardly retried.
    pub(crate) is_guess: bool,
    pub(crate) hook: Option<Arc<dyn AttemptHook>>,
    pub(crate) client: ClientTraits,
    /// Present if the caller may retry.
    pub(crate) tracker: Option<Arc<Tracker>>,
}

impl Options {
    /// The pacer's own settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says that the request is part of a job, and how many more follow it. A job that fits in what
    /// is left of a limit is then not held back, and a longer one is spread over each window.
    pub fn backlog(self, following: usize) -> Self {
        Self { backlog: Some(following), ..self }
    }

    /// What the request costs, in the quota's units. The API's reports of usage correct it.
    pub fn cost(self, cost: f64) -> Self {
        let cost = Some(cost).filter(|cost| cost.is_finite() && *cost >= 0.0);
        Self { cost, ..self }
    }

    /// Says that the API counts this request under a limit of its own, which it shares only with
    /// requests that give the same name. A limit `per tenant` counts by this name too.
    pub fn scope(self, name: &str) -> Self {
        Self { scope: Some(name.into()), ..self }
    }

    /// Its place in the queue.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// The longest that the whole call may take: queueing, attempts and waits.
    pub fn deadline(self, deadline: Duration) -> Self {
        let deadline = Some(deadline);
        Self { deadline, ..self }
    }

    /// The latest that an attempt may leave. Unlike a deadline, it never cuts an attempt short.
    pub fn leave_within(self, time: Duration) -> Self {
        Self { leave_within: Some(time), ..self }
    }

    /// The API honours this write's idempotency key, so it is sent again if its answer is lost.
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    /// Tells `hook` of each attempt before it leaves.
    pub fn hook(self, hook: Arc<dyn AttemptHook>) -> Self {
        Self { hook: Some(hook), ..self }
    }

    /// Streams the body through unrecorded, so the request is sent once and never retried.
    pub fn once(self) -> Self {
        Self { once: true, ..self }
    }

    /// Says what is known of the client that the request comes from.
    #[doc(hidden)]
    pub fn client(self, client: ClientTraits) -> Self {
        Self { client, ..self }
    }

    /// Obeys a request's `Paceline-*` headers, and removes them. The error says which is wrong.
    #[doc(hidden)]
    pub fn steered_by(mut self, headers: &mut HeaderMap) -> Result<Self, &'static str> {
        while let Some(name) = headers.keys().find(|name| is_steering(name)).cloned() {
            let value = headers.remove(&name);
            let text = value.as_ref().and_then(|value| value.to_str().ok()).unwrap_or_default();
            match name.as_str() {
                "paceline-priority" => {
                    let priority = text.parse().or(Err("Paceline-Priority is high, normal or low"));
                    self.priority = Some(priority?);
                }
                "paceline-cost" => {
                    self = self.cost(text.parse().unwrap_or(f64::NAN));
                    self.cost.ok_or("Paceline-Cost is a number")?;
                }
                "paceline-max-wait" => {
                    let wait = paceline_core::parse_duration(text)
                        .ok_or("Paceline-Max-Wait is a duration, such as 5 or 500ms")?;
                    self.leave_within = Some(wait);
                    self.patience = Some(wait);
                }
                "paceline-token" => {}
                _ => return Err("the Paceline headers are Priority, Cost, Max-Wait and Token"),
            }
        }
        Ok(self)
    }
}

/// Whether a header speaks to Paceline, and so must not reach the API.
pub(crate) fn is_steering(name: &HeaderName) -> bool {
    name.as_str().starts_with("paceline-")
}
