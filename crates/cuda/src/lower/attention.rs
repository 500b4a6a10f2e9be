//! Attention, as one `float16` kernel.
//!
//! The kernel reads heads where the projections left them and writes them joined, so no transpose
//! runs. Three projections of one input run as one product.

use microtome_compiler::ir::{
    self, Dense, Graph, NanGuard, Node, Op, ScoreEdit, ValueId, View, dense_strides,
};
use microtome_convert::ElementType::{F16, F32};

use super::patterns::{Finder, Match};
use super::strides::{Walk, broadcast};
use super::windows::Geometry;
use super::{Lowering, Result, require_small};
use crate::Precision;
use crate::kernels::Kernel;
use crate::schedule::{Arguments, Call, Operands, Tensor, narrow};

/// As in `attention.cu`.
const TILE: usize = 64;
const THREADS: u32 = 128;
/// The kernel loads this many elements at once.
const PACK: usize = 8;

pub(super) struct Attention<'a> {
    /// The queries, keys and values, each walked as `[images, heads, tokens, depth]`.
    sources: [Source; 3],
    /// Their common input and layers, if `sources` walk the result of the three side by side.
    projections: Option<(ValueId, [&'a Dense; 3])>,
    mask: Option<ValueId>,
    op: &'a ir::Attention,
    output: Source,
}

#[derive(Clone, Copy)]
struct Source {
    value: ValueId,
    walk: Walk,
}

impl Source {
    fn suits_kernel(&self) -> bool {
        let [outer @ .., depth] = self.walk.strides;
        let mut starts = outer.into_iter().chain([self.walk.offset]);
        depth == 1 && starts.all(|start| start.is_multiple_of(PACK))
    }
}

/// Whether the kernel cannot run an attention, which is then spelled out.
pub(super) fn lacks_kernel(graph: &Graph, node: &Node, precision: Precision) -> bool {
    let Op::Attention(op) = &node.op else {
        return false;
    };
    let shape = &graph.tensor_type(node.output).shape;
    let suits = |&input: &ValueId| {
        graph.constant(input).is_none() && graph.tensor_type(input).shape.last() == shape.last()
    };
    let fits = precision == Precision::F16
        && matches!(op.edits[..], [] | [ScoreEdit::Add])
        && matches!(shape[..], [_, _, 32 | 64] | [_, _, _, 32 | 64])
        && node.inputs[..3].iter().all(suits);
    !fits
}

impl<'a> Finder<'a> {
    /// An attention, with the transposes and the projections that its launches absorb.
    pub(super) fn attention(&self, node: &'a Node) -> Match<'a, Box<Attention<'a>>> {
        let Op::Attention(op) = &node.op else {
            return None;
        };
        let mut nodes = vec![node];
        let mut sources = [0, 1, 2].map(|index| self.source(node.inputs[index], &mut nodes));

        let mut output = self.whole(node.output);
        let [images, heads, queries, depth] = output.walk.shape;
        let joined = Walk::dense([images, queries, heads, depth]);
        if let Some([copy]) = self.readers(node.output)
            && let Op::Copy(view) = &copy.op
            && self.graph.tensor_type(copy.output).elements() == joined.shape.iter().product()
            && joined.through(view) == Some(output.walk.swap_axes(1, 2))
        {
            output = Source {
                value: copy.output,
                walk: joined.swap_axes(1, 2),
            };
            nodes.push(copy);
        }

        let attention = Attention {
            projections: self.projections(&mut sources, &mut nodes),
            sources,
            mask: node.inputs.get(3).copied(),
            op,
            output,
        };
        Some((Box::new(attention), nodes))
    }

    /// A row-major value of three or four axes.
    fn whole(&self, value: ValueId) -> Source {
        let (mut shape, own) = ([1; 4], self.shape(value));
        shape[4 - own.len()..].copy_from_slice(own);
        let walk = Walk::dense(shape);
        Source { value, walk }
    }

    /// Follows `value` back through as many copies as the kernel can do without.
    fn source(&self, value: ValueId, nodes: &mut Vec<&'a Node>) -> Source {
        let mut source = self.whole(value);
        let (mut best, mut copies) = (source, Vec::new());
        while let Some(node) = self.previous(source.value)
            && let Op::Copy(view) = &node.op
            && let Some(walk) = source.walk.through(view)
        {
            let value = node.inputs[0];
            source = Source { value, walk };
            copies.push(node);
            // Each row starts where the last one ends, and must start on a pack too.
            let row_elements = self.graph.tensor_type(value).elements();
            if source.suits_kernel() && row_elements.is_multiple_of(PACK) {
                best = source;
                nodes.append(&mut copies);
            }
        }
        best
    }

    fn projections(
        &self,
        sources: &mut [Source; 3],
        nodes: &mut Vec<&'a Node>,
    ) -> Option<(ValueId, [&'a Dense; 3])> {
        let found = sources.map(|source| match self.previous(source.value)? {
            node @ Node {
                op: Op::Dense(dense),
                ..
            } => Some((node, dense)),
            _ => None,
        });
        let found = [found[0]?, found[1]?, found[2]?];
        let (input, shape) = (found[0].0.inputs[0], found[0].1.weights.shape());
        let is_alike = |(node, dense): &(&Node, &Dense)| {
            self.same(node.inputs[0], input) && dense.weights.shape() == shape
        };
        if !found.iter().all(is_alike) {
            return None;
        }

        let (width, height) = (
            shape[0],
            self.graph.tensor_type(input).elements() / shape[1],
        );
        let mut merged = *sources;
        for (part, source) in merged.iter_mut().enumerate() {
            source.walk = source.walk.through(&View {
                offset: part * width,
                shape: vec![height, width],
                strides: vec![(3 * width).cast_signed(), 1],
            })?;
        }
        merged.iter().all(Source::suits_kernel).then(|| {
            *sources = merged;
            nodes.extend(found.map(|(node, _)| node));
            (input, found.map(|(_, dense)| dense))
        })
    }
}

impl Lowering<'_> {
    pub(super) fn attention(&mut self, attention: &Attention) -> Result {
        let [images, heads, queries, depth] = attention.output.walk.shape;
        let [_, groups, keys, _] = attention.sources[1].walk.shape;
        let projected = attention
            .projections
            .map(|(input, layers)| self.project(input, layers));
        let projected = projected.transpose()?;

        let heads_of = |arguments: Arguments, tensor: Tensor, offset: usize, strides: &[usize]| {
            let strides = strides[..3].iter().copied();
            arguments.tensors([tensor]).counts([offset]).counts(strides)
        };
        let mut arguments = Arguments::default();
        for Source { value, walk } in attention.sources {
            let tensor = projected.unwrap_or_else(|| self.plain(value, F16));
            arguments = heads_of(arguments, tensor, walk.offset, &walk.strides);
        }
        let (mask, mask_strides) = attention.mask.map_or((Tensor::ABSENT, vec![0; 4]), |mask| {
            let shape = self.shape(mask);
            (
                self.plain(mask, F32),
                broadcast(shape, &dense_strides(shape), 4),
            )
        });
        let output = self.define(attention.output.value, F16, None);

        let arguments = heads_of(arguments, output, 0, &attention.output.walk.strides);
        #[allow(clippy::cast_possible_truncation, reason = "the scores are `float32`")]
        let scale = attention.op.scale as f32;
        let guard = match attention.op.guard {
            NanGuard::Off => 0,
            NanGuard::NoKeys => 1,
            NanGuard::Always => 2,
        };
        let blocks = images * heads * queries.div_ceil(TILE);
        let call = Call {
            kernel: if depth == 32 {
                Kernel::Attention32
            } else {
                Kernel::Attention64
            },
            arguments: heads_of(arguments, mask, 0, &mask_strides)
                .counts([mask_strides[3], heads, heads / groups, queries, keys])
                .value(scale)
                .counts([guard]),
            blocks: narrow(blocks),
            threads: THREADS,
            live_threads: blocks * THREADS as usize,
            shared_bytes: 0,
        };
        self.launch("attention", call, 4 * output.row_elements * keys);
        Ok(())
    }

    fn project(&mut self, input: ValueId, layers: [&Dense; 3]) -> Result<Tensor> {
        let [width, depth, _] = layers[0].weights.tensor_type().around(1);
        let height = self.elements(input) / depth;
        require_small(height.max(depth) * 3 * width, "a projection")?;

        let operands = Operands {
            input: self.plain(input, F16),
            weights: self.filters(&layers.map(|layer| &layer.weights), depth),
            bias: self.biases(&layers.map(|layer| (layer.bias.as_ref(), width))),
            residual: Tensor::ABSENT,
            output: self.buffer(F16, height * 3 * width),
        };
        let geometry = Geometry::dense(height, depth, 3 * width);
        self.launch_layer("three dense", &geometry, operands, None);
        Ok(operands.output)
    }
}
