//! Activations, layers with an activation or a transpose folded in, and other names for standard operators.

use super::{axes, channels_to_front, plus, with_channels_first};
use crate::error::quoted;
use crate::operators::prelude::*;
use crate::operators::window;

pub const OPERATORS: &[Operator] = &[
    Operator::microsoft("BiasAdd", 3, bias_add),
    Operator::microsoft("BiasGelu", 2, |graph, call| gelu(graph, call, "none")),
    Operator::microsoft("BiasSplitGelu", 2, split_gelu),
    Operator::microsoft("CDist", 2, distances).with(&["metric"]),
    Operator::microsoft("ExpandDims", 2, |graph, call| {
        alias(graph, call, "Unsqueeze")
    }),
    Operator::microsoft("FastGelu", 2, |graph, call| gelu(graph, call, "tanh")),
    Operator::microsoft("FusedConv", 4, convolution)
        .with(&[window::ATTRIBUTES, "activation activation_params group"]),
    Operator::microsoft("FusedGemm", 3, gemm).with(&[
        "alpha beta transA transB",
        "activation activation_alpha activation_beta activation_gamma",
    ]),
    Operator::microsoft("FusedMatMul", 2, matmul)
        .with(&["alpha transA transB transBatchA transBatchB"]),
    Operator::microsoft("GatherND", 2, |graph, call| alias(graph, call, "GatherND")),
    Operator::microsoft("Gelu", 1, |graph, call| gelu(graph, call, "none")),
    Operator::microsoft("NhwcConv", 3, channels_last_convolution)
        .with(&[window::ATTRIBUTES, "group"]),
    Operator::microsoft("NhwcMaxPool", 1, channels_last_pool)
        .with(&[window::ATTRIBUTES, "ceil_mode"]),
    Operator::microsoft("QuickGelu", 1, quick_gelu).with(&["alpha"]),
    Operator::microsoft("TransposeMatMul", 2, matmul).with(&["alpha transA transB"]),
    Operator::microsoft("Trilu", 2, |graph, call| alias(graph, call, "Trilu")).with(&["upper"]),
];

/// The standard operators that a layer may end in, each with the names of its parameters in order.
const ACTIVATIONS: &[(&str, &[&str])] = &[
    ("Clip", &["min", "max"]),
    ("Elu", &["alpha"]),
    ("HardSigmoid", &["alpha", "beta"]),
    ("HardSwish", &[]),
    ("LeakyRelu", &["alpha"]),
    ("Relu", &[]),
    ("Selu", &["alpha", "gamma"]),
    ("Sigmoid", &[]),
    ("Softplus", &[]),
    ("Softsign", &[]),
    ("Tanh", &[]),
    ("ThresholdedRelu", &["alpha"]),
];

fn alias(graph: &mut Emitter, call: &Call, name: &str) -> Result<Vec<ValueId>> {
    Standard::like(call, name).emit_all(graph, call.inputs.clone())
}

fn bias_add(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let biased = plus(graph, call.input(0)?, call.optional(1))?;
    Ok(vec![plus(graph, biased, call.optional(2))?])
}

fn gelu(graph: &mut Emitter, call: &Call, approximation: &str) -> Result<Vec<ValueId>> {
    let x = plus(graph, call.input(0)?, call.optional(1))?;
    let gelu = Standard::new(call, "Gelu").with("approximate", approximation);
    gelu.emit_all(graph, [x])
}

fn quick_gelu(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let alpha = call.attributes.float_or("alpha", 1.702)?;
    let swish = Standard::new(call, "Swish").with("alpha", alpha);
    swish.emit_all(graph, [call.input(0)?])
}

/// The first half of each row, gated by the second.
fn split_gelu(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = plus(graph, call.input(0)?, call.optional(1))?;
    let [_, _, width] = axes(graph, x, "input")?;
    let half = width.floor_div(2);
    ensure!(
        graph.same(&half * 2, &width),
        InvalidShape,
        "it cannot halve rows of {width}"
    );
    let (value, gate) = (
        graph.narrow(x, 2, 0, &half)?,
        graph.narrow(x, 2, &half, &half)?,
    );
    let gate = graph.unary(Unary::Gelu, gate)?;
    Ok(vec![graph.binary(Binary::Mul, value, gate)?])
}

/// Applies the node's activation, whose parameters `parameter` finds by position and name.
fn activate(
    graph: &mut Emitter,
    call: &Call,
    x: ValueId,
    parameter: impl Fn(usize, &str) -> Result<Option<f32>>,
) -> Result<Vec<ValueId>> {
    let Some(named) = call
        .attributes
        .text("activation")?
        .filter(|it| !it.is_empty())
    else {
        return Ok(vec![x]);
    };
    let Some((name, parameters)) = ACTIVATIONS.iter().find(|(it, _)| it.as_bytes() == named) else {
        bail!(Unsupported, "activation {} is not supported", quoted(named));
    };
    let mut activation = Standard::new(call, name);
    for (index, name) in parameters.iter().enumerate() {
        if let Some(value) = parameter(index, name)? {
            activation = activation.with(name, value);
        }
    }
    activation.emit_all(graph, [x])
}

fn convolution(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let y = Standard::like(call, "Conv").emit(graph, [0, 1, 2].map(|it| call.optional(it)))?;
    let y = plus(graph, y, call.optional(3))?;
    let parameters = call.attributes.floats("activation_params")?;
    activate(graph, call, y, |index, _| {
        Ok(parameters.get(index).copied())
    })
}

fn gemm(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let y = Standard::like(call, "Gemm").emit(graph, call.inputs.clone())?;
    activate(graph, call, y, |_, name| {
        call.attributes.float(&format!("activation_{name}"))
    })
}

fn matmul(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let mut factors = [call.input(0)?, call.input(1)?];
    let names = [["transBatchA", "transA"], ["transBatchB", "transB"]];
    for (factor, [batch, matrix]) in factors.iter_mut().zip(names) {
        let rank = graph.rank(*factor);
        let mut order: Vec<_> = (0..rank).collect();
        // The first axis holds the rows, and the batch comes after it.
        if call.attributes.flag(batch, false)? && rank > 1 {
            order[..rank - 1].rotate_left(1);
        }
        if call.attributes.flag(matrix, false)? && rank > 1 {
            order.swap(rank - 2, rank - 1);
        }
        *factor = graph.transpose(*factor, &order)?;
    }
    let y = Standard::new(call, "MatMul").emit(graph, factors)?;
    Ok(vec![graph.with_number(
        Binary::Mul,
        y,
        call.attributes.float_or("alpha", 1.0)?,
    )?])
}

fn channels_last_convolution(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let weights = channels_to_front(graph, call.input(1)?)?;
    let y = with_channels_first(graph, call.input(0)?, true, |graph, x| {
        Standard::like(call, "Conv").emit(graph, [Some(x), Some(weights), call.optional(2)])
    })?;
    Ok(vec![y])
}

fn channels_last_pool(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let y = with_channels_first(graph, call.input(0)?, true, |graph, x| {
        Standard::like(call, "MaxPool").emit(graph, [x])
    })?;
    Ok(vec![y])
}

/// The distance from each row of one matrix to each row of another, as `a² - 2ab + b²`.
fn distances(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    let gemm = Standard::new(call, "Gemm")
        .with("transB", 1)
        .with("alpha", -2.0);
    let mut y = gemm.emit(graph, [a, b])?;
    for (axis, rows) in [a, b].into_iter().enumerate() {
        let squares = graph.binary(Binary::Mul, rows, rows)?;
        let sums = graph.reduce(Reduction::Sum, squares, &[graph.rank(rows) - 1])?;
        let sums = graph.along(sums, axis, 2)?;
        y = graph.binary(Binary::Add, y, sums)?;
    }
    y = graph.unary(Unary::Relu, y)?;
    if call
        .attributes
        .choice("metric", &[("sqeuclidean", false), ("euclidean", true)])?
    {
        y = graph.unary(Unary::Sqrt, y)?;
    }
    Ok(vec![y])
}
