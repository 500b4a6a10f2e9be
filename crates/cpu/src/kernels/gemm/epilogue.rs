//! What happens to sums between the registers and the output.
// Indexed loops over the constant bounds unroll fully, which keeps the sums in registers.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use super::WORD;
use crate::simd::{Simd, Vectors};
use crate::team::Shared;

/// Finishes sums and writes them to a matrix.
///
/// # Safety
/// The stores must be sound for every row and column that [`Self::holds`] accepts.
pub unsafe trait Epilogue: Sync {
    /// Whether there is room for a matrix of this size.
    fn holds(&self, rows: usize, columns: usize) -> bool;

    /// Asks for the cache line that storing this element will touch.
    #[inline(always)]
    fn prepare<S: Simd>(&self, _simd: S, _row: usize, _column: usize) {}

    /// Writes a tile from memory, in a function of its own. Each row of `sums` has `width` vectors.
    ///
    /// # Safety
    /// The rows and `columns` must lie in a matrix that `self` holds, and no other thread may store
    /// them meanwhile.
    unsafe fn store_rows<V: Vectors>(
        &self,
        vectors: V,
        sums: (&[V::Vector], usize),
        row: usize,
        columns: Range<usize>,
    );

    /// Writes a whole tile from the registers.
    ///
    /// # Safety
    /// As for [`Self::store_rows`].
    #[inline(always)]
    unsafe fn store_whole<V: Vectors, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        vectors: V,
        sums: [[V::Vector; WIDTH]; HEIGHT],
        row: usize,
        column: usize,
    ) {
        let columns = column..column + WIDTH * V::LANES;
        // SAFETY: the caller's promises.
        unsafe {
            self.store_rows(
                vectors,
                (spill(vectors, sums).as_flattened(), WIDTH),
                row,
                columns,
            )
        }
    }

    /// Writes a tile that starts at the first of `columns`, as far as they go.
    ///
    /// # Safety
    /// As for [`Self::store_rows`].
    #[inline(always)]
    unsafe fn store<V: Vectors, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        vectors: V,
        sums: [[V::Vector; WIDTH]; HEIGHT],
        row: usize,
        columns: Range<usize>,
    ) {
        // SAFETY: the caller's promises.
        unsafe {
            if columns.start + WIDTH * V::LANES <= columns.end {
                self.store_whole(vectors, sums, row, columns.start);
            } else {
                self.store_rows(
                    vectors,
                    (spill(vectors, sums).as_flattened(), WIDTH),
                    row,
                    columns,
                );
            }
        }
    }
}

/// A matrix that is added to the product.
#[derive(Clone, Copy)]
pub enum Addend<'a> {
    None,
    /// With the elements from one row to the next.
    Matrix(&'a [f32], usize),
    /// What the output held before.
    Output,
}

/// Writes `clamp(sum + bias + addend)`.
pub struct FloatOutput<'a> {
    pub values: Shared<'a, f32>,
    /// Elements from one row to the next.
    pub stride: usize,
    pub bias: &'a [f32],
    pub addend: Addend<'a>,
    pub bounds: Option<(f32, f32)>,
}

impl<'a> FloatOutput<'a> {
    /// Writes the sums as they are, given a zero for each column.
    #[inline(always)]
    pub fn plain(values: Shared<'a, f32>, stride: usize, zeros: &'a [f32]) -> Self {
        Self {
            values,
            stride,
            bias: zeros,
            addend: Addend::None,
            bounds: None,
        }
    }

    /// The addend's first element and stride.
    #[inline(always)]
    fn addend(&self) -> Option<(*const f32, usize)> {
        match self.addend {
            Addend::None => None,
            Addend::Matrix(addend, stride) => Some((addend.as_ptr(), stride)),
            Addend::Output => Some((self.values.as_ptr().cast_const(), self.stride)),
        }
    }
}

#[inline]
fn fits(length: usize, stride: usize, rows: usize, columns: usize) -> bool {
    rows == 0 || (rows - 1).saturating_mul(stride).saturating_add(columns) <= length
}

/// Runs a statement for each vector of a tile, with its row and its place in the row.
macro_rules! each_vector {
    (|$row:ident, $vector:ident| $body:expr) => {{
        for $row in 0..HEIGHT {
            for $vector in 0..WIDTH {
                $body;
            }
        }
    }};
}

/// A copy of a tile to lend out. Given the address of the original, or of a copy made in one piece, the
/// compiler would store every sum at each turn of the loop that computes them.
#[inline(always)]
pub fn spill<V: Vectors, const HEIGHT: usize, const WIDTH: usize>(
    vectors: V,
    sums: [[V::Vector; WIDTH]; HEIGHT],
) -> [[V::Vector; WIDTH]; HEIGHT] {
    let mut copy = [[vectors.zero(); WIDTH]; HEIGHT];
    each_vector!(|row, vector| copy[row][vector] = sums[row][vector]);
    copy
}

// SAFETY: `holds` checks every slice that the stores touch.
unsafe impl Epilogue for FloatOutput<'_> {
    #[inline(always)]
    fn holds(&self, rows: usize, columns: usize) -> bool {
        let has_addend = match self.addend {
            Addend::Matrix(addend, stride) => fits(addend.len(), stride, rows, columns),
            Addend::None | Addend::Output => true,
        };
        has_addend
            && columns <= self.bias.len()
            && fits(self.values.len(), self.stride, rows, columns)
    }

    #[inline(always)]
    fn prepare<S: Simd>(&self, simd: S, row: usize, column: usize) {
        simd.prefetch(
            self.values
                .as_ptr()
                .wrapping_add(row * self.stride + column),
        );
        if let Addend::Matrix(addend, stride) = self.addend {
            simd.prefetch(addend.as_ptr().wrapping_add(row * stride + column));
        }
    }

    #[inline(always)]
    unsafe fn store_rows<V: Vectors>(
        &self,
        vectors: V,
        (sums, width): (&[V::Vector], usize),
        row: usize,
        columns: Range<usize>,
    ) {
        vectors.enter(
            #[inline(always)]
            move || {
                let (values, stride) = (self.values.as_ptr(), self.stride);
                let (addend, bounds) = (self.addend(), self.bounds);
                let (mut column, mut first) = (columns.start, 0);
                while column < columns.end && first < width {
                    let lanes = V::LANES.min(columns.end - column);
                    let (mut row, mut index) = (row, first);
                    // SAFETY: the bias, the addend and the output hold these lanes of these rows.
                    unsafe {
                        let bias = vectors.load_first(self.bias.as_ptr().add(column), lanes);
                        while let Some(&sum) = sums.get(index) {
                            let mut sum = vectors.add(sum, bias);
                            if let Some((addend, stride)) = addend {
                                let addend = addend.add(row * stride + column);
                                sum = vectors.add(sum, vectors.load_first(addend, lanes));
                            }
                            if let Some((low, high)) = bounds {
                                sum = vectors.clamp(sum, low, high);
                            }
                            vectors.store_first(sum, values.add(row * stride + column), lanes);
                            (row, index) = (row + 1, index + width);
                        }
                    }
                    (column, first) = (column + V::LANES, first + 1);
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn store_whole<V: Vectors, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        vectors: V,
        mut sums: [[V::Vector; WIDTH]; HEIGHT],
        first_row: usize,
        column: usize,
    ) {
        let place = |stride: usize, row: usize, vector: usize| {
            (first_row + row) * stride + column + vector * V::LANES
        };
        let (values, stride) = (self.values.as_ptr(), self.stride);

        // SAFETY: the bias has these columns, and the addend and the output hold the tile.
        unsafe {
            each_vector!(|row, vector| {
                let bias = vectors.load(self.bias.as_ptr().add(place(0, 0, vector)));
                sums[row][vector] = vectors.add(sums[row][vector], bias);
            });
            if let Some((addend, stride)) = self.addend() {
                each_vector!(|row, vector| {
                    let addend = vectors.load(addend.add(place(stride, row, vector)));
                    sums[row][vector] = vectors.add(sums[row][vector], addend);
                });
            }
            if let Some((low, high)) = self.bounds {
                each_vector!(|row, vector| {
                    sums[row][vector] = vectors.clamp(sums[row][vector], low, high);
                });
            }
            each_vector!(|row, vector| {
                vectors.store(sums[row][vector], values.add(place(stride, row, vector)));
            });
        }
    }
}

/// Writes integer sums, plus a bias and the terms of the zero points, as the target asks.
pub struct IntegerOutput<'a> {
    pub bytes: Shared<'a, u8>,
    /// Elements from one row to the next.
    pub stride: usize,
    pub bias: &'a [i32],
    /// A term for each column, and a factor for all.
    pub input_term: (&'a [i32], i32),
    /// A term for each column, and a factor for each row.
    pub weight_term: Option<(&'a [i32], &'a [i32])>,
    pub scales: &'a [f32],
    pub target: IntegerTarget,
}

/// The elements of an [`IntegerOutput`].
#[derive(Clone, Copy)]
pub enum IntegerTarget {
    /// `i32`.
    Sums,
    /// `f32`: scaled.
    Floats,
    /// `u8` or `i8`: scaled, rounded with ties to even, moved by the zero point and kept in bounds.
    Quantized {
        zero_point: i32,
        low: i32,
        high: i32,
    },
}

impl IntegerTarget {
    pub fn element_size(self) -> usize {
        match self {
            Self::Sums | Self::Floats => WORD,
            Self::Quantized { .. } => 1,
        }
    }
}

// SAFETY: `holds` checks every slice that the store touches.
unsafe impl Epilogue for IntegerOutput<'_> {
    #[inline(always)]
    fn holds(&self, rows: usize, columns: usize) -> bool {
        let size = self.target.element_size();
        let has_terms =
            |(terms, factors): (&[i32], &[i32])| columns <= terms.len() && rows <= factors.len();
        columns
            <= self
                .bias
                .len()
                .min(self.input_term.0.len())
                .min(self.scales.len())
            && self.weight_term.is_none_or(has_terms)
            && self.bytes.as_ptr().addr() & (size - 1) == 0
            && fits(self.bytes.len(), self.stride * size, rows, columns * size)
    }

    #[inline(always)]
    unsafe fn store_rows<V: Vectors>(
        &self,
        vectors: V,
        (sums, width): (&[V::Vector], usize),
        row: usize,
        columns: Range<usize>,
    ) {
        vectors.enter(
            #[inline(always)]
            move || {
                let (mut column, mut first) = (columns.start, 0);
                while column < columns.end && first < width {
                    let sums = (&sums[first..], width);
                    // SAFETY: the caller's promises, and the lanes end with the columns.
                    unsafe {
                        match columns.end - column {
                            lanes if lanes < V::LANES => {
                                self.store_column(vectors, sums, [row, column], lanes)
                            }
                            _ => self.store_column(vectors, sums, [row, column], V::LANES),
                        }
                    }
                    (column, first) = (column + V::LANES, first + 1);
                }
            },
        );
    }
}

impl IntegerOutput<'_> {
    /// Writes the first vector of each row.
    ///
    /// # Safety
    /// As for [`Epilogue::store_rows`], with `lanes` columns from `column` on.
    #[inline(always)]
    unsafe fn store_column<V: Vectors>(
        &self,
        vectors: V,
        (sums, width): (&[V::Vector], usize),
        [mut row, column]: [usize; 2],
        lanes: usize,
    ) {
        let (bytes, stride, weight_term) = (self.bytes.as_ptr(), self.stride, self.weight_term);

        // SAFETY: every slice has these columns and rows.
        unsafe {
            let (terms, factor) = self.input_term;
            let terms = vectors.load_first(terms.as_ptr().add(column), lanes);
            let bias = vectors.add_integers(
                vectors.load_first(self.bias.as_ptr().add(column), lanes),
                vectors.multiply_integers(terms, vectors.splat_integer(factor)),
            );
            let scales = vectors.load_first(self.scales.as_ptr().add(column), lanes);

            let mut index = 0;
            macro_rules! each_row {
                (|$sum:ident, $place:ident| $write:expr) => {
                    while let Some(&sum) = sums.get(index) {
                        let mut $sum = vectors.add_integers(sum, bias);
                        if let Some((terms, factors)) = weight_term {
                            let terms = vectors.load_first(terms.as_ptr().add(column), lanes);
                            let factor = vectors.splat_integer(*factors.get_unchecked(row));
                            $sum = vectors
                                .add_integers($sum, vectors.multiply_integers(terms, factor));
                        }
                        let $place = row * stride + column;
                        $write;
                        (row, index) = (row + 1, index + width);
                    }
                };
            }

            match self.target {
                IntegerTarget::Sums => each_row!(|sum, place| {
                    vectors.store_first(sum, bytes.add(place * WORD), lanes);
                }),
                IntegerTarget::Floats => each_row!(|sum, place| {
                    let scaled = vectors.multiply(vectors.to_floats(sum), scales);
                    vectors.store_first(scaled, bytes.add(place * WORD), lanes);
                }),
                IntegerTarget::Quantized {
                    zero_point,
                    low,
                    high,
                } => {
                    let (low, high) = ((low - zero_point) as f32, (high - zero_point) as f32);
                    let zero_point = vectors.splat_integer(zero_point);
                    each_row!(|sum, place| {
                        let scaled = vectors.multiply(vectors.to_floats(sum), scales);
                        let rounded = vectors.round(vectors.clamp(scaled, low, high));
                        let moved = vectors.add_integers(rounded, zero_point);
                        vectors.store_bytes(moved, bytes.add(place), lanes);
                    });
                }
            }
        }
    }
}
