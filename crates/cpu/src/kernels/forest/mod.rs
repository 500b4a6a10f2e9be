//! Sums over decision trees, walked eight at a time without a branch.
//!
//! Features become unsigned *keys* that sort as the floats do, and every test becomes `key >
//! threshold`, whose outcome is added to the position of the first of two adjacent children. A row
//! has one key that is always zero, then its features with NaN as the least key, then, if some
//! branch needs them, its features again with NaN as the greatest. A leaf tests the zero key and is
//! its own first child, so a walk that has ended stays put, and its threshold is free to hold its vote.

mod build;
mod float;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use self::float::Float;
use self::float::Word;
use crate::buffer::{Buffer, view_mut};
use crate::simd::{InstructionSet, Simd, dispatch};
use crate::team::{Shared, Team, cut};

/// Trees that are walked together, so that their loads overlap.
const TREES: usize = 8;

/// Steps that are taken before it is worth asking whether every walk has ended.
const BLIND_STEPS: usize = 10;

/// The keys of the rows that are scored together take half of an L1 cache.
const KEY_BYTES: usize = 16 << 10;

/// With fewer rows, a thread would spend its time on bringing the trees into its cache.
const MIN_PART_ROWS: usize = 4;

/// Roughly what one step down one tree takes.
const STEP_CYCLES: usize = 3;

/// A threshold and a link.
///
/// A leaf's threshold is the bits of its only vote, or else the position of its first. A link is
/// the first child's position in the group, above the position of the key.
type Node<T> = [<T as Float>::Word; 2];

/// Trees that vote for the same targets. Their nodes start with [`TREES`] roots.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Group {
    first_node: usize,
    trees: usize,
    depth: usize,
    first_target: usize,
    targets: usize,
}

pub struct Forest<T: Float> {
    nodes: Buffer<Node<T>>,
    groups: Buffer<Group>,
    votes: Buffer<T>,
    base: Buffer<T>,
    features: usize,
    /// Keys in a row.
    keys: usize,
    key_bits: u32,
    /// Roughly what one row takes.
    row_cycles: usize,
}

impl<T: Float> Forest<T> {
    /// The scratch that each thread needs.
    pub fn scratch_bytes(&self) -> usize {
        KEY_BYTES.next_multiple_of(self.keys * size_of::<T>())
    }

    /// Scores every row of `input`. Each thread of the team takes some of the rows.
    pub fn run(
        &self,
        set: InstructionSet,
        team: Team,
        input: &[T],
        scores: &mut [T],
        scratch: &mut [u8],
        cancelled: &AtomicBool,
    ) {
        let (rows, targets) = (input.len() / self.features, self.base.len());
        let parts = team.parts(rows.saturating_mul(self.row_cycles));
        let parts = parts.min(rows.div_ceil(MIN_PART_ROWS));
        if parts == 1 {
            return self.score(set, input, scores, view_mut(scratch), cancelled);
        }

        let scores = Shared::from(scores);
        team.each_with(parts, scratch, |part, scratch| {
            let Range { start, end } = cut(rows, 1, parts, part);
            let input = &input[start * self.features..end * self.features];
            // SAFETY: each part has rows of its own.
            let scores = unsafe { scores.part(start * targets..end * targets) };
            self.score(set, input, scores, view_mut(scratch), cancelled);
        });
    }

    /// A group takes all rows that `keys` has room for while it is in the cache.
    fn score(
        &self,
        set: InstructionSet,
        input: &[T],
        scores: &mut [T],
        keys: &mut [T::Word],
        cancelled: &AtomicBool,
    ) {
        let (rows, targets) = (
            KEY_BYTES.div_ceil(self.keys * size_of::<T>()),
            self.base.len(),
        );
        dispatch!(set, |simd| for (input, scores) in input
            .chunks(rows * self.features)
            .zip(scores.chunks_mut(rows * targets))
        {
            for (features, keys) in input.chunks(self.features).zip(keys.chunks_mut(self.keys)) {
                write_keys(features, keys);
            }
            scores.fill(T::default());
            for group in self.groups.iter() {
                if cancelled.load(Ordering::Relaxed) {
                    return;
                }
                for (scores, keys) in scores.chunks_mut(targets).zip(keys.chunks(self.keys)) {
                    let leaves = self.walk(group, keys);
                    self.vote(
                        simd,
                        group,
                        leaves,
                        &mut scores[group.first_target..][..group.targets],
                    );
                }
            }
            for scores in scores.chunks_mut(targets) {
                for (score, &base) in scores.iter_mut().zip(self.base.iter()) {
                    *score = *score + base;
                }
            }
        });
    }

    /// The threshold of the leaf that each tree leads to.
    #[inline(always)]
    fn walk(&self, group: &Group, keys: &[T::Word]) -> [T::Word; TREES] {
        assert!(keys.len() >= self.keys);
        let nodes = &self.nodes[group.first_node..];
        let (shift, mask) = (self.key_bits, !(u32::MAX << self.key_bits));
        // SAFETY: a position is that of a root or a child, which the builder wrote within the nodes.
        let node = |position: u32| unsafe { nodes.get_unchecked(position as usize) };

        let mut positions = [0, 1, 2, 3, 4, 5, 6, 7];
        let mut steps = group.depth.min(BLIND_STEPS);
        loop {
            for _ in 0..steps {
                for position in &mut positions {
                    let [threshold, link] = node(*position);
                    // SAFETY: the builder links only to keys that a row has.
                    let key = unsafe { keys.get_unchecked((link.low() & mask) as usize) };
                    *position = (link.low() >> shift) + u32::from(key > threshold);
                }
            }
            if group.depth <= BLIND_STEPS
                || positions
                    .iter()
                    .fold(0, |links, &position| links | node(position)[1].low())
                    & mask
                    == 0
            {
                break;
            }
            steps = 2;
        }
        let mut leaves = [0.into(); TREES];
        for (leaf, position) in leaves.iter_mut().zip(positions) {
            *leaf = node(position)[0];
        }
        leaves
    }

    /// Adds the votes in the order of the trees, as ties between classes depend on the rounding.
    #[inline(always)]
    fn vote<S: Simd>(&self, simd: S, group: &Group, leaves: [T::Word; TREES], scores: &mut [T]) {
        if let [score] = scores {
            // The trees that fill a short group vote zero.
            *score = leaves
                .into_iter()
                .fold(*score, |sum, vote| sum + T::from_bits(vote));
            return;
        }
        T::add_votes(simd, &self.votes, &leaves[..group.trees], scores);
    }
}

#[inline(always)]
fn write_keys<T: Float>(features: &[T], keys: &mut [T::Word]) {
    keys[0] = 0.into();
    let nans = [0.into(), T::Word::MAX];
    for (keys, nan) in keys[1..].chunks_mut(features.len()).zip(nans) {
        for (slot, &feature) in keys.iter_mut().zip(features) {
            *slot = if feature.is_nan() { nan } else { feature.key() };
        }
    }
}
