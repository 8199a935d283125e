//! Whose turn it is. A process can take tickets only for itself, so to be fair it takes one only
//! if the quota would still have it after those who come first had taken theirs.

use minicbor::{Decode, Encode};

use super::state::SharedState;
use crate::quantity::Time;
use crate::quota::LimitId;
use crate::{PermitRequest, Priority, Reserve, Settings};

/// A process that is behind may catch up by this many permits, so nobody saves up turns by idling.
const MAX_LAG: u64 = 24;
/// A lower priority takes its permits several at a time, and this many of them are made up for.
const MAX_LAG_BEHIND_LOWER: u64 = 8;

/// A process that has requests waiting, or is about to have.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(super) struct Waiter {
    #[n(0)]
    pub(super) priority: Priority,
    /// Its turns are kept until then.
    #[n(1)]
    pub(super) until: Time,
    /// The limit that holds it, unless it waits for a slot.
    #[n(2)]
    pub(super) limit: Option<LimitId>,
}

/// The processes that compete with this one for a request's limits.
pub(super) struct Rivals {
    /// Each one's position and stride, and whether it wins a tie.
    others: Vec<(u64, u64, bool)>,
    pub(super) position: u64,
    stride: u64,
}

impl Rivals {
    pub(super) fn of(
        state: &SharedState,
        me: u32,
        now: Time,
        request: &PermitRequest,
        settings: &Settings,
    ) -> Self {
        let rivals: Vec<_> = state
            .leases
            .iter()
            .filter(|(id, _)| **id != me)
            .filter_map(|(id, lease)| {
                let waiter = lease.waiter.filter(|waiter| now < waiter.until)?;
                // One that keeps a reserve of its own may never take what is left for it.
                let reserve =
                    lease.terms.as_ref().map_or(Reserve::default(), |terms| terms.reserve);
                let would_take = reserve == Reserve::default() || reserve == settings.reserve;
                let competes =
                    waiter.limit.is_none_or(|limit| state.quota.draws_on(request, limit, settings));
                (would_take && competes).then_some((*id, lease.position, waiter.priority))
            })
            .collect();
        let mut counts = [0; 3];
        rivals
            .iter()
            .map(|rival| rival.2)
            .chain([request.priority])
            .for_each(|it| counts[it as usize] += 1);
        // The processes at one priority share its part between them.
        let stride = |priority: Priority| {
            priority.stride(counts.map(|count| count > 0)) * counts[priority as usize]
        };
        let own = state.leases[&me].position;
        let front = rivals.iter().map(|rival| rival.1).fold(own, u64::max);
        let longest = rivals.iter().map(|it| stride(it.2)).fold(stride(request.priority), u64::max);
        let levelled = |position: u64, priority| {
            let lag = (MAX_LAG * stride(priority)).max(MAX_LAG_BEHIND_LOWER * longest);
            position.max(front.saturating_sub(lag))
        };
        Self {
            others: rivals
                .iter()
                .map(|&(id, at, priority)| (levelled(at, priority), stride(priority), id < me))
                .collect(),
            position: levelled(own, request.priority),
            stride: stride(request.priority),
        }
    }

    /// How many permits the others get before this process's next.
    pub(super) fn ahead(&self) -> u32 {
        let before = |&(position, stride, wins_tie): &(u64, u64, bool)| {
            (self.position + u64::from(wins_tie)).saturating_sub(position).div_ceil(stride)
        };
        self.others.iter().map(before).sum::<u64>().min(u16::MAX.into()) as u32
    }

    /// Counts a permit that this process took. Alone, it keeps its place for when others come.
    pub(super) fn on_served(&mut self) {
        self.position += self.stride;
    }
}
