//! Depthwise convolution that reads its input where it lies, and each vector of a line once for
//! all the neighbouring outputs that see it. Its sums have the bits of [`super::depthwise`]'s.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::gemm::{Arithmetic, Epilogue, Panels, WIDE_COLUMNS, WORD, spill};
use super::pool::Slide;
use crate::simd::{InstructionSet, LANES, Vectors, Word, dispatch_vectors};

/// Neighbouring outputs that are summed together.
const POSITIONS: usize = 8;

/// The widest filter. A word has a bit for each column of the input that a tile sees.
const MAX_TAPS: usize = u64::BITS as usize - 2 * POSITIONS;

/// Some filters over channels-last images of floats or bytes.
#[derive(Clone, Copy)]
pub struct Sliding<'a> {
    /// Down and across.
    pub slides: [Slide; 2],
    pub input: &'a [u8],
    /// The channels of a pixel, and the first that these filters read.
    pub channels: [usize; 2],
    /// For bytes: what is added to each, with wrapping, and the padding after that.
    pub bytes: [u8; 2],
    pub weights: Panels<'a>,
    pub cancelled: &'a AtomicBool,
}

/// Where a tile's input is.
#[derive(Clone, Copy)]
struct Tile {
    /// Of its image, moved to its first column, which may lie over the padding.
    start: *const u8,
    line: usize,
    /// A bit for each of its columns that is in the image.
    inside: u64,
}

impl Sliding<'_> {
    /// Whether it has a kernel for such windows over so many channels.
    pub fn suits([_, across]: [Slide; 2], channels: usize, is_float: bool) -> bool {
        let window = across.window;
        (2..=MAX_TAPS).contains(&window.kernel)
            && window.stride <= 2
            && window.dilation == 1
            && across.output > POSITIONS / 2
            && (is_float || channels.is_multiple_of(WIDE_COLUMNS))
    }

    /// Computes some output pixels, counted through all images. The first is the epilogue's row 0.
    /// A row may be stored twice.
    pub fn run<A: Arithmetic, E: Epilogue>(
        self,
        set: InstructionSet,
        pixels: Range<usize>,
        epilogue: &mut E,
    ) {
        let ([down, across], [channels, first]) = (self.slides, self.channels);
        let columns = self.weights.columns();
        assert!(Self::suits(self.slides, channels, A::ELEMENTS == 1));
        assert!(first + columns <= channels && first.is_multiple_of(WIDE_COLUMNS));
        assert!(self.weights.pitch().is_multiple_of(WIDE_COLUMNS));
        assert_eq!(
            self.weights.depth(),
            down.window.kernel * across.window.kernel
        );
        let images = pixels.end.div_ceil(down.output * across.output);
        assert!(images * down.input * across.input * channels * size::<A>() <= self.input.len());
        assert!(self.input.as_ptr().addr().is_multiple_of(size::<A>()));
        assert!(epilogue.holds(pixels.len(), columns));

        // SAFETY: the assertions above.
        unsafe {
            if const { A::ELEMENTS > 1 } {
                dispatch_vectors!(integers, set, |vectors| {
                    self.lines::<_, A, E>(vectors, pixels, epilogue);
                });
            } else {
                dispatch_vectors!(set, |vectors| {
                    self.lines::<_, A, E>(vectors, pixels, epilogue);
                });
            }
        }
    }

    /// # Safety
    /// What [`Self::run`] asserts must hold.
    #[inline(always)]
    unsafe fn lines<V: Vectors, A: Arithmetic, E: Epilogue>(
        &self,
        vectors: V,
        pixels: Range<usize>,
        epilogue: &E,
    ) {
        let ([down, across], [channels, first]) = (self.slides, self.channels);
        let pitch = channels * size::<A>();
        let (line, mut column) = (pixels.start / across.output, pixels.start % across.output);
        let (mut image, mut line) = (line / down.output, line % down.output);

        let mut row = 0;
        while row < pixels.len() && !self.cancelled.load(Ordering::Relaxed) {
            let count = (across.output - column).min(pixels.len() - row);
            for step in (0..count).step_by(POSITIONS) {
                // A tile that would overhang goes over its neighbour again.
                let step = step.min(count.saturating_sub(POSITIONS));
                let left = ((column + step) * across.window.stride).cast_signed()
                    - across.window.pad_before.cast_signed();
                let before = |end: isize| {
                    let count = u32::try_from((end - left).max(0)).unwrap_or(u32::MAX);
                    !u64::MAX.unbounded_shl(count)
                };
                let corner = image * down.input * across.input * pitch + first * size::<A>();
                let tile = Tile {
                    start: (self.input.as_ptr().wrapping_add(corner))
                        .wrapping_offset(left * pitch.cast_signed()),
                    line,
                    inside: before(across.input.cast_signed()) & !before(0),
                };
                let rows = row + step..row + count.min(step + POSITIONS);
                // SAFETY: the caller's promises, and these are rows of the epilogue.
                unsafe {
                    match across.window.stride {
                        1 => self.tile::<V, A, E, 1>(vectors, tile, rows, epilogue),
                        _ => self.tile::<V, A, E, 2>(vectors, tile, rows, epilogue),
                    }
                }
            }
            (row, column, line) = (row + count, 0, line + 1);
            if line == down.output {
                (image, line) = (image + 1, 0);
            }
        }
    }

    /// Computes all channels of up to [`POSITIONS`] rows.
    ///
    /// # Safety
    /// As for [`Self::lines`].
    #[inline(always)]
    unsafe fn tile<V: Vectors, A: Arithmetic, E: Epilogue, const STRIDE: usize>(
        &self,
        vectors: V,
        tile: Tile,
        rows: Range<usize>,
        epilogue: &E,
    ) {
        vectors.enter(
            #[inline(always)]
            move || {
                let columns = self.weights.columns();
                for channel in (0..columns).step_by(V::LANES) {
                    // SAFETY: the caller's promises, and the lanes end with the columns.
                    unsafe {
                        // Only long vectors read some of their lanes at no cost.
                        let sums = match V::LANES.min(columns - channel) {
                            LANES if V::LANES == LANES => {
                                self.sums::<V, A, STRIDE>(vectors, tile, channel, LANES)
                            }
                            lanes => self.sums::<V, A, STRIDE>(vectors, tile, channel, lanes),
                        };
                        if rows.len() == POSITIONS {
                            epilogue.store(vectors, sums, rows.start, channel..columns);
                        } else {
                            let sums = spill(vectors, sums);
                            let sums = (sums[..rows.len()].as_flattened(), 1);
                            epilogue.store_rows(vectors, sums, rows.start, channel..columns);
                        }
                    }
                }
            },
        );
    }

    /// # Safety
    /// As for [`Self::lines`], with `lanes` filters from `channel` on.
    #[inline(always)]
    unsafe fn sums<V: Vectors, A: Arithmetic, const STRIDE: usize>(
        &self,
        vectors: V,
        tile: Tile,
        channel: usize,
        lanes: usize,
    ) -> [[V::Vector; 1]; POSITIONS] {
        let [down, across] = self.slides;
        let pitch = self.channels[0] * size::<A>();
        let [shift, padding] = self.bytes.map(|byte| vectors.splat_integer(byte.into()));
        let mut weights =
            (self.weights.words().as_ptr()).wrapping_add(self.weights.offset(channel));
        let mut sums = [[vectors.zero()]; POSITIONS];

        for tap in 0..down.window.kernel {
            let line = down.window.position(tile.line, tap, down.input);
            let mut inside = if line.is_some() { tile.inside } else { 0 };
            let offset = line.unwrap_or(0) * across.input * pitch + channel * size::<A>();
            let mut start = tile.start.wrapping_add(offset);

            // Takes so many of a line's taps, whose weights stay in registers.
            macro_rules! take {
                ($taps:literal) => {{
                    let mut factors = [vectors.zero(); $taps];
                    for factor in &mut factors {
                        // SAFETY: the panel has a line for each tap.
                        *factor = unsafe { vectors.load::<Word>(weights) };
                        weights = weights.wrapping_add(self.weights.pitch());
                    }
                    each_column!(|column| if column < STRIDE * (POSITIONS - 1) + $taps {
                        let at = start.wrapping_add(column * pitch);
                        // SAFETY: a column that is inside has these channels.
                        let values = unsafe {
                            match (inside >> column & 1, A::ELEMENTS) {
                                (0, 1) => vectors.zero(),
                                (0, _) => padding,
                                (_, 1) => vectors.load_first(at.cast::<f32>(), lanes),
                                _ => vectors
                                    .and(vectors.add_integers(vectors.load_bytes(at), shift), 0xff),
                            }
                        };
                        for tap in 0..$taps {
                            let step = column.wrapping_sub(tap);
                            if step % STRIDE == 0 && step / STRIDE < POSITIONS {
                                let [sum] = &mut sums[step / STRIDE];
                                *sum = A::multiply_add(vectors, values, factors[tap], *sum);
                            }
                        }
                    });
                    (start, inside) = (start.wrapping_add($taps * pitch), inside >> $taps);
                    $taps
                }};
            }
            let mut left = across.window.kernel;
            while left > 0 {
                left -= match left {
                    2 | 4 => take!(2),
                    _ => take!(3),
                };
            }
        }
        sums
    }
}

/// Repeats a statement for each column that three taps can see, which no loop is certain to be unrolled for.
macro_rules! each_column {
    (|$column:ident| $body:expr) => {
        each_column!($column, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
    };
    ($column:ident, $body:expr, $($index:literal)*) => {
        $({
            let $column: usize = $index;
            $body;
        })*
    };
}
use each_column;

/// The bytes of one channel of the input.
const fn size<A: Arithmetic>() -> usize {
    if A::ELEMENTS == 1 { WORD } else { 1 }
}
