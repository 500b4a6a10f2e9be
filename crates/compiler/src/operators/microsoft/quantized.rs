//! What ONNX Runtime's 8-bit quantizers write.
//!
//! A `QLinear` operator is the standard one between a dequantization and a quantization, so it runs on
//! integers wherever that pattern does.

use super::{axes, plus, with_channels_first};
use crate::operators::prelude::*;
use crate::operators::{ANY, window};

pub const OPERATORS: &[Operator] = &[
    Operator::microsoft("DequantizeLinear", 3, |graph, call| {
        Standard::like(call, "DequantizeLinear").emit_all(graph, call.inputs.clone())
    })
    .with(&["axis"])
    .on_stored_types(),
    Operator::microsoft("DynamicQuantizeLSTM", 12, lstm).with(&[
        "activation_alpha activation_beta activations clip direction hidden_size input_forget",
    ]),
    Operator::microsoft("DynamicQuantizeMatMul", 5, dynamic_matmul),
    Operator::microsoft("MatMulIntegerToFloat", 7, |graph, call| {
        let [a, b] = [[0, 2, 4], [1, 3, 5]].map(|inputs| Quantized::at(call, inputs));
        Ok(vec![integer_product(
            graph,
            call,
            [a?, b?],
            call.optional(6),
        )?])
    }),
    Operator::microsoft("QGemm", 9, gemm).with(&["alpha transA transB"]),
    Operator::microsoft("QLinearAdd", 8, |graph, call| {
        binary(graph, call, Binary::Add)
    }),
    Operator::microsoft("QLinearAveragePool", 5, |graph, call| {
        unary(graph, call, Standard::like(call, "AveragePool"))
    })
    .with(&[
        window::ATTRIBUTES,
        "ceil_mode channels_last count_include_pad",
    ]),
    Operator::microsoft("QLinearConcat", ANY, concat).with(&["axis"]),
    Operator::microsoft("QLinearConv", 9, convolution)
        .with(&[window::ATTRIBUTES, "channels_last group"]),
    Operator::microsoft("QLinearGlobalAveragePool", 5, |graph, call| {
        unary(graph, call, Standard::new(call, "GlobalAveragePool"))
    })
    .with(&["channels_last"]),
    Operator::microsoft("QLinearLeakyRelu", 5, |graph, call| {
        unary(graph, call, Standard::like(call, "LeakyRelu"))
    })
    .with(&["alpha"]),
    Operator::microsoft("QLinearMul", 8, |graph, call| {
        binary(graph, call, Binary::Mul)
    }),
    Operator::microsoft("QLinearSigmoid", 5, |graph, call| {
        unary(graph, call, Standard::new(call, "Sigmoid"))
    }),
    Operator::microsoft("QLinearSoftmax", 5, |graph, call| {
        let opset = call.attributes.required_int("opset")?;
        unary(graph, call, Standard::like(call, "Softmax").of_opset(opset))
    })
    .with(&["axis opset"]),
    Operator::microsoft("QLinearWhere", 9, select),
    Operator::microsoft("QuantizeLinear", 3, |graph, call| {
        Standard::like(call, "QuantizeLinear").emit_all(graph, call.inputs.clone())
    })
    .with(&["axis"])
    .on_stored_types(),
];

/// Integers, and what makes floats of them.
#[derive(Clone, Copy)]
pub struct Quantized {
    integers: ValueId,
    scale: ValueId,
    zero_point: Option<ValueId>,
}

impl Quantized {
    /// From the inputs at these positions.
    pub fn at(call: &Call, [integers, scale, zero_point]: [usize; 3]) -> Result<Self> {
        Ok(Self {
            integers: call.input(integers)?,
            scale: call.input(scale)?,
            zero_point: call.optional(zero_point),
        })
    }

    /// From three neighbouring inputs.
    fn from(call: &Call, first: usize) -> Result<Self> {
        Self::at(call, [first, first + 1, first + 2])
    }

    /// Where there are several scales, they lie along `axis`.
    fn floats(self, graph: &mut Emitter, call: &Call, axis: i64) -> Result<ValueId> {
        let inputs = [Some(self.integers), Some(self.scale), self.zero_point];
        Standard::new(call, "DequantizeLinear")
            .with("axis", axis)
            .emit(graph, inputs)
    }
}

/// `integers` as floats, by the inputs at these positions.
pub fn dequantize(
    graph: &mut Emitter,
    call: &Call,
    integers: ValueId,
    scale: usize,
    zero_point: usize,
) -> Result<ValueId> {
    let quantized = Quantized {
        integers,
        scale: call.input(scale)?,
        zero_point: call.optional(zero_point),
    };
    quantized.floats(graph, call, -1)
}

fn operand(graph: &mut Emitter, call: &Call, first: usize) -> Result<ValueId> {
    Quantized::from(call, first)?.floats(graph, call, -1)
}

/// `y` by the input `scale` and the zero point after it. Without one it takes the type of the input `like`.
fn quantize(
    graph: &mut Emitter,
    call: &Call,
    y: ValueId,
    scale: usize,
    like: usize,
) -> Result<ValueId> {
    let zero_point = match call.optional(scale + 1) {
        Some(zero_point) => zero_point,
        None => graph.scalar(0, graph.element_type(call.input(like)?))?,
    };
    Standard::new(call, "QuantizeLinear").emit(graph, [y, call.input(scale)?, zero_point])
}

fn unary(graph: &mut Emitter, call: &Call, operator: Standard) -> Result<Vec<ValueId>> {
    let is_channels_last = call.attributes.flag("channels_last", false)?;
    let y = with_channels_first(graph, call.input(0)?, is_channels_last, |graph, x| {
        let x = dequantize(graph, call, x, 1, 2)?;
        let y = operator.emit(graph, [x])?;
        quantize(graph, call, y, 3, 0)
    })?;
    Ok(vec![y])
}

fn binary(graph: &mut Emitter, call: &Call, function: Binary) -> Result<Vec<ValueId>> {
    let (a, b) = (operand(graph, call, 0)?, operand(graph, call, 3)?);
    let y = graph.binary(function, a, b)?;
    Ok(vec![quantize(graph, call, y, 6, 0)?])
}

fn select(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (a, b) = (operand(graph, call, 1)?, operand(graph, call, 4)?);
    let y = graph.select(call.input(0)?, a, b)?;
    Ok(vec![quantize(graph, call, y, 7, 1)?])
}

/// Each part is requantized before it is joined, which is no work where its scale is the output's.
fn concat(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let mut parts = Vec::new();
    for first in (2..call.inputs.len()).step_by(3) {
        let part = operand(graph, call, first)?;
        parts.push(quantize(graph, call, part, 0, first)?);
    }
    Standard::like(call, "Concat").emit_all(graph, parts)
}

fn convolution(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let is_channels_last = call.attributes.flag("channels_last", false)?;
    let y = with_channels_first(graph, call.input(0)?, is_channels_last, |graph, x| {
        let inputs = [&[Some(x)], &call.inputs[1..]].concat();
        Standard::like(call, "QLinearConv").emit(graph, inputs)
    })?;
    Ok(vec![y])
}

fn gemm(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (a, b) = (Quantized::from(call, 0)?, Quantized::from(call, 3)?);
    let columns = i64::from(!call.attributes.flag("transB", false)?);
    let mut inputs = vec![a.floats(graph, call, 0)?, b.floats(graph, call, columns)?];
    // The bias is in the units of the integer sums, and alpha multiplies it too.
    if let Some(mut integers) = call.optional(6) {
        let scale = graph.binary(Binary::Mul, a.scale, b.scale)?;
        let shape = graph.broadcast_shapes(&graph.shape(integers), &graph.shape(scale))?;
        integers = graph.expand(integers, &shape)?;
        let bias = Quantized {
            integers,
            scale,
            zero_point: None,
        };
        inputs.push(bias.floats(graph, call, -1)?);
    }
    let alpha = call.attributes.float_or("alpha", 1.0)?;
    let y = Standard::like(call, "Gemm")
        .with("beta", alpha)
        .emit(graph, inputs)?;
    Ok(vec![match call.optional(7) {
        Some(_) => quantize(graph, call, y, 7, 0)?,
        None => y,
    }])
}

/// A product on integers as floats, in the steps that the dynamic quantizer spells out.
pub fn integer_product(
    graph: &mut Emitter,
    call: &Call,
    [a, b]: [Quantized; 2],
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let inputs = [
        Some(a.integers),
        Some(b.integers),
        a.zero_point,
        b.zero_point,
    ];
    let sums = Standard::new(call, "MatMulInteger").emit(graph, inputs)?;
    let scale = graph.binary(Binary::Mul, a.scale, b.scale)?;
    let sums = graph.cast(sums, graph.element_type(scale))?;
    let y = graph.binary(Binary::Mul, sums, scale)?;
    plus(graph, y, bias)
}

fn dynamic_matmul(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let parts = Standard::new(call, "DynamicQuantizeLinear").emit_all(graph, [call.input(0)?])?;
    let a = Quantized {
        integers: parts[0],
        scale: parts[1],
        zero_point: Some(parts[2]),
    };
    let factors = [a, Quantized::from(call, 1)?];
    Ok(vec![integer_product(
        graph,
        call,
        factors,
        call.optional(4),
    )?])
}

/// The weights are dequantized, and their scales let a back end find the integers again.
fn lstm(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let mut inputs: Vec<_> = (0..8).map(|index| call.optional(index)).collect();
    for (weights, scale) in [(1, 8), (2, 10)] {
        let [directions, _, rows] = axes(graph, call.input(weights)?, "weight tensor")?;
        let mut y = graph.cast(call.input(weights)?, ElementType::F32)?;
        for (function, input) in [(Binary::Sub, scale + 1), (Binary::Mul, scale)] {
            // Each direction has one, or one for each column.
            let parameter = graph.cast(call.input(input)?, ElementType::F32)?;
            let columns = graph.shape(parameter).get(1).cloned().unwrap_or(1.into());
            let parameter = graph.reshape(parameter, &shape![&directions, 1, columns])?;
            y = graph.binary(function, y, parameter)?;
            if input == scale {
                let scales = graph.expand(parameter, &shape![&directions, 1, &rows])?;
                inputs.push(Some(graph.reshape(scales, &[&directions, &rows])?));
            }
        }
        inputs[weights] = Some(graph.transpose(y, &[0, 2, 1])?);
    }
    Standard::like(call, "LSTM").emit_all(graph, inputs)
}
