//! How long to wait after a refusal or a failure.

use std::time::Duration;

use minicbor::{Decode, Encode};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// How patient to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// Someone is waiting: 5 retries, backoff up to 30 s, and no wait beyond 90 s.
    #[default]
    Interactive,
    /// A job: 12 retries, backoff up to 5 min, and no wait beyond 65 min.
    Background,
}

impl Preset {
    /// How often one request is sent again.
    pub fn retries(self) -> u32 {
        match self {
            Self::Interactive => 5,
            Self::Background => 12,
        }
    }

    /// The longest wait. A per-minute limit fits the one, and an hourly limit the other.
    pub fn max_wait(self) -> Duration {
        Duration::from_secs(match self {
            Self::Interactive => 90,
            Self::Background => 65 * 60,
        })
    }

    pub(crate) fn cap(self) -> f64 {
        match self {
            Self::Interactive => 30.0,
            Self::Background => 300.0,
        }
    }
}

/// The wait before jitter, after `streak` earlier refusals in a row. A hint is never shortened.
pub(crate) fn backoff(hint: Option<f64>, streak: u32, cap: f64) -> f64 {
    let unhinted = (0.5 * 2f64.powi(streak.min(20) as i32)).min(cap);
    match hint.filter(|hint| *hint > 0.0) {
        None => unhinted,
        Some(hint) => {
            let doubled = hint.max((hint * 2f64.powi(streak.min(5) as i32)).min(cap));
            // A hint of milliseconds that has been wrong five times is not worth following.
            if streak > 5 { doubled.max(unhinted) } else { doubled }
        }
    }
}

/// A seeded source of jitter, small enough to store with a quota.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct Jitter(#[n(0)] pub(crate) u64);

impl Jitter {
    pub(crate) fn draw(&mut self) -> u32 {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(self.0);
        self.0 = rng.random();
        rng.random()
    }

    /// Adds up to 30%, and to a hinted wait at most 2 s.
    pub(crate) fn stretch(&mut self, wait: f64, hinted: bool) -> f64 {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(self.0);
        self.0 = rng.random();
        let most = if hinted { (0.3 * wait).min(2.0) } else { 0.3 * wait };
        // Only one request leaves after a pause, so most draws can be short.
        wait + most * rng.random::<f64>().powi(3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_usable_hint_the_wait_doubles_to_the_cap() {
        for hint in [None, Some(0.0)] {
            let waits = [0, 1, 2, 6, u32::MAX].map(|streak| backoff(hint, streak, 30.0));
            assert_eq!(waits, [0.5, 1.0, 2.0, 30.0, 30.0]);
        }
    }

    #[test]
    fn a_hint_doubles_but_is_never_cut_by_the_cap() {
        let waits = [0, 1, 2, 3].map(|streak| backoff(Some(7.0), streak, 30.0));
        assert_eq!(waits, [7.0, 14.0, 28.0, 30.0]);
        assert_eq!(backoff(Some(7200.0), 3, 30.0), 7200.0);
    }

    #[test]
    fn jitter_only_adds_and_stays_in_bounds() {
        let mut jitter = Jitter(1);
        let draws: Vec<f64> = (0..1000).map(|_| jitter.stretch(100.0, false)).collect();
        assert!(draws.iter().all(|wait| (100.0..=130.0).contains(wait)));
        assert!(draws.iter().any(|wait| *wait > 125.0));
        assert!((0..1000).all(|_| (100.0..=102.0).contains(&jitter.stretch(100.0, true))));
    }
}
