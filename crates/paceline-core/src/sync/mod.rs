//! One quota for many processes.
//!
//! The quota is part of a [`SharedState`] in a store. Each process has a [`QuotaHandle`], which
//! hands out the tickets that it holds and gathers their outcomes. Now and then the handle makes a
//! [`SyncRequest`]. Whoever talks to the store loads the state, applies the request to it, and
//! writes it back if nobody else has meanwhile. The store knows nothing about pacing.

mod apply;
mod degraded;
mod handle;
mod permit_cache;
mod request;
mod state;
mod turns;

pub use handle::QuotaHandle;
pub use request::{Load, SyncRequest, SyncResult};
pub use state::{NewerFormat, Overview, SharedState};
