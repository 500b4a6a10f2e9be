//! One element of a tensor, whatever its type, and the rules for changing its type.

use std::fmt;

use anyhow::{Result, bail};
use microtome::ElementType;
use microtome::convert::{bf16, f16};
use microtome_convert::Float8;

/// An element's exact value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// A boolean.
    Bool(bool),
    /// An integer of any width.
    Integer(i128),
    /// Kept apart from `Double` so that it prints with no more digits than it has.
    Single(f32),
    /// A `float64`.
    Double(f64),
}

impl Value {
    /// Reads the little-endian bytes of one element.
    pub fn read(element_type: ElementType, bytes: &[u8]) -> Self {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        let [a, b, c, d, ..] = word;

        match element_type {
            ElementType::Bool => Self::Bool(a != 0),
            ElementType::F16 => Self::Single(f16::from_le_bytes([a, b]).to_f32()),
            ElementType::Bf16 => Self::Single(bf16::from_le_bytes([a, b]).to_f32()),
            ElementType::F32 => Self::Single(f32::from_le_bytes([a, b, c, d])),
            ElementType::F64 => Self::Double(f64::from_le_bytes(word)),
            _ if let Some(format) = Float8::of(element_type) => Self::Single(format.decode(a)),
            _ if is_signed(element_type) => {
                let spare_bits = 64 - element_type.bits();
                Self::Integer((i64::from_le_bytes(word) << spare_bits >> spare_bits).into())
            }
            _ if element_type.is_sub_byte() => Self::Integer(element_type.extend(a).into()),
            _ => Self::Integer(u64::from_le_bytes(word).into()),
        }
    }

    /// Appends this value as `element_type`.
    ///
    /// A float may be rounded to a narrower float. Any other change of value is an error, whose
    /// text continues a sentence that begins with the value.
    pub fn write(self, element_type: ElementType, bytes: &mut Vec<u8>) -> Result<()> {
        if element_type.is_float() {
            self.write_float(element_type, bytes)
        } else {
            self.write_integer(element_type, bytes)
        }
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Integer(value) => value as f64,
            Self::Single(value) => value.into(),
            Self::Double(value) => value,
        }
    }

    #[expect(clippy::cast_possible_truncation, reason = "the result is checked")]
    fn write_float(self, element_type: ElementType, bytes: &mut Vec<u8>) -> Result<()> {
        let wide = self.to_f64();
        let start = bytes.len();

        match element_type {
            ElementType::F16 => bytes.extend(f16::from_f32(round_to_odd(wide)).to_le_bytes()),
            ElementType::Bf16 => bytes.extend(bf16::from_f32(round_to_odd(wide)).to_le_bytes()),
            ElementType::F32 => bytes.extend((wide as f32).to_le_bytes()),
            _ if let Some(format) = Float8::of(element_type) => {
                bytes.push(format.encode(round_to_odd(wide)));
            }
            _ => bytes.extend(wide.to_le_bytes()),
        }

        let stored = Self::read(element_type, &bytes[start..]).to_f64();
        if (wide.is_finite() && !stored.is_finite()) || (wide.is_infinite() && stored.is_nan()) {
            bail!("is too large for {element_type}");
        }

        if matches!(self, Self::Integer(exact) if stored as i128 != exact) {
            bail!(
                "would become {stored} in {element_type}; save the array as floats if that will do"
            );
        }

        Ok(())
    }

    #[expect(clippy::cast_possible_truncation, reason = "the result is checked")]
    fn write_integer(self, element_type: ElementType, bytes: &mut Vec<u8>) -> Result<()> {
        let integer = match self {
            Self::Integer(value) => value,
            _ if self.to_f64().fract() == 0.0 => self.to_f64() as i128,
            _ => bail!("is not a whole number, which {element_type} needs"),
        };

        let bits = element_type.bits();
        let (lowest, highest) = match element_type {
            ElementType::Bool => (0, 1),
            _ if is_signed(element_type) => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
            _ => (0, (1 << bits) - 1),
        };

        if !(lowest..=highest).contains(&integer) {
            bail!("does not fit {element_type}, which holds {lowest} to {highest}");
        }

        bytes.extend(&integer.to_le_bytes()[..element_type.size()]);
        Ok(())
    }
}

/// Prints the shortest text that reads back as the same value.
impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(formatter),
            Self::Integer(value) => value.fmt(formatter),
            Self::Single(value) => fmt::Debug::fmt(value, formatter),
            Self::Double(value) => fmt::Debug::fmt(value, formatter),
        }
    }
}

fn is_signed(element_type: ElementType) -> bool {
    use ElementType::{I2, I4, I8, I16, I32, I64};
    matches!(element_type, I2 | I4 | I8 | I16 | I32 | I64)
}

/// Narrows to the neighbour with an odd last bit, so that a second rounding meets no false tie.
#[expect(clippy::cast_possible_truncation, reason = "narrowing is the purpose")]
fn round_to_odd(wide: f64) -> f32 {
    let nearest = wide as f32;

    match f64::from(nearest) {
        _ if nearest.to_bits() & 1 == 1 => nearest,
        rounded if rounded < wide => nearest.next_up(),
        rounded if rounded > wide => nearest.next_down(),
        _ => nearest,
    }
}

#[cfg(test)]
mod tests {
    use ElementType::*;
    use Value::{Double, Integer, Single};

    use super::*;

    fn cast(value: Value, element_type: ElementType) -> Result<Value> {
        let mut bytes = Vec::new();
        value.write(element_type, &mut bytes)?;
        Ok(Value::read(element_type, &bytes))
    }

    #[test]
    fn a_cast_keeps_the_value_or_rounds_a_float() {
        let cases = [
            (Double(-3.0), I8, Integer(-3)),
            (Integer(u64::MAX.into()), U64, Integer(u64::MAX.into())),
            (Integer(i64::MIN.into()), I64, Integer(i64::MIN.into())),
            (Integer(1), Bool, Value::Bool(true)),
            (Value::Bool(true), F32, Single(1.0)),
            (Double(0.1), F32, Single(0.1)),
            (Double(2_049.000_000_1), F16, Single(2050.0)),
            (Double(0.3), F8E4M3Fn, Single(0.3125)),
            (Double(-464.0), F8E4M3Fn, Single(-448.0)),
            (Double(f64::INFINITY), F16, Single(f32::INFINITY)),
        ];

        for (value, element_type, expected) in cases {
            assert_eq!(cast(value, element_type).unwrap(), expected);
        }
    }

    #[test]
    fn a_cast_that_would_change_the_value_is_refused() {
        let cases = [
            (Double(2.5), I64, "not a whole number"),
            (Double(f64::NAN), I32, "not a whole number"),
            (Double(f64::INFINITY), I32, "not a whole number"),
            (Integer(256), U8, "holds 0 to 255"),
            (Integer(-1), U64, "does not fit uint64"),
            (Integer(2), Bool, "holds 0 to 1"),
            (Integer(16_777_217), F32, "would become 16777216"),
            (Double(1e39), F32, "too large for float32"),
            (Double(465.0), F8E4M3Fn, "too large for float8_e4m3fn"),
            (Double(1e39), Bf16, "too large for bfloat16"),
        ];

        for (value, element_type, expected) in cases {
            let message = cast(value, element_type).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
