//! Pacing with no store: from the last copy of the board, within this process's share.
//!
//! Processes that cannot talk must still not add up to more than the limit. Each may use its part
//! of what was left. After that each has its own evenly spaced times, which fit any limiter.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Board;
use crate::ledger::SendLog;
use crate::quota::{Checks, Divisible, Source};
use crate::signal::values::to_duration;
use crate::{Decision, Demand, Outcome, Quota, Reason, Reserve, Settings, Ticket, Wait};

/// A process that was idle, or never reached the store, takes itself for one of this many.
const UNKNOWN_CROWD: usize = 8;
/// The spacing is this much wider than the limit needs, for jitter in the network.
const MARGIN: f64 = 1.05;
/// The store may be back with better news, so nobody gives up at once on a wait this short.
const HOPE_S: f64 = 60.0;

#[derive(Debug)]
pub(super) struct Alone {
    pub(super) quota: Quota,
    pub(super) settings: Settings,
    pub(super) refusals: u64,
    /// `None` where there is no store to be cut off from.
    ration: Option<Ration>,
}

#[derive(Debug)]
struct Ration {
    since: f64,
    crowd: usize,
    rank: usize,
    /// The user's own, which the quota's is raised above.
    reserve: Reserve,
    /// The quota as it was. Alone, the others' requests look like the cost of our own.
    before: Quota,
    shares: BTreeMap<Source, Share>,
    /// Requests and their cost.
    sent: [SendLog; 2],
}

#[derive(Debug)]
struct Share {
    /// This process's part of what was left.
    allowance: f64,
    span: f64,
    /// The time for one unit of the whole limit.
    step: f64,
    /// No turn starts before this.
    from: f64,
    /// The span was known before the store failed. Alone, the others' requests would blur it.
    is_sure: bool,
}

/// What the board must know of a time without it.
#[derive(Debug)]
pub(super) struct Absence {
    pub(super) length: f64,
    pub(super) had_company: bool,
    pub(super) count: f64,
    /// The requests that a limit still remembers, and their cost.
    pub(super) recent: (f64, f64),
    pub(super) pause: Option<f64>,
    pub(super) refusals: u64,
}

impl Alone {
    /// For a quota that is not shared.
    pub(super) fn for_good(seed: u64, settings: Settings) -> Self {
        Self { quota: Quota::new(seed), settings, refusals: 0, ration: None }
    }

    pub(super) fn cut_off(now: f64, holder: u32, last: Option<&Board>, own: &Settings) -> Self {
        let mut quota = last.map_or_else(|| Quota::new(holder.into()), |board| board.quota.clone());
        let mut settings = last.map_or_else(|| own.clone(), |board| board.settings(own));
        let others = || last.iter().flat_map(|it| it.members.keys()).filter(|id| **id != holder);
        let is_member = last.is_some_and(|board| board.members.contains_key(&holder));
        let crowd = (others().count() + 1).max(if is_member { 1 } else { UNKNOWN_CROWD });
        let rank = match is_member {
            true => others().filter(|id| **id < holder).count(),
            false => holder as usize % crowd,
        };
        quota.abandon(now, |other| other != holder);
        settings.slots = settings.slots.map(|slots| (slots / crowd).max(1));
        let mut ration = Ration {
            since: now,
            crowd,
            rank,
            reserve: own.reserve,
            before: quota.clone(),
            shares: BTreeMap::new(),
            sent: Default::default(),
        };
        if crowd > 1 {
            quota.divisibles(now, &settings).iter().for_each(|limit| ration.add(now, limit));
        }
        Self { quota, settings, refusals: 0, ration: Some(ration) }
    }

    pub(super) fn request(&mut self, now: f64, holder: u32, demand: &Demand) -> Decision {
        let (quota, settings) = (&mut self.quota, &mut self.settings);
        let is_long =
            |until: Option<Duration>| until.is_some_and(|at| at.as_secs_f64() > now + HOPE_S);
        let mut checks = Checks::All;
        if let Some(ration) = self.ration.as_mut().filter(|ration| ration.crowd > 1) {
            ration.update(now, quota, settings);
            checks = Checks::Credit;
        }
        let route = match quota.check(now, demand, settings, checks) {
            Ok(route) => route,
            Err(Decision::Wait(wait))
                if wait.reason == Reason::Spent && checks == Checks::Credit =>
            {
                return Decision::Wait(Wait {
                    certain: wait.certain && is_long(wait.until),
                    ..wait
                });
            }
            Err(refusal) => return refusal,
        };
        let demand = &Demand { route, ..*demand };
        if let Some(ration) = &mut self.ration {
            let draw = |source: &Source| Some((*source, quota.draw(*source, demand, settings)?));
            let draws: Vec<_> = ration.shares.keys().filter_map(draw).collect();
            let times = draws.iter().map(|(source, units)| ration.earliest(now, *source, *units));
            if let Some(at) = times.reduce(f64::max).filter(|at| *at > now) {
                let wait = Wait::uncertain(Reason::Store, Some(to_duration(at + 1e-5)));
                return Decision::Wait(Wait { certain: is_long(wait.until), ..wait });
            }
            draws.into_iter().for_each(|(source, units)| ration.spend(now, source, units));
            ration.sent[0].add(now, 1.0, f64::MAX);
            ration.sent[1].add(now, demand.cost.unwrap_or(1.0), f64::MAX);
        }
        Decision::Send(quota.launch(now, holder, route, demand, settings))
    }

    pub(super) fn on_outcome(&mut self, now: f64, holder: u32, ticket: &Ticket, outcome: Outcome) {
        if let Outcome::Answered(signal) = outcome {
            self.refusals += u64::from(signal.throttled());
            if ticket.holder != holder {
                self.quota.on_stray(now, ticket.route, signal, &self.settings);
            }
        }
        if ticket.holder == holder {
            self.quota.end(now, ticket.id, outcome, &self.settings);
        }
        if let Some(ration) = self.ration.as_ref().filter(|ration| ration.crowd > 1) {
            self.quota.keep_prices(&ration.before);
        }
    }

    pub(super) fn absence(&self, now: f64) -> Option<Absence> {
        let ration = self.ration.as_ref()?;
        let limits = self.quota.divisibles(now, &self.settings);
        let unreported = limits.iter().filter(|limit| !matches!(limit.source, Source::Gauge(_)));
        let from = now - unreported.map(|limit| limit.span).fold(0.0, f64::max);
        Some(Absence {
            length: now - ration.since,
            had_company: ration.crowd > 1,
            count: ration.sent[0].total(),
            recent: (ration.sent[0].since(from), ration.sent[1].since(from)),
            pause: self.quota.pause_left(now),
            refusals: self.refusals,
        })
    }

    /// When it began, counted back from the failed errand's start.
    pub(super) fn backdate(&mut self, by: Duration) {
        self.ration.iter_mut().for_each(|ration| ration.since -= by.as_secs_f64());
    }
}

impl Ration {
    fn add(&mut self, now: f64, limit: &Divisible) {
        // A reported limit is watched through its headers. Any other must first drain.
        let is_watched = matches!(limit.source, Source::Gauge(_));
        self.shares.entry(limit.source).or_insert(Share {
            allowance: (limit.left / self.crowd as f64).floor().max(0.0),
            span: limit.span,
            is_sure: limit.is_sure && now == self.since,
            step: step(limit, self.crowd),
            from: if is_watched || limit.left >= limit.usable { now } else { now + limit.span },
        });
    }

    /// Follows the limits that the server reports, which may be met or measured only now.
    fn update(&mut self, now: f64, quota: &Quota, settings: &mut Settings) {
        settings.reserve = self.reserve;
        let mut kept = None::<f64>;
        for limit in quota.divisibles(now, settings) {
            let Source::Gauge(id) = limit.source else { continue };
            self.add(now, &limit);
            let Some(share) = self.shares.get_mut(&limit.source) else { continue };
            if !share.is_sure {
                (share.span, share.step) = (limit.span, step(&limit, self.crowd));
            }
            // Until the turns alone have filled a span, each of the others may have sent one more
            // since this process last heard how much is left.
            if !share.is_sure || now < self.since + 2.0 * share.span + 2.0 {
                kept = Some(kept.unwrap_or(0.0).max(quota.reserve_share(
                    id,
                    self.reserve,
                    self.crowd,
                )));
            }
        }
        settings.reserve = kept.map_or(self.reserve, Reserve::Share);
    }

    fn earliest(&self, now: f64, source: Source, units: f64) -> f64 {
        let share = &self.shares[&source];
        if share.allowance >= units {
            return now;
        }
        let start = self.turn(share, now.max(share.from));
        start.max(share.from)
    }

    /// The start of this process's turn that `time` is in, or else of its next one.
    fn turn(&self, share: &Share, time: f64) -> f64 {
        let round = share.step * self.crowd as f64;
        let phase = share.step * self.rank as f64;
        // Timers fire a little late, so a turn is never shorter than that.
        let length = share.step.max(0.005).min(round);
        let start = ((time - phase) / round).floor() * round + phase;
        if time < start + length { start } else { start + round }
    }

    fn spend(&mut self, now: f64, source: Source, units: f64) {
        let turn = self.turn(&self.shares[&source], now);
        let Some(share) = self.shares.get_mut(&source) else { return };
        if share.allowance >= units {
            share.allowance -= units;
            // Where headers keep watch, turns resume once these units are paid for.
            let paid = share.from.max(now) + units * share.step * self.crowd as f64;
            let is_watched = matches!(source, Source::Gauge(_));
            share.from = if is_watched { paid.min(now + share.span) } else { now + share.span };
        } else {
            share.from = turn + units.max(1.0) * share.step * self.crowd as f64 - 1e-9;
        }
    }
}

/// A reported limit is left one permit for each process, so that Remaining never runs low.
fn step(limit: &Divisible, crowd: usize) -> f64 {
    let slack = if matches!(limit.source, Source::Gauge(_)) { crowd as f64 } else { 0.0 };
    MARGIN * limit.span / (limit.usable - slack).max(limit.usable / 2.0)
}
