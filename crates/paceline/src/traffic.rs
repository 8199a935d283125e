//! A small record of traffic, by the second, for `paceline verify` and `paceline report`.
//!
//! ```
//! # let directory = tempfile::tempdir()?;
//! # let state_dir = directory.path();
//! use paceline::Pacer;
//! use paceline::traffic::{Recorder, Role};
//!
//! let pacer = Pacer::builder().record(Recorder::new(state_dir, Role::Client)).build()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use paceline_traffic::{Recorder, Role};
