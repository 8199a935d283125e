//! A spent limit as an SDK must see it. An SDK takes any error of its transport for the network's,
//! and knows a rate limit only by a response.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

use crate::{Error, ErrorKind};

/// An SDK names its language in its `User-Agent`, as in `OpenAI/Python` and `octokit.js`.
const LANGUAGES: [&str; 4] = ["python", "js", "node", "sdk"];
/// So do the HTTP libraries themselves.
const LIBRARIES: [&str; 4] = ["python-httpx", "python-requests", "python/", "node"];

pub(super) fn is_sdk(user_agent: &HeaderValue) -> bool {
    let agent = String::from_utf8_lossy(user_agent.as_bytes()).to_ascii_lowercase();
    let is_library = LIBRARIES.iter().any(|name| agent.starts_with(name));
    let is_alone = agent.split(' ').skip(1).all(|product| product.starts_with("aiohttp/"));
    LANGUAGES.iter().any(|word| agent.contains(word)) && !(is_library && is_alone)
}

impl Error {
    /// For a spent limit: the API's own refusal if it gave one, or else a 429.
    #[doc(hidden)]
    pub fn to_refusal(&self) -> Option<Response<Bytes>> {
        if !matches!(self.kind(), ErrorKind::RateLimited | ErrorKind::Deadline) {
            return None;
        }
        let mut response = match self.response().filter(|_| self.0.was_refused) {
            Some(refusal) => refusal.clone(),
            None => too_many_requests(self),
        };
        let length = response.body().len();
        let headers = response.headers_mut();
        headers.remove(header::TRANSFER_ENCODING);
        headers.insert(header::CONTENT_LENGTH, length.into());
        headers.insert("paceline-error", HeaderValue::from_static("rate-limited"));
        let seconds = self.retry_after().map_or(1, |wait| wait.as_secs_f64().ceil() as u64);
        headers.entry(header::RETRY_AFTER).or_insert(seconds.max(1).into());
        Some(response)
    }
}

fn too_many_requests(error: &Error) -> Response<Bytes> {
    let body = Error::json_body("rate-limited", &format!("paceline: {error}"));
    let mut response = Response::new(Bytes::from(body));
    *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    let kind = (header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    *response.headers_mut() = HeaderMap::from_iter([kind]);
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_sdk_is_told_from_a_bare_library_and_from_a_program() {
        for (agent, expected) in [
            ("OpenAI/Python 3.76.1", true),
            ("Anthropic/JS 0.70.0", true),
            ("Stripe/v1 PythonBindings/17.2.0", true),
            ("octokit.js/5.0.7 octokit-core.js/7.0.6 Node.js/20", true),
            ("Python/3.11.7 slackclient/3.53.0 Linux/6.1", true),
            ("python-httpx/0.29.0", false),
            ("python-requests/2.34.2", false),
            ("Python/3.11 aiohttp/3.14.5", false),
            ("node", false),
            ("billing-sync/2.1", false),
        ] {
            assert_eq!(is_sdk(&HeaderValue::from_static(agent)), expected, "{agent}");
        }
    }
}
