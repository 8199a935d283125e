//! [`paceline::Delegated`] for Node. Every value that crosses has a cost, and a native object costs
//! the garbage collector most. So a call is known by a number, and headers cross as one string of
//! names and values, each ended by a line feed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use napi::bindgen_prelude::{
    Either, Latin1String, PromiseRaw, Uint8Array, block_on, within_runtime_if_available,
};
use napi::{Env, Error, Result};
use napi_derive::napi;
use paceline::{ClientTraits, Delegated, HostPattern, Pacer, SendFailure, Step};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

/// One for each set of settings, with their JSON. A pacer's number is its place here.
static PACERS: Mutex<Vec<(String, Pacer)>> = Mutex::new(Vec::new());

static NEXT_ABANDONED: AtomicU64 = AtomicU64::new(1);

thread_local! {
    /// The open calls, by number. A worker thread that ends takes its own with it.
    static CALLS: RefCell<BTreeMap<i64, Call>> = const { RefCell::new(BTreeMap::new()) };
}

const HAS_HEADERS: u32 = 1;
const WATCHES_BODY: u32 = 2;

struct Call {
    delegated: Delegated,
    due: Arc<Due>,
    /// Unlike its own number, this is no other thread's.
    abandoned_as: u64,
}

#[derive(Default)]
struct Due(Notify);

impl Wake for Due {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// The number of the pacer with these settings. Fails if they are not valid.
#[napi]
pub fn pacer_for(settings: String) -> Result<u32> {
    let mut pacers = PACERS.lock();
    if let Some(number) = pacers.iter().position(|(known, _)| *known == settings) {
        return Ok(number as u32);
    }
    let parsed = paceline::Settings::from_json(&settings)
        .map_err(|it| mistake(json!([it.path().to_string(), it.inner().to_string()])))?;
    let pacer = within_runtime_if_available(|| Pacer::for_program(parsed))
        .map_err(|it| mistake(json!([null, it.to_string()])))?;
    pacers.push((settings, pacer));
    Ok(pacers.len() as u32 - 1)
}

/// The `timeout` setting, in milliseconds.
#[napi]
pub fn timeout_of(pacer: u32) -> Option<f64> {
    let timeout = PACERS.lock().get(pacer as usize)?.1.timeout()?;
    Some((timeout.as_secs_f64() * 1000.0).ceil())
}

/// Whether any of these hosts is the URL's. Fails if one of them is not written as a host.
#[napi]
pub fn covers(hosts: Vec<String>, url: String) -> Result<bool> {
    HostPattern::any_covers(&hosts, &url).map_err(mistake)
}

/// Every quota, as JSON.
#[napi]
pub fn status() -> String {
    let pacers = PACERS.lock();
    let quotas = pacers.iter().flat_map(|(_, pacer)| pacer.status());
    quotas.map(|quota| quota.to_json()).collect::<serde_json::Value>().to_string()
}

/// Opens a call under a number that this thread has not used before. Returns the number of the
/// abandoned call that it repeats, if any.
#[napi]
pub fn begin(
    call: i64,
    pacer: u32,
    is_unchanged: bool,
    method: Latin1String,
    url: String,
    headers: Latin1String,
    body: Option<Either<String, Uint8Array>>,
) -> Result<Option<i64>> {
    let body = body.map(|body| match body {
        Either::A(text) => Bytes::from(text),
        Either::B(bytes) => Bytes::copy_from_slice(&bytes),
    });
    let method = http::Method::from_bytes(&method).map_err(mistake)?;
    let pacers = PACERS.lock();
    let (_, pacer) = pacers.get(pacer as usize).ok_or_else(|| mistake("there is no such pacer"))?;
    let client = ClientTraits { is_unchanged, ..ClientTraits::default() };
    let delegated = pacer.delegate_to(client, method, &url, header_map(&headers), body);
    let delegated = delegated.map_err(mistake)?;
    let repeats = delegated.repeats().and_then(|number| {
        CALLS.with_borrow(|calls| Some(*calls.iter().find(|it| it.1.abandoned_as == number)?.0))
    });
    let opened = Call { delegated, due: Arc::default(), abandoned_as: 0 };
    CALLS.with_borrow_mut(|calls| calls.insert(call, opened));
    Ok(repeats)
}

/// The headers to set for another attempt, or the flags of a delivery, or nothing until `due`. A
/// header with no value is to be removed. An error's message is JSON.
#[napi]
pub fn poll(call: i64) -> Result<Option<Either<String, u32>>> {
    with(call, |Call { delegated, due, .. }| {
        let waker = Waker::from(due.clone());
        let mut context = Context::from_waker(&waker);
        match within_runtime_if_available(|| delegated.poll_step(&mut context)) {
            Poll::Pending => Ok(None),
            Poll::Ready(Ok(Step::Send(headers))) => {
                let mut changes = packed(&headers);
                changes.extend(delegated.headers_to_remove().iter().map(|it| format!("{it}\n\n")));
                Ok(Some(Either::A(changes)))
            }
            Poll::Ready(Ok(Step::Deliver { watches_body, .. })) => {
                let has_headers = !delegated.headers_for_response().is_empty();
                let flags = u32::from(has_headers) * HAS_HEADERS;
                Ok(Some(Either::B(flags | (u32::from(watches_body) * WATCHES_BODY))))
            }
            Poll::Ready(Err(error)) => Err(failure(delegated, &error)),
        }
    })?
}

fn failure(call: &Delegated, error: &paceline::Error) -> Error {
    let response = call.response_for(error).map(|it| {
        let body = String::from_utf8_lossy(it.body());
        json!({"status": it.status().as_u16(), "headers": packed(it.headers()), "body": body})
    });
    mistake(json!({
        "kind": error.kind().name(),
        "message": error.to_string(),
        "wait": error.retry_after().map(|it| it.as_secs_f64()),
        "response": response,
    }))
}

/// A wait to tell of, as JSON.
#[napi]
pub fn long_wait(call: i64) -> Option<String> {
    let wait = with(call, |call| call.delegated.take_long_wait()).ok()??;
    let notice = json!({
        "quota": wait.quota,
        "reason": wait.reason,
        "wait": wait.left.map(|it| it.as_secs_f64()),
        "waiting": wait.waiting,
        "message": format!("Paceline is {wait}"),
    });
    Some(notice.to_string())
}

/// The headers to add to a response that is delivered.
#[napi]
pub fn response_headers(call: i64) -> Result<String> {
    with(call, |call| packed(call.delegated.headers_for_response()))
}

/// For how many seconds to keep the attempt in flight, now that its caller has gone.
#[napi]
pub fn abandon(call: i64) -> Option<f64> {
    let time = with(call, |call| {
        call.abandoned_as = NEXT_ABANDONED.fetch_add(1, Ordering::Relaxed);
        within_runtime_if_available(|| call.delegated.abandon(call.abandoned_as))
    });
    Some(time.ok()??.as_secs_f64())
}

/// Resolves when it is time to poll again, or the call has ended.
#[napi]
pub fn due(env: &Env, call: i64) -> Result<PromiseRaw<'_, ()>> {
    let due = with(call, |call| call.due.clone())?;
    env.spawn_future(async move {
        due.0.notified().await;
        Ok(())
    })
}

#[napi]
pub fn on_head(call: i64, status: u16, headers: Latin1String) -> Result<u32> {
    let status = StatusCode::from_u16(status).map_err(mistake)?;
    with(call, |call| call.delegated.on_head(status, header_map(&headers)) as u32)
}

#[napi]
pub fn on_start(call: i64, start: &[u8], is_whole: bool) -> Result<()> {
    with(call, |call| call.delegated.on_start(Bytes::copy_from_slice(start), is_whole))
}

#[napi]
pub fn on_failure(call: i64, kind: String, cause: String) -> Result<()> {
    let kind = match kind.as_str() {
        "not-sent" => SendFailure::NotSent,
        "untrusted" => SendFailure::Untrusted,
        _ => SendFailure::Lost,
    };
    with(call, |call| call.delegated.on_failure(kind, &cause))
}

#[napi]
pub fn on_data(call: i64, piece: &[u8]) {
    let _ = with(call, |call| call.delegated.on_data(piece));
}

/// Gives up the call's place, if it has not ended already.
#[napi]
pub fn end(call: i64) {
    if let Some(Call { delegated, due, .. }) = CALLS.with_borrow_mut(|calls| calls.remove(&call)) {
        within_runtime_if_available(|| drop(delegated));
        due.0.notify_one();
    }
}

/// Gives back what was borrowed from shared quotas, and writes the record out. It blocks.
#[napi]
pub fn close() {
    let pacers = PACERS.lock().clone();
    pacers.iter().for_each(|(_, pacer)| block_on(pacer.close()));
}

fn with<T>(call: i64, work: impl FnOnce(&mut Call) -> T) -> Result<T> {
    let result = CALLS.with_borrow_mut(|calls| calls.get_mut(&call).map(work));
    result.ok_or_else(|| mistake("the call has ended"))
}

fn packed(headers: &HeaderMap) -> String {
    let line = |(name, value): (&HeaderName, &HeaderValue)| {
        format!("{name}\n{}\n", String::from_utf8_lossy(value.as_bytes()))
    };
    headers.iter().map(line).collect()
}

/// The values share one copy of the text.
fn header_map(text: &[u8]) -> HeaderMap {
    let text = Bytes::copy_from_slice(text);
    let mut lines = text.split(|byte| *byte == b'\n');
    let pairs = std::iter::from_fn(|| lines.next().zip(lines.next()));
    let parse = |(name, value)| {
        let value = HeaderValue::from_maybe_shared(text.slice_ref(value));
        HeaderName::from_bytes(name).ok().zip(value.ok())
    };
    pairs.filter_map(parse).collect()
}

fn mistake(cause: impl ToString) -> Error {
    Error::from_reason(cause.to_string())
}
