//! The headers that belong to one hop, and those that speak to the proxy itself.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version, header};
use paceline::Options;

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
pub(crate) fn take_options(
    headers: &mut HeaderMap,
    max_wait: Duration,
) -> Result<Options, Refusal> {
    let mut options = Options::new().leave_within(max_wait);
    while let Some(name) =
        headers.keys().find(|name| name.as_str().starts_with("paceline-")).cloned()
    {
        let value = headers.remove(&name);
        let text = value.as_ref().and_then(|value| value.to_str().ok()).unwrap_or_default();
        let changed = match &name.as_str()["paceline-".len()..] {
            "priority" => text
                .parse()
                .map(|priority| options.priority(priority))
                .map_err(|_| "Paceline-Priority is high, normal or low"),
            "cost" => {
                let cost = text.parse::<f64>().ok().filter(|cost| cost.is_finite() && *cost >= 0.0);
                cost.map(|cost| options.cost(cost)).ok_or("Paceline-Cost is a number")
            }
            "max-wait" => {
                let wait =
                    paceline_core::parse_duration(text).map(|wait| options.leave_within(wait));
                wait.ok_or("Paceline-Max-Wait is a duration, such as 5 or 500ms")
            }
            "token" => Ok(options),
            _ => Err("the Paceline headers are Priority, Cost, Max-Wait and Token"),
        };
        options =
            changed.map_err(|why| Refusal::new(StatusCode::BAD_REQUEST, "bad-request", why))?;
    }
    Ok(options)
}

/// Tells the SDKs that understand it not to multiply our retries by their own.
pub(crate) fn forbid_retry(headers: &mut HeaderMap) {
    for name in ["x-should-retry", "stripe-should-retry"] {
        headers.insert(name, HeaderValue::from_static("false"));
    }
}
