//! Activation functions.

use super::Import;
use super::arithmetic::unary;
use super::prelude::*;
use super::reduce::as_float;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Celu", 1, celu).with(&["alpha"]),
    Operator::new("Clip", 3, clip).with(&["min max"]),
    Operator::new("Elu", 1, elu).with(&["alpha"]),
    Operator::new("GeGLU", 2, |graph, call| gated_unit(graph, call, gelu)).with(&["approximate"]),
    Operator::new("Gelu", 1, gelu).with(&["approximate"]),
    Operator::new("HardSigmoid", 1, hard_sigmoid).with(&["alpha beta"]),
    Operator::new("HardSwish", 1, hard_swish),
    Operator::new("LeakyRelu", 1, leaky_relu).with(&["alpha"]),
    Operator::new("LogSoftmax", 1, |graph, call| softmax(graph, call, true)).with(&["axis"]),
    Operator::new("Mish", 1, mish),
    Operator::new("PRelu", 2, parametric_relu),
    Operator::new("Relu", 1, relu),
    Operator::new("Selu", 1, selu).with(&["alpha gamma"]),
    Operator::new("Shrink", 1, shrink).with(&["bias lambd"]),
    Operator::new("Sigmoid", 1, |graph, call| {
        unary(graph, call, Unary::Sigmoid)
    }),
    Operator::new("Softmax", 1, |graph, call| softmax(graph, call, false)).with(&["axis"]),
    Operator::new("Softplus", 1, |graph, call| {
        unary(graph, call, Unary::Softplus)
    }),
    Operator::new("Softsign", 1, softsign),
    Operator::new("SwiGLU", 2, |graph, call| gated_unit(graph, call, swish)).with(&["alpha"]),
    Operator::new("Swish", 1, swish).with(&["alpha"]),
    Operator::new("Tanh", 1, |graph, call| unary(graph, call, Unary::Tanh)),
    Operator::new("ThresholdedRelu", 1, thresholded_relu).with(&["alpha"]),
];

fn relu(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    if graph.element_type(x).is_float() {
        return unary(graph, call, Unary::Relu);
    }
    Ok(vec![graph.with_number(Binary::Max, x, 0)?])
}

fn leaky_relu(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let alpha = call.attributes.float_or("alpha", 0.01)?;
    unary(graph, call, Unary::LeakyRelu { alpha })
}

fn parametric_relu(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, slope) = (call.input(0)?, call.input(1)?);
    let scaled = graph.binary(Binary::Mul, x, slope)?;
    let positive = graph.exceeds(x, 0)?;
    Ok(vec![graph.select(positive, x, scaled)?])
}

fn thresholded_relu(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let passes = graph.exceeds(x, call.attributes.float_or("alpha", 1.0)?)?;
    let zero = graph.scalar(0, graph.element_type(x))?;
    Ok(vec![graph.select(passes, x, zero)?])
}

fn elu(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let alpha = call.attributes.float_or("alpha", 1.0)?;
    unary(graph, call, Unary::Elu { alpha })
}

fn selu(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let alpha = call.attributes.float_or("alpha", 1.673_263_2)?;
    let gamma = call.attributes.float_or("gamma", 1.050_701)?;
    let y = graph.unary(Unary::Elu { alpha }, call.input(0)?)?;
    Ok(vec![graph.with_number(Binary::Mul, y, gamma)?])
}

fn celu(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let alpha = call.attributes.float_or("alpha", 1.0)?;
    ensure!(alpha > 0.0, Unsupported, "alpha = {alpha} is not supported");
    let scaled = graph.with_number(Binary::Div, call.input(0)?, alpha)?;
    let y = graph.unary(Unary::Elu { alpha: 1.0 }, scaled)?;
    Ok(vec![graph.with_number(Binary::Mul, y, alpha)?])
}

fn hard_sigmoid(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let alpha = call.attributes.float_or("alpha", 0.2)?;
    let beta = call.attributes.float_or("beta", 0.5)?;
    unary(graph, call, Unary::HardSigmoid { alpha, beta })
}

/// The input times `gate`.
fn gated(graph: &mut Emitter, call: &Call, gate: ValueId) -> Result<Vec<ValueId>> {
    Ok(vec![graph.binary(Binary::Mul, call.input(0)?, gate)?])
}

fn hard_swish(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (alpha, beta) = (1.0 / 6.0, 0.5);
    let gate = graph.unary(Unary::HardSigmoid { alpha, beta }, call.input(0)?)?;
    gated(graph, call, gate)
}

fn swish(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let scaled = graph.with_number(
        Binary::Mul,
        call.input(0)?,
        call.attributes.float_or("alpha", 1.0)?,
    )?;
    let gate = graph.unary(Unary::Sigmoid, scaled)?;
    gated(graph, call, gate)
}

fn mish(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let soft = graph.unary(Unary::Softplus, call.input(0)?)?;
    let gate = graph.unary(Unary::Tanh, soft)?;
    gated(graph, call, gate)
}

fn gelu(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    if !call
        .attributes
        .choice("approximate", &[("none", false), ("tanh", true)])?
    {
        return unary(graph, call, Unary::Gelu);
    }
    let x = graph.widen_float(call.input(0)?)?;
    let y = graph.gelu_by_tanh(x)?;
    Ok(vec![graph.cast(y, graph.element_type(call.input(0)?))?])
}

/// The activation of the first input, times the second.
fn gated_unit(graph: &mut Emitter, call: &Call, activation: Import) -> Result<Vec<ValueId>> {
    let (gate, value) = (call.input(0)?, call.input(1)?);
    let element_type = graph.same_type(gate, value)?;
    let (gate, value) = (graph.widen_float(gate)?, graph.widen_float(value)?);
    let gate = activation(graph, &Call::new(call.step, vec![Some(gate)]))?[0];
    let y = graph.binary(Binary::Mul, gate, value)?;
    Ok(vec![graph.cast(y, element_type)?])
}

fn shrink(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (limit, bias) = (
        call.attributes.float_or("lambd", 0.5)?,
        call.attributes.float_or("bias", 0.0)?,
    );
    let x = as_float(graph, call.input(0)?)?;
    let negated = graph.unary(Unary::Neg, x)?;
    let (is_low, is_high) = (graph.exceeds(negated, limit)?, graph.exceeds(x, limit)?);
    let raised = graph.with_number(Binary::Add, x, bias)?;
    let lowered = graph.with_number(Binary::Sub, x, bias)?;
    let y = graph.keep(is_high, lowered, 0)?;
    let y = graph.select(is_low, raised, y)?;
    Ok(vec![graph.cast(y, graph.element_type(call.input(0)?))?])
}

fn softsign(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let size = graph.unary(Unary::Abs, x)?;
    let divisor = graph.with_number(Binary::Add, size, 1)?;
    Ok(vec![graph.binary(Binary::Div, x, divisor)?])
}

fn clip(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let element_type = graph.element_type(x);
    let mut bounds = [call.optional(1), call.optional(2)];
    for (bound, name) in bounds.iter_mut().zip(["min", "max"]) {
        if let Some(number) = call.attributes.float(name)? {
            *bound = Some(graph.scalar(number, element_type)?);
        }
        *bound = bound.map(|bound| graph.as_scalar(bound)).transpose()?;
    }

    if element_type == ElementType::F32
        && bounds
            .iter()
            .flatten()
            .all(|&bound| graph.is_constant(bound))
    {
        let min = bounds[0].map_or(Ok(f32::MIN), |bound| graph.number(bound, "min"))?;
        let max = bounds[1].map_or(Ok(f32::MAX), |bound| graph.number(bound, "max"))?;
        if min <= max {
            return unary(graph, call, Unary::Clip { min, max });
        }
    }
    let mut y = x;
    for (bound, function) in bounds.into_iter().zip([Binary::Max, Binary::Min]) {
        y = bound.map_or(Ok(y), |bound| graph.binary(function, y, bound))?;
    }
    Ok(vec![y])
}

fn softmax(graph: &mut Emitter, call: &Call, log: bool) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let shape = graph.shape(x);
    if call.opset >= 13 {
        let axis = call.axis(-1, shape.len())?;
        let y = graph.on_floats(Op::Softmax { axis, log }, x)?;
        return Ok(vec![y]);
    }

    // Before opset 13, all the axes from this one on count as one.
    let axis = call.axis(1, shape.len())?;
    let [outer, size, inner] = graph.around(x, axis);
    let matrix = graph.reshape(x, &[outer, size * inner])?;
    let y = graph.on_floats(Op::Softmax { axis: 1, log }, matrix)?;
    Ok(vec![graph.reshape(y, &shape)?])
}
