//! The decompositions of the ops that quantize.

use microtome_convert::ElementType;

use super::Emitter;
use crate::error::Result;
use crate::ir::{Binary, Reduction, Unary, ValueId};

impl Emitter<'_> {
    /// The two scalars in the result of [`Op::DynamicScale`](crate::ir::Op::DynamicScale).
    pub fn scale_and_zero_point(&mut self, parameters: ValueId) -> Result<[ValueId; 2]> {
        let mut scalar = |index: usize| {
            let entry = self.narrow(parameters, 0, index, 1)?;
            self.as_scalar(entry)
        };
        Ok([scalar(0)?, scalar(1)?])
    }

    /// The decomposition of [`Op::DynamicScale`](crate::ir::Op::DynamicScale).
    pub fn spell_out_dynamic_scale(&mut self, x: ValueId) -> Result<ValueId> {
        let all = self.flatten(x)?;
        let mut extreme = |reduction, function| {
            let extreme = self.reduce(reduction, all, &[0])?;
            self.with_number(function, extreme, 0)
        };
        let (least, greatest) = (
            extreme(Reduction::Min, Binary::Min)?,
            extreme(Reduction::Max, Binary::Max)?,
        );
        let span = self.binary(Binary::Sub, greatest, least)?;
        let scale = self.with_number(Binary::Div, span, u8::MAX)?;
        let (all_zero, one) = (self.equals(span, 0)?, self.scalar(1, ElementType::F32)?);
        let scale = self.select(all_zero, one, scale)?;

        let (depth, zero) = (
            self.unary(Unary::Neg, least)?,
            self.scalar(0, ElementType::F32)?,
        );
        let zero_point = self.round_to_bytes(depth, [scale, zero])?;
        let zero_point = self.cast(zero_point, ElementType::F32)?;
        self.concat(&[scale, zero_point], 0)
    }

    /// The decomposition of [`Op::DynamicQuantize`](crate::ir::Op::DynamicQuantize).
    pub fn spell_out_dynamic_quantize(
        &mut self,
        x: ValueId,
        parameters: ValueId,
    ) -> Result<ValueId> {
        let parameters = self.scale_and_zero_point(parameters)?;
        self.round_to_bytes(x, parameters)
    }

    fn round_to_bytes(&mut self, x: ValueId, [scale, zero_point]: [ValueId; 2]) -> Result<ValueId> {
        let scaled = self.binary(Binary::Div, x, scale)?;
        let rounded = self.unary(Unary::Round, scaled)?;
        let shifted = self.binary(Binary::Add, rounded, zero_point)?;
        let clipped = self.unary(
            Unary::Clip {
                min: 0.0,
                max: 255.0,
            },
            shifted,
        )?;
        self.cast(clipped, ElementType::U8)
    }
}
