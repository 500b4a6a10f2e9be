//! The step that runs a layer and whatever was fused into it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use microtome_compiler::ir::Constant;
use zerocopy::IntoBytes;

use super::filters::{Filters, Format};
use super::stage::Stage;
use crate::batch::{Batch, Step};
use crate::buffer::{view, view_mut};
use crate::kernels::depthwise::depthwise;
use crate::kernels::gemm::{
    Addend, Float, FloatOutput, IntegerOutput, IntegerTarget, Pairs, Patches, Product, Quads,
};
use crate::kernels::pool::Pool;
use crate::simd::InstructionSet;
use crate::steps::elementwise::Epilogue;
use crate::team::Team;

/// What follows the sums.
pub enum Finish {
    Float {
        bounds: Option<(f32, f32)>,
    },
    Integer {
        scales: Constant,
        target: IntegerTarget<'static>,
    },
}

/// The size of one image at each point on its way through a layer.
pub struct ImageBytes {
    pub input: usize,
    pub unpooled: usize,
    pub output: usize,
}

/// Takes a few images at a time through every stage, so that they stay in the cache.
///
/// Its operands are the input and those of its tail.
pub struct Layer {
    pub stage: Option<Stage>,
    pub filters: Arc<Filters>,
    pub patches: Patches,
    pub depthwise: bool,
    /// Bytes from the channels of one group to those of the next.
    pub group_bytes: usize,
    pub finish: Finish,
    pub has_residual: bool,
    pub epilogue: Option<Epilogue>,
    pub pool: Option<Pool>,

    pub images_per_row: usize,
    pub images_at_once: usize,
    /// Output pixels in an image, before pooling.
    pub pixels: usize,
    pub bytes: ImageBytes,
    /// The scratch holds the staged images, and from here on the unpooled ones.
    pub staged_bytes: usize,
}

impl Step for Layer {
    fn run(&self, batch: Batch<'_>) {
        let Batch {
            set,
            team,
            cancelled,
            ..
        } = batch;
        let (staged, unpooled) = batch.scratch.split_at_mut(self.staged_bytes);
        let images = batch.rows * self.images_per_row;

        let mut first = 0;
        while first < images && !cancelled.load(Ordering::Relaxed) {
            let count = self.images_at_once.min(images - first);
            let part = |bytes: usize| first * bytes..(first + count) * bytes;

            let mut input = &batch.inputs.all(0)[part(self.bytes.input)];
            if let Some(stage) = &self.stage {
                stage.run(set, input, staged);
                input = staged;
            }
            let residual =
                (self.has_residual).then(|| view(&batch.inputs.all(1)[part(self.bytes.unpooled)]));

            let output = &mut batch.output[part(self.bytes.output)];
            let sums = match self.pool {
                Some(_) => &mut unpooled[..count * self.bytes.unpooled],
                None => &mut *output,
            };
            self.filter(
                (set, team),
                input,
                count * self.pixels,
                residual,
                sums,
                cancelled,
            );
            if let Some(epilogue) = &self.epilogue {
                epilogue.apply((set, team), batch.inputs, first * self.pixels, sums);
            }
            if let Some(pool) = &self.pool {
                pool.run(
                    set,
                    team,
                    view(&unpooled[..count * self.bytes.unpooled]),
                    view_mut(output),
                    cancelled,
                );
            }
            first += count;
        }
    }
}

impl Layer {
    #[inline(always)]
    fn filter(
        &self,
        (set, team): (InstructionSet, Team),
        input: &[u8],
        rows: usize,
        residual: Option<&[f32]>,
        output: &mut [u8],
        cancelled: &AtomicBool,
    ) {
        let stride = self.filters.bias.len();
        for (group, weights) in self.filters.groups.iter().enumerate() {
            let input = &input[group * self.group_bytes..];
            let product = Product {
                input,
                patches: &self.patches,
                rows,
                weights: weights.panels(),
                cancelled,
            };
            let column = group * weights.columns();
            let bias = &self.filters.bias[column..];

            match self.finish {
                Finish::Float { bounds } => {
                    let mut output = FloatOutput {
                        values: (&mut view_mut(output)[column..]).into(),
                        stride,
                        bias: view(bias.as_bytes()),
                        addend: residual
                            .map_or(Addend::None, |residual| Addend::Matrix(&residual[column..])),
                        bounds,
                    };
                    match self.depthwise {
                        true => depthwise::<Float, _>(set, product, &mut output),
                        false => product.run::<Float, _>(set, team, &mut output),
                    }
                }
                Finish::Integer { ref scales, target } => {
                    let mut output = IntegerOutput {
                        bytes: (&mut output[column * target.element_size()..]).into(),
                        stride,
                        bias,
                        scales: &scales.elements()[column..],
                        target,
                    };
                    match self.filters.format {
                        Format::Singles => depthwise::<Pairs, _>(set, product, &mut output),
                        Format::Quads => product.run::<Quads, _>(set, team, &mut output),
                        _ => product.run::<Pairs, _>(set, team, &mut output),
                    }
                }
            }
        }
    }
}

/// A layer that is one product of floats. For a small one, [`Layer`]'s choices would cost a tenth of the time.
pub struct PlainLayer {
    pub filters: Arc<Filters>,
    pub patches: Patches,
    pub bounds: Option<(f32, f32)>,
    pub pixels_per_row: usize,
}

impl Step for PlainLayer {
    fn run(&self, batch: Batch<'_>) {
        let product = Product {
            input: batch.inputs.all(0),
            patches: &self.patches,
            rows: batch.rows * self.pixels_per_row,
            weights: self.filters.groups[0].panels(),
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
