//! Who waits for a quota, and who goes next.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use paceline_core::shared::{Errand, LOWER_TURN, Load, Need, Seat};
use paceline_core::{Claim, Decision, Demand, Impossible, Outcome, Route, Ticket, Wait};
use tokio::sync::Notify;

use super::sync_task::SyncTask;
use super::{AcquireError, PermitRequest};
use crate::{Priority, QuotaStatus, Reason, StoreError};

/// A wait must grow by this much before every waiter's deadline is checked against it again.
const RECHECK: Duration = Duration::from_millis(500);

pub(super) struct State {
    pub(super) seat: Seat,
    pub(super) sync_task: SyncTask,
    pub(super) is_closing: bool,
    /// Until when requests fail because the store did.
    pub(super) shut: Option<(Duration, StoreError)>,
    pub(super) in_flight: usize,
    pub(super) is_stopped: bool,
    pub(super) refusals: u64,
    pub(super) skew_s: Option<f64>,
    pub(super) last_granted: Duration,
    concurrency: usize,
    max_wait: Duration,
    lanes: BTreeMap<(Priority, Route), Lane>,
    /// Answers that their waiters have yet to collect, by place.
    answers: HashMap<u64, Result<Ticket, AcquireError>>,
    passed_over: i32,
}

/// Requests on one route at one priority, served strictly in order.
#[derive(Default)]
struct Lane {
    waiters: BTreeMap<u64, Waiter>,
    /// What holds the first of them, and which one was told.
    wait: Option<(Wait, u64)>,
    /// The end of the wait that all of them were last checked against.
    checked: Duration,
}

struct Waiter {
    want: PermitRequest,
    signal: Arc<Notify>,
}

impl State {
    pub(super) fn new(seat: Seat, concurrency: usize, max_wait: Duration) -> Self {
        Self {
            seat,
            sync_task: SyncTask::Absent,
            is_closing: false,
            shut: None,
            in_flight: 0,
            is_stopped: false,
            refusals: 0,
            skew_s: None,
            last_granted: Duration::ZERO,
            concurrency,
            max_wait,
            lanes: BTreeMap::new(),
            answers: HashMap::new(),
            passed_over: 0,
        }
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Whether a new request would wait for nothing but a round trip to the store.
    pub(super) fn may_go_soon(&self) -> bool {
        self.seat.awaits_store() && self.in_flight + self.waiting() < self.concurrency
    }

    pub(super) fn wake_firsts(&self) {
        let firsts = self.lanes.values().filter_map(|lane| lane.waiters.values().next());
        firsts.for_each(|waiter| waiter.signal.notify_one());
    }

    fn waiting(&self) -> usize {
        self.lanes.values().map(|lane| lane.waiters.len()).sum()
    }

    /// The way through when nobody waits.
    pub(super) fn try_at_once(
        &mut self,
        now: Duration,
        want: &PermitRequest,
    ) -> Option<Result<Ticket, AcquireError>> {
        let is_clear = self.lanes.is_empty() && self.in_flight < self.concurrency;
        is_clear.then(|| self.decide(now, want, 0, &[]).ok())?
    }

    pub(super) fn enqueue(&mut self, now: Duration, want: &mut PermitRequest) -> Arc<Notify> {
        let signal = Arc::new(Notify::new());
        let demand = Demand { route: want.route, cost: want.cost, ..Demand::default() };
        match self.seat.screen(now, &demand) {
            Ok(route) => want.route = route,
            Err(Impossible { cost, limit }) => {
                self.answers.insert(want.place, Err(AcquireError::Never { cost, limit }));
                return signal;
            }
        }
        let want = *want;
        if let Some(cause) = self.forecast(now, &want) {
            self.answers.insert(want.place, Err(cause));
            return signal;
        }
        let lane = self.lanes.entry((want.priority, want.route)).or_default();
        lane.waiters.insert(want.place, Waiter { want, signal: signal.clone() });
        if lane.waiters.keys().next() == Some(&want.place) {
            self.dispatch(now);
        }
        signal
    }

    /// Why a request is not worth queueing, given what is ahead of it.
    fn forecast(&self, now: Duration, want: &PermitRequest) -> Option<AcquireError> {
        let lane = self.lanes.get(&(want.priority, want.route))?;
        let (wait, _) = lane.wait?;
        let is_last = lane.waiters.last_key_value().is_some_and(|(place, _)| *place < want.place);
        too_long(now, &wait, want, self.max_wait).or_else(|| {
            let deadline = want.deadline.filter(|_| is_last)?;
            let first = if wait.certain { time_left(now, &wait) } else { Duration::ZERO };
            let left = first + self.seat.time_to_serve(want.route, lane.waiters.len());
            (now + left > deadline).then_some(AcquireError::TooLong(Reason::Queue, left))
        })
    }

    /// For a request that finds the queue full: there is room once the first in it leaves.
    pub(super) fn turn_away(&self, now: Duration) -> AcquireError {
        let waits = self.lanes.values().filter_map(|lane| Some(time_left(now, &lane.wait?.0)));
        let paused = self.seat.status(now).pause.map(|(_, left)| left);
        AcquireError::TooLong(Reason::Queue, waits.min().or(paused).unwrap_or_default())
    }

    /// A waiter's answer, or else when it must look again.
    pub(super) fn poll(
        &mut self,
        now: Duration,
        want: &PermitRequest,
    ) -> Result<Result<Ticket, AcquireError>, Option<Duration>> {
        if self.timer(want).is_some_and(|at| at <= now) {
            self.dispatch(now);
        }
        if let Some(answer) = self.answers.remove(&want.place) {
            return Ok(answer);
        }
        if want.deadline.is_some_and(|deadline| deadline <= now) {
            let wait = self.lanes.get(&(want.priority, want.route)).and_then(|lane| lane.wait);
            self.withdraw(now, want);
            self.dispatch(now);
            let left =
                wait.and_then(|(wait, _)| Some((wait.reason, wait.until?.saturating_sub(now))));
            return Ok(Err(left.map_or(AcquireError::Late, |(reason, left)| {
                AcquireError::TooLong(reason, left)
            })));
        }
        Err(self.timer(want).into_iter().chain(want.deadline).min())
    }

    fn timer(&self, want: &PermitRequest) -> Option<Duration> {
        let (wait, told) = self.lanes.get(&(want.priority, want.route))?.wait?;
        wait.until.filter(|_| told == want.place)
    }

    pub(super) fn withdraw(&mut self, now: Duration, want: &PermitRequest) {
        if let Some(Ok(ticket)) = self.answers.remove(&want.place) {
            self.seat.on_outcome(now, ticket, Outcome::Unused);
            self.in_flight -= 1;
        }
        let key = (want.priority, want.route);
        if let Some(lane) = self.lanes.get_mut(&key) {
            lane.waiters.remove(&want.place);
            if lane.waiters.is_empty() {
                self.lanes.remove(&key);
            }
        }
    }

    /// Answers every waiter that can be answered now.
    pub(super) fn dispatch(&mut self, now: Duration) {
        if self.lanes.is_empty() {
            return;
        }
        let mut lanes = std::mem::take(&mut self.lanes);
        let mut open: Vec<&mut Lane> = lanes.values_mut().collect();
        let mut claims = Vec::new();
        while let Some(index) = self.next_turn(&open) {
            let lane = &mut *open[index];
            let Some(want) = lane.waiters.values().next().map(|first| first.want) else {
                break;
            };
            let is_full = self.in_flight >= self.concurrency && !self.is_stopped;
            if is_full {
                // A timer that has run out would wake its holder again and again.
                open.iter_mut().for_each(|lane| lane.wait = None);
                break;
            }
            match self.decide(now, &want, lane.waiters.len() - 1, &claims) {
                Ok(answer) => {
                    lane.wait = None;
                    self.answer(lane, want.place, answer);
                    let is_lower = |lane: &&mut Lane| lane.priority() > Some(want.priority);
                    let passed_over = open.iter().any(is_lower);
                    self.passed_over = if passed_over { self.passed_over + 1 } else { 0 };
                }
                Err(wait) => {
                    if self.hold(now, lane, wait) {
                        claims.push(wait.claim);
                        open.swap_remove(index);
                    }
                }
            }
            open.retain(|lane| !lane.waiters.is_empty());
        }
        lanes.retain(|_, lane| !lane.waiters.is_empty());
        self.lanes = lanes;
    }

    fn next_turn(&self, open: &[&mut Lane]) -> Option<usize> {
        let turns = open.iter().enumerate().filter_map(|(index, lane)| {
            Some((turn(&lane.waiters.values().next()?.want, self.passed_over), index))
        });
        turns.min().map(|(_, index)| index)
    }

    /// What to ask of the store: permits for as many waiters as there is room to send, in the order of their turns.
    pub(super) fn errand(&mut self, now: Duration) -> Errand {
        let room = self.concurrency.saturating_sub(self.in_flight);
        let mut rests: Vec<_> = self.lanes.values().map(|lane| lane.waiters.values()).collect();
        let mut needs: Vec<Need> = Vec::new();
        let mut add = |want: &PermitRequest, backlog| {
            let is_alike = |need: &&mut Need| {
                (need.priority, need.demand.route, need.demand.cost)
                    == (want.priority, want.route, want.cost)
            };
            match needs.last_mut().filter(is_alike) {
                Some(need) => need.count += 1,
                None => needs.push(Need {
                    demand: self.demand(want, backlog),
                    priority: want.priority,
                    count: 1,
                }),
            }
        };
        let mut passed_over = self.passed_over;
        for _ in 0..room {
            let firsts = || {
                rests.iter().enumerate().filter_map(|(at, it)| Some((at, it.clone().next()?.want)))
            };
            let Some((index, want)) = firsts().min_by_key(|(_, want)| turn(want, passed_over))
            else {
                break;
            };
            let passes = firsts().any(|(_, other)| other.priority > want.priority);
            passed_over = if passes { passed_over + 1 } else { 0 };
            rests[index].next();
            add(&want, rests[index].len());
        }
        // These take the room of any lane that turns out to be held.
        for rest in rests.into_iter().filter(|_| self.lanes.len() > 1) {
            let count = rest.len();
            rest.take(room).enumerate().for_each(|(index, it)| add(&it.want, count - index - 1));
        }
        let waiting = self.waiting();
        let load = Load { waiting, in_use: self.in_flight, room };
        self.seat.errand(now, needs, load, self.is_closing && waiting + self.in_flight == 0)
    }

    fn demand(&self, want: &PermitRequest, backlog: usize) -> Demand<'static> {
        Demand {
            route: want.route,
            cost: want.cost,
            deadline: want.deadline,
            patience: Some(self.max_wait),
            failed_at: want.failed_at,
            backlog,
            yields_to: &[],
        }
    }

    fn decide(
        &mut self,
        now: Duration,
        want: &PermitRequest,
        backlog: usize,
        yields_to: &[Claim],
    ) -> Result<Result<Ticket, AcquireError>, Wait> {
        if self.is_stopped {
            return Ok(Err(AcquireError::Stopped));
        }
        if let Some((_, error)) = self.shut.as_ref().filter(|(until, _)| now < *until) {
            return Ok(Err(AcquireError::Store(Box::new(error.clone()))));
        }
        let demand = Demand { yields_to, ..self.demand(want, backlog) };
        match self.seat.request(now, &demand, want.priority) {
            Decision::Send(ticket) => {
                (self.in_flight, self.last_granted) = (self.in_flight + 1, now);
                Ok(Ok(ticket))
            }
            Decision::Never(Impossible { cost, limit }) => {
                Ok(Err(AcquireError::Never { cost, limit }))
            }
            Decision::Wait(wait) if wait.reason == Reason::Outage && wait.certain => {
                let (down, left) =
                    (self.seat.outage(now).unwrap_or_default(), time_left(now, &wait));
                match () {
                    () if self.seat.is_unreachable() => Ok(Err(AcquireError::Unreachable)),
                    () if left <= self.max_wait && down + left > self.max_wait => {
                        Ok(Err(AcquireError::Down(down)))
                    }
                    () => Err(wait),
                }
            }
            Decision::Wait(wait) => Err(wait),
        }
    }

    /// Turns away those who cannot wait that long. Returns whether the first in line stays.
    fn hold(&mut self, now: Duration, lane: &mut Lane, wait: Wait) -> bool {
        let until = wait.until.filter(|_| wait.certain).unwrap_or_default();
        let reach = if until > lane.checked + RECHECK { usize::MAX } else { 1 };
        let first = lane.waiters.keys().next().copied();
        let hopeless: Vec<_> = (lane.waiters.values().take(reach))
            .filter_map(|it| Some((it.want.place, too_long(now, &wait, &it.want, self.max_wait)?)))
            .collect();
        lane.checked = if reach > 1 { until } else { lane.checked };
        for (place, cause) in hopeless {
            self.answer(lane, place, Err(cause));
        }
        let Some((place, waiter)) =
            first.and_then(|place| Some((place, lane.waiters.get(&place)?)))
        else {
            lane.wait = None;
            return false;
        };
        // A timer that is set too early merely finds that out when it fires.
        let is_timed = |(old, told): (Wait, u64)| {
            told == place && wait.until.is_none_or(|new| old.until.is_some_and(|old| old <= new))
        };
        if !lane.wait.is_some_and(is_timed) {
            tracing::debug!(reason = %wait.reason, wait = ?time_left(now, &wait), "pacing");
            waiter.signal.notify_one();
        }
        lane.wait = Some((wait, place));
        true
    }

    fn answer(&mut self, lane: &mut Lane, place: u64, answer: Result<Ticket, AcquireError>) {
        self.answers.insert(place, answer);
        lane.waiters.remove(&place).inspect(|waiter| waiter.signal.notify_one());
    }

    pub(super) fn status(&self, now: Duration, name: &str) -> QuotaStatus {
        let status = self.seat.status(now);
        let waits = self.lanes.values().filter_map(|lane| lane.wait);
        let soonest =
            waits.map(|(wait, _)| wait).min_by_key(|wait| wait.until.unwrap_or(Duration::MAX));
        let wait = soonest.map(|wait| (wait.reason, wait.until.map(|_| time_left(now, &wait))));
        QuotaStatus {
            name: name.into(),
            limits: status.limits,
            in_flight: self.in_flight,
            waiting: self.waiting(),
            wait: wait.or(status.pause.map(|(reason, left)| (reason, Some(left)))),
            refusals: self.refusals,
            skew_s: self.skew_s,
        }
    }
}

impl Lane {
    fn priority(&self) -> Option<Priority> {
        Some(self.waiters.values().next()?.want.priority)
    }
}

/// The waiter with the least goes next.
fn turn(want: &PermitRequest, passed_over: i32) -> (i8, u64) {
    let rank = want.priority as i8;
    (if passed_over >= LOWER_TURN { -rank } else { rank }, want.place)
}

fn time_left(now: Duration, wait: &Wait) -> Duration {
    wait.until.unwrap_or_default().saturating_sub(now)
}

fn too_long(
    now: Duration,
    wait: &Wait,
    want: &PermitRequest,
    max_wait: Duration,
) -> Option<AcquireError> {
    let until = wait.until.filter(|_| wait.certain)?;
    let left = time_left(now, wait);
    let is_late = want.deadline.is_some_and(|deadline| until >= deadline);
    (is_late || left > max_wait).then_some(AcquireError::TooLong(wait.reason, left))
}
