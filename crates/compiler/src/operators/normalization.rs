//! Normalisation layers.

use super::prelude::*;
use super::reduce::{l1_norm, l2_norm};
use crate::ir::{Pool, PoolKind, Window};

pub const OPERATORS: &[Operator] = &[
    // The momentum matters only in training.
    Operator::new("BatchNormalization", 5, batch).with(&["epsilon momentum spatial training_mode"]),
    Operator::new("GroupNormalization", 3, group).with(&["epsilon num_groups stash_type"]),
    Operator::new("InstanceNormalization", 3, instance).with(&["epsilon"]),
    Operator::new("LayerNormalization", 3, layer).with(&["axis epsilon stash_type"]),
    Operator::new("LRN", 1, local_response).with(&["alpha beta bias size"]),
    Operator::new("LpNormalization", 1, unit_length).with(&["axis p"]),
    Operator::new("MeanVarianceNormalization", 1, mean_variance).with(&["axes epsilon"]),
    Operator::new("RMSNormalization", 2, root_mean_square).with(&["axis epsilon stash_type"]),
];

fn epsilon(call: &Call) -> Result<f32> {
    call.attributes.only("stash_type", 1)?;
    call.attributes.float_or("epsilon", 1e-5)
}

/// The batch size and the number of channels.
fn leading_axes(graph: &Emitter, x: ValueId) -> Result<[Length; 2]> {
    match &graph.shape(x)[..] {
        [batch, channels, ..] => Ok(shape![batch, channels]),
        shape => bail!(
            InvalidShape,
            "its input has shape {shape:?}, and needs a batch and a channel axis"
        ),
    }
}

/// An input with one number for each channel of `x`, ready to broadcast against it.
fn per_channel(graph: &mut Emitter, call: &Call, index: usize, x: ValueId) -> Result<ValueId> {
    let (vector, [_, channels]) = (call.input(index)?, leading_axes(graph, x)?);
    let count = graph.elements(vector);
    ensure!(
        graph.same(&count, &channels),
        InvalidShape,
        "its input {index} has {count} entries for {channels} channels"
    );
    let vector = graph.cast(vector, graph.element_type(x))?;
    graph.along(vector, 1, graph.rank(x))
}

/// `x * scale + bias`, in the type of the node's first input.
fn affine(
    graph: &mut Emitter,
    call: &Call,
    x: ValueId,
    scale: ValueId,
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let y = graph.affine(x, scale, bias)?;
    graph.cast(y, graph.element_type(call.input(0)?))
}

fn batch(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    call.attributes.only("spatial", 1)?;
    call.attributes.only("training_mode", 0)?;
    let x = graph.widen_float(call.input(0)?)?;
    let [scale, bias, mean, variance] =
        [1, 2, 3, 4].map(|index| per_channel(graph, call, index, x));

    let variance = graph.with_number(Binary::Add, variance?, epsilon(call)?)?;
    let deviation = graph.unary(Unary::Sqrt, variance)?;
    let scale = graph.binary(Binary::Div, scale?, deviation)?;
    let shift = graph.binary(Binary::Mul, mean?, scale)?;
    let bias = graph.binary(Binary::Sub, bias?, shift)?;
    let y = affine(graph, call, x, scale, Some(bias))?;
    Ok(vec![y])
}

fn instance(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let [_, channels] = leading_axes(graph, call.input(0)?)?;
    by_groups(graph, call, graph.fixed(&channels)?)
}

fn group(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let groups = length(call.attributes.required_int("num_groups")?, "num_groups")?;
    let mut inputs = call.inputs.clone();
    // Before opset 21, the scale and the bias have an entry for each group.
    if call.opset < 21 {
        let [_, channels] = leading_axes(graph, call.input(0)?)?;
        let size = graph.fixed(&channels)? / groups.max(1);
        for vector in inputs.iter_mut().skip(1).flatten() {
            let entries = graph.reshape(*vector, &[groups])?;
            *vector = graph.repeat_each(entries, 0, size, &channels)?;
        }
    }
    by_groups(graph, &Call { inputs, ..*call }, groups)
}

fn by_groups(graph: &mut Emitter, call: &Call, groups: usize) -> Result<Vec<ValueId>> {
    let x = graph.widen_float(call.input(0)?)?;
    let [batch, channels, positions] = leading_axes(graph, x).map(|_| graph.around(x, 1))?;
    let channels = graph.fixed(&channels)?;
    ensure!(
        channels > 0 && channels.is_multiple_of(groups),
        InvalidShape,
        "{channels} channels do not make {groups} groups"
    );
    let (scale, bias) = (
        per_channel(graph, call, 1, x)?,
        per_channel(graph, call, 2, x)?,
    );
    let lines = graph.reshape(x, &shape![batch, groups, positions * (channels / groups)])?;
    let epsilon = epsilon(call)?;
    let y = graph.normalize(Op::Standardize { epsilon }, lines, 2)?;
    let y = graph.reshape(y, &graph.shape(x))?;

    // PyTorch writes a group norm as an instance norm that neither scales nor shifts.
    let is_all = |vector, number: f32| {
        let constant = graph
            .graph
            .constant(vector)
            .filter(|it| it.tensor_type().element_type == ElementType::F32);
        constant.is_some_and(|it| it.elements::<f32>().iter().all(|&own| own == number))
    };
    if is_all(scale, 1.0) && is_all(bias, 0.0) {
        return Ok(vec![graph.cast(y, graph.element_type(call.input(0)?))?]);
    }
    Ok(vec![affine(graph, call, y, scale, Some(bias))?])
}

fn layer(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = graph.widen_float(call.input(0)?)?;
    let rank = graph.rank(x);
    let axis = call.axis(-1, rank)?;
    let epsilon = epsilon(call)?;
    let y = graph.normalize(Op::Standardize { epsilon }, x, axis)?;
    let mut outputs = vec![affine(graph, call, y, call.input(1)?, call.optional(2))?];

    if call.wants(1) || call.wants(2) {
        let axes: Vec<_> = (axis..rank).collect();
        let mean = graph.reduce(Reduction::Mean, x, &axes)?;
        let centred = graph.binary(Binary::Sub, x, mean)?;
        let squares = graph.binary(Binary::Mul, centred, centred)?;
        let variance = graph.reduce(Reduction::Mean, squares, &axes)?;
        let padded = graph.with_number(Binary::Add, variance, epsilon)?;
        let deviation = graph.unary(Unary::Sqrt, padded)?;
        let inverse = graph.number_with(Binary::Div, 1.0, deviation)?;
        outputs.extend([
            graph.cast(mean, ElementType::F32)?,
            graph.cast(inverse, ElementType::F32)?,
        ]);
    }
    Ok(outputs)
}

fn root_mean_square(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    graph.same_type(call.input(0)?, call.input(1)?)?;
    let (x, epsilon) = (call.input(0)?, epsilon(call)?);
    let axis = call.axis(-1, graph.rank(x))?;
    let y = graph.normalize(Op::RmsNorm { epsilon }, x, axis)?;
    Ok(vec![affine(graph, call, y, call.input(1)?, None)?])
}

fn mean_variance(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = graph.widen_float(call.input(0)?)?;
    let rank = graph.rank(x);
    let axes = match call.axes(graph, 1, rank)? {
        None => Call::distinct_axes(&[0, 2, 3], rank)?,
        Some(axes) if axes.is_empty() => (0..rank).collect(),
        Some(axes) => axes,
    };
    let mean = graph.reduce(Reduction::Mean, x, &axes)?;
    let centred = graph.binary(Binary::Sub, x, mean)?;
    let squares = graph.binary(Binary::Mul, centred, centred)?;
    let variance = graph.reduce(Reduction::Mean, squares, &axes)?;
    let deviation = graph.unary(Unary::Sqrt, variance)?;
    let divisor = graph.with_number(
        Binary::Add,
        deviation,
        call.attributes.float_or("epsilon", 1e-9)?,
    )?;
    let y = graph.binary(Binary::Div, centred, divisor)?;
    Ok(vec![graph.cast(y, graph.element_type(call.input(0)?))?])
}

/// The mean square over neighbouring channels is a pool along them.
fn local_response(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, attributes) = (graph.single(call.input(0)?)?, call.attributes);
    let [batch, channels] = leading_axes(graph, x)?;
    let size = length(attributes.required_int("size")?, "size")?;
    ensure!(
        (1..=1 << 20).contains(&size),
        InvalidModel,
        "size cannot be {size}"
    );
    let window = |kernel: usize| Window {
        kernel,
        stride: 1,
        dilation: 1,
        pad_before: (kernel - 1) / 2,
        pad_after: kernel / 2,
    };
    let pool = Op::Pool(Pool {
        kind: PoolKind::AverageWithPadding,
        windows: vec![window(size), window(1)],
    });

    let planes = shape![batch, 1, channels, &graph.around(x, 1)[2]];
    let squares = graph.binary(Binary::Mul, x, x)?;
    let squares = graph.reshape(squares, &planes)?;
    let means = graph.on_floats(pool, squares)?;
    let means = graph.reshape(means, &graph.shape(x))?;
    let base = graph.with_number(Binary::Mul, means, attributes.float_or("alpha", 1e-4)?)?;
    let base = graph.with_number(Binary::Add, base, attributes.float_or("bias", 1.0)?)?;
    let divisor = graph.with_number(Binary::Pow, base, attributes.float_or("beta", 0.75)?)?;
    let y = graph.binary(Binary::Div, x, divisor)?;
    Ok(vec![graph.cast(y, graph.element_type(call.input(0)?))?])
}

fn unit_length(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let rank = graph.rank(x);
    let axis = call.axis(-1, rank)?;
    let norm = match call.attributes.int_or("p", 2)? {
        1 => l1_norm(graph, x, &[axis])?,
        2 => l2_norm(graph, x, &[axis])?,
        other => bail!(InvalidModel, "p is {other}, and must be 1 or 2"),
    };
    Ok(vec![divide_unless_zero(graph, x, norm)?])
}

pub fn divide_unless_zero(graph: &mut Emitter, x: ValueId, norm: ValueId) -> Result<ValueId> {
    let is_zero = graph.equals(norm, 0)?;
    let one = graph.scalar(1, graph.element_type(norm))?;
    let divisor = graph.select(is_zero, one, norm)?;
    graph.binary(Binary::Div, x, divisor)
}
