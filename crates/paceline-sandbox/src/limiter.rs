//! The server's side of each common rate-limiting algorithm, in whole nanoseconds.

use std::collections::VecDeque;
use std::time::Duration;

/// How a limiter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Windows start at multiples of their length on the server's clock.
    FixedWindow,
    /// A window starts with the first request after the last one ended.
    OpenedWindow,
    /// Each request counts for one window's length.
    SlidingLog,
    /// The last fixed window's count fades during this one.
    SlidingCounter,
    /// Tokens drip into a bucket. This is also GCRA.
    TokenBucket,
}

/// What a refused request costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Penalty {
    /// Nothing.
    #[default]
    None,
    /// As much as an accepted one.
    Counts,
    /// Every request is refused for this long.
    Locks(Duration),
}

/// A limit and how it is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How it counts.
    pub algorithm: Algorithm,
    /// Requests in one window. At least 1.
    pub limit: u64,
    /// The window's length. Above zero.
    pub window: Duration,
    /// A token bucket's size, where that is not `limit`.
    pub burst: Option<u64>,
    /// What a refusal costs.
    pub penalty: Penalty,
}

impl Policy {
    /// `limit` requests in each `window`, with no penalty.
    pub fn new(algorithm: Algorithm, limit: u64, window: Duration) -> Self {
        Self { algorithm, limit, window, burst: None, penalty: Penalty::None }
    }
}

/// A limiter's answer to one request. Durations run from that request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ruling {
    /// The wait until the request would pass, if it was refused.
    pub refused_for: Option<Duration>,
    /// What is left.
    pub remaining: u64,
    /// Until one more is left.
    pub until_next: Duration,
    /// Until everything is back.
    pub until_full: Duration,
    /// Until the window ends. A log's ends with its oldest entry, and a bucket's when it is full.
    pub until_window_end: Duration,
}

/// One key's state under a policy. Times are durations since the Unix epoch.
#[derive(Clone, Debug)]
pub struct Limiter {
    policy: Policy,
    window: u128,
    /// The start of the current window, or the time at which a bucket is full.
    mark: u128,
    current: u64,
    previous: u64,
    log: VecDeque<u128>,
    locked_until: u128,
}

impl Limiter {
    /// A limiter with nothing spent.
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            window: policy.window.as_nanos().max(1),
            mark: 0,
            current: 0,
            previous: 0,
            log: VecDeque::new(),
            locked_until: 0,
        }
    }

    /// Rules on a request that costs `cost`.
    pub fn spend(&mut self, now: Duration, cost: u64) -> Ruling {
        let allowed = self.remaining(now) >= cost;
        let at = now.as_nanos();
        match self.policy.penalty {
            _ if allowed => self.charge(now, cost),
            Penalty::Counts => self.charge(now, cost),
            Penalty::Locks(span) if at >= self.locked_until => {
                self.locked_until = at + span.as_nanos();
            }
            Penalty::Locks(_) | Penalty::None => {}
        }
        let remaining = self.remaining(now);
        let until_next = self.until(now, remaining + 1);
        let until_full = self.until(now, self.size());
        let until_window_end = match self.policy.algorithm {
            Algorithm::SlidingLog => until_next,
            Algorithm::TokenBucket => until_full,
            _ => nanos((self.mark + self.window).max(self.locked_until).saturating_sub(at)),
        };
        Ruling {
            refused_for: (!allowed).then(|| self.until(now, cost)),
            remaining,
            until_next,
            until_full,
            until_window_end,
        }
    }

    /// Counts a request whether or not it fits.
    pub fn charge(&mut self, now: Duration, cost: u64) {
        let at = now.as_nanos();
        self.advance(at);
        match self.policy.algorithm {
            Algorithm::SlidingLog => self.log.extend((0..cost).map(|_| at)),
            Algorithm::TokenBucket => self.mark = self.mark.max(at) + self.drip(cost),
            Algorithm::OpenedWindow if self.current == 0 => (self.mark, self.current) = (at, cost),
            _ => self.current += cost,
        }
    }

    /// How many requests would be accepted at `now`.
    pub fn remaining(&mut self, now: Duration) -> u64 {
        let at = now.as_nanos();
        self.advance(at);
        let used = match self.policy.algorithm {
            _ if at < self.locked_until => return 0,
            Algorithm::FixedWindow | Algorithm::OpenedWindow => self.current,
            Algorithm::SlidingLog => self.log.len() as u64,
            Algorithm::SlidingCounter => {
                let weight = self.mark + self.window - at;
                self.current + (u128::from(self.previous) * weight).div_ceil(self.window) as u64
            }
            Algorithm::TokenBucket => self.mark.saturating_sub(at).div_ceil(self.drip(1)) as u64,
        };
        self.size().saturating_sub(used)
    }

    /// How long until `wanted` requests would be accepted, if nothing more is spent.
    pub fn until(&mut self, now: Duration, wanted: u64) -> Duration {
        let wanted = wanted.min(self.size());
        if self.remaining(now) >= wanted {
            return Duration::ZERO;
        }
        let may_stay = self.size() - wanted;
        let end = self.mark + self.window;
        let faded =
            |count: u64, room: u64| self.window * u128::from(room) / u128::from(count.max(1));
        let free_at = match self.policy.algorithm {
            Algorithm::FixedWindow | Algorithm::OpenedWindow if self.current <= may_stay => 0,
            Algorithm::FixedWindow | Algorithm::OpenedWindow => end,
            Algorithm::SlidingLog => {
                let last_to_leave = self.log.len().checked_sub(may_stay as usize + 1);
                last_to_leave.map_or(0, |index| self.log[index] + self.window)
            }
            Algorithm::SlidingCounter => match may_stay.checked_sub(self.current) {
                Some(room) => end.saturating_sub(faded(self.previous, room)),
                None => end + self.window - faded(self.current, may_stay),
            },
            Algorithm::TokenBucket => self.mark.saturating_sub(self.drip(may_stay)),
        };
        nanos(free_at.max(self.locked_until).saturating_sub(now.as_nanos()))
    }

    fn size(&self) -> u64 {
        let is_bucket = self.policy.algorithm == Algorithm::TokenBucket;
        self.policy.burst.filter(|_| is_bucket).unwrap_or(self.policy.limit)
    }

    fn drip(&self, tokens: u64) -> u128 {
        (self.window / u128::from(self.policy.limit.max(1))).max(1) * u128::from(tokens)
    }

    fn advance(&mut self, at: u128) {
        match self.policy.algorithm {
            Algorithm::SlidingLog => {
                while self.log.pop_front_if(|entry| *entry + self.window <= at).is_some() {}
            }
            Algorithm::TokenBucket => {}
            _ if at < self.mark + self.window => {}
            _ => {
                let is_next_window = at < self.mark + 2 * self.window;
                self.previous = if is_next_window { self.current } else { 0 };
                self.current = 0;
                if self.policy.algorithm != Algorithm::OpenedWindow {
                    self.mark = at - at % self.window;
                }
            }
        }
    }
}

fn nanos(nanos: u128) -> Duration {
    Duration::from_nanos(u64::try_from(nanos).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn at(seconds: u64) -> Duration {
        Duration::from_secs(1000 + seconds)
    }

    /// Ten per ten seconds, all spent four seconds into a window.
    fn spent(algorithm: Algorithm) -> Limiter {
        let mut limiter = Limiter::new(Policy::new(algorithm, 10, Duration::from_secs(10)));
        assert_eq!(limiter.spend(at(4), 10).refused_for, None);
        limiter
    }

    #[test]
    fn each_algorithm_refills_in_its_own_way() {
        let refill = |algorithm| {
            let mut limiter = spent(algorithm);
            [9, 10, 13, 14, 20].map(|second| limiter.remaining(at(second)))
        };
        assert_eq!(refill(Algorithm::FixedWindow), [0, 10, 10, 10, 10]);
        assert_eq!(refill(Algorithm::OpenedWindow), [0, 0, 0, 10, 10]);
        assert_eq!(refill(Algorithm::SlidingLog), [0, 0, 0, 10, 10]);
        assert_eq!(refill(Algorithm::SlidingCounter), [0, 0, 3, 4, 10]);
        assert_eq!(refill(Algorithm::TokenBucket), [5, 6, 9, 10, 10]);
    }

    #[test]
    fn a_refusal_names_the_exact_wait() {
        use Algorithm::*;
        for algorithm in [FixedWindow, OpenedWindow, SlidingLog, SlidingCounter, TokenBucket] {
            let mut limiter = spent(algorithm);
            let free = at(4) + limiter.spend(at(4), 2).refused_for.unwrap();
            assert!(limiter.remaining(free - Duration::from_nanos(1)) < 2, "{algorithm:?}");
            assert!(limiter.remaining(free) >= 2, "{algorithm:?}");
        }
    }

    #[test]
    fn a_lock_outlasts_the_window() {
        let mut limiter = spent(Algorithm::FixedWindow);
        limiter.policy.penalty = Penalty::Locks(Duration::from_secs(30));
        assert_eq!(limiter.spend(at(5), 1).refused_for, Some(Duration::from_secs(30)));
        assert_eq!([34, 35].map(|second| limiter.remaining(at(second))), [0, 10]);
    }
}
