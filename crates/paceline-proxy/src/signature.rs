//! What a request's signature covers, as far as the request shows.

use std::sync::Once;

use http::{HeaderMap, HeaderValue, Request};

const ADVICE: &str = "the request's signature covers Host, which a reverse proxy must change; use paceline run --host instead";

/// Whether a signature lists this header, which must be in lower case. OAuth 1 and Hawk list
/// none, and always cover the host.
pub(crate) fn covers<B>(request: &Request<B>, name: &str) -> bool {
    let may_sign = |name: &str| matches!(name, "authorization" | "signature-input" | "signature");
    let headers = request.headers().iter().filter(|(name, _)| may_sign(name.as_str()));
    let values = headers.filter_map(|(_, value)| value.to_str().ok());
    let query = request.uri().query().filter(|it| it.contains("ignature="));
    values.filter(|it| !it.starts_with("Bearer ")).chain(query).any(|text| {
        let text = text.to_ascii_lowercase().replace("%3b", ";");
        let always = ["oauth_signature_method", "hawk ", "@authority", "@target-uri"];
        let is_listed =
            text.contains("=") && text.split([';', '=', ',', '"', ' ', '&']).any(|it| it == name);
        is_listed || (name == "host" && always.iter().any(|it| text.contains(it)))
    })
}

/// Says, in an answer that turned such a request down, what the likely cause is.
pub(crate) fn explain(headers: &mut HeaderMap) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| tracing::warn!("the API turned a request down: {ADVICE}"));
    headers.insert("paceline-error", HeaderValue::from_static("signature-covers-host"));
    headers.insert("paceline-advice", HeaderValue::from_static(ADVICE));
}
