//! What the store keeps for one quota.
//!
//! It is CBOR with numbered fields, so a reader skips those that it does not know. A field's number
//! is never given to another.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use minicbor::{Decode, Encode};

use super::turns::Waiter;
use crate::quantity::{Seconds, Time};
use crate::quota::Outstanding;
use crate::{Limit, LimitStatus, Quota, Reason, Reserve, Settings};

/// The first byte of what is stored. It changes only if a field changes its meaning.
const FORMAT: u8 = 2;
/// The state is kept this long after its last limit has come back, or its last pause has ended.
const KEPT: Seconds = Seconds(600.0);
/// One that knows nothing goes sooner, so that many short-lived keys do not fill the store.
const KEPT_EMPTY: Seconds = Seconds(60.0);
/// What refusals have taught is dear, and is kept longest.
const KEPT_LEARNED: Seconds = Seconds(86_400.0);

/// A quota, and the processes that draw on it.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct SharedState {
    #[n(0)]
    pub(super) name: String,
    /// With `version`, it shows when the store has lost writes.
    #[n(1)]
    pub(super) born: u32,
    #[n(2)]
    pub(super) version: u64,
    /// The store's time at which the quota's clock read zero.
    #[n(3)]
    pub(super) origin: Seconds,
    /// The quota's clock at the last write.
    #[n(4)]
    pub(super) written: Time,
    /// Nobody sends before this, so that all who were cut off from the store are back.
    #[n(5)]
    pub(super) settles_at: Option<Time>,
    #[n(6)]
    pub(super) quota: Quota,
    #[n(7)]
    pub(super) leases: BTreeMap<u32, Lease>,
    #[n(8)]
    pub(super) refusals: u64,
}

/// One process's part in a quota.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct Lease {
    /// When it ends, and with it every ticket that the process holds.
    #[n(0)]
    pub(super) expires: Time,
    #[n(1)]
    pub(super) tickets: Outstanding,
    /// Its position in the [schedule](crate::schedule).
    #[n(2)]
    pub(super) position: u64,
    #[n(3)]
    pub(super) waiting: u32,
    /// Slots in use with no ticket, as by a response that still streams.
    #[n(4)]
    pub(super) streams: u32,
    #[n(5)]
    pub(super) waiter: Option<Waiter>,
    #[n(6)]
    pub(super) terms: Option<Terms>,
}

/// The settings of a process that the others must know, if it has any.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct Terms {
    /// As the user would write them.
    #[n(0)]
    limits: Vec<String>,
    #[n(1)]
    slots: Option<usize>,
    #[n(2)]
    pub(super) reserve: Reserve,
}

/// A later release wrote the state.
#[derive(Debug, thiserror::Error)]
#[error("a newer Paceline keeps this quota in format {0}; upgrade this one")]
pub struct NewerFormat(u8);

/// A shared quota at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Overview {
    /// The name that the user gave it, or its origin.
    pub name: String,
    /// Each limit that the server reports or that refusals have shown.
    pub limits: Vec<LimitStatus>,
    /// The ceilings that its processes state.
    pub ceilings: Vec<Limit>,
    /// Processes that are using it.
    pub processes: usize,
    /// Requests that wait in them.
    pub waiting: usize,
    /// Requests in flight.
    pub in_flight: usize,
    /// The cause of any pause, and the time until it ends.
    pub pause: Option<(Reason, Duration)>,
    /// Responses that were refusals.
    pub refusals: u64,
    /// The time since a process last used it.
    pub idle: Duration,
}

impl SharedState {
    /// The bytes to store.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![FORMAT];
        minicbor::encode(self, &mut bytes).expect("a Vec takes any length");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what was stored. Damaged bytes are no state.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, NewerFormat> {
        let whole = bytes
            .split_last_chunk()
            .filter(|(body, sum)| crc32fast::hash(body) == u32::from_le_bytes(**sum));
        match whole {
            Some(([FORMAT, rest @ ..], _)) => Ok(minicbor::decode(rest).ok()),
            Some(([format, ..], _)) if *format > FORMAT => Err(NewerFormat(*format)),
            _ => Ok(None),
        }
    }

    /// How long after this write the store may drop it.
    pub fn lifetime(&self) -> Duration {
        let least = if self.quota.has_learned() { KEPT_LEARNED } else { KEPT_EMPTY };
        self.quota
            .memory(self.written)
            .map_or(least, |memory| least.max(memory + KEPT))
            .to_duration()
    }

    /// How things stand at the store's time `now`.
    pub fn overview(&self, now: Duration) -> Overview {
        let now = (Time::from(now) - self.origin).max(self.written);
        let mut state = self.clone();
        state.end_leases(now, |_, lease| lease.expires <= now);
        let status = state.quota.status(now.to_duration());
        Overview {
            name: self.name.clone(),
            limits: status.limits,
            ceilings: state.ceilings(),
            processes: state.leases.len(),
            waiting: state.leases.values().map(|lease| lease.waiting as usize).sum(),
            in_flight: status.in_flight + state.streams(),
            pause: status.pause,
            refusals: self.refusals,
            idle: (now - self.written).to_duration(),
        }
    }

    /// Ends every pause, and has the limits that the server reports read afresh.
    pub fn clear_pause(&mut self) {
        self.quota.clear_pause();
        self.version += 1;
    }

    /// The same, and drops what refusals have taught.
    pub fn forget(&mut self) {
        self.clear_pause();
        self.quota.forget_learned();
        self.refusals = 0;
    }

    /// Whether it lacks a write that `known` has, as on a replica that was promoted too soon.
    pub(super) fn is_behind(&self, known: &Self, holder: u32) -> bool {
        let leases = self.leases.get(&holder).zip(known.leases.get(&holder));
        self.version < known.version
            || leases.is_some_and(|(stored, known)| stored.expires < known.expires)
    }

    /// Ends some leases, and counts their tickets as used. Says if there were any.
    pub(super) fn end_leases(&mut self, now: Time, is_over: impl Fn(u32, &Lease) -> bool) -> bool {
        let ended = self.leases.extract_if(.., |id, lease| is_over(*id, lease));
        ended.map(|(_, lease)| self.quota.abandon(now, &lease.tickets)).count() > 0
    }

    /// One process's settings, with the ceilings of all.
    pub(super) fn settings(&self, own: &Settings) -> Settings {
        let mut all = own.clone();
        let is_new = |limit: &Limit| limit.binds_others() && !own.limits.contains(limit);
        all.limits.extend(self.ceilings().into_iter().filter(is_new));
        let slots = self.leases.values().filter_map(|lease| lease.terms.as_ref()?.slots);
        all.slots = slots.chain(own.slots).min();
        all
    }

    /// Each limit that some process states.
    fn ceilings(&self) -> Vec<Limit> {
        let terms = self.leases.values().filter_map(|lease| lease.terms.as_ref());
        let texts: BTreeSet<_> = terms.flat_map(|terms| &terms.limits).collect();
        texts.into_iter().filter_map(|text| text.parse().ok()).collect()
    }

    pub(super) fn streams(&self) -> usize {
        self.leases.values().map(|lease| lease.streams as usize).sum()
    }
}

impl Terms {
    pub(super) fn of(settings: &Settings) -> Option<Self> {
        let limits = settings.limits.iter().map(Limit::to_string);
        let terms =
            Self { limits: limits.collect(), slots: settings.slots, reserve: settings.reserve };
        (terms != Self::default()).then_some(terms)
    }
}
