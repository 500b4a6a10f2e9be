//! Quantization, and the recognition of layers that can run on integers.

use super::convolution::convolve;
use super::matmul::matmul;
use super::prelude::*;
use super::{quantization_by_formula as by_formula, window};
use crate::emit::Dequantized;
use crate::evaluate::integer_range;
use crate::ir::{Constant, QuantizedWeights, Scales};
use crate::onnx::tensor;

pub const OPERATORS: &[Operator] = &[
    Operator::new("DequantizeLinear", 3, dequantize_linear)
        .with(&["axis block_size output_dtype"])
        .on_stored_types(),
    Operator::new("DynamicQuantizeLinear", 1, dynamic_quantize),
    Operator::new("MatMulInteger", 4, integer_matmul),
    Operator::new("QLinearConv", 9, linear_convolution).with(&[window::ATTRIBUTES, "group"]),
    Operator::new("QLinearMatMul", 8, linear_matmul),
    Operator::new("QuantizeLinear", 3, quantize_linear)
        .with(&["axis block_size output_dtype precision saturate"])
        .on_stored_types(),
];

/// The most products of two bytes that surely sum within an `i32`, with room left for a bias.
const DEEPEST_EXACT_SUM: usize = 1 << 14;

/// A scale and a zero point as vectors of `F32` and `I32`, which need not be constant.
#[derive(Clone, Copy)]
struct Parameters {
    scale: ValueId,
    zero_point: ValueId,
    axis: Option<usize>,
}

impl Parameters {
    fn new(
        graph: &mut Emitter,
        x: ValueId,
        scale: ValueId,
        zero_point: Option<ValueId>,
        axis: i64,
    ) -> Result<Self> {
        let count = graph.fixed_elements(scale)?;
        let axis = (count != 1)
            .then(|| axis_among(axis, graph.rank(x)))
            .transpose()?;
        let shape = graph.shape(x);
        ensure!(
            axis.is_none_or(|axis| graph.same(&shape[axis], count) && graph.rank(scale) == 1),
            InvalidShape,
            "scales of shape {:?} do not fit a tensor of {shape:?}",
            graph.shape(scale)
        );
        let scale = graph.single(scale)?;
        let zero_point = match zero_point {
            Some(point) => graph.cast(point, ElementType::I32)?,
            None => graph.zeros(ElementType::I32, &[1])?,
        };
        let zero_point = graph.flatten(zero_point)?;
        Ok(Self {
            scale: graph.reshape(scale, &[count])?,
            zero_point: graph.expand(zero_point, &[count])?,
            axis,
        })
    }

    /// The IR's form, which has constant, positive scales.
    fn fixed(self, graph: &Emitter) -> Option<Scales> {
        let scales = graph.graph.constant(self.scale)?.clone();
        let zero_points = graph.graph.constant(self.zero_point)?.clone();
        let usual = scales
            .elements::<f32>()
            .iter()
            .all(|&scale| scale.is_normal() && scale > 0.0);
        usual.then_some(Scales {
            scales,
            zero_points,
            axis: self.axis,
        })
    }

    /// The scale and the zero point, shaped to broadcast against `x`.
    fn against(self, graph: &mut Emitter, x: ValueId) -> Result<[ValueId; 2]> {
        let mut shaped = |vector| match self.axis {
            Some(axis) => graph.along(vector, axis, graph.rank(x)),
            None => graph.as_scalar(vector),
        };
        Ok([shaped(self.scale)?, shaped(self.zero_point)?])
    }
}

fn quantize(
    graph: &mut Emitter,
    x: ValueId,
    parameters: Parameters,
    to: ElementType,
) -> Result<ValueId> {
    let Some([min, max]) = integer_range(to) else {
        bail!(Unsupported, "quantizing to {to} is not supported");
    };
    let Some(scales) = parameters.fixed(graph) else {
        let [scale, zero_point] = parameters.against(graph, x)?;
        let scaled = graph.binary(Binary::Div, x, scale)?;
        let rounded = graph.unary(Unary::Round, scaled)?;
        let zero_point = graph.cast(zero_point, ElementType::F32)?;
        let shifted = graph.binary(Binary::Add, rounded, zero_point)?;
        let clipped = graph.unary(
            Unary::Clip {
                min: min as f32,
                max: max as f32,
            },
            shifted,
        )?;
        return graph.cast(clipped, to);
    };

    // Quantizing undoes a dequantization with the same parameters.
    let same = |a: &Constant, b: &Constant| a.bytes() == b.bytes();
    if let Some(Dequantized {
        integers,
        scales: earlier,
    }) = dequantized(graph, x)
        && graph.element_type(integers) == to
        && earlier.axis == scales.axis
        && same(&earlier.scales, &scales.scales)
        && same(&earlier.zero_points, &scales.zero_points)
    {
        return graph.reshape(integers, &graph.shape(x));
    }
    graph.emit(Op::Quantize(scales), &[x], to, graph.shape(x))
}

fn dequantize(graph: &mut Emitter, integers: ValueId, parameters: Parameters) -> Result<ValueId> {
    let from = graph.element_type(integers);
    ensure!(
        integer_range(from).is_some() || from == ElementType::I32,
        Unsupported,
        "dequantizing {from} is not supported"
    );
    let Some(scales) = parameters.fixed(graph) else {
        let [scale, zero_point] = parameters.against(graph, integers)?;
        let wide = graph.cast(integers, ElementType::I32)?;
        let centred = graph.binary(Binary::Sub, wide, zero_point)?;
        let centred = graph.cast(centred, ElementType::F32)?;
        return graph.binary(Binary::Mul, centred, scale);
    };
    let y = graph.emit(
        Op::Dequantize(scales.clone()),
        &[integers],
        ElementType::F32,
        graph.shape(integers),
    )?;
    graph
        .dequantized
        .insert(y, Dequantized { integers, scales });
    Ok(y)
}

/// What `x` was dequantized from. With one scale, `x` may have been reshaped since.
fn dequantized(graph: &Emitter, x: ValueId) -> Option<Dequantized> {
    let reshaped = || {
        graph
            .dequantized
            .get(&graph.graph.storage(x))
            .filter(|source| source.scales.axis.is_none())
    };
    graph.dequantized.get(&x).or_else(reshaped).cloned()
}

/// The type that an attribute names, unless it is absent or zero.
fn named_type(call: &Call, name: &str) -> Result<Option<ElementType>> {
    call.attributes
        .int(name)?
        .filter(|&code| code != 0)
        .map(tensor::element_type)
        .transpose()
}

fn quantize_linear(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (x, scale, zero_point) = (call.input(0)?, call.input(1)?, call.optional(2));
    let precision = named_type(call, "precision")?.unwrap_or(graph.element_type(scale));
    let (named, implied) = (
        named_type(call, "output_dtype")?,
        zero_point.map(|point| graph.element_type(point)),
    );
    let to = implied.or(named).unwrap_or(ElementType::U8);
    ensure!(
        named.is_none_or(|named| named == to),
        InvalidModel,
        "output_dtype differs from its zero point's {to}"
    );
    if precision != ElementType::F32 || by_formula::is_needed(call, to)? {
        return by_formula::quantize(graph, call, precision, to);
    }

    let x = graph.cast(x, ElementType::F32)?;
    let parameters = Parameters::new(
        graph,
        x,
        scale,
        zero_point,
        call.attributes.int_or("axis", 1)?,
    )?;
    Ok(vec![quantize(graph, x, parameters, to)?])
}

/// The parameters of the integers in input `first`, from the two inputs after it.
fn parameters_of(graph: &mut Emitter, call: &Call, first: usize, axis: i64) -> Result<Parameters> {
    let (integers, zero_point) = (call.input(first)?, call.optional(first + 2));
    zero_point
        .map(|point| graph.same_type(integers, point))
        .transpose()?;
    Parameters::new(graph, integers, call.input(first + 1)?, zero_point, axis)
}

fn dequantize_linear(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let to = named_type(call, "output_dtype")?.unwrap_or(graph.element_type(call.input(1)?));
    if by_formula::is_needed(call, graph.element_type(call.input(0)?))? {
        return by_formula::dequantize(graph, call, to);
    }
    let parameters = parameters_of(graph, call, 0, call.attributes.int_or("axis", 1)?)?;
    let y = dequantize(graph, call.input(0)?, parameters)?;
    Ok(vec![graph.cast(y, to)?])
}

/// The two factors of a QLinear operator as floats, and the products of their scales. Only the
/// second may have a scale for each slice.
fn linear_factors(graph: &mut Emitter, call: &Call, weights_axis: i64) -> Result<[ValueId; 3]> {
    let (input, weights) = (
        parameters_of(graph, call, 0, 0)?,
        parameters_of(graph, call, 3, weights_axis)?,
    );
    ensure!(
        input.axis.is_none(),
        Unsupported,
        "only one scale is supported for its first input"
    );
    Ok([
        dequantize(graph, call.input(0)?, input)?,
        dequantize(graph, call.input(3)?, weights)?,
        graph.binary(Binary::Mul, input.scale, weights.scale)?,
    ])
}

fn linear_output(graph: &mut Emitter, call: &Call, y: ValueId) -> Result<ValueId> {
    let zero_point = call.input(7)?;
    let parameters = Parameters::new(graph, y, call.input(6)?, Some(zero_point), 0)?;
    ensure!(
        parameters.axis.is_none(),
        Unsupported,
        "only one scale is supported for its output"
    );
    quantize(graph, y, parameters, graph.element_type(zero_point))
}

fn linear_matmul(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let [a, b, _] = linear_factors(graph, call, -1)?;
    let y = matmul(graph, a, b)?;
    Ok(vec![linear_output(graph, call, y)?])
}

fn linear_convolution(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let [x, weights, scale] = linear_factors(graph, call, 0)?;
    let mut bias = call.optional(8);
    if let Some(bias) = &mut bias {
        let parameters = Parameters::new(graph, *bias, scale, None, 0)?;
        *bias = dequantize(graph, *bias, parameters)?;
    }
    let outputs = convolve(graph, call, x, weights, bias)?;
    Ok(vec![linear_output(graph, call, outputs[0])?])
}

fn integer_matmul(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    if graph.rank(call.input(0)?) > 0
        && graph.rank(call.input(1)?) == 2
        && let Some((layer, inputs)) = IntegerLayer::of_sums(graph, call, 1)?
    {
        let weights = graph.transpose(layer.weights, &[1, 0])?;
        let shape = graph.dense_shape(layer.input, weights)?;
        let op = Op::QuantizedDense(layer.with_weights(graph, weights)?);
        return Ok(vec![graph.emit(op, &inputs, ElementType::I32, shape)?]);
    }

    let mut factors = [call.input(0)?, call.input(1)?];
    for (index, factor) in factors.iter_mut().enumerate() {
        *factor = graph.cast(*factor, ElementType::I32)?;
        if let Some(point) = call.optional(index + 2) {
            ensure!(
                index == 1 || graph.elements(point).is(1),
                Unsupported,
                "only one zero point is supported for its first input"
            );
            graph.check_broadcasts(point, &graph.shape(*factor))?;
            let point = graph.cast(point, ElementType::I32)?;
            *factor = graph.binary(Binary::Sub, *factor, point)?;
        }
    }
    let [a, b] = factors;
    Ok(vec![matmul(graph, a, b)?])
}

fn dynamic_quantize(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = graph.single(call.input(0)?)?;
    // The range always includes zero, and for an empty tensor that is all of it.
    let values = match graph.is_empty(x) {
        true => graph.scalar(0, ElementType::F32)?,
        false => x,
    };
    let parameters = graph.emit(
        Op::DynamicScale,
        &[values],
        ElementType::F32,
        shape![2].into(),
    )?;
    let y = graph.emit(
        Op::DynamicQuantize,
        &[x, parameters],
        ElementType::U8,
        graph.shape(x),
    )?;
    let [scale, zero_point] = graph.scale_and_zero_point(parameters)?;
    Ok(vec![y, scale, graph.cast(zero_point, ElementType::U8)?])
}

/// A layer whose input and weights are bytes.
pub struct IntegerLayer {
    pub input: ValueId,
    /// Signed, in the file's layout.
    pub weights: ValueId,
    input_zero_point: i32,
    /// The rest have an entry for each output channel.
    zero_points: ValueId,
    scales: ValueId,
    bias: ValueId,
}

impl IntegerLayer {
    /// Recognises one whose factors were both dequantized. Its output channels lie along `axis` of
    /// its weights. It takes the `bias` if that is in the units of the integer sums.
    pub fn find(
        graph: &mut Emitter,
        x: ValueId,
        weights: ValueId,
        axis: usize,
        bias: &mut Option<ValueId>,
    ) -> Result<Option<Self>> {
        let (Some(input), Some(filter)) = (
            dequantized(graph, x),
            graph.dequantized.get(&weights).cloned(),
        ) else {
            return Ok(None);
        };
        let Some(constant) = graph.graph.constant(weights) else {
            return Ok(None);
        };
        let [before, channels, after] = constant.tensor_type.around(axis);
        let fits = [input.integers, filter.integers]
            .iter()
            .all(|&integers| graph.element_type(integers).size() == 1)
            && graph.is_constant(filter.integers)
            && input.scales.axis.is_none()
            && filter.scales.axis.is_none_or(|own| own == axis)
            && (1..=DEEPEST_EXACT_SUM).contains(&(before * after))
            && channels > 0;
        if !fits {
            return Ok(None);
        }

        let zero_points = graph.constant(filter.scales.zero_points)?;
        let [weights, zero_points] = signed(graph, filter.integers, zero_points)?;
        let scales = graph.constant(filter.scales.scales)?;
        let scales = graph.with_number(
            Binary::Mul,
            scales,
            input.scales.scales.elements::<f32>()[0],
        )?;
        let scales = graph.expand(scales, &[channels])?;

        let units = graph.known(scales)?;
        let integer_bias = bias.and_then(|bias| bias_in_units(graph, bias, units.elements()));
        *bias = bias.filter(|_| integer_bias.is_none());
        Ok(Some(Self {
            input: graph.reshape(input.integers, &graph.shape(x))?,
            weights,
            input_zero_point: input.scales.zero_points.elements()[0],
            zero_points: graph.expand(zero_points, &[channels])?,
            scales,
            bias: integer_bias.map_or_else(|| graph.zeros(ElementType::I32, &[channels]), Ok)?,
        }))
    }

    /// The layer of `MatMulInteger` or `ConvInteger` and the inputs of its op, if its weights and
    /// their zero points are constant. The output channels lie along `axis` of the weights.
    pub fn of_sums(
        graph: &mut Emitter,
        call: &Call,
        axis: usize,
    ) -> Result<Option<(Self, Vec<ValueId>)>> {
        let (input, weights) = (call.input(0)?, call.input(1)?);
        let Some(constant) = graph.graph.constant(weights) else {
            return Ok(None);
        };
        let channels = constant.shape()[axis];
        let are_bytes = |value: ValueId, points: Option<ValueId>| {
            let own = graph.element_type(value);
            matches!(own, ElementType::I8 | ElementType::U8)
                && points.is_none_or(|it| graph.element_type(it) == own)
        };
        let is_per_channel = |points: ValueId| {
            let count = graph.elements(points);
            graph.is_constant(points)
                && graph.rank(points) <= 1
                && (count.is(1) || count == Length::from(channels))
        };
        let fits = are_bytes(input, call.optional(2))
            && are_bytes(weights, call.optional(3))
            && !graph.is_empty(weights)
            && call
                .optional(2)
                .is_none_or(|point| graph.elements(point).is(1))
            && call.optional(3).is_none_or(is_per_channel);
        if !fits {
            return Ok(None);
        }

        let bias = graph.zeros(ElementType::I32, &[channels])?;
        let zero_points =
            (call.optional(3)).map_or(Ok(bias), |it| graph.cast(it, ElementType::I32))?;
        let [weights, zero_points] = signed(graph, weights, zero_points)?;
        let (mut inputs, mut input_zero_point) = (vec![input], 0);
        match call.optional(2) {
            Some(point) if graph.is_constant(point) => {
                input_zero_point = graph.number(point, "zero point")?
            }
            point => inputs.extend(point),
        }
        let one = graph.scalar(1, ElementType::F32)?;
        let layer = Self {
            input,
            weights,
            input_zero_point,
            zero_points: graph.expand(zero_points, &[channels])?,
            scales: graph.expand(one, &[channels])?,
            bias,
        };
        Ok(Some((layer, inputs)))
    }

    /// The IR's form, given the weights with their output channel first.
    pub fn with_weights(&self, graph: &Emitter, weights: ValueId) -> Result<QuantizedWeights> {
        Ok(QuantizedWeights {
            weights: graph.known(weights)?,
            zero_points: graph.known(self.zero_points)?,
            bias: graph.known(self.bias)?,
            scales: graph.known(self.scales)?,
            input_zero_point: self.input_zero_point,
            output: None,
        })
    }
}

/// Weights of bytes and their `I32` zero points, moved into the range of `I8`.
fn signed(graph: &mut Emitter, weights: ValueId, zero_points: ValueId) -> Result<[ValueId; 2]> {
    if graph.element_type(weights) == ElementType::I8 {
        return Ok([weights, zero_points]);
    }
    // The subtraction wraps, which leaves the bits of the signed value.
    let lowered = graph.with_number(Binary::Sub, weights, 128)?;
    Ok([
        graph.cast(lowered, ElementType::I8)?,
        graph.with_number(Binary::Sub, zero_points, 128)?,
    ])
}

/// The `I32` vector behind `bias`, if its scales are `units` and adding it cannot overflow a sum.
fn bias_in_units(graph: &Emitter, bias: ValueId, units: &[f32]) -> Option<ValueId> {
    let Dequantized { integers, scales } = graph.dequantized.get(&bias)?;
    let constant = graph.graph.constant(*integers)?;
    let mut pairs = units
        .iter()
        .zip(scales.scales.elements::<f32>().iter().cycle());
    let fits = constant.tensor_type.element_type == ElementType::I32
        && constant.shape() == [units.len()]
        && constant
            .elements::<i32>()
            .iter()
            .all(|value| value.unsigned_abs() < 1 << 30)
        && scales
            .zero_points
            .elements::<i32>()
            .iter()
            .all(|&point| point == 0)
        && pairs.all(|(unit, scale)| (unit - scale).abs() <= unit * 1e-6);
    fits.then_some(*integers)
}
