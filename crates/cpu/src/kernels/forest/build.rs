//! Turns the graph's trees into nodes.

use std::ops::Range;

use microtome_compiler::ir::{self, Child, Test};
use microtome_compiler::{Budget, Error};

use super::{Float, Forest, Group, Node, STEP_CYCLES, TREES};
use crate::buffer::Buffer;

impl<T: Float> Forest<T> {
    /// `None` if the trees are too large for the nodes to address.
    pub fn new(
        source: &ir::Forest,
        features: usize,
        budget: &Budget,
    ) -> Result<Option<Self>, Error> {
        let needs_high = |branch: &ir::Branch| branch.nan_passes == (branch.test == Test::Equal);
        let keys = 1 + features
            * if source.branches.iter().any(needs_high) {
                2
            } else {
                1
            };
        let key_bits = keys.next_power_of_two().ilog2();

        // Votes for different targets commute, so trees with one target each are sorted by it.
        let mut order =
            Buffer::from_fn(source.trees.len(), budget, "an order of trees", |tree| tree)?;
        let single = source.trees.iter().all(|tree| tree.targets.len() == 1);
        if single {
            order.sort_unstable_by_key(|&tree| (source.trees[tree].targets.start, tree));
        }
        let alike =
            order.chunk_by(|&one, &other| source.trees[one].targets == source.trees[other].targets);
        let members = alike.flat_map(|trees| trees.chunks(TREES));

        let mut groups =
            Buffer::<Group>::zeroed(members.clone().count(), budget, "groups of trees")?;
        let count = groups.len() * TREES + source.branches.iter().map(descendants).sum::<usize>();
        let mut builder = Builder::<T> {
            source,
            features,
            key_bits,
            nodes: Buffer::zeroed(count, budget, "tree nodes")?,
            pending: Buffer::zeroed(source.branches.len(), budget, "tree nodes")?,
            children: Buffer::zeroed(source.branches.len(), budget, "tree nodes")?,
            pending_count: 0,
            first: 0,
            end: 0,
            inline_votes: false,
        };
        for (group, trees) in groups.iter_mut().zip(members) {
            match builder.group(trees) {
                Some(built) => *group = built,
                None => return Ok(None),
            }
        }

        let votes = if single { &[][..] } else { &source.votes };
        let steps = groups
            .iter()
            .map(|group| group.depth + group.targets.div_ceil(TREES));
        Ok(Some(Self {
            row_cycles: keys + steps.sum::<usize>() * TREES * STEP_CYCLES,
            nodes: builder.nodes,
            groups,
            votes: Buffer::from_fn(votes.len(), budget, "votes", |index| {
                T::exactly(votes[index])
            })?,
            base: Buffer::from_fn(source.base.len(), budget, "votes", |index| {
                T::exactly(source.base[index])
            })?,
            features,
            keys,
            key_bits,
        }))
    }
}

/// The nodes that a branch puts below its own. A test for equality is two comparisons.
fn descendants(branch: &ir::Branch) -> usize {
    match branch.test {
        Test::LessOrEqual => 2,
        Test::Equal => 4,
    }
}

/// Lays out one group after another, breadth first, so that the busiest nodes share cache lines.
struct Builder<'a, T: Float> {
    source: &'a ir::Forest,
    features: usize,
    key_bits: u32,
    nodes: Buffer<Node<T>>,
    /// The branches met so far, in that order.
    pending: Buffer<u32>,
    pending_count: usize,
    /// For each branch that was met, the position of its descendants, which is never zero.
    children: Buffer<u32>,
    /// Where the nodes of the current group start and end.
    first: usize,
    end: usize,
    inline_votes: bool,
}

impl<T: Float> Builder<'_, T> {
    fn group(&mut self, members: &[usize]) -> Option<Group> {
        let trees = members.iter().map(|&tree| &self.source.trees[tree]);
        let Range { start, end } = trees.clone().next()?.targets;
        (self.first, self.end) = (self.end, self.end + TREES);
        self.inline_votes = end - start == 1;

        let first_branch = self.pending_count;
        let mut next = first_branch;
        for root in self.first..self.first + TREES {
            self.link(root, 0.into(), 0, root)?;
        }
        for (root, tree) in (self.first..).zip(trees.clone()) {
            self.place(root, tree.root)?;
        }
        while next < self.pending_count {
            self.expand(self.pending[next] as usize)?;
            next += 1;
        }

        // A tree's depth counts a test for equality once.
        let mut branches = self.pending[first_branch..next].iter();
        let doubled =
            branches.any(|&branch| self.source.branches[branch as usize].test == Test::Equal);
        let depth = trees.map(|tree| tree.depth).max()? << u32::from(doubled);
        Some(Group {
            first_node: self.first,
            trees: members.len(),
            depth,
            first_target: start,
            targets: end - start,
        })
    }

    /// Writes the node for `child` at `position`. A branch with several parents has one set of descendants.
    fn place(&mut self, position: usize, child: Child) -> Option<()> {
        let index = match child {
            Child::Leaf(vote) if self.inline_votes => {
                return self.link(
                    position,
                    T::exactly(self.source.votes[vote as usize]).to_bits(),
                    0,
                    position,
                );
            }
            Child::Leaf(votes) => return self.link(position, votes.into(), 0, position),
            Child::Branch(index) => index,
        };
        let branch = &self.source.branches[index as usize];
        if self.children[index as usize] == 0 {
            self.children[index as usize] = self.end.try_into().ok()?;
            self.end += descendants(branch);
            self.pending[self.pending_count] = index;
            self.pending_count += 1;
        }

        let children = self.children[index as usize] as usize;
        match branch.test {
            Test::LessOrEqual => self.link(
                position,
                threshold::<T>(branch),
                self.key(branch, !branch.nan_passes)?,
                children,
            ),
            Test::Equal => self.link(
                position,
                threshold::<T>(branch) - 1.into(),
                self.key(branch, branch.nan_passes)?,
                children,
            ),
        }
    }

    fn expand(&mut self, index: usize) -> Option<()> {
        let (branch, mut children) = (&self.source.branches[index], self.children[index] as usize);
        if branch.test == Test::Equal {
            // What is below the threshold fails, and the rest is equal unless it is above.
            self.place(children, branch.fail)?;
            self.link(
                children + 1,
                threshold::<T>(branch),
                self.key(branch, false)?,
                children + 2,
            )?;
            children += 2;
        }
        self.place(children, branch.pass)?;
        self.place(children + 1, branch.fail)
    }

    /// The position in a row of the key that a branch tests.
    fn key(&self, branch: &ir::Branch, nan_is_greatest: bool) -> Option<usize> {
        let feature = branch.feature as usize;
        (feature < self.features)
            .then_some(1 + feature + usize::from(nan_is_greatest) * self.features)
    }

    fn link(
        &mut self,
        position: usize,
        threshold: T::Word,
        key: usize,
        child: usize,
    ) -> Option<()> {
        let child = child
            .checked_sub(self.first)?
            .checked_mul(1 << self.key_bits)?;
        self.nodes[position] = [threshold, u32::try_from(child | key).ok()?.into()];
        Some(())
    }
}

fn threshold<T: Float>(branch: &ir::Branch) -> T::Word {
    T::exactly(branch.threshold).key()
}
