//! Imports and exports on top of Paceline's client. After any crash or pause, the same job carries
//! on with nothing lost and nothing repeated. Nothing here paces or retries a request.

mod confirm;
mod control;
mod database;
mod error;
pub mod export;
pub mod import;
mod rows;
mod spreadsheet;
mod template;
pub mod text;
mod v1;
mod watch;

pub use confirm::{Conclusion, Confirmer, Expectation, Sent};
pub use control::Control;
pub use database::{Schema, lock_beside, open_database};
pub use error::JobError;
pub use rows::{Format, Reading};
pub use watch::{Finding, Halt, Watch};
