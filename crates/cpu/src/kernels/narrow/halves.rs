//! Floats that lose nothing in 16 bits. A panel is `[depth][column in the panel]` of those.

use microtome_compiler::{Budget, Error};
use microtome_convert::f16;
use zerocopy::IntoBytes;

use super::{AHEAD, Encoding, NarrowWeights, WIDTH};
use crate::buffer::{view, view_mut};
use crate::kernels::gemm::{PANEL, Packed, STRIP};
use crate::simd::{Simd, Vectors};

/// The least normal `f16`, and the greatest finite one.
const F16_RANGE: [f32; 2] = [1.0 / 16384.0, 65504.0];

/// Lines that are packed together, so that each column is read a cache line at a time.
const PACKED_AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
pub enum Half {
    F16,
    Bf16,
}

impl Half {
    /// The format that has every one of `values` exactly, if there is one.
    pub fn holding(values: &[f32]) -> Option<Self> {
        let holds = |half: Self| {
            let holds_all =
                |chunk: &[f32]| (chunk.iter()).fold(true, |all, &it| all & half.holds(it));
            values.chunks(256).all(holds_all)
        };
        [Self::Bf16, Self::F16]
            .into_iter()
            .find(|&half| holds(half))
    }

    #[inline(always)]
    fn holds(self, value: f32) -> bool {
        let (bits, size) = (value.to_bits(), value.abs());
        match self {
            Self::Bf16 => bits & 0xffff == 0,
            // Floats from 0.5 to 1 are as far apart as the subnormal `f16`.
            Self::F16 if size < F16_RANGE[0] => (size + 0.5 - 0.5).to_bits() == size.to_bits(),
            Self::F16 => (bits & 0x1fff == 0) & (size <= F16_RANGE[1]),
        }
    }

    /// The bits of a value that it holds.
    #[inline(always)]
    #[allow(clippy::cast_possible_truncation, reason = "the other bits are zero")]
    fn narrow(self, value: f32) -> u16 {
        let (high, size) = (value.to_bits() >> 16, value.abs());
        (match self {
            Self::Bf16 => high,
            Self::F16 if size < F16_RANGE[0] => high & 0x8000 | (size + 0.5).to_bits() & 0x3ff,
            Self::F16 => high & 0x8000 | ((size.to_bits() >> 13) - ((127 - 15) << 10)),
        }) as u16
    }
}

impl NarrowWeights {
    /// Packs `values[places[line] * down + column * across]`, all of which `half` must hold.
    pub fn from_floats(
        half: Half,
        (values, [down, across]): (&[f32], [usize; 2]),
        (places, columns): (&[usize], usize),
        budget: &Budget,
    ) -> Result<Self, Error> {
        let (depth, padded) = (places.len(), places.len().next_multiple_of(2));
        let mut words = Packed::zeroed(columns.next_multiple_of(STRIP), padded / 2, budget)?;
        let halves = view_mut::<u16>(words.words_mut().as_mut_bytes());

        for first in (0..depth).step_by(PACKED_AT_ONCE) {
            for column in (0..columns).step_by(PANEL) {
                let width = PANEL.min(columns - column);
                for line in first..depth.min(first + PACKED_AT_ONCE) {
                    let slots = halves[column * padded + line * PANEL..][..width].iter_mut();
                    let values = &values[places[line] * down + column * across..];
                    let narrow = |(slot, &value): (&mut u16, &f32)| *slot = half.narrow(value);
                    match across {
                        1 => slots.zip(values).for_each(narrow),
                        _ => slots.zip(values.iter().step_by(across)).for_each(narrow),
                    }
                }
            }
        }
        let encoding = Encoding::Halves(half);
        Ok(Self {
            words,
            depth,
            encoding,
        })
    }

    /// One weight of those that [`Self::from_floats`] took.
    pub fn float(&self, column: usize, line: usize) -> f32 {
        let halves = view::<u16>(self.words.words().as_bytes());
        let bits = halves[start(&self.words, column) + line * PANEL];
        match self.encoding {
            Encoding::Halves(Half::F16) => f16::from_bits(bits).to_f32(),
            _ => f32::from_bits(u32::from(bits) << 16),
        }
    }
}

/// Where a column's first half is.
#[inline(always)]
fn start(words: &Packed, column: usize) -> usize {
    2 * words.offset(column - column % PANEL) + column % PANEL
}

/// # Safety
/// As for [`NarrowWeights::each_line`].
#[inline(always)]
pub(super) unsafe fn each_line<V: Vectors, const IS_BF16: bool>(
    vectors: V,
    (words, column, depth): (&Packed, usize, usize),
    mut visit: impl FnMut(usize, [V::Vector; WIDTH]),
) {
    let first = words
        .words()
        .as_ptr()
        .cast::<u16>()
        .wrapping_add(start(words, column));
    for line in 0..depth {
        let mut weights = [vectors.zero(); WIDTH];
        for vector in 0..WIDTH {
            let bits = first.wrapping_add(line * PANEL + start(words, vector * V::LANES));
            if (vector * V::LANES).is_multiple_of(PANEL) {
                vectors.simd().prefetch(bits.wrapping_add(2 * AHEAD));
            }
            // SAFETY: the strip is whole, and has a line for all of the depth.
            weights[vector] = unsafe {
                match IS_BF16 {
                    true => vectors.shift_left(vectors.load_shorts(bits), 16),
                    false => vectors.load_halves(bits),
                }
            };
        }
        visit(line, weights);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_finite_f16_is_held_and_its_neighbours_are_not() {
        for half in (0..=u16::MAX)
            .map(f16::from_bits)
            .filter(|it| it.is_finite())
        {
            let value = half.to_f32();
            assert!(Half::F16.holds(value));
            assert_eq!(Half::F16.narrow(value), half.to_bits());
            assert!(!Half::F16.holds(value.next_up()));
        }
        assert!(Half::holding(&[1.0, 1.0 / 1024.0 + 1.0, 65536.0]).is_none());
    }
}
