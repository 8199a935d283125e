//! Builds and sends one of the ready client's requests.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use paceline_core::judge::{Judge, Judgement};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Client, Response, Wire};
use crate::driver::{Call, drive};
use crate::response::ReadMode;
use crate::target::{Target, parse_url};
use crate::{Body, Error, ErrorKind, Options};

/// The largest response body that the client reads.
const MAX_RESPONSE: usize = 64 * 1024 * 1024;

/// A request that is being put together. Any mistake in it is reported by [`send`](Self::send).
#[must_use]
pub struct Request {
    client: Client,
    draft: Result<Draft, Error>,
}

pub(super) struct Draft {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Body,
    pub(super) options: Options,
    judge: Option<Judge>,
}

impl Request {
    pub(super) fn new(client: Client, method: Method, url: &str) -> Self {
        let draft = parse_url(url).map(|mut url| Draft {
            method,
            headers: take_user(&mut url),
            url,
            body: Body::default(),
            options: Options::default(),
            judge: None,
        });
        Self { client, draft }
    }

    fn with(mut self, change: impl FnOnce(&mut Draft) -> Result<(), Error>) -> Self {
        if let Some(Err(mistake)) = self.draft.as_mut().ok().map(change) {
            self.draft = Err(mistake);
        }
        self
    }

    /// Sets a header.
    pub fn header(self, name: &str, value: &str) -> Self {
        self.with(|draft| {
            let name = HeaderName::try_from(name)
                .map_err(|_| Error::invalid("a header's name is not valid"))?;
            let invalid = |_| {
                Error::invalid(format!(
                    "the value for {name} has a character that a header cannot hold"
                ))
            };
            let value = HeaderValue::try_from(value).map_err(invalid)?;
            draft.headers.insert(name, value);
            Ok(())
        })
    }

    /// Sets several headers.
    pub fn headers(self, headers: HeaderMap) -> Self {
        self.with(|draft| {
            draft.headers.extend(headers);
            Ok(())
        })
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Body>) -> Self {
        self.with(|draft| {
            draft.body = body.into();
            Ok(())
        })
    }

    /// Sets a JSON body, and its content type unless one is set.
    pub fn json(self, value: &(impl serde::Serialize + ?Sized)) -> Self {
        self.with(|draft| {
            let invalid = |cause| Error::invalid(format!("the body is not JSON: {cause}"));
            draft.body = serde_json::to_vec(value).map_err(invalid)?.into();
            let json = HeaderValue::from_static("application/json");
            draft.headers.entry(header::CONTENT_TYPE).or_insert(json);
            Ok(())
        })
    }

    /// Sets the cost, priority, deadline and the like.
    pub fn options(self, options: Options) -> Self {
        self.with(|draft| {
            draft.options = options;
            Ok(())
        })
    }

    /// Looks into a successful answer too. An error inside it is then treated like any other,
    /// and [`Response::judgement`] says what the answer shows.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), paceline::BoxError> {
    /// # use paceline_sandbox::{Api, Config, Sandbox};
    /// # let sandbox = Sandbox::start("127.0.0.1:0".parse()?, Config::new(Api::Norbelys)).await?;
    /// # let api = sandbox.url();
    /// # let client = paceline::Client::with_pacer(paceline::Pacer::builder().bearer(&api, "ak_test").build()?)?;
    /// use paceline::judge::{Judge, Judgement};
    ///
    /// let person = serde_json::json!({"email": "ada@example.com"});
    /// let response = client.post(format!("{api}/v1/people")).json(&person).judge(Judge::new()).send().await?;
    /// assert!(matches!(response.judgement(), Some(Judgement::Done(Some(_id)))));
    /// # Ok(()) }
    /// ```
    pub fn judge(self, judge: Judge) -> Self {
        self.with(|draft| {
            draft.judge = Some(judge);
            Ok(())
        })
    }

    /// Sends the request when its quota allows, and reads the whole response, up to 64 MiB.
    /// Dropping the future gives up its place in the queue.
    pub async fn send(self) -> Result<Response, Error> {
        let ((pacer, connections), mut draft) = (&*self.client.0, self.draft?);
        let deadline = draft.options.deadline.or(pacer.0.config.deadline);
        let deadline = deadline.map(|deadline| (tokio::time::Instant::now(), deadline));
        let (mut attempts, mut hops) = (0, 0);
        loop {
            let (method, url) = (&draft.method, &draft.url);
            draft.options.deadline =
                deadline.map(|(from, span)| span.saturating_sub(from.elapsed()));
            let call = Call {
                method,
                target: Target::of_url(url),
                headers: draft.headers.clone(),
                body: &mut draft.body,
                options: &draft.options,
                reading: ReadMode::Whole(MAX_RESPONSE),
                strict: true,
                judge: draft.judge.as_ref(),
            };
            let uri = url[..url::Position::AfterQuery].parse();
            let uri =
                uri.map_err(|cause| Error::invalid(format!("the URL cannot be sent: {cause}")))?;
            let (response, report) =
                drive(pacer, Box::new(call), Wire { connections, method, uri }).await?;
            attempts += report.attempts;
            let (head, body) = response.into_parts();
            // Following a redirect to a sign-in page would only fetch that page.
            let is_diverted = draft.method.is_safe()
                && matches!(report.judgement.as_deref(), Some(Judgement::Unknown(_)));
            if !is_diverted && draft.follow(&head, hops, pacer.secrets())? {
                hops += 1;
                continue;
            }
            if !body.is_whole() {
                let is_write = !pacer
                    .profile(draft.url.host_str().unwrap_or_default())
                    .is_idempotent(&draft.method);
                let kind = if is_write { ErrorKind::UnknownOutcome } else { ErrorKind::Transport };
                return Err(Error::new(
                    kind,
                    format!("the answer, HTTP {}, is over 64 MiB", head.status.as_u16()),
                ));
            }
            return Ok(Response {
                head,
                body: body.start,
                url: draft.url,
                attempts,
                judgement: report.judgement,
            });
        }
    }
}

/// Moves a URL's user and password into a header, where they are treated as a credential.
fn take_user(url: &mut Url) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if !url.username().is_empty() || url.password().is_some() {
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let pair = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>());
        headers.extend(
            HeaderValue::try_from(format!("Basic {pair}")).map(|it| (header::AUTHORIZATION, it)),
        );
        let _ = (url.set_username(""), url.set_password(None));
    }
    headers
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
