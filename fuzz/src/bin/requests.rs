//! A URL, and headers with a body: their account, scope and secrets, and the proxy's links.
#![no_main]

#[path = "../../../crates/paceline-proxy/src/links.rs"]
mod links;

use paceline::{Pacer, Secrets};
use paceline_fuzz::{parts, response};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = parts(input);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let Some((_, mut headers, body)) = parts.next().and_then(response) else { return };
    let mut secrets = Secrets::default();
    secrets.add_url(&text);
    secrets.add_headers(&headers);
    secrets.mask(&String::from_utf8_lossy(input));
    secrets.mask_bytes(body);

    let secret = "sk_0123456789";
    secrets.add(secret);
    assert!(!secrets.mask(&format!("{text}{secret}{text}")).contains(secret));

    let Ok(url) = text.parse() else { return };
    Pacer::new().line_for(&http::Method::POST, &url, &headers, body);
    if url.scheme().starts_with("http") {
        links::Links::new(&url).rewrite(&mut headers, None);
    }
});
