//! Covers a block of a product with the tiles that suit it.

use std::ops::Range;

use super::layout::{PANEL, WIDE_COLUMNS};
use super::tile::{Tiles, Upcoming};
use super::{Arithmetic, Epilogue, Product, WORD};
use crate::simd::{LANES, Narrow, Simd, Vectors};

/// The most rows of four wide vectors whose sums and operands fit thirty-two registers.
const WIDE_ROWS: usize = 6;

/// A strip of weights shares the L2 cache with the next one and with the input.
const MAX_STRIP_BYTES: usize = 384 << 10;

/// Runs `$tiles` in the one of these shapes that has their height and width.
macro_rules! shapes {
    ($tiles:ident($vectors:expr, $epilogue:expr), $shape:expr, $(($height:literal, $width:literal)),*) => {
        match $shape {
            // SAFETY: the caller's promises hold for these rows, and the strips' vectors are left.
            $(($height, $width) => unsafe { $tiles.run::<_, A, E, $height, $width>($vectors, $epilogue) },)*
            shape => unreachable!("no tile has the shape {shape:?}"),
        }
    };
}

impl Product<'_> {
    /// Computes the first few of `columns`, and says how many it took.
    ///
    /// A multiply-add waits for the last one into the same sum, so a tile needs about eight sums to
    /// keep the processor busy: few rows take wide tiles, and few columns take tall ones.
    ///
    /// # Safety
    /// As for [`Tiles::run`]. Strips only get narrower, by halves, so if the first starts a panel
    /// then each starts one or lies within one.
    #[inline(always)]
    pub(super) unsafe fn strips<S: Simd, A: Arithmetic, E: Epilogue>(
        &self,
        simd: S,
        epilogue: &E,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> usize {
        let vectors = columns.len().div_ceil(LANES);
        let (width, strips, heights) = match (rows.len(), vectors) {
            (1, 8..) => (8, vectors / 8, even_heights(1, 1)),
            (1 | 2, 4..) => (4, vectors / 4, even_heights(rows.len(), 2)),
            (_, 2..) => (2, vectors / 2, even_heights(rows.len(), A::TILE_ROWS)),
            _ => (1, 1, even_heights(rows.len(), 8)),
        };

        let mut grid = self.grid(rows.start, columns.start, (width * LANES, strips), heights);
        for (height, down) in heights {
            if let Some(tiles) = grid.take(height, down) {
                shapes! {
                    tiles(Narrow(simd), epilogue), (height, width),
                    (1, 8), (1, 4), (2, 4),
                    (1, 2), (2, 2), (3, 2), (4, 2), (5, 2), (6, 2),
                    (1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (6, 1), (7, 1), (8, 1)
                }
            }
        }
        grid.across * width * LANES
    }

    /// Whether [`Self::wide_strips`] can take so many rows. Fewer floats would only wait for their weights.
    #[inline(always)]
    pub(super) fn suits_wide<A: Arithmetic>(&self, rows: usize) -> bool {
        (rows >= WIDE_ROWS / 2 || A::ELEMENTS > 1) && self.weights.pitch() >= WIDE_COLUMNS
    }

    /// As [`Self::strips`], in vectors of twice the length.
    ///
    /// # Safety
    /// The same, and the product must suit them.
    #[inline(always)]
    pub(super) unsafe fn wide_strips<V: Vectors, A: Arithmetic, E: Epilogue>(
        &self,
        vectors: V,
        epilogue: &E,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> usize {
        let is_deep = 2 * PANEL * WORD * self.weights.depth() > MAX_STRIP_BYTES;
        let (width, strips, heights) = match columns.len().div_ceil(V::LANES) {
            1 => (1, 1, even_heights(rows.len(), 8)),
            count if count < 4 || (is_deep && rows.len() > 2) => {
                (2, count / 2, even_heights(rows.len(), WIDE_ROWS))
            }
            count => (4, count / 4, even_heights(rows.len(), WIDE_ROWS)),
        };

        let mut grid = self.grid(
            rows.start,
            columns.start,
            (width * V::LANES, strips),
            heights,
        );
        for (height, down) in heights {
            if let Some(tiles) = grid.take(height, down) {
                if const { A::ELEMENTS > 1 } && height < WIDE_ROWS / 2 {
                    shapes! {
                        tiles(vectors, epilogue), (height, width),
                        (1, 4), (2, 4), (1, 2), (2, 2), (1, 1), (2, 1)
                    }
                    continue;
                }
                shapes! {
                    tiles(vectors, epilogue), (height, width),
                    (3, 4), (4, 4), (5, 4), (6, 4),
                    (3, 2), (4, 2), (5, 2), (6, 2),
                    (3, 1), (4, 1), (5, 1), (6, 1), (7, 1), (8, 1)
                }
            }
        }
        grid.across * width * V::LANES
    }

    /// A grid with no tiles yet, for up to `strips` strips of `width` columns.
    #[inline(always)]
    fn grid(
        &self,
        row: usize,
        column: usize,
        (width, strips): (usize, usize),
        heights: Heights,
    ) -> Tiles<'_> {
        let address = self.weights.words().as_ptr().cast::<u8>();
        let (across, upcoming) = if self.weights.is_large() {
            let first = (column + width.max(PANEL)) * self.weights.depth();
            let upcoming = Upcoming {
                address: address.wrapping_add(first * WORD),
                step: (width * WORD).div_ceil(heights[0].1 + heights[1].1),
            };
            // Tiles of each height pass over the strips in turn, so large weights go a strip at a time.
            (1, upcoming)
        } else {
            (strips, Upcoming { address, step: 0 })
        };
        Tiles {
            product: self,
            row,
            column,
            down: 0,
            across,
            upcoming,
        }
    }
}

impl Tiles<'_> {
    /// The next `down` tiles of each strip, if that is any.
    #[inline(always)]
    fn take(&mut self, height: usize, down: usize) -> Option<Self> {
        let tiles = Self { down, ..*self };
        let fetched = down * self.product.weights.depth() * self.upcoming.step;
        self.row += height * down;
        self.upcoming.address = self.upcoming.address.wrapping_add(fetched);
        (down > 0).then_some(tiles)
    }
}

/// Two heights of tile, each with its count.
type Heights = [(usize, usize); 2];

/// Cuts rows into the fewest tiles, as heights and counts, with no short and slow one at the end.
#[inline(always)]
fn even_heights(rows: usize, tallest: usize) -> Heights {
    if rows <= tallest {
        return [(rows, 1), (0, 0)];
    }
    let tiles = rows.div_ceil(tallest);
    let mut height = tallest;
    while (height - 1) * tiles >= rows {
        height -= 1;
    }
    let shorter = height * tiles - rows;
    [(height, tiles - shorter), (height - 1, shorter)]
}
