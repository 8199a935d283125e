//! Counts the attempts of one call.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method};
use paceline_core::{Signal, Verdict};

use crate::buffer::{Exchange, Quota};
use crate::recorder::Recorder;
use crate::retries::{Conduct, Ending, RequestKey, Sending};

/// What the record needs to know of a request.
#[derive(Clone, Copy)]
pub struct RequestFacts<'a> {
    /// Its method.
    pub method: &'a Method,
    /// Its path, of which only the shape is kept.
    pub path: &'a str,
    /// Its query, which is only hashed.
    pub query: &'a str,
}

/// A response, with what it means and the start of its body.
pub type Answer<'a> = (&'a Signal, &'a HeaderMap, &'a [u8]);

/// One call's part in the record. Times are measured from any one moment.
pub struct CallLog<'a> {
    recorder: &'a Recorder,
    quota: Arc<dyn Quota>,
    request: RequestFacts<'a>,
    /// The attempt in flight: how long it waited, and what an observer made of it.
    in_flight: Option<(Duration, Option<Box<Sending>>)>,
    idle_since: Duration,
    was_refused: Option<bool>,
}

impl<'a> CallLog<'a> {
    /// For a call that starts `now`.
    pub fn new(
        recorder: &'a Recorder,
        quota: Arc<dyn Quota>,
        request: RequestFacts<'a>,
        now: Duration,
    ) -> Self {
        Self { recorder, quota, request, in_flight: None, idle_since: now, was_refused: None }
    }

    /// An attempt leaves, with a permit that was granted at this time.
    pub fn depart(&mut self, granted: Duration) {
        self.in_flight = Some((granted.saturating_sub(self.idle_since), None));
    }

    /// Another program's attempt leaves. Its body and idempotency key show whether it is a retry.
    pub fn depart_observed(&mut self, body: impl Hash, key: Option<&[u8]>) {
        let sending = self.recorder.buffer().retries.on_send(self.key(), body, key);
        self.in_flight = Some((Duration::ZERO, Some(Box::new(sending))));
    }

    /// The attempt in flight never reached the server, and is not counted.
    pub fn withdraw(&mut self) {
        self.in_flight = None;
    }

    /// The attempt in flight, if there is one, has ended. `mask` hides any secrets in a path.
    pub fn end(
        &mut self,
        answer: Option<Answer>,
        now: Duration,
        mask: impl FnOnce(&str) -> String,
    ) {
        let Some((waited, observed)) = self.in_flight.take() else {
            return;
        };
        let ending = answer.map_or(Ending::Silence, |(signal, ..)| Ending::Answered(signal));
        let mut buffer = self.recorder.buffer();
        let mut conduct = Conduct::of_own(self.was_refused);
        if let Some(sending) = observed {
            buffer.retries.on_end(&sending, ending);
            conduct = sending.conduct;
        }
        let RequestFacts { method, path, .. } = self.request;
        if let Some((signal, headers, body)) =
            answer.filter(|it| method == Method::GET && it.0.verdict == Verdict::Accepted)
        {
            conduct.is_unchanged =
                buffer.retries.compare(self.key(), (signal.status, headers, body));
        }
        buffer.add(&self.quota, &Exchange { method, path, waited, ending, conduct }, mask);
        self.was_refused = Some(answer.is_some_and(|(signal, ..)| signal.throttled()));
        self.idle_since = now;
    }

    /// The call was not sent, because the wait would have been too long.
    pub fn turn_away(&self) {
        self.recorder.buffer().turn_away(&self.quota);
    }

    fn key(&self) -> RequestKey<'_> {
        let RequestFacts { method, path, query } = self.request;
        RequestKey { quota: self.quota.id(), method, path, query }
    }
}
