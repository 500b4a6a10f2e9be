//! Which of a card's groups of SMs are in use, and who wants more. Nobody waits for another here.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use microtome_engine::lending::{Bid, deal};
use microtome_os::clock::monotonic_nanoseconds;

use super::MILLISECOND;

/// How long a group has been unused before it is lent. A busy tenant's next op comes sooner.
const GRACE: u64 = MILLISECOND / 5;
/// A bid lasts this long, and only while its slice's own groups are in use.
const BID_LIFE: u64 = 50 * MILLISECOND;

/// A bit for each group. Those beyond the bits are never lent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupSet(pub u64);

impl GroupSet {
    pub(crate) const MAX_GROUPS: usize = u64::BITS as usize;

    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        (0..Self::MAX_GROUPS).filter(move |group| self.0 >> group & 1 == 1)
    }

    pub(crate) fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }
}

impl FromIterator<usize> for GroupSet {
    fn from_iter<I: IntoIterator<Item = usize>>(groups: I) -> Self {
        let groups = groups.into_iter().filter(|&group| group < Self::MAX_GROUPS);
        Self(groups.fold(0, |set, group| set | 1 << group))
    }
}

pub(crate) struct GroupTable(Box<[Group]>);

#[derive(Default)]
#[repr(align(64))]
struct Group {
    users: AtomicU32,
    idle_from: AtomicU64,
    /// A slice's bid is kept with the first of its groups.
    bid_until: AtomicU64,
    priority: AtomicI32,
}

/// Keeps borrowers off some groups until it is dropped. A fixed slice holds one for good.
pub(crate) struct InUse(Arc<GroupTable>, GroupSet);

impl Group {
    fn is_idle(&self, now: u64) -> bool {
        self.users.load(Acquire) == 0 && self.idle_from.load(Relaxed) <= now
    }
}

impl GroupTable {
    pub(crate) fn new(groups: usize) -> Arc<Self> {
        let groups = 0..groups.min(GroupSet::MAX_GROUPS);
        Arc::new(Self(groups.map(|_| Group::default()).collect()))
    }

    pub(crate) fn mark(self: &Arc<Self>, groups: GroupSet) -> InUse {
        (groups.iter()).for_each(|group| _ = self.0[group].users.fetch_add(1, Relaxed));
        InUse(self.clone(), groups)
    }

    /// How long ago a slice's work ended, which is zero while it has some.
    pub(super) fn idle_time(&self, own: GroupSet, now: u64) -> u64 {
        let first = own.iter().next().map(|group| &self.0[group]);
        let unused = first.filter(|group| group.users.load(Acquire) == 0);
        unused.map_or(0, |group| {
            (now + GRACE).saturating_sub(group.idle_from.load(Relaxed))
        })
    }

    /// Bids for the slice of the `own` groups, and returns those and the idle ones that fall to it.
    /// `bids` is working memory.
    pub(super) fn bid(
        &self,
        own: GroupSet,
        priority: i32,
        now: u64,
        bids: &mut Vec<Bid>,
    ) -> GroupSet {
        let Some(first) = own.iter().next() else {
            return own;
        };
        self.0[first].priority.store(priority, Relaxed);
        self.0[first].bid_until.store(now + BID_LIFE, Relaxed);

        let groups = || self.0.iter().enumerate();
        let bidders =
            groups().filter(|(_, it)| now < it.bid_until.load(Relaxed) && !it.is_idle(now));
        bids.clear();
        bids.extend(bidders.map(|(vf, group)| Bid {
            vf,
            priority: group.priority.load(Relaxed),
            wanted: usize::MAX,
        }));
        let idle = groups().filter_map(|(position, it)| it.is_idle(now).then_some(position));
        // The claims do not go round, since each new set of groups needs a context.
        let dealt = deal(bids, idle, 0, |_, _| true).filter(|&(_, vf)| vf == first);
        own.iter().chain(dealt.map(|(group, _)| group)).collect()
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let idle_from = monotonic_nanoseconds() + GRACE;
        for group in self.1.iter().map(|group| &self.0.0[group]) {
            group.idle_from.store(idle_from, Relaxed);
            group.users.fetch_sub(1, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLICES: [GroupSet; 3] = [GroupSet(0b01), GroupSet(0b10), GroupSet(0b1100)];

    fn groups(table: &GroupTable, slice: usize, priority: i32, now: u64) -> Vec<usize> {
        Vec::from_iter(
            table
                .bid(SLICES[slice], priority, now, &mut Vec::new())
                .iter(),
        )
    }

    #[test]
    fn a_group_is_lent_only_while_its_owner_has_no_work() {
        let (table, later) = (GroupTable::new(6), || monotonic_nanoseconds() + GRACE);
        let _busy = table.mark(SLICES[0]);
        assert_eq!(groups(&table, 0, 0, later()), [0, 1, 2, 3, 4, 5]);

        let (owner, before) = (table.mark(SLICES[2]), monotonic_nanoseconds());
        assert_eq!(groups(&table, 0, 0, later()), [0, 1, 4, 5]);
        drop(owner);
        assert_eq!(groups(&table, 0, 0, before), [0, 1, 4, 5]);
        assert_eq!(groups(&table, 0, 0, later()), [0, 1, 2, 3, 4, 5]);
    }

    #[test]
    fn equals_divide_what_is_idle_and_a_higher_priority_takes_it_until_its_bid_lapses() {
        let (table, now) = (GroupTable::new(6), monotonic_nanoseconds());
        let _busy = [0, 1].map(|slice| table.mark(SLICES[slice]));
        groups(&table, 0, 0, now);

        assert_eq!(groups(&table, 1, 0, now), [1, 3, 5]);
        assert_eq!(groups(&table, 0, 0, now), [0, 2, 4]);
        assert_eq!(groups(&table, 1, 1, now), [1, 2, 3, 4, 5]);
        assert_eq!(groups(&table, 0, 0, now), [0]);
        assert_eq!(groups(&table, 0, 0, now + BID_LIFE), [0, 2, 3, 4, 5]);
    }
}
