//! Knows a caller's retry for the same request as its first try.

use std::hash::{BuildHasher, Hash, Hasher};

use http::{HeaderMap, HeaderName, Method, header};

use crate::target::Target;
use crate::{Body, Pacer, account};

/// A header with one of these in its name describes one try, and not the request. Any other header
/// counts, since it may name the operation or the tenant.
const PER_TRY: [&str; 13] = [
    "attempt",
    "retry",
    "sdk-request",
    "request-id",
    "trace",
    "baggage",
    "telemetry",
    "timeout",
    "timestamp",
    "-date",
    "nonce",
    "signature",
    "paceline-",
];

/// A keyed hash, which means nothing outside its pacer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    /// `None` unless the whole body is known.
    pub(crate) fn of(
        pacer: &Pacer,
        method: &Method,
        target: &Target,
        headers: &HeaderMap,
        body: &Body,
    ) -> Option<Self> {
        let content = body.identity()?;
        if content.is_empty() && announces_body(headers) {
            return None;
        }
        let keys = &pacer.0.hasher;
        let mut hasher = keys.build_hasher();
        (method, target.scheme, target.host, target.port, target.path, target.query)
            .hash(&mut hasher);
        account::identity(headers, target.query).hash(&mut hasher);

        // A form's boundary is drawn afresh for each try.
        let boundary = boundary(headers).filter(|_| !body.is_file());
        let mut start = 0;
        for at in boundary.into_iter().flat_map(|it| memchr::memmem::find_iter(content, it)) {
            content[start..at].hash(&mut hasher);
            start = at + boundary.map_or(0, str::len);
        }
        content[start..].hash(&mut hasher);

        // Added up, so that their order does not matter.
        let mut sum = hasher.finish();
        for (name, value) in headers {
            let names_boundary = boundary.is_some() && name == header::CONTENT_TYPE;
            // PayPal's idempotency key is called a request id.
            let counts = !is_per_try(name) || name == pacer.profile(target.host).key_header();
            if counts && !names_boundary {
                sum = sum.wrapping_add(keys.hash_one((name.as_str(), value.as_bytes())));
            }
        }
        Some(Self(sum))
    }
}

fn is_per_try(name: &HeaderName) -> bool {
    // The account stands for `Authorization`, which may be a signature.
    [header::AUTHORIZATION, header::DATE, header::CONTENT_LENGTH].contains(name)
        || PER_TRY.iter().any(|part| name.as_str().contains(part))
}

/// The packages show no bytes of a file that is uploaded, so two such bodies would look alike.
fn announces_body(headers: &HeaderMap) -> bool {
    headers.contains_key(header::TRANSFER_ENCODING)
        || headers.get(header::CONTENT_LENGTH).is_some_and(|length| length != "0")
}

fn boundary(headers: &HeaderMap) -> Option<&str> {
    let kind = headers.get(header::CONTENT_TYPE)?.to_str().ok()?;
    let (_, rest) = kind.strip_prefix("multipart/")?.split_once("boundary=")?;
    let boundary = rest.split(';').next()?.trim().trim_matches('"');
    (!boundary.is_empty()).then_some(boundary)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A request is written as its headers and then its body, with `|` between them.
    fn fingerprint(pacer: &Pacer, request: &'static str) -> Option<Fingerprint> {
        let mut parts: Vec<_> = request.split('|').collect();
        let body = Body::from(parts.pop().unwrap());
        let pairs = parts.iter().map(|it| it.split_once(": ").unwrap());
        let headers = pairs.map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
        let uri = "https://api.test/items".parse().unwrap();
        Fingerprint::of(pacer, &Method::POST, &Target::of_uri(&uri), &headers.collect(), &body)
    }

    #[test]
    fn only_what_changes_with_each_try_is_ignored() {
        let pacer = Pacer::new();
        for (first, second, is_same) in [
            ("a: 1|b: 2|x", "b: 2|a: 1|x", true),
            ("x-stainless-retry-count: 0|x", "x-stainless-retry-count: 1|x", true),
            ("x-amz-date: 1|traceparent: a|x", "x-amz-date: 2|traceparent: b|x", true),
            (
                "authorization: AWS4-HMAC-SHA256 Credential=A/1, Signature=1|x",
                "authorization: AWS4-HMAC-SHA256 Credential=A/1, Signature=2|x",
                true,
            ),
            (
                "content-type: multipart/form-data; boundary=b1|--b1 x --b1--",
                "content-type: multipart/form-data; boundary=\"b22\"|--b22 x --b22--",
                true,
            ),
            (
                "content-type: multipart/form-data; boundary=b1|--b1 x --b1--",
                "content-type: multipart/form-data; boundary=b2|--b2 y --b2--",
                false,
            ),
            ("x", "y", false),
            ("authorization: Bearer a|x", "authorization: Bearer b|x", false),
            ("x-amz-target: GetItem|x", "x-amz-target: DeleteItem|x", false),
            ("idempotency-key: 1|x", "idempotency-key: 2|x", false),
        ] {
            let prints = [first, second].map(|it| fingerprint(&pacer, it).unwrap());
            assert_eq!(prints[0] == prints[1], is_same, "{first}");
        }
    }

    #[test]
    fn a_body_that_was_not_shown_has_none() {
        assert_eq!(fingerprint(&Pacer::new(), "content-length: 9|"), None);
        assert_eq!(fingerprint(&Pacer::new(), "transfer-encoding: chunked|"), None);
    }
}
