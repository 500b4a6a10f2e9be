//! Matrix multiplication by packed weights, for floats, `bfloat16` and 8-bit integers.
//!
//! The left matrix is never built: [`Patches`] says where its rows lie in the input, which makes a
//! convolution the same product as a dense layer. Every sum starts at zero and runs through the
//! depth in order, whatever the shape of its tile, so a row's bits do not depend on its neighbours.

#[cfg(target_arch = "x86_64")]
mod amx;
mod arithmetic;
#[cfg(target_arch = "x86_64")]
mod bfloats;
mod epilogue;
mod layout;
mod patches;
mod sparse;
mod strips;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

pub use arithmetic::{Arithmetic, Float, Pairs, Quads};
pub use epilogue::{Addend, Epilogue, FloatOutput, IntegerOutput, IntegerTarget, spill};
pub use layout::{PANEL, Packed, Panels, WIDE_COLUMNS, WORD};
pub use patches::{Mask, Patches};

use super::grid::{Cycles, Work};
use super::walk::Tile;
use crate::simd::{InstructionSet, dispatch};
use crate::team::Team;

/// How much of the input stays in the L2 cache while the weights stream past it.
const BLOCK_BYTES: usize = 128 << 10;

/// Columns in the widest tile. A product is cut only at multiples of this.
pub const STRIP: usize = 2 * PANEL;

/// Products of words that a core sums in a cycle, roughly.
pub const WORDS_PER_CYCLE: usize = 16;

/// The rows that are worth taking together, if each brings so many bytes of input into the cache.
#[inline]
pub fn block_rows(row_bytes: usize) -> usize {
    (3 * BLOCK_BYTES / 2 / row_bytes.max(1)).max(72)
}

/// A product with a plain matrix whose rows have `depth` words.
#[inline]
pub fn work(rows: usize, columns: usize, depth: usize) -> Work {
    Work {
        rows,
        columns,
        max_rows: block_rows(depth * WORD).min(288),
        row_unit: 1,
        column_unit: STRIP,
        cycles: Cycles {
            per_element: depth as f32 / WORDS_PER_CYCLE as f32,
            per_row: depth as f32,
            per_column: depth as f32,
        },
    }
}

/// What [`Product::run_quads`] and [`Product::run_bfloats`] need for rows of `depth` words.
#[allow(unused_variables, reason = "only AMX needs any")]
pub fn tile_scratch_bytes(depth: usize) -> usize {
    cfg_select! {
        target_arch = "x86_64" => amx::scratch_bytes(depth),
        _ => 0,
    }
}

/// Whether weights with so many columns, and words in each, may be `bfloat16`. They then fill a
/// register of AMX.
pub fn suits_bfloats(columns: usize, depth: usize) -> bool {
    columns > WIDE_COLUMNS && depth >= WIDE_COLUMNS
}

/// One product of some rows of the input with the weights.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub input: &'a [u8],
    pub patches: &'a Patches<'a>,
    pub rows: usize,
    pub weights: Panels<'a>,
    /// Once it is set, the product may stop and leave its output unfinished.
    pub cancelled: &'a AtomicBool,
}

impl Product<'_> {
    /// Multiplies, and hands each vector of sums to the epilogue.
    #[inline]
    pub fn run<A: Arithmetic, E: Epilogue>(
        &self,
        set: InstructionSet,
        team: Team,
        epilogue: &mut E,
    ) {
        if self.rows == 1 && !self.weights.is_large() {
            return self.run_whole::<A, E>(set, epilogue);
        }
        self.check::<A>(epilogue);
        let grid = work(self.rows, self.weights.columns(), self.weights.depth()).grid(team);
        let part = |part: usize| {
            let Tile { lines, columns } = grid.part(part);
            // SAFETY: the product is checked, and the parts do not overlap.
            unsafe { self.block::<A, E>(set, epilogue, lines, columns) };
        };
        match grid.parts() {
            1 => part(0),
            parts => grid.team.each(parts, part),
        }
    }

    /// The same as one block, for a caller that has cut its work itself.
    #[inline]
    pub fn run_whole<A: Arithmetic, E: Epilogue>(&self, set: InstructionSet, epilogue: &mut E) {
        self.check::<A>(epilogue);
        let columns = self.weights.columns();

        // A lone row through a small layer takes a few hundred cycles, so it skips the other choices.
        if const { A::ELEMENTS == 1 } && self.rows == 1 && !self.weights.is_large() {
            return dispatch!(set, |simd| {
                let mut column = 0;
                while column < columns {
                    // SAFETY: the product is checked.
                    column +=
                        unsafe { self.strips::<_, A, E>(simd, epilogue, 0..1, column..columns) };
                }
            });
        }
        // SAFETY: the product is checked, and the epilogue is borrowed exclusively.
        unsafe { self.block::<A, E>(set, epilogue, 0..self.rows, 0..columns) }
    }

    /// As [`Self::run_whole`] for [`Quads`], with AMX where that pays.
    #[inline]
    #[allow(unused_variables, reason = "only AMX needs scratch")]
    pub fn run_quads<E: Epilogue>(
        &self,
        set: InstructionSet,
        scratch: &mut [u8],
        epilogue: &mut E,
    ) {
        #[cfg(target_arch = "x86_64")]
        if let InstructionSet::Avx2(_, Some(wide)) = set
            && let Some(amx) = wide.amx()
            && self.rows >= amx::MIN_ROWS
            && self.suits_tiles()
        {
            return self.run_in_tiles::<Quads>(amx, scratch, epilogue);
        }
        self.run_whole::<Quads, E>(set, epilogue);
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn run_bfloats(&self, _: InstructionSet, _: &mut [u8], _: &mut impl Epilogue) {
        unreachable!("this processor has no bfloat16");
    }

    #[inline(always)]
    fn check<A: Arithmetic>(&self, epilogue: &impl Epilogue) {
        assert!(A::ELEMENTS == 1 || self.patches.mask().is_none());
        assert_eq!(self.patches.depth(), self.weights.depth());
        assert!(self.patches.extent(self.rows) <= self.input.len());
        assert!(epilogue.holds(self.rows, self.weights.columns()));
    }

    /// # Safety
    /// As for [`Self::strips`].
    #[inline(never)]
    unsafe fn block<A: Arithmetic, E: Epilogue>(
        &self,
        set: InstructionSet,
        epilogue: &E,
        rows: Range<usize>,
        mut columns: Range<usize>,
    ) {
        let goes_on = |columns: &Range<usize>| {
            !(rows.is_empty() || columns.is_empty() || self.cancelled.load(Ordering::Relaxed))
        };

        #[cfg(target_arch = "x86_64")]
        if let InstructionSet::Avx2(_, Some(wide)) = set
            && self.suits_wide::<A>(rows.len())
        {
            while goes_on(&columns) {
                let (rows, rest) = (rows.clone(), columns.clone());
                // SAFETY: the caller's promises.
                columns.start += unsafe {
                    if const { A::ELEMENTS > 1 }
                        && let Some(vnni) = wide.vnni()
                    {
                        self.wide_strips::<_, A, E>(vnni, epilogue, rows, rest)
                    } else {
                        self.wide_strips::<_, A, E>(wide, epilogue, rows, rest)
                    }
                };
            }
            return;
        }

        macro_rules! in_strips {
            ($simd:ident) => {
                while goes_on(&columns) {
                    // SAFETY: the caller's promises.
                    columns.start += unsafe {
                        self.strips::<_, A, E>($simd, epilogue, rows.clone(), columns.clone())
                    };
                }
            };
        }
        if const { A::ELEMENTS == WORD } {
            return dispatch!(integers, set, |simd| in_strips!(simd));
        }
        dispatch!(set, |simd| {
            if const { A::ELEMENTS == 1 } && self.weights.skips_zeros() {
                // SAFETY: the caller's promises.
                columns.start +=
                    unsafe { sparse::run(simd, self, epilogue, rows.clone(), columns.clone()) };
            }
            in_strips!(simd);
        });
    }
}
