//! The form in which each value will be read, so that whoever writes it can spare a conversion.

use microtome_compiler::Graph;
use microtome_compiler::group::Kind;
use microtome_compiler::ir::{Node, Op, ValueId};

use super::heads::head_kind;
use super::layer::PADDED_CHANNELS;
use super::tensors::ChannelsLast;
use crate::Precision;

/// What the readers of one value want.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    /// `None` if all of them take any order.
    pub order: Option<Option<ChannelsLast>>,
    /// Whether all of them round it to `float16`.
    pub is_half: bool,
    /// Whether it leaves the graph, which it does in its declared type.
    pub is_output: bool,
    /// Whether all of them can read it as a part of a larger tensor.
    pub takes_strides: bool,
}

impl Demand {
    fn and(self, other: Self) -> Self {
        let channels_last = [self, other].into_iter().find_map(|it| it.order?);
        Self {
            order: channels_last.map(Some).or(self.order).or(other.order),
            is_half: self.is_half && other.is_half,
            is_output: self.is_output || other.is_output,
            takes_strides: self.takes_strides && other.takes_strides,
        }
    }
}

/// The demand for each storage, by its [`ValueId`].
pub(super) fn demands(graph: &Graph, precision: Precision) -> Vec<Demand> {
    let mut demands: Vec<Option<Demand>> = vec![None; graph.values().len()];
    for &output in graph.outputs() {
        demands[graph.storage(output).0] = Some(Demand {
            order: Some(None),
            is_half: false,
            is_output: true,
            takes_strides: false,
        });
    }

    let readers = graph.nodes().iter().rev();
    for node in readers.filter(|node| Kind::of(&node.op) != Kind::Alias) {
        let of_output = demands[node.output.0].unwrap_or_default();
        let takes_strides = matches!(node.op, Op::Copy(_) | Op::Concat { .. } | Op::Attention(_))
            || Kind::of(&node.op) == Kind::Map
            || head_kind(graph, node, precision).is_some();
        for &input in &node.inputs {
            let mut demand = of_reader(graph, node, input, of_output);
            demand.takes_strides = takes_strides;
            demand.is_half &= precision == Precision::F16;
            let known = &mut demands[graph.storage(input).0];
            *known = Some(known.map_or(demand, |known| known.and(demand)));
        }
    }
    demands.into_iter().map(Option::unwrap_or_default).collect()
}

fn of_reader(graph: &Graph, node: &Node, input: ValueId, of_output: Demand) -> Demand {
    let shape = &graph.tensor_type(input).shape;
    let (plain, channels_last) = (Some(None), Some(ChannelsLast::of(shape)));
    let (order, is_half) = match &node.op {
        Op::Dense(_) | Op::BlockDense(_) => (plain, true),
        Op::Attention(_) => (None, !node.inputs[3..].contains(&input)),
        Op::Convolution(layer) if layer.groups == 1 && shape[1] < PADDED_CHANNELS => (plain, true),
        Op::Convolution(_) | Op::TransposedConvolution(_) => (channels_last, true),
        Op::QuantizedConvolution { .. } if input != node.inputs[0] => (plain, false),
        Op::QuantizedConvolution { groups: 1, .. } if shape[1] < PADDED_CHANNELS => (plain, false),
        Op::Pool(_) | Op::QuantizedConvolution { .. } => (channels_last, false),
        Op::RoiAlign(_) if input == node.inputs[0] => (channels_last, false),
        Op::Concat { .. } => match of_output.order {
            Some(Some(_)) => (channels_last, of_output.is_half),
            _ => (None, of_output.is_half),
        },
        Op::Copy(_) => (None, of_output.is_half),
        Op::Reduce { .. }
        | Op::Standardize { .. }
        | Op::Softmax { log: false, .. }
        | Op::Resize(_) => (None, false),
        op if Kind::of(op) == Kind::Map => (None, false),
        _ => (plain, false),
    };
    Demand {
        order,
        is_half,
        ..Demand::default()
    }
}
