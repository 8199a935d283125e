//! Who goes next, within a process and between processes.
//!
//! It is stride scheduling. Each party has a position that advances by its stride with every permit
//! that it gets, and the party that is furthest behind goes next.

use std::str::FromStr;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::InvalidSetting;

/// A priority gets this many permits for each one that the next lower gets.
const PRIORITY_WEIGHT: u64 = 7;

/// A request's place in the queue. Lower ones still get one permit in eight.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Encode,
    Decode,
)]
#[cbor(index_only)]
#[non_exhaustive]
pub enum Priority {
    /// Someone is waiting for it.
    #[n(0)]
    High,
    /// The default.
    #[default]
    #[n(1)]
    Normal,
    /// Bulk work.
    #[n(2)]
    Low,
}

/// Which priorities have requests waiting.
pub type Waiting = [bool; 3];

impl Priority {
    /// How far a permit advances it. Only the priorities that wait are ranked.
    pub(crate) fn stride(self, waiting: Waiting) -> u64 {
        let above = waiting[..self as usize].iter().filter(|waits| **waits).count();
        PRIORITY_WEIGHT.pow(above as u32)
    }
}

impl FromStr for Priority {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        match text.trim().to_ascii_lowercase().as_str() {
            "high" => Ok(Self::High),
            "normal" => Ok(Self::Normal),
            "low" => Ok(Self::Low),
            _ => Err(InvalidSetting("a priority is high, normal or low")),
        }
    }
}

/// The positions of the three priorities within one process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turns([u64; 3]);

impl Turns {
    /// The priority that goes next, of those that wait.
    pub fn next(&self, waiting: Waiting) -> Option<Priority> {
        let all = [Priority::High, Priority::Normal, Priority::Low].into_iter();
        all.filter(|it| waiting[*it as usize])
            .min_by_key(|it| self.0[*it as usize] + it.stride(waiting))
    }

    /// Counts a permit. A priority that does not wait saves up no turns.
    pub fn on_served(&mut self, priority: Priority, waiting: Waiting) {
        self.0[priority as usize] += priority.stride(waiting);
        let now = self.0[priority as usize];
        self.0
            .iter_mut()
            .zip(waiting)
            .filter(|(_, waits)| !waits)
            .for_each(|(position, _)| *position = now);
    }
}
