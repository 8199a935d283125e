//! A request's body, and then answers to it: judged, and given to a quota one after another.
#![no_main]

use std::time::Duration;

use http::Method;
use paceline_core::judge::{Exchange, Judge};
use paceline_core::{Decision, Outcome, PermitRequest, Profile, Quota, Settings, Usage};
use paceline_fuzz::{now, parts, response};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let profiles = Profile::built_in();
    let profile = &profiles[input.len() % profiles.len()];
    let mut parts = parts(input);
    let sent = parts.next().unwrap_or_default();
    let judges = [Judge::new().reads(), Judge::new(), Judge::new().batches("")];
    let (mut quota, settings, request) =
        (Quota::new(1), Settings::default(), PermitRequest::default());
    let mut time = Duration::ZERO;
    for (status, headers, body) in parts.filter_map(response) {
        let exchange = Exchange::new(&Method::POST, "/people", sent, status, &headers, body);
        let [(signal, _), ..] = judges.each_ref().map(|it| it.read(&exchange, now(), profile));
        judges[2].read_status(&exchange, body, now(), profile);
        Usage::default().read_stream(body);

        let ticket = match quota.request(time, &request, &[], &settings) {
            Decision::Send(ticket) => ticket,
            Decision::Never(never) => panic!("a request with no cost can never go: {never:?}"),
            Decision::Wait(wait) => {
                assert!(wait.until.is_none_or(|at| at > time), "it would spin: {wait:?}");
                time = wait.until.unwrap_or(time).min(time + Duration::from_secs(86_400));
                quota.force(time, &request, &settings)
            }
        };
        time += Duration::from_millis(body.len() as u64);
        quota.on_outcome(time, &ticket, Outcome::Answered(&signal), &settings);
        quota.status(time).limits.iter().for_each(|limit| drop(limit.to_string()));
    }
});
