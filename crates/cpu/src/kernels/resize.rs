//! Makes each entry along an axis a weighted sum of a few entries of the input.

use microtome_compiler::ir::Stretch;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::simd::{InstructionSet, dispatch};
use crate::team::Team;

/// The entry of a tap that reads the extrapolation value. It is past the end of any axis.
const OUTSIDE: u32 = u32::MAX;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Tap {
    entry: u32,
    weight: f32,
}

/// The taps of each entry of the output.
pub struct Table<'a> {
    taps: &'a [Tap],
    width: usize,
    extrapolation: f32,
}

impl<'a> Table<'a> {
    pub fn new(
        set: InstructionSet,
        stretch: &Stretch,
        extrapolation: f32,
        taps: &'a mut [Tap],
    ) -> Self {
        dispatch!(set, |_simd| {
            for (position, taps) in taps.chunks_exact_mut(stretch.taps).enumerate() {
                let mut next = 0;
                let is_inside = stretch.visit_taps(position, |entry, weight| {
                    let entry = u32::try_from(entry).unwrap_or(OUTSIDE);
                    taps[next] = Tap { entry, weight };
                    next += 1;
                });
                if !is_inside {
                    taps.fill(Tap {
                        entry: OUTSIDE,
                        weight: 0.0,
                    });
                }
            }
        });
        Self {
            taps,
            width: stretch.taps,
            extrapolation,
        }
    }

    /// Resizes blocks of `from` entries, each of `inner` elements.
    pub fn apply(
        &self,
        (set, team): (InstructionSet, Team),
        [from, inner]: [usize; 2],
        input: &[f32],
        output: &mut [f32],
    ) {
        let cycles = output.len() * (1 + self.width) / if inner == 1 { 1 } else { 4 };
        team.pieces(output, inner, cycles, |range, mut output| {
            let to = self.taps.len() / self.width;
            let (block, mut first) = (range.start / inner / to, range.start / inner % to);
            for input in input[block * from * inner..].chunks_exact(from * inner) {
                let part;
                (part, output) = output.split_at_mut(output.len().min((to - first) * inner));
                let taps = &self.taps[std::mem::take(&mut first) * self.width..];
                dispatch!(set, |_simd| match self.width {
                    1 => self.block::<1>(taps, inner, input, part),
                    2 => self.block::<2>(taps, inner, input, part),
                    4 => self.block::<4>(taps, inner, input, part),
                    _ => self.wide_block(taps, inner, input, part),
                });
                if output.is_empty() {
                    break;
                }
            }
        });
    }

    #[inline(always)]
    fn block<const TAPS: usize>(
        &self,
        taps: &[Tap],
        inner: usize,
        input: &[f32],
        output: &mut [f32],
    ) {
        let taps = taps.as_chunks::<TAPS>().0;
        if inner == 1 {
            for (y, taps) in output.iter_mut().zip(taps) {
                *y = match TAPS {
                    1 => input.get(taps[0].entry as usize).copied(),
                    _ => dot(taps, input),
                }
                .unwrap_or(self.extrapolation);
            }
            return;
        }

        for (output, taps) in output.chunks_exact_mut(inner).zip(taps) {
            if taps[0].entry == OUTSIDE {
                output.fill(self.extrapolation);
                continue;
            }
            let mut lines = [input; TAPS];
            for (line, tap) in lines.iter_mut().zip(taps) {
                *line = &input[tap.entry as usize * inner..][..output.len()];
            }
            let taps = *taps;
            for (index, y) in output.iter_mut().enumerate() {
                let mut sum = lines[0][index] * taps[0].weight;
                for tap in 1..TAPS {
                    sum += lines[tap][index] * taps[tap].weight;
                }
                *y = sum;
            }
        }
    }

    /// The same for any number of taps.
    #[inline(always)]
    fn wide_block(&self, taps: &[Tap], inner: usize, input: &[f32], output: &mut [f32]) {
        for (output, taps) in output
            .chunks_exact_mut(inner)
            .zip(taps.chunks_exact(self.width))
        {
            if inner == 1 || taps[0].entry == OUTSIDE {
                output.fill(dot(taps, input).unwrap_or(self.extrapolation));
                continue;
            }
            output.fill(0.0);
            for &Tap { entry, weight } in taps {
                for (y, x) in output.iter_mut().zip(&input[entry as usize * inner..]) {
                    *y += x * weight;
                }
            }
        }
    }
}

/// `None` if the taps lie outside.
#[inline(always)]
fn dot(taps: &[Tap], line: &[f32]) -> Option<f32> {
    let mut sum = line.get(taps[0].entry as usize)? * taps[0].weight;
    for tap in &taps[1..] {
        sum += line.get(tap.entry as usize)? * tap.weight;
    }
    Some(sum)
}
