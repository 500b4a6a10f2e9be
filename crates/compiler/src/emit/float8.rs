//! Emits conversions of the 8-bit floats as lookups in tables, so that no back end need know them.

use microtome_convert::{ElementType, Float8};

use super::Emitter;
use crate::error::Result;
use crate::ir::{Binary, Comparison, Op, Unary, ValueId};

impl Emitter<'_> {
    /// The same bytes as another one-byte type. Both are `U8` by the time that a back end sees them.
    pub fn relabel(&mut self, x: ValueId, to: ElementType) -> Result<ValueId> {
        let source = self.graph.storage(x);
        self.emit(Op::Reshape, &[source], to, self.shape(x))
    }

    pub(super) fn decode_float8(&mut self, x: ValueId, format: Float8) -> Result<ValueId> {
        let bytes = self.relabel(x, ElementType::U8)?;
        let codes = self.cast(bytes, ElementType::I32)?;
        let values = self.literal(&[256], (0..=u8::MAX).map(|code| format.decode(code)))?;
        self.gather(values, codes, 0)
    }

    /// Rounds to the nearest. Without `saturate`, what is too large becomes infinity or NaN.
    pub fn encode_float8(&mut self, x: ValueId, format: Float8, saturate: bool) -> Result<ValueId> {
        let x = self.cast(x, ElementType::F32)?;
        let size = self.unary(Unary::Abs, x)?;

        // A binary search for the last threshold that is reached. No number reaches NaN.
        let last = format.greatest() + u8::from(!saturate);
        let threshold = |code| match code <= last {
            true => format.threshold(code),
            false => f32::NAN,
        };
        let thresholds = self.literal(&[256], (0..=u8::MAX).map(threshold))?;
        let mut code = self.scalar(0, ElementType::I32)?;
        for bit in (0..8).rev() {
            let candidate = self.with_number(Binary::Add, code, 1 << bit)?;
            let threshold = self.gather(thresholds, candidate, 0)?;
            let reached = self.compare(Comparison::LessOrEqual, threshold, size)?;
            code = self.select(reached, candidate, code)?;
        }

        // The reciprocal shows the sign of a zero, and the number itself that of an infinity.
        let reciprocal = self.number_with(Binary::Div, 1.0, x)?;
        let signed = self.binary(Binary::Add, x, reciprocal)?;
        let is_positive = self.exceeds(signed, 0)?;
        let negatives = self.literal(&[256], (0..=u8::MAX).map(|code| format.negated(code)))?;
        let negative = self.gather(negatives, code, 0)?;
        let positive = self.cast(code, ElementType::U8)?;
        let bytes = self.select(is_positive, positive, negative)?;

        let is_number = self.compare(Comparison::Equal, x, x)?;
        let bytes = self.keep(is_number, bytes, format.encode(f32::NAN))?;
        self.relabel(bytes, format.element_type())
    }
}
