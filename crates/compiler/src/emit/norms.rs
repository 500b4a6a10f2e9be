//! Emits the norms. A gain and a shift are plain maps, which the norms' kernels absorb.

use super::Emitter;
use crate::error::Result;
use crate::ir::{Binary, Op, ValueId};

impl Emitter<'_> {
    /// [`Op::Standardize`] or [`Op::RmsNorm`] over all the axes from `axis` on, as `F32` or `F64`.
    pub fn normalize(&mut self, op: Op, x: ValueId, axis: usize) -> Result<ValueId> {
        let (x, shape) = (self.widen_float(x)?, self.shape(x));
        let mut lines = shape[..axis].to_vec();
        lines.push(shape[axis..].iter().product());
        let lines = self.reshape(x, &lines)?;
        let y = self.on_floats(op, lines)?;
        self.reshape(y, &shape)
    }

    /// `x * gain + shift`, in the shape and the type of `x`.
    pub fn affine(&mut self, x: ValueId, gain: ValueId, shift: Option<ValueId>) -> Result<ValueId> {
        let mut y = x;
        for (function, operand) in [(Binary::Mul, Some(gain)), (Binary::Add, shift)] {
            if let Some(operand) = operand {
                self.check_broadcasts(operand, &self.shape(x))?;
                let operand = self.cast(operand, self.element_type(x))?;
                y = self.binary(function, y, operand)?;
            }
        }
        Ok(y)
    }
}
