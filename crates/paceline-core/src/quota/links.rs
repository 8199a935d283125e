//! Works out which gauges each route draws on, from what the server reports.

use super::pause::Pause;
use super::price::CostEstimate;
use super::route::{Lane, Link};
use super::{Class, Flight, Quota, Route};
use crate::QuotaReport;
use crate::gauge::Gauge;

/// Routes beyond this many are known by their first segment alone.
const MOST_DETAILED_LANES: usize = 32;
/// Routes beyond this many all share one lane.
const MOST_LANES: usize = 96;
/// A route draws on no more gauges than this, whatever the server reports.
const MOST_LINKS: usize = 16;
/// A gauge that this many routes share is taken to cover the others too.
const SHARED_BY: usize = 3;
/// A wait longer than this is worth one request to see if a new route has a limit of its own.
const WORTH_SCOUTING_S: f64 = 5.0;

impl Quota {
    /// Finds or starts the lane for a route. A new one borrows the links of its nearest kin.
    pub(crate) fn open_lane(&mut self, route: Route, now: f64) -> Route {
        if self.lanes.contains_key(&route) {
            return route;
        }
        let route = match self.lanes.len() {
            ..MOST_DETAILED_LANES => route,
            _ if self.lanes.contains_key(&route.without_member()) => return route.without_member(),
            MOST_DETAILED_LANES..MOST_LANES => route.without_member(),
            _ if self.lanes.contains_key(&Route::default()) => return Route::default(),
            _ => Route::default(),
        };
        let known = self.lanes.iter().filter(|(_, lane)| lane.confirmed);
        let kin = known.max_by(|(a, a_lane), (b, b_lane)| {
            let closeness = |other: &Route| other.family == route.family;
            closeness(a).cmp(&closeness(b)).then(a_lane.last_sent.total_cmp(&b_lane.last_sent))
        });
        let lane = Lane {
            links: kin.map(|(_, lane)| lane.links.clone()).unwrap_or_default(),
            last_sent: now,
            ..Lane::default()
        };
        self.lanes.insert(route, lane);
        route
    }

    /// Whether a route that has not been tried should go ahead although a borrowed gauge is spent.
    pub(super) fn may_be_separate(&self, link: &Link, wait: Option<f64>, is_claimed: bool) -> bool {
        let shares =
            |lane: &&Lane| lane.confirmed && lane.links.iter().any(|l| l.gauge == link.gauge);
        let is_long = wait.is_some_and(|wait| wait > WORTH_SCOUTING_S);
        let gauge = &self.gauges[&link.gauge].gauge;
        let has_permit = gauge.credit() >= 1.0;
        let is_busy = self.lanes.values().any(|lane| !lane.confirmed && lane.in_flight > 0);
        let is_named = !gauge.name.is_empty() && wait.is_some_and(|wait| wait > 0.0);
        (is_long || is_named || (is_claimed && has_permit))
            && !is_busy
            && self.lanes.values().filter(shares).count() < SHARED_BY
    }

    /// The gauge that a report describes, linked to the flight's route and charged for it.
    pub(super) fn gauge_for(
        &mut self,
        flight: &mut Flight,
        report: &QuotaReport,
        now: f64,
        refused: bool,
    ) -> Option<u32> {
        let lane = &self.lanes[&flight.route];
        let remaining = report.remaining?;
        let is_kin = |gauge: &Gauge| gauge.name == report.name && gauge.unit == report.unit;
        let is_same = |id: &u32| {
            let gauge = &self.gauges[id].gauge;
            is_kin(gauge) && gauge.limit == report.limit && gauge.has_window(report.window)
        };
        let mut linked = lane.links.iter().map(|link| link.gauge);
        let known = match lane.confirmed {
            true => linked.find(is_same).or_else(|| self.gauges.keys().copied().find(is_same)),
            false => {
                let fits = |id: &u32| !self.gauges[id].gauge.contradicts(remaining, flight.sent);
                self.gauges.keys().copied().filter(is_same).find(fits)
            }
        };
        let is_linked = |id: u32| lane.links.iter().any(|link| link.gauge == id);
        if let Some(id) = known.filter(|id| is_linked(*id)) {
            return Some(id);
        }

        let supersedes = |link: &Link| {
            let class = &self.gauges[&link.gauge];
            is_kin(&class.gauge)
                && class.created_at > flight.sent
                && class.gauge.credit() < remaining
        };
        // A refusal may describe a limit that successes never mention, with no way to follow it.
        let unusable = report.limit == Some(0.0)
            || (refused && report.name.is_empty() && lane.links.is_empty());
        if unusable || lane.links.len() >= MOST_LINKS || lane.links.iter().any(supersedes) {
            return None;
        }
        let id = known.unwrap_or_else(|| self.add_gauge(report, now));
        self.link(flight, id, report, remaining);
        Some(id)
    }

    fn add_gauge(&mut self, report: &QuotaReport, now: f64) -> u32 {
        self.next_gauge = self.next_gauge.wrapping_add(1);
        let class = Class {
            gauge: Gauge::new(report),
            pause: Pause::default(),
            created_at: now,
            on_success: false,
        };
        self.gauges.insert(self.next_gauge, class);
        self.next_gauge
    }

    /// Links the flight's route to a gauge, and with it every route not yet heard from that has
    /// no links. Whatever is in flight on them is charged.
    fn link(&mut self, flight: &mut Flight, id: u32, report: &QuotaReport, remaining: f64) {
        let Some(class) = self.gauges.get_mut(&id) else {
            return;
        };
        let by_use = !class.gauge.counts_requests();
        let spent = report.cost.or(report.limit.map(|limit| limit - remaining));
        let price = CostEstimate::new(by_use, spent, flight.cost.unwrap_or(1.0));
        for (route, lane) in &mut self.lanes {
            let borrows = !lane.confirmed && lane.links.iter().all(|link| link.gauge != id);
            if *route != flight.route && !(borrows && lane.links.len() < MOST_LINKS) {
                continue;
            }
            let link = Link { gauge: id, price: price.clone(), unreported: 0 };
            let takes_cost = lane.takes_cost(&link);
            lane.links.push(link);
            let flights =
                self.flights.values_mut().chain(self.lent.values_mut()).chain([&mut *flight]);
            for other in flights.filter(|other| other.route == *route) {
                if other.charges.iter().all(|(gauge, _)| *gauge != id) {
                    let cost = price.of(other.cost.filter(|_| takes_cost));
                    other.charges.push((id, class.gauge.adopt(cost)));
                }
            }
        }
    }

    /// Unlinks the gauges that a success on this route shows not to apply.
    pub(super) fn prune_links(&mut self, flight: &Flight, reported: &[u32]) {
        let Some(lane) = self.lanes.get_mut(&flight.route) else {
            return;
        };
        let (before, was_guess) = (lane.links.len(), !lane.confirmed);
        lane.confirmed = true;
        lane.links.retain_mut(|link| {
            if reported.contains(&link.gauge) {
                link.unreported = 0;
                return true;
            }
            let class = &self.gauges[&link.gauge];
            let is_replaced = reported.iter().any(|id| {
                let other = &self.gauges[id].gauge;
                other.name == class.gauge.name && other.unit == class.gauge.unit
            });
            // Caches and error pages drop headers, so one silence proves little.
            link.unreported += 1;
            let is_gone = was_guess || !class.on_success || link.unreported >= 8;
            let is_newer = class.created_at > flight.sent;
            is_newer || !(is_replaced || is_gone)
        });
        if lane.links.len() < before {
            self.drop_unlinked_gauges();
        }
    }

    fn drop_unlinked_gauges(&mut self) {
        let links = || self.lanes.values().flat_map(|lane| &lane.links);
        self.gauges.retain(|id, _| links().any(|link| link.gauge == *id));
    }
}
