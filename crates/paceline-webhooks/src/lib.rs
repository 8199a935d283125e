//! Receives webhooks into a durable inbox, and delivers each at least once.
//!
//! A [`Receiver`] verifies a request, stores it in the [`Inbox`], and only then acknowledges it.
//! [`Delivery`] hands stored events on. [`catch_up`] fills the inbox from an API's own list.

mod catch_up;
mod delivery;
mod inbox;
mod print;
mod receiver;

pub use catch_up::{CaughtUp, catch_up};
pub use delivery::{Delivery, Destination};
pub use inbox::{Inbox, InboxError, Retention, State, Stored};
pub use receiver::Receiver;
