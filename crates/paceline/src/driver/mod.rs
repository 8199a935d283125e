//! The one way to the wire: wait for a permit, attach credentials, send, read the answer, and
//! decide whether to go again. Every front end calls [`drive`].

mod authorize;
mod exchange;
mod failure;
mod observe;
mod setback;
mod tracking;
mod transport;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use http::{HeaderMap, Method, Response, StatusCode};
use paceline_core::judge::Judge;
use paceline_core::{
    Attempts, Idempotency, Next, Outcome, PermitRequest, Profile, RequestParts, ScopeLabel, Signal,
};
use paceline_traffic::{Answer, CallLog, RequestFacts};

use crate::coding::decode_start;
use crate::config::{Config, FOREVER};
use crate::queue::{AcquireError, Permit, QuotaQueue, Waiter};
use crate::response::ReadMode;
use crate::target::Target;
use crate::{
    Attempt, AttemptHook, Body, BoxError, Error, ErrorKind, Options, Pacer, Priority, Report,
    ResponseBody, Verdict,
};

use authorize::Authorizer;
use tracking::Tracking;
pub(crate) use transport::{Failure, Reach, Transport};

/// How often one attempt is handed to a new connection after HTTP/2 has turned it away. A server
/// that does so more often is failing, and gets the usual backoff.
const MAX_UNPROCESSED: u32 = 3;
/// A permit that comes no more than this too early for its request is kept.
const MAX_PERMIT_HOLD: Duration = Duration::from_millis(50);

/// A request, apart from whatever sends it.
pub(crate) struct Call<'a> {
    pub(crate) method: &'a Method,
    pub(crate) target: Target<'a>,
    pub(crate) headers: HeaderMap,
    pub(crate) body: &'a mut Body,
    pub(crate) options: &'a Options,
    pub(crate) reading: ReadMode,
    /// Whether a final response that is not a success becomes an [`Error`].
    pub(crate) strict: bool,
    /// Looks into each whole answer for a failure that its status hides.
    pub(crate) judge: Option<&'a Judge>,
}

/// One call, from its first attempt to its last.
struct Run<'a> {
    call: Box<Call<'a>>,
    pacer: &'a Pacer,
    config: &'a Config,
    queue: Arc<QuotaQueue>,
    /// The host's own, although a named quota may serve several hosts.
    profile: Profile,
    started: Duration,
    /// When the last answer came.
    answered: Duration,
    /// How often the quota's pauses had been cleared when it was last turned away.
    clearings: Option<u32>,
    deadline: Option<Duration>,
    waiter: Waiter,
    label: ScopeLabel,
    attempts: Attempts,
    history: Vec<Attempt>,
    /// How often HTTP/2 has said that the request was not processed.
    unprocessed: u32,
    /// The last response that was not a success, and what it meant.
    last: Option<Box<(Response<Bytes>, Signal)>>,
    authorizer: Authorizer<'a>,
    log: Option<CallLog<'a>>,
    /// The time spent in the queue and between attempts.
    waited: Duration,
    tracking: Tracking,
}

/// What follows an attempt.
#[expect(clippy::large_enum_variant, reason = "it is returned once and taken apart")]
enum Step<B> {
    Done(Response<ResponseBody<B>>, Report),
    Again(Duration),
}

pub(crate) type Delivery<B> = (Response<ResponseBody<B>>, Report);

/// `call` is boxed, since a future keeps room for its arguments for as long as it waits.
pub(crate) async fn drive<T: Transport>(
    pacer: &Pacer,
    call: Box<Call<'_>>,
    mut transport: T,
) -> Result<Delivery<T::Body>, Error> {
    let hook = call.options.hook.as_deref();
    let patience = call
        .options
        .deadline
        .or(pacer.0.config.deadline)
        .map(|it| tokio::time::Instant::now() + it.min(FOREVER));
    // The quota is named after the account, which only a first token may show.
    let mut run = {
        let authorizer = Authorizer::new(pacer, &call);
        let prepared = authorizer.prepare(&call.target, hook, patience).await;
        prepared.map_err(|it| it.into_error(pacer))?;
        let json = if call.body.is_file() { Box::pin(call.body.read_json()).await } else { None };
        Run::new(pacer, call, json.as_deref(), authorizer)
    };
    if run.config.only_observes {
        return Box::pin(run.observe(transport)).await;
    }
    run.begin();
    let mut waiting_since = run.started;
    loop {
        let acquired = unless_cancelled(hook, pin!(run.queue.acquire(&run.waiter))).await;
        let permit = acquired.unwrap_or(Err(AcquireError::Stopped));
        let permit = permit.map_err(|cause| run.not_acquired(cause))?;
        run.waited += permit.granted.saturating_sub(waiting_since);
        // Boxed, so that a call which only waits takes less memory.
        let wait = match Box::pin(run.attempt(permit, &mut transport)).await? {
            Step::Done(response, report) => return Ok((response, report)),
            Step::Again(wait) => wait,
        };
        if !run.is_still_wanted() {
            return Err(run.not_acquired(AcquireError::Stopped));
        }
        waiting_since = run.queue.now();
        if let Some(hook) = hook.filter(|_| !run.attempts.may_have_run()) {
            hook.after_refusal();
        }
        if !wait.is_zero() {
            unless_cancelled(hook, Box::pin(run.queue.sleep(wait))).await;
        }
        let prepared = run.authorizer.prepare(&run.call.target, hook, patience).await;
        prepared.map_err(|why| run.unprepared(why))?;
    }
}

impl<'a> Run<'a> {
    /// `json` is the body, if that is JSON in a file.
    fn new(
        pacer: &'a Pacer,
        call: Box<Call<'a>>,
        json: Option<&[u8]>,
        authorizer: Authorizer<'a>,
    ) -> Self {
        let config = &pacer.0.config;
        let queue = pacer.queue(&call.target, &call.headers);
        let profile = match config.settings.quota {
            Some(_) => pacer.profile(call.target.host),
            None => queue.profile.clone(),
        };
        let promise = config.key_promise(&profile, call.method, call.options.idempotent);
        let started = queue.now();
        let from_now = |time: Duration| started + time.min(FOREVER);
        let deadline = call.options.deadline.or(config.deadline).map(from_now);
        let last_departure =
            call.options.leave_within.map(from_now).into_iter().chain(deadline).min();
        let (length, body) = call.body.fingerprint();
        let parts = RequestParts {
            method: call.method,
            path: call.target.path,
            query: call.target.query,
            headers: &call.headers,
            body: json.unwrap_or(body),
            length,
        };
        let class = queue.classifier.classify(parts);
        pacer.note_limits_used(parts);
        let request = PermitRequest {
            scope: call
                .options
                .scope
                .as_deref()
                .map_or(class.scope, |name| class.scope.named(name)),
            cost: paceline_core::Cost { stated: call.options.cost, ..class.cost },
            priority: call
                .options
                .priority
                .or(config.settings.priority)
                .unwrap_or(Priority::Normal),
            deadline: last_departure,
            patience: call.options.patience.map(|it| it.min(FOREVER)),
            backlog: call.options.backlog.unwrap_or(0),
            is_whole_backlog: call.options.backlog.is_some(),
            ..PermitRequest::default()
        };
        let waiter = Waiter { request, place: queue.take_place() };
        let seed = waiter.place ^ u64::from(started.subsec_nanos()) << 32;
        let idempotency = match Idempotency::of(call.method, &profile, promise) {
            _ if call.options.is_read => Idempotency::Safe,
            Idempotency::None if profile.is_model_call(call.method, parts.path, parts.body) => {
                Idempotency::ModelCall
            }
            other => other,
        };
        let mut attempts = Attempts::new(idempotency, config.preset, seed);
        if let Some(retries) = config.retries {
            attempts = attempts.with_retries(retries);
        }
        let request =
            RequestFacts { method: call.method, path: call.target.path, query: call.target.query };
        let log =
            config.recorder.as_ref().map(|it| CallLog::new(it, queue.clone(), request, started));
        Self {
            call,
            pacer,
            config,
            queue,
            profile,
            started,
            answered: started,
            clearings: None,
            deadline,
            waiter,
            label: class.label,
            attempts,
            history: Vec::new(),
            unprocessed: 0,
            last: None,
            authorizer,
            log,
            waited: Duration::ZERO,
            tracking: Tracking::default(),
        }
    }

    async fn attempt<T: Transport>(
        &mut self,
        mut permit: Permit,
        transport: &mut T,
    ) -> Result<Step<T::Body>, Error> {
        if let Some(wait) = self.wait_still_owed()? {
            if wait > MAX_PERMIT_HOLD {
                return Ok(Step::Again(wait));
            }
            self.queue.sleep(wait).await;
        }
        let sent = permit.granted;
        if !self.attempts.may_send(sent) {
            return Err(
                self.error(ErrorKind::UnknownOutcome, "its idempotency key is too old to rely on")
            );
        }
        if let Some(why) = self.call.body.spent() {
            return Err(self.error(ErrorKind::Invalid, &format!("not sent, because {why}")));
        }
        let deadline = self.deadline.map(|deadline| self.queue.instant(deadline));
        let Some(headers) = self.authorized_headers()? else {
            return Ok(Step::Again(Duration::ZERO));
        };
        if let Some(hook) = &self.call.options.hook
            && let Err(cause) = hook.before_attempt().await
        {
            return Err(self.error(ErrorKind::Stopped, &cause.to_string()));
        }
        permit.depart();
        self.track_departure();
        if self.attempts.may_be_paid_already() && !self.last_was_refused() {
            self.pacer.count_repeated_model_call();
        }
        if let Some(log) = &mut self.log {
            log.depart(sent);
        }
        let result = within(deadline, pin!(self.exchange(transport, headers))).await;
        self.track_arrival();
        let Some(result) = result else {
            self.attempts.after(sent, Outcome::Abandoned, false);
            self.record_failure(sent, "the deadline passed".into(), true);
            return Err(self.error(ErrorKind::Deadline, "while waiting for the answer"));
        };
        Ok(match result {
            Ok(response) => self.on_response(permit, response)?,
            Err(failure) => Step::Again(self.on_failure(permit, failure)?),
        })
    }

    /// Whether the last attempt was turned away, so that it cost nothing.
    fn last_was_refused(&self) -> bool {
        let was_answered = self.history.last().is_some_and(|it| it.status.is_some());
        was_answered && self.last.as_ref().is_some_and(|last| !last.1.may_have_run)
    }

    /// Counts the attempt in flight, if there is one and a record is kept.
    fn end_attempt(&mut self, answer: Option<Answer>) {
        if let Some(mut log) = self.log.take() {
            log.end(answer, self.queue.now(), |path| self.secrets().mask(path).into_owned());
            self.log = Some(log);
        }
    }

    fn on_response<B>(
        &mut self,
        permit: Permit,
        mut response: Response<ResponseBody<B>>,
    ) -> Result<Step<B>, Error>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let (status, sent) = (response.status(), permit.granted);
        let plain = decode_start(response.headers(), &response.body().start);
        let (mut signal, judgement) = self.interpret(&response, &plain);
        self.queue.check_size(&self.waiter.request.cost, &mut signal);
        let outcome = Outcome::Answered(&signal);
        self.answered = self.queue.now();
        let reported = permit.report(outcome, !response.body().is_whole());
        self.end_attempt(Some((&signal, response.headers(), &plain)));
        if signal.verdict == Verdict::Accepted {
            response.body_mut().slot = reported.slot;
            self.track_delivery(signal.verdict);
            let report = self.report(signal, self.history.len() + 1, false);
            return Ok(Step::Done(
                response,
                Report { judgement: judgement.map(Box::new), ..report },
            ));
        }

        let started = sent.saturating_sub(self.started);
        self.history.push(Attempt {
            started,
            status: Some(status),
            failure: None,
            timed_out: false,
        });
        let next = self.attempts.after(sent, outcome, reported.in_outage);
        self.remember(&response, &plain, &signal);
        let is_unauthorized = signal.effective_status == StatusCode::UNAUTHORIZED;
        let wait = match next {
            Next::Again(wait) => Some(wait),
            Next::Finish if is_unauthorized && self.authorizer.on_unauthorized() => {
                Some(Duration::ZERO)
            }
            Next::Finish => None,
        };
        let obstacle = wait.and_then(|wait| self.obstacle(wait));
        if let Some(wait) = wait.filter(|_| obstacle.is_none()) {
            self.give_way(signal.verdict);
            self.clearings = Some(self.queue.clearings());
            self.log_retry(&signal);
            return Ok(Step::Again(wait));
        }
        if self.call.strict || signal.verdict == Verdict::Throttled {
            return Err(self.final_answer(&signal, obstacle));
        }
        response.body_mut().slot = reported.slot;
        self.track_delivery(signal.verdict);
        let in_doubt = self.attempts.is_in_doubt();
        Ok(Step::Done(response, self.report(signal, self.history.len(), in_doubt)))
    }

    fn on_failure(&mut self, permit: Permit, failure: Failure) -> Result<Duration, Error> {
        let sent = permit.granted;
        if failure.reach == Reach::Unprocessed
            && self.unprocessed < MAX_UNPROCESSED
            && self.call.body.spent().is_none()
        {
            // The server only wants another connection. It has not counted the request either.
            self.unprocessed += 1;
            self.log.iter_mut().for_each(CallLog::withdraw);
            permit.report(Outcome::Unused, false);
            return Ok(Duration::ZERO);
        }
        let is_nobody_there = failure.reach == Reach::NeverLeft
            && self.call.options.client.is_unchanged
            && !self.queue.has_answered();
        if is_nobody_there || matches!(failure.reach, Reach::Untrusted | Reach::Misrouted) {
            permit.report(Outcome::Unused, false);
            let cause = self.secrets().mask(&crate::error::describe(&*failure.cause)).into_owned();
            let message = if failure.reach == Reach::Untrusted {
                format!("TLS with {} failed: {cause}. {}", self.call.target, failure.advice())
            } else {
                cause.clone()
            };
            self.record_failure(sent, cause, false);
            return Err(self.error(ErrorKind::Unreachable, message.trim_end()));
        }
        let outcome =
            if failure.reach == Reach::Unknown { Outcome::Lost } else { Outcome::Unreachable };
        let reported = permit.report(outcome, false);
        self.end_attempt(None);
        let cause = self.secrets().mask(&crate::error::describe(&*failure.cause)).into_owned();
        self.record_failure(sent, cause.clone(), failure.is_timeout());
        drop(failure);
        let next = self.attempts.after(sent, outcome, reported.in_outage);
        let is_bad_guess = self.call.options.is_guess && self.history.len() > 1;
        let (Next::Again(wait), false) = (next, is_bad_guess) else {
            return Err(self.error(ErrorKind::Transport, &cause));
        };
        if let Some(obstacle) = self.obstacle(wait) {
            return Err(self.error(ErrorKind::Transport, &format!("{cause}; {obstacle}")));
        }
        tracing::info!(origin = %self.call.target, attempt = self.history.len(), cause, "no response, retrying");
        Ok(wait)
    }

    /// What stands in the way of a retry after `wait`.
    fn obstacle(&self, wait: Duration) -> Option<String> {
        let is_late = self
            .waiter
            .request
            .deadline
            .is_some_and(|deadline| self.queue.now() + wait >= deadline);
        let patience = self.waiter.request.patience.unwrap_or(self.config.max_wait());
        let is_long = is_late || wait > patience;
        let why = self.call.body.spent().or(is_long.then_some("the wait would be too long"))?;
        Some(format!("not retried, because {why}"))
    }

    fn log_retry(&self, signal: &Signal) {
        let (origin, attempt) = (self.call.target, self.history.len());
        let (status, hint_s) = (signal.status.as_u16(), signal.wait.map(|wait| wait.as_secs_f64()));
        if signal.unreadable_hint && self.queue.first_bad_hint() {
            tracing::warn!(%origin, "Retry-After could not be read, so ordinary backoff applies");
        }
        match signal.verdict {
            Verdict::Throttled => {
                tracing::warn!(%origin, status, attempt, hint_s, "rate-limited, retrying")
            }
            _ => tracing::info!(%origin, status, attempt, "failed, retrying"),
        }
    }

    fn record_failure(&mut self, sent: Duration, cause: String, timed_out: bool) {
        let started = sent.saturating_sub(self.started);
        self.history.push(Attempt { started, status: None, failure: Some(cause), timed_out });
    }

    fn report(&self, signal: Signal, attempts: usize, outcome_unknown: bool) -> Report {
        Report {
            verdict: signal.verdict,
            api: self.masked_api(signal.error),
            attempts,
            outcome_unknown,
            waited: self.waited,
            retries_are_spent: self.retries_are_spent(),
            judgement: None,
        }
    }
}

impl Drop for Run<'_> {
    /// A caller that gave up, or ran out of time, has had no answer.
    fn drop(&mut self) {
        self.end_attempt(None);
        self.track_end();
    }
}

/// `None` if the hook cancels the call first.
async fn unless_cancelled<T>(
    hook: Option<&dyn AttemptHook>,
    wait: impl Future<Output = T> + Unpin,
) -> Option<T> {
    let Some(hook) = hook else {
        return Some(wait.await);
    };
    match select(wait, hook.cancelled()).await {
        Either::Left((result, _)) => Some(result),
        Either::Right(_) => None,
    }
}

/// `None` if the deadline comes first.
async fn within<T>(
    deadline: Option<tokio::time::Instant>,
    work: impl Future<Output = T> + Unpin,
) -> Option<T> {
    match deadline {
        Some(deadline) => Box::pin(tokio::time::timeout_at(deadline, work)).await.ok(),
        None => Some(work.await),
    }
}
