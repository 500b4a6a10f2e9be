//! Integers of 4 or 8 bits, with a scale and a zero point for each block of the depth.

use microtome_compiler::evaluate::block_code;
use microtome_compiler::{Budget, Error};

use super::{AHEAD, Encoding, NarrowWeights, WIDTH};
use crate::kernels::gemm::{PANEL, Packed, STRIP, WORD};
use crate::simd::{Simd, Vectors, Word};

/// Weights as `[column][block]`. The first of two 4-bit integers is the low half of their byte.
pub struct BlocksSource<'a> {
    pub bytes: &'a [u8],
    pub scales: &'a [f32],
    /// Integers like the weights, in whole bytes for each column. Without any, they are the middle
    /// of the integers' range.
    pub zero_points: Option<&'a [u8]>,
    pub bits: usize,
    /// Weights in a block. It and the depth are multiples of 8.
    pub length: usize,
    pub depth: usize,
    /// Whether the input is rounded to bytes. Then a block has at most 256 weights.
    pub quantizes_input: bool,
}

pub struct Blocks {
    pub(super) bits: usize,
    pub(super) length: usize,
    pub(super) quantizes_input: bool,
    /// A word for each block.
    pub(super) scales: Packed,
    /// A byte for each block.
    zero_points: Option<Packed>,
}

impl NarrowWeights {
    pub fn from_blocks(source: &BlocksSource, budget: &Budget) -> Result<Self, Error> {
        let &BlocksSource {
            bits,
            length,
            depth,
            quantizes_input,
            ..
        } = source;
        assert!(matches!(bits, 4 | 8) && length.is_multiple_of(8) && depth.is_multiple_of(8));
        let blocks = depth.div_ceil(length);
        let (columns, lines) = (source.scales.len() / blocks, blocks * length * bits / 32);

        let pack = |lines: usize, word: &dyn Fn(usize, usize) -> Word| {
            Packed::new(
                columns.next_multiple_of(STRIP),
                lines,
                budget,
                |column, line| {
                    if column < columns {
                        word(column, line)
                    } else {
                        [0; WORD]
                    }
                },
            )
        };
        let (words, _) = source.bytes.as_chunks();
        let words = pack(lines, &|column, line| match words[column * lines + line] {
            word if quantizes_input && bits == 4 => interleave(word),
            word => word,
        })?;
        let scales = pack(blocks, &|column, block| {
            source.scales[column * blocks + block].to_ne_bytes()
        })?;
        let zero_points = source.zero_points.map(|points| {
            pack(blocks.div_ceil(WORD), &|column, line| {
                let points = &points[column * (blocks * bits).div_ceil(8)..];
                std::array::from_fn(|byte| {
                    block_code(points, (line * WORD + byte).min(blocks - 1), bits)
                })
            })
        });

        let encoding = Encoding::Blocks(Box::new(Blocks {
            bits,
            length,
            quantizes_input,
            scales,
            zero_points: zero_points.transpose()?,
        }));
        Ok(Self {
            words,
            depth,
            encoding,
        })
    }
}

/// Moves the first four of eight 4-bit integers to the low halves of the bytes, and the rest to the high.
fn interleave(word: Word) -> Word {
    let swap = |bits: u32, mask: u32, distance: u32| {
        let differences = (bits ^ (bits >> distance)) & mask;
        bits ^ differences ^ (differences << distance)
    };
    swap(
        swap(u32::from_le_bytes(word), 0x0000_ff00, 8),
        0x00f0_00f0,
        4,
    )
    .to_le_bytes()
}

/// One line of `COUNT` vectors of columns.
///
/// # Safety
/// The panels must have the line and the columns, which start a panel or lie within one.
#[inline(always)]
pub(super) unsafe fn load_line<V: Vectors, const COUNT: usize>(
    vectors: V,
    packed: &Packed,
    [column, line]: [usize; 2],
    fetches_ahead: bool,
) -> [V::Vector; COUNT] {
    let first = packed
        .words()
        .as_ptr()
        .wrapping_add(packed.offset(column) + line * PANEL);
    let mut words = [vectors.zero(); COUNT];
    for vector in 0..COUNT {
        let address = first.wrapping_add(packed.offset(vector * V::LANES));
        if fetches_ahead && (vector * V::LANES).is_multiple_of(PANEL / 2) {
            vectors.simd().prefetch(address.wrapping_add(AHEAD));
        }
        // SAFETY: the caller's promises.
        words[vector] = unsafe { vectors.load(address) };
    }
    words
}

impl Blocks {
    /// A block's zero points, as integers.
    ///
    /// # Safety
    /// As for [`load_line`].
    #[inline(always)]
    #[allow(clippy::cast_possible_truncation, reason = "it is below 32")]
    pub(super) unsafe fn zero_points<V: Vectors, const COUNT: usize>(
        &self,
        vectors: V,
        [column, block]: [usize; 2],
    ) -> [V::Vector; COUNT] {
        let Some(packed) = &self.zero_points else {
            return [vectors.splat_integer(1 << (self.bits - 1)); COUNT];
        };
        // SAFETY: the caller's promises.
        let mut points =
            unsafe { load_line::<V, COUNT>(vectors, packed, [column, block / WORD], false) };
        for vector in 0..COUNT {
            let moved = vectors.shift_right(points[vector], (block % WORD * 8) as u32);
            points[vector] = vectors.and(moved, 0xff);
        }
        points
    }

    /// # Safety
    /// As for [`NarrowWeights::each_line`].
    #[inline(always)]
    pub(super) unsafe fn each_line<V: Vectors, const BITS: u32>(
        &self,
        vectors: V,
        (words, column, depth): (&Packed, usize, usize),
        mut visit: impl FnMut(usize, [V::Vector; WIDTH]),
    ) {
        let (mut line, mut block) = (0, 0);
        while line < depth {
            // SAFETY: the strip is whole, and has each block of the depth.
            let (scales, mut offsets) = unsafe {
                (
                    load_line::<V, WIDTH>(vectors, &self.scales, [column, block], true),
                    self.zero_points::<V, WIDTH>(vectors, [column, block]),
                )
            };
            for vector in 0..WIDTH {
                let negated = vectors.subtract(vectors.zero(), vectors.to_floats(offsets[vector]));
                offsets[vector] = vectors.multiply(negated, scales[vector]);
            }

            let end = depth.min(line + self.length);
            while line < end {
                let place = [column, line / (32 / BITS) as usize];
                // SAFETY: the strip has each word of the depth, which is whole words.
                let mut integers = unsafe { load_line::<V, WIDTH>(vectors, words, place, true) };
                for _ in 0..32 / BITS {
                    let mut weights = integers;
                    for vector in 0..WIDTH {
                        let low = vectors.to_floats(vectors.and(integers[vector], (1 << BITS) - 1));
                        weights[vector] =
                            vectors.multiply_add(low, scales[vector], offsets[vector]);
                        integers[vector] = vectors.shift_right(integers[vector], BITS);
                    }
                    visit(line, weights);
                    line += 1;
                }
            }
            block += 1;
        }
    }
}
