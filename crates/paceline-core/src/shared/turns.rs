//! Whose turn it is.
//!
//! A process can take tickets only for itself. To be fair it first plays the turns of those who
//! come before it on a copy of the quota, and takes a ticket only if the copy still has one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::board::{Board, Member};
use crate::quota::Checks;
use crate::{Claim, Decision, Demand, InvalidSetting, Quota, Reserve, Route, Settings, Wait};

/// After this many permits to higher priorities, a lower one gets one.
pub const LOWER_TURN: i32 = 7;
/// Turns are taken in batches, so either side may run up a debt, of at most this many permits.
const MOST_OWED: i32 = 24 * LOWER_TURN;
/// A process that is behind may catch up by its share of the limit, within these bounds.
const LAG: (f64, f64) = (8.0, 32.0);
/// One that leaves its permit lying for this long is passed over until it is back.
const ABSENT_S: f64 = 0.3;

/// A request's place in the queue. Lower ones still get one permit in eight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Priority {
    /// Someone is waiting for it.
    High,
    /// The default.
    #[default]
    Normal,
    /// Bulk work.
    Low,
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

/// The first of a process's requests that wait.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Want {
    pub(super) priority: Priority,
    pub(super) route: Route,
    pub(super) cost: Option<f64>,
    /// `None` once a limit has held it: its queue is only the tip of what it would send.
    pub(super) count: Option<usize>,
    /// Nothing waits now, but more is expected until then.
    pub(super) lingers_until: Option<f64>,
}

/// Those who were served less come first, and then those who were served longest ago.
type Place = (u64, u64, u32);

struct Rival {
    want: Want,
    reserve: Reserve,
    id: u32,
    has_permit: bool,
}

/// The other processes that wait, during one errand.
pub(super) struct Line {
    rivals: Vec<Rival>,
    /// For each priority, by place, an index into `rivals`.
    queues: [BinaryHeap<Reverse<(Place, usize)>>; 3],
    trial: Option<Quota>,
    passed_over: i32,
    claims: Vec<Claim>,
}

impl Line {
    pub(super) fn of(board: &Board, me: u32, now: f64) -> Self {
        let grace = ABSENT_S + 0.001 * board.members.len() as f64;
        let mut line = Self {
            rivals: Vec::new(),
            queues: Default::default(),
            trial: None,
            passed_over: board.passed_over,
            claims: Vec::new(),
        };
        for (&id, member) in board.members.iter().filter(|(id, _)| **id != me) {
            let is_present = |want: &Want| match want.lingers_until {
                Some(until) => now < until,
                None => member.called.is_none_or(|called| now < called + grace),
            };
            if let Some(want) = member.want.filter(is_present) {
                let entry = (member.place(id), line.rivals.len());
                line.queues[want.priority as usize].push(Reverse(entry));
                line.rivals.push(Rival {
                    want,
                    reserve: member.terms.reserve,
                    id,
                    has_permit: false,
                });
            }
        }
        line
    }

    /// Plays the turns before this process's next, and says whether a permit is left for it.
    pub(super) fn admit(
        &mut self,
        board: &Board,
        now: f64,
        (me, priority): (u32, Priority),
        demand: &Demand,
        settings: &Settings,
    ) -> Result<(), Option<Wait>> {
        if self.rivals.is_empty() {
            return Ok(());
        }
        let mut trial = self.trial.take().unwrap_or_else(|| board.quota.clone());
        let mine = (priority as usize, board.members[&me].place(me));
        let mut theirs = settings.clone();
        while let Some(level) = self.next_before(mine) {
            let Some(Reverse(((served, _, id), index))) = self.queues[level].pop() else { break };
            let rival = &mut self.rivals[index];
            let demand =
                Demand { route: rival.want.route, cost: rival.want.cost, ..Demand::default() };
            theirs.reserve = rival.reserve;
            match trial.check(now, &demand, &theirs, Checks::Rate) {
                Ok(route) => {
                    let _ = trial.launch(now, id, route, &demand, &theirs);
                    rival.has_permit = true;
                    rival.want.count = rival.want.count.map(|count| count.saturating_sub(1));
                    if rival.want.count != Some(0) {
                        self.queues[level].push(Reverse(((served + 1, u64::MAX, id), index)));
                    }
                    self.passed_over = self.repaid(self.passed_over, level, Some(mine.0));
                }
                Err(refusal) => {
                    // A dear request must not starve, but nobody else is bound by its reserve.
                    if let Decision::Wait(wait) = refusal
                        && rival.reserve == settings.reserve
                        && rival.want.cost.is_some()
                    {
                        self.claims.push(wait.claim);
                    }
                }
            }
        }
        let demand = Demand { yields_to: &self.claims, ..*demand };
        let result = match trial.check(now, &demand, settings, Checks::Rate) {
            Ok(route) => {
                let _ = trial.launch(now, me, route, &demand, settings);
                self.passed_over = self.repaid(self.passed_over, mine.0, None);
                Ok(())
            }
            Err(Decision::Wait(wait)) => Err(Some(wait)),
            Err(_) => Err(None),
        };
        self.trial = Some(trial);
        result
    }

    /// The priority of the rival who goes next, if one comes before this process.
    fn next_before(&self, mine: (usize, Place)) -> Option<usize> {
        let firsts = self.queues.iter().enumerate();
        let firsts = firsts.filter_map(|(level, queue)| Some((level, queue.peek()?.0.0)));
        let rank = |(level, place): &(usize, Place)| {
            (if self.passed_over >= LOWER_TURN { 2 - level } else { *level }, *place)
        };
        firsts.min_by_key(rank).filter(|first| rank(first) < rank(&mine)).map(|(level, _)| level)
    }

    /// What is owed to lower priorities after a permit at `level`.
    fn repaid(&self, passed_over: i32, level: usize, other: Option<usize>) -> i32 {
        let levels = || self.rivals.iter().map(|rival| rival.want.priority as usize).chain(other);
        match () {
            () if levels().any(|other| other > level) => (passed_over + 1).min(MOST_OWED),
            () if levels().any(|other| other < level) => (passed_over - LOWER_TURN).max(-MOST_OWED),
            () => 0,
        }
    }

    /// Counts a ticket that this process took.
    pub(super) fn on_served(&self, board: &mut Board, now: f64, (me, priority): (u32, Priority)) {
        board.passed_over = self.repaid(board.passed_over, priority as usize, None);
        if let Some(member) = board.members.get_mut(&me) {
            (member.served, member.served_at) = (member.served + 1, now);
        }
    }

    /// How many processes come before this one.
    pub(super) fn ahead(&self, board: &Board, (me, priority): (u32, Priority)) -> usize {
        let mine = (priority, board.members[&me].place(me));
        let is_before =
            |rival: &&Rival| (rival.want.priority, board.members[&rival.id].place(rival.id)) < mine;
        // A lower priority's turn comes in one of eight, however many are above it.
        let same = self.rivals.iter().filter(|it| it.want.priority == priority).filter(is_before);
        let all = self.rivals.iter().filter(is_before).count();
        all.min((same.count() + 1) * LOWER_TURN as usize)
    }

    /// Starts the clock on those whom permits were left for. Says if there were any.
    pub(super) fn call(&self, board: &mut Board, now: f64) -> bool {
        let mut has_called = false;
        for rival in
            self.rivals.iter().filter(|it| it.has_permit && it.want.lingers_until.is_none())
        {
            if let Some(member) = board.members.get_mut(&rival.id).filter(|it| it.called.is_none())
            {
                (member.called, has_called) = (Some(now), true);
            }
        }
        has_called
    }
}

impl Member {
    fn place(&self, id: u32) -> Place {
        (self.served, (self.served_at * 1e6) as u64, id)
    }
}

impl Board {
    /// Nobody saves up turns by being idle, beyond one share of the smallest limit.
    pub(super) fn level_turns(&mut self, smallest: Option<f64>) {
        let lag = (smallest.unwrap_or(0.0) / self.members.len() as f64).clamp(LAG.0, LAG.1) as u64;
        let most = self.members.values().map(|member| member.served).max().unwrap_or(0);
        for member in self.members.values_mut() {
            member.served = member.served.max(most.saturating_sub(lag));
        }
    }
}
