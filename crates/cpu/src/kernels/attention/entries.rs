//! The keys or the values of one group, which may be a cache and its new entries lying apart.

use std::ops::Range;

use microtome_compiler::evaluate::append_start;

use super::Group;
use crate::kernels::matmul::Matrix;
use crate::simd::InstructionSet;
use crate::simd::block::WIDTH;

/// Entries that follow those of an input, as a join that nobody else reads would have put them.
#[derive(Clone, Copy)]
pub struct Appended {
    /// The position of the operand that has them.
    pub input: usize,
    /// How many entries the first input has, and how many these are.
    pub lengths: [usize; 2],
    /// The operand that says where they start, unless that is at the end of the first input.
    pub starts: Option<usize>,
}

/// One line of `length` floats for each key. Any line that is in neither part is zeros.
pub(super) struct Entries<'a> {
    parts: [(Range<usize>, Matrix<'a>); 2],
    length: usize,
}

impl<'a> Group<'a> {
    /// The keys and the values.
    pub(super) fn entries(&self) -> [Entries<'a>; 2] {
        let attention = self.attention;
        [(1, attention.depth), (2, attention.width)].map(|(input, length)| {
            let first = self.matrix(input, self.index);
            let Some(appended) = attention.appended[input - 1] else {
                let parts = [(0..attention.keys, first), (0..0, first)];
                return Entries { parts, length };
            };
            let [past, added] = appended.lengths;
            let start = appended.starts.map_or(past, |starts| {
                append_start(self.matrix(starts, self.index).values[0], past)
            });
            let new = self.matrix(appended.input, self.index);
            let parts = [(0..start, first), (start..start + added, new)];
            Entries { parts, length }
        })
    }
}

impl<'a> Entries<'a> {
    /// The parts that hold some of `keys`, each with those keys and from the first of them.
    pub(super) fn parts(
        &self,
        keys: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Matrix<'a>)> {
        self.parts.iter().filter_map(move |(own, matrix)| {
            let common = own.start.max(keys.start)..own.end.min(keys.end);
            let skipped = common.start - own.start;
            (!common.is_empty()).then(|| (common, matrix.at(skipped, 0)))
        })
    }

    /// Whether every block can be read in whole vectors.
    pub(super) fn has_whole_vectors(&self) -> bool {
        (self.parts.iter()).all(|(_, matrix)| matrix.has_whole_vectors(self.length))
    }

    /// The lines of `keys`, which go to `buffer` unless one part has them all.
    pub(super) fn block<'b>(
        &self,
        set: InstructionSet,
        keys: Range<usize>,
        buffer: &'b mut [f32],
    ) -> Matrix<'b>
    where
        'a: 'b,
    {
        let (pitch, mut end) = (self.length.next_multiple_of(WIDTH), 0);
        for (own, matrix) in self.parts(keys.clone()) {
            if own == keys {
                return matrix;
            }
            let target = &mut buffer[(own.start - keys.start) * pitch..];
            matrix.stage(set, [own.len(), self.length], target, pitch);
            end = own.end - keys.start;
        }
        buffer[end * pitch..keys.len() * pitch].fill(0.0);
        Matrix::dense(buffer, pitch)
    }
}
