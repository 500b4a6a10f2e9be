//! An elastic slice's widths: which to make, and which to use now.

use std::sync::Arc;

use microtome_engine::counters::Counters;
use microtome_engine::lending::Bid;
use microtome_os::clock::{self, monotonic_nanoseconds};

use super::{GroupSet, GroupTable, MILLISECOND};
use crate::Card;
use crate::nvidia::driver::Context;

/// A slice bids once it has lately been at work for this much longer than it has been idle.
const MIN_LOAD: u64 = 2 * MILLISECOND;
/// How much of that it remembers, so that a slice which has gone quiet soon stops bidding.
const MAX_LOAD: u64 = 10 * MILLISECOND;
/// A width is made of the groups that a slice was dealt for three quarters of such a time.
const WINDOW: u64 = 20 * MILLISECOND;
/// Making or destroying a context holds up the neighbours' launches, so there are few.
const MAX_WIDTHS: usize = 8;
/// How long a width must have gone unused before a new one may take its place.
const IDLE_LIFE: u64 = 2000 * MILLISECOND;

/// A context of a slice's own groups and some borrowed ones.
pub(crate) struct Width {
    pub context: Arc<Context>,
    pub sms: usize,
    groups: GroupSet,
}

pub(crate) struct Borrower {
    pub priority: i32,
    counters: Arc<Counters>,
    load: Load,
    /// Each with the time of its last use.
    widths: Vec<(Arc<Width>, u64)>,
    window: Window,
    /// The tick up to which borrowed time has been counted.
    counted_until: u64,
    /// Working memory.
    bids: Vec<Bid>,
}

/// How much longer a slice has been at work than idle, of late.
struct Load {
    excess: u64,
    as_of: u64,
}

impl Load {
    /// Takes in the time up to `now`, which ended with so much `idle` time. Returns whether to borrow.
    fn add(&mut self, idle: u64, now: u64) -> bool {
        let busy = (now - std::mem::replace(&mut self.as_of, now)).saturating_sub(idle);
        self.excess = (self.excess + busy).saturating_sub(idle).min(MAX_LOAD);
        self.excess >= MIN_LOAD
    }
}

/// For how long each group has been dealt lately.
struct Window {
    start: u64,
    last: u64,
    dealt: [u64; GroupSet::MAX_GROUPS],
}

impl Window {
    fn new(now: u64) -> Self {
        Self {
            start: now,
            last: now,
            dealt: [0; GroupSet::MAX_GROUPS],
        }
    }

    /// When the window is over, it returns the groups that were dealt for most of it, and starts anew.
    fn add(&mut self, dealt: GroupSet, now: u64) -> Option<GroupSet> {
        let passed = now - std::mem::replace(&mut self.last, now);
        dealt.iter().for_each(|group| self.dealt[group] += passed);
        let length = Some(now - self.start).filter(|&length| length >= WINDOW)?;
        let times = std::mem::replace(self, Self::new(now)).dealt;
        Some(
            (0..times.len())
                .filter(|&group| 4 * times[group] >= 3 * length)
                .collect(),
        )
    }
}

impl Borrower {
    pub(crate) fn new(priority: i32, counters: Arc<Counters>) -> Self {
        let now = monotonic_nanoseconds();
        Self {
            priority,
            counters,
            load: Load {
                excess: 0,
                as_of: now,
            },
            widths: Vec::new(),
            window: Window::new(now),
            counted_until: 0,
            bids: Vec::new(),
        }
    }

    /// Call it before the `own` groups are marked for a batch. Returns whether they are busy
    /// enough to borrow.
    pub(crate) fn begin_batch(&mut self, table: &GroupTable, own: GroupSet) -> bool {
        let now = monotonic_nanoseconds();
        let is_busy = self.load.add(table.idle_time(own, now), now);
        if !is_busy {
            self.window = Window::new(now);
        }
        is_busy
    }

    /// Bids, and returns the largest width that may be used for a piece that starts now.
    pub(crate) fn choose(&mut self, card: &Card, own: GroupSet) -> Option<Arc<Width>> {
        let bid = |this: &mut Self, now| card.table.bid(own, this.priority, now, &mut this.bids);
        let now = monotonic_nanoseconds();
        let mut dealt = bid(self, now);
        if let Some(usual) = self.window.add(dealt, now)
            && self.add_width(card, own, usual, now)
        {
            // That took some time.
            dealt = bid(self, monotonic_nanoseconds());
        }

        let (width, last_use) = self.largest_within(own, dealt)?;
        *last_use = now;
        Some(width.clone())
    }

    fn largest_within(
        &mut self,
        own: GroupSet,
        groups: GroupSet,
    ) -> Option<&mut (Arc<Width>, u64)> {
        let fits = |width: &Width| groups.contains(width.groups) && width.groups.contains(own);
        let fitting = self.widths.iter_mut().filter(|(width, _)| fits(width));
        fitting.max_by_key(|(width, _)| width.sms)
    }

    /// Makes a width of `groups` if that has a quarter more than any there is. Returns whether it tried.
    fn add_width(&mut self, card: &Card, own: GroupSet, groups: GroupSet, now: u64) -> bool {
        let best = self.largest_within(own, groups);
        let best = best.map_or(own, |(width, _)| width.groups).count();
        if !groups.contains(own) || 4 * groups.count() < 5 * best.max(1) {
            return false;
        }
        if self.widths.len() == MAX_WIDTHS {
            self.widths
                .retain(|&(_, last_use)| now < last_use + IDLE_LIFE);
        }
        let has_room = self.widths.len() < MAX_WIDTHS;
        // A context that the driver refuses is only something that cannot be borrowed.
        if has_room && let Ok((context, sms)) = card.overlapping_context(groups) {
            let context = Arc::new(context);
            self.widths.push((
                Arc::new(Width {
                    context,
                    sms,
                    groups,
                }),
                now,
            ));
        }
        has_room
    }

    /// Counts a piece that ran on `sms` borrowed SMs from the tick `start` until now.
    pub(crate) fn count(&mut self, sms: usize, start: u64) {
        // Two lanes that overlap have borrowed the same SMs.
        let now = clock::now();
        let start = start.max(std::mem::replace(&mut self.counted_until, now));
        self.counters
            .count_borrowed(now.saturating_sub(start) * sms as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_that_pauses_between_its_bursts_borrows_and_one_that_mostly_waits_does_not() {
        let borrows = |busy: u64, idle: u64| {
            let mut load = Load {
                excess: 0,
                as_of: 0,
            };
            let starts = (1..=20).map(|burst| load.add(idle, burst * (busy + idle)));
            starts.skip(10).filter(|&borrows| borrows).count()
        };

        assert_eq!(borrows(3 * MILLISECOND, MILLISECOND), 10);
        assert_eq!(borrows(MILLISECOND, 2 * MILLISECOND), 0);
    }

    #[test]
    fn a_width_keeps_the_groups_of_an_owner_that_wakes_now_and_then_but_not_those_of_a_busy_one() {
        let mut window = Window::new(0);
        let dealt = |step: u64| GroupSet(0b1 | u64::from(step != 5) << 1 | (step % 2) << 2);
        let usual = (1..=10).map(|step| window.add(dealt(step), step * WINDOW / 10));

        assert_eq!(Vec::from_iter(usual.flatten()), [GroupSet(0b11)]);
    }
}
