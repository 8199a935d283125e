//! Everything known about one credential's limits, and the decision to send or wait.

mod bare_503;
mod circuit_breaker;
mod cost;
mod decision;
mod headroom;
mod lanes;
mod outcome;
mod overload;
mod own_fault;
mod pause;
mod reported;
mod sharing;
mod slow_start;
mod stated;
mod status;
mod strays;
mod tokens;
mod unreported;
mod waits;

use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::backoff::Jitter;
use crate::estimate::ServerClock;
use crate::quantity::{Seconds, Time};
use crate::{Priority, Scope, Settings};
use bare_503::Bare503s;
use circuit_breaker::CircuitBreaker;
pub(crate) use decision::LimitId;
pub use decision::{Claim, Decision, Impossible, PermitRequest, Reason, Ticket, Wait};
use headroom::Headroom;
pub(crate) use headroom::REFILL_SHARE;
use overload::Overload;
use reported::ReportedLimits;
pub(crate) use sharing::{Divisible, Outstanding};
use slow_start::{InFlight, SlowStart};
use stated::StatedLimits;
pub use status::{LimitStatus, Limiter, Status};
use strays::Strays;
use unreported::UnreportedLimits;
use waits::Waits;

const HEADROOM_RECHECK: Seconds = Seconds(0.1);

/// The state of one credential's limits at one origin.
///
/// Ask [`request`](Self::request) before every attempt, and hand each [`Ticket`] back through
/// [`on_outcome`](Self::on_outcome).
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use http::{HeaderMap, StatusCode};
/// use paceline_core::{Decision, Outcome, PermitRequest, Profile, Quota, Settings, Signal};
///
/// let (mut quota, settings) = (Quota::new(7), Settings::default());
/// let (now, request) = (Duration::ZERO, PermitRequest::default());
/// let Decision::Send(ticket) = quota.request(now, &request, &[], &settings) else { panic!() };
///
/// let mut headers = HeaderMap::new();
/// headers.insert("ratelimit", "limit=100, remaining=0, reset=45".parse()?);
/// let signal = Signal::read(StatusCode::OK, &headers, b"", SystemTime::UNIX_EPOCH, &Profile::default());
/// quota.on_outcome(now, &ticket, Outcome::Answered(&signal), &settings);
///
/// let Decision::Wait(wait) = quota.request(now, &request, &[], &settings) else { panic!() };
/// assert!(wait.until >= Some(Duration::from_secs(45)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Quota {
    #[n(0)]
    reported: ReportedLimits,
    #[n(1)]
    unreported: UnreportedLimits,
    #[n(2)]
    stated: StatedLimits,
    #[n(3)]
    overload: Overload,
    #[n(4)]
    breaker: CircuitBreaker,
    #[n(5)]
    slow_start: SlowStart,
    /// The readings may be old, so one request goes alone until it is answered.
    #[n(6)]
    must_scout: bool,
    #[n(7)]
    in_flight: u32,
    #[n(8)]
    next_id: u64,
    #[n(9)]
    clock: ServerClock,
    #[n(10)]
    jitter: Jitter,
    #[n(11)]
    bare_503s: Option<Bare503s>,
    #[n(12)]
    stray_refusals: Option<Strays>,
    #[n(14)]
    stray_failures: Option<Strays>,
    #[n(13)]
    clearings: Option<u32>,
    #[n(15)]
    headroom: Option<Headroom>,
}

/// Who else bears on a decision.
#[derive(Clone, Copy, Default)]
pub(crate) struct Others<'a> {
    /// Limits that earlier requests wait for.
    pub(crate) claims: &'a [Claim],
    /// How many requests of other processes have their turn first.
    pub(crate) ahead: u32,
    /// The pace is set elsewhere, so a reported limit holds only what its credit does not cover.
    pub(crate) set_the_pace: bool,
}

impl Quota {
    /// A quota about which nothing is known. `seed` drives its jitter.
    pub fn new(seed: u64) -> Self {
        Self { jitter: Jitter(seed), ..Self::default() }
    }

    /// Decides whether a request may leave now, and if so counts it as sent. It takes nothing from
    /// the limits that earlier requests have `claims` on.
    pub fn request(
        &mut self,
        now: Duration,
        request: &PermitRequest,
        claims: &[Claim],
        settings: &Settings,
    ) -> Decision {
        match self.check(now.into(), request, Others { claims, ..Others::default() }, settings) {
            Ok(()) => Decision::Send(self.force(now, request, settings)),
            Err(Ok(wait)) => Decision::Wait(wait),
            Err(Err(never)) => Decision::Never(never),
        }
    }

    /// Why a request may not leave now, if it may not.
    pub(crate) fn check(
        &mut self,
        now: Time,
        request: &PermitRequest,
        others: Others,
        settings: &Settings,
    ) -> Result<(), Result<Wait, Impossible>> {
        let key = self.reported.open_lane(request.scope, now);
        if let Some(never) = self.impossible(request, settings) {
            return Err(Err(never));
        }
        let mut waits = Waits {
            claims: others.claims,
            ahead: others.ahead,
            ..Waits::new(now, request, settings)
        };
        waits.add_pause(&self.breaker.pause, Reason::Outage);
        if !self.expects_strays() {
            self.unreported.check(&mut waits);
        }
        self.stated.check(&mut waits);
        self.reported.check(key, &mut waits, others.set_the_pace);
        self.reported.check_exploring(key, &mut waits);
        if self.must_scout || self.reported.lanes[&key].links.is_empty() {
            waits.add(
                self.slow_start.earliest(self.in_flight_at(now), now, request),
                false,
                Reason::Exploring,
                None,
            );
        }
        if settings.slow_down_below.is_some()
            && let Some(until) = self.paused_until(now)
        {
            waits.add(until, true, Reason::Refused, None);
        }
        let is_full = self
            .concurrency(now, request.scope, settings)
            .is_some_and(|most| self.in_flight + others.ahead >= most);
        let is_scope_full = settings
            .slots_per_scope
            .is_some_and(|most| self.reported.in_flight_beside(request.scope) >= most);
        if is_full || is_scope_full {
            waits.add(Time::NEVER, false, Reason::Concurrency, None);
        }
        let wait = waits.longest.map(|(_, wait)| wait);
        let wait = wait.or_else(|| self.wait_for_headroom(key, waits));
        wait.map_or(Ok(()), |wait| Err(Ok(wait)))
    }

    /// Asks the limits again, as if the requests that higher priorities will make were ahead.
    fn wait_for_headroom(&mut self, key: Scope, waits: Waits) -> Option<Wait> {
        let headroom = self.headroom.as_ref().filter(|it| !it.is_empty())?;
        let mut waits = Waits { headroom: Some(headroom), ..waits };
        if !self.expects_strays() {
            self.unreported.check(&mut waits);
        }
        self.stated.check(&mut waits);
        self.reported.check(key, &mut waits, false);
        let (_, wait) = waits.longest?;
        // Less is kept as the refill nears. It claims nothing, since the room is for others.
        let soon = (waits.now + HEADROOM_RECHECK).to_duration();
        Some(Wait::uncertain(Reason::Headroom, Some(wait.until.unwrap_or(soon).min(soon))))
    }

    /// Counts a request as sent, whatever the limits say.
    pub fn force(&mut self, now: Duration, request: &PermitRequest, settings: &Settings) -> Ticket {
        let (now, id, scope) = (Time::from(now), self.next_id, request.scope);
        (self.next_id, self.in_flight) = (id + 1, self.in_flight + 1);
        let mut charges = Vec::with_capacity(4);
        let key = self.reported.open_lane(scope, now);
        self.reported.charge(id, key, &Waits::new(now, request, settings), &mut charges);
        self.unreported.charge(id, now, scope, &mut charges);
        self.stated.charge(now, request, settings, &mut charges);
        if request.priority != Priority::Normal || self.headroom.is_some() {
            self.headroom.get_or_insert_default().charge(now, request.priority, &charges);
        }
        self.breaker.pause.on_send(id, now);
        self.slow_start.on_send(now);
        let failed_at = request.failed_at.map(Time::from);
        Ticket {
            id,
            holder: 0,
            scope,
            cost: request.cost,
            priority: request.priority,
            sent: now,
            depth: self.in_flight,
            failed_at,
            charges,
        }
    }

    /// Whether a request's cost is over a whole limit that it is known to draw on.
    pub fn impossible(&self, request: &PermitRequest, settings: &Settings) -> Option<Impossible> {
        let stated = request.cost.stated.and_then(|cost| {
            let mut limits = stated::covering(request, settings);
            let (limit, ..) = limits.find(|(limit, _, units)| *units > limit.count)?;
            Some(Impossible { cost, limit: limit.count.0 })
        });
        stated.or_else(|| self.reported.impossible(self.reported.lane_key(request.scope), request))
    }

    /// Ends every pause and forgets what the server reported, as when a plan has been raised.
    pub fn clear_pause(&mut self) {
        self.unreported.end_pauses();
        self.reported = ReportedLimits { last_id: self.reported.last_id, ..Default::default() };
        (self.breaker, self.slow_start) = Default::default();
        self.clearings = Some(self.clearings().wrapping_add(1));
    }

    /// How often its pauses have been cleared. Each time also ends the waits of refused requests.
    pub fn clearings(&self) -> u32 {
        self.clearings.unwrap_or(0)
    }

    fn in_flight_at(&self, now: Time) -> InFlight {
        let whole_key = self.unreported.groups.get(&unreported::WHOLE_KEY);
        let admitted = whole_key.map_or(0, |group| group.estimator.admitted(now).0 as u32);
        InFlight { exposed: self.in_flight.saturating_sub(admitted), admitted }
    }

    /// The most requests that may be in flight, if anything says.
    fn concurrency(&self, now: Time, scope: Scope, settings: &Settings) -> Option<u32> {
        let reported = self.reported.lane(scope).and_then(|lane| lane.concurrency);
        let stated = settings.slots.map(|slots| slots.min(u32::MAX as usize) as u32);
        [reported, stated, self.overload.concurrency(now)].into_iter().flatten().min()
    }
}
