//! Folds the arithmetic that a model does on its shapes into expressions.

use std::rc::Rc;

use microtome_convert::ElementType::{self, Bool, F32, F64, I32, I64};

use super::Emitter;
use crate::error::{Need, Result, ensure};
use crate::ir::{
    Binary, Comparison, Length, Op, Real, RealBinary, RealUnary, Reduction, TensorType, Unary,
    ValueId,
};

/// The most elements of a tensor that is followed as expressions.
pub const MAX_EXPRESSIONS: usize = 64;

/// An expression is dropped beyond this size, and its tensor is then computed like any other.
const MAX_EXPRESSION_SIZE: usize = 128;

/// The largest integer that all of the followed types but `Bool` hold exactly.
const LARGEST_EXACT: i64 = 1 << f32::MANTISSA_DIGITS;

impl Emitter<'_> {
    /// An `I64` tensor of these expressions, which is a constant if they are all fixed.
    pub fn of_lengths(&mut self, shape: &[usize], lengths: &[Length]) -> Result<ValueId> {
        let lengths: Vec<_> = lengths.iter().map(|it| self.symbols.simplify(it)).collect();
        if let Some(numbers) = lengths
            .iter()
            .map(Length::number)
            .collect::<Option<Vec<_>>>()
        {
            return self.literal(shape, numbers);
        }
        let tensor_type = (&TensorType::new(I64, shape)).into();
        let value = self.node(Op::Lengths(lengths[..].into()), &[], tensor_type)?;
        let elements = lengths.into_iter().map(Real::Integer).collect();
        self.expressions.insert(value, elements);
        Ok(value)
    }

    /// A short list of integers, such as a shape or the bounds of a slice.
    pub fn lengths(&mut self, value: ValueId, what: &str) -> Result<Vec<Length>> {
        if self.is_constant(value) {
            let integers = self.integers(value, what)?;
            return Ok(integers.into_iter().map(Length::from).collect());
        }
        let element_type = self.element_type(value);
        ensure!(
            !element_type.is_float(),
            InvalidModel,
            "its {what} must hold integers, not {element_type}"
        );
        let simplify = |element: &Real| self.symbols.simplify(&element.truncated());
        match self.expressions.get(&value) {
            Some(elements) => Ok(elements.iter().map(simplify).collect()),
            None if self.is_surveying && self.depends_on_data(value) => {
                let count = self.fixed(&self.elements(value))?.min(MAX_EXPRESSIONS);
                let lengths: Vec<_> = (0..count).map(|_| self.unknown_length()).collect();
                let elements = lengths.iter().cloned().map(Real::Integer).collect();
                self.expressions.insert(value, elements);
                Ok(lengths)
            }
            None => Err(Need::Lengths(value).into()),
        }
    }

    /// One integer, such as a count.
    pub fn one_length(&mut self, value: ValueId, what: &str) -> Result<Length> {
        let mut lengths = self.lengths(value, what)?;
        ensure!(
            lengths.len() == 1,
            InvalidModel,
            "its {what} must be one number, not {}",
            self.tensor_type(value)
        );
        Ok(lengths.remove(0))
    }

    /// A scalar that holds an expression.
    pub fn scalar_of(&mut self, length: Length, element_type: ElementType) -> Result<ValueId> {
        let scalar = self.of_lengths(&[], &[length])?;
        self.cast(scalar, element_type)
    }

    /// The elements of a small tensor, if they are numbers or expressions.
    pub fn elements_of(&self, value: ValueId) -> Option<Rc<[Real]>> {
        let Some(constant) = self.graph.constant(value) else {
            return self.expressions.get(&value).cloned();
        };
        if constant.tensor_type.elements() > MAX_EXPRESSIONS {
            return None;
        }
        if let Some(integers) = constant.integers() {
            return Some(
                integers
                    .into_iter()
                    .map(|it| Real::Integer(it.into()))
                    .collect(),
            );
        }
        Some(match constant.tensor_type.element_type {
            F32 => (constant
                .elements::<f32>()
                .iter()
                .map(|&it| f64::from(it).into()))
            .collect(),
            F64 => (constant.elements::<f64>().iter().map(|&it| it.into())).collect(),
            _ => return None,
        })
    }

    /// The result of `op` as expressions, if its inputs have them and it is simple enough.
    pub(super) fn emit_on_lengths(
        &mut self,
        op: &Op,
        inputs: &[ValueId],
        tensor_type: &TensorType<Length>,
    ) -> Result<Option<ValueId>> {
        if !inputs.iter().any(|it| self.expressions.contains_key(it)) {
            return Ok(None);
        }
        let is_small = |output: &TensorType| {
            output.elements() <= MAX_EXPRESSIONS
                && matches!(output.element_type, I64 | I32 | Bool | F32 | F64)
        };
        let Some(output) = tensor_type.fixed().filter(is_small) else {
            return Ok(None);
        };
        let elements = self.compute(op, inputs, &output);
        let Some(elements) =
            elements.filter(|all| all.iter().all(|it| it.size() <= MAX_EXPRESSION_SIZE))
        else {
            return Ok(None);
        };

        let value = if output.element_type.is_float() {
            match elements
                .iter()
                .map(|it| it.evaluate(&[]))
                .collect::<Option<Vec<_>>>()
            {
                Some(numbers) => self.literal(&output.shape, numbers)?,
                None => self.node(op.clone(), inputs, tensor_type.clone())?,
            }
        } else {
            let lengths: Vec<_> = elements.iter().map(Real::truncated).collect();
            self.of_lengths(&output.shape, &lengths)?
        };
        if self.is_constant(value) {
            return self.cast(value, output.element_type).map(Some);
        }
        let value = match self.element_type(value) == output.element_type {
            true => value,
            false => self.node(Op::Cast, &[value], tensor_type.clone())?,
        };
        let bytes = elements.iter().map(|it| 64 + 128 * it.size()).sum();
        self.graph.charge.grow(bytes, "the graph")?;
        self.expressions.insert(value, elements.into());
        Ok(Some(value))
    }

    fn compute(&self, op: &Op, inputs: &[ValueId], output: &TensorType) -> Option<Vec<Real>> {
        let operand =
            |&value: &ValueId| Some((self.elements_of(value)?, self.tensor_type(value).fixed()?));
        let operands: Vec<_> = inputs.iter().map(operand).collect::<Option<_>>()?;
        let (first, source) = &operands[0];
        let to = output.element_type;

        // The element of an operand that broadcasting puts at `position` of the output.
        let at = |operand: usize, mut position: usize| {
            let (elements, TensorType { shape, .. }) = &operands[operand];
            let (mut index, mut stride) = (0, 1);
            for (&own, &length) in shape.iter().rev().zip(output.shape.iter().rev()) {
                index += position % length % own * stride;
                (position, stride) = (position / length, stride * own);
            }
            elements[index].clone()
        };
        let element = |position: usize| match op {
            Op::Reshape => Some(first[position].clone()),
            Op::View(view) => {
                let (mut index, mut rest) = (view.offset.number()?, position as i64);
                for (stride, &length) in view.strides.iter().zip(&output.shape).rev() {
                    index += rest % length as i64 * stride.number()?;
                    rest /= length as i64;
                }
                first.get(usize::try_from(index).ok()?).cloned()
            }
            &Op::Concat { axis } => {
                let [_, length, inner] = output.around(axis);
                let blocks = operands.iter().flat_map(|(elements, part)| {
                    let block = part.shape[axis] * inner;
                    &elements[position / (length * inner) * block..][..block]
                });
                { blocks }.nth(position % (length * inner)).cloned()
            }
            &Op::Gather { axis } => {
                let ([_, length, inner], indices) = (source.around(axis), &operands[1].0);
                let index = indices[position / inner % indices.len()]
                    .truncated()
                    .number()?;
                let index = usize::try_from(index + if index < 0 { length as i64 } else { 0 }).ok();
                let line = position / inner / indices.len() * length;
                first
                    .get((line + index.filter(|&it| it < length)?) * inner + position % inner)
                    .cloned()
            }
            &Op::Reduce { reduction, axis } => {
                let [_, length, inner] = source.around(axis);
                let line = first[position / inner * length * inner + position % inner..].iter();
                let mut line = line.step_by(inner).take(length).cloned();
                let function = match reduction {
                    Reduction::Sum => Binary::Add,
                    Reduction::Product => Binary::Mul,
                    Reduction::Min => Binary::Min,
                    Reduction::Max => Binary::Max,
                    _ => return None,
                };
                let start = line.next()?;
                line.try_fold(start, |total, next| self.combine(function, total, next, to))
            }
            Op::Cast => self.convert(at(0, position), source.element_type, to),
            &Op::Unary(function) => apply(function, at(0, position), to),
            &Op::Binary(function) => self.combine(function, at(0, position), at(1, position), to),
            &Op::Compare(test) => compare(test, at(0, position), at(1, position)),
            Op::Select => select([0, 1, 2].map(|operand| at(operand, position))),
            _ => None,
        };
        (0..output.elements()).map(element).collect()
    }

    fn convert(&self, x: Real, from: ElementType, to: ElementType) -> Option<Real> {
        // An exporter that narrows a length means it to stay exact. An integer from data may not.
        let fits = |length: &Length| {
            !length.any_symbol(&mut |symbol| !symbol.is_axis) && length.number().is_none()
                || self.at_most(-LARGEST_EXACT, length) && self.at_most(length, LARGEST_EXACT)
        };
        match (x, to) {
            (Real::Integer(length), Bool) => Some(Real::Integer(is_not_zero(&length))),
            (_, Bool) => None,
            (Real::Integer(length), I32) if length.number().is_some() => {
                i32::try_from(length.number()?)
                    .ok()
                    .map(|_| Real::Integer(length))
            }
            (Real::Integer(length), _) => {
                (from.is_float() || to == I64 || fits(&length)).then_some(Real::Integer(length))
            }
            (x, I32 | I64) => Some(Real::Integer(x.truncated())),
            (x, _) => Some(rounded(x, to)),
        }
    }

    fn combine(&self, function: Binary, a: Real, b: Real, to: ElementType) -> Option<Real> {
        let function = match function {
            // Integers truncate, which is rounding down only for these signs.
            Binary::Div | Binary::Rem if !to.is_float() => {
                let (a, b) = (a.truncated(), b.truncated());
                let quotient = match () {
                    () if !self.at_most(1, &b) => return None,
                    () if self.at_most(0, &a) => a.floor_div(&b),
                    () => -&(-&a).floor_div(&b),
                };
                let is_quotient = function == Binary::Div;
                return Some(Real::Integer(if is_quotient {
                    quotient
                } else {
                    a - quotient * b
                }));
            }
            Binary::Add => RealBinary::Add,
            Binary::Sub => RealBinary::Sub,
            Binary::Mul => RealBinary::Mul,
            Binary::Div => RealBinary::Div,
            Binary::Min => RealBinary::Min,
            Binary::Max => RealBinary::Max,
            Binary::Rem | Binary::Pow => return None,
        };
        Some(rounded(a.binary(function, b), to))
    }
}

fn rounded(x: Real, to: ElementType) -> Real {
    if to == F32 {
        x.unary(RealUnary::Single)
    } else {
        x
    }
}

fn apply(function: Unary, x: Real, to: ElementType) -> Option<Real> {
    let function = match (function, &x) {
        (Unary::Neg, Real::Integer(x)) => return Some(Real::Integer(-x)),
        (Unary::Abs, Real::Integer(x)) => return Some(Real::Integer(x.maximum(-x))),
        (Unary::Sign, Real::Integer(x)) => return Some(Real::Integer(x.maximum(-1).minimum(1))),
        (Unary::Floor, _) => RealUnary::Floor,
        (Unary::Ceil, _) => RealUnary::Ceil,
        (Unary::Round, _) => RealUnary::Round,
        (Unary::Sqrt, _) => RealUnary::Sqrt,
        _ => return None,
    };
    Some(rounded(x.unary(function), to))
}

/// 1 if the length is positive, and else 0.
fn is_positive(length: &Length) -> Length {
    length.maximum(0).minimum(1)
}

fn is_not_zero(length: &Length) -> Length {
    is_positive(length) + is_positive(&-length)
}

fn compare(test: Comparison, a: Real, b: Real) -> Option<Real> {
    let (Real::Integer(a), Real::Integer(b)) = (a, b) else {
        return None;
    };
    Some(Real::Integer(match test {
        Comparison::Equal => Length::from(1) - is_not_zero(&(b - a)),
        Comparison::Less => is_positive(&(b - a)),
        Comparison::LessOrEqual => is_positive(&(b - a + 1)),
    }))
}

fn select([condition, a, b]: [Real; 3]) -> Option<Real> {
    match (condition.truncated(), a, b) {
        (condition, _, b) if condition.is(0) => Some(b),
        (condition, a, _) if condition.is(1) => Some(a),
        (condition, Real::Integer(a), Real::Integer(b)) => {
            Some(Real::Integer(condition * (a - &b) + b))
        }
        _ => None,
    }
}
