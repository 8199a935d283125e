//! Lets a journal know when a request is about to leave.

use std::pin::Pin;

use crate::BoxError;

/// Is told of each attempt, so that a job can record a write before the server can see it, and only
/// then: a request that is merely waiting is never in doubt.
pub trait Witness: Send + Sync + std::fmt::Debug {
    /// An attempt has its permit. It leaves once this is done, and not at all if this fails.
    fn departing(&self) -> Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send + '_>>;

    /// No attempt so far can have been carried out, and another is due.
    fn turned_back(&self);
}
