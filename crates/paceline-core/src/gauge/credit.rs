//! The permits that a sole consumer is certain to have, whatever the limiter's algorithm.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// Treats `Remaining` as TCP treats a receive window. It survives reordered answers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Credit {
    /// Units sent, less those known not to have counted.
    sent: f64,
    /// Units sent, with no deduction.
    issued: f64,
    /// Units whose requests have ended.
    finished: f64,
    /// Requests that have not.
    open: u32,
    /// Requests ended so far. It orders sends and answers without a clock.
    tick: u64,
    /// The answers that no answered request is known to follow, with `Remaining` rising.
    frontier: VecDeque<(u64, f64)>,
    /// Ended requests that brought no reading and that no answered request follows.
    unreported: VecDeque<(u64, f64)>,
    /// The answer that proves the largest supply.
    best: (u64, f64),
}

/// The counters as one request left.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) cost: f64,
    tick: u64,
    finished: f64,
    issued: f64,
}

/// Bounds on all the units that the server has ever offered: those left plus those we spent.
/// For a sole consumer it never falls.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Supply {
    pub(super) least: f64,
    pub(super) most: f64,
}

impl Credit {
    pub(super) fn in_flight(&self) -> f64 {
        (self.sent - self.finished).max(0.0)
    }

    pub(super) fn value(&self) -> f64 {
        let least = self.frontier.front().map_or(0.0, |reading| reading.1);
        let unreported: f64 = self.unreported.iter().map(|entry| entry.1).sum();
        // The second bound is the better one just after a refill, while old answers linger.
        (least - self.in_flight() - unreported).max(self.best.1 - self.sent)
    }

    pub(super) fn on_send(&mut self, cost: f64) -> Stamp {
        self.sent += cost;
        self.issued += cost;
        self.open += 1;
        Stamp { cost, tick: self.tick, finished: self.finished, issued: self.issued }
    }

    /// Stamps a request that left before this quota was known, and so before every answer.
    pub(super) fn adopt(&mut self, cost: f64) -> Stamp {
        Stamp { tick: 0, finished: 0.0, ..self.on_send(cost) }
    }

    /// Replaces an estimated cost by the real one, or by zero if the request did not count.
    pub(super) fn recharge(&mut self, stamp: &mut Stamp, cost: f64) {
        self.sent += cost - stamp.cost;
        stamp.cost = cost;
    }

    /// The units sent after this request, any of which may have overtaken it.
    pub(super) fn sent_after(&self, stamp: &Stamp) -> f64 {
        self.issued - stamp.issued
    }

    pub(super) fn on_reading(&mut self, stamp: &Stamp, remaining: f64) -> Supply {
        self.finish(stamp);
        let precedes = |entry: &mut (u64, f64)| entry.0 <= stamp.tick;
        while self.frontier.pop_front_if(precedes).is_some() {}
        while self.unreported.pop_front_if(precedes).is_some() {}
        while self.frontier.pop_back_if(|last| last.1 >= remaining).is_some() {}
        self.frontier.push_back((self.tick, remaining));

        let least = remaining + stamp.finished + stamp.cost;
        if least > self.best.1 || self.best.0 <= stamp.tick {
            self.best = (self.tick, least);
        }
        let most = remaining + self.sent;
        Supply { least, most }
    }

    pub(super) fn on_silence(&mut self, stamp: &Stamp) {
        self.finish(stamp);
        // Merging into the later entry keeps the list short and only delays its removal.
        let merged = (self.unreported.len() >= 16).then(|| self.unreported.pop_back());
        let earlier = merged.flatten().map_or(0.0, |entry| entry.1);
        self.unreported.push_back((self.tick, earlier + stamp.cost));
    }

    fn finish(&mut self, stamp: &Stamp) {
        self.tick += 1;
        self.open -= 1;
        // Fractional costs would leave rounding dust in flight for ever.
        self.finished = if self.open == 0 { self.sent } else { self.finished + stamp.cost };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_answer_does_not_raise_the_credit() {
        let mut credit = Credit::default();
        let stamps = [(); 3].map(|()| credit.on_send(1.0));
        credit.on_reading(&stamps[2], 5.0);
        assert_eq!(credit.value(), 3.0);
        credit.on_reading(&stamps[1], 6.0);
        credit.on_reading(&stamps[0], 7.0);
        assert_eq!(credit.value(), 5.0);
    }

    #[test]
    fn a_zero_from_the_old_window_does_not_hide_a_refill() {
        let mut credit = Credit::default();
        let (old, new) = (credit.on_send(1.0), credit.on_send(1.0));
        credit.on_reading(&new, 7.0);
        credit.on_reading(&old, 0.0);
        assert_eq!(credit.value(), 6.0);
    }

    #[test]
    fn a_request_with_no_reading_counts_until_a_later_one_is_answered() {
        let mut credit = Credit::default();
        let first = credit.on_send(1.0);
        credit.on_reading(&first, 9.0);
        let lost = credit.on_send(1.0);
        credit.on_silence(&lost);
        assert_eq!(credit.value(), 8.0);
        let next = credit.on_send(1.0);
        credit.on_reading(&next, 8.0);
        assert_eq!(credit.value(), 8.0);
    }
}
