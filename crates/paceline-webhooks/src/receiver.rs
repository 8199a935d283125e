//! Answers the vendor: verify, store, and only then acknowledge.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use paceline::webhook::{ChallengeAnswer, Verifier};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Inbox;
use crate::inbox::{Admission, Arrival};

/// No vendor waits longer than this for its answer.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DRAIN: Duration = Duration::from_secs(1);
/// All the bodies that are being read at once, which anyone can send, hold no more than this.
const MEMORY: usize = 128 << 20;
/// Anyone can cause a refusal, so no more than this many are logged in a second.
const LOGGED_A_SECOND: u32 = 20;

/// Takes webhooks into an inbox.
pub struct Receiver {
    verifier: Verifier,
    inbox: Inbox,
    largest_body: usize,
    verify_token: Option<String>,
    memory: Semaphore,
    logged: Mutex<(Instant, u32)>,
}

enum Reply {
    Status(StatusCode),
    Challenge(ChallengeAnswer),
}

type Refusal = (StatusCode, String);

impl Receiver {
    /// `largest_body` replaces the scheme's own limit.
    pub fn new(verifier: Verifier, inbox: Inbox, largest_body: Option<usize>) -> Self {
        let largest_body = largest_body.unwrap_or(verifier.scheme().largest_body);
        let memory = Semaphore::new(MEMORY.max(largest_body).min(Semaphore::MAX_PERMITS));
        Self {
            verifier,
            inbox,
            largest_body,
            verify_token: None,
            memory,
            logged: Mutex::new((Instant::now(), 0)),
        }
    }

    /// The token that a vendor must show when it checks the endpoint with a GET.
    pub fn verify_token(self, token: Option<String>) -> Self {
        Self { verify_token: token, ..self }
    }

    /// Answers one request, on any path. The reason for a refusal goes to the log, not the sender.
    pub async fn handle(
        &self,
        request: Request<impl http_body::Body<Data = Bytes>>,
    ) -> Response<Full<Bytes>> {
        let status = match self.receive(request).await {
            Ok(Reply::Status(status)) => status,
            Ok(Reply::Challenge(answer)) => {
                tracing::warn!("answered the vendor's challenge");
                let mut response = Response::new(Full::from(answer.body));
                response
                    .headers_mut()
                    .insert(header::CONTENT_TYPE, HeaderValue::from_static(answer.content_type));
                response
                    .headers_mut()
                    .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                return response;
            }
            Err((status, why)) => {
                self.log(status, &why);
                status
            }
        };
        let mut response = Response::new(Full::from(format!(
            "{}\n",
            status.canonical_reason().unwrap_or_default()
        )));
        let extra = match status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "30")),
            StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "HEAD, POST")),
            _ => None,
        };
        response
            .headers_mut()
            .extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        *response.status_mut() = status;
        response
    }

    async fn receive(
        &self,
        request: Request<impl http_body::Body<Data = Bytes>>,
    ) -> Result<Reply, Refusal> {
        // Some vendors check a new address with HEAD, and want a 200.
        if request.method() == Method::HEAD {
            return Ok(Reply::Status(StatusCode::OK));
        }
        if request.method() != Method::POST {
            let query = request.uri().query().filter(|_| request.method() == Method::GET);
            return match query
                .and_then(|query| self.verifier.answer_get(query, self.verify_token.as_deref()))
            {
                Some(answer) => answer
                    .map(Reply::Challenge)
                    .map_err(|why| (StatusCode::FORBIDDEN, why.to_string())),
                None => Ok(Reply::Status(StatusCode::METHOD_NOT_ALLOWED)),
            };
        }
        let (head, body) = request.into_parts();
        let slow = |_| (StatusCode::REQUEST_TIMEOUT, "its body took over 30 s".into());
        let mut incoming = std::pin::pin!(body);
        let read =
            tokio::time::timeout(BODY_TIMEOUT, self.read(incoming.as_mut())).await.map_err(slow)?;
        if read.is_err() && !head.headers.contains_key(header::EXPECT) {
            let _ = tokio::time::timeout(MAX_DRAIN, discard(incoming)).await;
        }
        let (body, _memory) = read?;
        let now = SystemTime::now();
        let event = self.verifier.verify(&head.headers, &body, now);
        let event = event.map_err(|why| (StatusCode::UNAUTHORIZED, why.to_string()))?;
        if let Some(answer) = self.verifier.answer_post(&body) {
            return Ok(Reply::Challenge(answer));
        }
        let id = event.id.clone();
        let arrival = Arrival { event, headers: self.kept(&head.headers), body, listed_id: None };
        let unavailable = |why: String| (StatusCode::SERVICE_UNAVAILABLE, why);
        match self.inbox.add(vec![arrival], now).await.map_err(|error| unavailable(error.0))?[..] {
            [Admission::Full] => {
                return Err(unavailable(
                    "the inbox is full of events that are not delivered; mend the handler, or raise --max-size".into(),
                ));
            }
            [Admission::Repeat] => tracing::info!(id, "dropped a repeat"),
            _ => tracing::info!(id, "stored"),
        }
        Ok(Reply::Status(StatusCode::OK))
    }

    async fn read(
        &self,
        body: impl http_body::Body<Data = Bytes>,
    ) -> Result<(Bytes, Option<SemaphorePermit<'_>>), Refusal> {
        let too_large = || {
            (
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("body too large: the most is {} bytes", self.largest_body),
            )
        };
        if body.size_hint().lower() > self.largest_body as u64 {
            return Err(too_large());
        }
        let (mut body, mut bytes, mut held) =
            (std::pin::pin!(body), BytesMut::new(), None::<SemaphorePermit>);
        loop {
            let data = match body.frame().await {
                None => return Ok((bytes.freeze(), held)),
                Some(Err(_)) => return Err((StatusCode::BAD_REQUEST, "its body broke off".into())),
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            };
            if bytes.len() + data.len() > self.largest_body {
                return Err(too_large());
            }
            let busy = |_| {
                (StatusCode::SERVICE_UNAVAILABLE, "too many large bodies are coming at once".into())
            };
            let mut more = self.memory.try_acquire_many(data.len() as u32).map_err(busy)?;
            held.into_iter().for_each(|earlier| more.merge(earlier));
            held = Some(more);
            bytes.extend_from_slice(&data);
        }
    }

    /// The headers that a handler needs. Others may hold a reverse proxy's secrets.
    fn kept(&self, headers: &HeaderMap) -> Vec<(String, String)> {
        let scheme = self.verifier.scheme();
        let named = [
            &scheme.signature_headers,
            &scheme.id_headers,
            &scheme.timestamp_headers,
            &scheme.other_headers,
        ];
        let names = named.into_iter().flatten().map(String::as_str).chain(scheme.type_headers());
        let pair =
            |name: &str| Some((name.to_owned(), headers.get(name)?.to_str().ok()?.to_owned()));
        names.chain(["content-type", "content-encoding"]).filter_map(pair).collect()
    }

    fn log(&self, status: StatusCode, why: &str) {
        let Ok(mut logged) = self.logged.lock() else { return };
        *logged = if logged.0.elapsed().as_secs() >= 1 {
            (Instant::now(), 1)
        } else {
            (logged.0, logged.1 + 1)
        };
        if logged.1 <= LOGGED_A_SECOND
            || status.is_server_error() && logged.1 <= 2 * LOGGED_A_SECOND
        {
            tracing::warn!(status = status.as_u16(), "refused a webhook: {why}");
        }
    }
}

/// A sender that is cut off while it writes never sees the answer.
async fn discard(mut body: impl http_body::Body + Unpin) {
    while let Ok(Some(Ok(_))) = tokio::time::timeout(MAX_DRAIN / 10, body.frame()).await {}
}
