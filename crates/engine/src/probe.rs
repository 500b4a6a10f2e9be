//! How a back end shows what happens inside a batch, one kernel launch at a time.

use microtome_compiler::ir::{Constant, Graph, Node, Op, Origin};
use microtome_convert::ElementType;

/// One kernel launch of a plan, which may do the work of several nodes.
#[derive(Clone, Debug, Default)]
pub struct Layer {
    /// What runs, for people to read.
    pub kernel: String,
    /// The nodes of the file whose work it does. None if only the back end needs it.
    pub origins: Vec<Origin>,
    /// Arithmetic operations in one row, by the textbook method. A multiply-add is two.
    pub operations: u64,
    /// Bytes of the tensors that one row reads and writes.
    pub row_bytes: u64,
    /// Bytes of the constants that a batch reads.
    pub weight_bytes: u64,
    /// If it rounds its output to integers, the one that stands for zero.
    pub zero_point: Option<i32>,
}

/// What to measure in a batch. Each would spoil the others.
#[derive(Clone, Copy, Debug)]
pub enum Probe<'a> {
    /// For [`Observer::time`].
    Time,
    /// For [`Observer::values`].
    Values,
    /// For [`Observer::count`]. The card can collect them all in one pass.
    Counters(&'a [CardCounter]),
}

/// A hardware counter of a GPU. It sees the whole card, whatever the slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CardCounter {
    /// The mean SM's busy cycles, as a percentage of the busiest one's.
    SmActive,
    /// Percent of an SM's busy cycles in which its tensor cores worked.
    TensorActive,
    /// Resident warps of an active SM, as a percentage of the most that it holds.
    Occupancy,
    /// Bytes read from the card's memory.
    DramRead,
    /// Bytes written to it.
    DramWritten,
    /// Bytes that passed through the L2 cache.
    L2Traffic,
}

impl CardCounter {
    /// Every counter, in order.
    pub const ALL: [Self; 6] = [
        Self::SmActive,
        Self::TensorActive,
        Self::Occupancy,
        Self::DramRead,
        Self::DramWritten,
        Self::L2Traffic,
    ];
}

/// Takes the measurements of one batch. `layer` is a position in the plan's list of layers, and
/// whatever is not told is absent from the results. A layer that runs in pieces is told of for each.
pub trait Observer {
    /// A layer began `start_ns` after the batch did, and ran for `duration_ns`.
    fn time(&mut self, layer: usize, start_ns: u64, duration_ns: u64);

    /// What a layer wrote for the batch's rows, in any order and without padding.
    fn values(&mut self, layer: usize, element_type: ElementType, bytes: &[u8]);

    /// What a counter read over one layer.
    fn count(&mut self, layer: usize, counter: CardCounter, value: f64);
}

impl Layer {
    /// A fused chain may be as long as the file, and nobody reads more names than this.
    pub const MAX_ORIGINS: usize = 16;

    /// Marks the name of a launch that runs in the compiler's evaluator.
    pub const GENERIC: &str = "(generic)";

    /// The launch that computes `nodes`, given in the graph's order, and writes the last one's output.
    pub fn new(kernel: impl Into<String>, graph: &Graph, nodes: &[&Node]) -> Self {
        let mut layer = Self {
            kernel: kernel.into(),
            ..Self::default()
        };
        let bytes = |value| graph.tensor_type(value).bytes() as u64;
        let is_inner = |value| {
            let storage = graph.storage(value);
            nodes.iter().any(|node| node.output == storage)
        };

        for node in nodes {
            layer.origins.extend(node.origins.iter().cloned());
            layer.operations = layer.operations.saturating_add(operations(graph, node));
            layer.weight_bytes += weight_bytes(&node.op);

            for (position, &input) in node.inputs.iter().enumerate() {
                match graph.constant(input) {
                    // A lookup reads only the entries that it writes, however large its table.
                    _ if position == 0 && matches!(node.op, Op::Gather { .. } | Op::Copy(_)) => {
                        layer.row_bytes += bytes(node.output).min(bytes(input));
                    }
                    Some(_) => layer.weight_bytes += bytes(input),
                    None if is_inner(input) => {}
                    None => layer.row_bytes += bytes(input),
                }
            }
        }
        if let Some(last) = nodes.last() {
            layer.row_bytes += bytes(last.output);
            layer.zero_point = nodes.iter().rev().find_map(|node| zero_point(&node.op));
        }

        layer.origins.sort_by_key(|origin| origin.position);
        layer.origins.dedup_by_key(|origin| origin.position);
        layer.origins.truncate(Self::MAX_ORIGINS);
        layer.origins.shrink_to_fit();
        layer
    }
}

fn operations(graph: &Graph, node: &Node) -> u64 {
    let (input, output) = (
        graph.tensor_type(node.inputs[0]),
        graph.tensor_type(node.output),
    );
    let product = |results: usize, depth: usize| (2 * results as u64).saturating_mul(depth as u64);
    let depth = |weights: &Constant| weights.shape()[1..].iter().product();

    match &node.op {
        Op::Dense(dense) => product(output.elements(), depth(&dense.weights)),
        Op::Convolution(layer) => product(output.elements(), depth(&layer.weights)),
        Op::TransposedConvolution(layer) => product(input.elements(), depth(&layer.weights)),
        Op::QuantizedDense(layer) | Op::QuantizedConvolution { weights: layer, .. } => {
            product(output.elements(), depth(&layer.weights))
        }
        Op::MatMul | Op::BlockDense(_) => {
            product(output.elements(), input.shape[input.shape.len() - 1])
        }
        Op::Attention(attention) => {
            let keys = graph.tensor_type(node.inputs[1]).shape[input.shape.len() - 2];
            let lines = (input.elements() / input.shape[input.shape.len() - 1]) as u64;
            // The scale, each edit and the softmax count as the maps that they stand for.
            let maps = (lines * (attention.edits.len() as u64 + 1)).saturating_mul(keys as u64);
            product(input.elements() + output.elements(), keys)
                .saturating_add(maps)
                .saturating_add(input.elements() as u64)
        }
        Op::Recurrent(layer) => {
            let weights = [&layer.input_weights, &layer.hidden_weights];
            let weights = weights.map(|matrix| matrix.shape().iter().product::<usize>());
            product(input.shape[0] * input.shape[1], weights[0] + weights[1])
        }
        Op::Pool(pool) => pool
            .windows
            .iter()
            .fold(output.elements() as u64, |taps, window| {
                taps.saturating_mul(window.kernel as u64)
            }),
        Op::Reduce { .. } => input.elements() as u64,
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Softmax { .. }
        | Op::Standardize { .. }
        | Op::RmsNorm { .. }
        | Op::Quantize(_)
        | Op::Dequantize(_) => output.elements() as u64,
        _ => 0,
    }
}

fn weight_bytes(op: &Op) -> u64 {
    let bytes = match op {
        Op::Dense(dense) => dense.weights.tensor_type().bytes(),
        Op::BlockDense(layer) => {
            layer.codes.tensor_type().bytes() + layer.scales.tensor_type().bytes()
        }
        Op::Convolution(layer) | Op::TransposedConvolution(layer) => {
            layer.weights.tensor_type().bytes()
        }
        Op::QuantizedDense(layer) | Op::QuantizedConvolution { weights: layer, .. } => {
            layer.weights.tensor_type().bytes()
        }
        Op::Recurrent(layer) => {
            layer.input_weights.tensor_type().bytes() + layer.hidden_weights.tensor_type().bytes()
        }
        _ => 0,
    };
    bytes as u64
}

fn zero_point(op: &Op) -> Option<i32> {
    match op {
        Op::Quantize(scales) => {
            let first = scales.zero_points.bytes().first_chunk()?;
            Some(i32::from_ne_bytes(*first))
        }
        Op::QuantizedDense(layer) | Op::QuantizedConvolution { weights: layer, .. } => {
            layer.output.map(|output| output.zero_point)
        }
        _ => None,
    }
}
