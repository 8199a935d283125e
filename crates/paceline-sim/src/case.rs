//! One simulated run, and its score.

use std::time::Duration;

use paceline_sandbox::{Dialect, Policy, ResetMeaning};

use crate::clients::{Oracle, Paced};
use crate::world::World;

/// A limiter, a network and some callers who have more to send than it allows.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The server's limit.
    pub policy: Policy,
    /// The headers that it sends.
    pub dialect: Dialect,
    /// What it means by Reset.
    pub meaning: ResetMeaning,
    /// The longest round trip. Each leg takes from a quarter of its share to all of it, so
    /// requests overtake each other in both directions.
    pub latency: Duration,
    /// Seconds by which the server's clock is ahead of the client's.
    pub skew_s: i32,
    /// How many requests may be in flight.
    pub callers: usize,
    /// What makes the case harder than one steady limit.
    pub twist: Twist,
    /// Ends the run once this many are accepted. Without it, the run lasts [`Self::duration`].
    pub requests: Option<u64>,
    /// The first request opens a window, as in HAProxy. Otherwise it comes at any point of one.
    pub opens_window: bool,
    /// Drives the latencies, the costs, the other spender, the jitter and the window's phase.
    pub seed: u64,
}

/// What makes a case harder than one steady limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Twist {
    /// Nothing.
    None,
    /// Someone else tries to spend this share of the limit, at random moments.
    OtherSpender(f64),
    /// The callers work for the first span, rest for the second, and start again.
    IdleGaps(Duration, Duration),
    /// A third of the way through, the limit is multiplied by this.
    LimitChanges(f64),
    /// The limit counts tokens. A request takes up to `most`, and its body suggests `bias` times
    /// what it really takes.
    Costs {
        /// The dearest request.
        most: u64,
        /// The estimate over the truth.
        bias: f64,
    },
    /// This many models each have a limiter. Each has `step` times the limit of the one before.
    Models {
        /// How many there are.
        count: usize,
        /// 1 makes their headers look alike.
        step: u64,
    },
}

/// How Paceline did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    /// Requests that the server accepted.
    pub accepted: u64,
    /// Requests that it refused.
    pub refused: u64,
    /// Accepted requests that took the last permit, and so used up the reserve.
    pub emptied: u64,
    /// Paceline's speed over the oracle's. With another spender, over the share that it leaves.
    pub throughput: f64,
    /// Whether the limiter's own kind stayed among those that Paceline thought possible.
    pub kept_true_model: bool,
}

impl Case {
    /// One steady limit with quota headers, near by.
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            dialect: Dialect::Ietf,
            meaning: ResetMeaning::WindowEnd,
            latency: Duration::from_millis(2),
            skew_s: 0,
            callers: 32,
            twist: Twist::None,
            requests: None,
            opens_window: false,
            seed,
        }
    }

    /// Two minutes or ten windows, and half a window more, so that the run does not end just as a
    /// window opens.
    pub fn duration(&self) -> Duration {
        let window = self.policy.window;
        window * Duration::from_secs(120).div_duration_f64(window).ceil().max(10.0) as u32
            + window / 2
    }

    /// What one client that is told the limiter gets accepted in this time, with callers to spare.
    pub fn best(&self, duration: Duration) -> u64 {
        let case = Self { callers: 1024, ..*self };
        World::new(&case, false).run(&mut Oracle::new(&case), duration).accepted
    }

    /// Runs the case. With `trace`, prints each exchange.
    pub fn run(&self, trace: bool) -> Score {
        let end = self.duration() * if self.requests.is_some() { 3 } else { 1 };
        let mut paced = Paced::new(self, trace);
        let ours = World::new(self, trace).run(&mut paced, end);
        let (alone, share) = match self.twist {
            Twist::OtherSpender(share) => (Self { twist: Twist::None, ..*self }, 1.0 - share),
            _ => (*self, 1.0),
        };
        let oracle = World::new(&alone, false).run(&mut Oracle::new(&alone), end);
        assert_eq!(oracle.refused, 0, "the oracle must be safe: {self:?}");
        let throughput = match self.requests {
            Some(_) => oracle.last_accepted.div_duration_f64(ours.last_accepted),
            None => {
                let shares = ours.units.iter().zip(&oracle.units);
                shares.map(|(ours, best)| ours / best / share).sum::<f64>()
                    / ours.units.len() as f64
            }
        };
        let kept_true_model = paced.kept_true_model;
        let (accepted, refused, emptied) = (ours.accepted, ours.refused, ours.emptied);
        Score { accepted, refused, emptied, throughput, kept_true_model }
    }

    /// The limit of each model, at a time since the start.
    pub(crate) fn policies(&self, elapsed: Duration) -> Vec<Policy> {
        let scaled = |factor: f64| {
            let limit = ((self.policy.limit as f64 * factor) as u64).max(1);
            Policy { limit, ..self.policy }
        };
        match self.twist {
            Twist::LimitChanges(factor) if elapsed >= self.duration() / 3 => vec![scaled(factor)],
            Twist::Models { count, step } => {
                (0..count as u32).map(|index| scaled(step.pow(index) as f64)).collect()
            }
            _ => vec![self.policy],
        }
    }
}

impl Score {
    /// Refusals for each hundred requests accepted.
    pub fn refused_per_100(&self) -> f64 {
        100.0 * self.refused as f64 / self.accepted.max(1) as f64
    }
}

/// The figure that this share of the figures is below. There must be at least one.
pub fn percentile(figures: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut figures: Vec<f64> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[((figures.len() - 1) as f64 * share).round() as usize]
}
