//! Elementwise arithmetic and conversion.

use microtome_convert::Float8;

use super::ANY;
use super::prelude::*;
use crate::onnx::tensor;

pub const OPERATORS: &[Operator] = &[
    Operator::new("Abs", 1, |graph, call| unary(graph, call, Unary::Abs)),
    Operator::new("Add", 2, |graph, call| binary(graph, call, Binary::Add)),
    // The rounding mode concerns only float8e8m0, which is refused.
    Operator::new("Cast", 1, cast)
        .with(&["to", "saturate round_mode"])
        .on_stored_types(),
    Operator::new("CastLike", 2, cast_like)
        .with(&["saturate round_mode"])
        .on_stored_types(),
    Operator::new("Ceil", 1, |graph, call| unary(graph, call, Unary::Ceil)),
    Operator::new("Cos", 1, |graph, call| unary(graph, call, Unary::Cos)),
    Operator::new("Div", 2, |graph, call| binary(graph, call, Binary::Div)),
    Operator::new("Erf", 1, |graph, call| unary(graph, call, Unary::Erf)),
    // Keras writes this one, though the standard lacks it.
    Operator::new("Erfc", 1, erf_complement),
    Operator::new("Exp", 1, |graph, call| unary(graph, call, Unary::Exp)),
    Operator::new("Floor", 1, |graph, call| unary(graph, call, Unary::Floor)),
    Operator::new("Log", 1, |graph, call| unary(graph, call, Unary::Log)),
    Operator::new("Max", ANY, |graph, call| variadic(graph, call, Binary::Max)),
    Operator::new("Mean", ANY, mean),
    Operator::new("Min", ANY, |graph, call| variadic(graph, call, Binary::Min)),
    Operator::new("Mod", 2, modulo).with(&["fmod"]),
    Operator::new("Mul", 2, |graph, call| binary(graph, call, Binary::Mul)),
    Operator::new("Neg", 1, |graph, call| unary(graph, call, Unary::Neg)),
    Operator::new("Pow", 2, power),
    Operator::new("Reciprocal", 1, reciprocal),
    Operator::new("Round", 1, |graph, call| unary(graph, call, Unary::Round)),
    Operator::new("Sign", 1, |graph, call| unary(graph, call, Unary::Sign)),
    Operator::new("Sin", 1, |graph, call| unary(graph, call, Unary::Sin)),
    Operator::new("Sqrt", 1, |graph, call| unary(graph, call, Unary::Sqrt)),
    Operator::new("Sub", 2, |graph, call| binary(graph, call, Binary::Sub)),
    Operator::new("Sum", ANY, |graph, call| variadic(graph, call, Binary::Add)),
];

pub fn unary(graph: &mut Emitter, call: &Call, function: Unary) -> Result<Vec<ValueId>> {
    Ok(vec![graph.unary(function, call.input(0)?)?])
}

fn binary(graph: &mut Emitter, call: &Call, function: Binary) -> Result<Vec<ValueId>> {
    Ok(vec![graph.binary(
        function,
        call.input(0)?,
        call.input(1)?,
    )?])
}

fn variadic(graph: &mut Emitter, call: &Call, function: Binary) -> Result<Vec<ValueId>> {
    let inputs = call.all_inputs()?;
    let y = inputs[1..]
        .iter()
        .try_fold(inputs[0], |y, &next| graph.binary(function, y, next))?;
    Ok(vec![y])
}

fn mean(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let sum = variadic(graph, call, Binary::Add)?[0];
    Ok(vec![graph.with_number(
        Binary::Div,
        sum,
        call.inputs.len() as f64,
    )?])
}

fn reciprocal(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    Ok(vec![graph.number_with(Binary::Div, 1.0, call.input(0)?)?])
}

fn erf_complement(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let erf = graph.unary(Unary::Erf, call.input(0)?)?;
    Ok(vec![graph.number_with(Binary::Sub, 1.0, erf)?])
}

fn power(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let (base, exponent) = (call.input(0)?, call.input(1)?);
    let element_type = graph.element_type(base);
    let is_scalar = graph.elements(exponent).is(1) && graph.rank(exponent) <= graph.rank(base);
    let number = (is_scalar && graph.is_constant(exponent))
        .then(|| graph.number::<f64>(exponent, "exponent"));
    let number = number.transpose()?;
    if let Some(number @ (2.0 | 3.0)) = number {
        let square = graph.binary(Binary::Mul, base, base)?;
        return Ok(vec![if number == 2.0 {
            square
        } else {
            graph.binary(Binary::Mul, square, base)?
        }]);
    }

    let is_small = number.is_some_and(|number| number.abs() <= 1024.0);
    let working = match element_type {
        ElementType::F32 if is_small || graph.element_type(exponent) == element_type => {
            element_type
        }
        _ => ElementType::F64,
    };
    let (base, exponent) = (graph.cast(base, working)?, graph.cast(exponent, working)?);
    let y = graph.binary(Binary::Pow, base, exponent)?;
    Ok(vec![graph.cast(y, element_type)?])
}

fn modulo(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let divisor = call.input(1)?;
    let remainder = graph.binary(Binary::Rem, call.input(0)?, divisor)?;
    if call.attributes.flag("fmod", false)? || graph.element_type(divisor) == ElementType::U64 {
        return Ok(vec![remainder]);
    }
    // The result takes the divisor's sign.
    let signs = [
        graph.unary(Unary::Sign, remainder)?,
        graph.unary(Unary::Sign, divisor)?,
    ];
    let product = graph.binary(Binary::Mul, signs[0], signs[1])?;
    let zero = graph.scalar(0, graph.element_type(product))?;
    let opposed = graph.compare(Comparison::Less, product, zero)?;
    let wrapped = graph.binary(Binary::Add, remainder, divisor)?;
    Ok(vec![graph.select(opposed, wrapped, remainder)?])
}

fn convert(graph: &mut Emitter, call: &Call, to: ElementType) -> Result<ValueId> {
    let x = call.input(0)?;
    match Float8::of(to) {
        Some(format) => graph.encode_float8(x, format, call.attributes.flag("saturate", true)?),
        None => graph.cast(x, to),
    }
}

fn cast(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let to = tensor::element_type(call.attributes.required_int("to")?)?;
    Ok(vec![convert(graph, call, to)?])
}

fn cast_like(graph: &mut Emitter, call: &Call) -> Result<Vec<ValueId>> {
    let to = graph.element_type(call.input(1)?);
    Ok(vec![convert(graph, call, to)?])
}
