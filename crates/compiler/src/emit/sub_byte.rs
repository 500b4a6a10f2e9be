//! Emits conversions of the integers of 2 and 4 bits, which take a byte each, so that no back end
//! need know them.

use microtome_convert::ElementType::{self, I8, I32, U8};

use super::Emitter;
use crate::error::Result;
use crate::ir::{Comparison, Unary, ValueId};

impl Emitter<'_> {
    /// `x`, as `I8` or `U8` if it is of fewer bits.
    pub fn widen_sub_byte(&mut self, x: ValueId) -> Result<ValueId> {
        let from = self.element_type(x);
        if !from.is_sub_byte() {
            return Ok(x);
        }
        let to = if from.extend(u8::MAX) == u8::MAX {
            I8
        } else {
            U8
        };
        // A weight's spare bits were filled as it was read.
        if self.is_constant(x) {
            return self.relabel(x, to);
        }
        let bytes = self.relabel(x, U8)?;
        self.extend_low_bits(bytes, from, to)
    }

    /// Floats `x`, clipped to the range of the narrow type `to`.
    pub fn clip_to_sub_byte(&mut self, x: ValueId, to: ElementType) -> Result<ValueId> {
        let values = (0..=u8::MAX).map(|byte| f32::from(to.extend(byte).cast_signed()));
        let (min, max) = (
            values.clone().fold(0.0, f32::min),
            values.fold(0.0, f32::max),
        );
        self.unary(Unary::Clip { min, max }, x)
    }

    /// Integers wrap. A float out of range gives zero, as the standard's tests expect.
    pub(super) fn narrow_to_sub_byte(&mut self, x: ValueId, to: ElementType) -> Result<ValueId> {
        let mut integers = self.cast(x, I32)?;
        if self.element_type(x).is_float() {
            let clipped = self.clip_to_sub_byte(x, to)?;
            let clipped = self.cast(clipped, I32)?;
            let fits = self.compare(Comparison::Equal, integers, clipped)?;
            integers = self.keep(fits, integers, 0)?;
        }
        let bytes = self.cast(integers, U8)?;
        self.extend_low_bits(bytes, to, to)
    }

    fn extend_low_bits(
        &mut self,
        bytes: ValueId,
        narrow: ElementType,
        to: ElementType,
    ) -> Result<ValueId> {
        let table = self.literal(&[256], (0..=u8::MAX).map(|byte| narrow.extend(byte)))?;
        let codes = self.cast(bytes, I32)?;
        let extended = self.gather(table, codes, 0)?;
        self.relabel(extended, to)
    }
}
