//! What differs between a forest in `f32` and one in `f64`.

use std::ops::{Add, Sub};

use crate::buffer::Plain;
use crate::simd::{LANES, Simd};

/// An unsigned integer as wide as a [`Float`].
pub trait Word: Plain + Send + Sync + Ord + From<u32> + Sub<Output = Self> {
    const MAX: Self;

    /// Its low 32 bits.
    fn low(self) -> u32;
}

/// The type of a forest's features, votes and scores.
pub trait Float: Plain + Send + Sync + Default + Add<Output = Self> + 'static {
    type Word: Word;

    /// A number of the graph's forest, which this type holds exactly.
    fn exactly(number: f64) -> Self;
    fn is_nan(self) -> bool;
    fn to_bits(self) -> Self::Word;
    fn from_bits(bits: Self::Word) -> Self;
    /// A word that sorts as the number does. It is above zero and below [`Word::MAX`].
    fn key(self) -> Self::Word;

    /// Adds to `scores` the votes that start at each of `leaves`, in that order.
    #[inline(always)]
    fn add_votes<S: Simd>(_: S, votes: &[Self], leaves: &[Self::Word], scores: &mut [Self]) {
        for leaf in leaves {
            for (score, &vote) in scores.iter_mut().zip(&votes[leaf.low() as usize..]) {
                *score = *score + vote;
            }
        }
    }
}

macro_rules! float {
    ($float:ty, $word:ty $(, $more:item)?) => {
        #[allow(clippy::cast_possible_truncation, reason = "that is the purpose")]
        impl Word for $word {
            const MAX: Self = Self::MAX;

            #[inline(always)]
            fn low(self) -> u32 {
                self as u32
            }
        }

        impl Float for $float {
            type Word = $word;

            #[allow(clippy::cast_possible_truncation, reason = "the number fits")]
            fn exactly(number: f64) -> Self {
                number as Self
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.is_nan()
            }

            fn to_bits(self) -> $word {
                self.to_bits()
            }

            #[inline(always)]
            fn from_bits(bits: $word) -> Self {
                Self::from_bits(bits)
            }

            #[inline(always)]
            fn key(self) -> $word {
                const SIGN: u32 = <$word>::BITS - 1;
                // Adding zero makes the two zeros one.
                let bits = (self + 0.0).to_bits();
                bits ^ ((bits.cast_signed() >> SIGN).cast_unsigned() | 1 << SIGN)
            }

            $($more)?
        }
    };
}

float!(f64, u64);
float!(
    f32,
    u32,
    #[inline(always)]
    fn add_votes<S: Simd>(simd: S, votes: &[f32], leaves: &[u32], scores: &mut [f32]) {
        for (index, scores) in scores.chunks_mut(LANES).enumerate() {
            let mut sums = simd.load(scores);
            for &leaf in leaves {
                sums = simd.add(sums, simd.load(&votes[leaf as usize + index * LANES..]));
            }
            simd.store(sums, scores);
        }
    }
);
