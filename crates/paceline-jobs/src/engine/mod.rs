//! The one way that `send` and `import` do their work.
//!
//! ```text
//! source ─► runner ─► client ─► judge ─► sink
//!              └── one journal, one stop policy and one control for each job
//! ```

pub(crate) mod answer;
mod confirm;
pub(crate) mod conflict;
mod form;
mod hook;
pub(crate) mod item;
pub(crate) mod journal;
pub(crate) mod ledger;
mod parked;
mod process;
mod recovery;
mod runner;
mod stop;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use paceline::Client;
use parking_lot::Mutex;

use crate::Control;
pub(crate) use confirm::Confirmer;
pub use confirm::Expectation;
use item::{Envelope, Item, Outcome};
pub(crate) use runner::{Ending, Feed, joined};
pub use stop::Halt;
pub(crate) use stop::StopPolicy;

/// What all the requests of one run share.
pub(crate) struct Engine {
    pub(crate) client: Client,
    pub(crate) control: Control,
    pub(crate) confirmer: Confirmer,
    pub(crate) policy: Mutex<StopPolicy>,
    pub(crate) journal: journal::Writer,
    pub(crate) sink: Option<Arc<dyn Sink>>,
    pub(crate) rules: Rules,
}

/// How one kind of job differs from another.
#[derive(Default)]
pub(crate) struct Rules {
    /// The most requests that are under way or waiting for their quota.
    pub(crate) window: usize,
    pub(crate) envelope: Envelope,
    /// A rejected batch stores nothing, so it can be split to find the bad rows.
    pub(crate) is_all_or_nothing: bool,
    /// Every request goes to one endpoint, so what holds up one holds up them all.
    pub(crate) is_one_endpoint: bool,
    /// Items that are alike update one record, so they go one after another.
    pub(crate) keeps_order: bool,
    pub(crate) saves_answers: bool,
    /// The window grows when the pacer's concurrency does.
    pub(crate) follows_pacer: bool,
    /// While the window is full of requests that wait for a limit, later ones may pass them.
    pub(crate) reads_ahead: bool,
    /// What to mask, if that is the same for every request.
    pub(crate) secrets: Option<paceline::Secrets>,
}

/// Takes each item's result as it comes.
pub(crate) trait Sink: Send + Sync {
    /// `is_open` says that the journal could take the request up again.
    fn put(&self, item: &Item, outcome: &Outcome, answer: &str, is_open: bool);

    /// Waits while too many results are waiting to be written.
    fn room(&self) -> BoxFuture<'_, ()>;
}
