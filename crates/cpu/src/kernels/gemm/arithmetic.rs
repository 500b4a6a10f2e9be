//! The three ways to multiply one word of input by one word of weights.

use crate::simd::Vectors;

/// What a word holds, and how products of words are summed.
pub trait Arithmetic {
    /// Elements in a word.
    const ELEMENTS: usize;

    /// The most rows of two vectors whose sums, operands and temporaries fit sixteen registers.
    const TILE_ROWS: usize;

    #[inline(always)]
    fn multiply_add<V: Vectors>(
        vectors: V,
        input: V::Vector,
        weights: V::Vector,
        sums: V::Vector,
    ) -> V::Vector {
        match Self::ELEMENTS {
            1 => vectors.multiply_add(input, weights, sums),
            2 => vectors.add_dot_pairs(input, weights, sums),
            _ => vectors.add_dot_quads(input, weights, sums),
        }
    }
}

/// A word is one `f32`.
pub struct Float;

impl Arithmetic for Float {
    const ELEMENTS: usize = 1;
    const TILE_ROWS: usize = 6;
}

/// Sums in `i32`, with `COUNT` integers in a word.
pub struct Integer<const COUNT: usize>;

/// A word is two `i16`, which is exact for all 8-bit operands less their zero points.
pub type Pairs = Integer<2>;

/// A word is four `u8` of input or four `i8` of weights, which halves the memory of [`Pairs`].
///
/// It is exact for weights that pass [`Quads::is_exact`], and with VNNI for any of at least
/// [`WIDE_COLUMNS`](super::WIDE_COLUMNS) columns.
pub type Quads = Integer<4>;

impl Quads {
    /// Whether no input can make the sum over half a word saturate.
    pub fn is_exact(weights: [i32; 4]) -> bool {
        let fits = |pair: &[i32]| {
            let most: i32 = pair.iter().map(|weight| 255 * weight.max(&0)).sum();
            let least: i32 = pair.iter().map(|weight| 255 * weight.min(&0)).sum();
            i16::try_from(most).is_ok() && i16::try_from(least).is_ok()
        };
        weights.iter().all(|&weight| i8::try_from(weight).is_ok()) && weights.chunks(2).all(fits)
    }
}

impl<const COUNT: usize> Arithmetic for Integer<COUNT> {
    const ELEMENTS: usize = COUNT;
    const TILE_ROWS: usize = 4;
}
