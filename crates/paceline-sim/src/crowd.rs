//! Many processes on one quota, with a store between them that may fail.

use std::collections::BTreeMap;
use std::time::Duration;

use paceline_core::sync::{Load, QuotaHandle, SharedState, SyncRequest, SyncResult};
use paceline_core::{
    Decision, Outcome, PermitRequest, Preset, Priority, Profile, Settings, Ticket,
};
use paceline_sandbox::Limiter;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::Case;
use crate::clients::Answer;

/// One way to or from the store.
const STORE_LEG: Duration = Duration::from_micros(250);
/// The store serves one call at a time. Each takes this long, and more for its bytes.
const STORE_CALL: Duration = Duration::from_micros(50);
/// As over a network of one gigabit.
const STORE_BYTE: Duration = Duration::from_nanos(8);
/// How long a process waits for a store that does not answer.
const STORE_PATIENCE: Duration = Duration::from_secs(1);

/// Processes that share a quota.
#[derive(Clone, Debug)]
pub struct Crowd {
    /// The limiter and the network. Its callers and twist are not used.
    pub case: Case,
    /// The processes.
    pub workers: Vec<Worker>,
    /// What goes wrong, and when.
    pub faults: Vec<(Duration, Fault)>,
    /// How long the run is.
    pub duration: Duration,
}

/// One process, which always has more to send.
#[derive(Clone, Debug)]
pub struct Worker {
    /// How many of its requests may be in flight.
    pub callers: usize,
    /// The priority of all of them.
    pub priority: Priority,
    /// What its user stated.
    pub settings: Settings,
    /// When it starts.
    pub starts: Duration,
}

/// Something that goes wrong.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The store answers nobody for this long.
    Freeze(Duration),
    /// The store loses everything.
    Wipe,
    /// The store's clock is set back by this much.
    SetBack(Duration),
    /// This worker dies with whatever it holds.
    Kill(usize),
}

/// What came of a run.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// For each accepted request, when it arrived and which worker sent it.
    pub accepted: Vec<(Duration, usize)>,
    /// Requests that were refused.
    pub refused: u64,
    /// The most requests that living processes had in flight at once.
    pub most_in_flight: usize,
    /// Times that the store sent the state.
    pub reads: u64,
    /// Times that it was asked to replace the state.
    pub writes: u64,
    /// How many of those came too late, and were tried again.
    pub conflicts: u64,
    /// The bytes that went to the store and came from it.
    pub store_bytes: u64,
    /// The largest that the state was.
    pub state_bytes: usize,
}

enum Event {
    Wake(Duration),
    Arrival(Ticket),
    Answer(Ticket, Answer),
    /// The request, and how often it has lost a race.
    Load(Box<SyncRequest>, u32),
    Swap(Box<SyncRequest>, u32, Box<SyncResult>, u64),
    Return(Box<SyncRequest>, Box<SyncResult>),
    Timeout(Box<SyncRequest>),
    Fault(Fault),
}

struct Process {
    handle: QuotaHandle,
    in_flight: usize,
    is_away: bool,
    is_dead: bool,
    wakes: Option<Duration>,
}

struct Run<'a> {
    crowd: &'a Crowd,
    rng: Xoshiro256PlusPlus,
    now: Duration,
    started: Duration,
    limiter: Limiter,
    profile: Profile,
    events: BTreeMap<(Duration, u64), (usize, Event)>,
    planned: u64,
    processes: Vec<Process>,
    stored: Vec<u8>,
    store_busy_until: Duration,
    /// Changes with every write.
    token: u64,
    frozen_until: Duration,
    /// How far the store's clock is behind the server's.
    set_back: Duration,
    in_flight: usize,
    tally: Tally,
}

impl Worker {
    /// A process with no settings, which starts at once.
    pub fn new(callers: usize) -> Self {
        let settings = Settings { preset: Preset::Background, ..Settings::default() };
        Self { callers, priority: Priority::Normal, settings, starts: Duration::ZERO }
    }
}

impl Tally {
    /// The requests of each worker that were accepted within `span`.
    pub fn shares(&self, workers: usize, span: std::ops::Range<Duration>) -> Vec<usize> {
        let mut shares = vec![0; workers];
        self.accepted
            .iter()
            .filter(|(at, _)| span.contains(at))
            .for_each(|(_, it)| shares[*it] += 1);
        shares
    }
}

impl Crowd {
    /// Runs them in virtual time.
    pub fn run(&self) -> Tally {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(self.case.seed);
        let started = Duration::from_secs_f64(1.8e9 + rng.random::<f64>() * 86_400.0);
        let process = |worker: &Worker| Process {
            handle: QuotaHandle::new("api", rng.random(), worker.settings.clone()),
            in_flight: 0,
            is_away: false,
            is_dead: false,
            wakes: Some(worker.starts),
        };
        let mut run = Run {
            crowd: self,
            processes: self.workers.iter().map(process).collect(),
            started,
            rng,
            now: Duration::ZERO,
            limiter: Limiter::new(self.case.policy),
            profile: Profile::default(),
            events: BTreeMap::new(),
            planned: 0,
            stored: Vec::new(),
            store_busy_until: Duration::ZERO,
            token: 0,
            frozen_until: Duration::ZERO,
            set_back: Duration::ZERO,
            in_flight: 0,
            tally: Tally::default(),
        };
        for (index, worker) in self.workers.iter().enumerate() {
            run.plan(worker.starts, index, Event::Wake(worker.starts));
        }
        self.faults.iter().for_each(|(at, fault)| run.plan(*at, 0, Event::Fault(*fault)));
        while let Some(((at, _), (index, event))) =
            run.events.pop_first().filter(|it| it.0.0 < self.duration)
        {
            run.now = at;
            run.handle(index, event);
        }
        run.tally
    }
}

impl Run<'_> {
    fn handle(&mut self, index: usize, event: Event) {
        let (now, server_time) = (self.now, self.started + self.now);
        let process = &mut self.processes[index];
        match event {
            Event::Wake(at) if process.wakes == Some(at) => process.wakes = None,
            Event::Wake(_) => return,
            Event::Arrival(ticket) => {
                let ruling = self.limiter.spend(server_time, 1);
                match ruling.refused_for {
                    Some(_) => self.tally.refused += 1,
                    None => self.tally.accepted.push((now, index)),
                }
                let leg = self.leg();
                return self.plan(
                    leg,
                    index,
                    Event::Answer(
                        ticket,
                        Answer { policy: self.crowd.case.policy, ruling, ruled_at: server_time },
                    ),
                );
            }
            Event::Answer(ticket, answer) => {
                let signal = answer.read(&self.crowd.case, server_time, &self.profile);
                process.handle.on_outcome(now, ticket, Outcome::Answered(&signal));
                process.in_flight -= 1;
                self.in_flight -= usize::from(!process.is_dead);
            }
            Event::Load(sync, _) | Event::Swap(sync, ..) if now < self.frozen_until => {
                return self.plan(STORE_PATIENCE, index, Event::Timeout(sync));
            }
            Event::Load(sync, losses) => return self.load(index, sync, losses),
            Event::Swap(sync, losses, result, token) => {
                return self.swap(index, sync, losses, result, token);
            }
            Event::Return(sync, result) => {
                process.handle.on_synced(now, &sync, *result);
                process.is_away = false;
            }
            Event::Timeout(sync) => {
                process.handle.on_failure(now, &sync);
                process.is_away = false;
            }
            Event::Fault(Fault::Freeze(length)) => return self.frozen_until = now + length,
            Event::Fault(Fault::SetBack(step)) => return self.set_back += step,
            Event::Fault(Fault::Wipe) => {
                return (self.stored, self.token) = (Vec::new(), self.token + 1);
            }
            Event::Fault(Fault::Kill(victim)) => {
                self.in_flight -= self.processes[victim].in_flight;
                return self.processes[victim].is_dead = true;
            }
        }
        self.work(index);
    }

    /// The time until the store has served a call that moves this many bytes.
    fn serve(&mut self, bytes: usize) -> Duration {
        self.tally.store_bytes += bytes as u64;
        self.store_busy_until =
            self.store_busy_until.max(self.now) + STORE_CALL + STORE_BYTE * bytes as u32;
        self.store_busy_until - self.now
    }

    fn load(&mut self, index: usize, sync: Box<SyncRequest>, losses: u32) {
        self.tally.reads += 1;
        let stored = SharedState::decode(&self.stored).expect("it is this build's own");
        let result =
            Box::new(sync.apply(stored, self.started + self.now - self.set_back, self.now));
        let back = self.serve(self.stored.len()) + STORE_LEG;
        match result.write() {
            Some(_) => {
                self.plan(back + STORE_LEG, index, Event::Swap(sync, losses, result, self.token))
            }
            None => self.plan(back, index, Event::Return(sync, result)),
        }
    }

    fn swap(
        &mut self,
        index: usize,
        sync: Box<SyncRequest>,
        losses: u32,
        result: Box<SyncResult>,
        token: u64,
    ) {
        let bytes = result.write().map_or(Vec::new(), |(bytes, _)| bytes.to_vec());
        let back = self.serve(bytes.len()) + STORE_LEG;
        self.tally.writes += 1;
        if token != self.token {
            self.tally.conflicts += 1;
            let wait = sync.backoff(losses, 2 * (back + STORE_LEG));
            return self.plan(back + wait + STORE_LEG, index, Event::Load(sync, losses + 1));
        }
        self.tally.state_bytes = self.tally.state_bytes.max(bytes.len());
        (self.stored, self.token) = (bytes, token + 1);
        self.plan(back, index, Event::Return(sync, result));
    }

    /// Sends what may go, starts a sync if one is due, and sets the next alarm.
    fn work(&mut self, index: usize) {
        let (now, worker) = (self.now, &self.crowd.workers[index]);
        let mut until = None;
        while self.processes[index].in_flight < worker.callers && !self.processes[index].is_dead {
            let process = &mut self.processes[index];
            let backlog = worker.callers - process.in_flight - 1;
            let request =
                PermitRequest { priority: worker.priority, backlog, ..PermitRequest::default() };
            let ticket = match process.handle.request(now, &request, &[]) {
                Decision::Send(ticket) => ticket,
                Decision::Wait(wait) => {
                    until = wait.until;
                    break;
                }
                Decision::Never(_) => unreachable!("no cost is stated"),
            };
            (process.in_flight, self.in_flight) = (process.in_flight + 1, self.in_flight + 1);
            self.tally.most_in_flight = self.tally.most_in_flight.max(self.in_flight);
            let leg = self.leg();
            self.plan(leg, index, Event::Arrival(ticket));
        }
        let process = &mut self.processes[index];
        let mut next_sync =
            process.handle.next_sync().filter(|_| !process.is_away && !process.is_dead);
        if next_sync.take_if(|at| *at <= now).is_some() {
            let count = worker.callers - process.in_flight;
            let backlog = count.saturating_sub(1);
            let wanted = vec![(
                PermitRequest { priority: worker.priority, backlog, ..PermitRequest::default() },
                count,
            )];
            let load = Load {
                wanted,
                waiting: count,
                in_use: process.in_flight,
                room: count,
                leaves: false,
            };
            let sync = Box::new(process.handle.sync_request(now, load));
            process.is_away = true;
            self.plan(STORE_LEG, index, Event::Load(sync, 0));
        }
        let wakes = until.into_iter().chain(next_sync).min();
        if let Some(at) = wakes.filter(|at| self.processes[index].wakes.is_none_or(|old| *at < old))
        {
            self.processes[index].wakes = wakes;
            self.plan(at - now, index, Event::Wake(at));
        }
    }

    fn leg(&mut self) -> Duration {
        self.crowd.case.latency.mul_f64(self.rng.random_range(0.25..0.5))
    }

    fn plan(&mut self, after: Duration, index: usize, event: Event) {
        self.events.insert((self.now + after, self.planned), (index, event));
        self.planned += 1;
    }
}
