//! What a job's earlier successes looked like.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::Exchange;

/// A job that calls more endpoints than this is judged on the first ones only.
const MAX_ENDPOINTS: usize = 256;
/// This many successes make a habit.
const HABIT: u64 = 3;

/// For each endpoint, how many accepted answers showed their success and how many did not.
#[derive(Clone, Debug, Default)]
pub(super) struct History(Arc<Mutex<BTreeMap<String, Counts>>>);

#[derive(Debug, Default)]
struct Counts {
    shown: u64,
    silent: u64,
}

impl History {
    /// Whether an answer with no sign of failure can count as a success. One that shows nothing
    /// cannot, at an endpoint whose habit is to give an id or a true flag.
    pub(super) fn admits(&self, exchange: &Exchange, is_shown: bool) -> bool {
        let is_name = |segment: &&str| !segment.contains(|c: char| c.is_ascii_digit());
        let endpoint: String = [exchange.method.as_str()]
            .into_iter()
            .chain(exchange.path.split('/').filter(is_name))
            .collect();
        let mut endpoints = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if endpoints.len() == MAX_ENDPOINTS && !endpoints.contains_key(&endpoint) {
            return true;
        }
        let counts = endpoints.entry(endpoint).or_default();
        if is_shown {
            counts.shown += 1;
        } else if counts.shown >= HABIT * (counts.silent + 1) {
            return false;
        } else {
            counts.silent += 1;
        }
        true
    }
}
