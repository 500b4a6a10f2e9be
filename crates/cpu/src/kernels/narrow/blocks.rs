//! Integers of 4 or 8 bits, with a scale and a zero point for each block of the depth.

use microtome_compiler::evaluate::block_code;
use microtome_compiler::{Budget, Error};

use super::{Encoding, Half, NarrowWeights, Strips, WIDTH};
use crate::kernels::gemm::WORD;
use crate::simd::{Vectors, Word};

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
    /// The blocks in the depth.
    pub(super) count: usize,
    pub(super) codes: Strips<Word>,
    /// A line for each block.
    scales: Scales,
    /// A byte for each block.
    zero_points: Option<Strips<Word>>,
}

/// Those of a model that was trained in 16 bits mostly fit 16 bits too, which saves a tenth of the reads.
enum Scales {
    Floats(Strips<f32>),
    Halves(Half, Strips<u16>),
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

        let (words, _) = source.bytes.as_chunks();
        let codes = Strips::new([columns, lines], budget, |column, line| {
            match words[column * lines + line] {
                word if quantizes_input && bits == 4 => interleave(word),
                word => word,
            }
        })?;
        let scale = |column: usize, block: usize| source.scales[column * blocks + block];
        let scales = match Half::holding(source.scales) {
            Some(half) => {
                let narrow = |column, block| half.narrow(scale(column, block));
                Scales::Halves(half, Strips::new([columns, blocks], budget, narrow)?)
            }
            None => Scales::Floats(Strips::new([columns, blocks], budget, scale)?),
        };
        let zero_points = source.zero_points.map(|points| {
            Strips::new([columns, blocks.div_ceil(WORD)], budget, |column, line| {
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
            count: blocks,
            codes,
            scales,
            zero_points: zero_points.transpose()?,
        }));
        Ok(Self { depth, encoding })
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

impl Blocks {
    /// A block's scales in `COUNT` vectors of columns.
    ///
    /// # Safety
    /// The weights must have the block, and one of their strips the columns.
    #[inline(always)]
    pub(super) unsafe fn scales<V: Vectors, const COUNT: usize>(
        &self,
        vectors: V,
        place: [usize; 2],
    ) -> [V::Vector; COUNT] {
        // SAFETY: the caller's promises.
        unsafe {
            match &self.scales {
                Scales::Floats(floats) => floats.words(vectors, place),
                Scales::Halves(Half::F16, halves) => Half::F16.line(vectors, halves, place),
                Scales::Halves(Half::Bf16, halves) => Half::Bf16.line(vectors, halves, place),
            }
        }
    }

    /// A block's zero points, as integers.
    ///
    /// # Safety
    /// As for [`Self::scales`].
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
        let mut points = unsafe { packed.words::<V, COUNT>(vectors, [column, block / WORD]) };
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
        (column, depth): (usize, usize),
        mut visit: impl FnMut(usize, [V::Vector; WIDTH]),
    ) {
        let (mut line, mut block) = (0, 0);
        while line < depth {
            // SAFETY: the strip is whole, and has each block of the depth.
            let (scales, mut offsets) = unsafe {
                (
                    self.scales::<V, WIDTH>(vectors, [column, block]),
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
                let mut integers = unsafe { self.codes.words::<V, WIDTH>(vectors, place) };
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
