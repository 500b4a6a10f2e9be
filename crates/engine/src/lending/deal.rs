//! Divides what is idle among those who bid for it.

use std::cmp::Reverse;

use microtome_abi::to_usize;

use super::MILLISECOND;

/// Borrowers of one priority pass their cores on this often, so that a remainder goes round.
const TURN: u64 = 100 * MILLISECOND;

/// A VF's wish to borrow.
pub struct Bid {
    /// Any number that is the VF's alone, and the same for every borrower.
    pub vf: usize,
    /// The highest comes first.
    pub priority: i32,
    /// The most positions that it takes.
    pub wanted: usize,
}

/// Each of the `idle` positions that some bidder takes, with that bidder.
///
/// A higher priority is served first, and equals alternate. Who has first claim on a position does
/// not depend on which others are idle, so an owner that wakes moves no other core. The claims
/// go round with `now`, which is in nanoseconds.
pub fn deal(
    bids: &mut Vec<Bid>,
    idle: impl Iterator<Item = usize>,
    now: u64,
    may_borrow: impl Fn(usize, usize) -> bool,
) -> impl Iterator<Item = (usize, usize)> {
    bids.retain(|bid| bid.wanted > 0);
    bids.sort_unstable_by_key(|bid| (Reverse(bid.priority), bid.vf));
    let turn = to_usize(now / TURN);

    idle.filter_map(move |position| {
        let mut ranks = bids.chunk_by_mut(|a, b| a.priority == b.priority);
        ranks.find_map(|equals| {
            let (behind, ahead) = equals.split_at_mut((position + turn) % equals.len());
            let mut in_turn = ahead.iter_mut().chain(behind);
            let bid = in_turn.find(|bid| bid.wanted > 0 && may_borrow(bid.vf, position))?;
            bid.wanted -= 1;
            Some((position, bid.vf))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `cores` each bid of a priority and a number gets.
    fn shares<const N: usize>(bids: [(i32, usize); N], cores: usize, now: u64) -> [usize; N] {
        let bid = |(vf, (priority, wanted))| Bid {
            vf,
            priority,
            wanted,
        };
        let mut bids = Vec::from_iter(bids.into_iter().enumerate().map(bid));
        let mut shares = [0; N];
        deal(&mut bids, 0..cores, now, |_, _| true).for_each(|(_, vf)| shares[vf] += 1);
        shares
    }

    #[test]
    fn a_higher_priority_takes_what_it_can_use_and_equals_share_the_rest() {
        assert_eq!(shares([(0, 99), (1, 99)], 8, 0), [0, 8]);
        assert_eq!(
            shares([(0, 99), (1, 2), (0, 99), (-1, 99)], 8, 0),
            [3, 2, 3, 0]
        );
        assert_eq!(shares([(0, 1), (0, 99), (5, 0)], 8, 0), [1, 7, 0]);
    }

    #[test]
    fn bidding_for_more_than_there_is_takes_nothing_from_an_equal() {
        assert_eq!(shares([(0, usize::MAX), (0, 4)], 8, 0), [4, 4]);
    }

    #[test]
    fn a_core_that_is_left_over_goes_round() {
        let turns = [0, 1].map(|turn| shares([(0, 9), (0, 9)], 1, turn * TURN));
        assert_eq!(turns, [[1, 0], [0, 1]]);
    }
}
