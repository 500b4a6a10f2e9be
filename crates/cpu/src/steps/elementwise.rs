//! Operations on each element. They keep whatever order their input has.

use microtome_compiler::ir::{Binary, Node, Op, Scales, Unary, ValueId};
use microtome_convert::{Element, ElementType, Integer};

use super::Lowered;
use crate::batch::{Batch, Step};
use crate::buffer::view_mut;
use crate::kernels::activation::Activation;
use crate::kernels::walk::{Axis, Walk};
use crate::lower::{Draft, Lowering, Order};
use crate::simd::{InstructionSet, dispatch};

/// A step that turns a slice of one type into a slice of another.
struct Map<I, O>(Box<MapFunction<I, O>>);

type MapFunction<I, O> = dyn Fn(InstructionSet, &[I], &mut [O]) + Send + Sync;

impl<I: Element, O: Element> Step for Map<I, O> {
    fn run(&self, batch: Batch<'_>) {
        self.0(batch.set, batch.inputs.all(0), view_mut(batch.output));
    }
}

fn map<I: Element, O: Element>(
    lowering: &mut Lowering,
    node: &Node,
    name: &str,
    function: impl Fn(InstructionSet, &[I], &mut [O]) + Send + Sync + 'static,
) -> Lowered {
    let order = lowering.order(node.inputs[0]);
    let input = lowering.read(node.inputs[0], order);
    lowering.write(
        Draft::new(Map(Box::new(function)), name, vec![input]),
        node.output,
        order,
    );
    Lowered::Done
}

/// The types of a node's first input and of its output.
fn types(lowering: &Lowering, node: &Node) -> [ElementType; 2] {
    [node.inputs[0], node.output].map(|value| lowering.graph.tensor_type(value).element_type)
}

pub(super) fn activate(
    lowering: &mut Lowering,
    (input, output): (ValueId, ValueId),
    function: Unary,
) -> Lowered {
    let (Some(activation), ElementType::F32) =
        (Activation::new(function), lowering.element_type(input))
    else {
        return Lowered::Declined;
    };
    let order = lowering.order(input);
    let draft = Draft::new(
        activation,
        activation.name(),
        vec![lowering.read(input, order)],
    );
    lowering.write(draft, output, order);
    Lowered::Done
}

impl Step for Activation {
    fn run(&self, batch: Batch<'_>) {
        let (input, output) = (batch.inputs.all::<f32>(0), view_mut(batch.output));
        (batch.team).pieces(output, Self::BLOCK, input.len(), |range, output| {
            self.map(batch.set, &input[range], output);
        });
    }
}

#[allow(clippy::cast_possible_truncation, reason = "a cast rounds")]
pub(super) fn cast(lowering: &mut Lowering, node: &Node) -> Lowered {
    macro_rules! to_float {
        ($source:ty) => {
            map(lowering, node, "cast", |set, input: &[$source], output| {
                dispatch!(
                    set,
                    |_simd| for (output, &input) in output.iter_mut().zip(input) {
                        *output = input as f32;
                    }
                )
            })
        };
    }
    match types(lowering, node) {
        [ElementType::U8, ElementType::F32] => to_float!(u8),
        [ElementType::I8, ElementType::F32] => to_float!(i8),
        [ElementType::I32, ElementType::F32] => to_float!(i32),
        [ElementType::I64, ElementType::F32] => to_float!(i64),
        [ElementType::F64, ElementType::F32] => to_float!(f64),
        _ => Lowered::Declined,
    }
}

/// Quantizes to or dequantizes from eight bits, with one scale for the whole tensor.
pub(super) fn rescale(lowering: &mut Lowering, node: &Node, scales: &Scales) -> Lowered {
    match types(lowering, node) {
        [ElementType::U8, _] | [_, ElementType::U8] => rescale_as::<u8>(lowering, node, scales),
        [ElementType::I8, _] | [_, ElementType::I8] => rescale_as::<i8>(lowering, node, scales),
        _ => Lowered::Declined,
    }
}

fn rescale_as<Q: Integer + TryFrom<i32>>(
    lowering: &mut Lowering,
    node: &Node,
    scales: &Scales,
) -> Lowered {
    const VALID: &str = "a graph has finite scales above zero and no empty tensor";

    let (&[scale], &[zero_point]) = (
        scales.scales.elements::<f32>(),
        scales.zero_points.elements::<i32>(),
    ) else {
        return Lowered::Declined;
    };
    if let Op::Quantize(_) = node.op {
        let least = if Q::TYPE == ElementType::I8 { -128 } else { 0 };
        return map(lowering, node, "quantize", move |set, input, output| {
            super::quantize::to_bytes(set, input, output, scale, zero_point, least);
        });
    }
    let Ok(zero_point) = Q::try_from(zero_point) else {
        return Lowered::Declined;
    };
    map(lowering, node, "dequantize", move |_, input, output| {
        microtome_convert::dequantize(input, output, scale, zero_point).expect(VALID);
    })
}

pub(super) fn binary(lowering: &mut Lowering, node: &Node, function: Binary) -> Lowered {
    if types(lowering, node)[0] != ElementType::F32 || matches!(function, Binary::Rem | Binary::Pow)
    {
        return Lowered::Declined;
    }
    let shape = lowering.shape(node.output);
    let operands = [node.inputs[0], node.inputs[1]];
    let whole = operands
        .into_iter()
        .find(|&operand| lowering.shape(operand) == shape);
    let order = whole.map_or(Order::Standard, |operand| lowering.strided_order(operand));

    let strides = operands.map(|operand| {
        let own = lowering.shape(operand);
        let strides = lowering
            .strided_order(operand)
            .strides(own)
            .into_iter()
            .zip(own);
        let mut broadcast = vec![0; shape.len() - own.len()];
        broadcast.extend(strides.map(|(stride, &extent)| if extent == 1 { 0 } else { stride }));
        broadcast
    });
    let row_strides = operands.map(|operand| match lowering.graph.constant(operand) {
        Some(_) => 0,
        None => lowering.graph.tensor_type(operand).elements(),
    });
    let axes = order.axes(shape.len()).into_iter();
    let axes = axes.map(|axis| Axis {
        extent: shape[axis],
        strides: [strides[0][axis], strides[1][axis]],
    });

    let step = Arithmetic {
        function,
        walk: Walk::new(row_strides, axes),
    };
    let inputs = operands.map(|operand| lowering.read(operand, lowering.strided_order(operand)));
    lowering.write(
        Draft::new(step, format!("{function:?}").to_lowercase(), inputs.into()),
        node.output,
        order,
    );
    Lowered::Done
}

struct Arithmetic {
    function: Binary,
    walk: Walk<2>,
}

impl Step for Arithmetic {
    fn run(&self, batch: Batch<'_>) {
        let (left, right) = (batch.inputs.all::<f32>(0), batch.inputs.all(1));
        let output = view_mut(batch.output);
        macro_rules! combine {
            ($function:expr) => {
                dispatch!(batch.set, |_simd| self
                    .walk
                    .combine(left, right, output, $function))
            };
        }
        match self.function {
            Binary::Add => combine!(|a, b| a + b),
            Binary::Sub => combine!(|a, b| a - b),
            Binary::Mul => combine!(|a, b| a * b),
            Binary::Div => combine!(|a, b| a / b),
            Binary::Min => combine!(|a, b| if a < b || a.is_nan() { a } else { b }),
            Binary::Max => combine!(|a, b| if a > b || a.is_nan() { a } else { b }),
            Binary::Rem | Binary::Pow => unreachable!("{:?} is declined", self.function),
        }
    }
}
