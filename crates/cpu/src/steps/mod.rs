//! One module for each family of operations: which nodes it takes, and how it runs them.

mod append;
mod attention;
mod elementwise;
mod fallback;
mod fold;
mod forest;
mod fourier;
mod gather_elements;
mod grid_sample;
mod layer;
mod lookup;
mod matmul;
mod movement;
mod normalize;
mod pool;
mod quantize;
mod recurrent;
mod reduce;
mod resize;
mod roi_align;
mod scan;
mod scatter;
mod standardize;
mod top;
mod wide_matmul;

use microtome_compiler::Error;
use microtome_compiler::group::Kind;
use microtome_compiler::ir::{Node, Op};

pub use elementwise::{MAX_MAPS, lower as lower_maps};
pub use layer::winograd::weight_bytes as winograd_bytes;
pub use movement::Copies;

use crate::lower::Lowering;

/// Whether a family has a kernel for a node. One that declines leaves the plan as it was.
#[must_use]
enum Lowered {
    Done,
    Declined,
}

/// Whether a program of maps can compute `node`, or read through it.
pub fn fuses(lowering: &Lowering, node: &Node) -> bool {
    match node.op {
        Op::Copy(_) => lowering.elements(node.output) > 0,
        _ => elementwise::has_kernel(lowering, node),
    }
}

/// Whether the step of `node` may take the maps that follow it.
pub fn has_epilogue(node: &Node) -> bool {
    Kind::of(&node.op) == Kind::Anchor
        || matches!(node.op, Op::Standardize { .. } | Op::RmsNorm { .. })
}

/// Adds the steps that compute `node`, which is no map that [`fuses`].
pub fn lower(lowering: &mut Lowering, node: &Node) -> Result<(), Error> {
    let lowered = match &node.op {
        Op::Dense(_)
        | Op::BlockDense(_)
        | Op::Convolution(_)
        | Op::TransposedConvolution(_)
        | Op::QuantizedDense(_)
        | Op::QuantizedConvolution { .. } => layer::lower(lowering, node)?,
        Op::DynamicScale => quantize::scale(lowering, node),
        Op::DynamicQuantize => quantize::quantize(lowering, node),
        Op::Pool(pool) => pool::lower(lowering, node, pool)?,
        Op::Recurrent(recurrent) => recurrent::lower(lowering, node, recurrent)?,
        Op::Forest(forest) => forest::lower(lowering, node, forest)?,
        Op::Copy(view) => movement::copy(lowering, node, view),
        Op::Concat { .. } | Op::Append if attention::reads_apart(lowering, node) => Lowered::Done,
        Op::Append => append::lower(lowering, node),
        Op::Concat { axis } => movement::concat(lowering, node, *axis),
        Op::Gather { axis } => movement::gather(lowering, node, *axis),
        Op::Lookup { keys, strict } => lookup::lower(lowering, node, keys, *strict)?,
        Op::Scatter { combine } => scatter::lower(lowering, node, *combine),
        Op::Softmax { axis, log } => reduce::softmax(lowering, node, *axis, *log),
        Op::Reduce { reduction, axis } => match reduce::reduce(lowering, node, *reduction, *axis) {
            Lowered::Done => Lowered::Done,
            Lowered::Declined => fold::lower(lowering, node, *reduction, *axis),
        },
        Op::Standardize { epsilon } => standardize::lower(lowering, node, *epsilon)?,
        Op::GatherElements { axis } => gather_elements::lower(lowering, node, *axis),
        Op::TopK { axis, largest } => top::lower(lowering, node, *axis, *largest),
        Op::Scan(scan) => scan::lower(lowering, node, scan),
        Op::Fourier(kind) => fourier::lower(lowering, node, *kind)?,
        Op::Resize(resize) => resize::lower(lowering, node, resize)?,
        Op::GridSample(sample) => grid_sample::lower(lowering, node, sample),
        Op::RoiAlign(align) => roi_align::lower(lowering, node, align),
        Op::RmsNorm { epsilon } => normalize::lower(lowering, node, *epsilon)?,
        Op::Attention(op) => attention::lower(lowering, node, op),
        Op::MatMul => match matmul::lower(lowering, node) {
            Lowered::Done => Lowered::Done,
            Lowered::Declined => wide_matmul::lower(lowering, node),
        },
        _ => Lowered::Declined,
    };
    if let Lowered::Declined = lowered {
        fallback::lower(lowering, node)?;
    }
    Ok(())
}
