//! Packs groups into passes. That is bin packing and graph colouring at once, so it is NP-hard.

use std::cmp::Reverse;

use microtome_abi::metrics::Group;

use crate::conflict::admit;

/// For up to this many groups, [`plan`] finds the fewest passes that there can be.
pub const EXACT_GROUPS: usize = 16;

/// How often the greedy packing is redone.
const REPACKINGS: usize = 8;

/// Positions in a list of groups.
type Pass = Vec<usize>;

/// Splits `groups` into passes that are free of conflict, as positions in `groups`. Each pass is in
/// order, and so are the passes, by their first group. Every group must fit a pass on its own.
pub fn plan(groups: &[&Group]) -> Vec<Pass> {
    let mut passes = if groups.len() <= EXACT_GROUPS {
        exact(groups)
    } else {
        greedy(groups)
    };

    passes.iter_mut().for_each(|pass| pass.sort_unstable());
    passes.sort_unstable();
    passes
}

/// Dynamic programming over sets of groups, each a bit mask.
fn exact(groups: &[&Group]) -> Vec<Pass> {
    let members = |set: usize| (0..groups.len()).filter(move |group| set >> group & 1 == 1);
    let everything = (1 << groups.len()) - 1;

    // For each set: how many passes it needs, and the pass of its first group.
    let mut best = vec![(0_u8, 0); everything + 1];
    for set in 1..=everything {
        let first = set.trailing_zeros() as usize;
        let others = set & (set - 1);
        let (without_first, _) = best[others];

        if without_first <= 1 {
            let pass: Vec<_> = members(others).map(|group| groups[group]).collect();
            if admit(&pass, groups[first]).is_ok() {
                best[set] = (1, set);
                continue;
            }
        }

        // The first group needs a pass of its own, unless it can share one with a subset of the
        // others whose removal saves the rest a pass. The loop tries every proper subset.
        best[set] = (without_first + 1, 1 << first);
        let mut subset = others & others.wrapping_sub(1);
        while subset != 0 {
            let pass = subset | 1 << first;
            if best[pass].0 == 1 && best[set ^ pass].0 < without_first {
                best[set] = (without_first, pass);
                break;
            }
            subset = others & (subset - 1);
        }
    }

    let mut passes = Vec::new();
    let mut left = everything;
    while left != 0 {
        let (_, pass) = best[left];
        passes.push(members(pass).collect());
        left ^= pass;
    }
    passes
}

/// First fit, starting with the groups that have the most conflicts. Packing the passes again in
/// another order never adds a pass, and often saves one.
fn greedy(groups: &[&Group]) -> Vec<Pass> {
    let difficulty = |group: &Group| {
        let conflicts = groups
            .iter()
            .filter(|other| admit(&[other], group).is_err());
        let size: u64 = group.occupies.iter().map(|it| u64::from(it.amount)).sum();
        (conflicts.count(), size)
    };
    let mut order: Vec<_> = (0..groups.len()).collect();
    order.sort_by_cached_key(|&position| Reverse(difficulty(groups[position])));

    let mut passes = first_fit(groups, order);
    for round in 0..REPACKINGS {
        if round % 2 == 0 {
            passes.reverse();
        } else {
            passes.sort_by_key(|pass| Reverse(pass.len()));
        }
        passes = first_fit(groups, passes.concat());
    }
    passes
}

fn first_fit(groups: &[&Group], order: Vec<usize>) -> Vec<Pass> {
    let mut passes: Vec<(Pass, Vec<&Group>)> = Vec::new();
    for position in order {
        let group = groups[position];
        match passes
            .iter_mut()
            .find(|(_, pass)| admit(pass, group).is_ok())
        {
            Some((positions, pass)) => {
                positions.push(position);
                pass.push(group);
            }
            None => passes.push((vec![position], vec![group])),
        }
    }
    passes.into_iter().map(|(positions, _)| positions).collect()
}
