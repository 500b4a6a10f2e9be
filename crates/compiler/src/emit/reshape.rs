//! Emits the operations that rearrange elements.

use std::sync::Arc;

use microtome_convert::ElementType;

use super::{Emitter, IntoLength, axis_among, to_shape};
use crate::error::{Result, bail, ensure};
use crate::ir::{Length, Op, Strides, ValueId};

/// The distance between neighbours along each axis of a row-major tensor.
pub fn strides_of(shape: &[impl IntoLength]) -> Vec<Length> {
    let mut strides = vec![Length::from(1); shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = &strides[axis] * shape[axis].clone();
    }
    strides
}

impl Emitter<'_> {
    pub fn reshape(&mut self, x: ValueId, shape: &[impl IntoLength]) -> Result<ValueId> {
        let from = self.tensor_type(x);
        let to = self.checked(from.element_type, to_shape(shape))?;
        if from == to {
            return Ok(x);
        }
        ensure!(
            self.same(from.count(), to.count()),
            InvalidShape,
            "cannot reshape {:?} to {:?}",
            from.shape,
            to.shape
        );
        let source = self.graph.storage(x);
        if self.tensor_type(source) == to {
            return Ok(source);
        }
        self.emit(Op::Reshape, &[source], to.element_type, to.shape)
    }

    /// `x`, which must have one element, with no axis.
    pub fn as_scalar(&mut self, x: ValueId) -> Result<ValueId> {
        self.reshape(x, &[1; 0])
    }

    /// `x` with one axis.
    pub fn flatten(&mut self, x: ValueId) -> Result<ValueId> {
        self.reshape(x, &[self.elements(x)])
    }

    /// `x` with axes of length 1 in front, up to `rank`.
    pub fn raise_rank(&mut self, x: ValueId, rank: usize) -> Result<ValueId> {
        let mut shape = vec![1.into(); rank.saturating_sub(self.rank(x))];
        shape.extend(self.shape(x));
        self.reshape(x, &shape)
    }

    /// A vector shaped to broadcast along `axis` of a tensor of `rank` axes.
    pub fn along(&mut self, vector: ValueId, axis: usize, rank: usize) -> Result<ValueId> {
        let mut shape = vec![1.into(); rank - axis];
        shape[0] = self.elements(vector);
        self.reshape(vector, &shape)
    }

    /// The elements of `x` at these [`Strides`], which must stay inside it.
    pub fn view(
        &mut self,
        x: ValueId,
        offset: impl Into<Length>,
        shape: &[impl IntoLength],
        strides: &[impl IntoLength],
    ) -> Result<ValueId> {
        let shape = self.checked(self.element_type(x), to_shape(shape))?.shape;
        let simplify = |length: &Length| self.symbols.simplify(length);
        let view = Strides {
            offset: simplify(&offset.into()),
            strides: to_shape(strides).iter().map(simplify).collect(),
        };

        let dense = strides_of(&shape);
        let is_dense = |axis: usize| shape[axis].is(1) || view.strides[axis] == dense[axis];
        if (0..shape.len()).all(is_dense) && self.elements(x) == shape.iter().product() {
            return self.reshape(x, &shape);
        }
        self.emit(Op::View(Arc::new(view)), &[x], self.element_type(x), shape)
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: ValueId, order: &[usize]) -> Result<ValueId> {
        let shape = self.shape(x);
        let strides = strides_of(&shape);
        let (shape, strides): (Vec<_>, Vec<_>) = order
            .iter()
            .map(|&axis| (&shape[axis], &strides[axis]))
            .unzip();
        self.view(x, 0, &shape, &strides)
    }

    /// `length` entries of `axis` from `start`, which must exist.
    pub fn narrow(
        &mut self,
        x: ValueId,
        axis: usize,
        start: impl Into<Length>,
        length: impl Into<Length>,
    ) -> Result<ValueId> {
        let mut shape = self.shape(x);
        let strides = strides_of(&shape);
        shape[axis] = length.into();
        self.view(x, &strides[axis] * start, &shape, &strides)
    }

    pub fn reverse(&mut self, x: ValueId, axis: usize) -> Result<ValueId> {
        let shape = self.shape(x);
        let mut strides = strides_of(&shape);
        let offset = (&shape[axis] - 1) * &strides[axis];
        strides[axis] = -&strides[axis];
        self.view(x, offset, &shape, &strides)
    }

    /// `x` broadcast to exactly `shape`.
    pub fn expand(&mut self, x: ValueId, shape: &[impl IntoLength]) -> Result<ValueId> {
        self.check_broadcasts(x, shape)?;
        let x = self.raise_rank(x, shape.len())?;
        let own = self.shape(x);
        let stride = |((stride, own), length): ((Length, &Length), Length)| match own.is(1)
            || !self.same(own, length)
        {
            true => 0.into(),
            false => stride,
        };
        let axes = strides_of(&own).into_iter().zip(&own).zip(to_shape(shape));
        let strides: Vec<Length> = axes.map(stride).collect();
        self.view(x, 0, shape, &strides)
    }

    /// The first `length` entries of `axis`, once each has been repeated `times` over.
    pub fn repeat_each(
        &mut self,
        x: ValueId,
        axis: usize,
        times: usize,
        length: &Length,
    ) -> Result<ValueId> {
        let (mut shape, [outer, size, inner]) = (self.shape(x), self.around(x, axis));
        shape[axis] = &size * times;
        ensure!(
            self.at_most(length, &shape[axis]),
            InvalidShape,
            "{size} blocks of {times} do not cover a length of {length}"
        );
        let once = self.reshape(x, &super::shape![&outer, &size, 1, &inner])?;
        let repeated = self.expand(once, &super::shape![outer, size, times, inner])?;
        let repeated = self.reshape(repeated, &shape)?;
        self.narrow(repeated, axis, 0, length)
    }

    pub fn check_broadcasts(&self, x: ValueId, shape: &[impl IntoLength]) -> Result<()> {
        let (own, shape) = (self.shape(x), to_shape(shape));
        let mut pairs = own.iter().rev().zip(shape.iter().rev());
        let fits = own.len() <= shape.len()
            && pairs.all(|(from, to)| from.is(1) || self.same(from, to) || self.same(from, 1));
        ensure!(
            fits,
            InvalidShape,
            "shape {own:?} does not broadcast to {shape:?}"
        );
        Ok(())
    }

    /// Joins one or more `parts` along an axis that the first has.
    pub fn concat(&mut self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        let filled: Vec<_> = (parts.iter().copied())
            .filter(|&part| !self.is_empty(part))
            .collect();
        let first = self.tensor_type(*filled.first().unwrap_or(&parts[0]));
        let mut shape = first.shape.clone();
        ensure!(
            shape.len() == self.rank(parts[0]),
            InvalidShape,
            "cannot join {:?} and {shape:?} along axis {axis}",
            self.shape(parts[0])
        );
        shape[axis] = 0.into();
        for &part in parts {
            self.same_type(parts[0], part)?;
            let own = self.shape(part);
            // Exporters start a list from an empty tensor of any lengths, which ONNX Runtime allows.
            let agrees = own.len() == shape.len()
                && (own[axis].is(0)
                    || (0..own.len()).all(|at| at == axis || self.same(&own[at], &shape[at])));
            ensure!(
                agrees,
                InvalidShape,
                "cannot join {:?} and {own:?} along axis {axis}",
                first.shape
            );
            shape[axis] = &shape[axis] + &own[axis];
        }
        match filled[..] {
            [only] => Ok(only),
            _ => self.emit(Op::Concat { axis }, &filled, first.element_type, shape),
        }
    }

    /// One or more `entries` of one shape, along a new axis.
    pub fn stack(&mut self, entries: &[ValueId], axis: i64) -> Result<ValueId> {
        let axis = axis_among(axis, self.rank(entries[0]) + 1)?;
        let mut parts = Vec::with_capacity(entries.len());
        for &entry in entries {
            let (entry, mut shape) = (self.widen_half(entry)?, self.shape(entry));
            shape.insert(axis.min(shape.len()), 1.into());
            parts.push(self.reshape(entry, &shape)?);
        }
        self.concat(&parts, axis)
    }

    /// An index that may count from the end, as one of `size` entries.
    fn entry(&self, index: Length, size: &Length) -> Result<Length> {
        let from_start = match self.at_most(0, &index) {
            true => index.clone(),
            false => &index + size,
        };
        if !self.at_most(0, &from_start) || !self.at_most(&from_start + 1, size) {
            bail!(
                InvalidShape,
                "index {index} is out of range for {size} entries"
            );
        }
        Ok(from_start)
    }

    /// The first of `indices` into `size` entries, if they are known to count up from it.
    fn first_of_run(&mut self, indices: ValueId, size: &Length) -> Result<Option<Length>> {
        if !self.is_constant(indices) {
            return match self.elements_of(indices).as_deref() {
                Some([index]) => self.entry(index.truncated(), size).map(Some),
                _ => Ok(None),
            };
        }
        let wide = self.cast(indices, ElementType::I64)?;
        let wide = self.known(wide)?;
        let list = wide.elements::<i64>();
        for &extreme in list.iter().min().into_iter().chain(list.iter().max()) {
            self.entry(extreme.into(), size)?;
        }
        let counts_up = |pair: &[i64]| pair[0] != -1 && pair[0] + 1 == pair[1];
        let first = list.first().filter(|_| list.windows(2).all(counts_up));
        first
            .map(|&first| self.entry(first.into(), size))
            .transpose()
    }

    pub fn gather(&mut self, data: ValueId, indices: ValueId, axis: usize) -> Result<ValueId> {
        let index_type = self.element_type(indices);
        ensure!(
            matches!(index_type, ElementType::I32 | ElementType::I64),
            InvalidModel,
            "indices must be int32 or int64, not {index_type}"
        );
        let mut shape = self.shape(data);
        let size = shape[axis].clone();
        shape.splice(axis..=axis, self.shape(indices));

        if let Some(first) = self.first_of_run(indices, &size)? {
            let piece = self.narrow(data, axis, first, self.elements(indices))?;
            return self.reshape(piece, &shape);
        }
        self.emit(
            Op::Gather { axis },
            &[data, indices],
            self.element_type(data),
            shape,
        )
    }
}
