//! A small record of traffic, by the second, for `paceline verify` and `paceline report`.
//!
//! It holds counts, the limits that were reported, and the shapes of paths. It holds no header,
//! query, body or id. Each process appends JSON lines to files of its own: first a [`Header`], then
//! a [`Second`] for each quota that was used in a second.

mod buffer;
mod call;
mod files;
mod format;
mod recorder;
#[cfg(feature = "report")]
pub mod report;
mod retries;

pub use buffer::Quota;
pub use call::{Answer, CallLog, RequestFacts};
pub use format::{Endpoint, FORMAT, Header, LimitSample, OTHERS, Role, Second};
pub use recorder::Recorder;
