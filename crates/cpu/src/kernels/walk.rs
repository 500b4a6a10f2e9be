//! Loops over tensors whose operands step through memory at different strides.

use std::ops::Range;

use crate::team::cut;

/// Columns are shared among threads at multiples of this, which keeps each to its own cache lines.
const COLUMN_UNIT: usize = 64;

/// A batch as one matrix. Its columns are the innermost axis, and its lines count through the others.
pub struct Walk {
    /// The extent of each axis of the lines, from the outermost. The first is per row of the batch.
    extents: Vec<usize>,
    /// In one row of the batch.
    pub lines: usize,
    pub columns: usize,
}

/// Where an operand has the elements of a [`Walk`]. Distances are in elements.
pub struct Strides {
    pub first: usize,
    /// One for each axis of the lines.
    lines: Vec<isize>,
    /// From one column to the next.
    pub across: isize,
}

/// A rectangle of a [`Walk`].
#[derive(Clone)]
pub struct Tile {
    pub lines: Range<usize>,
    pub columns: Range<usize>,
}

impl Tile {
    /// One of `parts` tiles that cover a matrix, cut at multiples of `unit` lines. It may be empty.
    #[inline]
    pub fn part([lines, columns]: [usize; 2], unit: usize, parts: usize, part: usize) -> Self {
        if parts == 1 {
            return Self {
                lines: 0..lines,
                columns: 0..columns,
            };
        }
        let down = parts.min(lines.div_ceil(unit));
        let across = parts / down;
        Self {
            lines: cut(lines, unit, down, part / across),
            columns: cut(columns, COLUMN_UNIT, across, part % across),
        }
    }
}

/// A matrix in memory. Distances are in bytes.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: *mut u8,
    pub down: isize,
    pub across: isize,
}

impl Matrix {
    /// Elements of `size` bytes, with `pitch` of them from one line to the next.
    #[inline(always)]
    pub fn dense(start: *const u8, pitch: usize, size: usize) -> Self {
        Self {
            start: start.cast_mut(),
            down: (pitch * size).cast_signed(),
            across: size.cast_signed(),
        }
    }

    /// The part that starts at this element.
    #[inline(always)]
    pub fn at(self, line: usize, column: usize) -> Self {
        let offset = line.cast_signed() * self.down + column.cast_signed() * self.across;
        Self {
            start: self.start.wrapping_offset(offset),
            ..self
        }
    }
}

impl Strides {
    /// `row` leads from one row of the batch to the next, and `axes` has at least the columns' stride.
    pub fn new(first: usize, row: usize, mut axes: Vec<isize>) -> Self {
        let across = axes.pop().expect("the columns are an axis");
        axes.insert(0, row.cast_signed());
        Self {
            first,
            lines: axes,
            across,
        }
    }

    /// From one line to the next, within one of [`Walk::spans`].
    #[inline(always)]
    pub fn down(&self) -> isize {
        self.lines[self.lines.len() - 1]
    }
}

impl Walk {
    /// A walk over one row's `extents`, of which the last is the columns'.
    pub fn new(extents: &[usize], operands: &mut [Strides]) -> Self {
        let (&columns, extents) = extents.split_last().expect("the columns are an axis");
        let mut extents = extents.to_vec();

        // Where the rows of a batch continue the outermost axis, a span can cross them.
        let continues = |extent: usize| {
            let follows = |it: &Strides| it.lines[0] == it.lines[1] * extent.cast_signed();
            operands.iter().all(follows)
        };
        if extents.first().is_some_and(|&extent| continues(extent)) {
            operands.iter_mut().for_each(|it| _ = it.lines.remove(0));
        } else {
            extents.insert(0, 1);
        }
        Self {
            lines: extents.iter().product(),
            extents,
            columns,
        }
    }

    /// Cuts `lines` into runs in which every operand's lines are evenly spaced.
    #[inline(always)]
    pub fn spans(&self, mut lines: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let extent = self.extents[1..].last().copied();
        std::iter::from_fn(move || {
            let first = lines.start;
            if first >= lines.end {
                return None;
            }
            lines.start = extent.map_or(lines.end, |it| lines.end.min(first - first % it + it));
            Some(first..lines.start)
        })
    }

    /// The span that starts at `line`, in an operand at `base` whose elements have `size` bytes.
    #[inline(always)]
    pub fn matrix(&self, strides: &Strides, base: *const u8, size: usize, line: usize) -> Matrix {
        let (mut offset, mut rest) = (strides.first.cast_signed(), line);
        for (&extent, stride) in self.extents[1..].iter().zip(&strides.lines[1..]).rev() {
            offset += (rest % extent).cast_signed() * stride;
            rest /= extent;
        }
        offset += rest.cast_signed() * strides.lines[0];

        let size = size.cast_signed();
        Matrix {
            start: base.cast_mut().wrapping_offset(offset * size),
            down: strides.down() * size,
            across: strides.across * size,
        }
    }

    /// Whether an operand of `length` elements has all that `rows` rows visit.
    #[inline]
    pub fn stays_within(&self, strides: &Strides, rows: usize, length: usize) -> bool {
        let extents = self.extents[1..].iter().copied();
        let extents = [self.extents[0] * rows].into_iter().chain(extents);
        let axes = extents.zip(strides.lines.iter().copied());
        let (mut least, mut greatest) = (strides.first.cast_signed(), strides.first.cast_signed());
        for (extent, stride) in axes.chain([(self.columns, strides.across)]) {
            let reach = (extent.cast_signed() - 1) * stride;
            (least, greatest) = (least + reach.min(0), greatest + reach.max(0));
        }
        least >= 0 && greatest.cast_unsigned() < length
    }
}
