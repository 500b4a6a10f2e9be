//! Products of two computed tensors, and attention: two of them with a softmax between.
//!
//! Either absorbs the transposes around it, and attention never writes all its scores at once.

mod run;
mod strides;

use microtome_compiler::Error;
use microtome_compiler::ir::{Binary, Node, Op, ValueId};
use microtome_convert::ElementType;

use self::run::{Factor, Products, Weighing};
use self::strides::Matrices;
use crate::buffer::Buffer;
use crate::kernels::gemm::{Patches, WORD};
use crate::lower::{Draft, Lowering, Order};

/// A tensor, and where the matrices that are read from it lie.
type Operand = (ValueId, Matrices);

/// What lies between the two products of attention, and the second one's other factor.
struct Middle {
    mask: Option<Operand>,
    values: Operand,
}

/// A group in the making.
struct Search<'a, 'b> {
    lowering: &'b Lowering<'a>,
    /// The axes before the matrices.
    leading: &'a [usize],
    nodes: Vec<&'a Node>,
    /// The product of the constant factors of the scores.
    scale: f32,
}

/// Claims a product of floats, with as much around it as one step can do.
pub(super) fn claim<'a>(lowering: &mut Lowering<'a>, node: &'a Node) {
    if lowering.element_type(node.output) != ElementType::F32 {
        return;
    }
    let shape = lowering.shape(node.output);
    let (leading, &[rows, columns]) = shape.split_last_chunk().expect("a product is a matrix");
    let depth = lowering.shape(node.inputs[0])[leading.len() + 1];
    let search = || Search {
        lowering,
        leading,
        nodes: vec![node],
        scale: 1.0,
    };

    let mut attention = search();
    let middle = attention.middle(node);
    let mut search = if middle.is_some() {
        attention
    } else {
        search()
    };
    let last = search.nodes[search.nodes.len() - 1];
    let [left, right] = [(0, true), (1, false)].map(|(index, by_rows)| {
        let value = node.inputs[index];
        let unscaled = middle.as_ref().and_then(|_| search.unscaled(value));
        search.operand(unscaled.unwrap_or(value), lowering.shape(value), by_rows)
    });
    let width = lowering.shape(last.output)[leading.len() + 1];
    let (output, target) = search.output(last);

    let Search { nodes, scale, .. } = search;
    lowering.claim(nodes, move |lowering| {
        let budget = lowering.budget;
        let factor = |matrices, left_stride: usize, depth, columns| -> Result<_, Error> {
            Ok(Factor {
                matrices,
                rows: Patches::matrix(left_stride * WORD, depth),
                depth,
                columns,
            })
        };

        let mut inputs = vec![left.0, right.0];
        let mut weighing = None;
        if let Some(Middle { mask, values }) = middle {
            inputs.push(values.0);
            inputs.extend(mask.as_ref().map(|mask| mask.0));
            weighing = Some(Weighing {
                mask: mask.map(|mask| mask.1),
                values: factor(values.1, columns, columns, width)?,
            });
        }

        let name = if weighing.is_some() {
            "attention"
        } else {
            "matmul"
        };
        let step = Products {
            matrices: leading.iter().product(),
            rows,
            right: factor(right.1, left.1.down, depth, columns)?,
            left: left.1,
            scale,
            weighing,
            target,
            zeros: Buffer::zeroed(columns.max(width), budget, "a bias")?,
        };
        let scratch_bytes = lowering.options.team.scratch_bytes(step.scratch_bytes());
        let inputs = inputs
            .iter()
            .map(|&input| lowering.read(input, Order::Standard));
        let draft = Draft::new(step, name, inputs.collect());
        lowering.write(draft.with_scratch(scratch_bytes), output, Order::Standard);
        Ok(())
    });
}

impl<'a> Search<'a, '_> {
    /// Follows the scores through a scale, a mask and a softmax into a second product.
    fn middle(&mut self, first: &'a Node) -> Option<Middle> {
        let lowering = self.lowering;
        let shape = lowering.shape(first.output);
        let mut value = first.output;

        if let Some((node, _)) = lowering.follower(value)
            && let Some((_, factor)) = self.scaling(node)
        {
            self.scale *= factor;
            self.nodes.push(node);
            value = node.output;
        }
        let mut mask = None;
        if let Some((node, operand)) = lowering.followed_by(value, Binary::Add) {
            if lowering.shape(node.output) != shape {
                return None;
            }
            mask = Some((
                operand,
                Matrices::dense(lowering.shape(operand), self.leading),
            ));
            self.nodes.push(node);
            value = node.output;
        }

        let (softmax, _) = lowering.follower(value)?;
        let Op::Softmax { axis, log: false } = softmax.op else {
            return None;
        };
        let (second, weights) = lowering.follower(softmax.output)?;
        let fits = lowering.graph.tensor_type(softmax.output).around(axis)[1..]
            == [shape[shape.len() - 1], 1]
            && matches!(second.op, Op::MatMul)
            && second.inputs[0] == weights
            && lowering.shape(weights) == shape
            && lowering.shape(second.output).starts_with(self.leading);
        if !fits {
            return None;
        }

        self.nodes.extend([softmax, second]);
        let values = self.operand(second.inputs[1], lowering.shape(second.inputs[1]), false);
        Some(Middle { mask, values })
    }

    /// If `node` multiplies a tensor by a constant of ordinary size: that tensor and the constant.
    fn scaling(&self, node: &Node) -> Option<(ValueId, f32)> {
        let (value, factor) = self.lowering.scaling(node)?;
        (1e-4..=1e4)
            .contains(&factor.abs())
            .then_some((value, factor))
    }

    /// What `value` was before it was scaled, which the scores then are instead.
    fn unscaled(&mut self, value: ValueId) -> Option<ValueId> {
        let node = self.lowering.sole_source(value)?;
        let (source, factor) = self.scaling(node)?;
        self.scale *= factor;
        self.nodes.insert(0, node);
        Some(source)
    }

    /// Reads `value` as a tensor of `shape`, and if it is a copy then from the original.
    fn operand(&mut self, value: ValueId, shape: &[usize], by_rows: bool) -> Operand {
        if let Some(node) = self.lowering.sole_source(value)
            && let Op::Copy(view) = &node.op
            && let Some(matrices) = Matrices::viewed(view, shape, self.leading)
            && (!by_rows || matrices.has_whole_rows(shape[shape.len() - 1]))
        {
            self.nodes.insert(0, node);
            return (node.inputs[0], matrices);
        }
        (value, Matrices::dense(shape, self.leading))
    }

    /// Writes the last product, and if a transpose follows then in its order.
    fn output(&mut self, last: &Node) -> Operand {
        let shape = self.lowering.shape(last.output);
        if let Some((node, _)) = self.lowering.follower(last.output)
            && let Op::Copy(view) = &node.op
            && let Some(matrices) = Matrices::permuted(view, shape, self.leading)
            && matrices.has_whole_rows(shape[shape.len() - 1])
        {
            self.nodes.push(node);
            return (node.output, matrices);
        }
        (last.output, Matrices::dense(shape, self.leading))
    }
}
