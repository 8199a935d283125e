//! Limits that no header reports, and what each of them covers.
//!
//! A bare refusal pauses everything, since the limit may be the whole key's. One request from
//! another scope may then go as a scout. If it is accepted, the scopes have separate limits; if it
//! is refused, no more scouts go in that dimension for a long while.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::pause::{Pause, Setback};
use super::strays::Forecast;
use super::waits::Waits;
use super::{LimitId, Reason, Ticket};
use crate::Scope;
use crate::backoff::Jitter;
use crate::estimate::{Demand, Estimator};
use crate::quantity::{Bounds, Seconds, Time, Units};
use crate::scope::Dimensions;

/// The key of the group that covers every request.
pub(super) const WHOLE_KEY: u32 = 0;
/// Beyond this many groups, those that were never refused are dropped.
const MAX_QUIET_GROUPS: usize = 16;
/// Beyond this many, the one that was used longest ago is dropped in any case.
const MAX_GROUPS: usize = 256;
/// Scouts that must be accepted to prove separate limits. One that is accepted while the refusal's
/// wait certainly still runs counts for all of them.
const PROOF: u8 = 3;
/// So do this many in one pause, if the first request after it is refused again.
const SCOUTS_PER_PAUSE: u8 = 2;
/// So do a whole limit's worth that are accepted beyond the learned limit, within these bounds.
const EARLY_PROOF: (f64, f64) = (8.0, 32.0);
/// A scout waits this long at most for the rest of the refused burst to be answered.
const BURST_PATIENCE: Seconds = Seconds(1.0);
/// Refusals in two groups this close together, with no success between, have one cause.
const SAME_CAUSE: Seconds = Seconds(1.0);

#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct UnreportedLimits {
    #[n(0)]
    pub(super) groups: BTreeMap<u32, Group>,
    /// The dimensions whose values are known to have separate limits.
    #[n(1)]
    split_by: Dimensions,
    #[n(2)]
    trial: Option<Trial>,
    /// The group that was refused last and when, until any later request succeeds.
    #[n(3)]
    last_refused: Option<(u32, Time)>,
    /// How many requests met the first limit that proved to be one scope's own.
    #[n(4)]
    own_size: Option<Units>,
}

/// Requests that are taken to share an unreported limit.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct Group {
    #[n(0)]
    pub(super) pause: Pause,
    #[n(1)]
    pub(super) estimator: Estimator,
    /// A second limit with a longer window, as when one is for each second and one for each hour.
    #[n(2)]
    pub(super) longer: Option<Estimator>,
    /// What to call its scope, unless it is the whole key.
    #[n(3)]
    pub(super) label: String,
}

/// The search for a dimension that a group's refusals are confined to.
#[derive(Clone, Debug, Encode, Decode)]
struct Trial {
    #[n(0)]
    group: u32,
    #[n(1)]
    refused: Scope,
    /// The dimensions in which all refused requests agree.
    #[n(2)]
    common: Dimensions,
    #[n(3)]
    pauses: u32,
    #[n(4)]
    accepted_scouts: u8,
    /// When this pause began, and until when its cause certainly lasts.
    #[n(5)]
    pause: Bounds<Time>,
    /// This pause's scout, once it has left.
    #[n(6)]
    scout: Option<u64>,
    /// The scouts that were accepted in this pause.
    #[n(7)]
    passed: u8,
    /// The scope of the last scout that was accepted, and how many of its scouts were.
    #[n(8)]
    scouted: Option<(Scope, u8)>,
    /// A scope whose scouts may have used up a limit of its own.
    #[n(9)]
    spent: Option<Scope>,
    /// A request of another scope that left although the learned limit would have held it.
    #[n(10)]
    early: Option<u64>,
    /// How many of those were accepted since the last refusal.
    #[n(11)]
    accepted_early: u32,
}

impl Group {
    pub(super) fn estimators(&self) -> impl Iterator<Item = &Estimator> {
        [&self.estimator].into_iter().chain(&self.longer)
    }

    /// When the request that tests a pause would have been refused, if it is to be.
    fn probe_passes_at(&self) -> Option<Time> {
        Some(self.pause.probe_sent()? + self.estimator.history().max_trip())
    }

    /// Whether a request may go beyond the learned limit, to see if it is counted at all.
    fn may_be_tested(&self) -> bool {
        self.estimator.history().in_flight() == Units::ZERO && !self.estimator.may_lock()
    }

    fn settle(&mut self, now: Time) {
        self.estimators_mut().for_each(|estimator| estimator.settle(now));
    }

    fn estimators_mut(&mut self) -> impl Iterator<Item = &mut Estimator> {
        [&mut self.estimator].into_iter().chain(&mut self.longer)
    }

    fn on_refusal(&mut self, trip: Bounds<Time>, hint: Option<Seconds>) {
        // A wait that no window explains is a lock-out if we overstepped, or else a second limit.
        let is_too_long = hint.is_some_and(|hint| self.estimator.is_outlasted_by(hint));
        let is_longer = is_too_long && !self.estimator.may_have_overstepped(trip.least);
        let longer = self.longer.get_or_insert_with(|| self.estimator.clone());
        let (refuser, other) =
            if is_longer { (longer, &mut self.estimator) } else { (&mut self.estimator, longer) };
        refuser.on_refusal(trip, hint);
        other.on_silence(trip, Units::ONE, Units::ZERO);
    }
}

impl UnreportedLimits {
    fn keys(&self, scope: Scope) -> impl Iterator<Item = u32> + use<> {
        let own = scope.key(self.split_by.union(scope.stated));
        [WHOLE_KEY].into_iter().chain((own != WHOLE_KEY).then_some(own))
    }

    pub(super) fn covering(&self, scope: Scope) -> impl Iterator<Item = (u32, &Group)> {
        self.keys(scope).filter_map(|key| Some((key, self.groups.get(&key)?)))
    }

    /// The dimensions that are known to have separate limits, or that a scout may yet test.
    pub(super) fn dimensions_in_question(&self) -> Dimensions {
        let is_open = |trial: &&Trial| {
            self.groups.get(&trial.group).is_some_and(|group| group.pause.streak() > 0)
        };
        self.split_by.union(
            self.trial.as_ref().filter(is_open).map_or(Dimensions::NONE, |trial| trial.common),
        )
    }

    /// When a request of this scope may scout, if it may during this group's pause.
    fn scout_time(&self, key: u32, scope: Scope) -> Option<Time> {
        let trial =
            self.trial.as_ref().filter(|trial| trial.group == key && trial.scout.is_none())?;
        if trial.spent == Some(scope) {
            return None;
        }
        trial.refused.differences(scope).intersection(trial.common).broadest()?;
        let is_answered = self.groups.get(&key)?.estimator.history().in_flight() == Units::ZERO;
        Some(trial.pause.least + if is_answered { Seconds::ZERO } else { BURST_PATIENCE })
    }

    /// Whether a scope differs in some dimension from all that this group has had refused.
    fn is_on_trial(&self, key: u32, scope: Scope) -> bool {
        self.trial.as_ref().is_some_and(|trial| {
            trial.group == key
                && trial.refused.differences(scope).intersection(trial.common) != Dimensions::NONE
        })
    }

    pub(super) fn check(&mut self, waits: &mut Waits) {
        let (now, scope) = (waits.now, waits.request.scope);
        let demand = Demand {
            now,
            units: Units(f64::from(1 + waits.ahead)),
            rest_of_job: waits
                .request
                .is_whole_backlog
                .then_some(Units(waits.request.backlog as f64)),
        };
        for key in self.keys(scope) {
            let scout_time = self.scout_time(key, scope);
            let is_expected = key != WHOLE_KEY && self.split_by != Dimensions::NONE;
            let is_on_trial = self.is_on_trial(key, scope);
            let Some(group) = self.groups.get_mut(&key) else { continue };
            group.pause.pass_probe_before(now - group.estimator.history().max_trip());
            match (group.pause.until(now), scout_time) {
                (Some(until), Some(at)) => waits.add(at.min(until), false, Reason::Refused, None),
                // The scout's answer may end the wait.
                (Some(until), None)
                    if is_on_trial && group.estimator.history().in_flight() > Units::ZERO =>
                {
                    waits.add(until, false, Reason::Refused, None);
                }
                (Some(_), None) if group.pause.holds(now, waits.deadline()).is_some() => {
                    waits.add_pause(&group.pause, Reason::Refused)
                }
                (None, _) if let Some(at) = group.probe_passes_at().filter(|at| *at > now) => {
                    waits.add(at, false, Reason::Refused, None);
                }
                // Nothing shows that the limit covers this scope, so it goes, one at a time.
                _ if is_on_trial && group.may_be_tested() => group.settle(now),
                _ => {
                    for estimator in group.estimators_mut() {
                        estimator.settle(now);
                        let limit = (LimitId::Unreported(key), estimator.size());
                        let refill = || estimator.next_refill(now);
                        let ahead = waits.ahead_on(limit, Units::ONE, refill);
                        let units = Units(f64::from(1 + ahead));
                        let at = estimator.earliest_unreported(Demand { units, ..demand });
                        // Where one scope has met a limit of its own, the others have one too.
                        let at =
                            if is_expected { at.max(estimator.earliest_expected(now)) } else { at };
                        let is_idle = estimator.history().in_flight() == Units::ZERO;
                        waits.add_limit(at, is_idle, Reason::Learned, LimitId::Unreported(key));
                    }
                }
            }
        }
    }

    pub(super) fn charge(
        &mut self,
        id: u64,
        now: Time,
        scope: Scope,
        charges: &mut Vec<(LimitId, Units)>,
    ) {
        for key in self.keys(scope) {
            if !self.groups.contains_key(&key) {
                self.make_room();
            }
            let may_scout = self.scout_time(key, scope).is_some();
            let is_on_trial = self.is_on_trial(key, scope);
            let group = self.groups.entry(key).or_default();
            let demand = Demand { now, units: Units::ONE, rest_of_job: None };
            if let Some(trial) = self.trial.as_mut().filter(|_| is_on_trial)
                && group.pause.until(now).is_none()
                && group.estimator.earliest_unreported(demand) > now
            {
                trial.early = Some(id);
            }
            if let Some(trial) =
                self.trial.as_mut().filter(|_| may_scout && group.pause.until(now).is_some())
            {
                trial.scout = Some(id);
            }
            group.pause.on_send(id, now);
            group.estimators_mut().for_each(|estimator| estimator.on_unreported_send(now));
            charges.push((LimitId::Unreported(key), Units::ONE));
        }
    }

    fn make_room(&mut self) {
        let is_quiet =
            |group: &Group| !group.estimator.has_been_refused() && group.pause.streak() == 0;
        let is_full = self.groups.len() >= MAX_GROUPS;
        if is_full
            || self.groups.values().filter(|group| is_quiet(group)).count() > MAX_QUIET_GROUPS
        {
            let droppable = self
                .groups
                .iter()
                .filter(|(key, group)| **key != WHOLE_KEY && (is_full || is_quiet(group)));
            let oldest = droppable.min_by(|a, b| {
                a.1.estimator
                    .history()
                    .last_sent()
                    .0
                    .total_cmp(&b.1.estimator.history().last_sent().0)
            });
            oldest.map(|(key, _)| *key).and_then(|key| self.groups.remove(&key));
        }
    }

    /// The group that a charge was made to, unless it has been replaced since.
    fn charged(&mut self, key: u32) -> Option<&mut Group> {
        self.groups
            .get_mut(&key)
            .filter(|group| group.estimator.history().in_flight() > Units::ZERO)
    }

    /// A request has ended in a way that says nothing of the limit.
    pub(super) fn end(&mut self, key: u32, trip: Bounds<Time>, charged: Units, cost: Units) {
        for estimator in self.charged(key).into_iter().flat_map(Group::estimators_mut) {
            let open = estimator.history().in_flight();
            estimator.on_silence(trip, charged.min(open), cost.min(open));
        }
    }

    pub(super) fn on_acceptance(&mut self, ticket: &Ticket, now: Time) {
        let trip = Bounds::new(ticket.sent, now);
        let is_scout = self.trial.as_ref().is_some_and(|trial| trial.scout == Some(ticket.id));
        self.last_refused.take_if(|(_, at)| *at <= ticket.sent);
        let early = self.trial.as_ref().filter(|it| it.early == Some(ticket.id)).map(|it| it.group);
        for key in ticket.unreported_keys() {
            if early == Some(key) {
                self.on_early_acceptance(ticket, now);
                continue;
            }
            self.charged(key)
                .into_iter()
                .flat_map(Group::estimators_mut)
                .for_each(|it| it.on_acceptance(trip));
            self.groups
                .get_mut(&key)
                .filter(|_| !is_scout)
                .into_iter()
                .for_each(|it| it.pause.on_success(ticket.id));
        }
        if let Some(trial) = self.trial.as_mut().filter(|_| is_scout) {
            let earlier = trial.scouted.filter(|it| it.0 == ticket.scope).map_or(0, |it| it.1);
            trial.scouted = Some((ticket.scope, earlier.saturating_add(1)));
            trial.passed += 1;
            let count = trial.passed;
            trial.scout.take_if(|_| count < SCOUTS_PER_PAUSE);
            trial.accepted_scouts +=
                if now < trial.pause.most { PROOF } else { u8::from(count == 1) };
            if trial.accepted_scouts >= PROOF {
                self.split(now);
            }
        }
    }

    /// It is kept out of the estimate, which it would spoil if the limit is not its own.
    fn on_early_acceptance(&mut self, ticket: &Ticket, now: Time) {
        let Some(trial) = &mut self.trial else { return };
        (trial.accepted_early, trial.scouted) = (trial.accepted_early + 1, Some((ticket.scope, 0)));
        let (key, refused, count) = (trial.group, trial.refused, trial.accepted_early);
        self.end(key, Bounds::new(ticket.sent, now), Units::ONE, Units::ZERO);
        let Some(group) = self.groups.get_mut(&key) else { return };
        group.pause.on_success(ticket.id);
        if f64::from(count) >= group.estimator.size().0.clamp(EARLY_PROOF.0, EARLY_PROOF.1) {
            let learned = group.clone();
            self.split(now);
            self.groups.insert(refused.key(self.split_by.union(refused.stated)), learned);
        }
    }

    /// Confines the group on trial to the scope that was refused.
    fn split(&mut self, now: Time) {
        let Some(trial) = self.trial.take() else { return };
        let Some((accepted, count)) = trial.scouted else { return };
        let Some(dimension) =
            trial.refused.differences(accepted).intersection(trial.common).broadest()
        else {
            return;
        };
        let Group { pause, estimator, .. } = self.groups.remove(&trial.group).unwrap_or_default();
        self.own_size.get_or_insert(estimator.size());
        if !self.split_by.union(accepted.stated).has(dimension) {
            self.split_by = self.split_by.with(dimension);
            self.groups.retain(|key, _| *key == WHOLE_KEY);
        }
        let own = trial.refused.key(self.split_by.union(trial.refused.stated));
        self.groups.entry(own).or_default().pause = pause;
        // The scouts have spent from their own scope's limit.
        let scouts =
            self.groups.entry(accepted.key(self.split_by.union(accepted.stated))).or_default();
        scouts.estimator.add_unseen(Bounds::new(trial.pause.least, now), Units(count.into()));
    }

    /// `hint` is the server's own, and `is_rate` says that the refusal is not put down to something
    /// else. Returns whether it begins a new pause.
    pub(super) fn on_refusal(
        &mut self,
        ticket: &Ticket,
        setback: &Setback,
        hint: Option<Seconds>,
        is_rate: bool,
        jitter: &mut Jitter,
    ) -> bool {
        let (now, trip) = (setback.now, Bounds::new(ticket.sent, setback.now));
        let own = self.keys(ticket.scope).last().unwrap_or(WHOLE_KEY);
        let key = if self.is_whole_key_refused(own, now) { WHOLE_KEY } else { own };
        self.last_refused = Some((own, now));
        let is_scout = self.trial.as_ref().is_some_and(|trial| trial.scout == Some(ticket.id));
        for charged in ticket.unreported_keys() {
            match self.charged(charged).filter(|_| charged == key && is_rate) {
                Some(group) => group.on_refusal(trip, hint),
                None => self.end(charged, trip, Units::ONE, Units::ZERO),
            }
        }
        let group = self.groups.entry(key).or_default();
        // A deliberate probe needs no jitter, since there is no burst behind it to spread out.
        let jitter = (!group.estimator.is_probing()).then_some(jitter);
        // A refused scout is part of the pause that it tested, and does not lengthen it.
        let id = if is_scout { 0 } else { setback.id };
        let useful = group.estimator.longest_useful_pause(now).filter(|_| setback.hint.is_none());
        let setback =
            Setback { id, cap: useful.unwrap_or(setback.cap).min(setback.cap), ..*setback };
        let is_new = group.pause.on_setback(&setback, jitter);
        if is_new {
            // Where refusals are slow, the rest of the burst is still to be heard of.
            group.pause.extend(now + (now - ticket.sent), setback.next_id);
        }
        let certain_until = ticket.sent + hint.map_or(Seconds::ZERO, |hint| hint - Seconds::ONE);
        let is_still_spent = is_new && group.pause.streak() > 1;
        match self.trial.as_mut().filter(|trial| trial.group == key) {
            Some(trial)
                if is_still_spent
                    && trial.passed >= SCOUTS_PER_PAUSE
                    && trial.refused == ticket.scope =>
            {
                self.split(now);
            }
            Some(trial) if is_scout && trial.scouted.is_some_and(|it| it.0 == ticket.scope) => {
                (trial.spent, trial.scout) = (Some(ticket.scope), None);
            }
            _ => self.update_trial(
                key,
                ticket.scope,
                is_new.then_some(Bounds::new(now, certain_until)),
            ),
        }
        is_new
    }

    /// Whether a refusal in the group `own` is better explained by a limit on the whole key.
    fn is_whole_key_refused(&self, own: u32, now: Time) -> bool {
        let is_known = |key| {
            self.groups.get(&key).is_some_and(|group: &Group| group.estimator.is_at_edge(now))
        };
        let is_joint =
            self.last_refused.is_some_and(|(other, at)| other != own && now < at + SAME_CAUSE);
        // A scope that has had as much as another's limit has likely met its own. So may one that
        // has had nothing since the scopes were told apart, since what it had before is not known.
        let is_explained = self.groups.get(&own).zip(self.own_size).is_some_and(|(group, size)| {
            let estimator = &group.estimator;
            let before = estimator.history().total() - estimator.history().in_flight();
            group.pause.streak() > 0
                || before == Units::ZERO
                || (before >= size && !estimator.is_probing())
        });
        !is_known(own) && !is_explained && (is_joint || is_known(WHOLE_KEY))
    }

    fn update_trial(&mut self, group: u32, refused: Scope, new_pause: Option<Bounds<Time>>) {
        let fresh = |pauses, pause| Trial {
            group,
            refused,
            common: Dimensions::ALL,
            pauses,
            accepted_scouts: 0,
            pause,
            scout: None,
            passed: 0,
            scouted: None,
            spent: None,
            early: None,
            accepted_early: 0,
        };
        match (self.trial.as_mut().filter(|trial| trial.group == group), new_pause) {
            (Some(trial), pause) => {
                trial.accepted_early = 0;
                trial.common = trial.common.without(trial.refused.differences(refused));
                if let Some(pause) = pause {
                    (trial.pauses, trial.pause, trial.scout) = (trial.pauses + 1, pause, None);
                    trial.passed = 0;
                    // Two scopes may have been spent at once by chance, so the trial is held again,
                    // ever more rarely.
                    if trial.pauses >= 4
                        && trial.pauses.is_power_of_two()
                        && trial.common != Dimensions::ALL
                    {
                        *trial = fresh(trial.pauses, pause);
                    }
                }
            }
            (None, Some(pause)) => self.trial = Some(fresh(1, pause)),
            (None, None) => {}
        }
    }

    /// Whether this request left after a refusal's wait, with nothing accepted since.
    pub(super) fn has_retried_in_vain(&self, scope: Scope, id: u64) -> bool {
        self.covering(scope).any(|(_, group)| group.pause.is_tested_by(id))
    }

    /// Names the group that a scope has to itself, if it has one.
    pub(super) fn set_label(&mut self, scope: Scope, label: &str) {
        let own = self.keys(scope).find(|key| *key != WHOLE_KEY);
        if let Some(group) = own.and_then(|key| self.groups.get_mut(&key)) {
            label.clone_into(&mut group.label);
        }
    }

    /// What the limits that have been met twice make of this request's refusal.
    pub(super) fn forecast(&self, ticket: &Ticket) -> Forecast {
        let estimators = self.covering(ticket.scope).map(|(_, group)| &group.estimator);
        match estimators.filter(|it| it.is_confirmed()).last() {
            None => Forecast::None,
            Some(it) if it.may_lock() || it.was_probe(ticket.sent) => Forecast::Foreseen,
            Some(it) if it.may_have_overstepped(ticket.sent) => Forecast::Disputed,
            Some(_) => Forecast::Surprise,
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.groups.values().any(|group| group.pause.streak() > 0)
    }

    pub(super) fn end_pauses(&mut self) {
        self.groups.values_mut().for_each(|group| group.pause = Pause::default());
    }

    /// Drops what refusals have taught, and keeps any pause.
    pub(super) fn forget(&mut self) {
        for group in self.groups.values_mut() {
            (group.estimator, group.longer) = Default::default();
        }
    }
}

impl Ticket {
    fn unreported_keys(&self) -> impl Iterator<Item = u32> {
        self.charges.iter().filter_map(|(id, _)| match id {
            LimitId::Unreported(key) => Some(*key),
            _ => None,
        })
    }
}
