//! What a proxy stands in front of.

use std::time::Duration;

use http::{HeaderMap, HeaderName};
use paceline::Pacer;
use url::Url;

/// An API to stand in front of.
#[non_exhaustive]
pub struct Upstream {
    /// Its name in metrics.
    pub name: String,
    /// Its base URL. A request's path is added to this one's.
    pub url: Url,
    /// Its quotas, and any credentials that the proxy supplies.
    pub pacer: Pacer,
    /// The headers in which the pacer supplies credentials. A caller's own are dropped.
    pub supplied: Vec<HeaderName>,
    /// Headers to set on every request.
    pub headers: HeaderMap,
    /// What callers must show to use the proxy.
    pub token: Option<String>,
    /// With no token, every user of this machine may use its credential.
    pub serves_any_user: bool,
    /// The longest that a request is held, unless it says otherwise. With none, it stays for as
    /// long as its queue moves.
    pub max_wait: Option<Duration>,
    /// A refusal, or a write that fails, reaches its caller as it would with no proxy, for the caller to retry.
    /// Otherwise the caller is told that its outcome is unknown, and not to retry.
    pub is_transparent: bool,
}

impl Upstream {
    /// An upstream that is named after its host, and adds nothing to a request.
    pub fn new(url: Url, pacer: Pacer) -> Self {
        let mut supplied: Vec<_> = pacer.credentials_for(url.as_str()).keys().cloned().collect();
        supplied.extend(pacer.auth_for(url.as_str()).into_iter().flat_map(|it| it.header_names()));
        Self {
            name: url[url::Position::BeforeHost..url::Position::AfterPort].into(),
            supplied,
            headers: HeaderMap::new(),
            token: None,
            serves_any_user: false,
            max_wait: None,
            is_transparent: false,
            url,
            pacer,
        }
    }

    pub(crate) fn holds_credential(&self) -> bool {
        !self.supplied.is_empty() || self.pacer.has_client_cert()
    }
}
