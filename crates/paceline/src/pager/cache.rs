//! Pages that were read before, so that a poll can ask whether they have changed (RFC 9110, 13.1).

use std::collections::VecDeque;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use paceline_pages::{Answer, PageRequest};
use parking_lot::Mutex;
use tokio::time::Instant;
use url::Url;

const MAX_BYTES: usize = 16 << 20;
const MAX_PAGES: usize = 2000;
/// A validator may cover the body alone, while a header has come to name a next page. So a page is
/// fetched whole this often.
const MAX_AGE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Cache(Mutex<VecDeque<Entry>>);

#[derive(Clone)]
pub(super) struct Entry {
    asked: (Url, HeaderMap),
    pub(super) condition: (HeaderName, HeaderValue),
    answer: Answer,
    fetched: Instant,
}

impl Cache {
    pub(super) fn find(&self, request: &PageRequest) -> Option<Entry> {
        let entries = self.0.lock();
        entries.iter().find(|it| it.is_for(request) && it.fetched.elapsed() < MAX_AGE).cloned()
    }

    pub(super) fn keep(&self, request: &PageRequest, answer: &Answer) {
        let mut entries = self.0.lock();
        entries.retain(|entry| !entry.is_for(request));
        let Some(condition) = condition_from(&answer.headers).filter(|_| request.body.is_none())
        else {
            return;
        };
        let asked = (request.url.clone(), request.headers.clone());
        entries.push_back(Entry {
            asked,
            condition,
            answer: answer.clone(),
            fetched: Instant::now(),
        });
        let mut bytes: usize = entries.iter().map(|it| it.answer.body.get().len()).sum();
        while bytes > MAX_BYTES || entries.len() > MAX_PAGES {
            bytes -= entries.pop_front().map_or(0, |it| it.answer.body.get().len());
        }
    }
}

impl Entry {
    fn is_for(&self, request: &PageRequest) -> bool {
        self.asked.0 == request.url && self.asked.1 == request.headers
    }

    /// The page, with the headers of the 304 that confirmed it.
    pub(super) fn confirmed(mut self, headers: &HeaderMap) -> Answer {
        self.answer.headers.extend(headers.clone());
        self.answer
    }
}

fn condition_from(headers: &HeaderMap) -> Option<(HeaderName, HeaderValue)> {
    if let Some(tag) = headers.get(header::ETAG) {
        return Some((header::IF_NONE_MATCH, tag.clone()));
    }
    // A page that changed within this very second may change again and keep its time.
    let (modified, date) = (headers.get(header::LAST_MODIFIED)?, headers.get(header::DATE)?);
    (modified != date).then(|| (header::IF_MODIFIED_SINCE, modified.clone()))
}
