//! Where the weights of a product lie in memory.

use std::ops::{Deref, DerefMut, Range};

use microtome_compiler::{Budget, Error};

use super::{BLOCK_BYTES, sparse};
use crate::buffer::Buffer;
use crate::simd::{LANES, Word};

/// Bytes in the unit of depth: one `f32`, two `i16` or four bytes.
pub const WORD: usize = 4;

/// Columns in a panel, which makes one word of its depth two cache lines.
pub const PANEL: usize = 4 * LANES;

/// The fewest columns that fill the longest vector.
pub const WIDE_COLUMNS: usize = 2 * LANES;

/// Weights as `[panel][depth][column in the panel]` words, with zeros after the last column.
#[derive(Clone, Copy)]
pub struct Packed<Words = Buffer<Word>> {
    words: Words,
    columns: usize,
    depth: usize,
    /// Columns in a panel: [`PANEL`], or a half or a quarter of that if there is only one.
    pitch: usize,
    skips_zeros: bool,
    is_large: bool,
}

/// Packed weights that lie elsewhere.
pub type Panels<'a> = Packed<&'a [Word]>;

fn pitch(columns: usize) -> usize {
    columns.clamp(LANES, PANEL).next_power_of_two()
}

/// Words of depth that are packed together, so that each column is read a cache line at a time.
const PACKED_AT_ONCE: usize = 16;

impl<Words: DerefMut<Target = [Word]>> Packed<Words> {
    fn over(words: Words, columns: usize, depth: usize) -> Self {
        Self {
            is_large: words.len() * WORD >= BLOCK_BYTES,
            words,
            columns,
            depth,
            pitch: pitch(columns),
            skips_zeros: false,
        }
    }

    /// Packs the weights that `word(column, depth)` gives.
    #[inline(always)]
    fn fill(&mut self, word: impl Fn(usize, usize) -> Word) {
        let (pitch, depth) = (self.pitch, self.depth);
        for (panel, words) in self.words.chunks_mut((pitch * depth).max(1)).enumerate() {
            let columns = panel * pitch..self.columns.min((panel + 1) * pitch);
            for (block, lines) in words.chunks_mut(PACKED_AT_ONCE * pitch).enumerate() {
                for (place, column) in columns.clone().enumerate() {
                    let slots = lines[place..].iter_mut().step_by(pitch);
                    for (slot, depth) in slots.zip(block * PACKED_AT_ONCE..) {
                        *slot = word(column, depth);
                    }
                }
            }
        }
    }
}

impl Packed {
    /// The words that weights of this size take.
    pub fn length(columns: usize, depth: usize) -> usize {
        columns
            .next_multiple_of(pitch(columns))
            .saturating_mul(depth)
    }

    pub fn zeroed(columns: usize, depth: usize, budget: &Budget) -> Result<Self, Error> {
        let words = Buffer::zeroed(Self::length(columns, depth), budget, "packed weights")?;
        Ok(Self::over(words, columns, depth))
    }

    /// Packs the weights that `word(column, depth)` gives.
    pub fn new(
        columns: usize,
        depth: usize,
        budget: &Budget,
        word: impl Fn(usize, usize) -> Word,
    ) -> Result<Self, Error> {
        let mut packed = Self::zeroed(columns, depth, budget)?;
        packed.fill(word);
        Ok(packed)
    }

    /// Takes the weights from `line(depth)`, which has one word of the depth for every column.
    pub fn set_lines<'a>(&mut self, line: impl Fn(usize) -> &'a [Word]) {
        for first in (0..self.depth).step_by(PACKED_AT_ONCE) {
            for column in (0..self.columns).step_by(PANEL) {
                let width = PANEL.min(self.columns - column);
                for depth in first..self.depth.min(first + PACKED_AT_ONCE) {
                    let words = &line(depth)[column..][..width];
                    self.line_mut(column, depth)[..width].copy_from_slice(words);
                }
            }
        }
    }

    /// One word of the depth, in each column of the panel that starts at `column`.
    pub fn line_mut(&mut self, column: usize, depth: usize) -> &mut [Word] {
        let first = self.offset(column) + depth * self.pitch;
        &mut self.words[first..][..self.pitch]
    }

    /// Lets rows of floats leave out the weights that meet their zeros, where that pays.
    ///
    /// If all weights are finite, that can change only the sign of a sum that is zero. The caller
    /// must hide the sign, by adding a bias that is never negative zero.
    pub fn skip_zeros(&mut self) {
        let pays = self.columns >= 4 * PANEL && self.is_large && self.depth <= sparse::MAX_DEPTH;
        let is_finite = |all: bool, &word: &Word| all & f32::from_ne_bytes(word).is_finite();
        self.skips_zeros = pays && self.words.iter().fold(true, is_finite);
    }
}

impl<'a> Panels<'a> {
    /// Weights that were just packed into the cache, so that none need be fetched ahead.
    #[inline(always)]
    pub fn cached(words: &'a [Word], columns: usize, depth: usize) -> Self {
        assert!(words.len() >= Packed::length(columns, depth));
        Packed {
            words,
            columns,
            depth,
            pitch: pitch(columns),
            skips_zeros: false,
            is_large: false,
        }
    }

    /// The panels that hold `columns`, which must start with one.
    #[inline(always)]
    pub fn part(self, columns: Range<usize>) -> Self {
        assert!(columns.start.is_multiple_of(PANEL) && columns.end <= self.columns);
        Self {
            words: &self.words[self.offset(columns.start)..],
            columns: columns.len(),
            ..self
        }
    }
}

impl<Words: Deref<Target = [Word]>> Packed<Words> {
    #[inline(always)]
    pub fn panels(&self) -> Panels<'_> {
        Packed {
            words: &self.words,
            columns: self.columns,
            depth: self.depth,
            pitch: self.pitch,
            skips_zeros: self.skips_zeros,
            is_large: self.is_large,
        }
    }

    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    #[inline]
    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn word(&self, column: usize, depth: usize) -> Word {
        self.words[self.offset(column) + depth * self.pitch]
    }

    /// Whether a pass over the weights would push much else out of the L2 cache.
    #[inline]
    pub(super) fn is_large(&self) -> bool {
        self.is_large
    }

    #[inline]
    pub fn pitch(&self) -> usize {
        self.pitch
    }

    #[inline]
    pub(super) fn skips_zeros(&self) -> bool {
        self.skips_zeros
    }

    /// Where a column's first word is. Each next one is [`Self::pitch`] words further.
    #[inline(always)]
    pub fn offset(&self, column: usize) -> usize {
        column / PANEL * PANEL * self.depth + column % PANEL
    }

    /// Where each vector of a strip is, counted from the first.
    #[inline(always)]
    pub fn vector_offsets<const WIDTH: usize>(&self, lanes: usize) -> [usize; WIDTH] {
        let mut offsets = [0; WIDTH];
        for (vector, offset) in offsets.iter_mut().enumerate() {
            *offset = self.offset(vector * lanes);
        }
        offsets
    }

    #[inline]
    pub fn words(&self) -> &[[u8; WORD]] {
        &self.words
    }
}
