//! [`paceline::Delegated`] for Node. Headers cross as one string of names and values, each ended
//! by a line feed, since every value that crosses has a cost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use napi::bindgen_prelude::{Either, Uint8Array, block_on, within_runtime_if_available};
use napi::{Error, Result};
use napi_derive::napi;
use paceline::{Delegated, Pacer, SendFailure, Step};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// One for each set of settings, by their JSON.
static PACERS: Mutex<BTreeMap<String, Pacer>> = Mutex::new(BTreeMap::new());

const IS_FINAL: u32 = 1;
const WATCHES_BODY: u32 = 2;

#[derive(Default)]
struct Due(Notify);

impl Wake for Due {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

#[napi]
pub struct Call {
    call: Mutex<Option<Delegated>>,
    due: Arc<Due>,
}

#[napi]
impl Call {
    #[napi(constructor)]
    pub fn new(
        settings: String,
        method: String,
        url: String,
        headers: String,
        body: Option<Either<String, Uint8Array>>,
    ) -> Result<Self> {
        let body = body.map(|body| match body {
            Either::A(text) => Bytes::from(text),
            Either::B(bytes) => Bytes::copy_from_slice(&bytes),
        });
        let method = method.parse().map_err(mistake)?;
        let call = pacer(&settings)?.delegate(method, &url, header_map(&headers), body);
        Ok(Self { call: Mutex::new(Some(call.map_err(mistake)?)), due: Arc::default() })
    }

    /// The headers to add to another attempt, or the flags of a delivery, or nothing until `due`.
    /// An error's message is JSON: its kind, its text and its wait in seconds.
    #[napi]
    pub fn poll(&self) -> Result<Option<Either<String, u32>>> {
        let waker = Waker::from(self.due.clone());
        let Poll::Ready(step) = self.with(|it| it.poll_step(&mut Context::from_waker(&waker)))?
        else {
            return Ok(None);
        };
        let step = step.map_err(|error| {
            let wait = error.retry_after().map(|it| it.as_secs_f64());
            mistake(serde_json::json!([format!("{:?}", error.kind()), error.to_string(), wait]))
        })?;
        let line = |(name, value): (&HeaderName, &HeaderValue)| {
            format!("{name}\n{}\n", String::from_utf8_lossy(value.as_bytes()))
        };
        Ok(Some(match step {
            Step::Send(headers) => Either::A(headers.iter().map(line).collect()),
            Step::Deliver { is_final, watches_body } => Either::B(
                (u32::from(is_final) * IS_FINAL) | (u32::from(watches_body) * WATCHES_BODY),
            ),
        }))
    }

    /// Resolves when it is time to poll again, or the call has been closed.
    #[napi]
    pub async fn due(&self) {
        self.due.0.notified().await;
    }

    #[napi]
    pub fn on_head(&self, status: u16, headers: String) -> Result<u32> {
        let status = StatusCode::from_u16(status).map_err(mistake)?;
        self.with(|call| call.on_head(status, header_map(&headers)) as u32)
    }

    #[napi]
    pub fn on_start(&self, start: &[u8], is_whole: bool) -> Result<()> {
        self.with(|call| call.on_start(Bytes::copy_from_slice(start), is_whole))
    }

    #[napi]
    pub fn on_failure(&self, kind: String, cause: String) -> Result<()> {
        let kind = match kind.as_str() {
            "not-sent" => SendFailure::NotSent,
            "untrusted" => SendFailure::Untrusted,
            _ => SendFailure::Lost,
        };
        self.with(|call| call.on_failure(kind, &cause))
    }

    #[napi]
    pub fn on_data(&self, piece: &[u8]) {
        let _ = self.with(|call| call.on_data(piece));
    }

    #[napi]
    pub fn close(&self) {
        if let Some(call) = self.call.lock().take() {
            within_runtime_if_available(|| drop(call));
            self.due.0.notify_one();
        }
    }

    fn with<T>(&self, work: impl FnOnce(&mut Delegated) -> T) -> Result<T> {
        let mut call = self.call.lock();
        let call = call.as_mut().ok_or_else(|| mistake("the call is closed"))?;
        Ok(within_runtime_if_available(|| work(call)))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.close();
    }
}

/// Fails if the settings are not valid.
#[napi]
pub fn check(settings: String) -> Result<()> {
    pacer(&settings).map(drop)
}

/// Gives back what was borrowed from shared quotas, and writes the record out. It blocks.
#[napi]
pub fn close() {
    let pacers: Vec<_> = PACERS.lock().values().cloned().collect();
    pacers.iter().for_each(|pacer| block_on(pacer.close()));
}

fn pacer(settings: &str) -> Result<Pacer> {
    let mut pacers = PACERS.lock();
    if let Some(pacer) = pacers.get(settings) {
        return Ok(pacer.clone());
    }
    let parsed = serde_json::from_str(settings).map_err(mistake)?;
    let pacer = within_runtime_if_available(|| Pacer::for_program(parsed)).map_err(mistake)?;
    pacers.insert(settings.into(), pacer.clone());
    Ok(pacer)
}

fn header_map(text: &str) -> HeaderMap {
    let mut lines = text.split('\n');
    let pairs = std::iter::from_fn(|| lines.next().zip(lines.next()));
    let parse = |(name, value): (&str, &str)| {
        HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
    };
    pairs.filter_map(parse).collect()
}

fn mistake(cause: impl ToString) -> Error {
    Error::from_reason(cause.to_string())
}
