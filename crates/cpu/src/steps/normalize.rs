//! Layer and RMS norms, with the gain and the shift that follow them.

use microtome_compiler::Error;
use microtome_compiler::ir::{Binary, Constant, Node, Op};
use microtome_convert::ElementType;

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::norm::Normalize;
use crate::lower::{Draft, Lowering, Order};

pub(super) fn lower(lowering: &mut Lowering, node: &Node, epsilon: f32) -> Result<Lowered, Error> {
    if lowering.element_type(node.output) != ElementType::F32 {
        return Ok(Lowered::Declined);
    }
    let (input, mut output) = (node.inputs[0], node.output);
    let length = lowering.shape(input).last().copied().unwrap_or(1);
    let [gain, shift] = [Binary::Mul, Binary::Add].map(|function| {
        let (next, operand) = lowering.followed_by(output, function)?;
        let constant = lowering.graph.constant(operand)?;
        lowering.spans_lines(next, operand, length).then(|| {
            lowering.fuse(next);
            output = next.output;
            constant.settle()
        })
    });

    let step = Norm {
        length,
        epsilon,
        centres: matches!(node.op, Op::Standardize { .. }),
        gain: gain.transpose()?,
        shift: shift.transpose()?,
    };
    let name = if step.centres {
        "layer norm"
    } else {
        "rms norm"
    };
    let draft = Draft::new(step, name, vec![lowering.read(input, Order::Standard)]);
    lowering.write(draft, output, Order::Standard);
    Ok(Lowered::Done)
}

struct Norm {
    length: usize,
    epsilon: f32,
    centres: bool,
    gain: Option<Constant>,
    shift: Option<Constant>,
}

impl Step for Norm {
    fn run(&self, batch: Batch<'_>) {
        let (input, set) = (batch.inputs.all::<f32>(0), batch.set);
        let output = view_mut::<f32>(batch.output);
        (batch.team).pieces(output, self.length, input.len(), |range, output| {
            set.evaluate(Normalize {
                input: &input[range],
                output,
                length: self.length,
                epsilon: self.epsilon,
                centres: self.centres,
                gain: self.gain.as_ref().map(Constant::elements),
                shift: self.shift.as_ref().map(Constant::elements),
            });
        });
    }
}
