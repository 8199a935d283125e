//! What long jobs need on top of Paceline's client. Nothing here paces or retries.

mod watch;

pub use watch::{Finding, Halt, Watch};
