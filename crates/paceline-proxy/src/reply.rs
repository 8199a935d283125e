//! An upstream's answer, on its way to the caller.

use http::{Response, Version};
use http_body_util::Either;
use hyper::body::Incoming;
use paceline::{Report, ResponseBody};

use crate::headers;
use crate::metrics::{Counters, Ending};
use crate::refusal::Reply;

/// `may_retry` says that the caller is free to retry a write whose outcome is unknown.
pub(crate) fn pass_on(
    (mut response, report): (Response<ResponseBody<Incoming>>, Report),
    may_retry: bool,
    counters: &Counters,
) -> Reply {
    counters.count(Ending::Answered, report.attempts);
    *response.version_mut() = Version::HTTP_11;
    headers::drop_hop_by_hop(response.headers_mut());
    response.headers_mut().extend(report.wait_header());
    if report.forbids_retry(may_retry) {
        headers::forbid_retry(response.headers_mut());
    }
    response.map(Either::Left)
}
