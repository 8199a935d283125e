//! Many processes on one quota, with a store between them that may fail.

use std::collections::BTreeMap;
use std::time::Duration;

use paceline_core::shared::{Board, Errand, Haul, Load, Need, Priority, Seat};
use paceline_core::{Decision, Demand, Outcome, Preset, Profile, Settings, Ticket};
use paceline_sandbox::Limiter;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::Case;
use crate::clients::Answer;

/// One way to or from the store.
const STORE_LEG: Duration = Duration::from_micros(250);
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
    /// Times that the store sent the board.
    pub reads: u64,
    /// Times that it was asked to replace the board.
    pub writes: u64,
    /// How many of those came too late, and were tried again.
    pub conflicts: u64,
    /// The size of the board at the end.
    pub board_bytes: usize,
}

enum Event {
    Wake(Duration),
    Arrival(Ticket),
    Answer(Ticket, Answer),
    /// The errand, and how often it has lost a race.
    Load(Errand, u32),
    Swap(Errand, u32, Box<Haul>, u64),
    Return(Errand, Box<Haul>),
    Timeout(Errand),
    Fault(Fault),
}

struct Process {
    seat: Seat,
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
    board: Option<Board>,
    /// Changes with every write.
    token: u64,
    frozen_until: Duration,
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
            seat: Seat::shared("api", rng.random(), worker.settings.clone()),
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
            board: None,
            token: 0,
            frozen_until: Duration::ZERO,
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
        Tally { board_bytes: run.board.map_or(0, |board| board.encode().len()), ..run.tally }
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
                process.seat.on_outcome(now, ticket, Outcome::Answered(&signal));
                process.in_flight -= 1;
                self.in_flight -= usize::from(!process.is_dead);
            }
            Event::Load(errand, _) | Event::Swap(errand, ..) if now < self.frozen_until => {
                return self.plan(STORE_PATIENCE, index, Event::Timeout(errand));
            }
            Event::Load(errand, losses) => return self.load(index, errand, losses),
            Event::Swap(errand, losses, haul, token) => {
                return self.swap(index, errand, losses, haul, token);
            }
            Event::Return(errand, haul) => {
                process.seat.on_return(now, &errand, *haul);
                process.is_away = false;
            }
            Event::Timeout(errand) => {
                process.seat.on_failure(now, &errand);
                process.is_away = false;
            }
            Event::Fault(Fault::Freeze(length)) => return self.frozen_until = now + length,
            Event::Fault(Fault::Wipe) => return (self.board, self.token) = (None, self.token + 1),
            Event::Fault(Fault::Kill(victim)) => {
                self.in_flight -= self.processes[victim].in_flight;
                return self.processes[victim].is_dead = true;
            }
        }
        self.work(index);
    }

    fn load(&mut self, index: usize, errand: Errand, losses: u32) {
        self.tally.reads += 1;
        let haul = Box::new(errand.run(self.board.clone(), self.started + self.now, self.now));
        match haul.changed() {
            Some(_) => {
                self.plan(2 * STORE_LEG, index, Event::Swap(errand, losses, haul, self.token))
            }
            None => self.plan(STORE_LEG, index, Event::Return(errand, haul)),
        }
    }

    fn swap(&mut self, index: usize, errand: Errand, losses: u32, haul: Box<Haul>, token: u64) {
        self.tally.writes += 1;
        if token != self.token {
            self.tally.conflicts += 1;
            let wait = errand.backoff(losses, 4 * STORE_LEG);
            return self.plan(2 * STORE_LEG + wait, index, Event::Load(errand, losses + 1));
        }
        (self.board, self.token) = (haul.changed().cloned(), token + 1);
        self.plan(STORE_LEG, index, Event::Return(errand, haul));
    }

    /// Sends what may go, starts an errand if one is due, and sets the next alarm.
    fn work(&mut self, index: usize) {
        let (now, worker) = (self.now, &self.crowd.workers[index]);
        let mut until = None;
        while self.processes[index].in_flight < worker.callers && !self.processes[index].is_dead {
            let process = &mut self.processes[index];
            let demand =
                Demand { backlog: worker.callers - process.in_flight - 1, ..Demand::default() };
            let ticket = match process.seat.request(now, &demand, worker.priority) {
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
        let mut visit = process.seat.next_visit().filter(|_| !process.is_away && !process.is_dead);
        if visit.take_if(|at| *at <= now).is_some() {
            let count = worker.callers - process.in_flight;
            let demand = Demand { backlog: count.saturating_sub(1), ..Demand::default() };
            let needs = vec![Need { demand, priority: worker.priority, count }];
            let load = Load { waiting: count, in_use: process.in_flight, room: count };
            let errand = process.seat.errand(now, needs, load, false);
            process.is_away = true;
            self.plan(STORE_LEG, index, Event::Load(errand, 0));
        }
        let wakes = until.into_iter().chain(visit).min();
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
