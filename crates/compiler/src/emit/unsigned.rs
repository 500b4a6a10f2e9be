//! Emits what works on the bits of integers: bitwise functions, and arithmetic on `U64`.

use microtome_convert::ElementType;

use super::Emitter;
use crate::error::{Result, ensure};
use crate::ir::{Binary, Bits, Op, ValueId};

impl Emitter<'_> {
    /// An integer `x` as `I64`, in which a `U64` keeps its bits.
    pub fn as_bits(&mut self, x: ValueId) -> Result<ValueId> {
        let given = self.element_type(x);
        ensure!(
            !given.is_float() && given != ElementType::Bool,
            InvalidModel,
            "it takes integers, not {given}"
        );
        self.cast(x, ElementType::I64)
    }

    pub fn bits(&mut self, function: Bits, a: ValueId, b: ValueId) -> Result<ValueId> {
        let element_type = self.same_type(a, b)?;
        let shape = self.broadcast_shapes(&self.shape(a), &self.shape(b))?;
        let inputs = [self.as_bits(a)?, self.as_bits(b)?];
        let y = self.emit(Op::Bits(function), &inputs, ElementType::I64, shape)?;
        self.cast(y, element_type)
    }

    /// Numbers of a numeric type of the IR that compare as those of `x` do.
    pub fn ordered(&mut self, x: ValueId) -> Result<ValueId> {
        if self.element_type(x) != ElementType::U64 {
            return self.widen(x);
        }
        let bits = self.as_bits(x)?;
        self.with_number(Binary::Add, bits, i64::MIN as f64)
    }

    pub(super) fn unsigned_binary(
        &mut self,
        function: Binary,
        a: ValueId,
        b: ValueId,
    ) -> Result<ValueId> {
        let y = match function {
            Binary::Div => self.bits(Bits::UnsignedDiv, a, b)?,
            Binary::Rem => self.bits(Bits::UnsignedRem, a, b)?,
            Binary::Min | Binary::Max => {
                let (a, b) = (self.ordered(a)?, self.ordered(b)?);
                let chosen = self.binary(function, a, b)?;
                self.with_number(Binary::Add, chosen, i64::MIN as f64)?
            }
            _ => {
                let (a, b) = (self.as_bits(a)?, self.as_bits(b)?);
                self.binary(function, a, b)?
            }
        };
        self.cast(y, ElementType::U64)
    }
}
