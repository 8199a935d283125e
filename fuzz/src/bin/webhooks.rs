//! A delivery's headers and body, under each vendor's scheme. The secret is never given away.
#![no_main]

use std::sync::LazyLock;

use paceline::Profile;
use paceline::webhook::{Event, Verifier};
use paceline_fuzz::{now, response};

static VERIFIERS: LazyLock<Vec<Verifier>> = LazyLock::new(|| {
    let profiles = Profile::built_in().iter();
    profiles.filter_map(|it| Verifier::new(it, ["whsec_c2VjcmV0IGtleQ=="]).ok()).collect()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((_, headers, body)) = response(input) else { return };
    for verifier in VERIFIERS.iter() {
        assert!(verifier.verify(&headers, body, now()).is_err(), "a forgery was accepted");
        assert!(!Event::trusted(verifier.scheme(), body).keys.is_empty());
        verifier.answer_post(body);
        verifier.answer_get(&String::from_utf8_lossy(body), Some("token"));
    }
});
