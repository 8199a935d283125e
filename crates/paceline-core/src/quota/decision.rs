//! What a quota is asked, and what it answers.

use std::fmt;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::quantity::{Time, Units};
use crate::{Cost, Priority, Scope};

/// A request that wants to leave.
#[derive(Clone, Copy, Debug, Default)]
pub struct PermitRequest {
    /// What it may be counted by.
    pub scope: Scope,
    /// What it is expected to cost.
    pub cost: Cost,
    /// Its place among those that wait.
    pub priority: Priority,
    /// When it must have left. Jitter is cut to fit.
    pub deadline: Option<Duration>,
    /// The longest wait that it will sit through. No permit is held back for longer.
    pub patience: Option<Duration>,
    /// When the server first failed it, or refused it a second time.
    pub failed_at: Option<Duration>,
    /// How many requests wait behind it.
    pub backlog: usize,
    /// The backlog is all that is left of a job, so only the end of the last of them matters.
    pub is_whole_backlog: bool,
}

/// Whether a request may leave.
#[derive(Debug)]
#[must_use]
pub enum Decision {
    /// Send it now, and hand the ticket back with its outcome.
    Send(Ticket),
    /// Ask again later, or as soon as any request ends.
    Wait(Wait),
    /// It costs more than the whole limit.
    Never(Impossible),
}

/// A request that no wait can make fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Impossible {
    /// The cost that was stated.
    pub cost: f64,
    /// The limit that it exceeds.
    pub limit: f64,
}

/// Permission for one attempt. It carries all that is known of the attempt, so that a shared quota
/// need not store it.
#[derive(Debug)]
#[must_use]
pub struct Ticket {
    pub(crate) id: u64,
    /// The lease of the process that it was issued to.
    pub(crate) holder: u32,
    pub(crate) scope: Scope,
    pub(crate) cost: Cost,
    pub(crate) priority: Priority,
    pub(crate) sent: Time,
    /// How many were in flight as it left, itself included.
    pub(crate) depth: u32,
    pub(crate) failed_at: Option<Time>,
    pub(crate) charges: Vec<(LimitId, Units)>,
}

/// One of a quota's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum LimitId {
    #[n(0)]
    Reported(#[n(0)] u32),
    #[n(1)]
    Unreported(#[n(0)] u32),
    #[n(2)]
    Stated(#[n(0)] u32),
}

/// Why a request must wait, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    /// When to ask again. `None` means only once a request has ended.
    pub until: Option<Duration>,
    /// No answer can shorten the wait, so a request with an earlier deadline may give up now.
    pub certain: bool,
    /// The cause.
    pub reason: Reason,
    /// The limit that is waited for.
    pub claim: Claim,
}

/// A limit that a request waits for, and that later requests may therefore not take from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Claim(pub(crate) Option<LimitId>);

impl Wait {
    /// A wait that news may shorten, and that no other request need yield to.
    pub fn uncertain(reason: Reason, until: Option<Duration>) -> Self {
        Self { until, certain: false, reason, claim: Claim(None) }
    }
}

/// Why a request waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// The server refused a request.
    Refused,
    /// The server is failing.
    Outage,
    /// A quota that the server reports is spent.
    Spent,
    /// A limit that the user stated is reached.
    Ceiling,
    /// A limit that was learned from refusals is reached.
    Learned,
    /// Little is known yet, so few requests go at once.
    Exploring,
    /// As many requests are in flight as are allowed.
    Concurrency,
    /// Too many requests are ahead in the queue.
    Queue,
    /// Other processes have their turn first.
    Turn,
    /// The shared store has yet to answer, or has failed.
    Store,
    /// What is left is kept for requests of a higher priority.
    Headroom,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "the API refused a request and needs a pause",
            Self::Outage => "the API is failing or cannot be reached",
            Self::Spent => "the API's quota is used up, apart from any reserve",
            Self::Ceiling => "the stated limit is reached",
            Self::Learned => "the limit learned from refusals is reached",
            Self::Exploring => "an answer is needed before more can go",
            Self::Queue => "too many requests are already waiting",
            Self::Headroom => "what is left of the limit is kept for a higher priority",
            Self::Turn => "other processes have their turn first",
            Self::Store => "the shared store is being waited for",
            Self::Concurrency => "the most requests allowed are in flight",
        })
    }
}
