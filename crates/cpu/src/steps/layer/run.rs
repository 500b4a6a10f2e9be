//! The step that runs a layer and whatever was fused into it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use zerocopy::IntoBytes;

use super::filters::{Filters, Matrices};
use super::pass::{Context, Pass, Target};
use super::stage::Images;
use crate::batch::{Batch, Step};
use crate::buffer::{view, view_mut};
use crate::kernels::gemm::{Addend, Float, FloatOutput, Patches, Product, WORD};
use crate::kernels::maps::Bound;
use crate::kernels::pool::Pool;
use crate::kernels::walk::{Matrix, Tile};
use crate::steps::elementwise::Epilogue;
use crate::team::Shared;

/// The size of one image at each point on its way through a layer.
pub struct ImageBytes {
    pub input: usize,
    pub unpooled: usize,
    pub output: usize,
}

/// The zero point of an input of integers, in the range of `u8`.
#[derive(Clone, Copy)]
pub enum ZeroPoint {
    Fixed(u8),
    /// Each row has its own, as its second operand, whose bits need this flip.
    Operand(u8),
}

/// Its operands are the input, perhaps its zero point, and those of its tail.
pub struct Layer {
    pub pass: Pass,
    pub zero_point: ZeroPoint,
    pub has_residual: bool,
    pub epilogue: Option<Epilogue>,
    pub pool: Option<Pool>,

    pub images_per_row: usize,
    /// With a pool, few enough that they stay in the cache.
    pub images_at_once: usize,
    pub bytes: ImageBytes,
    /// The size of an element before the epilogue, and after it.
    pub sizes: [usize; 2],
    /// The scratch holds the unpooled images, and from here on what the pass needs.
    pub unpooled_bytes: usize,
}

impl Step for Layer {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set,
            team,
            inputs,
            cancelled,
            ..
        } = batch;
        let context = Context {
            set,
            team,
            cancelled,
        };
        let (unpooled, scratch) = batch.scratch.split_at_mut(self.unpooled_bytes);
        let maps = self.epilogue.as_ref().map(|it| it.bind(set, inputs));
        let total = batch.rows * self.images_per_row;

        let mut first = 0;
        while first < total && !cancelled.load(Ordering::Relaxed) {
            let (end, zero_point, tail) = match self.zero_point {
                ZeroPoint::Fixed(zero_point) => (total, zero_point, 1),
                ZeroPoint::Operand(flip) => {
                    let row = first / self.images_per_row;
                    (
                        (row + 1) * self.images_per_row,
                        inputs.row::<u8>(1, row)[0] ^ flip,
                        2,
                    )
                }
            };
            let count = self.images_at_once.min(end - first);
            let part = |bytes: usize| first * bytes..(first + count) * bytes;

            let images = Images {
                bytes: &inputs.all(0)[part(self.bytes.input)],
                count,
                zero_point,
            };
            let output = &mut batch.output[part(self.bytes.output)];
            let tail = Operands {
                residual: self.has_residual.then(|| inputs.all(tail)),
                maps: maps.as_ref(),
                first_line: first * self.pass.geometry().output_pixels(),
            };
            match &self.pool {
                None => self.filter(context, images, tail, output, scratch),
                Some(pool) => {
                    let unpooled = &mut unpooled[..count * self.bytes.unpooled];
                    self.filter(context, images, tail, unpooled, scratch);
                    pool.run(set, team, view(unpooled), view_mut(output), cancelled);
                }
            }
            first += count;
        }
    }
}

/// What follows the sums. Its lines are the pixels of the whole batch.
struct Operands<'a> {
    residual: Option<&'a [f32]>,
    maps: Option<&'a Bound<'a>>,
    first_line: usize,
}

impl Layer {
    #[inline(never)]
    fn filter(
        &self,
        context: Context,
        images: Images,
        tail: Operands,
        output: &mut [u8],
        scratch: &mut [u8],
    ) {
        let (stride, [sum_size, size]) = (self.pass.geometry().filters, self.sizes);
        assert_eq!(
            output.len(),
            images.count * self.pass.geometry().output_pixels() * stride * size
        );
        let output = Shared::from(output);

        self.pass.run(context, images, scratch, |mut sums, spare| {
            let Tile { lines, columns } = sums.tile.clone();
            // SAFETY: no other thread has any of the tile.
            let corner = unsafe { output.tail((lines.start * stride + columns.start) * size) };
            let finished = Matrix::dense(corner.as_ptr(), stride, size);

            let lines = tail.first_line + lines.start..tail.first_line + lines.end;
            let first = lines.start * stride + columns.start;
            let residual = tail.residual.map(|values| (&values[first..], stride));
            let target = match sum_size == size {
                true => Target {
                    bytes: corner,
                    stride,
                    residual,
                },
                false => Target {
                    bytes: spare.into(),
                    stride: columns.len(),
                    residual,
                },
            };
            let unfinished = Matrix::dense(target.bytes.as_ptr(), target.stride, sum_size);
            sums.write(target);

            if let Some(maps) = tail.maps {
                // SAFETY: the sums were just written, and the output holds the tile.
                unsafe { maps.run(Tile { lines, columns }, unfinished, finished) };
            }
        });
    }
}

/// A layer that is one product of floats. For a small one, [`Layer`]'s choices would cost a tenth of the time.
pub struct PlainLayer {
    pub filters: Arc<Filters>,
    pub bounds: Option<(f32, f32)>,
    pub pixels_per_row: usize,
}

impl Step for PlainLayer {
    fn run(&self, batch: Batch<'_>) {
        let Matrices::Groups(groups) = &self.filters.matrices else {
            unreachable!("a plain layer has floats");
        };
        let weights = groups[0].panels();
        let product = Product {
            input: batch.inputs.all(0),
            patches: &Patches::matrix(weights.depth() * WORD, weights.depth()),
            rows: batch.rows * self.pixels_per_row,
            weights,
            cancelled: batch.cancelled,
        };
        let mut output = FloatOutput {
            values: view_mut(batch.output).into(),
            stride: self.filters.bias.len(),
            bias: view(self.filters.bias.as_bytes()),
            addend: Addend::None,
            bounds: self.bounds,
        };
        product.run::<Float, _>(batch.set, batch.team, &mut output);
    }
}
