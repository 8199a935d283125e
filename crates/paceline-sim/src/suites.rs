//! The families of cases. A seed picks one case from a family.

use std::time::Duration;

use paceline_sandbox::{Algorithm, Dialect, Penalty, Policy, ResetMeaning};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Case;

/// A family of cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    /// Limit, Remaining and Reset on every response, and a sole consumer.
    Headers,
    /// Limit and Remaining, but no Reset.
    NoReset,
    /// Only `Retry-After`, on refusals.
    RetryAfter,
    /// No header at all.
    Silent,
    /// Only `Retry-After`, and refusals count against the limit.
    RefusalsCount,
    /// Only `Retry-After`, and a refusal locks the key for ten seconds.
    RefusalsLock,
    /// Headers, and someone else spends 30% of the limit.
    Outsider,
}

const ALGORITHMS: [Algorithm; 5] = [
    Algorithm::FixedWindow,
    Algorithm::OpenedWindow,
    Algorithm::SlidingLog,
    Algorithm::SlidingCounter,
    Algorithm::TokenBucket,
];

impl Suite {
    /// Every family.
    pub const ALL: [Self; 7] = [
        Self::Headers,
        Self::NoReset,
        Self::RetryAfter,
        Self::Silent,
        Self::RefusalsCount,
        Self::RefusalsLock,
        Self::Outsider,
    ];

    /// The case for this seed. Consecutive seeds take the algorithms in turn.
    pub fn case(self, seed: u64) -> Case {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(!seed);
        let algorithm = ALGORITHMS[seed as usize % ALGORITHMS.len()];
        // Learning from refusals takes a few windows, so those cases run for at least ten.
        let windows: &[u64] = match self {
            Self::Headers => &[1, 2, 5, 10, 30, 60, 900, 3600],
            _ => &[1, 2, 5, 10, 30, 60],
        };
        let window = Duration::from_secs(pick(&mut rng, windows));
        let limit = pick(&mut rng, &[5, 12, 30, 60, 100, 200, 1000, 10_000]);
        // Above about 200 a second a case takes long to run and shows nothing new.
        let window = window.max(Duration::from_secs(limit / 166));
        let mut policy = Policy::new(algorithm, limit, window);
        policy.penalty = match self {
            Self::RefusalsCount => Penalty::Counts,
            Self::RefusalsLock => Penalty::Locks(Duration::from_secs(10)),
            _ => Penalty::None,
        };
        let meanings = [ResetMeaning::WindowEnd, ResetMeaning::Full, ResetMeaning::NextPermit];
        let reporting = pick(&mut rng, &[Dialect::Epoch, Dialect::Delay, Dialect::Ietf]);
        Case {
            policy,
            dialect: match self {
                Self::Headers | Self::Outsider => reporting,
                Self::NoReset => Dialect::NoReset,
                Self::Silent => Dialect::Silent,
                _ => Dialect::RetryAfter,
            },
            meaning: pick(&mut rng, &meanings),
            latency: Duration::from_millis(pick(&mut rng, &[2, 20, 100, 500])),
            skew_s: rng.random_range(-120..=120),
            callers: pick(&mut rng, &[1, 8, 32, 256]),
            outsider: if self == Self::Outsider { 0.3 } else { 0.0 },
            seed,
        }
    }
}

fn pick<T: Copy>(rng: &mut Xoshiro256PlusPlus, choices: &[T]) -> T {
    *choices.choose(rng).expect("there is a choice")
}
