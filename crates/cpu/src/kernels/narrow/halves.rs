//! Floats that lose nothing in 16 bits.

use microtome_compiler::{Budget, Error};
use microtome_convert::f16;

use super::{Encoding, NarrowWeights, Strips, WIDTH};
use crate::simd::Vectors;

/// The least normal `f16`, and the greatest finite one.
const F16_RANGE: [f32; 2] = [1.0 / 16384.0, 65504.0];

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
    pub(super) fn narrow(self, value: f32) -> u16 {
        let (high, size) = (value.to_bits() >> 16, value.abs());
        (match self {
            Self::Bf16 => high,
            Self::F16 if size < F16_RANGE[0] => high & 0x8000 | (size + 0.5).to_bits() & 0x3ff,
            Self::F16 => high & 0x8000 | ((size.to_bits() >> 13) - ((127 - 15) << 10)),
        }) as u16
    }

    /// One line of `COUNT` vectors of columns, as floats.
    ///
    /// # Safety
    /// `halves` must have the line, and one of its strips the columns.
    #[inline(always)]
    pub(super) unsafe fn line<V: Vectors, const COUNT: usize>(
        self,
        vectors: V,
        halves: &Strips<u16>,
        place: [usize; 2],
    ) -> [V::Vector; COUNT] {
        halves.line(
            vectors,
            place,
            #[inline(always)]
            // SAFETY: the caller's promises.
            |bits| unsafe {
                match self {
                    Self::Bf16 => vectors.shift_left(vectors.load_shorts(bits), 16),
                    Self::F16 => vectors.load_halves(bits),
                }
            },
        )
    }

    /// # Safety
    /// As for [`NarrowWeights::each_line`].
    #[inline(always)]
    pub(super) unsafe fn each_line<V: Vectors>(
        self,
        vectors: V,
        halves: &Strips<u16>,
        (column, depth): (usize, usize),
        mut visit: impl FnMut(usize, [V::Vector; WIDTH]),
    ) {
        for line in 0..depth {
            // SAFETY: the strip is whole, and has a line for all of the depth.
            visit(line, unsafe { self.line(vectors, halves, [column, line]) });
        }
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
        let depth = places.len();
        let halves = Strips::from_lines([columns, depth], budget, |column, line, slots| {
            let (slots, values) = (
                slots.iter_mut(),
                &values[places[line] * down + column * across..],
            );
            let narrow = |(slot, &value): (&mut u16, &f32)| *slot = half.narrow(value);
            match across {
                1 => slots.zip(values).for_each(narrow),
                _ => slots.zip(values.iter().step_by(across)).for_each(narrow),
            }
        })?;
        let encoding = Encoding::Halves(half, halves);
        Ok(Self { depth, encoding })
    }

    /// One weight of those that [`Self::from_floats`] took.
    pub fn float(&self, column: usize, line: usize) -> f32 {
        let Encoding::Halves(half, halves) = &self.encoding else {
            unreachable!("blocks are not made of floats");
        };
        let bits = halves.get([column, line]);
        match half {
            Half::F16 => f16::from_bits(bits).to_f32(),
            Half::Bf16 => f32::from_bits(u32::from(bits) << 16),
        }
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
