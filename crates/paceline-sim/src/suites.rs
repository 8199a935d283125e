//! The families of cases. A seed picks one case from a family.

use std::time::Duration;

use paceline_sandbox::{Algorithm, Dialect, Penalty, Policy, ResetMeaning};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::{Case, Twist};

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
    OtherSpender,
    /// Headers, and the callers rest now and then.
    IdleGaps,
    /// Only `Retry-After`, and the callers rest now and then.
    BareIdleGaps,
    /// Headers, and the limit is halved or tripled.
    LimitChanges,
    /// Only `Retry-After`, and the limit is halved or tripled.
    BareLimitChanges,
    /// Headers that count tokens, and bodies that suggest from half to twice the true cost.
    Costs,
    /// Headers, and a limit for each of three models.
    Models,
    /// Only `Retry-After`, and a limit for each of three models.
    BareModels,
}

/// Consecutive seeds take these in turn.
pub const ALGORITHMS: [Algorithm; 5] = [
    Algorithm::FixedWindow,
    Algorithm::OpenedWindow,
    Algorithm::SlidingLog,
    Algorithm::SlidingCounter,
    Algorithm::TokenBucket,
];

/// Above this many requests a second a case takes long to run and shows nothing new.
const MAX_RATE: f64 = 100.0;

impl Suite {
    /// Every family.
    pub const ALL: [Self; 14] = [
        Self::Headers,
        Self::NoReset,
        Self::RetryAfter,
        Self::Silent,
        Self::RefusalsCount,
        Self::RefusalsLock,
        Self::OtherSpender,
        Self::IdleGaps,
        Self::BareIdleGaps,
        Self::LimitChanges,
        Self::BareLimitChanges,
        Self::Costs,
        Self::Models,
        Self::BareModels,
    ];

    /// The case for this seed.
    pub fn case(self, seed: u64) -> Case {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(!seed);
        let longest = if self == Self::Headers { 3600.0 } else { 120.0 };
        let seconds = log_uniform(rng, 1.0, longest);
        // Most windows are whole seconds. One in five is not, so that nothing may rely on it.
        let seconds =
            if rng.random_ratio(1, 5) { (seconds * 10.0).round() / 10.0 } else { seconds.round() };
        let window = Duration::from_secs_f64(seconds);
        let limit = log_uniform(rng, 5.0, (MAX_RATE * seconds).min(2000.0)) as u64;
        let latency = Duration::from_secs_f64(log_uniform(rng, 0.002, 0.5));
        // Enough to spend the limit in a third of its window, so that every case meets it.
        let enough = (3.0 * limit as f64 * latency.div_duration_f64(window)).ceil() as usize;
        let callers = pick(rng, &[1, 8, 32, 256]).max(enough);
        let meaning =
            pick(rng, &[ResetMeaning::WindowEnd, ResetMeaning::Full, ResetMeaning::NextPermit]);
        let dialect = self.dialect(rng, seconds);
        let twist = self.twist(rng, window);

        let mut policy = Policy::new(ALGORITHMS[seed as usize % ALGORITHMS.len()], limit, window);
        policy.penalty = match self {
            Self::RefusalsCount => Penalty::Counts,
            Self::RefusalsLock => Penalty::Locks(Duration::from_secs(10)),
            _ => Penalty::None,
        };
        let callers = match twist {
            Twist::Costs { most, .. } => {
                policy.limit = limit.max(30) * most / 4;
                callers.max(6 * enough)
            }
            Twist::LimitChanges(_) | Twist::Models { .. } => callers.max(4 * enough),
            _ => callers,
        };
        let skew_s = rng.random_range(-120..=120);
        Case { dialect, meaning, latency, skew_s, callers, twist, ..Case::new(policy, seed) }
    }

    fn dialect(self, rng: &mut Xoshiro256PlusPlus, window_s: f64) -> Dialect {
        // The IETF's policy can state only whole seconds, and takes its unit from no name.
        let choices = if window_s.fract() == 0.0 && self != Self::Costs { 3 } else { 2 };
        let reporting = pick(rng, &[Dialect::Epoch, Dialect::Delay, Dialect::Ietf][..choices]);
        match self {
            Self::NoReset => Dialect::NoReset,
            Self::Silent => Dialect::Silent,
            Self::RetryAfter | Self::RefusalsCount | Self::RefusalsLock => Dialect::RetryAfter,
            Self::BareIdleGaps | Self::BareLimitChanges | Self::BareModels => Dialect::RetryAfter,
            _ => reporting,
        }
    }

    fn twist(self, rng: &mut Xoshiro256PlusPlus, window: Duration) -> Twist {
        match self {
            Self::OtherSpender => Twist::OtherSpender(0.3),
            Self::IdleGaps | Self::BareIdleGaps => {
                let (work, rest) = (log_uniform(rng, 2.0, 6.0), log_uniform(rng, 0.3, 4.0));
                Twist::IdleGaps(window.mul_f64(work), window.mul_f64(rest))
            }
            Self::LimitChanges | Self::BareLimitChanges => {
                Twist::LimitChanges(pick(rng, &[0.5, 3.0]))
            }
            Self::Costs => {
                let most = log_uniform(rng, 100.0, 2000.0) as u64;
                Twist::Costs { most, bias: log_uniform(rng, 0.5, 2.0) }
            }
            Self::Models | Self::BareModels => Twist::Models { count: 3, step: pick(rng, &[1, 2]) },
            _ => Twist::None,
        }
    }
}

pub(crate) fn log_uniform(rng: &mut Xoshiro256PlusPlus, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.random())
}

fn pick<T: Copy>(rng: &mut Xoshiro256PlusPlus, choices: &[T]) -> T {
    *choices.choose(rng).expect("there is a choice")
}
