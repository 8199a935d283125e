//! How many requests may be in flight while nothing is known about the limit.
//!
//! Whatever is in flight when an unreported limit is met is refused. So the number stays small
//! until so many have been accepted that a few refusals are a small share of the job.

use minicbor::{Decode, Encode};

use crate::quantity::{Seconds, Time};

/// Each early success lets this many more go, so that the plateau is reached in two round trips.
const EARLY_GROWTH: u32 = 3;
/// The number in flight rests here. It is the most that a small limit refuses.
const PLATEAU: u32 = 8;
/// Most small limits have been met after this many successes. From here, two let one more go.
const PLATEAU_END: u32 = 56;
/// The number doubles no faster than this. It barely slows an API with no limit, and a near one
/// with a limit meets it with a single request.
const MIN_DOUBLING: Seconds = Seconds(0.1);
/// After this long with no room, one more goes, so that a long poll does not hold the rest.
const STALL: Seconds = Seconds(1.0);
/// Successes that take longer count for more, since the plateau would otherwise last minutes.
const USUAL_TRIP: Seconds = Seconds(0.4);

#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct SlowStart {
    #[n(0)]
    successes: u32,
    #[n(1)]
    started: Option<Time>,
    #[n(2)]
    last_sent: Time,
}

impl SlowStart {
    pub(super) fn width(&self, now: Time) -> u32 {
        let early = (1 + self.successes.saturating_mul(EARLY_GROWTH).min(PLATEAU - 1))
            + self.successes.saturating_sub(PLATEAU_END) / 2;
        let doublings =
            self.started.map_or(0.0, |started| ((now - started) / MIN_DOUBLING).clamp(0.0, 30.0));
        early.min(1 << doublings as u32)
    }

    /// When one more may go, unless an answer makes room sooner.
    pub(super) fn earliest(&self, in_flight: u32, now: Time) -> Time {
        if in_flight < self.width(now) { now } else { self.last_sent + STALL }
    }

    pub(super) fn on_send(&mut self, now: Time) {
        self.started.get_or_insert(now);
        self.last_sent = now;
    }

    pub(super) fn on_success(&mut self, took: Seconds) {
        let weight = (took / USUAL_TRIP).clamp(1.0, f64::from(PLATEAU));
        self.successes = self.successes.saturating_add(weight as u32);
    }
}
