//! 3×3 convolution by Winograd's F(2×2, 3×3): 16 multiplications for four outputs, in place of 36.
//!
//! A *tile* is 2×2 output pixels, which see 4×4 input pixels. Sums and differences turn those into
//! 16 *terms*, each term is one matrix product over the channels, and sums and differences turn the
//! products back. Larger tiles would save more, but round ten times worse and need twice the weights.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::{Budget, Error};
use zerocopy::IntoBytes;

use super::gemm::{
    Float, FloatOutput, PANEL, Packed, Patches, Product, STRIP, WORD, WORDS_PER_CYCLE,
};
use super::grid::{Cycles, Work};
use super::pool::Slide;
use super::walk::Tile;
use crate::buffer::{Buffer, LINE, view_mut};
use crate::simd::{InstructionSet, LANES, Simd, Vectors, dispatch, dispatch_vectors};
use crate::team::{Shared, Team};

const TERMS: usize = 16;

/// Weights of at most this size stay in the L2 cache beside a small block of tiles.
const CACHED_BYTES: usize = 512 << 10;

/// The most tiles in a block beside such weights, and beside those that each block must stream.
const BLOCK_TILES: [usize; 2] = [24, 54];

/// Filters as terms: for each strip of them, a matrix for each term.
pub struct Terms {
    weights: Packed,
    bias: Buffer<f32>,
}

impl Terms {
    /// The size of the terms of these filters.
    pub fn bytes(filters: usize, channels: usize) -> usize {
        Packed::length(filters.next_multiple_of(STRIP) * TERMS, channels).saturating_mul(WORD)
    }

    /// From weights that are `[filter][channel][3][3]`.
    pub fn new(
        set: InstructionSet,
        weights: &[f32],
        bias: Buffer<f32>,
        budget: &Budget,
    ) -> Result<Self, Error> {
        let (kernels, _) = weights.as_chunks::<9>();
        let channels = kernels.len() / bias.len();
        let columns = bias.len().next_multiple_of(STRIP) * TERMS;
        let mut packed = Packed::zeroed(columns, channels, budget)?;

        dispatch!(
            set,
            |simd| for (panel, filters) in kernels.chunks(PANEL * channels).enumerate() {
                let first = panel * PANEL / STRIP * STRIP * TERMS + panel * PANEL % STRIP;
                for channel in 0..channels {
                    for (vector, filters) in filters.chunks(LANES * channels).enumerate() {
                        let mut taps = [[0.0; LANES]; 9];
                        for (lane, kernel) in
                            filters[channel..].iter().step_by(channels).enumerate()
                        {
                            for (tap, &weight) in taps.iter_mut().zip(kernel) {
                                tap[lane] = weight;
                            }
                        }
                        for (term, &values) in
                            filter_terms(simd, taps).as_flattened().iter().enumerate()
                        {
                            let line = packed.line_mut(first + term * STRIP, channel);
                            let words = line[vector * LANES..][..LANES].as_mut_bytes();
                            words.copy_from_slice(simd.float_lanes(values).as_bytes());
                        }
                    }
                }
            }
        );
        Ok(Self {
            weights: packed,
            bias,
        })
    }
}

/// The images of one run, all channels-last.
pub struct Images<'a> {
    pub count: usize,
    pub input: &'a [f32],
    pub residual: Option<&'a [f32]>,
    pub output: Shared<'a, f32>,
}

/// A convolution of images of one size, which writes `clamp(sum + bias + residual)`.
pub struct Winograd {
    slides: [Slide; 2],
    channels: usize,
    bounds: Option<(f32, f32)>,
    /// The most tiles that are transformed at a time, and their rows in the matrix of a term.
    block: usize,
    rows: Patches<'static>,
    /// A pixel of padding, or a bias that adds nothing.
    zeros: Buffer<f32>,
}

/// The image of a tile, and its first output line and column.
type Corner = [usize; 3];

impl Winograd {
    /// Channels and filters must be whole vectors. No run has more than `images`.
    pub fn new(
        slides: [Slide; 2],
        [images, channels, filters]: [usize; 3],
        bounds: Option<(f32, f32)>,
        budget: &Budget,
    ) -> Result<Self, Error> {
        assert!(channels.is_multiple_of(LANES) && filters.is_multiple_of(LANES));
        let streams = Terms::bytes(filters, channels) > CACHED_BYTES;
        let block = BLOCK_TILES[usize::from(streams)].min(images * Self::tiles(slides));
        Ok(Self {
            slides,
            channels,
            bounds,
            block,
            rows: Patches::matrix(channels * WORD, channels),
            zeros: Buffer::zeroed(channels.max(STRIP), budget, "padding")?,
        })
    }

    /// The tiles of one image.
    pub fn tiles([down, across]: [Slide; 2]) -> usize {
        down.output.div_ceil(2) * across.output.div_ceil(2)
    }

    /// What each thread needs.
    pub fn scratch_bytes(&self) -> usize {
        TERMS * (self.pitch(self.channels) + self.pitch(STRIP)) * WORD
    }

    /// Floats from the matrix of one term to the next. The odd line spreads them over the cache's sets.
    fn pitch(&self, columns: usize) -> usize {
        (self.block * columns).next_multiple_of(2 * LINE / WORD) + LINE / WORD
    }

    /// Calls `finish` on each stretch of output pixels and filters, from the thread that has written it.
    pub fn run(
        &self,
        (set, team): (InstructionSet, Team),
        terms: &Terms,
        (images, finish): (&Images, Option<&(dyn Fn(Tile) + Sync)>),
        scratch: &mut [u8],
        cancelled: &AtomicBool,
    ) {
        let depth = (TERMS * self.channels) as f32;
        let work = Work {
            rows: images.count * Self::tiles(self.slides),
            columns: terms.bias.len(),
            max_rows: self.block,
            row_unit: 1,
            column_unit: STRIP,
            cycles: Cycles {
                per_element: depth / WORDS_PER_CYCLE as f32,
                per_row: depth / 2.0,
                per_column: depth,
            },
        };
        let grid = work.grid(team);

        grid.team.each_with(grid.parts(), scratch, |part, scratch| {
            if cancelled.load(Ordering::Relaxed) {
                return;
            }
            let Tile {
                lines: tiles,
                columns: filters,
            } = grid.part(part);
            let (inputs, products) =
                view_mut(scratch).split_at_mut(TERMS * self.pitch(self.channels));

            dispatch_vectors!(set, |vectors| {
                self.scatter(vectors, images.input, tiles.clone(), inputs);
            });
            for first in filters.clone().step_by(STRIP) {
                let strip = first..filters.end.min(first + STRIP);
                let matrices = inputs.chunks(self.pitch(self.channels));
                for (term, (input, output)) in matrices
                    .zip(products.chunks_mut(self.pitch(STRIP)))
                    .enumerate()
                {
                    let column = first * TERMS + term * STRIP;
                    let product = Product {
                        input: input.as_bytes(),
                        patches: &self.rows,
                        rows: tiles.len(),
                        weights: terms.weights.panels().part(column..column + strip.len()),
                        cancelled,
                    };
                    let mut output = FloatOutput::plain(output.into(), STRIP, &self.zeros);
                    product.run_whole::<Float, _>(set, &mut output);
                }
                // SAFETY: no other part has both these tiles and these filters.
                dispatch_vectors!(set, |vectors| unsafe {
                    self.gather(
                        vectors,
                        products,
                        (tiles.clone(), strip),
                        &terms.bias,
                        images,
                    );
                });
            }
            if let Some(finish) = finish {
                self.stretches(tiles, |lines| {
                    let columns = filters.clone();
                    finish(Tile { lines, columns });
                });
            }
        });
    }

    /// Visits the ranges of output pixels that some tiles cover.
    fn stretches(&self, mut tiles: Range<usize>, visit: impl Fn(Range<usize>)) {
        let [height, width] = self.slides.map(|slide| slide.output);
        while !tiles.is_empty() {
            let [image, top, left] = self.corner(tiles.start);
            let right = width.min(left + 2 * tiles.len());
            for line in image * height + top..image * height + height.min(top + 2) {
                visit(line * width + left..line * width + right);
            }
            tiles.start += (right - left).div_ceil(2);
        }
    }

    #[inline(always)]
    fn corner(&self, tile: usize) -> Corner {
        let (tiles, across) = (Self::tiles(self.slides), self.slides[1].output.div_ceil(2));
        [tile / tiles, tile % tiles / across * 2, tile % across * 2]
    }

    /// Turns the input of some tiles into a row of each term's matrix.
    #[allow(clippy::needless_range_loop)]
    #[inline(always)]
    fn scatter<V: Vectors>(
        &self,
        vectors: V,
        input: &[f32],
        tiles: Range<usize>,
        terms: &mut [f32],
    ) {
        let ([down, across], channels) = (self.slides, self.channels);
        let pitch = self.pitch(channels);
        assert!(tiles.len() <= self.block && terms.len() >= TERMS * pitch);

        for (row, tile) in tiles.enumerate() {
            let [image, top, left] = self.corner(tile);
            let mut pixels = [[self.zeros[..channels].as_ptr(); 4]; 4];
            for y in 0..4 {
                for x in 0..4 {
                    if let Some(line) = down.window.position(top, y, down.input)
                        && let Some(column) = across.window.position(left, x, across.input)
                    {
                        let pixel = (image * down.input + line) * across.input + column;
                        pixels[y][x] = input[pixel * channels..][..channels].as_ptr();
                    }
                }
            }

            for channel in (0..channels).step_by(V::LANES) {
                let lanes = lanes::<V>(channels - channel);
                let mut lines = [[vectors.zero(); 4]; 4];
                for y in 0..4 {
                    for x in 0..4 {
                        // SAFETY: each pixel has the channels, which are whole vectors.
                        lines[y][x] =
                            unsafe { vectors.load_first(pixels[y][x].add(channel), lanes) };
                    }
                    lines[y] = spread(vectors, lines[y]);
                }
                for x in 0..4 {
                    let column = spread(
                        vectors,
                        [lines[0][x], lines[1][x], lines[2][x], lines[3][x]],
                    );
                    for y in 0..4 {
                        let place = (y * 4 + x) * pitch + row * channels + channel;
                        // SAFETY: as asserted, each term's matrix has the row.
                        unsafe {
                            vectors.store_first(column[y], terms.as_mut_ptr().add(place), lanes)
                        };
                    }
                }
            }
        }
    }

    /// Turns a row of each term's products into the output of a tile, for one strip of filters.
    ///
    /// # Safety
    /// No other thread may write these filters of these tiles.
    #[allow(clippy::needless_range_loop)]
    #[inline(always)]
    unsafe fn gather<V: Vectors>(
        &self,
        vectors: V,
        products: &[f32],
        (tiles, strip): (Range<usize>, Range<usize>),
        bias: &[f32],
        images: &Images,
    ) {
        let ([down, across], pitch) = (self.slides, self.pitch(STRIP));
        assert!(tiles.len() <= self.block && products.len() >= TERMS * pitch);
        assert!(strip.len() <= STRIP && strip.len().is_multiple_of(LANES));

        for (row, tile) in tiles.enumerate() {
            let [image, top, left] = self.corner(tile);
            for filter in strip.clone().step_by(V::LANES) {
                let lanes = lanes::<V>(strip.end - filter);
                let first = row * STRIP + filter - strip.start;
                let mut lines = [[vectors.zero(); 2]; 4];
                for y in 0..4 {
                    let mut line = [vectors.zero(); 4];
                    for x in 0..4 {
                        let place = (y * 4 + x) * pitch + first;
                        // SAFETY: as asserted, each term's matrix has the row.
                        line[x] =
                            unsafe { vectors.load_first(products.as_ptr().add(place), lanes) };
                    }
                    lines[y] = collect(vectors, line);
                }

                // SAFETY: the slice has the lanes.
                let offset = unsafe { vectors.load_first(bias[filter..][..lanes].as_ptr(), lanes) };
                for x in 0..2 {
                    let column = collect(
                        vectors,
                        [lines[0][x], lines[1][x], lines[2][x], lines[3][x]],
                    );
                    for y in 0..2 {
                        if top + y >= down.output || left + x >= across.output {
                            continue;
                        }
                        let pixel = (image * down.output + top + y) * across.output + left + x;
                        let place = pixel * bias.len() + filter;
                        let mut sum = vectors.add(column[y], offset);
                        if let Some(residual) = images.residual {
                            let residual = residual[place..][..lanes].as_ptr();
                            // SAFETY: the slice has the lanes.
                            sum = vectors.add(sum, unsafe { vectors.load_first(residual, lanes) });
                        }
                        if let Some((low, high)) = self.bounds {
                            sum = vectors.clamp(sum, low, high);
                        }
                        // SAFETY: the caller's promise.
                        unsafe {
                            let output = images.output.part(place..place + lanes);
                            vectors.store_first(sum, output.as_mut_ptr(), lanes);
                        }
                    }
                }
            }
        }
    }
}

/// How many of `rest` channels, which are whole short vectors, one vector takes.
#[inline(always)]
fn lanes<V: Vectors>(rest: usize) -> usize {
    if V::LANES == LANES {
        LANES
    } else {
        rest.min(V::LANES)
    }
}

/// The terms of four inputs along one axis.
#[inline(always)]
fn spread<V: Vectors>(vectors: V, [a, b, c, d]: [V::Vector; 4]) -> [V::Vector; 4] {
    [
        vectors.subtract(a, c),
        vectors.add(b, c),
        vectors.subtract(c, b),
        vectors.subtract(b, d),
    ]
}

/// The two outputs of four products along one axis.
#[inline(always)]
fn collect<V: Vectors>(vectors: V, [a, b, c, d]: [V::Vector; 4]) -> [V::Vector; 2] {
    [
        vectors.add(vectors.add(a, b), c),
        vectors.subtract(vectors.subtract(b, c), d),
    ]
}

/// The terms of three taps along one axis.
#[inline(always)]
fn spread_taps<S: Simd>(simd: S, [a, b, c]: [S::Floats; 3]) -> [S::Floats; 4] {
    let (ends, half) = (simd.add(a, c), simd.splat(0.5));
    [
        a,
        simd.multiply(simd.add(ends, b), half),
        simd.multiply(simd.subtract(ends, b), half),
        c,
    ]
}

#[inline(always)]
fn filter_terms<S: Simd>(simd: S, taps: [[f32; LANES]; 9]) -> [[S::Floats; 4]; 4] {
    let mut columns = [[simd.splat(0.0); 4]; 3];
    for (x, column) in columns.iter_mut().enumerate() {
        *column = spread_taps(
            simd,
            [
                simd.floats(taps[x]),
                simd.floats(taps[3 + x]),
                simd.floats(taps[6 + x]),
            ],
        );
    }
    let mut terms = [[simd.splat(0.0); 4]; 4];
    for (y, line) in terms.iter_mut().enumerate() {
        *line = spread_taps(simd, [columns[0][y], columns[1][y], columns[2][y]]);
    }
    terms
}
