//! Emits arithmetic on any element type, through the four types that the IR computes in.

use microtome_convert::{ElementType, Float8};

use super::{Emitter, IntoLength};
use crate::error::{Result, bail, ensure};
use crate::ir::{Binary, Comparison, Constant, Dense, Length, Op, Reduction, Unary, ValueId};

impl Emitter<'_> {
    pub fn cast(&mut self, x: ValueId, to: ElementType) -> Result<ValueId> {
        if self.element_type(x) == to {
            return Ok(x);
        }
        if self.element_type(x).is_sub_byte() {
            let wide = self.widen_sub_byte(x)?;
            return self.cast(wide, to);
        }
        if to.is_sub_byte() {
            return self.narrow_to_sub_byte(x, to);
        }
        if let Some(format) = Float8::of(self.element_type(x)) {
            let wide = self.decode_float8(x, format)?;
            return self.cast(wide, to);
        }
        match Float8::of(to) {
            Some(format) => self.encode_float8(x, format, true),
            None => self.emit(Op::Cast, &[x], to, self.shape(x)),
        }
    }

    /// Half precision is a storage format: operators compute in `F32`, and leave their results so.
    pub fn widen_half(&mut self, x: ValueId) -> Result<ValueId> {
        if !matches!(self.element_type(x), ElementType::F16 | ElementType::Bf16) {
            return Ok(x);
        }
        if let Some(&wide) = self.widened.get(&x) {
            return Ok(wide);
        }
        let wide = self.cast(x, ElementType::F32)?;
        self.widened.insert(x, wide);
        Ok(wide)
    }

    /// `x` in a numeric type of the IR that holds all its values.
    pub fn widen(&mut self, x: ValueId) -> Result<ValueId> {
        let wide = match self.element_type(x) {
            ElementType::U64 => bail!(Unsupported, "uint64 is not supported here"),
            ElementType::F64 => ElementType::F64,
            ElementType::I64 | ElementType::U32 => ElementType::I64,
            float if float.is_float() => ElementType::F32,
            _ => ElementType::I32,
        };
        self.cast(x, wide)
    }

    /// A float `x` as `F32` or `F64`.
    pub fn widen_float(&mut self, x: ValueId) -> Result<ValueId> {
        let element_type = self.element_type(x);
        ensure!(
            element_type.is_float(),
            InvalidModel,
            "it takes floats, not {element_type}"
        );
        self.widen(x)
    }

    /// A float `x` as `F32`, for the layers that have no other form.
    pub fn single(&mut self, x: ValueId) -> Result<ValueId> {
        let element_type = self.element_type(x);
        let fits = element_type.is_float() && element_type != ElementType::F64;
        ensure!(
            fits,
            Unsupported,
            "{element_type} is not supported here; export the model in float32"
        );
        self.cast(x, ElementType::F32)
    }

    /// Constant `F32` weights, which must have this shape.
    pub fn weights(&mut self, value: ValueId, shape: &[usize], what: &str) -> Result<Constant> {
        let own = self.fixed_shape(value)?;
        ensure!(
            own == shape,
            InvalidShape,
            "its {what} has shape {own:?}, and must have {shape:?}"
        );
        ensure!(!self.is_empty(value), InvalidShape, "its {what} is empty");
        let value = self.single(value)?;
        self.known(value)
    }

    pub fn same_type(&self, a: ValueId, b: ValueId) -> Result<ElementType> {
        let (left, right) = (self.element_type(a), self.element_type(b));
        ensure!(
            left == right,
            InvalidModel,
            "its inputs mix {left} and {right}"
        );
        Ok(left)
    }

    /// An op that keeps the shape and the float type of `x`.
    pub fn on_floats(&mut self, op: Op, x: ValueId) -> Result<ValueId> {
        let wide = self.widen_float(x)?;
        let y = self.emit(op, &[wide], self.element_type(wide), self.shape(x))?;
        self.cast(y, self.element_type(x))
    }

    pub fn unary(&mut self, function: Unary, x: ValueId) -> Result<ValueId> {
        if !matches!(function, Unary::Abs | Unary::Neg | Unary::Sign) {
            return self.on_floats(Op::Unary(function), x);
        }
        let wide = self.widen(x)?;
        let y = self.emit(
            Op::Unary(function),
            &[wide],
            self.element_type(wide),
            self.shape(x),
        )?;
        self.cast(y, self.element_type(x))
    }

    pub fn binary(&mut self, function: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
        let element_type = self.same_type(a, b)?;
        if element_type == ElementType::U64 {
            return self.unsigned_binary(function, a, b);
        }
        let shape = self.broadcast_shapes(&self.shape(a), &self.shape(b))?;
        let inputs = [self.widen(a)?, self.widen(b)?];
        let y = self.emit(
            Op::Binary(function),
            &inputs,
            self.element_type(inputs[0]),
            shape,
        )?;
        self.cast(y, element_type)
    }

    /// `function(x, number)`.
    pub fn with_number(
        &mut self,
        function: Binary,
        x: ValueId,
        number: impl Into<f64>,
    ) -> Result<ValueId> {
        let number = number.into();
        if number == 1.0 && matches!(function, Binary::Mul | Binary::Div) {
            return Ok(x);
        }
        let number = self.scalar(number, self.element_type(x))?;
        self.binary(function, x, number)
    }

    /// `function(number, x)`.
    pub fn number_with(&mut self, function: Binary, number: f64, x: ValueId) -> Result<ValueId> {
        let number = self.scalar(number, self.element_type(x))?;
        self.binary(function, number, x)
    }

    pub fn compare(&mut self, test: Comparison, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.same_type(a, b)?;
        let shape = self.broadcast_shapes(&self.shape(a), &self.shape(b))?;
        let inputs = [self.ordered(a)?, self.ordered(b)?];
        self.emit(Op::Compare(test), &inputs, ElementType::Bool, shape)
    }

    /// The approximation of GELU by a hyperbolic tangent.
    pub fn gelu_by_tanh(&mut self, x: ValueId) -> Result<ValueId> {
        // (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2 / pi) * x * (1 + 0.044715 x^2).
        let factor = (8.0 / std::f64::consts::PI).sqrt();
        let square = self.binary(Binary::Mul, x, x)?;
        let term = self.with_number(Binary::Mul, square, 0.044715 * factor)?;
        let slope = self.with_number(Binary::Add, term, factor)?;
        let argument = self.binary(Binary::Mul, x, slope)?;
        let gate = self.unary(Unary::Sigmoid, argument)?;
        self.binary(Binary::Mul, x, gate)
    }

    /// `x > limit`.
    pub fn exceeds(&mut self, x: ValueId, limit: impl Into<f64>) -> Result<ValueId> {
        let limit = self.scalar(limit, self.element_type(x))?;
        self.compare(Comparison::Less, limit, x)
    }

    /// `x == number`.
    pub fn equals(&mut self, x: ValueId, number: impl Into<f64>) -> Result<ValueId> {
        let number = self.scalar(number, self.element_type(x))?;
        self.compare(Comparison::Equal, x, number)
    }

    pub fn select(&mut self, condition: ValueId, a: ValueId, b: ValueId) -> Result<ValueId> {
        let given = self.element_type(condition);
        ensure!(
            given == ElementType::Bool,
            InvalidModel,
            "it takes bool, not {given}"
        );
        let element_type = self.same_type(a, b)?;
        let shape = self.broadcast_shapes(&self.shape(a), &self.shape(b))?;
        let shape = self.broadcast_shapes(&shape, &self.shape(condition))?;
        self.emit(Op::Select, &[condition, a, b], element_type, shape)
    }

    /// A tensor that holds one number.
    pub fn filled(
        &mut self,
        number: impl Into<f64>,
        element_type: ElementType,
        shape: &[impl IntoLength],
    ) -> Result<ValueId> {
        let number = self.scalar(number, element_type)?;
        self.expand(number, shape)
    }

    /// The `I64` positions along `axis` of a tensor of `rank` axes, ready to broadcast against it.
    pub fn positions(
        &mut self,
        length: impl Into<Length>,
        axis: usize,
        rank: usize,
    ) -> Result<ValueId> {
        let positions = self.iota(&[length.into()])?;
        self.along(positions, axis, rank)
    }

    /// `x` where the condition holds, and elsewhere a number.
    pub fn keep(
        &mut self,
        condition: ValueId,
        x: ValueId,
        otherwise: impl Into<f64>,
    ) -> Result<ValueId> {
        let otherwise = self.scalar(otherwise, self.element_type(x))?;
        self.select(condition, x, otherwise)
    }

    /// A number where the condition holds, and elsewhere `x`.
    pub fn replace(
        &mut self,
        condition: ValueId,
        number: impl Into<f64>,
        x: ValueId,
    ) -> Result<ValueId> {
        let number = self.scalar(number, self.element_type(x))?;
        self.select(condition, number, x)
    }

    /// What a reduction of no elements gives.
    fn reduce_nothing(
        &mut self,
        reduction: Reduction,
        x: ValueId,
        axes: &[usize],
    ) -> Result<ValueId> {
        let element_type = self.element_type(x);
        let number = match reduction {
            Reduction::Sum => 0.0,
            Reduction::Product => 1.0,
            Reduction::Max if element_type == ElementType::Bool => 0.0,
            Reduction::Max => f64::NEG_INFINITY,
            Reduction::Min => f64::INFINITY,
            _ => bail!(
                InvalidShape,
                "it cannot take the empty tensor {}",
                self.tensor_type(x)
            ),
        };
        let mut shape = self.shape(x);
        axes.iter().for_each(|&axis| shape[axis] = 1.into());
        self.filled(number, element_type, &shape)
    }

    /// Reduces each of `axes` to length 1.
    pub fn reduce(&mut self, reduction: Reduction, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        let is_position = matches!(reduction, Reduction::ArgMin | Reduction::ArgMax);
        let mut shape = self.shape(x);
        if axes.iter().any(|&axis| shape[axis].is(0)) {
            return self.reduce_nothing(reduction, x, axes);
        }
        let mut y = self.widen(x)?;
        let computed = if is_position {
            ElementType::I64
        } else {
            self.element_type(y)
        };

        // Neighbouring axes reduce in one pass.
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        for run in axes.chunk_by(|a, b| a + 1 == *b) {
            let (first, end) = (run[0], run[0] + run.len());
            let [outer, size, inner] = [&shape[..first], &shape[first..end], &shape[end..]]
                .map(|part| part.iter().product::<Length>());
            shape[first..end].fill(1.into());
            if !size.is(1) || is_position {
                let lines = self.reshape(y, &[&outer, &size, &inner])?;
                y = self.emit(
                    Op::Reduce { reduction, axis: 1 },
                    &[lines],
                    computed,
                    vec![outer, 1.into(), inner],
                )?;
            }
        }
        let y = self.reshape(y, &shape)?;
        if is_position {
            Ok(y)
        } else {
            self.cast(y, self.element_type(x))
        }
    }

    /// `x [.., K]` times the transpose of the constant `F32` `weights [N, K]`.
    pub fn dense(&mut self, x: ValueId, weights: ValueId) -> Result<ValueId> {
        let shape = self.dense_shape(x, weights)?;
        let weights = self.weights(weights, &self.fixed_shape(weights)?, "weight matrix")?;
        let input = self.single(x)?;
        let y = self.emit(
            Op::Dense(Dense {
                weights,
                bias: None,
            }),
            &[input],
            ElementType::F32,
            shape,
        )?;
        self.cast(y, self.element_type(x))
    }

    pub fn dense_shape(&self, x: ValueId, weights: ValueId) -> Result<Vec<Length>> {
        let (mut shape, matrix) = (self.shape(x), self.shape(weights));
        let (given, needed) = (shape.pop().unwrap_or(0.into()), &matrix[1]);
        ensure!(
            self.same(&given, needed) && !given.is(0),
            InvalidShape,
            "its input has {given} columns, its weights take {needed}"
        );
        shape.push(matrix[0].clone());
        Ok(shape)
    }
}
