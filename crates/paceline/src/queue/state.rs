//! Who waits for a quota, and who goes next.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use paceline_core::sync::Load;
use paceline_core::{
    Claim, CongestionWindow, Decision, Impossible, Outcome, PermitRequest, Scope, Settings, Ticket,
    Turns, Wait,
};
use tokio::sync::Notify;

use super::backend::Backend;
use super::lane::{Lane, Order, time_left, too_long};
use super::sync_task::SyncTask;
use super::{AcquireError, Waiter};
use crate::{Priority, QuotaStatus, Reason, StoreError};

/// Beyond this many lanes, scopes that differ only in their resource or endpoint share one.
const MAX_LANES: usize = 128;

pub(super) type Answer = Result<Ticket, AcquireError>;
type LaneKey = (Priority, Scope);

pub(super) struct State {
    pub(super) backend: Backend,
    pub(super) settings: Settings,
    pub(super) sync_task: SyncTask,
    pub(super) is_closing: bool,
    /// Why the store must not be done without, and until when requests fail for that.
    pub(super) shut: Option<(Duration, StoreError)>,
    pub(super) in_flight: usize,
    /// Those of them whose answers have begun, and so no longer wait for the server.
    pub(super) streaming: usize,
    pub(super) window: CongestionWindow,
    pub(super) is_stopped: bool,
    pub(super) refusals: u64,
    pub(super) skew_s: Option<f64>,
    pub(super) last_granted: Duration,
    max_wait: Duration,
    lanes: BTreeMap<LaneKey, Lane>,
    /// The lane of each waiter, by place.
    lane_of: HashMap<u64, LaneKey>,
    /// Answers that their waiters have yet to collect, by place.
    answers: HashMap<u64, Answer>,
    turns: Turns,
}

impl State {
    pub(super) fn new(
        backend: Backend,
        settings: Settings,
        window: CongestionWindow,
        max_wait: Duration,
    ) -> Self {
        Self {
            backend,
            settings,
            sync_task: SyncTask::Absent,
            is_closing: false,
            shut: None,
            in_flight: 0,
            streaming: 0,
            window,
            is_stopped: false,
            refusals: 0,
            skew_s: None,
            last_granted: Duration::ZERO,
            max_wait,
            lanes: BTreeMap::new(),
            lane_of: HashMap::new(),
            answers: HashMap::new(),
            turns: Turns::default(),
        }
    }

    pub(super) fn waiting(&self) -> usize {
        self.lane_of.len()
    }

    fn is_full(&self) -> bool {
        self.in_flight >= self.window.ceiling()
    }

    /// How many more may leave.
    fn room(&self, now: Duration) -> usize {
        let awaited = self.in_flight - self.streaming;
        let least = usize::from(self.window.admit(now, awaited).is_ok());
        let room = self.window.width().saturating_sub(awaited).max(least);
        room.min(self.window.ceiling().saturating_sub(self.in_flight))
    }

    fn has_room(&self) -> bool {
        !self.is_full() && self.in_flight - self.streaming < self.window.width()
    }

    /// Whether a new request would wait for nothing but a round trip to the store.
    pub(super) fn may_go_soon(&mut self, now: Duration) -> bool {
        let has_room = self.waiting() < self.room(now);
        has_room && self.backend.shared().is_some_and(|handle| handle.awaits_store())
    }

    /// Whether requests wait for a limit, while there is room for others to go.
    pub(super) fn is_held_by_limit(&self) -> bool {
        let is_limit = |(wait, _): (Wait, u64)| {
            !matches!(
                wait.reason,
                Reason::Exploring | Reason::Store | Reason::Concurrency | Reason::Outage
            )
        };
        self.has_room() && self.lanes.values().any(|lane| lane.wait.is_some_and(is_limit))
    }

    /// The lane that a request would join, and how many wait in it.
    pub(super) fn lane_for(&self, now: Duration, request: &PermitRequest) -> (LaneKey, usize) {
        let (scope, _) = self.backend.view(now).0.simplify(request, &self.settings);
        let is_open =
            self.lanes.len() < MAX_LANES || self.lanes.contains_key(&(request.priority, scope));
        let key = (request.priority, if is_open { scope } else { scope.broadened() });
        (key, self.lanes.get(&key).map_or(0, Lane::len))
    }

    pub(super) fn wake_firsts(&self) {
        self.lanes.values().for_each(Lane::wake_first);
    }

    /// The way through when nobody waits.
    pub(super) fn try_at_once(&mut self, now: Duration, waiter: &Waiter) -> Option<Answer> {
        let is_clear = self.lanes.is_empty() && !self.is_full();
        is_clear.then(|| self.decide(now, &waiter.request, 0, &[]).ok())?
    }

    pub(super) fn enqueue(&mut self, now: Duration, waiter: &Waiter) -> Arc<Notify> {
        let (signal, (key, _)) = (Arc::new(Notify::new()), self.lane_for(now, &waiter.request));
        if let Some(cause) = self.forecast(now, key, waiter) {
            self.answers.insert(waiter.place, Err(cause));
        } else if self.join(key, *waiter, signal.clone()) {
            self.dispatch(now);
        }
        signal
    }

    /// Returns whether the waiter is first in its lane.
    fn join(&mut self, key: LaneKey, waiter: Waiter, signal: Arc<Notify>) -> bool {
        self.lane_of.insert(waiter.place, key);
        self.lanes.entry(key).or_default().insert(waiter, signal)
    }

    fn leave(&mut self, place: u64) -> Option<Arc<Notify>> {
        let key = self.lane_of.remove(&place)?;
        let lane = self.lanes.get_mut(&key)?;
        let signal = lane.remove(place);
        if lane.len() == 0 {
            self.lanes.remove(&key);
        }
        signal
    }

    /// Why a request is not worth queueing, given what is ahead of it.
    fn forecast(&self, now: Duration, key: LaneKey, waiter: &Waiter) -> Option<AcquireError> {
        let (quota, request) = (self.backend.view(now).0, &waiter.request);
        if let Some(Impossible { cost, limit }) = quota.impossible(request, &self.settings) {
            return Some(AcquireError::Never { cost, limit });
        }
        let lane = self.lanes.get(&key)?;
        let (wait, _) = lane.wait?;
        too_long(now, &wait, request, self.max_wait).or_else(|| {
            let deadline = request.deadline.filter(|_| lane.would_be_last(waiter.place))?;
            let first = if wait.certain { time_left(now, &wait) } else { Duration::ZERO };
            let left = first + quota.time_to_serve(request, lane.len(), &self.settings);
            (now + left > deadline).then_some(AcquireError::TooLong(Reason::Queue, left))
        })
    }

    /// For a request that finds the queue full: there is room once the first in it leaves.
    pub(super) fn turn_away(&self, now: Duration) -> AcquireError {
        let waits = self.lanes.values().filter_map(|lane| Some(time_left(now, &lane.wait?.0)));
        let paused = self.backend.status(now).pause.map(|(_, left)| left);
        AcquireError::TooLong(Reason::Queue, waits.min().or(paused).unwrap_or_default())
    }

    /// A waiter's answer, or else when it must look again.
    pub(super) fn poll(
        &mut self,
        now: Duration,
        waiter: &Waiter,
    ) -> Result<Answer, Option<Duration>> {
        if self.timer(waiter.place).is_some_and(|at| at <= now) {
            self.dispatch(now);
        }
        if let Some(answer) = self.answers.remove(&waiter.place) {
            return Ok(answer);
        }
        if waiter.request.deadline.is_some_and(|deadline| deadline <= now) {
            let wait = self.wait_of(waiter.place);
            self.withdraw(now, waiter.place);
            self.dispatch(now);
            let left =
                wait.and_then(|(wait, _)| Some((wait.reason, wait.until?.saturating_sub(now))));
            return Ok(Err(left.map_or(AcquireError::Late, |(reason, left)| {
                AcquireError::TooLong(reason, left)
            })));
        }
        Err(self.timer(waiter.place).into_iter().chain(waiter.request.deadline).min())
    }

    fn wait_of(&self, place: u64) -> Option<(Wait, u64)> {
        self.lanes.get(self.lane_of.get(&place)?)?.wait
    }

    fn timer(&self, place: u64) -> Option<Duration> {
        let (wait, told) = self.wait_of(place)?;
        wait.until.filter(|_| told == place)
    }

    pub(super) fn withdraw(&mut self, now: Duration, place: u64) {
        if let Some(Ok(ticket)) = self.answers.remove(&place) {
            self.backend.on_outcome(now, ticket, Outcome::Unused, &self.settings);
            self.in_flight -= 1;
        }
        self.leave(place);
    }

    /// Answers every waiter that can be answered now.
    pub(super) fn dispatch(&mut self, now: Duration) {
        let (mut order, mut claims) = (Order::new(self.turns), Vec::new());
        if !self.is_full() || self.is_stopped {
            self.lanes
                .iter()
                .for_each(|(key, lane)| order.push(key.0, lane.first().map(|it| (it.place, *key))));
        }
        while let Some(key) = order.pop().filter(|_| !self.is_full() || self.is_stopped) {
            let Some((first, behind)) =
                self.lanes.get(&key).and_then(|lane| Some((*lane.first()?, lane.len() - 1)))
            else {
                continue;
            };
            let (own_key, _) = self.lane_for(now, &first.request);
            if key.1.is_broader_than(own_key.1) {
                // More is known of its scope than when it joined, so it no longer holds these up.
                if let Some(signal) = self.leave(first.place)
                    && self.join(own_key, first, signal)
                {
                    order.push(key.0, Some((first.place, own_key)));
                }
            } else {
                match self.decide(now, &first.request, behind, &claims) {
                    Ok(answer) => {
                        self.answer(first.place, answer);
                        self.turns = order.on_served(key.0);
                    }
                    Err(wait) if self.hold(now, key, wait) => {
                        claims.push(wait.claim);
                        continue;
                    }
                    Err(_) => {}
                }
            }
            order.push(key.0, self.lanes.get(&key).and_then(Lane::first).map(|it| (it.place, key)));
        }
        if self.is_full() {
            // A timer that has run out would wake its holder again and again.
            for lane in self.lanes.values_mut() {
                lane.wait.take_if(|(wait, _)| wait.until.is_some_and(|at| at <= now));
            }
        }
    }

    /// What to ask of the store: permits for as many waiters as there is room to send, in the order
    /// of their turns.
    pub(super) fn load(&self, now: Duration) -> Load {
        let room = self.room(now);
        let mut rests: Vec<_> = self.lanes.values().map(|lane| lane.waiters().peekable()).collect();
        let mut order = Order::new(self.turns);
        for (index, rest) in rests.iter_mut().enumerate() {
            rest.peek()
                .inspect(|first| order.push(first.request.priority, Some((first.place, index))));
        }
        let (quota, mut wanted) = (self.backend.view(now).0, Vec::<(PermitRequest, usize)>::new());
        let mut add = |request: PermitRequest, backlog| {
            let kind = |request: &PermitRequest| {
                (request.priority, quota.simplify(request, &self.settings))
            };
            match wanted.last_mut().filter(|(last, _)| kind(last) == kind(&request)) {
                Some((_, count)) => *count += 1,
                None => wanted.push((self.with_backlog(request, backlog), 1)),
            }
        };
        for _ in 0..room {
            let Some((index, next)) =
                order.pop().and_then(|index| Some((index, rests[index].next()?)))
            else {
                break;
            };
            add(next.request, rests[index].len());
            order.on_served(next.request.priority);
            order.push(next.request.priority, rests[index].peek().map(|it| (it.place, index)));
        }
        // These take the room of any lane that turns out to be held.
        for rest in rests.into_iter().filter(|_| self.lanes.len() > 1) {
            let count = rest.len();
            rest.take(room).enumerate().for_each(|(index, it)| add(it.request, count - index - 1));
        }
        let waiting = self.waiting();
        Load {
            wanted,
            waiting,
            in_use: self.in_flight,
            room,
            leaves: self.is_closing && waiting + self.in_flight == 0,
        }
    }

    /// A job says how many requests it has left, which are taken for this lane's if it has no other.
    fn with_backlog(&self, request: PermitRequest, behind: usize) -> PermitRequest {
        let is_whole_backlog = request.is_whole_backlog && self.lanes.len() <= 1;
        let backlog = if is_whole_backlog { request.backlog.max(behind) } else { behind };
        let patience = request.patience.or(Some(self.max_wait));
        PermitRequest { backlog, is_whole_backlog, patience, ..request }
    }

    fn decide(
        &mut self,
        now: Duration,
        request: &PermitRequest,
        backlog: usize,
        claims: &[Claim],
    ) -> Result<Answer, Wait> {
        if self.is_stopped {
            return Ok(Err(AcquireError::Stopped));
        }
        match &self.shut {
            Some((until, error)) if now < *until => {
                return Ok(Err(AcquireError::Store(Box::new(error.clone()))));
            }
            Some(_) if let Some(handle) = self.backend.shared() => return Err(handle.await_store()),
            _ => {}
        }
        if let Err(until) = self.window.admit(now, self.in_flight - self.streaming) {
            return Err(Wait::uncertain(Reason::Concurrency, until));
        }
        let request = self.with_backlog(*request, backlog);
        match self.backend.request(now, &request, claims, &self.settings) {
            Decision::Send(ticket) => {
                (self.in_flight, self.last_granted) = (self.in_flight + 1, now);
                self.window.on_admit(now);
                Ok(Ok(ticket))
            }
            Decision::Never(Impossible { cost, limit }) => {
                Ok(Err(AcquireError::Never { cost, limit }))
            }
            Decision::Wait(wait) if wait.reason == Reason::Outage && wait.certain => {
                let (down, left) =
                    (self.backend.outage(now).unwrap_or_default(), time_left(now, &wait));
                let patience = request.patience.unwrap_or(self.max_wait);
                if self.backend.view(now).0.is_unreachable() {
                    Ok(Err(AcquireError::Unreachable))
                } else if left <= patience && down + left > patience {
                    Ok(Err(AcquireError::Down(down)))
                } else {
                    Err(wait)
                }
            }
            Decision::Wait(wait) => Err(wait),
        }
    }

    /// Turns away those who cannot wait that long. Returns whether the first in line stays.
    fn hold(&mut self, now: Duration, key: LaneKey, wait: Wait) -> bool {
        let Some(lane) = self.lanes.get_mut(&key) else { return false };
        let first = lane.first().map(|it| it.place);
        for (place, cause) in lane.hopeless(now, &wait, self.max_wait) {
            self.answer(place, Err(cause));
        }
        let lane = self.lanes.get_mut(&key).filter(|lane| lane.first().map(|it| it.place) == first);
        lane.map(|lane| lane.tell_first(now, wait)).is_some()
    }

    fn answer(&mut self, place: u64, answer: Answer) {
        self.answers.insert(place, answer);
        self.leave(place).inspect(|signal| signal.notify_one());
    }

    pub(super) fn status(&self, now: Duration, name: &str) -> QuotaStatus {
        let status = self.backend.status(now);
        let waits = self.lanes.values().filter_map(|lane| Some(lane.wait?.0));
        let soonest = waits.min_by_key(|wait| wait.until.unwrap_or(Duration::MAX));
        let wait = match self.has_room() {
            false => Some((Reason::Concurrency, None)),
            true => soonest.map(|wait| (wait.reason, wait.until.map(|_| time_left(now, &wait)))),
        };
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
