//! Calls whose attempts another HTTP client makes, as in the Python and Node packages.

mod notice;
mod refusal;

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header};
use http_body::Frame;
use parking_lot::Mutex;

use crate::caller_retry::{Fingerprint, KEEP_READ, Tracker};
use crate::driver::{Call, Delivery, Failure, Reach, Transport, drive};
use crate::options::is_steering;
use crate::queue::Slot;
use crate::response::{ReadMode, bytes_to_read, is_event_stream};
use crate::target::{Target, parse_url};
use crate::traffic::{Recorder, Role};
use crate::{Body, Error, Options, Pacer, Preset, Settings, Store};
pub use notice::LongWait;
use notice::NoticeTimer;

/// A program's own threads or tasks bound its requests, so the pacer seldom needs to.
const CONCURRENCY: usize = 1024;

/// One call, which decides everything and sends nothing. Get one from [`Pacer::delegate`].
///
/// Poll it within a tokio runtime, do what each [`Step`] says, and report what came of it.
/// Dropping it gives up its place in the queue.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), paceline::Error> {
/// use http::{HeaderMap, Method, StatusCode};
/// use paceline::{Pacer, Step};
///
/// let url = "https://api.example.com/people";
/// let mut call = Pacer::new().delegate(Method::GET, url, HeaderMap::new(), Some("".into()))?;
/// while let Step::Send(_more_headers) = std::future::poll_fn(|cx| call.poll_step(cx)).await? {
///     // Here your own client sends the request.
///     let wanted = call.on_head(StatusCode::OK, HeaderMap::new());
///     assert_eq!(wanted, 0);
/// }
/// # Ok(()) }
/// ```
pub struct Delegated {
    driving: Option<BoxFuture<'static, Result<Delivery<Start>, Error>>>,
    mailbox: Arc<Mutex<Mailbox>>,
    /// The place in flight of an event stream that is still being read.
    slot: Option<Box<Slot>>,
    pacer: Pacer,
    tracker: Arc<Tracker>,
    steering: Vec<HeaderName>,
    is_unchanged: bool,
    user_agent: Option<HeaderValue>,
    /// The caller's number for the abandoned call that this one repeats.
    repeats: Option<u64>,
    for_response: HeaderMap,
    timer: NoticeTimer,
    long_wait: Option<LongWait>,
}

/// What the caller of a [`Delegated`] is to do.
#[derive(Debug)]
pub enum Step {
    /// Drop any earlier response, and send the request with these headers added.
    Send(HeaderMap),
    /// Hand on the last response.
    Deliver {
        /// It is a failure that a further retry would only multiply.
        is_final: bool,
        /// Pass its body through [`Delegated::on_data`], and drop the call when that ends.
        watches_body: bool,
    },
}

/// What is known of the client that makes a call's attempts.
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct ClientTraits {
    /// It retries failures, so they are left to it. It would also have sat out a long
    /// `Retry-After`, so its calls wait as long as a job's do.
    pub retries_itself: bool,
    /// It was written with no thought of Paceline. It knows none of its errors, and it may try an
    /// address only to see whether anything is there.
    pub is_unchanged: bool,
}

/// Why an attempt brought no response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendFailure {
    /// No connection could be made.
    NotSent,
    /// A certificate was turned down.
    Untrusted,
    /// Anything else. The server may have carried the request out.
    Lost,
}

#[derive(Default)]
struct Mailbox {
    to_send: Option<HeaderMap>,
    answer: Option<Result<Response<Start>, Failure>>,
}

/// As much of a response's body as the caller has read.
#[derive(Default)]
struct Start {
    bytes: Bytes,
    is_whole: bool,
}

struct Caller {
    mailbox: Arc<Mutex<Mailbox>>,
    own_headers: Vec<HeaderName>,
}

impl Pacer {
    /// A pacer for a whole program, which shares quotas and records traffic as the commands do.
    pub fn for_program(mut settings: Settings) -> Result<Self, Error> {
        settings.store = settings.store.or_else(Store::name_in_env);
        let mut builder = Self::builder().initial_concurrency(CONCURRENCY);
        // With no state directory and no store named, the program counts alone.
        if settings.store.is_none() && (settings.require_store || Store::from_env().is_ok()) {
            builder = builder.shared();
        }
        if let Some(directory) = Store::state_dir() {
            builder = builder.record(Recorder::new(directory, Role::Client));
        }
        builder.settings(settings).build()
    }

    /// Begins a call whose attempts you make. `body` is read for its model and cost; `None` is a
    /// stream that can be sent only once.
    pub fn delegate(
        &self,
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Delegated, Error> {
        self.delegate_to(ClientTraits::default(), method, url, headers, body)
    }

    /// The same, for a client of which more is known.
    #[doc(hidden)]
    pub fn delegate_to(
        &self,
        client: ClientTraits,
        method: Method,
        url: &str,
        mut headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Delegated, Error> {
        let url = parse_url(url)?;
        let mut body = body.map_or_else(|| Body::once(String::new()), Body::from);
        let tracker = Arc::<Tracker>::default();
        let mut options = Options::new();
        options.tracker = Some(tracker.clone());
        options.client = client;
        if client.retries_itself && self.0.config.settings.max_wait.is_none() {
            options.patience = Some(Preset::Background.max_wait());
        }
        let steering = headers.keys().filter(|name| is_steering(name)).cloned().collect();
        let options = options.steered_by(&mut headers).map_err(Error::invalid)?;

        let mut repeats = None;
        if self.0.retries.has_abandoned() {
            let request = Fingerprint::of(self, &method, &Target::of_url(&url), &headers, &body);
            let earlier = request.and_then(|it| self.0.retries.take_over(it));
            repeats = earlier.map(|(_, number)| number);
        }
        let user_agent = headers.get(header::USER_AGENT).cloned();
        let (pacer, mailbox) = (self.clone(), Arc::default());
        let own_headers = headers.keys().cloned().collect();
        let caller = Caller { mailbox: Arc::clone(&mailbox), own_headers };
        let driving = async move {
            let call = Call {
                method: &method,
                target: Target::of_url(&url),
                headers,
                body: &mut body,
                options: &options,
                reading: ReadMode::Given,
                strict: false,
                judge: None,
            };
            drive(&pacer, Box::new(call), caller).await
        };
        Ok(Delegated {
            driving: Some(Box::pin(driving)),
            mailbox,
            slot: None,
            pacer: self.clone(),
            tracker,
            steering,
            is_unchanged: client.is_unchanged,
            user_agent,
            repeats,
            for_response: HeaderMap::new(),
            timer: NoticeTimer::default(),
            long_wait: None,
        })
    }
}

impl Delegated {
    /// The next step, once its time has come. The call ends with an error or a delivery.
    pub fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Error>> {
        let Some(driving) = &mut self.driving else {
            return Poll::Ready(Err(Error::invalid("the call has ended")));
        };
        let polled = driving.as_mut().poll(cx);
        if let Some(headers) = self.mailbox.lock().to_send.take() {
            return Poll::Ready(Ok(Step::Send(headers)));
        }
        let Poll::Ready(ending) = polled else {
            if let Some(wait) = self.timer.poll(cx, &self.tracker) {
                self.long_wait = Some(wait);
            }
            return Poll::Pending;
        };
        self.driving = None;
        let (mut response, report) = ending?;
        // Any other body may never be read, and would hold its place for good.
        if is_event_stream(response.headers()) {
            self.slot = response.body_mut().slot.take();
        }
        self.for_response.extend(report.wait_header());
        let is_final = report.retries_are_spent;
        if is_final {
            self.for_response.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        Poll::Ready(Ok(Step::Deliver { is_final, watches_body: self.slot.is_some() }))
    }

    /// The request's `Paceline-*` headers. They have been obeyed, so leave them out of each attempt.
    pub fn headers_to_remove(&self) -> &[HeaderName] {
        &self.steering
    }

    /// Headers to add to the response that is delivered.
    pub fn headers_for_response(&self) -> &HeaderMap {
        &self.for_response
    }

    /// A wait to tell the user of. Ask whenever [`poll_step`](Self::poll_step) is pending.
    pub fn take_long_wait(&mut self) -> Option<LongWait> {
        self.long_wait.take()
    }

    /// The response to give in place of this error, if it is a spent limit and the caller is an
    /// SDK or knows nothing of Paceline.
    pub fn response_for(&self, error: &Error) -> Option<Response<Bytes>> {
        if self.is_unchanged || self.user_agent.as_ref().is_some_and(refusal::is_sdk) {
            return error.to_refusal();
        }
        None
    }

    /// Whether the attempt that was just asked for should outlive a caller that gives up.
    pub fn is_worth_finishing(&self) -> bool {
        self.tracker.0.lock().flight.is_some()
    }

    /// Says that the caller has given up. If this returns a time, let the attempt in flight go on,
    /// and keep it under `number` for that long. Otherwise cancel it.
    pub fn abandon(&self, number: u64) -> Option<Duration> {
        let unfinished = self.tracker.abandon()?;
        // Even a write is kept no longer than this, since it keeps its program from ending.
        self.pacer.0.retries.keep(unfinished.request, self.tracker.clone(), number, KEEP_READ);
        Some(KEEP_READ)
    }

    /// The number of an [abandoned](Self::abandon) call that this one repeats. Wait for that
    /// call's answer, and go on with this one only if it brings none.
    pub fn repeats(&self) -> Option<u64> {
        self.repeats
    }

    /// Reports a response's head. If this returns more than 0, read the body until you have that
    /// many bytes or it ends, and pass them to [`on_start`](Self::on_start).
    pub fn on_head(&mut self, status: StatusCode, headers: HeaderMap) -> usize {
        let length = headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok());
        let length = length.and_then(|it| it.parse().ok());
        let (most, is_stream) = bytes_to_read(status, &headers, length, ReadMode::Enough);
        let mut response = Response::new(Start { is_whole: length == Some(0), ..Start::default() });
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        self.mailbox.lock().answer = Some(Ok(response));
        // A caller cannot stop a read that blocks, so a stream is read no further than its first piece.
        if is_stream { 1 } else { most }
    }

    /// Reports the start of the response's body, and whether that is all of it.
    pub fn on_start(&mut self, bytes: Bytes, is_whole: bool) {
        if let Some(Ok(response)) = &mut self.mailbox.lock().answer {
            *response.body_mut() = Start { bytes, is_whole };
        }
    }

    /// Reports that the attempt failed, before its head or within the start of its body.
    pub fn on_failure(&mut self, failure: SendFailure, cause: &str) {
        let reach = match failure {
            SendFailure::NotSent => Reach::NeverLeft,
            SendFailure::Untrusted => Reach::Untrusted,
            SendFailure::Lost => Reach::Unknown,
        };
        let cause = io::Error::other(cause).into();
        self.mailbox.lock().answer = Some(Err(Failure { cause, reach }));
    }

    /// Shows it a piece of a delivered body, which may report what the request cost.
    pub fn on_data(&mut self, piece: &[u8]) {
        self.slot.iter_mut().for_each(|slot| slot.on_data(piece));
    }
}

impl Transport for Caller {
    type Body = Start;

    async fn send(&mut self, mut headers: HeaderMap, _: Body) -> Result<Response<Start>, Failure> {
        for name in &self.own_headers {
            headers.remove(name);
        }
        self.mailbox.lock().to_send = Some(headers);
        // The caller polls again once it has reported, so nothing needs waking.
        poll_fn(|_| self.mailbox.lock().answer.take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

impl http_body::Body for Start {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match (self.bytes.is_empty(), self.is_whole) {
            (false, _) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.bytes))))),
            (true, true) => Poll::Ready(None),
            (true, false) => Poll::Pending,
        }
    }
}
