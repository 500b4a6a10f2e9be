//! Floating-point arithmetic on lengths, as in `floor(height * 0.5)`.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Factor, Length, Symbol};

/// A float that follows from lengths. It is computed step by step as the model would compute it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Real {
    /// An integer.
    Integer(Length),
    /// The bits of an `f64` that is no integer.
    Fraction(u64),
    /// A function of one.
    Unary(RealUnary, Arc<Self>),
    /// A function of two.
    Binary(RealBinary, Arc<[Self; 2]>),
}

/// See [`Real::Unary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the usual functions go by their usual names")]
pub enum RealUnary {
    /// Rounds to the nearest `f32`.
    Single,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    Sqrt,
}

/// See [`Real::Binary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the usual functions go by their usual names")]
pub enum RealBinary {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
}

#[allow(clippy::cast_possible_truncation, reason = "a cast in ONNX truncates")]
pub(super) fn truncate(number: f64) -> i64 {
    number as i64
}

impl Real {
    /// Integers stay polynomials, so that what is known of them is not lost.
    pub(crate) fn unary(self, function: RealUnary) -> Self {
        match (function, &self) {
            (RealUnary::Sqrt, _) | (_, Self::Fraction(_) | Self::Unary(..) | Self::Binary(..)) => {
                Self::Unary(function, Arc::new(self)).folded()
            }
            (_, Self::Integer(_)) => self,
        }
    }

    pub(crate) fn binary(self, function: RealBinary, other: Self) -> Self {
        if let (Self::Integer(a), Self::Integer(b)) = (&self, &other) {
            let exact = match function {
                RealBinary::Add => Some(a + b),
                RealBinary::Sub => Some(a - b),
                RealBinary::Mul => Some(a * b),
                RealBinary::Div => a.exact_div(b).filter(|_| b.is_at_least(1)),
                RealBinary::Min => Some(a.minimum(b)),
                RealBinary::Max => Some(a.maximum(b)),
            };
            if let Some(exact) = exact {
                return Self::Integer(exact);
            }
        }
        Self::Binary(function, Arc::new([self, other])).folded()
    }

    /// Its integer part.
    pub(crate) fn truncated(&self) -> Length {
        match self {
            Self::Integer(length) => length.clone(),
            &Self::Fraction(bits) => truncate(f64::from_bits(bits)).into(),
            _ => Length::of_factor(Factor::Truncated(self.clone())),
        }
    }

    fn folded(self) -> Self {
        self.evaluate(&[]).map_or(self, Self::from)
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Integer(length) => length.size(),
            Self::Fraction(_) => 1,
            Self::Unary(_, x) => 1 + x.size(),
            Self::Binary(_, pair) => 1 + pair[0].size() + pair[1].size(),
        }
    }

    pub(super) fn any_symbol(&self, test: &mut dyn FnMut(Symbol) -> bool) -> bool {
        match self {
            Self::Integer(length) => length.any_symbol(test),
            Self::Fraction(_) => false,
            Self::Unary(_, x) => x.any_symbol(test),
            Self::Binary(_, pair) => pair.iter().any(|x| x.any_symbol(test)),
        }
    }

    pub(super) fn replace(&self, replacements: &HashMap<Length, Length>) -> Self {
        match self {
            Self::Integer(length) => Self::Integer(length.replace(replacements)),
            Self::Fraction(_) => self.clone(),
            Self::Unary(function, x) => x.replace(replacements).unary(*function),
            Self::Binary(function, pair) => {
                let [a, b] = pair.each_ref().map(|x| x.replace(replacements));
                a.binary(*function, b)
            }
        }
    }

    #[allow(clippy::cast_possible_truncation, reason = "the model rounds here")]
    pub(crate) fn evaluate(&self, symbols: &[Option<i64>]) -> Option<f64> {
        Some(match self {
            Self::Integer(length) => length.evaluate(symbols)? as f64,
            &Self::Fraction(bits) => f64::from_bits(bits),
            Self::Unary(function, x) => {
                let x = x.evaluate(symbols)?;
                match function {
                    RealUnary::Single => (x as f32).into(),
                    RealUnary::Floor => x.floor(),
                    RealUnary::Ceil => x.ceil(),
                    RealUnary::Round => x.round_ties_even(),
                    RealUnary::Sqrt => x.sqrt(),
                }
            }
            Self::Binary(function, pair) => {
                let (a, b) = (pair[0].evaluate(symbols)?, pair[1].evaluate(symbols)?);
                match function {
                    RealBinary::Add => a + b,
                    RealBinary::Sub => a - b,
                    RealBinary::Mul => a * b,
                    RealBinary::Div => a / b,
                    RealBinary::Min | RealBinary::Max if a.is_nan() || b.is_nan() => f64::NAN,
                    RealBinary::Min => a.min(b),
                    RealBinary::Max => a.max(b),
                }
            }
        })
    }
}

impl From<f64> for Real {
    fn from(number: f64) -> Self {
        const LARGEST_EXACT: f64 = (1_u64 << f32::MANTISSA_DIGITS) as f64;
        match number.fract() == 0.0 && number.abs() <= LARGEST_EXACT {
            true => Self::Integer(truncate(number).into()),
            false => Self::Fraction(number.to_bits()),
        }
    }
}
