//! Folds a layer's followers into its weights: a bias, a batch normalisation, a requantization.

use microtome_convert::ElementType;

use super::pattern::{Match, Variable, constant, either, node, sole};
use super::rewriter::{Rewriter, Rule, rule};
use crate::error::Result;
use crate::evaluate::{integer_range, quantize_one};
use crate::ir::{
    Binary, Constant, Convolution, Dense, Length, Op, QuantizedOutput, Unary, ValueId,
};

const LAYER: Variable = Variable(0);
const OPERAND: Variable = Variable(1);
const ACTIVATION: Variable = Variable(2);

pub fn rules() -> Vec<Rule> {
    let scalable = sole(node!(Op::Dense(_) | Op::Convolution(_))).named(LAYER);
    let transposed = sole(node!(Op::TransposedConvolution(_))).named(LAYER);
    let integer = sole(node!(
        Op::QuantizedDense(_) | Op::QuantizedConvolution { .. }
    ))
    .named(LAYER);
    let bounded = sole(node!(Op::Unary(Unary::Relu | Unary::Clip { .. }), &integer));
    let requantized = node!(
        Op::Quantize(_),
        either([integer, bounded.named(ACTIVATION)])
    );
    vec![
        rule(&scalable * constant(OPERAND), |graph, found, _| {
            affine(graph, found, Binary::Mul)
        }),
        rule(
            either([scalable, transposed]) + constant(OPERAND),
            |graph, found, _| affine(graph, found, Binary::Add),
        ),
        rule(requantized, requantize),
    ]
}

fn op_of(graph: &Rewriter, value: ValueId) -> Op {
    graph.producer(value).expect("it matched a node").op.clone()
}

/// Emits `op` on the inputs of `layer`.
fn replace_layer(
    graph: &mut Rewriter,
    layer: ValueId,
    op: Op,
    element_type: ElementType,
) -> Result<Option<ValueId>> {
    let inputs = graph
        .producer(layer)
        .expect("it matched a node")
        .inputs
        .clone();
    let shape = graph.shape(layer);
    graph.emit(op, &inputs, element_type, shape).map(Some)
}

/// A float layer, plus or times one constant for each channel.
fn affine(graph: &mut Rewriter, found: Match, function: Binary) -> Result<Option<ValueId>> {
    let (mut op, shape) = (op_of(graph, found[LAYER]), graph.shape(found[LAYER]));
    let (weights, bias, axis) = match &mut op {
        Op::Dense(Dense { weights, bias, .. }) => (weights, bias, shape.len() - 1),
        Op::Convolution(Convolution { weights, bias, .. })
        | Op::TransposedConvolution(Convolution { weights, bias, .. }) => (weights, bias, 1),
        _ => return Ok(None),
    };
    let mut per_channel = vec![Length::from(1); shape.len()];
    per_channel[axis] = shape[axis].clone();
    let own = graph.shape(found[OPERAND]);
    let mut pairs = own.iter().rev().zip(per_channel.iter().rev());
    if own.len() > shape.len() || !pairs.all(|(own, length)| own.is(1) || own == length) {
        return Ok(None);
    }
    let operand = graph.expand(found[OPERAND], &per_channel)?;

    if function == Binary::Mul {
        // An infinite factor would turn a zero weight into NaN.
        let factors = graph.known(operand)?;
        if !factors.elements::<f32>().iter().all(|it| it.is_finite()) {
            return Ok(None);
        }
        *weights = per_row(graph, function, weights, operand)?;
    }
    *bias = match bias {
        Some(bias) => Some(per_row(graph, function, bias, operand)?),
        None if function == Binary::Mul => None,
        None => {
            let vector = graph.reshape(operand, &shape[axis..=axis])?;
            Some(graph.known(vector)?)
        }
    };
    replace_layer(graph, found[LAYER], op, ElementType::F32)
}

/// `function(tensor[i, ..], operand[i])`.
fn per_row(
    graph: &mut Rewriter,
    function: Binary,
    tensor: &Constant,
    operand: ValueId,
) -> Result<Constant> {
    let operand = graph.along(operand, 0, tensor.shape().len())?;
    let tensor = graph.constant(tensor.clone())?;
    let result = graph.binary(function, tensor, operand)?;
    graph.known(result)
}

/// An integer layer, perhaps a ReLU or a clip, then a quantization to 8 bits.
fn requantize(graph: &mut Rewriter, found: Match, root: ValueId) -> Result<Option<ValueId>> {
    let (mut op, element_type) = (op_of(graph, found[LAYER]), graph.element_type(root));
    let (Op::QuantizedDense(weights) | Op::QuantizedConvolution { weights, .. }, Op::Quantize(to)) =
        (&mut op, op_of(graph, root))
    else {
        return Ok(None);
    };
    if to.axis.is_some() || !matches!(element_type, ElementType::I8 | ElementType::U8) {
        return Ok(None);
    }
    let bounds = match found.get(ACTIVATION).map(|it| op_of(graph, it)) {
        Some(Op::Unary(Unary::Clip { min, max })) => [min, max],
        Some(_) => [0.0, f32::INFINITY],
        None => [f32::NEG_INFINITY, f32::INFINITY],
    };

    let (scale, zero_point): (f32, i32) = (to.scales.elements()[0], to.zero_points.elements()[0]);
    let range = integer_range(element_type).unwrap_or_default();
    let [min, max] = bounds.map(|bound| quantize_one(bound / scale, zero_point, range));
    let divisor = graph.constant(to.scales)?;
    weights.scales = per_row(graph, Binary::Div, &weights.scales, divisor)?;
    weights.output = Some(QuantizedOutput {
        zero_point,
        min,
        max,
    });
    replace_layer(graph, found[LAYER], op, element_type)
}
