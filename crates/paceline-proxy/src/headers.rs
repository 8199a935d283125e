//! The headers that belong to one hop, and those that speak to the proxy itself.

use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Version, header};
use paceline::{ClientTraits, Options};

use crate::Upstream;
use crate::refusal::Refusal;

/// The largest request head, and the most that a connection buffers.
pub(crate) const MAX_HEAD: usize = 64 * 1024;

/// Removes what RFC 9110, section 7.6.1, says is for one connection only.
pub(crate) fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let is_hop = |name: &str| {
        matches!(
            name,
            "connection"
                | "keep-alive"
                | "proxy-connection"
                | "te"
                | "transfer-encoding"
                | "upgrade"
                | "proxy-authorization"
                | "proxy-authenticate"
        )
    };
    let lines = headers.get_all(header::CONNECTION).iter().filter(|line| *line != "keep-alive");
    let named = lines.filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(','));
    let named: Vec<HeaderName> = named.filter_map(|name| name.trim().parse().ok()).collect();
    for name in named {
        headers.remove(name);
    }
    while let Some(name) = headers.keys().find(|name| is_hop(name.as_str())).cloned() {
        headers.remove(name);
    }
}

pub(crate) fn prepare_request(headers: &mut HeaderMap, version: Version) {
    let takes_trailers = headers.get(header::TE).is_some_and(|value| value == "trailers");
    drop_hop_by_hop(headers);
    headers.remove(header::HOST);
    // The body has been read by the time that the upstream is asked.
    headers.remove(header::EXPECT);
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if version == Version::HTTP_2 && headers.contains_key(header::COOKIE) {
        // HTTP/2 may split cookies over lines, which HTTP/1.1 does not allow (RFC 9113, 8.2.3).
        let parts: Vec<&[u8]> =
            headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::from_bytes(&parts.join(&b"; "[..]));
        joined.ok().map(|joined| headers.insert(header::COOKIE, joined));
    }
}

pub(crate) fn add_via(headers: &mut HeaderMap, version: Version) {
    let via = match version {
        Version::HTTP_2 => const { HeaderValue::from_static("2 paceline") },
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 paceline") },
        _ => const { HeaderValue::from_static("1.1 paceline") },
    };
    headers.append(header::VIA, via);
}

/// Reads and removes the `Paceline-*` headers.
pub(crate) fn take_options<B>(
    request: &mut Request<B>,
    upstream: &Upstream,
) -> Result<Options, Refusal> {
    let client = ClientTraits { is_unchanged: upstream.is_transparent, retries_itself: false };
    let mut options = Options::new().client(client);
    if let Some(wait) = upstream.max_wait {
        options = options.leave_within(wait);
    }
    let steered = options.steered_by(request.headers_mut());
    steered.map_err(|why| Refusal::new(StatusCode::BAD_REQUEST, "bad-request", why))
}

/// Tells the SDKs that understand it not to multiply our retries by their own.
pub(crate) fn forbid_retry(headers: &mut HeaderMap) {
    for name in ["x-should-retry", "stripe-should-retry"] {
        headers.insert(name, HeaderValue::from_static("false"));
    }
}
