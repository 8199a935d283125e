//! The limits that the server reports, and when a request fits those that it draws on.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::cost::CostEstimate;
use super::pause::Pause;
use super::tokens::TokenCharges;
use super::waits::Waits;
use super::{Impossible, LimitId, PermitRequest, Reason};
use crate::estimate::{Estimator, Need, OwnView};
use crate::quantity::{Seconds, Time, Units};
use crate::scope::{Dimension, Dimensions};
use crate::{Cost, Scope};

/// From this many lanes on, resources share one, unless they are known to have separate limits.
const LANES_WITH_RESOURCES: usize = 12;
/// From this many on, so do endpoints.
const LANES_WITH_ENDPOINTS: usize = 32;
/// Beyond this many, the lane that was used longest ago is dropped.
const MAX_LANES: usize = 256;
/// A limit on which this many lanes have seen others' spending is taken to cover the others too.
const SHARED_BY: usize = 2;
/// A wait longer than this is worth one request to see if a new scope has a limit of its own.
const WORTH_SCOUTING: Seconds = Seconds(2.0);
/// A new scope's first request no longer holds the rest behind it after this long.
const SCOUT_PATIENCE: Seconds = Seconds(1.0);

#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct ReportedLimits {
    #[n(0)]
    pub(super) limits: BTreeMap<u32, ReportedLimit>,
    #[n(1)]
    pub(super) lanes: BTreeMap<Scope, Lane>,
    /// The dimensions whose values have been seen to have separate limits.
    #[n(2)]
    pub(super) split_by: Dimensions,
    #[n(3)]
    pub(super) last_id: u32,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct ReportedLimit {
    #[n(0)]
    pub(super) name: String,
    #[n(1)]
    pub(super) unit: String,
    /// A hash of the partition key, or 0.
    #[n(2)]
    pub(super) partition: u32,
    #[n(3)]
    pub(super) stated_size: Option<Units>,
    #[n(4)]
    pub(super) stated_window: Option<Seconds>,
    /// What to call the scope that it was first reported for.
    #[n(5)]
    pub(super) label: String,
    #[n(6)]
    pub(super) created_at: Time,
    /// A success has reported it. Some servers describe a limit only when they refuse.
    #[n(7)]
    pub(super) is_on_successes: bool,
    /// The largest power of ten that divides every Remaining so far.
    #[n(8)]
    pub(super) step: Option<Units>,
    #[n(9)]
    pub(super) pause: Pause,
    #[n(10)]
    pub(super) estimator: Estimator,
}

/// What is known of one scope's requests.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub(super) struct Lane {
    #[n(0)]
    pub(super) links: Vec<Link>,
    /// An answer has shown its links. Until then they are borrowed from the nearest lane.
    #[n(1)]
    pub(super) is_confirmed: bool,
    #[n(2)]
    pub(super) in_flight: u32,
    #[n(3)]
    pub(super) last_sent: Time,
    /// The most in flight that the server says it allows.
    #[n(4)]
    pub(super) concurrency: Option<u32>,
}

/// A lane draws on a limit.
#[derive(Clone, Debug, Encode, Decode)]
pub(super) struct Link {
    #[n(0)]
    pub(super) limit: u32,
    #[n(1)]
    pub(super) cost: CostEstimate,
    /// Successes in a row that did not report the limit.
    #[n(2)]
    pub(super) unreported: u8,
    #[n(3)]
    pub(super) own: OwnView,
    /// The size of a request that was refused although the whole limit was free.
    #[n(4)]
    pub(super) too_large: Option<Units>,
    #[n(5)]
    pub(super) tokens: TokenCharges,
}

impl Lane {
    pub(super) fn draws_on(&self, limit: u32) -> bool {
        self.links.iter().any(|link| link.limit == limit)
    }

    /// What a request's size suggests that it takes from a limit.
    pub(super) fn size(&self, limit: &ReportedLimit, link: &Link, cost: &Cost) -> Option<Units> {
        self.stated_size(limit, cost).or_else(|| link.tokens.expected(&limit.unit, cost))
    }

    /// A stated cost is in the units of use if the lane has any, and otherwise in requests. It is
    /// the whole request's, and says nothing of its output alone.
    pub(super) fn stated_size(&self, limit: &ReportedLimit, cost: &Cost) -> Option<Units> {
        let is_by_use = limit.unit != crate::signal::REQUESTS;
        let is_its_unit = is_by_use || !self.links.iter().any(|link| link.cost.is_by_use);
        let is_output = limit.unit == "output-tokens" && cost.output_tokens > 0;
        cost.stated.filter(|_| is_its_unit && !is_output).map(Units)
    }
}

impl ReportedLimits {
    /// The key of the lane that a scope has, or would get.
    pub(super) fn lane_key(&self, scope: Scope) -> Scope {
        let separate = self.split_by.union(scope.stated);
        let mut key = scope;
        key.exempt = 0;
        for (dimension, most) in [
            (Dimension::Resource, LANES_WITH_RESOURCES),
            (Dimension::Endpoint, LANES_WITH_ENDPOINTS),
        ] {
            if self.lanes.len() >= most
                && !separate.has(dimension)
                && !self.lanes.contains_key(&key)
            {
                key = key.without(dimension);
            }
        }
        key
    }

    pub(super) fn lane(&self, scope: Scope) -> Option<&Lane> {
        self.lanes.get(&self.lane_key(scope))
    }

    /// The requests in flight that agree with this scope in each stated dimension.
    pub(super) fn in_flight_beside(&self, scope: Scope) -> usize {
        let key = scope.key(scope.stated);
        let lanes = self.lanes.iter().filter(|(other, _)| other.key(scope.stated) == key);
        lanes.map(|(_, lane)| lane.in_flight as usize).sum()
    }

    /// Finds or starts the lane for a scope, and returns its key.
    pub(super) fn open_lane(&mut self, scope: Scope, now: Time) -> Scope {
        let key = self.lane_key(scope);
        if !self.lanes.contains_key(&key) {
            if self.lanes.len() >= MAX_LANES {
                let oldest =
                    self.lanes.iter().min_by(|a, b| a.1.last_sent.0.total_cmp(&b.1.last_sent.0));
                oldest.map(|(key, _)| *key).and_then(|key| self.lanes.remove(&key));
                self.drop_unlinked();
            }
            let lane = Lane { links: self.borrowed_links(key), last_sent: now, ..Lane::default() };
            self.lanes.insert(key, lane);
        }
        key
    }

    /// The nearest lane's links, but for those that are known to be its own.
    pub(super) fn borrowed_links(&self, scope: Scope) -> Vec<Link> {
        let known = || self.lanes.iter().filter(|(_, lane)| lane.is_confirmed);
        let Some((kin, lane)) = known().min_by_key(|(other, _)| scope.distance(**other)) else {
            return Vec::new();
        };
        let apart = scope.differences(*kin).intersection(self.split_by.union(scope.stated));
        let is_shared = |link: &&Link| {
            let spans = |(other, lane): (&Scope, &Lane)| {
                other.differences(*kin).intersection(apart) == apart && lane.draws_on(link.limit)
            };
            known().any(spans)
        };
        lane.links
            .iter()
            .filter(is_shared)
            .map(|link| Link { own: OwnView::default(), ..link.clone() })
            .collect()
    }

    /// Whether all that draw on a limit name a model, and the same one.
    pub(super) fn is_for_one_model(&self, id: u32) -> bool {
        let users = self.lanes.iter().filter(|(_, lane)| lane.is_confirmed && lane.draws_on(id));
        let mut models = users.map(|(scope, _)| scope.model());
        models.next().flatten().is_some_and(|first| models.all(|model| model == Some(first)))
    }

    pub(super) fn drop_unlinked(&mut self) {
        let links = || self.lanes.values().flat_map(|lane| &lane.links);
        self.limits.retain(|id, _| links().any(|link| link.limit == *id));
    }

    pub(super) fn impossible(&self, key: Scope, request: &PermitRequest) -> Option<Impossible> {
        let lane = self.lanes.get(&key).filter(|lane| lane.is_confirmed)?;
        lane.links.iter().find_map(|link| {
            let limit = &self.limits[&link.limit];
            let (size, whole) = (lane.size(limit, link, &request.cost)?, limit.stated_size?);
            // An estimate alone rejects nothing, since it may be too high.
            let is_over = request.cost.stated == Some(size.0) && size > whole;
            let was_refused = link.too_large.is_some_and(|least| size >= least);
            (is_over || was_refused).then_some(Impossible { cost: size.0, limit: whole.0 })
        })
    }

    pub(super) fn need(&self, lane: &Lane, link: &Link, waits: &Waits) -> Need {
        let limit = &self.limits[&link.limit];
        let size = lane.size(limit, link, &waits.request.cost);
        let (estimator, id) = (&limit.estimator, LimitId::Reported(link.limit));
        let cost = link.cost.of(size).min(estimator.size());
        let refill = || estimator.next_refill(waits.now);
        Need {
            now: waits.now,
            cost,
            ahead: waits.ahead_on((id, estimator.size()), cost, refill),
            cost_error: link.cost.error(size),
            backlog: waits.request.backlog,
            is_whole_backlog: waits.request.is_whole_backlog,
            gives_up: waits.gives_up(),
            reserve: waits.settings.reserve,
            keeps_probe: false,
        }
    }

    /// With `trusts_credit`, the pace is set elsewhere, so a limit holds only what its credit does
    /// not cover.
    pub(super) fn check(&self, key: Scope, waits: &mut Waits, trusts_credit: bool) {
        let lane = &self.lanes[&key];
        for link in &lane.links {
            let (limit, id) = (&self.limits[&link.limit], LimitId::Reported(link.limit));
            let (need, estimator) = (self.need(lane, link, waits), &limit.estimator);
            if trusts_credit && estimator.credit() >= need.reserve.of(estimator.size()) + need.cost
            {
                waits.add_pause(&limit.pause, Reason::Refused);
                continue;
            }
            let is_claimed = link.own.is_shared && waits.is_claimed(id);
            let at = if is_claimed { Time::NEVER } else { estimator.earliest(&need) };
            let at = if at <= waits.now && waits.is_claimed(id) { Time::NEVER } else { at };
            let low = waits.settings.slow_down_below.map(|low| Units(low.into()));
            let at = low.map_or(at, |low| at.max(estimator.slowed_below(low)));
            let paused_until = limit.pause.until(waits.now).unwrap_or(Time::LONG_AGO);
            if !self.may_scout(lane, link, at.max(paused_until), &need) {
                let is_idle = lane.is_confirmed && estimator.history().in_flight() == Units::ZERO;
                waits.add_pause(&limit.pause, Reason::Refused);
                waits.add(at, is_idle, Reason::Spent, Some(id));
            }
        }
    }

    fn has_several_lanes(&self, limit: u32) -> bool {
        self.lanes
            .values()
            .flat_map(|lane| &lane.links)
            .filter(|link| link.limit == limit)
            .nth(1)
            .is_some()
    }

    fn is_scouting(&self, now: Time) -> bool {
        let is_out = |lane: &Lane| lane.in_flight > 0 && now < lane.last_sent + SCOUT_PATIENCE;
        self.lanes.values().any(|lane| !lane.is_confirmed && is_out(lane))
    }

    /// Whether a request should go ahead although a limit would hold it until `at`, because its
    /// scope may turn out not to draw on that limit.
    fn may_scout(&self, lane: &Lane, link: &Link, at: Time, need: &Need) -> bool {
        let limit = &self.limits[&link.limit];
        // A limit of one always reads zero, so only a request that goes early can tell scopes apart.
        let is_blind = limit.estimator.size() <= need.cost;
        let is_long = at < Time::NEVER && (is_blind || at > need.now + WORTH_SCOUTING);
        let is_worth_it = match link.own.remaining {
            _ if at <= need.now || link.own.is_shared => false,
            // By its own answers it has room, so only other scopes' have used the limit up.
            Some(own) => {
                (is_long || limit.estimator.credit() >= need.cost)
                    && lane.in_flight == 0
                    && own > limit.estimator.credit().max(Units::ZERO) + need.cost * 2.0
                    && self.has_several_lanes(link.limit)
            }
            None => {
                !lane.is_confirmed
                    && (is_long
                        || limit.estimator.credit() >= need.cost
                        || (at < Time::NEVER && !limit.name.is_empty()))
            }
        };
        let shares =
            |lane: &&Lane| lane.links.iter().any(|it| it.limit == link.limit && it.own.is_shared);
        is_worth_it
            && !self.is_scouting(need.now)
            && self.lanes.values().filter(shares).count() < SHARED_BY
    }

    /// While a lane's limits or costs are not known, its requests go one at a time.
    pub(super) fn check_exploring(&self, key: Scope, waits: &mut Waits) {
        let lane = &self.lanes[&key];
        // What other scopes' answers show of a limit may not hold for this one.
        let is_vouched = |link: &Link| {
            link.own.is_shared
                || link.own.remaining.is_none_or(|own| own >= Units::ONE)
                || !self.has_several_lanes(link.limit)
        };
        let is_known = |link: &Link| {
            let (limit, cost) = (&self.limits[&link.limit], &waits.request.cost);
            is_vouched(link)
                && link.cost.is_known(lane.size(limit, link, cost))
                && !link.tokens.is_untested(&limit.unit, cost)
        };
        if lane.in_flight > 0
            && !self.limits.is_empty()
            && !(lane.is_confirmed && lane.links.iter().all(is_known))
        {
            waits.add(lane.last_sent + SCOUT_PATIENCE, false, Reason::Exploring, None);
        }
    }

    pub(super) fn charge(
        &mut self,
        id: u64,
        key: Scope,
        waits: &Waits,
        charges: &mut Vec<(LimitId, Units)>,
    ) {
        let Some(lane) = self.lanes.get(&key) else { return };
        for link in &lane.links {
            let need = self.need(lane, link, waits);
            if let Some(limit) = self.limits.get_mut(&link.limit) {
                limit.pause.on_send(id, waits.now);
                limit.estimator.on_send(&need);
                charges.push((LimitId::Reported(link.limit), need.cost));
            }
        }
        if let Some(lane) = self.lanes.get_mut(&key) {
            (lane.in_flight, lane.last_sent) = (lane.in_flight + 1, waits.now);
            for (link, (_, cost)) in lane.links.iter_mut().zip(charges) {
                link.own.remaining = link.own.remaining.map(|left| left - *cost);
            }
        }
    }
}
