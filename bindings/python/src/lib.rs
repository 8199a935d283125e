//! `paceline._native`: [`paceline::Delegated`] for Python, and the command.

mod process;

use std::ffi::OsString;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use paceline::{ClientTraits, Delegated, HostPattern, SendFailure, Step};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use process::{Process, lock, mistake};

/// A waiting thread goes back to Python this often, to look for Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(100);
const USUAL_HEADERS: usize = 12;
const CLOSED: &str = "not sent, because its session was closed";

pyo3::create_exception!(
    _native,
    Failure,
    PyException,
    "A kind, a message, a wait in seconds, and any response to give instead."
);

/// Headers to set, or with no value to remove.
type Changes = Vec<(String, Option<String>)>;

/// What Python is to do next.
#[derive(IntoPyObject)]
struct NextStep(
    /// To send the request, or else to deliver the last response.
    bool,
    /// For that request or response.
    Changes,
    /// The attempt is worth finishing, or the response's body is to be watched.
    bool,
);

#[pyclass(frozen)]
struct Call {
    process: &'static Process,
    call: Mutex<Option<Delegated>>,
    /// Whoever waits for it, to be woken if it is closed.
    waiter: Mutex<Option<Waker>>,
    /// The number of the abandoned call that it repeats.
    #[pyo3(get)]
    repeats: Option<u64>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

struct Announce(u64, Sender<u64>);

impl Wake for Announce {
    fn wake(self: Arc<Self>) {
        let _ = self.1.send(self.0);
    }
}

#[pymethods]
impl Call {
    /// `traits` are whether the client retries by itself, and whether the program is unchanged.
    #[new]
    fn new(
        py: Python<'_>,
        settings: &str,
        method: &str,
        url: &str,
        headers: &Bound<PyAny>,
        body: Option<&[u8]>,
        traits: (bool, bool),
    ) -> PyResult<Self> {
        let (process, method) = (Process::current(py)?, method.parse().map_err(mistake)?);
        let body = body.map(Bytes::copy_from_slice);
        let client = ClientTraits { retries_itself: traits.0, is_unchanged: traits.1 };
        let call =
            process.pacer(settings)?.delegate_to(client, method, url, header_map(headers)?, body);
        let call = call.map_err(|error| failure(&error, None))?;
        let repeats = call.repeats();
        Ok(Self { process, call: Mutex::new(Some(call)), waiter: Mutex::default(), repeats })
    }

    /// The next step, if it is due now.
    fn step(&self) -> PyResult<Option<NextStep>> {
        self.step_or_wake(Waker::noop())
    }

    /// The same, or else blocks for a short time with the GIL released.
    fn wait(&self, py: Python<'_>) -> PyResult<Option<NextStep>> {
        let step = self.step_or_wake(&Arc::new(Unpark(thread::current())).into())?;
        if step.is_none() {
            py.detach(|| thread::park_timeout(SIGNAL_CHECK));
        }
        Ok(step)
    }

    /// The same, or else has `next_due` give this number when it is time to ask again.
    fn poll(&self, number: u64) -> PyResult<Option<NextStep>> {
        self.step_or_wake(&Arc::new(Announce(number, self.process.due.0.clone())).into())
    }

    /// A line for the log, and whether the program may seem to hang.
    fn long_wait(&self) -> Option<(String, bool)> {
        let wait = self.with(Delegated::take_long_wait).ok()??;
        Some((wait.to_string(), wait.is_stall()))
    }

    /// For how many seconds to keep the attempt in flight, now that its caller has gone.
    fn abandon(&self, number: u64) -> Option<f64> {
        Some(self.with(|call| call.abandon(number)).ok()??.as_secs_f64())
    }

    /// `is_decoded` says that the host library undoes any compression.
    fn on_head(&self, status: u16, headers: &Bound<PyAny>, is_decoded: bool) -> PyResult<usize> {
        let (status, mut headers) =
            (StatusCode::from_u16(status).map_err(mistake)?, header_map(headers)?);
        if is_decoded {
            headers.remove(http::header::CONTENT_ENCODING);
        }
        self.with(|call| call.on_head(status, headers))
    }

    fn on_start(&self, start: &[u8], is_whole: bool) -> PyResult<()> {
        self.with(|call| call.on_start(Bytes::copy_from_slice(start), is_whole))
    }

    fn on_failure(&self, kind: &str, cause: &str) -> PyResult<()> {
        let kind = match kind {
            "not-sent" => SendFailure::NotSent,
            "untrusted" => SendFailure::Untrusted,
            _ => SendFailure::Lost,
        };
        self.with(|call| call.on_failure(kind, cause))
    }

    fn on_data(&self, piece: &[u8]) {
        let _ = self.with(|call| call.on_data(piece));
    }

    fn close(&self) {
        let call = lock(&self.call).take();
        if self.process.is_current() {
            let _within = self.process.runtime.enter();
            drop(call);
            lock(&self.waiter).take().into_iter().for_each(Waker::wake);
        } else {
            std::mem::forget(call);
        }
    }
}

impl Call {
    fn with<T>(&self, work: impl FnOnce(&mut Delegated) -> T) -> PyResult<T> {
        let (mut call, _within) = (lock(&self.call), self.process.runtime.enter());
        let call = call.as_mut().filter(|_| self.process.is_current());
        call.map(work)
            .ok_or_else(|| Failure::new_err(("Stopped", CLOSED, None::<f64>, None::<bool>)))
    }

    fn step_or_wake(&self, waker: &Waker) -> PyResult<Option<NextStep>> {
        self.with(|call| match call.poll_step(&mut Context::from_waker(waker)) {
            Poll::Pending => {
                *lock(&self.waiter) = Some(waker.clone());
                Ok(None)
            }
            Poll::Ready(Ok(Step::Send(added))) => {
                let mut changes = to_set(&added);
                changes.extend(call.headers_to_remove().iter().map(|it| (it.to_string(), None)));
                Ok(Some(NextStep(true, changes, call.is_worth_finishing())))
            }
            Poll::Ready(Ok(Step::Deliver { watches_body, .. })) => {
                Ok(Some(NextStep(false, to_set(call.headers_for_response()), watches_body)))
            }
            Poll::Ready(Err(error)) => Err(failure(&error, call.response_for(&error))),
        })?
    }
}

fn to_set(headers: &HeaderMap) -> Changes {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    headers.iter().map(|(name, value)| (name.to_string(), Some(text(value)))).collect()
}

impl Drop for Call {
    fn drop(&mut self) {
        self.close();
    }
}

/// Takes pairs of text or bytes. A header that is not valid is left for the host library to refuse.
fn header_map(pairs: &Bound<PyAny>) -> PyResult<HeaderMap> {
    let mut headers = HeaderMap::with_capacity(USUAL_HEADERS);
    for pair in pairs.try_iter()? {
        let (name, value) = pair?.extract()?;
        let name = bytes_of(&name).and_then(|it| HeaderName::from_bytes(it).ok());
        let value = bytes_of(&value).and_then(|it| HeaderValue::from_bytes(it).ok());
        if let Some((name, value)) = name.zip(value) {
            headers.try_append(name, value).map_err(mistake)?;
        }
    }
    Ok(headers)
}

fn bytes_of<'a>(text: &'a Bound<PyAny>) -> Option<&'a [u8]> {
    match text.cast::<PyBytes>() {
        Ok(bytes) => Some(bytes.as_bytes()),
        Err(_) => Some(text.cast::<PyString>().ok()?.to_str().ok()?.as_bytes()),
    }
}

fn failure(error: &paceline::Error, response: Option<Response<Bytes>>) -> PyErr {
    let wait = error.retry_after().map(|it| it.as_secs_f64());
    let response =
        response.map(|it| (it.status().as_u16(), to_set(it.headers()), it.body().to_vec()));
    Failure::new_err((error.kind().name(), error.to_string(), wait, response))
}

#[pyfunction]
fn check(py: Python<'_>, settings: &str) -> PyResult<()> {
    Process::current(py)?.pacer(settings).map(drop)
}

#[pyfunction]
fn check_duration(text: &str) -> PyResult<()> {
    let parsed = paceline::Settings::parse_duration(text);
    parsed.map(drop).map_err(|why| mistake(format!("max_wait: {why}")))
}

/// Whether any of these hosts is the URL's. Fails if one of them is not written as a host.
#[pyfunction]
fn covers(hosts: Vec<String>, url: &str) -> PyResult<bool> {
    HostPattern::any_covers(&hosts, url).map_err(|why| mistake(format!("hosts: {why}")))
}

/// Every quota, as JSON.
#[pyfunction]
fn status(py: Python<'_>) -> PyResult<String> {
    let pacers = Process::current(py)?.pacers();
    let quotas = pacers.iter().flat_map(|pacer| pacer.status());
    Ok(quotas.map(|quota| quota.to_json()).collect::<serde_json::Value>().to_string())
}

/// Blocks until an asynchronous call is due to be polled, and gives its number.
#[pyfunction]
fn next_due(py: Python<'_>) -> PyResult<u64> {
    let process = Process::current(py)?;
    py.detach(|| lock(&process.due.1).recv()).map_err(mistake)
}

#[pyfunction]
fn close(py: Python<'_>) -> PyResult<()> {
    Process::current(py).map(|process| py.detach(|| process.close()))
}

#[pyfunction]
fn main(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| paceline_cli::main(args))
}

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{Call, Failure, check, check_duration, close, covers, main, next_due, status};
}
