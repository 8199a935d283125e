//! The ready client's responses.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, StatusCode};
use paceline_core::judge::Judgement;
use url::Url;

/// A successful response, read to its end.
pub struct Response {
    pub(super) head: Parts,
    pub(super) body: Bytes,
    pub(super) url: Url,
    pub(super) attempts: usize,
    pub(super) judgement: Option<Box<Judgement>>,
}

impl Response {
    /// The status.
    pub fn status(&self) -> StatusCode {
        self.head.status
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    /// The body, with any compression undone.
    pub fn bytes(&self) -> &Bytes {
        &self.body
    }

    /// The body as UTF-8, with anything else replaced.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// The body as JSON.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.body)
    }

    /// What it shows about the work, if the request had a [judge](crate::Request::judge).
    pub fn judgement(&self) -> Option<&Judgement> {
        self.judgement.as_deref()
    }

    /// Where it came from, after any redirects.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// How many requests it took, retries and redirects included.
    pub fn attempts(&self) -> usize {
        self.attempts
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("status", &self.status())
            .field("attempts", &self.attempts)
            .finish_non_exhaustive()
    }
}
