//! Remembers the result of each keyed POST, for one tenant.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};

use crate::exchange::{Call, Reply};
use crate::norbelys::error;

const LIFETIME: SignedDuration = SignedDuration::from_hours(24);

#[derive(Default)]
pub(crate) struct Keys(HashMap<String, Entry>);

struct Entry {
    request: Vec<u8>,
    first_used: Timestamp,
    result: Option<Reply>,
}

impl Keys {
    /// Claims the key for this call, or returns the reply that it gets instead of running.
    pub(crate) fn claim(&mut self, key: &str, call: &Call) -> Option<Reply> {
        if key.is_empty() || key.len() > 255 {
            return Some(error(400, "invalid_param", "Idempotency-Key takes 1 to 255 characters."));
        }
        let digest = Sha256::new().chain_update(format!("{}\n", call.uri));
        let request = digest.chain_update(&call.body).finalize().to_vec();
        let alive = |entry: &&Entry| call.time.duration_since(entry.first_used) < LIFETIME;
        let Some(entry) = self.0.get(key).filter(alive) else {
            let (first_used, result) = (call.time, None);
            self.0.insert(key.into(), Entry { request, first_used, result });
            return None;
        };
        Some(match &entry.result {
            _ if entry.request != request => {
                error(422, "idempotency_key_reuse", "This key was used for another request.")
            }
            None => error(409, "idempotency_in_progress", "The first request is still running.")
                .with("retry-after", "1"),
            Some(reply) => reply.clone().with("idempotent-replayed", "true"),
        })
    }

    pub(crate) fn store(&mut self, key: &str, reply: &Reply) {
        if let Some(entry) = self.0.get_mut(key) {
            entry.result = Some(reply.clone());
        }
    }
}
