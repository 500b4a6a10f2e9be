//! Copies between any two sets of strides: slices, transposes, repeats and the pieces of a join.

mod squares;

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::walk::{Matrix, Strides, Tile, Walk};
use crate::buffer::LINE;
use crate::simd::block::WIDTH;
use crate::simd::{InstructionSet, dispatch};
use crate::team::Shared;

/// The time to fetch a cache line, in a stream, when another core may have written it.
pub const FETCH_CYCLES: usize = 8;

/// Lines that a transpose takes together, so that it uses each cache line of floats whole.
pub const BAND: usize = 16;

/// Columns that a transpose takes together, whose pages then stay in the TLB.
const STRIP: usize = 128;

/// With fewer elements than this, finding a span would cost more than copying it.
const MIN_SPAN: usize = 64;

/// The most series of words that have a kernel for taking turns in memory.
const MAX_WEAVE: usize = 4;

/// One loop of a copy. Distances are in elements.
#[derive(Clone, Copy)]
pub struct Axis {
    pub extent: usize,
    pub source: isize,
    pub target: isize,
}

/// Where one side of a copy starts, and the distance between the rows of a batch, in elements.
#[derive(Clone, Copy)]
pub struct Origin {
    pub first: usize,
    pub row: usize,
}

pub struct StridedCopy {
    walk: Walk,
    source: Strides,
    target: Strides,
    element_size: usize,
    /// The time that one row of the batch takes, roughly.
    pub cycles: usize,
    /// Whether a row is adjacent elements on both sides.
    is_one_run: bool,
}

impl StridedCopy {
    /// `axes` are in the target's order, and must visit none of its elements twice.
    pub fn new(mut axes: Vec<Axis>, [source, target]: [Origin; 2], element_size: usize) -> Self {
        let across = axes.pop().unwrap_or(Axis {
            extent: 1,
            source: 1,
            target: 1,
        });
        let adjacent = axes.iter().position(|axis| axis.source == 1);
        let is_short = (axes.last())
            .is_some_and(|it| it.extent * across.extent <= MIN_SPAN || it.extent <= MAX_WEAVE);
        let fills_span =
            |axis: &Axis| axis.extent > MAX_WEAVE || axis.extent * across.extent > 4 * MIN_SPAN;
        let down = match adjacent {
            Some(axis) if across.source.abs() > 1 && fills_span(&axes[axis]) => Some(axis),
            _ if is_short => (0..axes.len()).max_by_key(|&axis| axes[axis].extent),
            _ => None,
        };
        if let Some(down) = down {
            axes[down..].rotate_left(1);
        }
        axes.push(across);

        let side = |origin: Origin, stride: fn(&Axis) -> isize| {
            Strides::new(origin.first, origin.row, axes.iter().map(stride).collect())
        };
        let mut sides = [side(source, |it| it.source), side(target, |it| it.target)];
        let extents: Vec<_> = axes.iter().map(|axis| axis.extent).collect();
        let walk = Walk::new(&extents, &mut sides);
        let [source, target] = sides;
        let elements = walk.lines * walk.columns;
        Self {
            cycles: match source.across {
                0 | 1 => elements * element_size * 2 * FETCH_CYCLES / LINE + 4 * walk.lines,
                _ => 2 * elements,
            },
            is_one_run: walk.lines == 1 && source.across == 1 && target.across == 1,
            walk,
            source,
            target,
            element_size,
        }
    }

    pub fn transposes(&self) -> bool {
        self.source.across.abs() > 1
    }

    /// Copies a whole batch. A lone row that is one run spares itself the walk.
    #[inline(always)]
    pub fn run_whole(&self, set: InstructionSet, source: &[u8], target: &mut [u8], rows: usize) {
        if rows > 1 || !self.is_one_run {
            // SAFETY: the target is borrowed exclusively.
            return unsafe { self.run(set, (source, &target.into()), rows, (0, 1)) };
        }
        let (size, bytes) = (self.element_size, self.walk.columns * self.element_size);
        let from = &source[self.source.first * size..][..bytes];
        let to = &mut target[self.target.first * size..][..bytes];
        // SAFETY: both slices have these bytes.
        unsafe { copy_bytes(from.as_ptr(), to.as_mut_ptr(), bytes) };
    }

    /// Copies one of the `parts` of a batch.
    ///
    /// # Safety
    /// Nothing else may use the elements of `target` that this part writes.
    pub unsafe fn run(
        &self,
        set: InstructionSet,
        (source, target): (&[u8], &Shared<u8>),
        rows: usize,
        (part, parts): (usize, usize),
    ) {
        let (walk, size) = (&self.walk, self.element_size);
        assert!(walk.stays_within(&self.source, rows, source.len() >> size.ilog2()));
        assert!(walk.stays_within(&self.target, rows, target.len() >> size.ilog2()));

        let band = if self.source.down() == 1 { BAND } else { 1 };
        let tile = Tile::part([rows * walk.lines, walk.columns], band, parts, part);
        for span in walk.spans(tile.lines) {
            let from = walk.matrix(&self.source, source.as_ptr(), size, span.start);
            let to = walk.matrix(&self.target, target.as_ptr(), size, span.start);
            let [from, to] = [from, to].map(|matrix| matrix.at(0, tile.columns.start));
            // SAFETY: both sides are in bounds, as asserted, and the caller has the target's part.
            unsafe { copy(set, size, from, to, [span.len(), tile.columns.len()]) };
        }
    }
}

/// Copies lines and columns of elements that have `size` bytes: 1, 2, 4 or 8.
///
/// # Safety
/// Both matrices must have those elements, aligned, and nothing else may use the target's.
pub unsafe fn copy(set: InstructionSet, size: usize, from: Matrix, to: Matrix, shape: [usize; 2]) {
    let ([lines, columns], step) = (shape, size.cast_signed());
    // SAFETY: the caller's promises.
    unsafe {
        if from.across == step && to.across == step {
            for line in 0..lines {
                copy_bytes(from.at(line, 0).start, to.at(line, 0).start, columns * size);
            }
            return;
        }
        match size {
            1 => elements::<u8>(from, to, shape),
            2 => elements::<u16>(from, to, shape),
            4 => words(set, from, to, shape),
            _ => elements::<u64>(from, to, shape),
        }
    }
}

/// Writes `source`, whose lines have `columns` floats, column by column.
pub fn transpose(set: InstructionSet, source: &[f32], columns: usize, target: &mut [f32]) {
    const SIZE: usize = size_of::<f32>();
    let lines = source.len() / columns;
    assert!(target.len() == source.len());

    let from = Matrix::dense(source.as_ptr().cast(), columns, SIZE);
    let from = Matrix {
        down: from.across,
        across: from.down,
        ..from
    };
    let to = Matrix::dense(target.as_mut_ptr().cast(), lines, SIZE);
    // SAFETY: both slices hold the matrix, and the target is borrowed exclusively.
    unsafe { copy(set, SIZE, from, to, [columns, lines]) };
}

/// Spares a few bytes the call of `memcpy`.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy_bytes(from: *const u8, to: *mut u8, count: usize) {
    // SAFETY: the caller's promises. Each arm's two pieces, which may overlap, cover the bytes.
    unsafe {
        macro_rules! both_ends {
            ($piece:literal) => {{
                from.copy_to_nonoverlapping(to, $piece);
                (from.add(count - $piece)).copy_to_nonoverlapping(to.add(count - $piece), $piece);
            }};
        }
        match count {
            0 => {}
            1 => *to = *from,
            2..4 => both_ends!(2),
            4..8 => both_ends!(4),
            8..16 => both_ends!(8),
            16..32 => both_ends!(16),
            32..=64 => both_ends!(32),
            _ => from.copy_to_nonoverlapping(to, count),
        }
    }
}

/// # Safety
/// As for [`copy`].
unsafe fn elements<T: Copy>(from: Matrix, to: Matrix, [lines, columns]: [usize; 2]) {
    // SAFETY: the caller's promises.
    unsafe {
        let read = |line, column| from.at(line, column).start.cast::<T>().read();
        let write = |line, column, value| to.at(line, column).start.cast::<T>().write(value);

        if from.across == 0 && to.across == size_of::<T>().cast_signed() {
            for line in 0..lines {
                let (value, start) = (read(line, 0), to.at(line, 0).start.cast::<T>());
                (0..columns).for_each(|column| start.add(column).write(value));
            }
        } else if columns < lines.min(BAND / 2) {
            for first in (0..lines).step_by(STRIP) {
                for column in 0..columns {
                    for line in first..lines.min(first + STRIP) {
                        write(line, column, read(line, column));
                    }
                }
            }
        } else {
            for first in (0..columns).step_by(STRIP) {
                for line in 0..lines {
                    for column in first..columns.min(first + STRIP) {
                        write(line, column, read(line, column));
                    }
                }
            }
        }
    }
}

/// # Safety
/// As for [`copy`].
unsafe fn words(
    set: InstructionSet,
    from: Matrix,
    to: Matrix,
    shape @ [lines, columns]: [usize; 2],
) {
    const WORD: isize = size_of::<u32>().cast_signed();
    let transposes = from.down == WORD && from.across != 0;
    let has_squares = transposes && lines.min(columns) >= squares::SIDE;
    let weaves = transposes && to.down == columns.cast_signed() * WORD;

    // SAFETY: the caller's promises, and each kernel gets the strides and sizes that it asks for.
    unsafe {
        match (set, from.across / WORD, columns) {
            _ if to.across != WORD => elements::<u32>(from, to, shape),
            #[cfg(target_arch = "x86_64")]
            (InstructionSet::Avx2(simd, _), ..) if has_squares => {
                squares::transpose(simd, from, to, shape);
            }
            #[cfg(target_arch = "aarch64")]
            (InstructionSet::Neon(simd), ..) if has_squares => {
                squares::transpose(simd, from, to, shape);
            }
            (.., 2) if weaves => weave::<2>(set, from, to, lines),
            (.., 3) if weaves => weave::<3>(set, from, to, lines),
            (.., 4) if weaves => weave::<4>(set, from, to, lines),
            (_, 2, WIDTH..) => unweave::<2>(set, from, to, shape),
            (_, 3, WIDTH..) => unweave::<3>(set, from, to, shape),
            (_, 4, WIDTH..) => unweave::<4>(set, from, to, shape),
            _ => elements::<u32>(from, to, shape),
        }
    }
}

/// Takes a word from each of `COUNT` series in turn.
///
/// # Safety
/// As for [`copy`], with `COUNT` columns. The source's lines must be adjacent, and the target have no gaps.
unsafe fn weave<const COUNT: usize>(set: InstructionSet, from: Matrix, to: Matrix, lines: usize) {
    // SAFETY: the caller's promises.
    let (series, target): ([&[u32]; COUNT], &mut [[u32; COUNT]]) = unsafe {
        let series = std::array::from_fn(|it| from_raw_parts(from.at(0, it).start.cast(), lines));
        (series, from_raw_parts_mut(to.start.cast(), lines))
    };
    dispatch!(
        set,
        |_simd| for (line, words) in target.iter_mut().enumerate() {
            for (word, series) in words.iter_mut().zip(series) {
                // SAFETY: each series is as long as the target.
                *word = unsafe { *series.get_unchecked(line) };
            }
        }
    );
}

/// Takes one word in `COUNT` from each line.
///
/// # Safety
/// As for [`copy`]. The source's columns must be that far apart, and the target's adjacent.
unsafe fn unweave<const COUNT: usize>(
    set: InstructionSet,
    from: Matrix,
    to: Matrix,
    [lines, columns]: [usize; 2],
) {
    // Lines often share the source's cache lines, so each takes only a stretch at a time.
    const STRETCH: usize = 1024;
    dispatch!(set, |_simd| for first in (0..columns).step_by(STRETCH) {
        for line in 0..lines {
            let (source, target) = (from.at(line, first).start, to.at(line, first).start);
            let (source, target) = (source.cast::<u32>(), target.cast::<u32>());
            for column in 0..STRETCH.min(columns - first) {
                // SAFETY: the caller's promises.
                unsafe { target.add(column).write(source.add(column * COUNT).read()) };
            }
        }
    });
}
