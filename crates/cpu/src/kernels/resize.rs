//! Makes each entry along an axis a weighted sum of a few entries of the input.

use std::slice::ChunksExact;

use microtome_compiler::ir::Stretch;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::simd::{InstructionSet, dispatch};
use crate::team::Team;

/// The first tap's entry where the output is the extrapolation value. It is past the end of any axis.
const OUTSIDE: u32 = u32::MAX;

/// How many lines of adjacent entries share a reading of the taps.
const LINES: usize = 4;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Tap {
    entry: u32,
    weight: f32,
}

/// Writes the taps of each entry of the output.
pub fn find_taps(set: InstructionSet, stretch: &Stretch, taps: &mut [Tap]) {
    dispatch!(set, |_simd| {
        for (position, taps) in taps.chunks_exact_mut(stretch.taps).enumerate() {
            let mut next = 0;
            let is_inside = stretch.visit_taps(position, |entry, weight| {
                let entry = u32::try_from(entry).unwrap_or(OUTSIDE);
                taps[next] = Tap { entry, weight };
                next += 1;
            });
            if !is_inside {
                taps[0].entry = OUTSIDE;
            }
        }
    });
}

/// The taps of each of the `to` entries of the output.
pub struct Table<'a> {
    pub taps: &'a [Tap],
    pub to: usize,
    pub extrapolation: f32,
}

impl Table<'_> {
    /// Resizes blocks of `from` entries, each of `inner` elements.
    pub fn apply(
        &self,
        (set, team): (InstructionSet, Team),
        [from, inner]: [usize; 2],
        input: &[f32],
        output: &mut [f32],
    ) {
        let (to, width) = (self.to, self.taps.len() / self.to);
        let cycles = output.len() * (1 + width) / if inner == 1 { 1 } else { 4 };
        team.pieces(output, inner, cycles, |range, mut output| {
            let (block, mut first) = (range.start / inner / to, range.start / inner % to);
            let mut input = &input[block * from * inner..];
            while !output.is_empty() {
                let is_grouped = inner == 1 && first == 0 && output.len() >= LINES * to;
                let blocks = if is_grouped { LINES } else { 1 };
                let (source, target);
                (source, input) = input.split_at(blocks * from * inner);
                (target, output) =
                    output.split_at_mut(output.len().min((blocks * to - first) * inner));

                let taps = &self.taps[std::mem::take(&mut first) * width..];
                dispatch!(set, |_simd| match width {
                    1 => self.blocks(taps, 1, [blocks, inner], source, target),
                    2 => self.blocks(taps, 2, [blocks, inner], source, target),
                    _ => self.blocks(taps, width, [blocks, inner], source, target),
                });
            }
        });
    }

    /// It is inlined so that the usual widths get loops of their own.
    #[inline(always)]
    fn blocks(
        &self,
        taps: &[Tap],
        width: usize,
        [blocks, inner]: [usize; 2],
        input: &[f32],
        output: &mut [f32],
    ) {
        let taps = taps.chunks_exact(width);
        match (blocks, inner) {
            (LINES, _) => self.lines::<LINES>(taps, input, output),
            (_, 1) => self.lines::<1>(taps, input, output),
            _ => self.runs(taps, inner, input, output),
        }
    }

    /// For entries of one element.
    #[inline(always)]
    fn lines<const COUNT: usize>(&self, taps: ChunksExact<Tap>, input: &[f32], output: &mut [f32]) {
        let (from, to) = (input.len() / COUNT, output.len() / COUNT);
        let sources: [_; COUNT] = std::array::from_fn(|line| &input[line * from..][..from]);
        let mut targets = output.chunks_exact_mut(to);
        let mut targets: [_; COUNT] =
            std::array::from_fn(|_| &mut targets.next().expect("it has COUNT lines")[..to]);

        for (position, taps) in (0..to).zip(taps) {
            let mut sums = [self.extrapolation; COUNT];
            if let Tap { entry, weight } = taps[0]
                && (entry as usize) < from
            {
                for line in 0..COUNT {
                    sums[line] = sources[line][entry as usize] * weight;
                }
                for &Tap { entry, weight } in &taps[1..] {
                    for line in 0..COUNT {
                        sums[line] += sources[line][entry as usize] * weight;
                    }
                }
            }
            for (target, sum) in targets.iter_mut().zip(sums) {
                target[position] = sum;
            }
        }
    }

    /// For entries of `inner` elements. Each sweep takes two taps.
    #[inline(always)]
    fn runs(&self, taps: ChunksExact<Tap>, inner: usize, input: &[f32], output: &mut [f32]) {
        let run = |tap: Tap| (&input[tap.entry as usize * inner..][..inner], tap.weight);
        for (output, taps) in output.chunks_exact_mut(inner).zip(taps) {
            if taps[0].entry == OUTSIDE {
                output.fill(self.extrapolation);
                continue;
            }
            if let [only] = *taps {
                output.copy_from_slice(run(only).0);
            }
            for (index, &[first, second]) in taps.as_chunks().0.iter().enumerate() {
                let ((a, left), (b, right)) = (run(first), run(second));
                let terms = a.iter().zip(b).map(|(a, b)| a * left + b * right);
                match index {
                    0 => output.iter_mut().zip(terms).for_each(|(y, term)| *y = term),
                    _ => output
                        .iter_mut()
                        .zip(terms)
                        .for_each(|(y, term)| *y += term),
                }
            }
        }
    }
}
