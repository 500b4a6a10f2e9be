//! Products of `bfloat16`, with sums in `f32`.

use std::sync::atomic::Ordering;

use super::{Arithmetic, Epilogue, Product};
use crate::simd::{InstructionSet, Vectors};

/// A word is two `bfloat16`.
struct Bfloats;

impl Arithmetic for Bfloats {
    const ELEMENTS: usize = 2;
    const TILE_ROWS: usize = 6;

    #[inline(always)]
    fn multiply_add<V: Vectors>(
        vectors: V,
        input: V::Vector,
        weights: V::Vector,
        sums: V::Vector,
    ) -> V::Vector {
        vectors.add_dot_bfloats(input, weights, sums)
    }
}

impl Product<'_> {
    /// As [`Self::run_whole`], for finite weights that [`super::suits_bfloats`] allows, on a set that has them.
    ///
    /// AMX rounds in its own way, so it takes even one row, whose bits must not depend on its batch.
    pub fn run_bfloats<E: Epilogue>(
        &self,
        set: InstructionSet,
        scratch: &mut [u8],
        epilogue: &mut E,
    ) {
        let InstructionSet::Avx2(_, Some(wide)) = set else {
            unreachable!("{} has no bfloat16", set.name());
        };
        if let Some(amx) = wide.amx() {
            return self.run_in_tiles::<Bfloats>(amx, scratch, epilogue);
        }

        self.check::<Bfloats>(epilogue);
        assert!(self.suits_wide::<Bfloats>(self.rows));
        let vectors = wide.bf16().expect("the set has bfloat16");
        let mut columns = 0..self.weights.columns();
        while !columns.is_empty() && !self.cancelled.load(Ordering::Relaxed) {
            let (rows, rest) = (0..self.rows, columns.clone());
            // SAFETY: the product is checked, and the epilogue is borrowed exclusively.
            columns.start +=
                unsafe { self.wide_strips::<_, Bfloats, E>(vectors, epilogue, rows, rest) };
        }
    }
}
