//! Operators on the bits of elements.

use microtome_convert::Float8;

use super::prelude::*;
use crate::ir::Bits;
use crate::onnx::tensor;

pub const OPERATORS: &[Operator] = &[
    Operator::new("BitCast", 1, reinterpret)
        .with(&["to"])
        .on_stored_types(),
    Operator::new("BitShift", 2, shift).with(&["direction"]),
    Operator::new("BitwiseAnd", 2, |graph, call| bits(graph, call, Bits::And)),
    Operator::new("BitwiseNot", 1, complement),
    Operator::new("BitwiseOr", 2, |graph, call| bits(graph, call, Bits::Or)),
    Operator::new("BitwiseXor", 2, |graph, call| bits(graph, call, Bits::Xor)),
];

fn bits(graph: &mut Emitter, call: &Call, function: Bits) -> Result<Vec<ValueId>> {
    let y = graph.bits(function, call.input(0)?, call.input(1)?)?;
    Ok(vec![y])
}

fn shift(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    ensure!(
        call.attributes.has("direction"),
        InvalidModel,
        "attribute direction is missing"
    );
    // Narrower types are widened with the bits that must come in.
    let right = match graph.element_type(call.input(0)?) {
        ElementType::U64 => Bits::UnsignedShiftRight,
        _ => Bits::ShiftRight,
    };
    let directions = [("LEFT", Bits::ShiftLeft), ("RIGHT", right)];
    bits(
        graph,
        call,
        call.attributes.choice("direction", &directions)?,
    )
}

fn complement(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let wide = graph.as_bits(x)?;
    let y = graph.number_with(Binary::Sub, -1.0, wide)?;
    Ok(vec![graph.cast(y, graph.element_type(x))?])
}

fn reinterpret(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let x = call.input(0)?;
    let from = graph.element_type(x);
    let to = tensor::element_type(call.attributes.required_int("to")?)?;
    ensure!(
        from.size() == to.size() && !from.is_sub_byte() && !to.is_sub_byte(),
        InvalidModel,
        "{from} and {to} differ in size"
    );
    let is_byte = |each| each == ElementType::U8 || Float8::of(each).is_some();
    let y = match is_byte(from) && is_byte(to) {
        true => graph.relabel(x, to)?,
        false => graph.emit(Op::Reinterpret, &[x], to, graph.shape(x))?,
    };
    Ok(vec![y])
}
