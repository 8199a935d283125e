//! Lets a job follow one call's attempts, and cancel it without stopping the pacer.

use std::pin::Pin;

use crate::BoxError;

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Is told of each attempt, so that a job can record a write before the server can see it.
pub trait AttemptHook: Send + Sync {
    /// An attempt has its permit. It leaves once this is done, and not at all if this fails.
    fn before_attempt(&self) -> BoxFuture<'_, Result<(), BoxError>>;

    /// No attempt so far can have been carried out, and another is due.
    fn after_refusal(&self) {}

    /// Ends when the call should wait no longer. An attempt that is in flight still finishes.
    fn cancelled(&self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }
}

impl std::fmt::Debug for dyn AttemptHook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("AttemptHook")
    }
}
